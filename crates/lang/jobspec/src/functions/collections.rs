//! Functions on lists, sets and maps.

use hcl_edit::expr::BinaryOperator;

use super::{Args, CallResult, Function, VARIADIC, function};
use crate::error::FunctionError;
use crate::limits::{BASE_COST, check_size};
use crate::number::Number;
use crate::value::{Entries, Value, unify};

pub static FUNCTIONS: &[Function] = &[
    function("chunklist", 2..=2, |a| {
        let size = Some(a.count(1)?).filter(|size| *size > 0).unwrap_or(usize::MAX);
        Ok(Value::list(unify(a.items(0)?.to_vec()).chunks(size).map(|chunk| Value::list(chunk.to_vec()))))
    }),
    function("coalesce", 1..=VARIADIC, |a| {
        unify(a.values.to_vec()).into_iter().find(|value| *value != Value::Null).ok_or("every argument is null".into())
    }),
    function("coalescelist", 1..=VARIADIC, |a| {
        let first = a.lists()?.into_iter().find(|list| !list.is_empty());
        Ok(Value::list(first.ok_or("every list is empty")?.to_vec()))
    }),
    function("compact", 1..=1, |a| {
        let texts = a.items(0)?.iter().filter(|item| **item != Value::Null).map(Value::to_text);
        Ok(Value::list(texts.collect::<Result<Vec<_>, _>>()?.into_iter().filter(|t| !t.is_empty()).map(Value::String)))
    }),
    function("concat", 1..=VARIADIC, |a| {
        check_size(total_size(a.values))?;
        Ok(Value::list(a.lists()?.concat()))
    }),
    function("contains", 2..=2, |a| Ok(a.items(0)?.contains(a.value(1)).into())),
    function("distinct", 1..=1, |a| {
        let mut items: Vec<_> = unify(a.items(0)?.to_vec()).into_iter().enumerate().collect();
        items.sort_by(|a, b| a.1.compare(&b.1));
        items.dedup_by(|a, b| a.1 == b.1);
        items.sort_by_key(|(position, _)| *position);
        Ok(Value::list(items.into_iter().map(|(_, item)| item)))
    }),
    function("element", 2..=2, |a| {
        let items = a.items(0)?;
        let position = a.int(1)?.checked_rem_euclid(items.len() as i64).ok_or("the list is empty")?;
        Ok(items[position as usize].clone())
    }),
    function("flatten", 1..=1, |a| {
        let mut flat = Vec::new();
        flatten(a.items(0)?, &mut flat);
        Ok(Value::list(flat))
    }),
    function("index", 2..=2, |a| {
        let found = match a.value(0) {
            Value::Map(map) => map.items.get(&*a.text(1)?),
            _ => a.items(0)?.get(a.count(1)?),
        };
        found.cloned().ok_or("there is no element with this key".into())
    }),
    function("keys", 1..=1, |a| Ok(Value::list(a.entries(0)?.keys().map(String::as_str)))),
    function("length", 1..=1, |a| match a.value(0) {
        Value::Map(map) => Ok(map.items.len().into()),
        Value::String(_) => Err("a list or a map is needed; use strlen for a string".into()),
        _ => Ok(a.items(0)?.len().into()),
    }),
    function("lookup", 3..=3, |a| Ok(a.entries(0)?.get(&*a.text(1)?).unwrap_or(a.value(2)).clone())),
    function("merge", 0..=VARIADIC, |a| {
        let mut merged = Entries::new();
        for position in (0..a.values.len()).filter(|position| *a.value(*position) != Value::Null) {
            merged.extend(a.entries(position)?.clone());
        }
        Ok(Value::map(merged))
    }),
    function("range", 1..=3, range),
    function("reverse", 1..=1, |a| match a.value(0) {
        Value::String(_) => super::strings::reverse(a),
        _ => Ok(Value::list(a.items(0)?.iter().rev().cloned())),
    }),
    function("setintersection", 1..=VARIADIC, |a| {
        let mut lists = a.lists()?.into_iter().map(|list| Value::set(list.to_vec()));
        let mut shared = lists.next().unwrap_or(Value::Null).items()?.to_vec();
        for set in lists {
            let set = set.items()?;
            shared.retain(|item| set.binary_search_by(|other| other.compare(item)).is_ok());
        }
        Ok(Value::set(shared))
    }),
    function("setproduct", 2..=VARIADIC, setproduct),
    function("setunion", 1..=VARIADIC, |a| {
        check_size(total_size(a.values))?;
        Ok(Value::set(a.lists()?.concat()))
    }),
    function("slice", 3..=3, |a| {
        let (items, from, to) = (a.items(0)?, a.count(1)?, a.count(2)?);
        let slice =
            items.get(from..to).ok_or_else(|| format!("a list of {} has no part {from} to {to}", items.len()))?;
        Ok(Value::list(slice.to_vec()))
    }),
    function("sort", 1..=1, |a| {
        let mut texts = a.items(0)?.iter().map(Value::to_text).collect::<Result<Vec<_>, _>>()?;
        texts.sort();
        Ok(Value::list(texts.into_iter().map(Value::String)))
    }),
    function("values", 1..=1, |a| Ok(Value::list(a.entries(0)?.values().cloned()))),
    function("zipmap", 2..=2, |a| {
        let (keys, values) = (a.items(0)?, a.items(1)?);
        if keys.len() != values.len() {
            return Err(format!("there are {} keys but {} values", keys.len(), values.len()).into());
        }
        let entries = keys.iter().zip(values).map(|(key, value)| Ok((key.to_text()?.to_string(), value.clone())));
        entries.collect::<Result<_, FunctionError>>().map(Value::map)
    }),
];

