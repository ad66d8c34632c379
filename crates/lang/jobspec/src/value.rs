//! The values that expressions give, and HCL's conversions between them.
//!
//! Invariant: cloning is cheap, and a collection knows its expanded size and depth, so that bounds are checked
//! without walking it. Maps are sorted by key; sets are sorted and hold nothing twice.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value as Json;

use crate::error::ValueError;
use crate::limits::BASE_COST;
use crate::number::Number;

pub type Entries = BTreeMap<String, Value>;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Bool(bool),
    Number(Number),
    String(Rc<str>),
    List(Rc<Measured<Vec<Value>>>),
    Set(Rc<Measured<Vec<Value>>>),
    Map(Rc<Measured<Entries>>),
}

#[derive(Debug, PartialEq)]
pub struct Measured<T> {
    size: usize,
    depth: usize,
    pub items: T,
}

fn measure<'a>(items: impl Iterator<Item = (usize, &'a Value)>) -> (usize, usize) {
    items.fold((BASE_COST, 1), |(size, depth), (key, item)| {
        (size.saturating_add(key).saturating_add(item.size()), depth.max(item.depth() + 1))
    })
}

fn sequence(items: Vec<Value>) -> Rc<Measured<Vec<Value>>> {
    let (size, depth) = measure(items.iter().map(|item| (0, item)));
    Rc::new(Measured { size, depth, items })
}

impl Value {
    pub fn list(items: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self::List(sequence(items.into_iter().map(Into::into).collect()))
    }

    pub fn set(items: Vec<Value>) -> Self {
        let mut items = unify(items);
        items.sort_by(Self::compare);
        items.dedup();
        Self::Set(sequence(items))
    }

