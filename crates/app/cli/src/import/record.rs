//! Turns one of Nomad's records into what is written here. Does no I/O.
//!
//! Invariant: a setting is never dropped silently. A restriction that cannot be kept refuses the record, and any other
//! setting adds a note.

use std::collections::BTreeSet;

use serde_json::{Map, Value};
use tarpan_acl::Policy;
use tarpan_client::segment;

const IDENTITY_TTL: &str = "NodeIdentityTTL";
const DEFAULT_IDENTITY_TTL: u64 = 24 * 3600 * 1_000_000_000;
/// The settings of a namespace that Tarpan does not enforce.
const UNENFORCED: [&str; 3] = ["Quota", "VaultConfiguration", "ConsulConfiguration"];

/// In the order in which they are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RecordKind {
    Namespace,
    Pool,
    Policy,
    Variable,
    Job,
}

impl RecordKind {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Namespace => "namespace",
            Self::Pool => "node pool",
            Self::Policy => "policy",
            Self::Variable => "variable",
            Self::Job => "job",
        }
    }

    /// The field that names a record.
    pub fn key(self) -> &'static str {
        match self {
            Self::Namespace | Self::Pool | Self::Policy => "Name",
            Self::Variable => "Path",
            Self::Job => "ID",
        }
    }

    /// The fields that are copied. Of a job, all are.
    fn fields(self) -> &'static [&'static str] {
        match self {
            Self::Namespace => &["Name", "Description", "Meta", "Capabilities", "NodePoolConfiguration"],
            Self::Pool => &["Name", "Description", "Meta", IDENTITY_TTL, "SchedulerConfiguration"],
            Self::Policy => &["Name", "Description", "Rules", "JobACL"],
            Self::Variable => &["Path", "Items"],
            Self::Job => &[],
        }
    }
}

#[derive(Debug, Clone)]
pub struct Record {
    pub kind: RecordKind,
    pub name: String,
    /// Set for a variable or a job.
    pub namespace: Option<String>,
    pub body: Value,
    /// The file that a job came from.
    pub submission: Option<Value>,
    /// What is not carried over.
    pub notes: Vec<String>,
    /// Why it cannot be imported.
    pub refusal: Option<String>,
}

impl Record {
    /// A record of which only its item in a list is known.
    pub fn listed(kind: RecordKind, item: &Value) -> Self {
        Self {
            kind,
            name: item[kind.key()].as_str().unwrap_or_default().into(),
            namespace: item["Namespace"].as_str().map(String::from),
            body: Value::Null,
            submission: None,
            notes: Vec::new(),
            refusal: None,
        }
    }

    /// Its API path, which is the same in Nomad and here.
    pub fn path(&self) -> String {
        let name = segment(&self.name);
        match self.kind {
            RecordKind::Namespace => format!("/v1/namespace/{name}"),
            RecordKind::Pool => format!("/v1/node/pool/{name}"),
            RecordKind::Policy => format!("/v1/acl/policy/{name}"),
            RecordKind::Variable => format!("/v1/var/{name}").replace("%2F", "/"),
            RecordKind::Job => format!("/v1/job/{name}"),
        }
    }

    pub fn fill(&mut self, mut stored: Value) {
        match self.kind {
            RecordKind::Namespace => self.refusal = restriction(&stored),
            // A pool that has Nomad's default gets Tarpan's.
            RecordKind::Pool if stored[IDENTITY_TTL] == DEFAULT_IDENTITY_TTL => stored[IDENTITY_TTL] = Value::Null,
            RecordKind::Pool => {}
            RecordKind::Policy => {
                let rules = Policy::parse(stored["Rules"].as_str().unwrap_or_default());
                self.refusal = rules.err().map(|error| error.to_string());
            }
            RecordKind::Variable if is_empty(&stored["Items"]) => {
                self.refusal = Some("it has no items, only a lock, which its holder takes anew".into());
            }
            RecordKind::Variable => {
                self.notes.extend((!is_empty(&stored["Lock"])).then(|| "its lock is not copied".into()))
            }
            RecordKind::Job => drop_implicit_constraints(&mut stored),
        }
        self.body = if self.kind == RecordKind::Job { stored } else { self.copied_part(&stored) };
    }

