//! JSON, both ways.

use serde_json::Value as Json;

use crate::error::Fallible;
use crate::functions::time;
use crate::printf;
use crate::state::check_size;
use crate::value::{ITEM, MapKind, Value};

#[derive(Clone, Copy, Default)]
pub(crate) struct Style {
    pub pretty: bool,
    /// Escapes `<`, `>` and `&`.
    pub html_safe: bool,
}

/// As in Go, every number becomes a float.
pub(crate) fn decode(text: &str) -> Fallible<Value> {
    let tree = serde_json::from_str(text)
        .map_err(|error| format!("the text is not JSON, at its line {} and column {}", error.line(), error.column()))?;
    Ok(from_tree(&tree, false))
}

pub(crate) fn from_tree(tree: &Json, keep_integers: bool) -> Value {
    match tree {
        Json::Null => Value::Nil,
        Json::Bool(truth) => (*truth).into(),
        Json::Number(number) => match number.as_i64() {
            Some(whole) if keep_integers => whole.into(),
            _ => number.as_f64().map_or(Value::Nil, Value::Float),
        },
        Json::String(text) => text.into(),
        Json::Array(items) => Value::list(items.iter().map(|item| from_tree(item, keep_integers))),
        Json::Object(members) => {
            Value::map(MapKind::Any, members.iter().map(|(key, item)| (key, from_tree(item, keep_integers))))
        }
    }
}

pub(crate) fn encode(value: &Value, style: Style) -> Fallible<String> {
    let mut out = String::new();
    write(&mut out, value, style, 0).map(|()| out)
}

pub(super) fn string(text: &str, style: Style) -> String {
    let mut out = String::new();
    for c in Json::from(text).to_string().chars() {
        if matches!(c, '\u{2028}' | '\u{2029}') || (style.html_safe && "<>&".contains(c)) {
            out += &format!("\\u{:04x}", u32::from(c));
        } else {
            out.push(c);
        }
    }
    out
}

fn write(out: &mut String, value: &Value, style: Style, depth: usize) -> Fallible<()> {
    check_size(out.len())?;
    let (brackets, parts): (_, Vec<_>) = match (value, super::members(value)) {
        (Value::Record(record), _) if record.name == ITEM => return scalar(value, style).map(|text| *out += &text),
        (_, Some(members)) => (['{', '}'], members.into_iter().map(|(key, item)| (Some(key), item)).collect()),
        (Value::List(list), _) => (['[', ']'], list.0.iter().map(|item| (None, item.clone())).collect()),
        _ => return scalar(value.encoded(), style).map(|text| *out += &text),
    };
    let margin =
        |depth| if style.pretty && !parts.is_empty() { format!("\n{}", "  ".repeat(depth)) } else { String::new() };
    out.push(brackets[0]);
    for (index, (key, item)) in parts.iter().enumerate() {
        out.extend([if index > 0 { "," } else { "" }, &margin(depth + 1)]);
        if let Some(key) = key {
            out.extend([string(key, style).as_str(), if style.pretty { ": " } else { ":" }]);
        }
        write(out, item, style, depth + 1)?;
    }
    *out += &margin(depth);
    out.push(brackets[1]);
    Ok(())
}

fn scalar(value: &Value, style: Style) -> Fallible<String> {
    Ok(match value {
        Value::Nil => "null".into(),
        Value::Float(number) if !number.is_finite() => return Err("JSON has no infinite numbers".into()),
        Value::Float(number) if number.abs() >= 1e21 => printf::show_text(value),
        Value::Float(number) if number.abs() < 1e-6 && *number != 0.0 => format!("{number:e}"),
        Value::Float(number) => number.to_string(),
        Value::Time(at) => string(&time::rfc3339(at), style),
        _ => value.text().map_or_else(|| printf::show_text(value), |text| string(&text, style)),
    })
}
