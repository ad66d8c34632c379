//! Reads a CustomResourceDefinition: its names, and the schema of each version.

use serde::Deserialize;
use serde_json::Value;
use tarpan_model::{custom::ResourceKind, id::ModuleName, job::Object};

use crate::{
    BundleError,
    budget::Budget,
    document::{self, Document, ShapeError},
    schema::{Schema, SchemaError},
};

/// What every object has, whatever its schema says.
pub const ENVELOPE: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// The kinds that exist without a definition. No custom kind may take one of their names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BuiltInKind {
    Job,
    Allocation,
    Node,
    Service,
    Variable,
}

impl BuiltInKind {
    /// Takes any case, and the plural.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        Some(match name.strip_suffix('s').unwrap_or(&name) {
            "job" => Self::Job,
            "allocation" | "alloc" => Self::Allocation,
            "node" => Self::Node,
            "service" => Self::Service,
            "variable" | "var" => Self::Variable,
            _ => return None,
        })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CrdError {
    #[error("a file in crds/ must have `kind: CustomResourceDefinition`")]
    WrongKind,
    #[error(transparent)]
    Decode(ShapeError),
    #[error("{0:?} must be 1 to 63 letters, digits and hyphens")]
    BadName(String),
    #[error("{0:?} is the name of a built-in kind")]
    BuiltInName(String),
    #[error(transparent)]
    Schema(SchemaError),
    #[error("at least one version must be served")]
    NoServedVersion,
}

#[derive(Deserialize)]
struct Definition {
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    #[serde(default)]
    group: String,
    names: Names,
    versions: Vec<Version>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Names {
    kind: String,
    plural: Option<String>,
    singular: Option<String>,
    #[serde(default)]
    short_names: Vec<String>,
}

#[derive(Deserialize)]
struct Version {
    name: String,
    served: Option<bool>,
    #[serde(default)]
    storage: bool,
    schema: Validation,
}

#[derive(Deserialize)]
struct Validation {
    #[serde(rename = "openAPIV3Schema")]
    open_api: Object,
}

/// The schema of an object without its envelope.
pub fn schema(open_api: &Object, budget: &mut Budget) -> Result<Schema, SchemaError> {
    let mut source = open_api.clone();
    if let Some(Value::Object(properties)) = source.get_mut("properties") {
        properties.retain(|name, _| !ENVELOPE.contains(&name.as_str()));
    }
    if let Some(Value::Array(required)) = source.get_mut("required") {
        required.retain(|name| !ENVELOPE.iter().any(|own| name == own));
    }
    Schema::new(source.into(), budget)
}

pub(crate) fn read(document: &Document, module: &ModuleName, budget: &mut Budget) -> Result<ResourceKind, BundleError> {
    let error_at = |pointer: &str, source| BundleError::Crd { at: document.locate(pointer), source };
    if document.value["kind"] != "CustomResourceDefinition" {
        return Err(error_at("/kind", CrdError::WrongKind));
    }
    let Definition { spec: Spec { group, names, versions } } =
        document::decode(&document.value).map_err(|error| error_at("/spec", CrdError::Decode(error)))?;
    let mut kind = ResourceKind {
        plural: names.plural.unwrap_or_else(|| format!("{}s", names.kind.to_lowercase())),
        kind: names.kind.into(),
        aliases: names.singular.into_iter().chain(names.short_names).collect(),
        group,
        module: module.clone(),
        ..ResourceKind::default()
    };
    for name in kind.names() {
        if !(1..=63).contains(&name.len()) || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-') {
            return Err(error_at("/spec/names", CrdError::BadName(name.into())));
        }
        if BuiltInKind::named(name).is_some() {
            return Err(error_at("/spec/names", CrdError::BuiltInName(name.into())));
        }
    }
    for (at, version) in versions.into_iter().enumerate().filter(|(_, version)| version.served != Some(false)) {
        schema(&version.schema.open_api, budget).map_err(|error| {
            let pointer = format!("/spec/versions/{at}/schema/openAPIV3Schema{}", error.pointer);
            error_at(&pointer, CrdError::Schema(error))
        })?;
        if version.storage || kind.default_version.is_empty() {
            kind.default_version.clone_from(&version.name);
        }
        kind.versions.insert(version.name, version.schema.open_api);
    }
    if kind.versions.is_empty() {
        return Err(error_at("/spec/versions", CrdError::NoServedVersion));
    }
    Ok(kind)
}
