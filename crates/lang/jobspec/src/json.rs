//! Jobs in the API's JSON form.
//!
//! Invariant: [`normalize`] drops nothing that was set. A key that the schema lacks is kept, for the caller to check.

use serde::Serialize;
use serde_json::Value as Json;
use serde_json::ser::{PrettyFormatter, Serializer};

use crate::diagnostic::{Diagnostic, Error, RawError};
use crate::functions::escape_like_go;
use crate::limits::{MAX_DEPTH, MAX_DIAGNOSTICS, MAX_JSON_FIELDS, MAX_JSON_PARTS};
use crate::schema::{Block, JOB, Kind, Object};
use crate::syntax::Source;

/// A value of the wrong type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mismatch {
    /// Such as `TaskGroups[0].Count`.
    pub path: String,
    pub message: String,
}

/// The text that `job run -output` prints.
pub fn to_output(job: &Json) -> String {
    let mut bytes = Vec::new();
    let wrapped = std::collections::BTreeMap::from([("Job", job)]);
    // Writing JSON values to memory cannot fail.
    let _ = wrapped.serialize(&mut Serializer::with_formatter(&mut bytes, PrettyFormatter::with_indent(b"    ")));
    escape_like_go(&String::from_utf8_lossy(&bytes)) + "\n"
}

/// Gives a job every key of the specification, spelt and ordered as in [`to_output`], each with a value of its type.
/// Keys are matched in any letter case.
pub fn normalize(job: Json) -> Result<Json, Vec<Mismatch>> {
    let excess = |message| Err(vec![Mismatch { path: "Job".into(), message }]);
    if parts(&job) > MAX_JSON_PARTS {
        return excess(format!("must hold at most {MAX_JSON_PARTS} lists and objects"));
    }
    if depth(&job) > MAX_DEPTH {
        return excess(format!("must nest at most {MAX_DEPTH} levels deep"));
    }
    let mut found = NormalizeState::default();
    let job = conform(Kind::One(&JOB), job, "", &mut found);
    if found.fields > MAX_JSON_FIELDS {
        return excess(format!("has too many blocks: they may have {MAX_JSON_FIELDS} fields in all, set or not"));
    }
    if found.mismatches.is_empty() { Ok(job) } else { Err(found.mismatches) }
}

#[derive(Default)]
struct NormalizeState {
    mismatches: Vec<Mismatch>,
    /// A `{}` of two bytes becomes a block with all its fields.
    fields: usize,
}

