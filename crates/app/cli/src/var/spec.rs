//! A variable as a file, in HCL2 or JSON.
//!
//! Invariant: what `var get -out hcl` prints reads back as the same variable. Nothing in a file is evaluated, and no
//! error repeats a value, which may be a secret.

use anyhow::{Context, Result, anyhow, bail};
use hcl_edit::expr::{Expression, ObjectKey};
use hcl_edit::structure::{Body, Structure};
use hcl_edit::template::Element;
use serde_json::{Map, Value, json};
use tarpan_wire::variable::Variable;

use crate::input::{self, Syntax};
use crate::output::is_terminal_control;

pub(super) const EXAMPLE: &str = r#"# Store it with: tarpan var put @FILE
# A job's tasks can read nomad/jobs/JOB, and what is below it for their group and task.
path = "nomad/jobs/example"

items {
  user     = "admin"
  password = "change me"
}
"#;

const FIELDS: [&str; 8] =
    ["namespace", "path", "items", "lock", "createindex", "modifyindex", "createtime", "modifytime"];

pub(super) fn example_json() -> Value {
    json!({"Path": "nomad/jobs/example", "Items": {"user": "admin", "password": "change me"}})
}

/// Unless `syntax` says which it is, a file that starts with `{` is JSON.
pub(super) fn read(path: &str, syntax: Option<Syntax>) -> Result<Variable> {
    parse(&input::text(path)?, syntax).with_context(|| format!("in {}", input::name(path)))
}

fn parse(text: &str, syntax: Option<Syntax>) -> Result<Variable> {
    let is_json = syntax.map_or(text.trim_start().starts_with('{'), |syntax| syntax == Syntax::Json);
    let written = if is_json {
        let Value::Object(written) = serde_json::from_str(text)? else { bail!("the JSON must be an object") };
        written
    } else {
        let body = hcl_edit::parser::parse_body(&text.replace("\r\n", "\n"));
        let body = body.map_err(|error| anyhow!("line {}: {}", error.location().line(), error.message()))?;
        entries(&body)?
    };
    let mut fields = Map::new();
    for (name, mut value) in written {
        let field = name.replace('_', "").to_lowercase();
        if !FIELDS.contains(&field.as_str()) {
            bail!("a variable has no field {name:?}; it has path, namespace and items");
        }
        for (key, item) in value.as_object_mut().into_iter().flatten().filter(|_| field == "items") {
            match item {
                Value::String(_) => {}
                Value::Bool(_) | Value::Number(_) => *item = item.to_string().into(),
                _ => bail!("item {key:?} must be a string"),
            }
        }
        fields.insert(field, value);
    }
    Ok(Variable { lock: None, ..tarpan_wire::decode_value(fields.into())? })
}

fn entries(body: &Body) -> Result<Map<String, Value>> {
    let entry = |structure: &Structure| match structure {
        Structure::Attribute(it) => literal(it.key.as_str(), &it.value),
        Structure::Block(it) => Ok((it.ident.as_str().to_owned(), entries(&it.body)?.into())),
    };
    body.iter().map(entry).collect()
}

fn literal(name: &str, expression: &Expression) -> Result<(String, Value)> {
    let refusal = || anyhow!("{name:?} must be a plain value; write $${{ for a literal ${{");
    let value = match expression {
        Expression::String(text) => text.as_str().into(),
        Expression::Bool(truth) => (**truth).into(),
        Expression::Number(number) => serde_json::from_str(&number.value().to_string())?,
        Expression::HeredocTemplate(heredoc) => {
            let parts = heredoc.template.iter().map(|part| Element::as_literal(part).map(|text| text.as_str()));
            parts.collect::<Option<String>>().ok_or_else(refusal)?.into()
        }
        Expression::Object(object) => {
            let entry = |(key, value): (&ObjectKey, &hcl_edit::expr::ObjectValue)| match key {
                ObjectKey::Ident(key) => literal(key.as_str(), value.expr()),
                ObjectKey::Expression(key) => literal(key.as_str().ok_or_else(refusal)?, value.expr()),
            };
            object.iter().map(entry).collect::<Result<Map<_, _>>>()?.into()
        }
        _ => return Err(refusal()),
    };
    Ok((name.to_owned(), value))
}

pub(super) fn to_hcl(variable: &Variable) -> String {
    let (namespace, path, index) = (quoted(&variable.namespace), quoted(&variable.path), variable.modify_index);
    let items: String =
        variable.items.iter().map(|(key, value)| format!("  {} = {}\n", quoted(key), quoted(value))).collect();
    format!(
        "namespace    = {namespace}\npath         = {path}\n\
         modify_index = {index} # put refuses this file if the variable has changed since\n\nitems = {{\n{items}}}\n"
    )
}

fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');

    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => quoted.extend(c.escape_default()),
            // Left as it is, this would open an interpolation, or the escape of one.
            '{' if quoted.ends_with(['$', '%']) => quoted.push_str("\\u007b"),
            _ if is_terminal_control(c) => quoted.push_str(&format!("\\u{:04x}", u32::from(c))),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_printed_as_hcl_reads_back_the_same() {
        let values = ["", "a\"b\\", "${x} $${y} %{ if } %%{", "line\r\n\ttwo\x1b", "é日本"];
        let items = values.iter().enumerate().map(|(n, value)| (format!("k.{n} x"), (*value).to_owned())).collect();
        let variable =
            Variable { namespace: "n".into(), path: "a/b".into(), items, modify_index: 7, ..Variable::default() };
        assert_eq!(parse(&to_hcl(&variable), None).unwrap(), variable);
    }

    #[test]
    fn both_syntaxes_say_the_same() {
        assert_eq!(parse(EXAMPLE, None).unwrap(), parse(&example_json().to_string(), None).unwrap());
        let hcl = parse("items {\r\n n = 1.5\r\n t = <<-E\r\n  $${a}\r\n  E\r\n}\r\n", None).unwrap();
        assert_eq!(hcl, parse(r#"{"items": {"n": 1.5, "t": "${a}\n"}}"#, None).unwrap());
        assert_eq!(hcl.items["n"], "1.5");
    }

    #[test]
    fn a_mistake_is_named_without_the_secret() {
        for (text, cause) in [
            (r#"{"password": "hunter2"}"#, "no field \"password\""),
            (r#"items { a = "${hunter2}" }"#, "\"a\" must be a plain value"),
            (r#"{"Items": {"a": ["hunter2"]}}"#, "item \"a\" must be a string"),
            ("items { a = \"hunter2 }", "line 1"),
        ] {
            let error = parse(text, None).unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }
}
