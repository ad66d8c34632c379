//! The routes of add-ons.

use axum::body::Body;
use serde_json::Value;
use tarpan_addons::{Addons, stored};
use tarpan_model::{Index, id::Namespace};
use tarpan_state::{Command, Refusal, Snapshot, command::RemoveBundle};
use tarpan_store::SubmitError;
use tarpan_text::error_chain;
use tarpan_wire::addon::{Drained, Upload};

use crate::{
    error::{Error, Result},
    reply::{Reply, TEXT},
    request::Request,
    share::WorkClass,
};

/// How often a write is checked again because a hook or another caller wrote in between.
const TRIES: usize = 5;

fn addons(request: &Request) -> &Addons {
    &request.settings().addons
}

pub(super) fn environment(request: &Request, state: &Snapshot) -> Result<Namespace> {
    Ok(state.environment(&request.namespace()).ok_or_else(|| Error::not_found("environment"))?.name.clone())
}

pub(super) fn invalid(error: impl std::error::Error) -> Error {
    Error::invalid(error_chain(&error))
}

fn require_enabled(request: &Request, otherwise: &str) -> Result<()> {
    let why =
        "add-ons are off, since their hooks run on the server; set `addons { enabled = true }` in its `server` block";
    addons(request).are_enabled().then_some(()).ok_or_else(|| Error::invalid(format!("{why}{otherwise}")))
}

async fn submit_checked<C: Command + Send + 'static>(
    mut request: Request,
    check: fn(&Request, &Snapshot, &Namespace) -> Result<C>,
) -> Result<(Request, Index)>
where
    C::Output: Send,
{
    let mut tries = 0;
    loop {
        tries += 1;
        let (command, back) = request
            .run_in_turn(WorkClass::Write, move |request| {
                let state = request.snapshot()?;
                Ok((check(&request, &state, &environment(&request, &state)?)?, request))
            })
            .await?;
        request = back;
        match request.store()?.submit(command).await {
            Err(SubmitError::Refused(Refusal::Stale(_))) if tries < TRIES => {}
            outcome => return Ok((request, outcome?.index)),
        }
    }
}

pub async fn status(request: Request) -> Result<Reply> {
    let state = request.snapshot()?;
    Reply::json(&addons(&request).status(&state, &environment(&request, &state)?))
}

pub async fn apply(request: Request) -> Result<Reply> {
    require_enabled(&request, "")?;
    let before = request.snapshot()?.bundle(&request.namespace()).map(|bundle| bundle.files_index);
    let (request, index) = submit_checked(request, |request, state, namespace| {
        let (upload, rules) = (request.body::<Upload>()?, &request.settings().admission);
        stored::admit_bundle(request.control()?, state, namespace, upload, rules).map_err(invalid)
    })
    .await?;
    let (state, namespace) = (request.snapshot()?, request.namespace());
    if state.bundle(&namespace).map(|bundle| bundle.files_index) == before {
        addons(&request).converge_again(&state, &namespace);
    }
    Reply::done(index)
}

pub async fn remove(request: Request) -> Result<Reply> {
    let force = request.params.flag("force")?;
    if !force {
        require_enabled(&request, ", or force the removal, which runs no hooks")?;
    }
    Reply::done(request.submit(RemoveBundle { namespace: request.namespace(), force }).await?.1)
}

pub fn config(request: &Request, state: &Snapshot) -> Result<Reply> {
    let read = stored::read_config(request.control()?, state, &environment(request, state)?);
    Reply::json(&read.map_err(|error| Error::unavailable(error_chain(&error)))?.0)
}

pub async fn configure(request: Request) -> Result<Reply> {
    let (_, index) = submit_checked(request, |request, state, namespace| {
        let (edit, replaces): (Value, _) = (request.json()?, request.params.flag("replace")?);
        stored::check_body(&request.body).map_err(invalid)?;
        stored::admit_config(request.control()?, state, namespace, &edit, replaces).map_err(invalid)
    })
    .await?;
    Reply::done(index)
}

pub async fn values(request: Request) -> Result<Reply> {
    let values = addons(&request).values(&request.namespace(), request.params.text("module"));
    Reply::json(&values.map_err(|error| Refusal::NotFound(error_chain(&error)))?)
}

pub async fn queues(request: Request) -> Result<Reply> {
    Reply::json(&addons(&request).queues(&environment(&request, &*request.snapshot()?)?))
}

pub async fn drain(request: Request) -> Result<Reply> {
    let removed = addons(&request).drain(&request.namespace(), request.name()).await.map_err(invalid)?;
    Reply::json(&Drained { removed: removed.ok_or_else(|| Error::not_found(&format!("queue {:?}", request.name())))? })
}

pub async fn logs(request: Request) -> Result<Reply> {
    let namespace = environment(&request, &*request.snapshot()?)?;
    let mut lines = addons(&request).logs(&namespace, request.params.parsed("after")?.unwrap_or(0));
    if let Some(module) = request.params.text("module") {
        lines.retain(|line| line.module == module || module == "global" && line.module.is_empty());
    }
    Reply::json(&lines)
}

pub async fn metrics(request: Request) -> Result<Reply> {
    let text = addons(&request).metrics(&environment(&request, &*request.snapshot()?)?);
    Reply::stream(TEXT, Body::from(request.account.charge_answer(text.into_bytes())?))
}
