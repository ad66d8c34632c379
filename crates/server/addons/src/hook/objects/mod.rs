//! Turns the object operations that a hook asks for into writes, checked like any from the API.
//!
//! Invariant: nothing is written here, and each write requires that its object is still as it was read.

mod error;

use serde::Deserialize;
use serde_json::{Value, value::to_raw_value};
use tarpan_admission::{AdmissionSettings, admit};
use tarpan_bundle::{Owner, ambiguity, budget::Budget, document};
use tarpan_model::{Index, id::JobKey, variable::Variable};
use tarpan_state::command::{
    DeleteResource, DeleteVariable, HookWrite, PutVariable, RegisterJob, ResourceTarget, VariableTarget,
};
use tarpan_wire as wire;

pub use self::error::ObjectError;
use self::error::{ForeignNamespace, OperationError};
use crate::{
    jq,
    resource::{self, ResourceValidator, UnknownKind},
    watch::{ObjectReader, ObjectSource, SourceError, job_json},
};

/// All of a run's operations form one command, which other environments' writes wait for.
const MAX_OPERATIONS: usize = 10_000;
const MAX_JQ_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub enum OperationKind {
    Create,
    CreateOrUpdate,
    CreateIfNotExists,
    #[serde(alias = "DeleteInBackground", alias = "DeleteNonCascading")]
    Delete,
    MergePatch,
    #[serde(rename = "JSONPatch")]
    JsonPatch,
    #[serde(rename = "JQPatch")]
    JqPatch,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Operation {
    operation: OperationKind,
    object: Option<Value>,
    #[serde(rename = "apiVersion")]
    _api_version: Option<String>,
    kind: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
    subresource: Option<String>,
    merge_patch: Option<Value>,
    json_patch: Option<Value>,
    jq_filter: Option<String>,
    #[serde(default)]
    ignore_missing_object: bool,
    #[serde(default)]
    ignore_hook_error: bool,
}

pub fn read(name: &str, bytes: &[u8]) -> Result<Vec<Operation>, ObjectError> {
    let written = document::computed_stream(name, bytes)?;
    if written.len() > MAX_OPERATIONS {
        return Err(ObjectError::TooManyOperations { file: name.into() });
    }
    written.iter().map(|it| Ok(document::decode_item(name, it)?)).collect()
}

/// An object while the operations are applied to it.
struct PendingObject {
    source: ObjectSource,
    name: String,
    /// As it is stored, with the index that guards it.
    stored: Option<(Value, Index)>,
    current: Option<Value>,
}

/// CPU-heavy between its awaits, so it must run on a blocking thread.
pub async fn plan_writes(
    operations: &[&Operation],
    reader: ObjectReader<'_>,
    owner: &Owner,
    rules: &AdmissionSettings,
) -> Result<Vec<HookWrite>, ObjectError> {
    let (mut pending_objects, mut positions) = (Vec::new(), std::collections::BTreeMap::new());
    let budget = &mut Budget::default();
    for operation in operations {
        let verb = operation.operation;
        let (source, name, object) =
            operation.target(reader).map_err(|error| ObjectError::Target { verb, source: error.into() })?;
        budget.charge_value(&object)?;
        let position = *positions.entry((source.clone(), name.clone())).or_insert(pending_objects.len());
        if position == pending_objects.len() {
            let stored = fetch(reader, &source, &name)?;
            pending_objects.push(PendingObject {
                current: stored.as_ref().map(|(object, _)| object.clone()),
                source,
                name,
                stored,
            });
        }
        let pending = &mut pending_objects[position];
        budget.charge_value(&pending.current)?;
        let changed = operation.change(pending.current.take(), object, &pending.source, budget).await;
        pending.current = changed.map_err(|error| ObjectError::Operation {
            verb,
            name: pending.name.clone(),
            source: error.into(),
        })?;
        budget.charge_value(&pending.current)?;
    }
    let mut validator = ResourceValidator::new(reader.view, reader.namespace);
    let mut writes = Vec::new();
    for pending in pending_objects {
        let write = write(pending, reader, owner, rules, &mut validator)?;
        if let Some(HookWrite::RegisterJob(command)) = &write {
            budget.charge_value(&command.job)?;
        }
        writes.extend(write);
    }
    Ok(writes)
}

/// Reads a field that may also be given as a string of YAML or JSON.
fn embedded(name: &'static str, given: &Option<Value>) -> Result<Value, OperationError> {
    match given {
        None => Err(OperationError::MissingField(name)),
        Some(Value::String(text)) => {
            let last = document::Document::all(name, text.as_bytes())?.pop().unwrap_or_default();
            ambiguity::check_computed(name, text.as_bytes())?;
            Ok(last.value)
        }
        Some(value) => Ok(value.clone()),
    }
}

impl Operation {
    pub fn deletes(&self) -> bool {
        self.operation == OperationKind::Delete
    }

    /// Whether it is applied even if its hook fails. As in shell-operator, only a patch of a status can be.
    pub fn outlives_failure(&self) -> bool {
        let patches =
            matches!(self.operation, OperationKind::MergePatch | OperationKind::JsonPatch | OperationKind::JqPatch);
        self.ignore_hook_error && patches && self.subresource() == "status"
    }

    fn subresource(&self) -> &str {
        self.subresource.as_deref().unwrap_or_default().trim_start_matches('/')
    }

    /// Its description in the log.
    pub fn describe(&self, reader: ObjectReader<'_>) -> String {
        match self.target(reader) {
            Ok((_, name, _)) => format!("{:?} of {name:?}", self.operation),
            Err(_) => format!("{:?}", self.operation),
        }
    }

    /// The kind and name of its target, and its object if it has one.
    fn target(&self, reader: ObjectReader<'_>) -> Result<(ObjectSource, String, Option<Value>), OperationError> {
        let creates = matches!(
            self.operation,
            OperationKind::Create | OperationKind::CreateOrUpdate | OperationKind::CreateIfNotExists
        );
        let mut object = creates.then(|| embedded("object", &self.object)).transpose()?;
        let kind = object
            .as_ref()
            .and_then(|object| object["kind"].as_str())
            .or(self.kind.as_deref())
            .ok_or(OperationError::NoKind)?;
        let custom = || Some(ObjectSource::Custom(reader.view.resource_kind(reader.namespace, kind)?.kind.clone()));
        let source = ObjectSource::built_in(kind)
            .or_else(custom)
            .ok_or_else(|| UnknownKind::new(reader.view, reader.namespace, kind))?;
        if matches!(source, ObjectSource::Allocations | ObjectSource::Nodes | ObjectSource::Services) {
            return Err(OperationError::ReadOnly { kind: kind.into() });
        }
        if let Some(other) = self.namespace.as_deref().filter(|other| !other.is_empty() && reader.namespace != other) {
            return Err(ForeignNamespace(other.into()).into());
        }
        let at = source.name_and_labels().0;
        let name = object.as_ref().and_then(|object| object.pointer(at)?.as_str()).or(self.name.as_deref());
        let name = name
            .ok_or(if creates { OperationError::NoObjectName { pointer: at } } else { OperationError::NoName })?
            .to_owned();
        if let Some(Value::Object(fields)) = object.as_mut().filter(|_| !matches!(source, ObjectSource::Custom(_))) {
            fields.retain(|key, _| key != "kind" && key != "apiVersion");
        }
        Ok((source, name, object))
    }

    async fn change(
        &self,
        current: Option<Value>,
        object: Option<Value>,
        source: &ObjectSource,
        budget: &mut Budget,
    ) -> Result<Option<Value>, OperationError> {
        let old = match (self.operation, current) {
            (OperationKind::Create, Some(_)) => return Err(OperationError::Exists),
            (OperationKind::CreateIfNotExists, Some(old)) => return Ok(Some(old)),
            (OperationKind::Create | OperationKind::CreateIfNotExists | OperationKind::CreateOrUpdate, _) => {
                return Ok(object);
            }
            (OperationKind::Delete, _) => return Ok(None),
            (_, None) if self.ignore_missing_object => return Ok(None),
            (_, None) => return Err(OperationError::NotFound),
            (_, Some(old)) => old,
        };
        let mut new = old.clone();
        if self.operation == OperationKind::MergePatch {
            let patch = embedded("mergePatch", &self.merge_patch)?;
            budget.charge_value(&patch)?;
            json_patch::merge(&mut new, &patch);
        } else if self.operation == OperationKind::JsonPatch {
            let patch = embedded("jsonPatch", &self.json_patch)?;
            budget.charge_value(&patch)?;
            let patch: json_patch::Patch = document::decode(&patch)?;
            tarpan_bundle::values::apply_patch("an object", &mut new, &patch.0, |_, _| false, budget)?;
        } else {
            let (filter, input) =
                (self.jq_filter.as_ref().ok_or(OperationError::MissingField("jqFilter"))?, to_raw_value(&old));
            let result = jq::apply(filter, &[&input?]).await?.pop().ok_or(OperationError::JqNoOutput)??;
            if result.get().len() > MAX_JQ_BYTES {
                return Err(OperationError::JqOutputTooLarge);
            }
            new = serde_json::from_str(result.get())?;
        }
        match self.subresource() {
            "" => Ok(Some(new)),
            "status" if matches!(source, ObjectSource::Custom(_)) => {
                let mut kept = old;
                new.get("status")
                    .zip(kept.as_object_mut())
                    .map(|(status, fields)| fields.insert("status".into(), status.clone()));
                Ok(Some(kept))
            }
            other => Err(OperationError::Subresource(other.into())),
        }
    }
}

fn fetch(reader: ObjectReader<'_>, source: &ObjectSource, name: &str) -> Result<Option<(Value, Index)>, SourceError> {
    let ObjectReader { view, namespace, .. } = reader;
    match source {
        ObjectSource::Custom(kind) => {
            Ok(view.resource(namespace, kind, name).map(|row| (resource::show(namespace, row), row.modify_index)))
        }
        ObjectSource::Variables => {
            view.variable(namespace, &name.into()).map(|row| Ok((reader.variable(row)?, row.modify_index))).transpose()
        }
        _ => {
            let found = view
                .job_entry(&JobKey::new(namespace.clone(), name))
                .and_then(|entry| Some((entry.current()?, entry.status())));
            found.map(|(version, status)| Ok((job_json(version, status)?, version.job.job_modify_index))).transpose()
        }
    }
}

/// `None` if the object ends as it is stored.
fn write(
    pending: PendingObject,
    reader: ObjectReader<'_>,
    owner: &Owner,
    rules: &AdmissionSettings,
    validator: &mut ResourceValidator<'_>,
) -> Result<Option<HookWrite>, ObjectError> {
    let PendingObject { source, name, stored, current } = pending;
    let (stored, cas) =
        (stored.as_ref().map(|(object, _)| object), Some(stored.as_ref().map_or(0, |(_, index)| *index)));
    if stored == current.as_ref() {
        return Ok(None);
    }
    let namespace = reader.namespace.clone();
    if let Some(object) = &current {
        if object.pointer(source.name_and_labels().0).is_none_or(|own| *own != name) {
            return Err(ObjectError::Renamed { name });
        }
        if let Some(other) = object["Namespace"].as_str().filter(|other| !other.is_empty() && namespace != *other) {
            return Err(ForeignNamespace(other.into()).into());
        }
    }
    Ok(match (source, current) {
        (ObjectSource::Custom(kind), None) => {
            Some(HookWrite::DeleteResource(DeleteResource(ResourceTarget { namespace, kind, name: name.into(), cas })))
        }
        (ObjectSource::Custom(kind), Some(object)) => {
            let mut command = validator.admit(object)?;
            if command.target.kind != kind {
                return Err(ObjectError::KindChanged { kind, name });
            }
            command.target.cas = command.target.cas.or(cas);
            Some(HookWrite::PutResource(command))
        }
        (ObjectSource::Variables, current) => {
            let target = VariableTarget { namespace, path: name.as_str().into(), cas, lock: None };
            let Some(object) = current else { return Ok(Some(HookWrite::DeleteVariable(DeleteVariable(target)))) };
            let is_same = stored.is_some_and(|stored| stored["Items"] == object["Items"]);
            let items = wire::decode_value::<wire::variable::Variable>(object)
                .map_err(|source| ObjectError::Variable { name: name.clone(), source })?
                .items;
            if !(1..=Variable::MAX_BYTES).contains(&items.iter().map(|(key, value)| key.len() + value.len()).sum()) {
                return Err(ObjectError::VariableSize { name });
            }
            let items = reader.control.seal(&target.namespace, &target.path, &items)?;
            (!is_same).then_some(HookWrite::PutVariable(PutVariable { target, items }))
        }
        (_, current) => {
            let key = JobKey::new(namespace, name);
            if let Some(other) = reader.view.job_owner(&key).filter(|other| owner.module() != Some(other)) {
                return Err(ObjectError::ForeignJob { id: key.id.clone(), module: other.clone() });
            }
            let Some(object) = current else { return Ok(Some(HookWrite::PurgeJob(key))) };
            let rules = rules.within(reader.view.environment(&key.namespace).map(AsRef::as_ref));
            let mut job =
                admit(object, &rules).map_err(|source| ObjectError::JobRefused { id: key.id.clone(), source })?.job;
            job.namespace = key.namespace.clone();
            tarpan_model::validate::validate(&job)
                .map_err(|error| ObjectError::JobInvalid { id: key.id.clone(), source: error.into() })?;
            let is_same = reader.view.job(&key).is_some_and(|old| old.same_spec(&job));
            (!is_same)
                .then(|| HookWrite::RegisterJob(Box::new(RegisterJob { enforce_index: cas, ..RegisterJob::new(job) })))
        }
    })
}
