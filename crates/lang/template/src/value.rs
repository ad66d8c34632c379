//! The values that templates compute with.
//!
//! A template can nest them without end, or make a map contain itself. So dropping never recurses, and whatever walks a
//! whole value must first charge it with [`charge_deep`](crate::state::RenderState::charge_deep).

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use jiff::ZonedDateTime;

#[derive(Clone)]
pub(crate) enum Value {
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// Bytes, as in Go: usually UTF-8.
    Str(Rc<[u8]>),
    List(Rc<List>),
    Map(Rc<Map>),
    Record(Rc<Record>),
    Time(Rc<ZonedDateTime>),
}

pub(crate) struct List(pub Vec<Value>);

pub(crate) type Entries = BTreeMap<String, Value>;

pub(crate) struct Map {
    pub entries: RefCell<Entries>,
    pub kind: MapKind,
}

#[derive(Clone)]
pub(crate) enum MapKind {
    Any,
    /// A missing key reads as `""`.
    Strings,
    /// Its keys are whole numbers, kept as their digits.
    Numbered,
    /// The items of this variable. A missing key reads as an empty item.
    Items(Rc<Record>),
    Scratch,
}

/// A Go struct.
pub(crate) struct Record {
    pub name: &'static str,
    pub fields: Vec<(&'static str, Value)>,
    /// Can be read like fields, but are not printed or encoded.
    pub methods: Vec<(&'static str, Value)>,
    /// What it prints as, and is taken for where a string is wanted.
    pub text: Option<Rc<[u8]>>,
    /// The scalar that it encodes as, in place of its fields.
    pub encoded: Option<Value>,
}

/// The name of the record for one item of a variable, which JSON alone encodes as its text.
pub(crate) const ITEM: &str = "variable item";
/// The name of the record for a semantic version.
pub(crate) const VERSION: &str = "version";

impl Record {
    pub(crate) fn new(name: &'static str, fields: impl Into<Vec<(&'static str, Value)>>) -> Self {
        Self { name, fields: fields.into(), methods: Vec::new(), text: None, encoded: None }
    }

    pub(crate) fn shown_as(self, text: &str) -> Self {
        Self { text: Some(text.as_bytes().into()), ..self }
    }

    pub(crate) fn item(key: &str, value: &str, variable: &Rc<Self>) -> Self {
        let methods = vec![("Parent", Value::Record(Rc::clone(variable))), ("Metadata", variable.get("Metadata"))];
        Self { methods, ..Self::new(ITEM, [("Key", key.into()), ("Value", value.into())]).shown_as(value) }
    }

    pub(crate) fn field(&self, name: &str) -> Option<&Value> {
        self.fields.iter().chain(&self.methods).find(|(field, _)| *field == name).map(|(_, value)| value)
    }

    pub(crate) fn get(&self, name: &str) -> Value {
        self.field(name).cloned().unwrap_or(Value::Nil)
    }
}

impl Map {
    pub(crate) fn get(&self, key: &str) -> Option<Value> {
        self.entries.borrow().get(key).cloned()
    }

    pub(crate) fn get_or_zero(&self, key: &str) -> Value {
        self.get(key).unwrap_or_else(|| match &self.kind {
            MapKind::Any | MapKind::Scratch => Value::Nil,
            MapKind::Numbered => Vec::<Value>::new().into(),
            MapKind::Strings => "".into(),
            MapKind::Items(variable) => Record::item("", "", variable).into(),
        })
    }

    /// Its `entries` with keys of their own type, in Go's order.
    pub(crate) fn keyed(&self, entries: Entries) -> Vec<(Value, Value)> {
        if !matches!(self.kind, MapKind::Numbered) {
            return entries.into_iter().map(|(key, item)| (key.into(), item)).collect();
        }
        let mut entries = Vec::from_iter(entries);
        entries.sort_by_key(|(key, _)| key.len());
        entries
            .into_iter()
            .map(|(key, item)| (key.parse().map_or_else(|_| key.as_str().into(), Value::Int), item))
            .collect()
    }

    /// A shallow copy, which stays valid while the map is changed.
    pub(crate) fn snapshot(&self) -> Entries {
        self.entries.borrow().clone()
    }
}

impl Value {
    pub(crate) fn list<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::List(Rc::new(List(items.into_iter().map(Into::into).collect())))
    }