fn total_size(values: &[Value]) -> usize {
    values.iter().fold(0, |size, value| size.saturating_add(value.size()))
}

fn flatten(items: &[Value], flat: &mut Vec<Value>) {
    for item in items {
        match item {
            Value::List(inner) | Value::Set(inner) => flatten(&inner.items, flat),
            other => flat.push(other.clone()),
        }
    }
}

fn range(a: &Args) -> CallResult {
    const MAX_NUMBERS: usize = 1024;
    let zero = Number::Int(0);
    let (mut next, end) = if a.values.len() == 1 { (zero, a.number(0)?) } else { (a.number(0)?, a.number(1)?) };
    let default_step = Number::Int(if end.compare(next).is_lt() { -1 } else { 1 });
    let step = if a.values.len() == 3 { a.number(2)? } else { default_step };
    let direction = step.compare(zero);
    if direction.is_eq() || end.compare(next) == direction.reverse() {
        return Err("the step never leads from the start to the end".into());
    }
    let mut numbers = Vec::new();
    while end.compare(next) == direction {
        if numbers.len() == MAX_NUMBERS {
            return Err(format!("a range has at most {MAX_NUMBERS} numbers").into());
        }
        numbers.push(next);
        next = next.apply(BinaryOperator::Plus, step)?;
    }
    Ok(Value::list(numbers))
}

fn setproduct(a: &Args) -> CallResult {
    let lists: Vec<_> = a.lists()?.into_iter().map(|list| unify(list.to_vec())).collect();
    let count = lists.iter().fold(1, |count: usize, list| count.saturating_mul(list.len()));
    check_size(count.saturating_mul(lists.len() + 1).saturating_mul(BASE_COST))?;
    let combination = |mut number: usize| {
        let mut picked = Vec::new();
        for list in lists.iter().rev() {
            picked.push(list[number % list.len()].clone());
            number /= list.len();
        }
        Value::list(picked.into_iter().rev())
    };
    let product: Vec<_> = (0..count).map(combination).collect();
    check_size(total_size(&product))?;
    let any_set = a.values.iter().any(|value| matches!(value, Value::Set(_)));
    Ok(if any_set { Value::set(product) } else { Value::list(product) })
}
