//! Turns the object operations that a hook asks for into writes, checked like any from the API.
//!
//! Invariant: nothing is written here, and each write requires that its object is still as it was read.

mod error;

use serde::Deserialize;
use serde_json::{Value, value::to_raw_value};
use tarpan_admission::{AdmissionSettings, admit};
use tarpan_bundle::{Owner, budget::Budget, document};
use tarpan_model::{Index, id::JobKey, variable::Variable};
use tarpan_state::command::{
    DeleteResource, DeleteVariable, HookWrite, PutVariable, RegisterJob, ResourceTarget, VariableTarget,
};
use tarpan_wire as wire;

pub use self::error::ObjectError;
use self::error::{ForeignNamespace, OperationError};
use crate::{
    jq,
    resource::{self, Gate, UnknownKind},
    watch::{Lens, Source, SourceError, job_json},
};

/// They make one command, which other environments' writes wait for.
const MOST_OPERATIONS: usize = 10_000;
const MOST_JQ_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub enum Verb {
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
    operation: Verb,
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
}

pub fn read(name: &str, bytes: &[u8]) -> Result<Vec<Operation>, ObjectError> {
    let written = document::stream(name, bytes)?;
    if written.len() > MOST_OPERATIONS {
        return Err(ObjectError::TooManyOperations { file: name.into() });
    }
    written.iter().map(|it| Ok(document::decode_item(name, it)?)).collect()
}

/// An object on its way through the operations.
struct Draft {
    source: Source,
    name: String,
    /// As it is stored, with the index that guards it.
    stored: Option<(Value, Index)>,
    current: Option<Value>,
}

/// Computes for long between its waits, so it is not for the async threads.
pub async fn plan(
    operations: &[&Operation],
    lens: Lens<'_>,
    owner: &Owner,
    rules: &AdmissionSettings,
) -> Result<Vec<HookWrite>, ObjectError> {
    let (mut drafts, mut positions) = (Vec::new(), std::collections::BTreeMap::new());
    let budget = &mut Budget::default();
    for operation in operations {
        let verb = operation.operation;
        let (source, name, object) =
            operation.target(lens).map_err(|error| ObjectError::Target { verb, source: error.into() })?;
        budget.value(&object)?;
        let position = *positions.entry((source.clone(), name.clone())).or_insert(drafts.len());
        if position == drafts.len() {
            let stored = fetch(lens, &source, &name)?;
            drafts.push(Draft { current: stored.as_ref().map(|(object, _)| object.clone()), source, name, stored });
        }
        let draft = &mut drafts[position];
        budget.value(&draft.current)?;
        let changed = operation.change(draft.current.take(), object, &draft.source, budget).await;
        draft.current =
            changed.map_err(|error| ObjectError::Operation { verb, name: draft.name.clone(), source: error.into() })?;
        budget.value(&draft.current)?;
    }
    let mut gate = Gate::new(lens.view, lens.namespace);
    let mut writes = Vec::new();
    for draft in drafts {
        let write = write(draft, lens, owner, rules, &mut gate)?;
        if let Some(HookWrite::RegisterJob(command)) = &write {
            budget.value(&command.job)?;
        }
        writes.extend(write);
    }
    Ok(writes)
}

/// A part that may also be given as a string of YAML or JSON.
fn embedded(name: &'static str, given: &Option<Value>) -> Result<Value, OperationError> {
    match given {
        None => Err(OperationError::MissingField(name)),
        Some(Value::String(text)) => {
            Ok(document::Document::all(name, text.as_bytes())?.pop().unwrap_or_default().value)
        }
        Some(value) => Ok(value.clone()),
    }
}

impl Operation {
    pub fn deletes(&self) -> bool {
        self.operation == Verb::Delete
    }

    /// What the log calls it.
    pub fn describe(&self, lens: Lens<'_>) -> String {
        match self.target(lens) {
            Ok((_, name, _)) => format!("{:?} of {name:?}", self.operation),
            Err(_) => format!("{:?}", self.operation),
        }
    }

    /// The kind and name that it is about, and the object if it brings one.
    fn target(&self, lens: Lens<'_>) -> Result<(Source, String, Option<Value>), OperationError> {
        let creates = matches!(self.operation, Verb::Create | Verb::CreateOrUpdate | Verb::CreateIfNotExists);
        let mut object = creates.then(|| embedded("object", &self.object)).transpose()?;
        let kind = object
            .as_ref()
            .and_then(|object| object["kind"].as_str())
            .or(self.kind.as_deref())
            .ok_or(OperationError::NoKind)?;
        let custom = || Some(Source::Custom(lens.view.resource_kind(lens.namespace, kind)?.kind.clone()));
        let source =
            Source::built_in(kind).or_else(custom).ok_or_else(|| UnknownKind::new(lens.view, lens.namespace, kind))?;
        if matches!(source, Source::Allocations | Source::Nodes | Source::Services) {
            return Err(OperationError::ReadOnly { kind: kind.into() });
        }
        if let Some(other) = self.namespace.as_deref().filter(|other| !other.is_empty() && lens.namespace != other) {
            return Err(ForeignNamespace(other.into()).into());
        }
        let at = source.name_and_labels().0;
        let name = object.as_ref().and_then(|object| object.pointer(at)?.as_str()).or(self.name.as_deref());
        let name = name
            .ok_or(if creates { OperationError::NoObjectName { pointer: at } } else { OperationError::NoName })?
            .to_owned();
        if let Some(Value::Object(fields)) = object.as_mut().filter(|_| !matches!(source, Source::Custom(_))) {
            fields.retain(|key, _| key != "kind" && key != "apiVersion");
        }
        Ok((source, name, object))
    }

