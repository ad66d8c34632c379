//! Functions on maps. As in Go, `set`, `unset` and the merges change their first argument.

use std::rc::Rc;

use super::{ANY, Call, Function, between, exact};
use crate::error::Fallible;
use crate::state::RenderState;
use crate::value::{Entries, Map, Value};

pub(super) static FUNCTIONS: &[Function] = &[
    between("~dict", 0, ANY, |c| {
        let keys = (0..c.args.len()).step_by(2);
        let pair = |index| Ok((c.shown(index)?, c.args.get(index + 1).cloned().unwrap_or("".into())));
        Ok(keys.map(pair).collect::<Fallible<Entries>>()?.into())
    }),
    exact("~get", 2, |c| Ok(c.map(0)?.get(&c.text(1)?).unwrap_or("".into()))),
    exact("~hasKey", 2, |c| Ok(c.map(0)?.get(&c.text(1)?).is_some().into())),
    exact("~set", 3, |c| {
        c.run.set(c.map(0)?, c.text(1)?.into_owned(), c.arg(2)?.clone())?;
        c.arg(0).cloned()
    }),
    exact("~unset", 2, |c| {
        let _removed = c.map(0)?.entries.borrow_mut().remove(&*c.text(1)?);
        c.arg(0).cloned()
    }),
    between("~keys", 0, ANY, |c| {
        let maps = (0..c.args.len()).map(|index| c.entries(index)).collect::<Fallible<Vec<_>>>()?;
        Ok(Value::list(maps.into_iter().flat_map(Entries::into_keys)))
    }),
    exact("~values", 1, |c| Ok(Value::list(c.entries(0)?.into_values()))),
    between("~pluck", 1, ANY, |c| {
        let key = c.text(0)?;
        c.run.spend(key.len().saturating_mul(c.args.len()))?;
        let found = (1..c.args.len()).map(|index| Ok(c.map(index)?.get(&key))).collect::<Fallible<Vec<_>>>()?;
        Ok(Value::list(found.into_iter().flatten()))
    }),
    between("~pick", 1, ANY, |c| subset(c, true)),
    between("~omit", 1, ANY, |c| subset(c, false)),
    between("~dig", 3, ANY, |c| {
        let last = c.args.len() - 1;
        let mut place = Some(Value::Map(Rc::clone(c.map(last)?)));
        for index in 0..last - 1 {
            place = if let Some(Value::Map(map)) = place { map.get(&c.text(index)?) } else { None };
        }
        Ok(place.unwrap_or(c.arg(last - 1)?.clone()))
    }),
    between("mergeMap ~merge ~mustMerge", 1, ANY, |c| merge_all(c, false)),
    between("mergeMapWithOverride ~mergeOverwrite ~mustMergeOverwrite", 1, ANY, |c| merge_all(c, true)),
    exact("~deepCopy ~mustDeepCopy", 1, |c| c.deep(0).map(copy)),
];

fn subset(c: &mut Call<'_, '_>, named: bool) -> Fallible<Value> {
    let names = (1..c.args.len()).map(|index| c.text(index)).collect::<Fallible<std::collections::HashSet<_>>>()?;
    let mut entries = c.entries(0)?;
    entries.retain(|key, _| names.contains(key.as_str()) == named);
    Ok(entries.into())
}

fn merge_all(c: &mut Call<'_, '_>, overwrite: bool) -> Fallible<Value> {
    for index in 1..c.args.len() {
        let (into, from) = (c.map(0)?, c.map(index)?);
        merge(c.run, into, from, overwrite)?;
    }
    c.arg(0).cloned()
}

fn merge(run: &mut RenderState<'_>, into: &Rc<Map>, from: &Map, overwrite: bool) -> Fallible<()> {
    for (key, new) in run.entries(from)? {
        match (into.get(&key), &new) {
            (Some(Value::Map(held)), Value::Map(new)) => run.nested(|run| merge(run, &held, new, overwrite))?,
            (Some(held), _) if held.is_true() && !overwrite => {}
            (_, Value::Nil) if !overwrite => {}
            _ => run.set(into, key, new)?,
        }
    }
    Ok(())
}

fn copy(value: &Value) -> Value {
    match value {
        Value::List(list) => Value::list(list.0.iter().map(copy)),
        Value::Map(map) => {
            Value::map(map.kind.clone(), map.entries.borrow().iter().map(|(key, item)| (key, copy(item))))
        }
        _ => value.clone(),
    }
}
