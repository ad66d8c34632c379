//! What `.Name` means on each kind of value: a method, a field or a key, in that order.

use std::rc::Rc;

use crate::error::Fallible;
use crate::functions::{Call, spelling_hint, time, versions};
use crate::value::{Entries, Map, MapKind, Record, VERSION, Value};

pub(crate) fn select(receiver: &Value, name: &str, call: &mut Call<'_, '_>) -> Fallible<Value> {
    if let Some(result) = method(receiver, name, call).map_err(|error| error.inside(name))? {
        return Ok(result);
    }
    let value = match receiver {
        Value::Map(map) if call.run.strict => map.get(name).ok_or_else(|| format!("the map has no key {name:?}"))?,
        Value::Map(map) => map.get_or_zero(name),
        Value::Record(record) => record.field(name).cloned().ok_or_else(|| {
            let hint = spelling_hint(name, record.fields.iter().map(|(field, _)| *field));
            format!("a {} has no field {name}{hint}", record.name)
        })?,
        Value::Nil => return Err(format!("cannot read .{name}: what comes before it has no value").into()),
        other => return Err(format!("a {} has no field {name}", other.kind()).into()),
    };
    if call.args.is_empty() {
        Ok(value)
    } else {
        Err(format!("{name} is not a method, so it takes no arguments").into())
    }
}

fn method(receiver: &Value, name: &str, call: &mut Call<'_, '_>) -> Fallible<Option<Value>> {
    Ok(Some(match (receiver, name) {
        (Value::Map(map), _) => match &map.kind {
            MapKind::Scratch => return scratch(map, name, call),
            MapKind::Items(variable) => return items(map, variable, name, call),
            MapKind::Any | MapKind::Strings | MapKind::Numbered => return Ok(None),
        },
        (Value::List(list), "Contains") => call.holds(&list.0, call.arg(0)?)?.into(),
        (Value::Record(record), "String") if let Some(text) = &record.text => Value::Str(Rc::clone(text)),
        (Value::Record(record), _) if record.name == VERSION => return versions::method(record, name, call),
        _ if let Some(at) = receiver.time() => return time::method(at, name, call),
        _ => return Ok(None),
    }))
}

fn items(map: &Rc<Map>, variable: &Rc<Record>, name: &str, call: &mut Call<'_, '_>) -> Fallible<Option<Value>> {
    let tuple = |(key, item): (String, Value)| {
        Record::new("tuple", [("K", key.into()), ("V", item.bytes().map_or(Value::Nil, Value::from))])
    };
    Ok(Some(match name {
        "Keys" => Value::list(call.run.entries(map)?.into_keys()),
        "Values" => {
            let texts = Value::list(call.run.entries(map)?.values().filter_map(Value::bytes));
            call.run.charge_deep(&texts).map(|_| texts)?
        }
        "Tuples" => {
            let tuples = Value::list(call.run.entries(map)?.into_iter().map(tuple));
            call.run.charge_deep(&tuples).map(|_| tuples)?
        }
        "ItemsMap" => variable.get("Items"),
        "Metadata" => variable.get("Metadata"),
        "Parent" => {
            let mut parent = Record::new(variable.name, variable.fields.clone());
            parent.methods.clone_from(&variable.methods);
            parent.fields.retain(|(field, _)| *field != "Items");
            parent.fields.push(("Items", Value::Map(Rc::clone(map))));
            parent.into()
        }
        _ => return Ok(None),
    }))
}

fn scratch(pad: &Rc<Map>, name: &str, call: &mut Call<'_, '_>) -> Fallible<Option<Value>> {
    let inner = |call: &mut Call<'_, '_>| {
        let key = call.text(0)?;
        if pad.get(&key).is_none() {
            call.run.set(pad, key.to_string(), Entries::new().into())?;
        }
        match pad.get(&key) {
            Some(Value::Map(map)) => Fallible::Ok(map),
            _ => Err(format!("{key:?} holds no map").into()),
        }
    };
    let set = |call: &mut Call<'_, '_>, map: &Rc<Map>, first: usize| {
        let (key, value) = (call.text(first)?, call.arg(first + 1)?);
        if !name.ends_with('X') || map.get(&key).is_none() {
            call.run.set(map, key.into_owned(), value.clone())?;
        }
        Fallible::Ok(Value::from(""))
    };
    Ok(Some(match name {
        "Key" => pad.get(&call.text(0)?).is_some().into(),
        "Get" => pad.get_or_zero(&call.text(0)?),
        "Set" | "SetX" => set(call, pad, 0)?,
        "MapSet" | "MapSetX" => inner(call).and_then(|map| set(call, &map, 1))?,
        "MapValues" if pad.get(&call.text(0)?).is_none() => Vec::<Value>::new().into(),
        "MapValues" => Value::list(inner(call).and_then(|map| call.run.entries(&map))?.into_values()),
        _ => return Err("scratch has no such method".into()),
    }))
}
