//! Base64, CSV, JSON and URL encodings.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{Args, CallResult, Function, function};
use crate::error::FunctionError;
use crate::limits::{BASE_COST, check_size};
use crate::types::Type;
use crate::value::Value;

pub static FUNCTIONS: &[Function] = &[
    function("base64decode", 1..=1, |a| {
        String::from_utf8(from_base64(&a.text(0)?)?).map(Into::into).map_err(|_| "the result is not UTF-8 text".into())
    }),
    function("base64encode", 1..=1, |a| Ok(STANDARD.encode(a.text(0)?.as_bytes()).into())),
    function("csvdecode", 1..=1, csvdecode),
    function("jsondecode", 1..=1, |a| {
        let text = a.text(0)?;
        check_size(text.matches([',', '[', '{']).count().saturating_mul(BASE_COST))?;
        let json = serde_json::from_str(tarpan_text::strip_bom(&text))?;
        Ok(Value::from_json(&json))
    }),
    function("jsonencode", 1..=1, |a| Ok(to_json_text(a.value(0)).into())),
    function("urlencode", 1..=1, |a| {
        let mut out = String::new();
        for byte in a.text(0)?.bytes() {
            match byte {
                b' ' => out.push('+'),
                _ if byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte) => out.push(byte.into()),
                _ => out.push_str(&format!("%{byte:02X}")),
            }
        }
        Ok(out.into())
    }),
];

pub(super) fn from_base64(text: &str) -> Result<Vec<u8>, FunctionError> {
    Ok(STANDARD.decode(text.replace(['\r', '\n'], ""))?)
}

/// Escapes, in JSON text, the characters that Go's encoder does and `serde_json` does not.
pub fn escape_like_go(json: &str) -> String {
    let mut out = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => out.push_str(&format!("\\u{:04x}", c as u32)),
            _ => out.push(c),
        }
    }
    out
}

pub(super) fn to_json_text(value: &Value) -> String {
    let string = |text: &str| escape_like_go(&serde_json::Value::from(text).to_string());
    match value {
        Value::Null(_) => "null".into(),
        Value::Bool(bool) => bool.to_string(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => string(text),
        Value::List(list) | Value::Set(list) => {
            format!("[{}]", list.items.iter().map(to_json_text).collect::<Vec<_>>().join(","))
        }
        Value::Map(map) => {
            let entries = map.items.iter().map(|(key, item)| format!("{}:{}", string(key), to_json_text(item)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(","))
        }
    }
}

fn csvdecode(a: &Args) -> CallResult {
    let text = a.text(0)?;
    let mut reader = csv::Reader::from_reader(tarpan_text::strip_bom(&text).as_bytes());
    let header = reader.headers()?.clone();
    if header.is_empty() {
        return Err("the header line is missing".into());
    }
    if header.iter().collect::<std::collections::BTreeSet<_>>().len() < header.len() {
        return Err("two columns have the same name".into());
    }
    let (mut rows, mut size) = (Vec::new(), 0);
    for record in reader.records() {
        let record = record?;
        let row = Value::map(header.iter().zip(&record).map(|(name, cell)| (name.to_owned(), cell.into())).collect());
        size += row.size();
        check_size(size)?;
        rows.push(row);
    }
    let blank = Value::map(header.iter().map(|name| (name.to_owned(), "".into())).collect());
    Ok(Value::list_of(Some(Type::of(&blank)), rows))
}