    pub(crate) fn map<K: Into<String>, V: Into<Self>>(kind: MapKind, pairs: impl IntoIterator<Item = (K, V)>) -> Self {
        let entries = RefCell::new(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect());
        Self::Map(Rc::new(Map { entries, kind }))
    }

    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Nil => "nil",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Float(_) => "float64",
            Self::Str(_) => "string",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Record(record) => record.name,
            Self::Time(_) => "time",
        }
    }

    pub(crate) fn go_type(&self) -> &'static str {
        match self {
            Self::Nil => "<nil>",
            Self::List(_) => "[]interface {}",
            Self::Map(map) if matches!(map.kind, MapKind::Strings) => "map[string]string",
            Self::Map(_) => "map[string]interface {}",
            Self::Time(_) => "time.Time",
            _ => self.kind(),
        }
    }

    pub(crate) fn is_true(&self) -> bool {
        match self {
            Self::Nil => false,
            Self::Bool(value) => *value,
            Self::Int(value) => *value != 0,
            Self::Float(value) => *value != 0.0,
            Self::Str(_) | Self::List(_) | Self::Map(_) => self.len() != Some(0),
            Self::Record(_) | Self::Time(_) => true,
        }
    }

    pub(crate) fn len(&self) -> Option<usize> {
        match self {
            Self::List(list) => Some(list.0.len()),
            Self::Map(map) => Some(map.entries.borrow().len()),
            _ => self.bytes().map(<[u8]>::len),
        }
    }

    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Str(bytes) => Some(bytes),
            Self::Record(record) => record.text.as_deref(),
            _ => None,
        }
    }

    pub(crate) fn text(&self) -> Option<Cow<'_, str>> {
        self.bytes().map(String::from_utf8_lossy)
    }

    /// What JSON, YAML and TOML see of it.
    pub(crate) fn encoded(&self) -> &Self {
        match self {
            Self::Record(record) => record.encoded.as_ref().unwrap_or(self),
            _ => self,
        }
    }

    /// The time that it is, or that it wraps.
    pub(crate) fn time(&self) -> Option<&ZonedDateTime> {
        match self {
            Self::Time(at) => Some(at),
            Self::Record(record) => record.field("Time")?.time(),
            _ => None,
        }
    }

    pub(crate) fn number(&self) -> Option<f64> {
        match self {
            Self::Int(value) => Some(*value as f64),
            Self::Float(value) => Some(*value),
            _ => None,
        }
    }

    /// Roughly the memory of its top level, or of its text if that can be far longer.
    pub(crate) fn size(&self) -> usize {
        if let Self::Float(number) = self {
            return if *number == 0.0 || (1e-21..1e21).contains(&number.abs()) { 0 } else { LONGEST_NUMBER };
        }
        let each = if self.bytes().is_some() { 1 } else { ELEMENT_SIZE };
        self.len().unwrap_or(0) * each
    }

    /// Whether this is one more handle on a value that existed before.
    pub(crate) fn is_shared(&self) -> bool {
        match self {
            Self::Str(bytes) => Rc::strong_count(bytes) > 1,
            Self::List(list) => Rc::strong_count(list) > 1,
            Self::Map(map) => Rc::strong_count(map) > 1,
            _ => false,
        }
    }

    /// Deep equality. At least one side must have been charged to the size budget.
    pub(crate) fn same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Nil, Self::Nil) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a == b,
            (Self::Time(a), Self::Time(b)) => a == b,
            (Self::List(a), Self::List(b)) => a.0.len() == b.0.len() && a.0.iter().zip(&b.0).all(|(a, b)| a.same(b)),
            (Self::Map(a), Self::Map(b)) => {
                let (a, b) = (a.entries.borrow(), b.entries.borrow());
                a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| a.0 == b.0 && a.1.same(b.1))
            }
            (Self::Record(a), Self::Record(b)) if a.text.is_none() => {
                a.name == b.name && a.fields.iter().zip(&b.fields).all(|(a, b)| a.1.same(&b.1))
            }
            _ => self.bytes().is_some() && self.bytes() == other.bytes(),
        }
    }
}

pub(crate) const ELEMENT_SIZE: usize = 32;
/// The digits of a float that is written without an exponent.
const LONGEST_NUMBER: usize = 326;

fn drop_iteratively(mut pending: Vec<Value>) {
    while let Some(value) = pending.pop() {
        match value {
            Value::List(list) => {
                pending.extend(Rc::into_inner(list).into_iter().flat_map(|mut l| std::mem::take(&mut l.0)))
            }
            Value::Map(map) => {
                pending.extend(Rc::into_inner(map).into_iter().flat_map(|m| m.entries.take().into_values()))
            }
            _ => {}
        }
    }
}

impl Drop for List {
    fn drop(&mut self) {
        drop_iteratively(std::mem::take(&mut self.0));
    }
}

impl Drop for Map {
    fn drop(&mut self) {
        drop_iteratively(self.entries.take().into_values().collect());
    }
}

macro_rules! conversions {
    ($($from:ty: |$x:ident| $value:expr;)+) => {$(
        impl From<$from> for Value {
            fn from($x: $from) -> Self {
                $value
            }
        }
    )+};
}

conversions! {
    bool: |x| Self::Bool(x);
    i64: |x| Self::Int(x);
    u64: |x| Self::Int(x.try_into().unwrap_or(i64::MAX));
    usize: |x| Self::Int(x.try_into().unwrap_or(i64::MAX));
    f64: |x| Self::Float(x);
    &[u8]: |x| Self::Str(x.into());
    Vec<u8>: |x| Self::Str(x.into());
    &str: |x| x.as_bytes().into();
    &String: |x| x.as_bytes().into();
    String: |x| x.into_bytes().into();
    Cow<'_, str>: |x| x.as_bytes().into();
    &Value: |x| x.clone();
    Vec<Value>: |x| Self::List(Rc::new(List(x)));
    Entries: |x| Self::Map(Rc::new(Map { entries: RefCell::new(x), kind: MapKind::Any }));
    Record: |x| Self::Record(Rc::new(x));
    ZonedDateTime: |x| Self::Time(Rc::new(x));
}
