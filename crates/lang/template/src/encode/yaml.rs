//! YAML, both ways. A string is left bare only if YAML 1.1 and 1.2 would both read it back as that string.

use super::json;
use crate::error::Fallible;
use crate::functions::time;
use crate::state::{MAX_SIZE, check_size};
use crate::value::Value;
use crate::{literal, printf};

pub(crate) fn decode(text: &str) -> Fallible<Value> {
    let budget = serde_saphyr::budget! { max_total_scalar_bytes: MAX_SIZE, max_recorded_anchor_bytes: MAX_SIZE };
    let options = serde_saphyr::options! { legacy_octal_numbers: true, budget: budget };
    // The parser's own message would quote the text, which may be secret.
    let tree = serde_saphyr::from_str_with_options(text, options)
        .map_err(|_| "the text is not YAML, or has more than 250,000 values or 16 MiB with its aliases")?;
    Ok(json::from_tree(&tree, true))
}

pub(crate) fn encode(value: &Value) -> Fallible<String> {
    let mut out = String::new();
    write(&mut out, value, 0)?;
    Ok(out.trim().to_owned())
}

fn members(value: &Value) -> Option<Vec<(String, Value)>> {
    let mut members = super::members(value)?;
    if matches!(value, Value::Record(_)) {
        members.iter_mut().for_each(|(name, _)| name.make_ascii_lowercase());
    } else {
        members.sort_by(|(a, _), (b, _)| natural(a).cmp(natural(b)));
    }
    Some(members)
}

/// Orders runs of digits by their number, and before letters.
fn natural(key: &str) -> impl Iterator<Item = (bool, usize, &[u8])> {
    let runs = key.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    runs.map(|run| (run[0].is_ascii_alphabetic(), if run[0].is_ascii_digit() { run.len() } else { 0 }, run))
}

/// Writes from the current position, which is column `indent` or the end of a key, through the end of the line.
fn write(out: &mut String, value: &Value, indent: usize) -> Fallible<()> {
    check_size(out.len())?;
    let margin = |index| " ".repeat(if index == 0 { 0 } else { indent });
    match (value, members(value)) {
        (Value::List(list), _) if !list.0.is_empty() => list.0.iter().enumerate().try_for_each(|(index, item)| {
            out.extend([&margin(index), "- "]);
            write(out, item, indent + 2)
        }),
        (_, Some(members)) if !members.is_empty() => members.iter().enumerate().try_for_each(|(index, (key, item))| {
            out.extend([&margin(index), &inline(key), ":"]);
            let inner = if matches!(item, Value::List(_)) { indent } else { indent + 2 };
            let is_block = item.is_true() && (matches!(item, Value::List(_)) || super::members(item).is_some());
            *out += &if is_block { format!("\n{}", " ".repeat(inner)) } else { " ".into() };
            write(out, item, inner)
        }),
        _ => scalar(value, indent.max(2)).map(|text| out.extend([&text, "\n"])),
    }
}

fn scalar(value: &Value, indent: usize) -> Fallible<String> {
    Ok(match (value, value.text()) {
        (_, Some(text))
            if text.contains('\n')
                && !text.replace('\n', "").contains(char::is_control)
                && !text.contains(" \n")
                && !text.ends_with(' ') =>
        {
            check_size(text.matches('\n').count() * indent)?;
            let (body, keep) = match text.strip_suffix('\n') {
                None => (&*text, "-"),
                Some(body) => (body, if body.is_empty() || body.ends_with('\n') { "+" } else { "" }),
            };
            let line = |line: &str| format!("\n{}{line}", " ".repeat(if line.is_empty() { 0 } else { indent }));
            format!(
                "|{}{keep}{}",
                if text.starts_with([' ', '\n']) { "2" } else { "" },
                body.split('\n').map(line).collect::<String>()
            )
        }
        (_, Some(text)) => inline(&text),
        (Value::Nil, _) => "null".into(),
        (Value::List(_), _) => "[]".into(),
        (Value::Map(_), _) => "{}".into(),
        (Value::Time(at), _) => time::rfc3339(at),
        _ => printf::show_text(value).replace("+Inf", ".inf").replace("Inf", ".inf").replace("NaN", ".nan"),
    })
}

fn inline(text: &str) -> String {
    let words =
        ["", "~", "null", "true", "false", "y", "n", "yes", "no", "on", "off", ".inf", "-.inf", "+.inf", ".nan"];
    let numeric = text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c));
    let only = |allowed: &str| text.chars().all(|c| c.is_ascii_digit() || allowed.contains(c));
    let is_date = text.as_bytes().get(4) == Some(&b'-') && text.matches('-').count() >= 2 && only("-:TtZ.+ ");
    let is_other_type = words.contains(&text.to_lowercase().as_str())
        || numeric && (literal::integer(text).is_some() || text.replace('_', "").parse::<f64>().is_ok())
        || numeric && (is_date || text.contains(':') && only(":+-_"));
    let first_word = text.split(' ').next().unwrap_or_default();
    if is_other_type || text.contains(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}')) {
        literal::quote(text.as_bytes(), '"', false)
    } else if text.starts_with(|c| "#,[]{}&*!|>'\"%@` ".contains(c))
        || ["-", "?"].contains(&first_word)
        || ["---", "..."].iter().any(|mark| text.starts_with(mark))
        || text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #")
    {
        format!("'{}'", text.replace('\'', "''"))
    } else {
        text.to_owned()
    }
}
