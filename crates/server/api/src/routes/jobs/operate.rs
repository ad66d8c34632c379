//! Stops a registered job, or has it evaluated or launched.

use tarpan_model::{job::Job, validate::check_count};
use tarpan_state::command::{DispatchJob, EvaluateJob, ForceLaunch, StopJob};
use tarpan_wire::{
    Base64,
    job::{DispatchRequest, Dispatched, EvaluateRequest, JobWritten},
};

use super::outcome;
use crate::{
    error::{Error, Result},
    reply::Reply,
    request::Request,
};

/// 0 stands for the job's own.
pub(super) fn priority(request: &Request, asked: u32) -> Result<Option<u32>> {
    match request.settings().admission.max_priority {
        most if asked > most => Err(Error::invalid(format!("a priority must be between 1 and {most}"))),
        _ => Ok((asked > 0).then_some(asked)),
    }
}

/// For a stored job that is to run again. The setting may have been lowered since it was submitted.
pub(super) fn require_count(request: &Request, job: &Job) -> Result<()> {
    check_count(job, request.settings().admission.max_count).map_err(|violation| Error::invalid(violation.to_string()))
}

fn require_parents_count(request: &Request) -> Result<()> {
    request.snapshot()?.job(&request.job_key()).map_or(Ok(()), |parent| require_count(request, parent))
}

pub async fn stop(request: Request) -> Result<Reply> {
    let stop = StopJob {
        key: request.job_key(),
        purge: request.params.flag("purge")?,
        no_shutdown_delay: request.params.flag("no_shutdown_delay")?,
        eval_priority: priority(&request, request.params.parsed("eval_priority")?.unwrap_or(0))?,
    };
    let written = match request.submit_for_job(stop).await {
        Ok((stopped, index)) => outcome(&stopped, index),
        // Tools that tear things down count on being able to do so twice.
        Err(error) if error.status == 404 => JobWritten { index: request.snapshot()?.index(), ..JobWritten::default() },
        Err(error) => return Err(error),
    };
    Reply::written(&written, written.index)
}

pub async fn evaluate(request: Request) -> Result<Reply> {
    let EvaluateRequest { job_id, eval_options } = request.body()?;
    request.name_agreeing_with(&job_id)?;
    let key = request.job_key();
    let (eval, index) = request
        .submit_for_job(EvaluateJob { key: key.clone(), force_reschedule: eval_options.force_reschedule })
        .await?;
    let job_modify_index = request.snapshot()?.job(&key).map_or(0, |job| job.job_modify_index);
    let written = JobWritten {
        eval_id: Some(eval),
        eval_create_index: index,
        job_modify_index,
        index,
        known_leader: true,
        ..JobWritten::default()
    };
    Reply::written(&written, index)
}

pub async fn dispatch(request: Request) -> Result<Reply> {
    let body: DispatchRequest = request.body()?;
    request.name_agreeing_with(&body.job_id)?;
    launch(request, body).await
}

/// The body is the payload, as a webhook sends it.
pub async fn dispatch_payload(request: Request) -> Result<Reply> {
    let payload = Some(Base64(request.body.to_vec()));
    launch(request, DispatchRequest { payload, ..DispatchRequest::default() }).await
}

async fn launch(request: Request, body: DispatchRequest) -> Result<Reply> {
    require_parents_count(&request)?;
    let dispatch = DispatchJob {
        key: request.job_key(),
        payload: body.payload.unwrap_or_default().0,
        meta: body.meta,
        idempotency_token: request.params.text("idempotency_token").unwrap_or_default().into(),
        id_prefix: body.id_prefix_template,
        priority: priority(&request, body.priority)?,
    };
    let (child, index) = request.submit_for_job(dispatch).await?;
    let JobWritten { eval_id, eval_create_index, .. } = outcome(&child, index);
    let (dispatched_job_id, job_create_index) = (child.job.id.clone(), child.job.create_index);
    Reply::written(&Dispatched { dispatched_job_id, eval_id, eval_create_index, job_create_index, index }, index)
}

pub async fn force_launch(request: Request) -> Result<Reply> {
    require_parents_count(&request)?;
    let (child, index) = request.submit_for_job(ForceLaunch(request.job_key())).await?;
    Reply::written(&outcome(&child, index), index)
}
