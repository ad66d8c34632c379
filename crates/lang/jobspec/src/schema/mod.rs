//! The job specification as tables: for each block, its fields in the order of the API's JSON.
//!
//! Both readers follow these tables, so HCL and JSON cannot disagree about what a job holds.

mod connect;
mod group;
mod job;
mod service;
mod task;

pub use job::JOB;
use serde_json::{Map, Value as Json};

use crate::error::BlockError;

pub type Object = Map<String, Json>;

/// Rearranges a block that was read from HCL. Gives a warning, if there is one.
pub type Finish = fn(&mut Object) -> Result<Option<String>, BlockError>;

pub struct Block {
    pub fields: &'static [Field],
    pub finish: Option<Finish>,
}

#[derive(Clone, Copy)]
pub struct Field {
    /// The key in JSON. One in lower case exists only in HCL, and the block's `finish` takes it out.
    pub json: &'static str,
    /// The name in HCL; empty if a file cannot set the field.
    pub hcl: &'static str,
    pub kind: Kind,
    unset: Unset,
    pub required: bool,
    /// Unknown arguments inside are a warning, not an error.
    pub lenient: bool,
    /// The key is left out of the JSON when it is not set.
    pub omitted: bool,
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// The block's label.
    Label,
    Text,
    Int,
    Bool,
    Duration,
    Texts,
    Ints,
    /// Names with a string each, written as a block or as an object.
    TextMap,
    /// Names with a list of strings each.
    TextsMap,
    /// A block with no schema here, such as a driver's `config`.
    Free,
    One(&'static Block),
    Many(&'static Block),
    /// Labelled blocks, as a map by label.
    Keyed(&'static Block),
    /// Set by a server, never by a file.
    Opaque,
}

#[derive(Clone, Copy)]
enum Unset {
    Null,
    /// `""`, `0` or `false`.
    Zero,
    /// JSON text that HCL gives the field if the file does not.
    Preset(&'static str),
}

const fn block(fields: &'static [Field]) -> Block {
    Block { fields, finish: None }
}

const fn finished(fields: &'static [Field], finish: Finish) -> Block {
    Block { fields, finish: Some(finish) }
}

/// A field that is `null` unless set.
const fn opt(json: &'static str, hcl: &'static str, kind: Kind) -> Field {
    Field { json, hcl, kind, unset: Unset::Null, required: false, lenient: false, omitted: false }
}

/// A field that is `""`, `0` or `false` unless set.
const fn zero(json: &'static str, hcl: &'static str, kind: Kind) -> Field {
    Field { unset: Unset::Zero, ..opt(json, hcl, kind) }
}

const fn preset(json: &'static str, hcl: &'static str, kind: Kind, value: &'static str) -> Field {
    Field { unset: Unset::Preset(value), ..opt(json, hcl, kind) }
}

const fn label(json: &'static str) -> Field {
    zero(json, "", Kind::Label)
}

/// A field that came with Nomad 2. It is left out unless set, so that the JSON stays that of 1.11.
const fn newer(json: &'static str, hcl: &'static str, kind: Kind) -> Field {
    Field { omitted: true, ..opt(json, hcl, kind) }
}

/// A field that exists only in HCL.
const fn hcl_only(name: &'static str, kind: Kind) -> Field {
    Field { omitted: true, ..opt(name, name, kind) }
}

impl Field {
    const fn required(self) -> Self {
        Self { required: true, ..self }
    }

    pub fn in_json(&self) -> bool {
        self.json.starts_with(|c: char| c.is_ascii_uppercase())
    }

    /// The value of a key that a JSON job leaves out.
    pub fn json_default(&self) -> Json {
        match (self.unset, self.kind) {
            (Unset::Zero, Kind::Text | Kind::Label) => "".into(),
            (Unset::Zero, Kind::Bool) => false.into(),
            (Unset::Zero, _) => 0.into(),
            (Unset::Null | Unset::Preset(_), _) => Json::Null,
        }
    }

    /// The value of an argument that an HCL job leaves out.
    pub fn hcl_default(&self) -> Json {
        match self.unset {
            Unset::Preset(json) => serde_json::from_str(json).unwrap_or_default(),
            Unset::Null | Unset::Zero => self.json_default(),
        }
    }
}

impl Block {
    /// The block with nothing set.
    fn empty(&self) -> Object {
        self.fields
            .iter()
            .filter(|field| !field.omitted)
            .map(|field| (field.json.into(), field.json_default()))
            .collect()
    }
}

/// One kind of block, for code that reads a job's JSON and reports errors with the names of the job file.
#[derive(Clone, Copy)]
pub struct BlockSchema(&'static Block);

impl BlockSchema {
    pub fn job() -> Self {
        Self(&JOB)
    }

    /// The block's keys in JSON.
    pub fn keys(self) -> impl Iterator<Item = &'static str> {
        self.0.fields.iter().filter(|field| field.in_json()).map(|field| field.json)
    }

    fn field(self, key: &str) -> Option<&'static Field> {
        self.0.fields.iter().find(|field| field.in_json() && field.json == key)
    }

    /// What a job file calls `key`, or `key` itself if a file cannot set it.
    pub fn name_of(self, key: &str) -> &str {
        self.field(key).map(|field| field.hcl).filter(|name| !name.is_empty()).unwrap_or(key)
    }

    /// The kind of block under `key`.
    pub fn inner(self, key: &str) -> Option<Self> {
        match self.field(key)?.kind {
            Kind::One(block) | Kind::Many(block) | Kind::Keyed(block) => Some(Self(block)),
            _ => None,
        }
    }
}

/// Takes an HCL-only list of blocks out of its parent.
fn take_list(object: &mut Object, key: &str) -> Vec<Json> {
    match object.shift_remove(key) {
        Some(Json::Array(items)) => items,
        _ => Vec::new(),
    }
}

/// Adds to a list that is `null` while empty.
fn append(list: &mut Json, items: impl IntoIterator<Item = Json>) {
    for item in items {
        match list {
            Json::Array(list) => list.push(item),
            _ => *list = Json::Array(vec![item]),
        }
    }
}

fn each(list: &mut Json) -> impl Iterator<Item = &mut Json> {
    list.as_array_mut().into_iter().flatten()
}

/// The blocks near the top of a job that do have an argument or block called `name`.
pub fn blocks_with(name: &str) -> Vec<&'static str> {
    let mut parents = Vec::new();
    let mut level = vec![("job", &JOB)];
    for _ in 0..4 {
        for (parent, block) in std::mem::take(&mut level) {
            for field in block.fields.iter().filter(|field| !field.hcl.is_empty()) {
                if field.hcl == name && !parents.contains(&parent) {
                    parents.push(parent);
                }
                if let Kind::One(inner) | Kind::Many(inner) | Kind::Keyed(inner) = field.kind {
                    level.push((field.hcl, inner));
                }
            }
        }
    }
    parents
}
