//! A request as its handler sees it, with the ways to reach the cluster.

use std::{str::FromStr, sync::Arc};

use bytes::Bytes;
use hyper::http::request::Parts;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tarpan_control::{Caller, Control};
use tarpan_model::{
    Index,
    id::{JobKey, Namespace, NotAnId},
};
use tarpan_state::{Command, Snapshot};
use tarpan_store::Store;
use tarpan_wire::{decode_value, parse};
use tokio_util::sync::CancellationToken;

use crate::{
    Access, Context, Role, Settings,
    audit::AuditEntry,
    dispatch::ListenerTasks,
    error::{Error, Result},
    params::Params,
    share::TenantAccount,
};

/// JSON up to this size is read in less time than it takes to hand it to another thread and back.
pub(crate) const QUICK_BYTES: usize = 16 << 10;

pub(crate) struct Request {
    pub context: Context,
    pub tasks: ListenerTasks,
    pub head: Parts,
    pub params: Params,
    /// The values of the placeholders in the route's path, unescaped.
    pub captures: Vec<String>,
    pub body: Bytes,
    pub access: Access,
    /// The kernel has identified the caller as the agent's owner.
    pub is_from_owner: bool,
    /// `None` until access has been checked, and on a client agent.
    pub caller: Option<Caller>,
    pub audit: AuditEntry,
    /// The tenant that its work and memory are charged to.
    pub account: TenantAccount,
    /// Cancelled when nobody waits any longer for work that runs in a turn.
    pub abandoned: CancellationToken,
}

impl Request {
    pub fn settings(&self) -> &Settings {
        self.context.settings()
    }

    /// The value of the path's first placeholder; empty if the route has none.
    pub fn name(&self) -> &str {
        self.captures.first().map_or("", String::as_str)
    }

    /// The name that the path or the body gives. If both give one, it must be the same.
    pub fn name_agreeing_with<'a>(&'a self, in_body: &'a str) -> Result<&'a str> {
        match (self.name(), in_body) {
            (name, "") | ("", name) => Ok(name),
            (name, other) if name == other => Ok(name),
            (name, other) => Err(Error::invalid(format!("{other:?} in the body does not match {name:?} in the path"))),
        }
    }

    pub fn id<T: FromStr<Err = NotAnId>>(&self) -> Result<T> {
        self.name().parse().map_err(|error| Error::invalid(format!("{error}; to look up a part of one, use ?prefix=")))
    }

    /// The id that the path or the body gives, if any. If both give one, it must be the same.
    pub fn id_agreeing_with<T: FromStr<Err = NotAnId> + PartialEq>(&self, in_body: Option<T>) -> Result<Option<T>> {
        match ((!self.name().is_empty()).then(|| self.id()).transpose()?, in_body) {
            (Some(id), Some(other)) if id != other => Err(Error::invalid("the id in the body does not match the path")),
            (id, other) => Ok(id.or(other)),
        }
    }

    pub fn prefix(&self) -> &str {
        self.params.text("prefix").unwrap_or_default()
    }

    pub fn namespace(&self) -> Namespace {
        self.params.text("namespace").unwrap_or(Namespace::DEFAULT).into()
    }

    pub fn job_key(&self) -> JobKey {
        JobKey::new(self.namespace(), self.name())
    }

    pub fn json(&self) -> Result<Value> {
        crate::transport::body::check_json(&self.body)?;
        if self.body.trim_ascii().is_empty() { Ok(Value::Null) } else { parse(&self.body).map_err(unreadable) }
    }

    /// An empty body reads as `{}`.
    pub fn body<T: DeserializeOwned>(&self) -> Result<T> {
        decode_value(self.json()?).map_err(unreadable)
    }

    /// The body's `Job`, taken out so that it is not copied, and the rest.
    pub fn job_and_body<T: DeserializeOwned>(&self) -> Result<(Value, T)> {
        let mut body = self.json()?;
        let job = body.as_object_mut().into_iter().flatten().find(|(key, _)| key.eq_ignore_ascii_case("Job"));
        Ok((job.map(|(_, job)| job.take()).unwrap_or_default(), decode_value(body).map_err(unreadable)?))
    }

    /// Refuses a body that gives a value to one of Nomad's fields that Tarpan lacks.
    pub fn refuse_field(&self, name: &str) -> Result<()> {
        if field(&self.json()?, name).is_some_and(is_set) { Err(unsupported(name)) } else { Ok(()) }
    }

    /// For a record of settings. A field that Tarpan lacks, such as one of a newer Nomad, is refused unless it is zero.
    pub fn settings_in_body<T: DeserializeOwned + Serialize>(&self) -> Result<T> {
        let sent = self.json()?;
        let read: T = decode_value(sent.clone()).map_err(unreadable)?;
        match unread_field(&sent, &serde_json::to_value(&read)?) {
            Some(name) => Err(unsupported(&name)),
            None => Ok(read),
        }
    }

    fn server(&self) -> Result<(&Control, &Store)> {
        match self.context.role() {
            Role::Server { control, store, .. } => Ok((control, store)),
            Role::Client { .. } => Err(Error::unavailable("this agent is not a server")),
        }
    }

    pub fn control(&self) -> Result<&Control> {
        Ok(self.server()?.0)
    }

    pub fn store(&self) -> Result<&Store> {
        Ok(self.server()?.1)
    }

    pub fn snapshot(&self) -> Result<Arc<Snapshot>> {
        Ok(self.store()?.snapshot())
    }

    /// Answers once the change is durable, with its index.
    pub async fn submit<C: Command>(&self, command: C) -> Result<(C::Output, Index)> {
        let committed = self.store()?.submit(command).await?;
        Ok((committed.output, committed.index))
    }

    /// The same for a command about the job that the path names, in its environment's turn at the writer.
    pub async fn submit_for_job<C: Command>(&self, command: C) -> Result<(C::Output, Index)> {
        let committed = self.store()?.submit_for(&self.job_key().namespace, command).await?;
        Ok((committed.output, committed.index))
    }
}

fn unsupported(name: &str) -> Error {
    Error::invalid(format!("{name} is not supported; leave it out"))
}

fn unreadable(error: serde_json::Error) -> Error {
    Error::invalid(format!("cannot read the request's JSON: {error}"))
}

/// An object's field, in any letter case.
pub(crate) fn field<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    object.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

/// The path of a field that has a value in `sent`, and that `read` lacks.
fn unread_field(sent: &Value, read: &Value) -> Option<String> {
    let mut fields = sent.as_object()?.iter().filter(|(_, value)| is_set(value));
    // A map's keys are found at once, however many it has.
    fields.find_map(|(name, value)| match read.get(name).or_else(|| field(read, name)) {
        Some(read) => unread_field(value, read).map(|inner| format!("{name}.{inner}")),
        None => Some(name.clone()),
    })
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_u64() != Some(0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => fields.values().any(is_set),
    }
}

/// [`tarpan_files::run_blocking`] with the API's error. It takes no turn, so work that a tenant can request belongs in
/// [`Request::run_in_turn`].
pub(crate) async fn offload<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tarpan_files::run_blocking(work).await.map_err(|error| Error::internal(&error))?
}
