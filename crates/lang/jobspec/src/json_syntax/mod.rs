//! HCL's JSON syntax, in which `{"job": {"web": {…}}}` stands for `job "web" {…}`.
//!
//! Invariant: a job is translated to the native syntax and read as such, so both mean the same. Errors point into the
//! JSON. Only the schema can tell a block from an argument there.

mod tree;

use std::ops::Range;

use serde_json::Value as Json;
use tree::{Content, Member, Node, refuse_repeated_keys};

use crate::diagnostic::{Diagnostic, RawError, Span};
use crate::error::ValueError;
use crate::limits::MAX_FILE;
use crate::number::Number;
use crate::schema::{Block, JOB, Kind, Object};
use crate::syntax::tokens::{self, Tokens};
use crate::syntax::{Source, is_name_char};
use crate::value::Value;

/// Whether it holds a `job` block, rather than a job in the API's form, which has an `ID` or a `Name`.
pub fn has_job_block(file: &Object) -> bool {
    let names_job = |(key, value): (&String, &Json)| {
        value.is_string() && ["ID", "Name"].iter().any(|name| key.eq_ignore_ascii_case(name))
    };
    match file.get("job") {
        Some(Json::Object(by_label)) => {
            by_label.values().any(|job| job.is_object() || job.is_array()) && !by_label.iter().any(names_job)
        }
        other => other.is_some_and(Json::is_array),
    }
}

/// For a file that is a valid JSON object.
pub fn to_native(json: Source) -> Result<Source, Diagnostic> {
    let mut writer = Writer::default();
    writer.body(&Node::of_valid(&json.text), Body::File, "").map_err(|error| json.diagnose(error))?;
    Ok(json.translated(writer.out, writer.marks))
}

/// The values in a variable file that is a valid JSON object. Its strings are no templates.
pub fn assignments(text: &str) -> Result<Vec<(String, Span, Value)>, RawError> {
    let file = Node::of_valid(text);
    let members = members(&file)?;
    let assigned = || members.iter().copied().filter(|member| !member.is_comment());
    refuse_repeated_keys(assigned())?;
    assigned().map(|member| Ok((member.key.clone(), Some(member.key_span.clone()), value(&member.value)?))).collect()
}

fn value(node: &Node) -> Result<Value, RawError> {
    Ok(match &node.content {
        Content::Word("null") => Value::NULL,
        Content::Word(word @ ("true" | "false")) => Value::Bool(*word == "true"),
        Content::Word(number) => {
            Number::parse(number).ok_or_else(|| node.error(ValueError::NotFinite.to_string()))?.into()
        }
        Content::Text(text) => text.as_str().into(),
        Content::Array(items) => Value::list(items.iter().map(value).collect::<Result<Vec<_>, _>>()?),
        Content::Object(members) => {
            refuse_repeated_keys(members.iter())?;
            let entries = members.iter().map(|member| Ok((member.key.clone(), value(&member.value)?)));
            Value::map(entries.collect::<Result<_, RawError>>()?)
        }
    })
}

/// The node itself, or the elements of an array.
fn one_or_more<'n, 't>(node: &'n Node<'t>) -> &'n [Node<'t>] {
    match &node.content {
        Content::Array(items) => items,
        Content::Word("null") => &[],
        Content::Word(_) | Content::Text(_) | Content::Object(_) => std::slice::from_ref(node),
    }
}

/// Those of an object, or of each object in an array.
fn members<'n, 't>(node: &'n Node<'t>) -> Result<Vec<&'n Member<'t>>, RawError> {
    let mut all = Vec::new();
    for one in one_or_more(node) {
        let Content::Object(members) = &one.content else {
            let hint = "a block is an object, under a key for each of its labels: \"group\": {\"name\": {…}}";
            return Err(one.error("an object is needed here").hint(hint));
        };
        all.extend(members);
    }
    Ok(all)
}

