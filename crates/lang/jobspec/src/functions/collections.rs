//! Functions on lists, sets and maps.

use hcl_edit::expr::BinaryOperator;

use super::{Args, CallResult, Function, VARIADIC, function};
use crate::error::FunctionError;
use crate::limits::{BASE_COST, check_size};
use crate::number::Number;
use crate::types::{Shape, Type, unify, unify_elements};
use crate::value::{Entries, Value};

pub static FUNCTIONS: &[Function] = &[
    function("chunklist", 2..=2, |a| {
        let size = Some(a.count(1)?).filter(|size| *size > 0).unwrap_or(usize::MAX);
        let (element, items) = unified_items(a)?;
        let chunks = items.chunks(size).map(|chunk| Value::list_of(element.clone(), chunk.to_vec()));
        Ok(Value::list_of(element.clone().map(|element| Shape::List(element).into()), chunks))
    }),
    function("coalesce", 1..=VARIADIC, |a| {
        unify(a.values).into_iter().find(|value| !value.is_null()).ok_or("every argument is null".into())
    }),
    function("coalescelist", 1..=VARIADIC, |a| {
        let lists = a.lists()?;
        let first = lists.iter().position(|list| !list.is_empty()).ok_or("every list is empty")?;
        Ok(Value::list_of(a.value(first).element_type().cloned(), lists[first].to_vec()))
    }),
    function("compact", 1..=1, |a| {
        let texts = a.items(0)?.iter().filter(|item| !item.is_null()).map(Value::to_text);
        Ok(Value::texts(texts.collect::<Result<Vec<_>, _>>()?.into_iter().filter(|t| !t.is_empty()).map(Value::String)))
    }),
    function("concat", 1..=VARIADIC, |a| {
        check_size(total_size(a.values))?;
        let lists = a.lists()?;
        // One tuple among them makes the result a tuple, in which each element keeps its type.
        if a.values.iter().any(|list| list.element_type().is_none()) {
            return Ok(Value::list(lists.concat()));
        }
        let (element, lists) = unify_elements(a.values);
        Ok(Value::list_of(element, lists.concat()))
    }),
    function("contains", 2..=2, |a| Ok(a.items(0)?.contains(a.value(1)).into())),
    function("distinct", 1..=1, |a| {
        let (element, items) = unified_items(a)?;
        let mut items: Vec<_> = items.into_iter().enumerate().collect();
        items.sort_by(|a, b| a.1.compare(&b.1));
        items.dedup_by(|a, b| a.1 == b.1);
        items.sort_by_key(|(position, _)| *position);
        Ok(Value::list_of(element, items.into_iter().map(|(_, item)| item)))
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
    function("keys", 1..=1, |a| {
        Ok(Value::list_of(a.value(0).element_type().map(|_| Type::String), a.entries(0)?.keys().map(String::as_str)))
    }),
    function("length", 1..=1, |a| match a.value(0) {
        Value::Map(map) => Ok(map.items.len().into()),
        Value::String(_) => Err("a list or a map is needed; use strlen for a string".into()),
        _ => Ok(a.items(0)?.len().into()),
    }),
    function("lookup", 3..=3, |a| {
        let default = || a.value(0).element_type().and_then(|element| element.convert(a.value(2)).ok());
        Ok(a.entries(0)?.get(&*a.text(1)?).cloned().or_else(default).unwrap_or_else(|| a.value(2).clone()))
    }),
    function("merge", 0..=VARIADIC, |a| {
        let mut merged = Entries::new();
        for position in (0..a.values.len()).filter(|position| !a.value(*position).is_null()) {
            merged.extend(a.entries(position)?.clone());
        }
        let is_one_type = a.values.windows(2).all(|pair| Type::of(&pair[0]) == Type::of(&pair[1]));
        let element = a.values.iter().find_map(Value::element_type).filter(|_| is_one_type);
        Ok(Value::map_of(element.cloned(), merged))
    }),
    function("range", 1..=3, range),
    function("reverse", 1..=1, |a| match a.value(0) {
        Value::String(_) => super::strings::reverse(a),
        _ => Ok(Value::list_of(a.value(0).element_type().cloned(), a.items(0)?.iter().rev().cloned())),
    }),
    function("setintersection", 1..=VARIADIC, |a| {
        a.lists()?;
        let (element, mut lists) = unify_elements(a.values);
        let mut shared = lists.pop().unwrap_or_default();
        for mut list in lists {
            list.sort_by(Value::compare);
            shared.retain(|item| list.binary_search_by(|other| other.compare(item)).is_ok());
        }
        Ok(Value::set(element, shared))
    }),
    function("setproduct", 2..=VARIADIC, setproduct),
    function("setunion", 1..=VARIADIC, |a| {
        check_size(total_size(a.values))?;
        a.lists()?;
        let (element, lists) = unify_elements(a.values);
        Ok(Value::set(element, lists.concat()))
    }),
    function("slice", 3..=3, |a| {
        let (items, from, to) = (a.items(0)?, a.count(1)?, a.count(2)?);
        let slice =
            items.get(from..to).ok_or_else(|| format!("a list of {} has no part {from} to {to}", items.len()))?;
        Ok(Value::list_of(a.value(0).element_type().cloned(), slice.to_vec()))
    }),
    function("sort", 1..=1, |a| {
        let mut texts = a.items(0)?.iter().map(Value::to_text).collect::<Result<Vec<_>, _>>()?;
        texts.sort();
        Ok(Value::texts(texts.into_iter().map(Value::String)))
    }),
    function("values", 1..=1, |a| {
        Ok(Value::list_of(a.value(0).element_type().cloned(), a.entries(0)?.values().cloned()))
    }),
    function("zipmap", 2..=2, |a| {
        let (keys, values) = (a.items(0)?, a.items(1)?);
        if keys.len() != values.len() {
            return Err(format!("there are {} keys but {} values", keys.len(), values.len()).into());
        }
        let entries = keys.iter().zip(values).map(|(key, value)| Ok((key.to_text()?.to_string(), value.clone())));
        Ok(Value::map_of(a.value(1).element_type().cloned(), entries.collect::<Result<_, FunctionError>>()?))
    }),
];

/// The elements of the first argument, in their common type.
fn unified_items(a: &Args) -> Result<(Option<Type>, Vec<Value>), FunctionError> {
    a.items(0)?;
    let (element, lists) = unify_elements(&a.values[..1]);
    Ok((element, lists.concat()))
}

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
    Ok(Value::list_of(Some(Type::Number), numbers))
}

fn setproduct(a: &Args) -> CallResult {
    a.lists()?;
    let unified = a.values.chunks(1).map(unify_elements).map(|(element, lists)| (element, lists.concat()));
    let (elements, lists): (Vec<_>, Vec<_>) = unified.unzip();
    let element = elements.into_iter().collect::<Option<_>>().map(|elements| Shape::Tuple(elements).into());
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
    Ok(if any_set { Value::set(element, product) } else { Value::list_of(element, product) })
}
