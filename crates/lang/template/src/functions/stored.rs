//! Functions that read stored data: the environment, variables, keys, files and addresses.

use std::rc::Rc;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::foreseen::refuse_parameters;
use super::{Call, Function, between, exact, time};
use crate::budget::OverBudget;
use crate::error::{ErrorKind, Fallible, RawError};
use crate::sockaddr;
use crate::sources::{Data, Dependency, Variable, VariableMeta};
use crate::state::STEP_COST;
use crate::value::{ELEMENT_SIZE, MapKind, Record, Value};

pub(super) static FUNCTIONS: &[Function] = &[
    exact("env ~env", 1, |c| Ok(c.run.sources.env(&c.text(0)?).unwrap_or_default().into())),
    exact("envOrDefault", 2, |c| Ok(c.run.sources.env(&c.text(0)?).map_or(c.bytes(1)?.into(), Value::from))),
    exact("mustEnv", 1, |c| {
        let name = c.text(0)?;
        let value = c.run.sources.env(&name).filter(|value| !value.is_empty());
        Ok(value.ok_or_else(|| format!("environment variable {name} is empty or not set"))?.into())
    }),
    exact("nomadVar", 1, |c| Ok(variable(c, IfAbsent::Wait)?.unwrap_or(Value::Nil))),
    exact("nomadVarExists", 1, |c| Ok(variable(c, IfAbsent::Continue)?.is_some().into())),
    between("nomadVarList", 0, 1, |c| variables(c, IfAbsent::Continue)),
    between("nomadVarListSafe", 0, 1, |c| variables(c, IfAbsent::Wait)),
    exact("key", 1, |c| Ok(key(c, IfAbsent::Wait)?.unwrap_or("".into()))),
    exact("keyExists", 1, |c| Ok(key(c, IfAbsent::Continue)?.is_some().into())),
    exact("keyOrDefault", 2, |c| Ok(key(c, IfAbsent::Continue)?.filter(Value::is_true).unwrap_or(c.bytes(1)?.into()))),
    exact("ls", 1, |c| keys(c, IfAbsent::Continue, |key| !key.contains('/'))),
    exact("safeLs", 1, |c| keys(c, IfAbsent::Wait, |key| !key.contains('/'))),
    exact("tree", 1, |c| keys(c, IfAbsent::Continue, |_| true)),
    exact("safeTree", 1, |c| keys(c, IfAbsent::Wait, |_| true)),
    exact("sockaddr", 1, |c| {
        let (pipeline, data) = (c.text(0)?, c.run.fetch(&Dependency::Interfaces)?);
        let interfaces = if let Some(Data::Interfaces(all)) = data.as_deref() { all.as_slice() } else { &[] };
        c.run.spend(pipeline.len().saturating_mul(STEP_COST * (1 + interfaces.len())))?;
        match sockaddr::evaluate(&pipeline, interfaces, c.run.budget) {
            Err(_) if c.run.budget.is_exhausted() => Err(OverBudget.into()),
            Err(sockaddr::SockaddrError::NoMatch) => Ok("".into()),
            result => Ok(result?.into()),
        }
    }),
    exact("file", 1, |c| {
        let path = c.text(0)?.trim().to_owned();
        if path.is_empty() {
            return Ok("".into());
        }
        let dependency = Dependency::File { path };
        match bytes(c, &dependency)? {
            Some(content) => Ok(content),
            None if c.run.missing.contains(&dependency) => Ok("".into()),
            None => Err(format!("{dependency} does not exist").into()),
        }
    }),
];

#[derive(Clone, Copy, PartialEq)]
enum IfAbsent {
    Continue,
    Wait,
}

impl IfAbsent {
    fn apply(self, c: &mut Call<'_, '_>, dependency: Dependency, absent: bool) {
        if absent && self == Self::Wait {
            c.run.missing.insert(dependency);
        }
    }
}

/// Fetches `dependency` and turns its data into a value, which is charged to the budget. `convert` refuses data of
/// another shape.
pub(super) fn read(
    c: &mut Call<'_, '_>,
    dependency: &Dependency,
    convert: impl FnOnce(&Data) -> Option<Value>,
) -> Fallible<Option<Value>> {
    let Some(data) = c.run.fetch(dependency)? else { return Ok(None) };
    c.run.spend(data.entries() * ELEMENT_SIZE / 2)?;
    let mismatch = || RawError::new(ErrorKind::Source, format!("{dependency} was answered with other data"));
    let value = convert(&data).ok_or_else(mismatch)?;
    c.run.charge_deep(&value)?;
    Ok(Some(value))
}

pub(super) fn read_list(
    c: &mut Call<'_, '_>,
    dependency: &Dependency,
    convert: impl FnOnce(&Data) -> Option<Value>,
) -> Fallible<Value> {
    Ok(read(c, dependency, convert)?.unwrap_or_else(|| Vec::<Value>::new().into()))
}

