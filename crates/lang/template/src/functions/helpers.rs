//! Nomad's own helpers, the ones without a prefix. Their subject comes last, so that it can be piped in.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::stored::key_pair;
use super::{Call, Function, between, exact, strings};
use crate::error::Fallible;
use crate::exec;
use crate::state::check_size;
use crate::value::{ELEMENT_SIZE, Entries, MapKind, Value};

pub(super) static FUNCTIONS: &[Function] = &[
    exact("scratch", 0, |c| Ok(Value::Map(Rc::clone(&c.run.scratch)))),
    between("executeTemplate", 1, 2, |c| {
        let (name, dot) = (c.text(0)?, c.args.get(1).cloned().unwrap_or(Value::Nil));
        Ok(c.run.nested(|run| exec::render_named(run, &name, dot))?.into())
    }),
    exact("contains", 2, |c| Ok(is_in(c, c.arg(1)?, c.arg(0)?)?.into())),
    exact("in", 2, |c| Ok(is_in(c, c.arg(0)?, c.arg(1)?)?.into())),
    exact("containsAll", 2, |c| Ok((!any_needle(c, false)?).into())),
    exact("containsNotAll", 2, |c| Ok(any_needle(c, false)?.into())),
    exact("containsAny", 2, |c| Ok(any_needle(c, true)?.into())),
    exact("containsNone", 2, |c| Ok((!any_needle(c, true)?).into())),
    exact("byKey", 1, by_key),
    exact("explode", 1, |c| {
        pairs(c).and_then(|pairs| explode(c, pairs.into_iter().map(|(key, _, value)| (key, value))))
    }),
    exact("explodeMap", 1, |c| c.entries(0).and_then(|entries| explode(c, entries))),
    exact("indent", 2, |c| strings::indent(c, |line| !line.is_empty()).map(Value::from)),
    between("loop", 1, 2, |c| {
        let bound = |index| match c.text(index) {
            Ok(text) => text.parse().map_err(|_| c.wrong_type(index, "a whole number")),
            Err(_) => c.int(index),
        };
        let (from, to) = if c.args.len() == 1 { (0, bound(0)?) } else { (bound(0)?, bound(1)?) };
        check_size(usize::try_from(to.saturating_sub(from)).unwrap_or(0).saturating_mul(ELEMENT_SIZE))?;
        Ok(Value::list(from..to))
    }),
    exact("parseBool", 1, |c| match &*c.text(0)? {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true.into()),
        "" | "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false.into()),
        _ => Err("the text is neither true nor false".into()),
    }),
    exact("parseFloat", 1, |c| number::<f64>(c, "a number")),
    exact("parseInt", 1, |c| number::<i64>(c, "a whole number")),
    exact("parseUint", 1, |c| match number::<i64>(c, "a whole number below 2^63")? {
        Value::Int(..0) => Err("the number is negative".into()),
        number => Ok(number),
    }),
    exact("split", 2, |c| match c.text(1)?.trim() {
        "" => Ok(Vec::<Value>::new().into()),
        text => Ok(Value::list(strings::split(text, &c.text(0)?, usize::MAX)?)),
    }),
    exact("splitToMap", 3, |c| {
        let (text, between) = (c.text(2)?, c.text(1)?);
        let parts = strings::split(text.trim(), &c.text(0)?, usize::MAX)?;
        // Each search begins with a pass over what it looks for.
        let parts = parts.into_iter().filter(|part| part.len() >= between.len());
        Ok(Value::map(MapKind::Strings, parts.filter_map(|part| part.split_once(&*between))))
    }),
];

fn number<T: std::str::FromStr + Default + Into<Value>>(c: &Call<'_, '_>, wanted: &str) -> Fallible<Value> {
    match &*c.text(0)? {
        "" => Ok(T::default().into()),
        text => text.parse::<T>().map(Into::into).map_err(|_| format!("the text is not {wanted}").into()),
    }
}

fn is_in(c: &mut Call<'_, '_>, haystack: &Value, needle: &Value) -> Fallible<bool> {
    if let Value::List(list) = haystack {
        // Nomad finds only numbers and strings.
        return Ok(!matches!(needle, Value::Bool(_)) && c.holds(&list.0, needle)?);
    }
    c.run.spend(haystack.size() + needle.size() + ELEMENT_SIZE)?;
    Ok(haystack.text().zip(needle.text()).is_some_and(|(haystack, needle)| haystack.contains(&*needle)))
}

/// Whether any needle's presence is as `present` says.
fn any_needle(c: &mut Call<'_, '_>, present: bool) -> Fallible<bool> {
    for needle in c.list(0)? {
        if is_in(c, c.arg(1)?, needle)? == present {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The key, path and value of each pair that `ls` or `tree` gave.
fn pairs(c: &mut Call<'_, '_>) -> Fallible<Vec<(String, Value, Value)>> {
    let pair = |item: &Value| match item {
        Value::Record(pair) => Some((pair.get("Key").text()?.into_owned(), pair.get("Path"), pair.get("Value"))),
        _ => None,
    };
    c.deep(0)?;
    c.list(0)?.iter().map(pair).collect::<Option<_>>().ok_or_else(|| "wants the list that `ls` or `tree` gives".into())
}

fn by_key(c: &mut Call<'_, '_>) -> Fallible<Value> {
    let mut groups = BTreeMap::<String, Entries>::new();
    for (key, path, value) in pairs(c)? {
        if let Some((top, rest)) = key.split_once('/') {
            groups.entry(top.to_owned()).or_default().insert(rest.to_owned(), key_pair(path, rest, value).into());
        }
    }
    Ok(Value::map(MapKind::Any, groups))
}

fn explode(c: &mut Call<'_, '_>, pairs: impl IntoIterator<Item = (String, Value)>) -> Fallible<Value> {
    let root = Value::from(Entries::new());
    for (path, value) in pairs {
        let (mut place, mut names) = (root.clone(), path.split('/').peekable());
        while let Some(name) = names.next() {
            let Value::Map(map) = place else {
                return Err(format!("key {path:?} lies under a key that has a value").into());
            };
            place = if names.peek().is_some() {
                map.get(name).unwrap_or_else(|| Entries::new().into())
            } else {
                value.clone()
            };
            c.run.set(&map, name.to_owned(), place.clone())?;
        }
    }
    Ok(root)
}
