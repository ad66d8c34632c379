//! Sprig's functions on lists, and those that choose among values.

use super::call::loose_int;
use super::{ANY, Call, Function, between, builtin, exact};
use crate::error::Fallible;
use crate::state::check_size;
use crate::value::{ELEMENT_SIZE, Value};

pub(super) static FUNCTIONS: &[Function] = &[
    between("~list ~tuple", 0, ANY, |c| Ok(Value::list(c.args))),
    exact("~append ~push ~mustAppend ~mustPush", 2, |c| Ok(Value::list(c.list(0)?.iter().chain(c.rest(1))))),
    exact("~prepend ~mustPrepend", 2, |c| Ok(Value::list(c.rest(1).iter().chain(c.list(0)?)))),
    exact("~first ~mustFirst", 1, |c| Ok(c.list(0)?.first().cloned().unwrap_or(Value::Nil))),
    exact("~last ~mustLast", 1, |c| Ok(c.list(0)?.last().cloned().unwrap_or(Value::Nil))),
    exact("~rest ~mustRest", 1, |c| Ok(Value::list(c.list(0)?.iter().skip(1)))),
    exact("~initial ~mustInitial", 1, |c| Ok(Value::list(c.list(0)?.iter().rev().skip(1).rev()))),
    exact("~reverse ~mustReverse", 1, |c| Ok(Value::list(c.list(0)?.iter().rev()))),
    exact("~compact ~mustCompact", 1, |c| Ok(Value::list(c.list(0)?.iter().filter(|item| item.is_true())))),
    exact("~uniq ~mustUniq", 1, |c| select(c, |c, kept, item| Ok(!c.holds(kept, item)?))),
    between("~without ~mustWithout", 1, ANY, |c| select(c, |c, _, item| Ok(!c.holds(c.rest(1), item)?))),
    exact("~has ~mustHas", 2, |c| {
        let items = if matches!(c.arg(1)?, Value::Nil) { &[] } else { c.list(1)? };
        Ok(c.holds(items, c.arg(0)?)?.into())
    }),
    between("~slice ~mustSlice", 1, 3, |c| {
        if c.list(0)?.is_empty() {
            return Ok(Value::Nil);
        }
        let args: Vec<_> =
            c.args.iter().take(1).cloned().chain(c.rest(1).iter().map(|at| loose_int(at).into())).collect();
        builtin::slice(&mut Call { run: c.run, args: &args })
    }),
    between("~concat", 0, ANY, |c| {
        check_size(c.args.iter().map(Value::size).sum())?;
        Ok((0..c.args.len()).map(|index| c.list(index)).collect::<Fallible<Vec<_>>>()?.concat().into())
    }),
    exact("~chunk ~mustChunk", 2, |c| match c.count(0)? {
        0 => Err("the size must be above 0".into()),
        size => {
            let items = c.list(1)?;
            c.run.spend((items.len() + 2 * items.len().div_ceil(size)) * ELEMENT_SIZE)?;
            Ok(Value::list(items.chunks(size).map(Value::list)))
        }
    }),
    exact("~sortAlpha", 1, |c| {
        let mut sorted = c.strings(0)?;
        sorted.sort();
        Ok(Value::list(sorted))
    }),
    between("~default", 1, ANY, |c| Ok(c.args.get(1).filter(|given| given.is_true()).unwrap_or(c.arg(0)?).clone())),
    exact("~empty", 1, |c| Ok((!c.arg(0)?.is_true()).into())),
    between("~coalesce", 0, ANY, |c| Ok(c.args.iter().find(|value| value.is_true()).cloned().unwrap_or(Value::Nil))),
    between("~all", 0, ANY, |c| Ok(c.args.iter().all(Value::is_true).into())),
    between("~any", 0, ANY, |c| Ok(c.args.iter().any(Value::is_true).into())),
    exact("~ternary", 3, |c| match c.arg(2)? {
        Value::Bool(truth) => c.arg(usize::from(!truth)).cloned(),
        _ => Err(c.wrong_type(2, "true or false")),
    }),
    exact("~fail", 1, |c| Err(c.text(0)?.chars().take(1024).collect::<String>().into())),
    exact("~deepEqual", 2, |c| Ok(c.deep(0)?.same(c.arg(1)?).into())),
    exact("~typeOf", 1, |c| Ok(c.arg(0)?.go_type().into())),
    exact("~typeIs ~typeIsLike", 2, |c| Ok((c.text(0)? == c.arg(1)?.go_type()).into())),
    exact("~kindOf", 1, |c| Ok(go_kind(c.arg(0)?).into())),
    exact("~kindIs", 2, |c| Ok((c.text(0)? == go_kind(c.arg(1)?)).into())),
];

fn select(c: &mut Call<'_, '_>, keep: fn(&mut Call<'_, '_>, &[Value], &Value) -> Fallible<bool>) -> Fallible<Value> {
    let mut kept = Vec::new();
    for item in c.list(0)? {
        if keep(c, &kept, item)? {
            kept.push(item.clone());
        }
    }
    Ok(kept.into())
}

fn go_kind(value: &Value) -> &'static str {
    match value {
        Value::Nil => "invalid",
        Value::List(_) => "slice",
        Value::Record(_) | Value::Time(_) => "struct",
        _ => value.kind(),
    }
}
