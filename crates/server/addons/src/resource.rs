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
    document,
    schema::{Schema, Strictness},
    values,
};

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
pub struct Gate<'a> {
    view: &'a Snapshot,
    namespace: &'a Namespace,
    schemas: HashMap<(KindName, String), Schema>,
    /// For all objects together.
    budget: Budget,
}

impl<'a> Gate<'a> {
    pub fn new(view: &'a Snapshot, namespace: &'a Namespace) -> Self {
        Self { view, namespace, schemas: HashMap::new(), budget: Budget::default() }
    }

    /// The write of an object, with its defaults filled in. A `resourceVersion` in it must still be the stored one.
    pub fn admit(&mut self, written: Value) -> Result<PutResource, String> {
        values::check_size("an object", &written)?;
        let Value::Object(mut body) = written else { return Err("a resource must be an object".into()) };
        let [api_version, kind, metadata] = ENVELOPE.map(|name| body.shift_remove(name).unwrap_or_default());
        let kind = kind.as_str().ok_or("a resource needs a `kind`")?;
        let kind = self
            .view
            .resource_kind(self.namespace, kind)
            .ok_or_else(|| unknown_kind(self.view, self.namespace, kind))?;
        let metadata: Metadata = document::decode(&metadata).map_err(|why| format!("metadata: {why}"))?;
        let name = &metadata.name;
        let wrong = |why: String| format!("{} {name:.260?}: {why}", kind.kind);
        let is_allowed = |b: u8| b.is_ascii_lowercase() || b.is_ascii_digit() || b"-.".contains(&b);
        if name.len() > 253 || !name.bytes().all(is_allowed) || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Err(wrong(
                "a name is up to 253 lower-case letters, digits, `-` and `.`, and starts with neither sign".into(),
            ));
        }
        if let Some(other) = metadata.namespace.as_ref().filter(|other| *self.namespace != other.as_str()) {
            return Err(wrong(format!("it names namespace {other:?}, and is being written to {:?}", self.namespace)));
        }
        let is_asked = |version: &String| match &api_version {
            Value::Null => *version == kind.default_version,
            asked => *asked == kind.api_version(version),
        };
        let Some((version, source)) = kind.versions.iter().find(|(version, _)| is_asked(version)) else {
            return Err(wrong(format!(
                "apiVersion {api_version} is not served; use {}",
                kind.api_version(&kind.default_version)
            )));
        };
        let key = (kind.kind.clone(), version.clone());
        if !self.schemas.contains_key(&key) {
            self.schemas.insert(
                key.clone(),
                crd::schema(source, &mut self.budget).map_err(|violation| wrong(violation.message))?,
            );
        }
        let (schema, mut body) = (&self.schemas[&key], Value::Object(body));
        schema.fill(&mut body, &mut self.budget).map_err(|violation| wrong(violation.message))?;
        values::check_size("an object with its defaults", &body).map_err(wrong)?;
        schema.check(&body, Strictness::Whole, &mut self.budget).map_err(|violation| wrong(violation.under("")))?;

        let cas = metadata.resource_version.as_ref().map(|version| version.parse());
        let cas = cas.transpose().map_err(|_| wrong("its resourceVersion is not one that Tarpan gave".into()))?;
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

pub fn unknown_kind(view: &Snapshot, namespace: &Namespace, name: &str) -> String {
    let known: Vec<_> = view.resource_kinds(namespace).map(|kind| kind.kind.as_str()).collect();
    let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
    format!("environment {namespace:?} has no kind {name:.100?}; its modules have declared: {known}")
}
