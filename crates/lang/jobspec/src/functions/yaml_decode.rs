//! `yamldecode`, which tells numbers, bools and times from text by Nomad's rules: those of neither YAML 1.1 nor 1.2.
//!
//! Invariant: it does not recurse, and what aliases repeat counts towards the size of the result.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base64::Engine as _;
use regex::Regex;
use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, Tag};

use super::{Args, CallResult, Function, function};
use crate::error::{FunctionError, ValueError};
use crate::limits::{BASE_COST, MAX_DEPTH, check_size};
use crate::number::Number;
use crate::value::{Entries, Value};

pub static FUNCTIONS: &[Function] = &[function("yamldecode", 1..=1, decode)
    .with_extra_cost(|args| args.first().map_or(0, Value::size).saturating_mul(16))];

/// A sequence or a mapping whose end has not come. A mapping's keys and values alternate.
struct Open {
    anchor: usize,
    items: Vec<Value>,
}

fn decode(a: &Args) -> CallResult {
    let text = a.text(0)?;
    let mut options = Options::default();
    options.block_scalar_eof_without_line_feed = true;
    let (mut anchors, mut open) = (BTreeMap::<usize, Value>::new(), Vec::<Open>::new());
    let (mut document, mut size) = (None, 0_usize);
    for event in Parser::new_from_str_with_options(tarpan_text::strip_bom(&text), options) {
        let (event, _) = event.map_err(|error| FunctionError::Yaml(Box::new(error)))?;
        let (value, anchor) = match &event {
            Event::DocumentStart { .. } if document.is_some() => return Err("there is more than one document".into()),
            Event::SequenceStart { anchor_id, tag, .. } | Event::MappingStart { anchor_id, tag, .. } => {
                if let Some(tag) = tag.as_deref().filter(|tag| !matches!(tag.core_suffix(), Some("seq" | "map"))) {
                    return Err(unknown_tag(tag));
                }
                if open.len() == MAX_DEPTH {
                    return Err(format!("the document nests more than {MAX_DEPTH} levels deep").into());
                }
                open.push(Open { anchor: *anchor_id, items: Vec::new() });
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(Open { anchor, items }) = open.pop() else { continue };
                (if matches!(event, Event::SequenceEnd { .. }) { Value::list(items) } else { mapping(&items)? }, anchor)
            }
            Event::Scalar { value, style, anchor_id, tag, .. } => (scalar(value, *style, tag.as_deref())?, *anchor_id),
            Event::Alias { anchor_id, .. } => {
                let value = anchors.get(anchor_id).ok_or("an alias is inside the value that it names")?;
                size = size.saturating_add(value.size());
                (value.clone(), 0)
            }
            _ => continue,
        };
        size = size.saturating_add(BASE_COST);
        check_size(size)?;
        if value.depth() > MAX_DEPTH {
            return Err(format!("the document nests more than {MAX_DEPTH} levels deep").into());
        }
        if anchor != 0 {
            anchors.insert(anchor, value.clone());
        }
        match open.last_mut() {
            Some(parent) => parent.items.push(value),
            None => document = Some(value),
        }
    }
    document.ok_or("there is no document".into())
}

/// A later key wins over an earlier one, whether or not `<<` brought it in.
fn mapping(keys_and_values: &[Value]) -> CallResult {
    let mut entries = Entries::new();
    for [key, value] in keys_and_values.as_chunks::<2>().0 {
        let key = key.to_text().map_err(|_| format!("{} cannot be a key", key.kind()))?;
        if &*key != "<<" {
            entries.insert(key.to_string(), value.clone());
            continue;
        }
        for merged in value.items().unwrap_or(std::slice::from_ref(value)) {
            entries.extend(merged.entries().map_err(|_| format!("<< cannot merge {}", merged.kind()))?.clone());
        }
    }
    Ok(Value::map(entries))
}