    pub fn map(items: Entries) -> Self {
        let (size, depth) = measure(items.iter().map(|(key, item)| (key.len() + BASE_COST, item)));
        Self::Map(Rc::new(Measured { size, depth, items }))
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Null | Self::Bool(_) | Self::Number(_) => BASE_COST,
            Self::String(text) => BASE_COST + text.len(),
            Self::List(list) | Self::Set(list) => list.size,
            Self::Map(map) => map.size,
        }
    }

    pub fn depth(&self) -> usize {
        match self {
            Self::Null | Self::Bool(_) | Self::Number(_) | Self::String(_) => 0,
            Self::List(list) | Self::Set(list) => list.depth,
            Self::Map(map) => map.depth,
        }
    }

    /// The type's name, as part of a sentence.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "a bool",
            Self::Number(_) => "a number",
            Self::String(_) => "a string",
            Self::List(_) => "a list",
            Self::Set(_) => "a set",
            Self::Map(_) => "a map",
        }
    }

    fn wrong_type<T>(&self, wanted: &'static str) -> Result<T, ValueError> {
        Err(match self {
            Self::String(text) if text.len() <= 80 => ValueError::WrongText { wanted, found: text.clone() },
            other => ValueError::WrongType { wanted, found: other.kind() },
        })
    }

    pub fn to_text(&self) -> Result<Rc<str>, ValueError> {
        match self {
            Self::String(text) => Ok(text.clone()),
            Self::Number(number) => Ok(number.to_string().into()),
            Self::Bool(bool) => Ok(bool.to_string().into()),
            _ => self.wrong_type("a string"),
        }
    }

    pub fn to_number(&self) -> Result<Number, ValueError> {
        match self {
            Self::Number(number) => Ok(*number),
            Self::String(text) => Number::parse(text).map_or_else(|| self.wrong_type("a number"), Ok),
            _ => self.wrong_type("a number"),
        }
    }

    pub fn to_int(&self) -> Result<i64, ValueError> {
        self.to_number()?.to_i64()
    }

    pub fn to_bool(&self) -> Result<bool, ValueError> {
        match self {
            Self::Bool(bool) => Ok(*bool),
            Self::String(text) if matches!(&**text, "true" | "1") => Ok(true),
            Self::String(text) if matches!(&**text, "false" | "0") => Ok(false),
            _ => self.wrong_type("true or false"),
        }
    }

    /// The elements of a list or a set.
    pub fn items(&self) -> Result<&[Value], ValueError> {
        match self {
            Self::List(list) | Self::Set(list) => Ok(&list.items),
            _ => self.wrong_type("a list"),
        }
    }

    pub fn entries(&self) -> Result<&Entries, ValueError> {
        match self {
            Self::Map(map) => Ok(&map.items),
            _ => self.wrong_type("a map"),
        }
    }

    /// The keys and values that `for` and `dynamic` go through.
    pub fn pairs(&self) -> Result<Vec<(Value, Value)>, ValueError> {
        match self {
            Self::List(list) => Ok(list.items.iter().cloned().enumerate().map(|(i, v)| (i.into(), v)).collect()),
            Self::Set(set) => Ok(set.items.iter().map(|v| (v.clone(), v.clone())).collect()),
            Self::Map(map) => Ok(map.items.iter().map(|(k, v)| (k.as_str().into(), v.clone())).collect()),
            _ => self.wrong_type("a list or a map"),
        }
    }

    /// A total order: that of sets.
    pub fn compare(&self, other: &Self) -> Ordering {
        fn first_difference(mut orders: impl Iterator<Item = Ordering>, a: usize, b: usize) -> Ordering {
            orders.find(|order| order.is_ne()).unwrap_or(a.cmp(&b))
        }
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::Number(a), Self::Number(b)) => a.compare(*b),
            (Self::String(a), Self::String(b)) => a.cmp(b),
            (Self::List(a), Self::List(b)) | (Self::Set(a), Self::Set(b)) => {
                first_difference(a.items.iter().zip(&b.items).map(|(a, b)| a.compare(b)), a.items.len(), b.items.len())
            }
            (Self::Map(a), Self::Map(b)) => {
                let orders = a.items.iter().zip(&b.items).map(|(a, b)| a.0.cmp(b.0).then_with(|| a.1.compare(b.1)));
                first_difference(orders, a.items.len(), b.items.len())
            }
            _ => self.kind().cmp(other.kind()),
        }
    }

    /// Turns numbers and bools into strings wherever `other` has a string in the same position.
    pub fn unified_with(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Number(_) | Self::Bool(_), Self::String(_)) => self.to_text().map_or(Self::Null, Self::String),
            (Self::List(mine), Self::List(theirs)) => Self::list(mine.items.iter().enumerate().map(|(i, item)| {
                theirs.items.get(i).or(theirs.items.first()).map_or(item.clone(), |their| item.unified_with(their))
            })),
            (Self::Map(mine), Self::Map(theirs)) => {
                let unified = |key, item: &Self| theirs.items.get(key).map_or(item.clone(), |t| item.unified_with(t));
                Self::map(mine.items.iter().map(|(key, item)| (key.clone(), unified(key, item))).collect())
            }
            _ => self.clone(),
        }
    }

    pub fn from_json(json: &Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(bool) => Self::Bool(*bool),
            Json::Number(number) => Number::parse(&number.to_string()).map_or(Self::Null, Self::Number),
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => Self::list(items.iter().map(Self::from_json)),
            Json::Object(items) => Self::map(items.iter().map(|(k, v)| (k.clone(), Self::from_json(v))).collect()),
        }
    }

    pub fn to_json(&self) -> Json {
        match self {
            Self::Null => Json::Null,
            Self::Bool(bool) => Json::Bool(*bool),
            Self::Number(number) => number.to_i64().map_or_else(|_| number.to_f64().into(), Json::from),
            Self::String(text) => Json::from(&**text),
            Self::List(list) | Self::Set(list) => list.items.iter().map(Self::to_json).collect(),
            Self::Map(map) => Json::Object(map.items.iter().map(|(k, v)| (k.clone(), v.to_json())).collect()),
        }
    }
}

/// Gives values one type, as far as HCL does: among strings, numbers and bools become strings.
pub fn unify(items: Vec<Value>) -> Vec<Value> {
    match items.iter().find(|item| matches!(item, Value::String(_))) {
        Some(text) => items.iter().map(|item| item.unified_with(text)).collect(),
        None => items,
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::String(text.into())
    }
}

impl From<bool> for Value {
    fn from(bool: bool) -> Self {
        Self::Bool(bool)
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        Self::Number(Number::Int(count as i128))
    }
}

impl From<Number> for Value {
    fn from(number: Number) -> Self {
        Self::Number(number)
    }
}