    async fn change(
        &self,
        current: Option<Value>,
        object: Option<Value>,
        source: &Source,
        budget: &mut Budget,
    ) -> Result<Option<Value>, OperationError> {
        let old = match (self.operation, current) {
            (Verb::Create, Some(_)) => return Err(OperationError::Exists),
            (Verb::CreateIfNotExists, Some(old)) => return Ok(Some(old)),
            (Verb::Create | Verb::CreateIfNotExists | Verb::CreateOrUpdate, _) => return Ok(object),
            (Verb::Delete, _) => return Ok(None),
            (_, None) if self.ignore_missing_object => return Ok(None),
            (_, None) => return Err(OperationError::NotFound),
            (_, Some(old)) => old,
        };
        let mut new = old.clone();
        if self.operation == Verb::MergePatch {
            let patch = embedded("mergePatch", &self.merge_patch)?;
            budget.value(&patch)?;
            json_patch::merge(&mut new, &patch);
        } else if self.operation == Verb::JsonPatch {
            let patch = embedded("jsonPatch", &self.json_patch)?;
            budget.value(&patch)?;
            let patch: json_patch::Patch = document::decode(&patch)?;
            tarpan_bundle::values::apply_patch("an object", &mut new, &patch.0, |_, _| false, budget)?;
        } else {
            let (filter, input) =
                (self.jq_filter.as_ref().ok_or(OperationError::MissingField("jqFilter"))?, to_raw_value(&old));
            let result = jq::apply(filter, &[&input?]).await?.pop().ok_or(OperationError::JqNoOutput)??;
            if result.get().len() > MOST_JQ_BYTES {
                return Err(OperationError::JqOutputTooLarge);
            }
            new = serde_json::from_str(result.get())?;
        }
        match self.subresource.as_deref().unwrap_or_default().trim_start_matches('/') {
            "" => Ok(Some(new)),
            "status" if matches!(source, Source::Custom(_)) => {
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

fn fetch(lens: Lens<'_>, source: &Source, name: &str) -> Result<Option<(Value, Index)>, SourceError> {
    let Lens { view, namespace, .. } = lens;
    match source {
        Source::Custom(kind) => {
            Ok(view.resource(namespace, kind, name).map(|row| (resource::show(namespace, row), row.modify_index)))
        }
        Source::Variables => {
            view.variable(namespace, &name.into()).map(|row| Ok((lens.variable(row)?, row.modify_index))).transpose()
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
    draft: Draft,
    lens: Lens<'_>,
    owner: &Owner,
    rules: &AdmissionSettings,
    gate: &mut Gate<'_>,
) -> Result<Option<HookWrite>, ObjectError> {
    let Draft { source, name, stored, current } = draft;
    let (stored, cas) =
        (stored.as_ref().map(|(object, _)| object), Some(stored.as_ref().map_or(0, |(_, index)| *index)));
    if stored == current.as_ref() {
        return Ok(None);
    }
    let namespace = lens.namespace.clone();
    if let Some(object) = &current {
        if object.pointer(source.name_and_labels().0).is_none_or(|own| *own != name) {
            return Err(ObjectError::Renamed { name });
        }
        if let Some(other) = object["Namespace"].as_str().filter(|other| !other.is_empty() && namespace != *other) {
            return Err(ForeignNamespace(other.into()).into());
        }
    }
    Ok(match (source, current) {
        (Source::Custom(kind), None) => {
            Some(HookWrite::DeleteResource(DeleteResource(ResourceTarget { namespace, kind, name: name.into(), cas })))
        }
        (Source::Custom(kind), Some(object)) => {
            let mut command = gate.admit(object)?;
            if command.target.kind != kind {
                return Err(ObjectError::KindChanged { kind, name });
            }
            command.target.cas = command.target.cas.or(cas);
            Some(HookWrite::PutResource(command))
        }
        (Source::Variables, current) => {
            let target = VariableTarget { namespace, path: name.as_str().into(), cas, lock: None };
            let Some(object) = current else { return Ok(Some(HookWrite::DeleteVariable(DeleteVariable(target)))) };
            let is_same = stored.is_some_and(|stored| stored["Items"] == object["Items"]);
            let items = wire::decode_value::<wire::variable::Variable>(object)
                .map_err(|source| ObjectError::Variable { name: name.clone(), source })?
                .items;
            if !(1..=Variable::MAX_BYTES).contains(&items.iter().map(|(key, value)| key.len() + value.len()).sum()) {
                return Err(ObjectError::VariableSize { name });
            }
            let items = lens.control.seal(&target.namespace, &target.path, &items)?;
            (!is_same).then_some(HookWrite::PutVariable(PutVariable { target, items }))
        }
        (_, current) => {
            let key = JobKey::new(namespace, name);
            if let Some(other) = lens.view.job_owner(&key).filter(|other| owner.module() != Some(other)) {
                return Err(ObjectError::ForeignJob { id: key.id.clone(), module: other.clone() });
            }
            let Some(object) = current else { return Ok(Some(HookWrite::PurgeJob(key))) };
            let rules = rules.within(lens.view.environment(&key.namespace).map(AsRef::as_ref));
            let mut job =
                admit(object, &rules).map_err(|source| ObjectError::JobRefused { id: key.id.clone(), source })?.job;
            job.namespace = key.namespace.clone();
            tarpan_model::validate::validate(&job)
                .map_err(|error| ObjectError::JobInvalid { id: key.id.clone(), source: error.into() })?;
            let is_same = lens.view.job(&key).is_some_and(|old| old.same_spec(&job));
            (!is_same)
                .then(|| HookWrite::RegisterJob(Box::new(RegisterJob { enforce_index: cas, ..RegisterJob::new(job) })))
        }
    })
}
