//! A variable as a file, in HCL1 or JSON. As in Nomad, `${…}` and `$${` mean nothing in it.
//!
//! Invariant: what `var get -out hcl` prints reads back as the same variable. Nothing in a file is evaluated, and no
//! error repeats a value, which may be a secret.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value, json};
use tarpan_hcl1::{Item, Value as Written};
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
    ensure!(syntax != Some(Syntax::Json) || text.trim_start().starts_with('{'), "the JSON must be an object");
    let written = tarpan_hcl1::parse("", text)
        .map_err(|error| anyhow!("{}: {}", line(&error.location), scrubbed(&error.message)))?;
    ensure!(!written.is_empty(), "the file is empty");
    let lines = text.replace("\r\n", "\n");
    let lines: Vec<_> = lines.split(['\n', '\r']).collect();
    let (mut fields, mut items) = (Map::new(), Map::new());
    for Item { name, value, location } in &written {
        let (field, line) = (name.replace('_', "").to_lowercase(), line(location));
        match (field.as_str(), value) {
            (other, _) if !FIELDS.contains(&other) => {
                bail!("{line}: a variable has no field {name:?}; it has path, namespace and items")
            }
            ("lock", _) | (_, Written::Null) => {}
            ("items", _) => {
                for item in value.items().with_context(|| format!("{line}: {name} must be a block in braces"))? {
                    items.insert(item.name.clone(), as_typed(item, &lines)?.into());
                }
            }
            ("path" | "namespace", _) => {
                fields.insert(field, value.text().with_context(|| format!("{line}: {name} must be a string"))?.into());
            }
            _ => {
                let number = value.text().and_then(|text| text.parse::<u64>().ok());
                fields.insert(field, number.with_context(|| format!("{line}: {name} must be a whole number"))?.into());
            }
        }
    }
    fields.insert("items".into(), items.into());
    Ok(tarpan_wire::decode_value(fields.into())?)
}

fn line(location: &tarpan_hcl1::Location) -> String {
    format!("line {}", location.line.unwrap_or(1))
}

/// The parser quotes a stray word in backticks, and here that is likely to be a part of a secret.
fn scrubbed(message: &str) -> &str {
    let quotes_word = message.matches('`').count() >= 2
        && message.split('`').skip(1).step_by(2).any(|quoted| quoted.contains(char::is_alphanumeric));
    if quotes_word { r#"write each item as name = "value", and a quote inside a value as \""# } else { message }
}

/// `lines` are the file's.
fn as_typed<'a>(item: &'a Item, lines: &[&str]) -> Result<&'a str> {
    let (name, place) = (&item.name, line(&item.location));
    let text = item.value.text().with_context(|| format!("{place}: item {name:?} must be a string"))?;
    if let Written::Number(_) = item.value {
        let is_in_word = |c: char| c.is_alphanumeric() || "+-._".contains(c);
        // HCL reads 0123 as octal and 0x1f as hexadecimal, which would change a PIN.
        let typed = lines.iter().skip(item.location.line.unwrap_or(1) - 1).take(2);
        let words = typed.flat_map(|line| line.split(|c: char| !is_in_word(c))).filter(|word| !word.is_empty());
        let words: Vec<_> = words.collect();
        let expected: Vec<_> = name.split(|c| !is_in_word(c)).filter(|word| !word.is_empty()).chain([text]).collect();
        let is_as_typed = words.windows(expected.len()).any(|found| found == expected);
        ensure!(is_as_typed, "{place}: item {name:?} would change as a number; put it in quotes");
    }
    Ok(text)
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
    let needs_escape = |c: char| matches!(c, '"' | '\\') || is_terminal_control(c);
    let mut quoted = String::from('"');
    for (at, c) in text.char_indices() {
        // Between `${` and its `}`, escapes are not read and a quote does not end the string.
        let closes_plainly = || text[at + 1..].chars().find(|&c| needs_escape(c) || c == '{' || c == '}') == Some('}');
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => quoted.extend(c.escape_default()),
            '{' if quoted.ends_with('$') && !closes_plainly() => quoted.push_str("\\u007b"),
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
        let values = [
            "",
            "a\"b\\",
            "${x} $${y} %{ if } %%{",
            "line\r\n\ttwo\x1b",
            "é日本",
            "${",
            "${a\"b}",
            "${a\n}",
            "${${x}}",
            "$\\{",
        ];
        let items = values.iter().enumerate().map(|(n, value)| (format!("k.{n} x"), (*value).to_owned())).collect();
        let variable =
            Variable { namespace: "n".into(), path: "a/b".into(), items, modify_index: 7, ..Variable::default() };
        assert_eq!(parse(&to_hcl(&variable), None).unwrap(), variable);
    }

    #[test]
    fn both_syntaxes_say_the_same() {
        assert_eq!(parse(EXAMPLE, None).unwrap(), parse(&example_json().to_string(), None).unwrap());
        let hcl = parse("items {\r\n n = 1.5\r\n t = <<-E\r\n  $${a}\r\n  E\r\n}\r\n", None).unwrap();
        assert_eq!(hcl, parse(r#"{"items": {"n": 1.5, "t": "$${a}\n"}}"#, None).unwrap());
        assert_eq!(hcl.items["n"], "1.5");
    }

    #[test]
    fn a_value_is_stored_as_it_was_typed() {
        for (typed, stored) in [
            (r#""a$${b}c""#, "a$${b}c"),
            (r#""${x} %{ if } %%{y}""#, "${x} %{ if } %%{y}"),
            ("<<EOT\ncd ${HOME}\nEOT", "cd ${HOME}\n"),
            ("1.10", "1.10"),
            ("123456789012345678901234567890", "123456789012345678901234567890"),
            ("true", "true"),
            (r#""""#, ""),
        ] {
            assert_eq!(parse(&format!("items {{\n a = {typed}\n}}"), None).unwrap().items["a"], stored);
        }
        assert_eq!(quoted("a$${b}c"), r#""a$${b}c""#);
    }

    #[test]
    fn a_mistake_is_named_without_the_secret() {
        for (text, cause) in [
            (r#"{"password": "hunter2"}"#, "no field \"password\""),
            ("items {\n a = hunter2\n}", "line 2: write each item as"),
            (r#"items { a = "x"hunter2"y" }"#, "line 1"),
            ("# nothing\n", "the file is empty"),
            ("```json\n{}", "line 1: this is a Markdown fence"),
            ("items {\n pin = 0123\n}", "line 2: item \"pin\" would change as a number"),
            ("items {\n pin = 007\n tries = 7\n}", "line 2: item \"pin\" would change as a number"),
            (r#"{"Items": {"a": ["hunter2"]}}"#, "item \"a\" must be a string"),
            ("items { a = \"hunter2 }", "line 1"),
        ] {
            let error = parse(text, None).unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }
}
