//! Custom resources as users and hooks write and read them, in the shape of Kubernetes objects.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};
use tarpan_model::{
    Labels,
    custom::CustomResource,
    id::{KindName, Namespace},
    job::Object,
};
use tarpan_state::{
    Snapshot,
    command::{PutResource, ResourceTarget},
};

use tarpan_bundle::{
    budget::Budget,
    crd::{self, ENVELOPE},
    document::{self, ShapeError},
    schema::{InvalidValue, Schema, SchemaError, Strictness},
    values::{self, ValueTooLarge},
};

#[derive(Debug, thiserror::Error)]
pub enum ResourceError {
    #[error(transparent)]
    TooLarge(#[from] ValueTooLarge),
    #[error("a resource must be an object")]
    NotObject,
    #[error("a resource needs a `kind`")]
    NoKind,
    #[error(transparent)]
    UnknownKind(#[from] UnknownKind),
    #[error("metadata")]
    Metadata(#[source] ShapeError),
    #[error("{kind} {name:.260?}")]
    Invalid { kind: KindName, name: String, source: Box<InvalidResource> },
}

/// What is wrong with an object whose kind and name are known.
#[derive(Debug, thiserror::Error)]
pub enum InvalidResource {
    #[error("a name is up to 253 lower-case letters, digits, `-` and `.`, and starts with neither sign")]
    Name,
    #[error("it names namespace {named:?}, and is being written to {target:?}")]
    Namespace { named: String, target: Namespace },
    #[error("apiVersion {asked} is not served; use {default}")]
    ApiVersion { asked: Value, default: String },
    #[error("its resourceVersion is not one that Tarpan gave")]
    ResourceVersion,
    #[error(transparent)]
    Schema(SchemaError),
    #[error(transparent)]
    TooLarge(ValueTooLarge),
    #[error(transparent)]
    Value(InvalidValue),
}

#[derive(Debug, thiserror::Error)]
#[error(
    "environment {namespace:?} has no kind {name:.100?}; its modules have declared: {}",
    if known.is_empty() { "none".to_owned() } else { known.join(", ") }
)]
pub struct UnknownKind {
    namespace: Namespace,
    name: String,
    known: Vec<String>,
}

impl UnknownKind {
    pub fn new(view: &Snapshot, namespace: &Namespace, name: &str) -> Self {
        let known = view.resource_kinds(namespace).map(|kind| kind.kind.to_string()).collect();
        Self { namespace: namespace.clone(), name: name.into(), known }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Metadata {
    name: String,
    namespace: Option<String>,
    #[serde(default)]
    labels: Labels,
    #[serde(default)]
    annotations: Labels,
    resource_version: Option<String>,
    #[serde(rename = "generation")]
    _generation: Option<u64>,
    #[serde(rename = "creationTimestamp")]
    _creation_timestamp: Option<String>,
}

/// The object as the API and hooks show it.
pub fn show(namespace: &Namespace, row: &CustomResource) -> Value {
    let mut object = Value::Object(row.object.clone());
    let bookkeeping = json!({"metadata": {
        "namespace": namespace,
        "resourceVersion": row.modify_index.to_string(),
        "generation": row.generation,
        "creationTimestamp": row.create_time.to_string(),
    }});
    values::merge(&mut object, &bookkeeping);
    object
}

/// Checks objects against the kinds of one environment.
pub struct ResourceValidator<'a> {
    view: &'a Snapshot,
    namespace: &'a Namespace,
    schemas: HashMap<(KindName, String), Schema>,
    /// For all objects together.
    budget: Budget,
}

impl<'a> ResourceValidator<'a> {
    pub fn new(view: &'a Snapshot, namespace: &'a Namespace) -> Self {
        Self { view, namespace, schemas: HashMap::new(), budget: Budget::default() }
    }

    /// The write of an object, with its defaults filled in. A `resourceVersion` in it must still be the stored one.
    pub fn admit(&mut self, written: Value) -> Result<PutResource, ResourceError> {
        values::check_size("an object", &written)?;
        let Value::Object(mut body) = written else { return Err(ResourceError::NotObject) };
        let [api_version, kind, metadata] = ENVELOPE.map(|name| body.shift_remove(name).unwrap_or_default());
        let kind = kind.as_str().ok_or(ResourceError::NoKind)?;
        let kind = self
            .view
            .resource_kind(self.namespace, kind)
            .ok_or_else(|| UnknownKind::new(self.view, self.namespace, kind))?;
        let metadata: Metadata = document::decode(&metadata).map_err(ResourceError::Metadata)?;
        let name = &metadata.name;
        let invalid = |error: InvalidResource| ResourceError::Invalid {
            kind: kind.kind.clone(),
            name: name.clone(),
            source: error.into(),
        };
        let is_allowed = |b: u8| b.is_ascii_lowercase() || b.is_ascii_digit() || b"-.".contains(&b);
        if name.len() > 253 || !name.bytes().all(is_allowed) || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Err(invalid(InvalidResource::Name));
        }
        if let Some(other) = metadata.namespace.as_ref().filter(|other| *self.namespace != other.as_str()) {
            return Err(invalid(InvalidResource::Namespace { named: other.clone(), target: self.namespace.clone() }));
        }
        let is_asked = |version: &String| match &api_version {
            Value::Null => *version == kind.default_version,
            asked => *asked == kind.api_version(version),
        };
        let Some((version, source)) = kind.versions.iter().find(|(version, _)| is_asked(version)) else {
            let default = kind.api_version(&kind.default_version);
            return Err(invalid(InvalidResource::ApiVersion { asked: api_version, default }));
        };
        let key = (kind.kind.clone(), version.clone());
        if !self.schemas.contains_key(&key) {
            self.schemas.insert(
                key.clone(),
                crd::schema(source, &mut self.budget).map_err(|error| invalid(InvalidResource::Schema(error)))?,
            );
        }
        let (schema, mut body) = (&self.schemas[&key], Value::Object(body));
        schema.fill_defaults(&mut body, &mut self.budget).map_err(|error| invalid(InvalidResource::Schema(error)))?;
        values::check_size("an object with its defaults", &body)
            .map_err(|error| invalid(InvalidResource::TooLarge(error)))?;
        schema
            .check(&body, Strictness::Full, &mut self.budget)
            .map_err(|error| invalid(InvalidResource::Value(error.under(""))))?;

        let cas = metadata.resource_version.as_ref().map(|version| version.parse());
        let cas = cas.transpose().map_err(|_| invalid(InvalidResource::ResourceVersion))?;
        let mut stored = json!({"name": name});
        for (field, pairs) in [("labels", &metadata.labels), ("annotations", &metadata.annotations)] {
            if !pairs.is_empty() {
                stored[field] = json!(pairs);
            }
        }
        let envelope = [kind.api_version(version).into(), kind.kind.as_str().into(), stored];
        let mut object: Object = ENVELOPE.map(str::to_owned).into_iter().zip(envelope).collect();
        object.extend(body.as_object_mut().map(std::mem::take).unwrap_or_default());
        let target = ResourceTarget {
            namespace: self.namespace.clone(),
            kind: kind.kind.clone(),
            name: name.as_str().into(),
            cas,
        };
        Ok(PutResource { target, object })
    }
}
