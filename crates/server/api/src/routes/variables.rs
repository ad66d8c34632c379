//! The routes of variables and their locks.

use std::sync::Arc;

use hyper::StatusCode;
use tarpan_acl::VariableCap;
use tarpan_model::{
    Index, Labels,
    id::{LockId, Namespace},
    time::{Nanos, Timestamp},
    variable::Variable,
};
use tarpan_state::{
    Refusal, Snapshot,
    command::{AcquireLock, DeleteVariable, PutVariable, ReleaseLock, RenewLock, VariableTarget},
};
use tarpan_store::{Committed, SubmitError};
use tarpan_wire::variable as wire;
use uuid::Uuid;

use crate::{
    error::{Error, Result},
    listing::{ListRow, Listing, NamespaceScope, PagePosition},
    reply::Reply,
    request::Request,
};

/// The default of a lock's TTL and of its delay.
const DEFAULT_LOCK_TIME: Nanos = Nanos::seconds(15);

impl ListRow for Arc<Variable> {
    fn namespace(&self) -> Option<&Namespace> {
        Some(&self.namespace)
    }

    fn position(&self) -> PagePosition<'_> {
        PagePosition::Within(&self.namespace, &self.path)
    }
}

fn allows(request: &Request, variable: &Variable, wanted: VariableCap) -> bool {
    request.acl().allows_variable(&variable.namespace, &variable.path, wanted)
}

/// A lock's id is as good as the lock, so it is shown only to those who could take it.
fn metadata(request: &Request, variable: &Variable) -> wire::Variable {
    let mut shown = wire::Variable::metadata(variable, Timestamp::now());
    if let Some(lock) = shown.lock.as_mut().filter(|_| !allows(request, variable, VariableCap::Write)) {
        lock.id = None;
    }
    shown
}

/// The answer to a write has no items for a caller who may not read.
fn decrypted(request: &Request, variable: &Arc<Variable>) -> Result<wire::Variable> {
    if !allows(request, variable, VariableCap::Read) {
        return Ok(metadata(request, variable));
    }
    let items = request.control()?.open(variable).map_err(|error| Error::internal(&error))?;
    Ok(wire::Variable { items, ..metadata(request, variable) })
}

pub fn list(request: &Request, state: &Snapshot) -> Result<Reply> {
    let scope = NamespaceScope::of(request);
    let rows = scope.namespaces(state).into_iter().flat_map(|namespace| state.variables(namespace, request.prefix()));
    let rows = rows.filter(|row| allows(request, row, VariableCap::List));
    Listing::new(request, &scope, rows).show(&|row| metadata(request, row))
}

pub fn get(request: &Request, state: &Snapshot) -> Result<Reply> {
    let variable = state.variable(&request.namespace(), &request.name().into());
    Reply::json(&decrypted(request, variable.ok_or_else(|| Error::not_found("variable"))?)?)
}

#[derive(Clone, Copy)]
enum LockOperation {
    Acquire,
    Renew,
    Release,
}

fn lock_operation(request: &Request) -> Result<Option<LockOperation>> {
    let operations = [
        ("lock-acquire", LockOperation::Acquire),
        ("lock-renew", LockOperation::Renew),
        ("lock-release", LockOperation::Release),
    ];
    let mut asked = operations.into_iter().filter(|(name, _)| request.params.has(name));
    match (asked.next(), asked.next()) {
        (Some((first, _)), Some((second, _))) => {
            Err(Error::invalid(format!("{first} cannot be combined with {second}")))
        }
        (operation, _) => Ok(operation.map(|(_, operation)| operation)),
    }
}

fn target(request: &Request, body: &wire::Variable) -> Result<VariableTarget> {
    let is_in_body = request.params.text("namespace").is_none() && !body.namespace.is_empty();
    let namespace = if is_in_body { body.namespace.clone() } else { request.namespace() };
    request.require(request.access.capability(), &namespace)?;
    Ok(VariableTarget {
        namespace,
        path: request.name().into(),
        cas: request.params.parsed("cas")?,
        lock: body.lock.as_ref().and_then(|lock| lock.id),
    })
}

fn check_size(items: &Labels) -> Result<()> {
    match items.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() {
        0..=Variable::MAX_BYTES => Ok(()),
        size => Err(Error::invalid(format!("the items have {size} bytes, and may have {}", Variable::MAX_BYTES))),
    }
}

pub async fn put(request: Request) -> Result<Reply> {
    let body: wire::Variable = request.body()?;
    check_size(&body.items)?;
    let (control, operation, target) = (request.control()?, lock_operation(&request)?, target(&request, &body)?);
    let seal = || control.seal(&target.namespace, &target.path, &body.items).map_err(|error| Error::internal(&error));
    let (store, own) = (request.store()?, target.clone());
    let outcome = match operation {
        None if body.items.is_empty() => return Err(Error::invalid("variable missing required Items object")),
        None => store.submit(PutVariable { target: own, items: seal()? }).await,
        Some(LockOperation::Acquire) => {
            let asked = body.lock.clone().unwrap_or_default();
            let [ttl, delay] =
                [asked.ttl.0, asked.lock_delay.0].map(|it| if it.is_zero() { DEFAULT_LOCK_TIME } else { it });
            let (id, keep_items) = (LockId::from_u128(Uuid::new_v4().as_u128()), body.items.is_empty());
            store.submit(AcquireLock { target: own, items: seal()?, keep_items, id, ttl, delay }).await
        }
        Some(_) if target.lock.is_none() => return Err(Error::invalid("give the ID of the Lock that you hold")),
        Some(LockOperation::Renew) => store.submit(RenewLock(own)).await,
        Some(LockOperation::Release) if !body.items.is_empty() => {
            return Err(Error::invalid("a release cannot change the Items; write them first"));
        }
        Some(LockOperation::Release) => store.submit(ReleaseLock(own)).await,
    };
    match outcome {
        Ok(Committed { output, index }) => Reply::written(&decrypted(&request, &output)?, index),
        Err(error) => conflict(&request, target, error),
    }
}

pub async fn delete(request: Request) -> Result<Reply> {
    let target = target(&request, &request.body()?)?;
    match request.store()?.submit(DeleteVariable(target.clone())).await {
        Ok(Committed { index, .. }) => Ok(Reply { status: StatusCode::NO_CONTENT, ..Reply::done(index)? }),
        Err(error) => conflict(&request, target, error),
    }
}

/// A caller whose write conflicted is shown the variable as it is, unless it is locked: that would hand over the lock.
fn conflict(request: &Request, target: VariableTarget, error: SubmitError) -> Result<Reply> {
    let SubmitError::Refused(Refusal::VariableConflict(current)) = error else { return Err(error.into()) };
    let shown = match current.filter(|variable| variable.lock_at(Timestamp::now()).is_none()) {
        Some(variable) => decrypted(request, &variable)?,
        None => wire::Variable { namespace: target.namespace, path: target.path, ..wire::Variable::default() },
    };
    let index: Index = request.snapshot()?.index();
    Ok(Reply { status: StatusCode::CONFLICT, ..Reply::written(&shown, index)? })
}
