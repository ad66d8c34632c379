//! Compares two JSON objects of a job, field by field and block by block.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;
use tarpan_wire::diff::{DiffType, FieldDiff, ObjectDiff};

use super::kind;

/// Maps whose entries are shown as fields of the enclosing block, such as `Env[PORT]`.
const INLINE_MAPS: [&str; 5] = ["Meta", "CanaryMeta", "Env", "GetterOptions", "GetterHeaders"];
/// Values with no fixed shape, or whose order matters, which are shown as one field for each leaf.
const FLATTENED: [&str; 5] = ["Config", "Policy", "Header", "UI", "Args"];
/// For each list of blocks: what one is called, and the field that makes two of them the same block, edited.
const LISTS: [(&str, &str, Option<&str>); 15] = [
    ("Constraints", "Constraint", None),
    ("Affinities", "Affinity", None),
    ("Spreads", "Spread", Some("Attribute")),
    ("SpreadTarget", "SpreadTarget", Some("Value")),
    ("DependsOn", "DependsOn", None),
    ("Networks", "Network", Some("Mode")),
    ("ReservedPorts", "Static Port", Some("Label")),
    ("DynamicPorts", "Dynamic Port", Some("Label")),
    ("Services", "Service", Some("Name")),
    ("Checks", "Check", Some("Name")),
    ("Volumes", "Volume", Some("Name")),
    ("VolumeMounts", "VolumeMount", Some("Volume")),
    ("Templates", "Template", Some("DestPath")),
    ("Artifacts", "Artifact", Some("RelativeDest")),
    ("Actions", "Action", Some("Name")),
];

#[derive(Default)]
pub struct Parts {
    pub fields: Vec<FieldDiff>,
    /// Only those that differ.
    pub objects: Vec<ObjectDiff>,
}

impl Parts {
    /// Without the fields that are the same.
    pub fn changed(old: &Value, new: &Value, not_shown: &[&str]) -> Self {
        let mut parts = Self::of(old, new, not_shown);
        parts.fields.retain(|field| field.kind != DiffType::None);
        parts
    }

    pub fn differ(&self) -> bool {
        !self.objects.is_empty() || self.fields.iter().any(|field| field.kind != DiffType::None)
    }

    fn of(old: &Value, new: &Value, not_shown: &[&str]) -> Self {
        let keys_of = |value| Value::as_object(value).into_iter().flat_map(|object| object.keys());
        let keys = keys_of(new).chain(keys_of(old).filter(|key| new.get(key).is_none()));
        let mut parts = Self::default();
        for key in keys.map(String::as_str).filter(|key| !not_shown.contains(key)) {
            parts.add(key, &old[key], &new[key]);
        }
        parts.fields.sort_by(|a, b| a.name.cmp(&b.name));
        parts
    }

    fn add(&mut self, key: &str, old: &Value, new: &Value) {
        if INLINE_MAPS.contains(&key) {
            self.fields.extend(leaf_fields(key, old, new));
        } else if FLATTENED.contains(&key) {
            let fields = leaf_fields(if key == "Args" { key } else { "" }, old, new);
            self.object(key, old, new, Self { fields, objects: Vec::new() });
        } else if let Some((_, name, identity)) = LISTS.iter().find(|(list, ..)| *list == key) {
            for (old, new) in pair(items(old), items(new), *identity) {
                self.object(name, old, new, Self::of(old, new, &[]));
            }
        } else if old.is_array() || new.is_array() {
            self.object(key, old, new, Self { fields: set_fields(key, old, new), objects: Vec::new() });
        } else if old.is_object() || new.is_object() {
            self.object(key, old, new, Self::of(old, new, &[]));
        } else {
            let set = |value| text(value).filter(|text| !text.is_empty());
            self.fields.push(field(key.to_owned(), set(old), set(new)));
        }
    }

    fn object(&mut self, name: &str, old: &Value, new: &Value, parts: Self) {
        if parts.differ() {
            let kind = kind(!items(old).is_empty(), !items(new).is_empty(), true);
            self.objects.push(ObjectDiff { kind, name: name.to_owned(), fields: parts.fields, objects: parts.objects });
        }
    }
}

fn items(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().collect(),
        Value::Object(entries) => entries.values().collect(),
        _ => Vec::new(),
    }
}

/// Each changed block with its old version; null stands for a block that is added or deleted.
fn pair<'v>(old: Vec<&'v Value>, new: Vec<&'v Value>, identity: Option<&str>) -> Vec<(&'v Value, &'v Value)> {
    let mut old: Vec<_> = old.into_iter().map(Some).collect();
    let same = take_matches(&mut old, &new, Some);
    let changed: Vec<_> =
        new.into_iter().zip(same).filter(|(_, same)| same.is_none()).map(|(block, _)| block).collect();
    let earlier = take_matches(&mut old, &changed, |block| identity.map(|key| &block[key]));
    let added_or_edited = earlier.into_iter().map(|earlier| earlier.unwrap_or(&Value::Null)).zip(changed);
    added_or_edited.chain(old.into_iter().flatten().map(|block| (block, &Value::Null))).collect()
}

/// For each new block, takes the first old one that has the same key.
fn take_matches<'v>(
    old: &mut [Option<&'v Value>],
    new: &[&'v Value],
    key: impl Fn(&'v Value) -> Option<&'v Value>,
) -> Vec<Option<&'v Value>> {
    let mut places = HashMap::<&Value, Vec<usize>>::new();
    for (place, block) in old.iter().enumerate().rev() {
        if let Some(key) = block.and_then(&key) {
            places.entry(key).or_default().push(place);
        }
    }
    new.iter().map(|block| old[places.get_mut(key(block)?)?.pop()?].take()).collect()
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

fn field(name: String, old: Option<String>, new: Option<String>) -> FieldDiff {
    let kind = kind(old.is_some(), new.is_some(), old != new);
    FieldDiff { kind, name, old: old.unwrap_or_default(), new: new.unwrap_or_default(), annotations: Vec::new() }
}

/// A list of strings whose order means nothing.
fn set_fields(name: &str, old: &Value, new: &Value) -> Vec<FieldDiff> {
    let [old, new] = [old, new].map(|list| items(list).into_iter().filter_map(text).collect::<BTreeSet<_>>());
    old.union(&new).map(|item| field(name.to_owned(), old.get(item).cloned(), new.get(item).cloned())).collect()
}

fn leaf_fields(name: &str, old: &Value, new: &Value) -> Vec<FieldDiff> {
    let [old, new] = [old, new].map(|value| {
        let mut found = BTreeMap::new();
        leaves(name.to_owned(), value, &mut found);
        found
    });
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    names.into_iter().map(|name| field(name.clone(), old.get(name).cloned(), new.get(name).cloned())).collect()
}

fn leaves(path: String, value: &Value, found: &mut BTreeMap<String, String>) {
    let below = |step: &str| if path.is_empty() { step.to_owned() } else { format!("{path:.256}[{step}]") };
    match value {
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(i, item)| leaves(below(&i.to_string()), item, found))
        }
        Value::Object(entries) => entries.iter().for_each(|(key, item)| leaves(below(key), item, found)),
        leaf => found.extend(text(leaf).map(|text| (path, text))),
    }
}
