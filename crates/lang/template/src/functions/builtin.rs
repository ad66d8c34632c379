//! The functions that every Go template has. `and` and `or` are not here, because they leave arguments unread.

use std::cmp::Ordering;

use super::{ANY, Call, Function, between, exact, web};
use crate::error::Fallible;
use crate::printf;
use crate::state::check_size;
use crate::value::{MapKind, Value};

pub(super) static FUNCTIONS: &[Function] = &[
    exact("not", 1, |c| Ok((!c.arg(0)?.is_true()).into())),
    exact("len", 1, |c| Ok(c.arg(0)?.len().ok_or_else(|| c.wrong_type(0, "a string, list or map"))?.into())),
    between("index", 1, ANY, |c| c.rest(1).iter().try_fold(c.arg(0)?.clone(), index)),
    between("slice", 1, 4, slice),
    between("eq", 2, ANY, |c| Ok(equals_any(c)?.into())),
    exact("ne", 2, |c| Ok((!equals_any(c)?).into())),
    exact("lt", 2, |c| Ok(order(c)?.is_some_and(Ordering::is_lt).into())),
    exact("le", 2, |c| Ok(order(c)?.is_some_and(Ordering::is_le).into())),
    exact("gt", 2, |c| Ok(order(c)?.is_some_and(Ordering::is_gt).into())),
    exact("ge", 2, |c| Ok(order(c)?.is_some_and(Ordering::is_ge).into())),
    between("print", 0, ANY, |c| Ok(printf::print(c.all()?, false).into())),
    between("println", 0, ANY, |c| Ok([printf::print(c.all()?, true), vec![b'\n']].concat().into())),
    between("printf", 1, ANY, formatted),
    between("html", 0, ANY, |c| escaped(c, html)),
    between("js", 0, ANY, |c| escaped(c, js)),
    between("urlquery", 0, ANY, |c| Ok(web::query_escape(&printf::print(c.all()?, false)).into())),
];

fn formatted(c: &mut Call<'_, '_>) -> Fallible<Value> {
    let format = c.text(0)?;
    // Each explicit index, as in `%[1]v`, may start another pass over the arguments.
    let size = c.rest(1).iter().map(|arg| c.run.charge_deep(arg)).sum::<Fallible<usize>>()?;
    check_size(size)?;
    c.run.spend(size.saturating_mul(format.matches('[').count()))?;
    Ok(printf::printf(&format, c.rest(1))?.into())
}

fn index(subject: Value, key: &Value) -> Fallible<Value> {
    let position = |len: usize| match key {
        Value::Int(at) => (usize::try_from(*at).ok().filter(|at| *at < len))
            .ok_or_else(|| format!("there is no element {at} among {len}")),
        other => Err(format!("a position must be a whole number, not {}", other.kind())),
    };
    Ok(match &subject {
        Value::List(list) => list.0[position(list.0.len())?].clone(),
        Value::Str(bytes) => i64::from(bytes[position(bytes.len())?]).into(),
        Value::Map(map)
            if matches!(map.kind, MapKind::Numbered)
                && let Value::Int(number) = key =>
        {
            map.get_or_zero(&number.to_string())
        }
        Value::Map(map) => {
            map.get_or_zero(&key.text().ok_or_else(|| format!("a key must be a string, not {}", key.kind()))?)
        }
        other => return Err(format!("cannot look inside {}", other.kind()).into()),
    })
}

pub(super) fn slice(c: &mut Call<'_, '_>) -> Fallible<Value> {
    let subject = c.arg(0)?;
    let len = subject.len().unwrap_or(0);
    let bound = |index, default| if index < c.args.len() { c.count(index) } else { Ok(default) };
    let range = bound(1, 0)?..bound(2, len)?;
    let part = match subject {
        Value::List(list) => list.0.get(range.clone()).map(Value::list),
        _ => c.bytes(0)?.get(range.clone()).map(Value::from),
    };
    part.ok_or_else(|| format!("{} to {} is not within a length of {len}", range.start, range.end).into())
}

fn incomparable(a: &Value, b: &Value) -> crate::error::RawError {
    format!("cannot compare {} with {}", a.kind(), b.kind()).into()
}

fn equals_any(c: &mut Call<'_, '_>) -> Fallible<bool> {
    let first = c.arg(0)?;
    for other in c.rest(1) {
        let equal = match (first, other) {
            (Value::Nil, other) | (other, Value::Nil) => matches!(other, Value::Nil),
            (Value::List(_) | Value::Map(_), _) => return Err(incomparable(first, other)),
            _ if first.kind() == other.kind() || first.bytes().and(other.bytes()).is_some() => c.deep(0)?.same(other),
            _ => return Err(incomparable(first, other)),
        };
        if equal {
            return Ok(true);
        }
    }
    Ok(false)
}

fn order(c: &Call<'_, '_>) -> Fallible<Option<Ordering>> {
    match (c.arg(0)?, c.arg(1)?) {
        (Value::Int(a), Value::Int(b)) => Ok(Some(a.cmp(b))),
        (Value::Float(a), Value::Float(b)) => Ok(a.partial_cmp(b)),
        (a, b) => a.bytes().zip(b.bytes()).map(|(a, b)| Some(a.cmp(b))).ok_or_else(|| incomparable(a, b)),
    }
}

fn escaped(c: &mut Call<'_, '_>, escape: fn(char, &mut String)) -> Fallible<Value> {
    let mut out = String::new();
    String::from_utf8_lossy(&printf::print(c.all()?, false)).chars().for_each(|c| escape(c, &mut out));
    Ok(out.into())
}

fn html(c: char, out: &mut String) {
    match c {
        '"' => *out += "&#34;",
        '\'' => *out += "&#39;",
        '&' => *out += "&amp;",
        '<' => *out += "&lt;",
        '>' => *out += "&gt;",
        '\0' => out.push(char::REPLACEMENT_CHARACTER),
        _ => out.push(c),
    }
}

fn js(c: char, out: &mut String) {
    match c {
        '\\' | '\'' | '"' => out.extend(['\\', c]),
        _ if "<>&=".contains(c) || c.is_control() || (c.is_whitespace() && c != ' ') => {
            *out += &format!("\\u{:04X}", u32::from(c));
        }
        _ => out.push(c),
    }
}
