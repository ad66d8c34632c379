//! The values that expressions give, and HCL's conversions between them.
//!
//! Invariant: cloning is cheap, and a collection knows its expanded size and depth, so that bounds are checked
//! without walking it. Maps are sorted by key; sets are sorted and hold nothing twice.
//!
//! HCL's tuples and objects are lists and maps without an element type. They differ only in what they equal, and in how
//! they are unified with other values.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value as Json;

use crate::error::ValueError;
use crate::limits::BASE_COST;
use crate::number::Number;
use crate::types::Type;

pub type Entries = BTreeMap<String, Value>;

#[derive(Clone, Debug)]
pub enum Value {
    /// With the type of the variable or the conversion that it came from.
    Null(Type),
    Bool(bool),
    Number(Number),
    String(Rc<str>),
    List(Rc<Measured<Vec<Value>>>),
    Set(Rc<Measured<Vec<Value>>>),
    Map(Rc<Measured<Entries>>),
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null(_), Self::Null(_)) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Number(a), Self::Number(b)) => a == b,
            (Self::String(a), Self::String(b)) => a == b,
            (Self::List(a), Self::List(b)) | (Self::Set(a), Self::Set(b)) => {
                a.element == b.element && a.items == b.items
            }
            (Self::Map(a), Self::Map(b)) => a.element == b.element && a.items == b.items,
            _ => false,
        }
    }
}

#[derive(Debug)]
pub struct Measured<T> {
    size: usize,
    depth: usize,
    element: Option<Type>,
    pub items: T,
}

fn measure<'a>(element: Option<&Type>, items: impl Iterator<Item = (usize, &'a Value)>) -> (usize, usize) {
    let (size, depth) = items.fold((BASE_COST, 1), |(size, depth), (key, item)| {
        (size.saturating_add(key).saturating_add(item.size()), depth.max(item.depth() + 1))
    });
    element.map_or((size, depth), |ty| (size.max(ty.size().saturating_add(BASE_COST)), depth.max(ty.depth() + 1)))
}

fn sequence(element: Option<Type>, items: Vec<Value>) -> Rc<Measured<Vec<Value>>> {
    let (size, depth) = measure(element.as_ref(), items.iter().map(|item| (0, item)));
    Rc::new(Measured { size, depth, element, items })
}

impl Value {
    pub const NULL: Self = Self::Null(Type::Any);

    /// A tuple.
    pub fn list(items: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self::list_of(None, items)
    }

    /// The items must have the type `element`, if there is one.
    pub fn list_of(element: Option<Type>, items: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self::List(sequence(element, items.into_iter().map(Into::into).collect()))
    }

    /// A list of strings.
    pub fn texts(items: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self::list_of(Some(Type::String), items)
    }

    pub fn set(element: Option<Type>, mut items: Vec<Value>) -> Self {
        items.sort_by(Self::compare);
        items.dedup();
        items.sort_by_cached_key(Self::place_in_set);
        Self::Set(sequence(element, items))
    }

    /// An object.
    pub fn map(items: Entries) -> Self {
        Self::map_of(None, items)
    }

    pub fn map_of(element: Option<Type>, items: Entries) -> Self {
        let (size, depth) = measure(element.as_ref(), items.iter().map(|(key, item)| (key.len() + BASE_COST, item)));
        Self::Map(Rc::new(Measured { size, depth, element, items }))
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null(_))
    }

    /// `None` for a tuple, an object, and what is no collection.
    pub fn element_type(&self) -> Option<&Type> {
        match self {
            Self::List(list) | Self::Set(list) => list.element.as_ref(),
            Self::Map(map) => map.element.as_ref(),
            Self::Null(_) | Self::Bool(_) | Self::Number(_) | Self::String(_) => None,
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Null(ty) => ty.size(),
            Self::Bool(_) | Self::Number(_) => BASE_COST,
            Self::String(text) => BASE_COST + text.len(),
            Self::List(list) | Self::Set(list) => list.size,
            Self::Map(map) => map.size,
        }
    }

    pub fn depth(&self) -> usize {
        match self {
            Self::Null(ty) => ty.depth(),
            Self::Bool(_) | Self::Number(_) | Self::String(_) => 0,
            Self::List(list) | Self::Set(list) => list.depth,
            Self::Map(map) => map.depth,
        }
    }

    /// The type's name, as part of a sentence.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Null(_) => "null",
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

    /// A total order.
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

    /// Nomad orders the collections in a set by a text that it makes of each, so `[10]` comes before `[2]`, and puts
    /// null last. That is the order of the blocks that `dynamic` makes of them.
    fn place_in_set(&self) -> String {
        let mut text = String::new();
        if !matches!(self, Self::Bool(_) | Self::Number(_) | Self::String(_)) {
            self.write_for_order(&mut text);
        }
        text
    }

    fn write_for_order(&self, out: &mut String) {
        let (brackets, parts): ([char; 2], Vec<_>) = match self {
            Self::Null(_) => return out.push('~'),
            Self::Bool(bool) => return out.push(if *bool { 'T' } else { 'F' }),
            Self::Number(number) => return out.push_str(&number.to_string()),
            Self::String(text) => return out.push_str(&format!("{text:?}")),
            Self::List(list) | Self::Set(list) => (['[', ']'], list.items.iter().map(|item| (None, item)).collect()),
            Self::Map(object) if object.element.is_none() => {
                (['<', '>'], object.items.values().map(|item| (None, item)).collect())
            }
            Self::Map(map) => (['{', '}'], map.items.iter().map(|(key, item)| (Some(key), item)).collect()),
        };
        out.push(brackets[0]);
        for (key, item) in parts {
            out.extend(key.map(|key| format!("{key:?}:")));
            item.write_for_order(out);
            out.push(';');
        }
        out.push(brackets[1]);
    }

    pub fn from_json(json: &Json) -> Self {
        match json {
            Json::Null => Self::NULL,
            Json::Bool(bool) => Self::Bool(*bool),
            Json::Number(number) => Number::parse(&number.to_string()).map_or(Self::NULL, Self::Number),
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => Self::list(items.iter().map(Self::from_json)),
            Json::Object(items) => Self::map(items.iter().map(|(k, v)| (k.clone(), Self::from_json(v))).collect()),
        }
    }

    pub fn to_json(&self) -> Json {
        match self {
            Self::Null(_) => Json::Null,
            Self::Bool(bool) => Json::Bool(*bool),
            Self::Number(number) => number.to_i64().map_or_else(|_| number.to_f64().into(), Json::from),
            Self::String(text) => Json::from(&**text),
            Self::List(list) | Self::Set(list) => list.items.iter().map(Self::to_json).collect(),
            Self::Map(map) => Json::Object(map.items.iter().map(|(k, v)| (k.clone(), v.to_json())).collect()),
        }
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