fn depth(value: &Json) -> usize {
    match value {
        Json::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Json::Object(entries) => 1 + entries.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn parts(value: &Json) -> usize {
    match value {
        Json::Array(items) => 1 + items.iter().map(parts).sum::<usize>(),
        Json::Object(entries) => 1 + entries.values().map(parts).sum::<usize>(),
        _ => 0,
    }
}

pub(crate) fn read_object(source: &Source) -> Result<Object, Diagnostic> {
    serde_json::from_str(&source.text).map_err(|error| {
        let line: usize = source.text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        let at = source.text.floor_char_boundary(line + error.column().saturating_sub(1));
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        let error = RawError::new(Some(at..at), format!("this is not a JSON object: {cause}"));
        source.diagnose(if source.text[at..].starts_with(['/', '#']) {
            error.hint("JSON has no comments")
        } else {
            error
        })
    })
}

/// `object` is the content of `source`.
pub(crate) fn read_job(source: &Source, mut object: Object) -> Result<Json, Error> {
    let wrapped = object.iter_mut().find(|(key, _)| key.eq_ignore_ascii_case("job")).map(|(_, job)| job.take());
    let job = normalize(wrapped.unwrap_or(object.into())).map_err(|mismatches| {
        let diagnose = |m: Mismatch| Diagnostic::about(&source.name, format!("{}: {}", m.path, m.message));
        Error { diagnostics: mismatches.into_iter().map(diagnose).collect() }
    })?;
    if job["ID"].is_null() && job["Name"].is_null() {
        let error = RawError::new(None, "this JSON is not a job: it has no \"ID\"");
        return Err(source.diagnose(error.hint("`job run -output` prints the form that is expected")).into());
    }
    Ok(job)
}

fn conform(kind: Kind, value: Json, path: &str, found: &mut NormalizeState) -> Json {
    let mut list = |kind, items: Vec<Json>| {
        items.into_iter().enumerate().map(|(i, item)| conform(kind, item, &format!("{path}[{i}]"), found)).collect()
    };
    let wanted = match (kind, value) {
        (Kind::Opaque, value)
        | (Kind::Text | Kind::Label, value @ Json::String(_))
        | (Kind::Bool, value @ Json::Bool(_)) => return value,
        (Kind::Int | Kind::Duration, Json::Number(number)) if whole(&number).is_some() => return whole(&number).into(),
        (Kind::Texts, Json::Array(items)) => return list(Kind::Text, items),
        (Kind::Ints, Json::Array(items)) => return list(Kind::Int, items),
        (Kind::Many(block), Json::Array(items)) => return list(Kind::One(block), items),
        (Kind::Free, mut value @ Json::Object(_)) => {
            value.sort_all_objects();
            whole_numbers(&mut value);
            return value;
        }
        (Kind::TextMap, Json::Object(entries)) => return map(Kind::Text, entries, path, found),
        (Kind::TextsMap, Json::Object(entries)) => return map(Kind::Texts, entries, path, found),
        (Kind::Keyed(block), Json::Object(entries)) => return map(Kind::One(block), entries, path, found),
        (Kind::One(block), Json::Object(entries)) => return fields(block, entries, path, found),
        (Kind::Text | Kind::Label, _) => "a string",
        (Kind::Bool, _) => "true or false",
        (Kind::Int, _) => "a whole number",
        (Kind::Duration, _) => "a whole number of nanoseconds",
        (Kind::Texts | Kind::Ints | Kind::Many(_), _) => "a list",
        (Kind::Free | Kind::TextMap | Kind::TextsMap | Kind::Keyed(_) | Kind::One(_), _) => "an object",
    };
    if found.mismatches.len() < MAX_DIAGNOSTICS {
        let path = if path.is_empty() { "Job" } else { path };
        found.mismatches.push(Mismatch { path: path.to_owned(), message: format!("must be {wanted}") });
    }
    Json::Null
}

/// Tools that hold every number as a float write 5000000000 as 5e9.
fn whole(number: &serde_json::Number) -> Option<i64> {
    number.as_i64().or_else(|| number.as_f64().filter(|f| f.fract() == 0.0 && f.abs() < 9e18).map(|f| f as i64))
}

fn whole_numbers(value: &mut Json) {
    match value {
        Json::Number(number) => *number = whole(number).map_or(number.clone(), Into::into),
        Json::Array(items) => items.iter_mut().for_each(whole_numbers),
        Json::Object(entries) => entries.values_mut().for_each(whole_numbers),
        Json::Null | Json::Bool(_) | Json::String(_) => {}
    }
}

fn map(kind: Kind, mut entries: Object, path: &str, found: &mut NormalizeState) -> Json {
    entries.sort_keys();
    for (key, value) in &mut entries {
        *value = conform(kind, value.take(), &format!("{path}[{:?}]", &key[..key.floor_char_boundary(128)]), found);
    }
    entries.into()
}

fn fields(block: &Block, entries: Object, path: &str, found: &mut NormalizeState) -> Json {
    found.fields += block.fields.len();
    if found.fields > MAX_JSON_FIELDS {
        return Json::Null;
    }
    let mut values = vec![Json::Null; block.fields.len()];
    let mut unknown = Vec::new();
    for (key, value) in entries {
        match block.fields.iter().position(|field| field.in_json() && field.json.eq_ignore_ascii_case(&key)) {
            Some(_) if value.is_null() => {}
            Some(position) => values[position] = value,
            None => unknown.push((key, value)),
        }
    }
    let mut object = Object::with_capacity(values.len());
    for (field, value) in block.fields.iter().zip(values) {
        let value = match value {
            Json::Null if field.omitted => continue,
            Json::Null => field.json_default(),
            value if path.is_empty() => conform(field.kind, value, field.json, found),
            value => conform(field.kind, value, &format!("{path}.{}", field.json), found),
        };
        object.insert(field.json.into(), value);
    }
    object.extend(unknown);
    object.into()
}