fn unknown_tag(tag: &Tag) -> FunctionError {
    format!("the tag {:.100} is not supported", tag.original()).into()
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> CallResult {
    let is_plain = matches!(style, ScalarStyle::Plain { .. });
    let is_quoted = matches!(style, ScalarStyle::SingleQuoted { .. } | ScalarStyle::DoubleQuoted { .. });
    let not_a = |what: &str| FunctionError::from(format!("{text:.100} is not {what}"));
    let Some(tag) = tag else {
        return if is_plain || (text.is_empty() && !is_quoted) { plain(text) } else { Ok(text.into()) };
    };
    match tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() {
        Some("str") => Ok(text.into()),
        Some("binary") => {
            base64::engine::general_purpose::STANDARD.decode(text.replace(['\r', '\n'], ""))?;
            Ok(text.into())
        }
        Some("null" | "bool" | "int" | "float" | "timestamp") if is_quoted => Ok(text.into()),
        Some("null") => Ok(Value::NULL),
        Some("bool") => boolean(text).map(Value::Bool).ok_or_else(|| not_a("a bool")),
        Some("int" | "float") => number(&text.replace('_', ""))?.map(Value::Number).ok_or_else(|| not_a("a number")),
        Some("timestamp") => timestamp(text).map(Value::from).ok_or_else(|| not_a("a time")),
        _ => Err(unknown_tag(tag)),
    }
}

fn plain(text: &str) -> CallResult {
    if matches!(text, "" | "~" | "null" | "Null" | "NULL") {
        return Ok(Value::NULL);
    }
    let known = boolean(text).map(Value::Bool).or(number(text)?.map(Value::Number));
    Ok(known.or_else(|| timestamp(text).map(Value::from)).unwrap_or_else(|| text.into()))
}

fn boolean(text: &str) -> Option<bool> {
    match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Some(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

/// A leading zero does not make a number octal.
fn number(text: &str) -> Result<Option<Number>, FunctionError> {
    for (prefix, radix) in [("0x", 16), ("0o", 8)] {
        if let Some(digits) = text.strip_prefix(prefix)
            && !digits.is_empty()
            && digits.chars().all(|digit| digit.is_digit(radix))
        {
            let whole = u64::from_str_radix(digits, radix).map_err(|_| format!("{text:.100} is too large"))?;
            return Ok(Some(Number::Int(whole.into())));
        }
    }
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    if matches!(unsigned, ".inf" | ".Inf" | ".INF") || matches!(text, ".nan" | ".NaN" | ".NAN") {
        return Err(ValueError::NotFinite.into());
    }
    let is_decimal = text.bytes().all(|byte| b"0123456789+-.eE".contains(&byte)) && text.parse::<f64>().is_ok();
    Ok(if is_decimal { Some(Number::parse(text).ok_or(ValueError::NotFinite)?) } else { None })
}

/// As RFC 3339, in whole seconds. A time after `T` needs its zone, and one after a space has none.
fn timestamp(text: &str) -> Option<String> {
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let time = r"(?:([Tt]| +)(\d\d?):(\d\d?):(\d\d?)(?:[.,]\d+)?(Z|[-+]\d\d:\d\d)?)?";
        Regex::new(&format!(r"^(\d\d\d\d)-(\d\d?)-(\d\d?){time}$").replace(r"\d", "[0-9]")).ok()
    });
    if text.as_bytes().get(4) != Some(&b'-') {
        return None;
    }
    let found = PATTERN.as_ref()?.captures(text)?;
    let part = |group| found.get(group).map_or("", |part| part.as_str());
    if matches!(part(4), "T" | "t") == part(8).is_empty() {
        return None;
    }
    let [month, day, hour, minute, second] = [2, 3, 5, 6, 7].map(|group| part(group).parse().unwrap_or(0));
    let time = jiff::civil::DateTime::new(part(1).parse().ok()?, month, day, hour, minute, second, 0).ok()?;
    let zone = if matches!(part(8), "" | "+00:00" | "-00:00") { "Z" } else { part(8) };
    Some(format!("{time}{zone}"))
}
