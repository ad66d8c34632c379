//! The routes of custom resources.

use serde_json::{Value, json};
use tarpan_addons::resource::{self, ResourceValidator, UnknownKind};
use tarpan_model::id::{KindName, Namespace};
use tarpan_state::{
    Refusal, Snapshot,
    command::{CommitHook, DeleteResource, HookWrite, ResourceTarget},
};
use tarpan_wire::addon::Kind;

use super::addons::{environment, invalid};
use crate::{
    error::{Error, Result},
    reply::Reply,
    request::Request,
    share::WorkClass,
    streamed_array::StreamedArray,
};

/// So that one write does not keep other environments waiting.
const MAX_OBJECTS_PER_WRITE: usize = 1000;

/// The environment, and the kind that the path names.
fn kind(request: &Request, state: &Snapshot) -> Result<(Namespace, KindName)> {
    let namespace = environment(request, state)?;
    match state.resource_kind(&namespace, request.name()) {
        Some(kind) => Ok((namespace, kind.kind.clone())),
        None => Err(Refusal::NotFound(UnknownKind::new(state, &namespace, request.name()).to_string()).into()),
    }
}

fn object_name(request: &Request) -> Option<&str> {
    request.captures.get(1).map(String::as_str)
}

pub fn kinds(request: &Request, state: &Snapshot) -> Result<Reply> {
    Reply::json(&Vec::from_iter(state.resource_kinds(&environment(request, state)?).map(|kind| Kind::from(&**kind))))
}

pub fn list(request: &Request, state: &Snapshot) -> Result<Reply> {
    if let Some(name) =
        ["filter", "per_page", "next_token", "reverse"].into_iter().find(|it| request.params.text(it).is_some())
    {
        return Err(Error::invalid(format!("{name} is not supported for custom resources; use prefix")));
    }
    let (namespace, kind) = kind(request, state)?;
    let rows = state.resources(&namespace, &kind).filter(|row| row.name.starts_with(request.prefix()));
    let names: Vec<_> = rows.map(|row| row.name.clone()).collect();
    Reply::streamed(StreamedArray::of(request.store()?, state, names, move |state, name| {
        Some(resource::show(&namespace, state.resource(&namespace, &kind, name)?))
    }))
}

pub fn get(request: &Request, state: &Snapshot) -> Result<Reply> {
    let ((namespace, kind), name) = (kind(request, state)?, object_name(request).unwrap_or_default());
    let row = state.resource(&namespace, &kind, name).ok_or_else(|| Error::not_found(&format!("{kind} {name:?}")))?;
    Reply::json(&resource::show(&namespace, row))
}

/// Takes one object or a list, all or none, and answers in the same shape. The path may give the kind and the name.
pub async fn put(request: Request) -> Result<Reply> {
    let (request, is_list, commands) = request
        .run_in_turn(WorkClass::Write, |request| {
            let (state, body) = (request.snapshot()?, request.json()?);
            tarpan_addons::stored::check_body(&request.body).map_err(|error| Error::invalid(error.to_string()))?;
            let namespace = environment(&request, &state)?;
            let kind = (!request.name().is_empty()).then(|| kind(&request, &state)).transpose()?.map(|(_, kind)| kind);
            let (is_list, objects) = match body {
                Value::Array(objects) => (true, objects),
                object => (false, vec![object]),
            };
            if objects.len() > MAX_OBJECTS_PER_WRITE {
                return Err(Error::invalid(format!("at most {MAX_OBJECTS_PER_WRITE} objects can be written at once")));
            }
            let mut validator = ResourceValidator::new(&state, &namespace);
            let admit = |mut object: Value| {
                request.ensure_wanted()?;
                if let (Some(fields), Some(kind)) = (object.as_object_mut(), &kind) {
                    fields.entry("kind").or_insert(kind.as_str().into());
                    if let (Value::Object(metadata), Some(name)) =
                        (fields.entry("metadata").or_insert(json!({})), object_name(&request))
                    {
                        metadata.entry("name").or_insert(name.into());
                    }
                }
                let command = validator.admit(object).map_err(invalid)?;
                let ResourceTarget { kind: own_kind, name: own_name, .. } = &command.target;
                if kind.as_ref().is_some_and(|kind| kind != own_kind)
                    || object_name(&request).is_some_and(|name| *own_name != name)
                {
                    return Err(Error::invalid(format!("{own_kind} {own_name:?} in the body does not match the path")));
                }
                Ok(command)
            };
            let commands = objects.into_iter().map(admit).collect::<Result<Vec<_>>>()?;
            Ok((request, is_list, commands))
        })
        .await?;
    let targets: Vec<_> = commands.iter().map(|command| command.target.clone()).collect();
    let (_, index) = request.submit(CommitHook(commands.into_iter().map(HookWrite::PutResource).collect())).await?;
    let state = request.snapshot()?;
    let show = |it: &ResourceTarget| {
        state.resource(&it.namespace, &it.kind, &it.name).map(|row| resource::show(&it.namespace, row))
    };
    let stored: Vec<_> = targets.iter().map(show).collect();
    if is_list { Reply::written(&stored, index) } else { Reply::written(&stored.first(), index) }
}

pub async fn delete(request: Request) -> Result<Reply> {
    let (namespace, kind) = kind(&request, &*request.snapshot()?)?;
    let (name, cas) = (object_name(&request).unwrap_or_default().into(), request.params.parsed("cas")?);
    Reply::done(request.submit(DeleteResource(ResourceTarget { namespace, kind, name, cas })).await?.1)
}