fn bytes(c: &mut Call<'_, '_>, dependency: &Dependency) -> Fallible<Option<Value>> {
    read(c, dependency, |data| if let Data::Bytes(bytes) = data { Some(bytes.as_slice().into()) } else { None })
}

/// Splits `path@namespace.region`. A cluster is one region, so there is no other to ask.
fn variable_query(query: &str) -> (&str, Option<String>) {
    let (path, place) = query.trim().split_once('@').unwrap_or((query.trim(), ""));
    let namespace = place.split('.').next().filter(|namespace| !namespace.is_empty());
    (path.trim_start_matches('/'), namespace.map(str::to_owned))
}

fn variable(c: &mut Call<'_, '_>, absence: IfAbsent) -> Fallible<Option<Value>> {
    let query = c.text(0)?;
    let (path, namespace) = variable_query(&query);
    if path.is_empty() {
        return Ok(None);
    }
    let dependency = Dependency::Variable { path: path.trim_end_matches('/').to_owned(), namespace };
    let value = read(c, &dependency, |data| if let Data::Variable(found) = data { Some(items(found)) } else { None })?;
    absence.apply(c, dependency, value.is_none());
    Ok(value)
}

fn items(variable: &Variable) -> Value {
    let mut parent = Record::new("variable", metadata(&variable.meta).fields);
    parent.fields.push(("Items", Value::map(MapKind::Strings, &variable.items)));
    parent.methods.push(("Metadata", metadata(&variable.meta).into()));
    let parent = Rc::new(parent);
    let items = variable.items.iter().map(|(key, value)| (key, Record::item(key, value, &parent)));
    Value::map(MapKind::Items(Rc::clone(&parent)), items)
}

fn metadata(meta: &VariableMeta) -> Record {
    let fields = [
        ("Namespace", (&meta.namespace).into()),
        ("Path", (&meta.path).into()),
        ("CreateIndex", meta.create_index.into()),
        ("ModifyIndex", meta.modify_index.into()),
        ("CreateTime", write_time(meta.create_time)),
        ("ModifyTime", write_time(meta.modify_time)),
    ];
    Record::new("variable's metadata", fields).shown_as(&meta.path)
}

/// It prints as a time, and encodes as nanoseconds.
fn write_time(at: Timestamp) -> Value {
    let (nanoseconds, at) =
        (i64::try_from(at.as_nanosecond()).unwrap_or(i64::MAX), at.to_zoned_datetime(TimeZone::UTC));
    let record = Record::new("time", []).shown_as(&time::show(&at));
    Record { methods: vec![("Time", at.into())], encoded: Some(nanoseconds.into()), ..record }.into()
}

fn variables(c: &mut Call<'_, '_>, absence: IfAbsent) -> Fallible<Value> {
    let query = c.text_or_empty(0)?;
    let (prefix, namespace) = variable_query(&query);
    let dependency = Dependency::Variables { prefix: prefix.to_owned(), namespace };
    let list = read_list(c, &dependency, |data| {
        let Data::Variables(found) = data else { return None };
        let mut found: Vec<_> = found.iter().collect();
        found.sort_by_key(|meta| (&meta.namespace, &meta.path));
        Some(Value::list(found.into_iter().map(metadata)))
    })?;
    absence.apply(c, dependency, !list.is_true());
    Ok(list)
}

/// Drops a leading `/` and a trailing `@datacenter`: all datacenters share one store.
fn key_path(query: &str) -> Fallible<&str> {
    refuse_parameters(query)?;
    Ok(query.split('@').next().unwrap_or_default().trim_start_matches('/'))
}

fn key(c: &mut Call<'_, '_>, absence: IfAbsent) -> Fallible<Option<Value>> {
    let path = key_path(&c.text(0)?)?.to_owned();
    if path.is_empty() {
        return Ok(None);
    }
    let dependency = Dependency::Key { path };
    let value = bytes(c, &dependency)?;
    absence.apply(c, dependency, value.is_none());
    Ok(value)
}

pub(super) fn key_pair(path: Value, key: &str, value: Value) -> Record {
    Record::new("key pair", [("Path", path), ("Key", key.into()), ("Value", value)])
}

fn keys(c: &mut Call<'_, '_>, absence: IfAbsent, wanted: fn(&str) -> bool) -> Fallible<Value> {
    let query = c.text(0)?;
    if query.is_empty() {
        return Ok(Vec::<Value>::new().into());
    }
    let prefix = key_path(&query)?;
    let dependency = Dependency::Keys { prefix: prefix.to_owned() };
    let list = read_list(c, &dependency, |data| {
        let Data::Keys(found) = data else { return None };
        Some(Value::list(found.iter().filter_map(|(path, value)| {
            let key = path.strip_prefix(prefix)?.trim_start_matches('/');
            let is_folder = key.is_empty() || key.ends_with('/');
            (!is_folder && wanted(key)).then(|| key_pair(path.into(), key, value.as_slice().into()))
        })))
    })?;
    absence.apply(c, dependency, !list.is_true());
    Ok(list)
}