    /// A line for each field or key in which the record that is here differs. No value is shown, since a variable's are
    /// secret. For any kind but a job.
    pub fn differences(&self, here: &Value) -> Vec<String> {
        let (here, mut lines) = (self.copied_part(here), Vec::new());
        for name in self.kind.fields() {
            match (&here[*name], &self.body[*name]) {
                (_, Value::Null) if *name == IDENTITY_TTL => {}
                (Value::Object(here), Value::Object(theirs)) => {
                    let keys: BTreeSet<_> = here.keys().chain(theirs.keys()).collect();
                    let differing = keys.into_iter().map(|key| (key, difference(here.get(key), theirs.get(key))));
                    lines.extend(differing.filter_map(|(key, how)| Some(format!("{name} {key:?} {}", how?))));
                }
                _ => lines.extend(difference(here.get(name), self.body.get(name)).map(|how| format!("{name} {how}"))),
            }
        }
        lines
    }

    fn copied_part(&self, stored: &Value) -> Value {
        let mut stored = stored.clone();
        // Where one side has an empty text, the other may have nothing.
        for block in ["JobACL", "SchedulerConfiguration", "Capabilities", "NodePoolConfiguration"] {
            if let Some(fields) = stored.get_mut(block).and_then(Value::as_object_mut) {
                // An empty list of allowed pools is the strictest of all.
                fields.retain(|name, value| !is_empty(value) || (name == "Allowed" && value.is_array()));
            }
        }
        let fields = self.kind.fields().iter().filter(|name| !is_empty(&stored[**name]));
        fields.map(|name| ((*name).to_owned(), stored[*name].clone())).collect::<Map<_, _>>().into()
    }
}

fn difference(here: Option<&Value>, theirs: Option<&Value>) -> Option<&'static str> {
    match (here, theirs) {
        _ if here == theirs => None,
        (None, _) => Some("is only in Nomad"),
        (_, None) => Some("is only here"),
        _ => Some("has another value"),
    }
}

/// Tarpan has the record too, and keeps its own.
pub fn is_built_in(kind: RecordKind, item: &Value) -> bool {
    matches!(
        (kind, item["Name"].as_str()),
        (RecordKind::Namespace | RecordKind::Pool, Some("default")) | (RecordKind::Pool, Some("all"))
    )
}

/// Names what someone has set on a built-in record.
pub fn settings_of_built_in(kind: RecordKind, item: &Value) -> Option<String> {
    let settings =
        UNENFORCED.into_iter().chain(["Capabilities", "NodePoolConfiguration", "Meta", "SchedulerConfiguration"]);
    let set: Vec<_> = settings.filter(|name| !is_empty(&item[*name])).collect();
    let (set, noun, name) = (set.join(", "), kind.noun(), &item["Name"]);
    (!set.is_empty()).then(|| format!("{set} of the built-in {noun} {name}: it keeps Tarpan's settings"))
}

fn restriction(namespace: &Value) -> Option<String> {
    let setting = UNENFORCED.into_iter().find(|name| !is_empty(&namespace[*name]))?;
    Some(format!(
        "Tarpan would not enforce its {setting}; to do without, create it with `tarpan namespace apply` and \
         import again"
    ))
}

/// Nomad adds these to a job for what it uses. No job file has them, and Tarpan needs none.
pub fn is_implicit_constraint(left: &str, operator: &str, right: &str) -> bool {
    match left {
        "${attr.consul.version}" => true,
        "${attr.os.signals}" => operator == "set_contains",
        "${attr.nomad.service_discovery}" => (operator, right) == ("=", "true"),
        "${attr.nomad.version}" => (operator, right) == ("semver", ">= 1.4.0"),
        _ => left.starts_with("${attr.plugins.cni.version.") && (operator, right) == ("semver", ">= 0.4.0"),
    }
}

fn drop_implicit_constraints(block: &mut Value) {
    if let Some(constraints) = block.get_mut("Constraints").and_then(Value::as_array_mut) {
        constraints.retain(|constraint| {
            let [left, operator, right] =
                ["LTarget", "Operand", "RTarget"].map(|name| constraint[name].as_str().unwrap_or_default());
            !is_implicit_constraint(left, operator, right)
        });
    }
    for inner in ["TaskGroups", "Tasks"] {
        block.get_mut(inner).and_then(Value::as_array_mut).into_iter().flatten().for_each(drop_implicit_constraints);
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(Value::is_null),
        Value::Bool(_) | Value::Number(_) => false,
    }
}
