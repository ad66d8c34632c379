//! TOML: plain keys first, then tables, each level indented.

use super::json::{self, Style};
use super::members;
use crate::error::Fallible;
use crate::functions::time;
use crate::printf;
use crate::state::check_size;
use crate::value::Value;

pub(crate) fn encode(value: &Value) -> Fallible<String> {
    let mut out = String::new();
    table(&mut out, value, "", 0)?;
    Ok(out.trim().to_owned())
}

fn is_table(value: &Value) -> bool {
    match value {
        Value::List(list) => !list.0.is_empty() && list.0.iter().all(|item| members(item).is_some()),
        _ => members(value).is_some(),
    }
}

fn table(out: &mut String, value: &Value, path: &str, depth: usize) -> Fallible<()> {
    let members = members(value).ok_or_else(|| format!("argument 1 must be a map, not {}", value.kind()))?;
    let present = members.into_iter().filter(|(_, item)| !matches!(item, Value::Nil));
    let (tables, plain): (Vec<_>, Vec<_>) = present.partition(|(_, item)| is_table(item));
    let margin = "  ".repeat(depth);
    for (name, item) in plain {
        *out += &format!("{margin}{} = {}\n", key(&name), inline(&item)?);
    }
    for (name, item) in tables {
        let path = if depth == 0 { key(&name) } else { format!("{path}.{}", key(&name)) };
        let (header, items) = match &item {
            Value::List(list) => (format!("\n{margin}[[{path}]]\n"), list.0.as_slice()),
            _ => (format!("{}{margin}[{path}]\n", if depth == 0 { "\n" } else { "" }), std::slice::from_ref(&item)),
        };
        for item in items {
            *out += &header;
            check_size(out.len())?;
            table(out, item, &path, depth + 1)?;
        }
    }
    Ok(())
}

fn key(name: &str) -> String {
    let bare = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if bare { name.to_owned() } else { string(name) }
}

fn string(text: &str) -> String {
    json::string(text, Style::default()).replace('\x7f', "\\u007f")
}

fn inline(value: &Value) -> Fallible<String> {
    let value = value.encoded();
    Ok(match (value, members(value)) {
        (_, Some(members)) => {
            let pairs = members.iter().map(|(name, item)| Ok(format!("{} = {}", key(name), inline(item)?)));
            format!("{{{}}}", pairs.collect::<Fallible<Vec<_>>>()?.join(", "))
        }
        (Value::List(list), _) => format!("[{}]", list.0.iter().map(inline).collect::<Fallible<Vec<_>>>()?.join(", ")),
        (Value::Nil, _) => return Err("a TOML list cannot hold nil".into()),
        (Value::Float(number), _) if number.fract() == 0.0 => format!("{number}.0"),
        (Value::Float(number), _) => number.to_string().to_lowercase(),
        (Value::Time(at), _) => time::rfc3339(at),
        _ => value.text().map_or_else(|| printf::show_text(value), |text| string(&text)),
    })
}