#[derive(Clone, Copy)]
enum Body {
    File,
    Variable,
    /// Arguments of any name.
    Arguments(Strings),
    Schema(&'static Block),
    /// A `dynamic` block inside a block of this schema.
    Dynamic(&'static Block),
}

#[derive(Clone, Copy)]
enum Strings {
    Templates,
    /// In a variable's value.
    Literal,
}

/// What a key of a body stands for.
enum Role {
    Argument(Strings),
    /// An argument whose string holds an expression: a type, or an iterator's name.
    Code,
    /// A block with no schema, which becomes an argument since its keys need not be names.
    Free,
    Block {
        labels: usize,
        body: Body,
    },
}

impl Body {
    /// `label` is that of the block whose body this is.
    fn role(self, key: &str, label: &str) -> Role {
        let block = |labels, body| Role::Block { labels, body };
        match (self, key) {
            (Self::File, "job") => block(1, Self::Schema(&JOB)),
            (Self::File, "variable") => block(1, Self::Variable),
            (Self::File, "variables") => block(0, Self::Arguments(Strings::Literal)),
            (Self::File, _) | (Self::Variable, "validation") => block(0, Self::Arguments(Strings::Templates)),
            (Self::Variable, "type") | (Self::Dynamic(_), "iterator") => Role::Code,
            (Self::Variable, _) => Role::Argument(Strings::Literal),
            (Self::Arguments(strings), _) => Role::Argument(strings),
            (Self::Dynamic(parent), "content") => match Self::Schema(parent).role(label, "") {
                Role::Block { body, .. } => block(0, body),
                Role::Argument(_) | Role::Code | Role::Free => block(0, Self::Arguments(Strings::Templates)),
            },
            (Self::Dynamic(_), _) => Role::Argument(Strings::Templates),
            (Self::Schema(schema), "dynamic") => block(1, Self::Dynamic(schema)),
            (Self::Schema(schema), _) => match schema.fields.iter().find(|it| it.hcl == key).map(|it| it.kind) {
                Some(Kind::One(inner) | Kind::Many(inner) | Kind::Keyed(inner)) => {
                    block(inner.fields.iter().filter(|it| matches!(it.kind, Kind::Label)).count(), Self::Schema(inner))
                }
                Some(Kind::Free) => Role::Free,
                _ => Role::Argument(Strings::Templates),
            },
        }
    }
}

#[derive(Default)]
struct Writer {
    out: String,
    /// From each offset of `out` on, the part of the JSON that it came from.
    marks: Vec<(usize, Range<usize>)>,
}

impl Writer {
    fn mark(&mut self, span: &Range<usize>) {
        self.marks.push((self.out.len(), span.clone()));
    }

    fn body(&mut self, node: &Node, body: Body, label: &str) -> Result<(), RawError> {
        for member in members(node)?.into_iter().filter(|member| !member.is_comment()) {
            let name = &member.key;
            if !name.starts_with(|c: char| c.is_alphabetic() || c == '_') || !name.chars().all(is_name_char) {
                return Err(member.error(format!("\"{name:.100}\" cannot be the name of an argument or a block")));
            }
            match (body.role(name, label), &member.value.content) {
                (Role::Argument(strings), _) => self.argument(member, |this| this.value(&member.value, strings))?,
                (Role::Code, Content::Text(code)) => self.argument(member, |this| {
                    this.mark(&member.value.span);
                    this.out.push_str(code.trim());
                    Ok(())
                })?,
                (Role::Code, _) => return Err(member.value.error(format!("{name} is written as a string here"))),
                (Role::Free, _) => {
                    for one in one_or_more(&member.value) {
                        let keys = members(one)?.into_iter().filter(|member| !member.is_comment()).collect();
                        self.argument(member, |this| this.object(keys, Strings::Templates))?;
                    }
                }
                (Role::Block { labels: 0, body }, _) => self.blocks(member, None, body)?,
                (Role::Block { body, .. }, _) => {
                    for label in members(&member.value)? {
                        self.blocks(member, Some(label), body)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn argument(
        &mut self,
        name: &Member,
        value: impl FnOnce(&mut Self) -> Result<(), RawError>,
    ) -> Result<(), RawError> {
        self.mark(&name.key_span);
        self.out.extend([name.key.as_str(), " = "]);
        value(self)?;
        self.out.push('\n');
        Ok(())
    }

    fn blocks(&mut self, name: &Member, label: Option<&Member>, body: Body) -> Result<(), RawError> {
        for one in one_or_more(&label.unwrap_or(name).value) {
            // Each block of an array repeats the name and the label.
            if self.out.len() > 2 * MAX_FILE {
                return Err(one.error(format!("this file's blocks come to more than {} MiB", MAX_FILE >> 19)));
            }
            self.mark(&name.key_span);
            self.out.push_str(&name.key);
            if let Some(label) = label {
                self.out.push_str(" \"");
                self.escaped(&label.key.replace("${", "$${").replace("%{", "%%{"));
                self.out.push('"');
            }
            self.out.push_str(" {\n");
            self.body(one, body, label.map_or("", |label| &label.key))?;
            self.out.push_str("}\n");
        }
        Ok(())
    }

    fn value(&mut self, node: &Node, strings: Strings) -> Result<(), RawError> {
        self.mark(&node.span);
        match &node.content {
            Content::Word(word) => self.out.push_str(word),
            Content::Text(text) => self.string(text, &node.span, strings)?,
            Content::Array(items) => {
                self.out.push('[');
                for item in items {
                    self.value(item, strings)?;
                    self.out.push(',');
                }
                self.out.push(']');
            }
            Content::Object(members) => self.object(members.iter().collect(), strings)?,
        }
        Ok(())
    }

    fn object(&mut self, members: Vec<&Member>, strings: Strings) -> Result<(), RawError> {
        refuse_repeated_keys(members.iter().copied())?;
        self.out.push('{');
        for member in members {
            self.mark(&member.key_span);
            self.string(&member.key, &member.key_span, strings)?;
            self.out.push_str(" = ");
            self.value(&member.value, strings)?;
            self.out.push(',');
        }
        self.out.push('}');
        Ok(())
    }

    fn string(&mut self, text: &str, span: &Range<usize>, strings: Strings) -> Result<(), RawError> {
        self.out.push('"');
        match strings {
            _ if !text.contains("${") && !text.contains("%{") => self.escaped(text),
            // `$${` would not do after another `$`.
            Strings::Literal => {
                for (position, part) in text.replace('$', "${\"$\"}").split('%').enumerate() {
                    self.out.push_str(if position > 0 { "${\"%\"}" } else { "" });
                    self.template(part).map_err(|error| RawError { span: Some(span.clone()), ..error })?;
                }
            }
            Strings::Templates => {
                self.template(text).map_err(|error| RawError { span: Some(span.clone()), ..error })?
            }
        }
        self.out.push('"');
        Ok(())
    }

    /// What is inside `${…}` is native syntax already, and the text around it needs escapes.
    fn template(&mut self, text: &str) -> Result<(), RawError> {
        let (mut tokens, mut written, mut follows_text) = (Tokens::of_template(text), 0, false);
        let strips = text.contains("~}") || text.contains("{~");
        while let Some(token) = tokens.read()? {
            let piece = &text[std::mem::replace(&mut written, token.span.end)..token.span.end];
            let is_text = token.kind == tokens::Kind::Literal && !tokens.is_nested();
            // As in a heredoc, a `~` strips the blanks of one line only.
            if strips && is_text && follows_text {
                self.out.push_str("${\"\"}");
            }
            if is_text {
                self.escaped(piece);
            } else {
                self.out.push_str(piece);
            }
            follows_text = is_text;
        }
        Ok(())
    }

    fn escaped(&mut self, text: &str) {
        for c in text.chars() {
            match c {
                '"' | '\\' | '\n' | '\t' => self.out.extend(c.escape_default()),
                '\0'..' ' => self.out.push_str(&format!("\\u{:04x}", u32::from(c))),
                _ => self.out.push(c),
            }
        }
    }
}
