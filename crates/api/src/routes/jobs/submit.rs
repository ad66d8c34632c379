//! Takes in a job as its author wrote it.

use serde_json::Value;
use tarpan_admission::{Admitted, Problem, Refusal, admit};
use tarpan_jobspec::{Options, VarFile};
use tarpan_state::command::RegisterJob;
use tarpan_wire::job::{JobWritten, ParseRequest, RegisterRequest, Submission, ValidateRequest, Validation};

use super::{operate::priority, outcome};
use crate::{
    error::{Error, Result},
    reply::Reply,
    request::{Request, offload_in_turn},
};

/// A request up to this size is admitted in less time than it takes to hand it to another thread and back.
const SMALL_BYTES: usize = 16 * 1024;
const PARSE_TIME: std::time::Duration = std::time::Duration::from_secs(20);

/// `?namespace=` wins over the job's own, and the path gives the id of a job that has none.
pub(super) fn judge(request: &Request, mut job: Value) -> Result<Result<Admitted, Refusal>> {
    let fields = job.as_object_mut().ok_or_else(|| Error::invalid("Job must be specified"))?;
    if let Some(namespace) = request.params.text("namespace").filter(|namespace| *namespace != "*") {
        fields.retain(|key, _| !key.eq_ignore_ascii_case("Namespace"));
        fields.insert("Namespace".into(), namespace.into());
    }
    let id = fields.iter().find(|(key, _)| key.eq_ignore_ascii_case("ID")).and_then(|(_, id)| id.as_str());
    let id = id.unwrap_or_default();
    if request.name_agreeing_with(id)? != id {
        fields.retain(|key, _| !key.eq_ignore_ascii_case("ID"));
        fields.insert("ID".into(), request.name().into());
    }
    let outcome = admit(job, &request.settings().admission);
    if let Ok(Admitted { job, .. }) = &outcome {
        request.trail.target(&job.id);
        request.require(request.access.capability(), &job.namespace)?;
    }
    Ok(outcome)
}

/// As Nomad's tools print it.
pub(super) fn warning_text(warnings: &[impl std::fmt::Display]) -> String {
    let heading = match warnings.len() {
        0 => return String::new(),
        1 => "1 warning:\n".to_owned(),
        count => format!("{count} warnings:\n"),
    };
    warnings.iter().fold(heading, |text, warning| format!("{text}\n* {warning}"))
}

pub async fn register(request: Request) -> Result<Reply> {
    let is_small = request.body.len() <= SMALL_BYTES;
    let prepare = move || Ok((registration(&request)?, request));
    let ((command, warnings), request) = if is_small { prepare()? } else { offload_in_turn(prepare).await? };
    let (registered, index) = request.submit(command).await?;
    Reply::written(&JobWritten { warnings, ..outcome(&registered, index) }, index)
}

fn registration(request: &Request) -> Result<(RegisterJob, String)> {
    let (job, mut body) = request.job_and_body::<RegisterRequest>()?;
    let Admitted { job, warnings } = judge(request, job)??;
    request.require_volumes(&job)?;
    let mut warnings: Vec<_> = warnings.iter().map(Problem::to_string).collect();
    let most = request.settings().max_source_bytes;
    if body.submission.take_if(|submission| size(submission) > most).is_some() && most > 0 {
        warnings.push(format!("the job's source is longer than job_max_source_size ({most} bytes), so it is not kept"));
    }
    let command = RegisterJob {
        job,
        submission: body.submission.filter(|submission| !submission.source.is_empty()).map(Into::into),
        enforce_index: body.enforce_index.then_some(body.job_modify_index),
        preserve_counts: body.preserve_counts,
        preserve_resources: body.preserve_resources,
        max_count: request.settings().admission.max_count,
        eval_priority: priority(request, body.eval_priority)?,
    };
    Ok((command, warning_text(&warnings)))
}

fn size(submission: &Submission) -> usize {
    let flags: usize = submission.variable_flags.iter().map(|(name, value)| name.len() + value.len()).sum();
    submission.source.len() + submission.variables.len() + flags
}

/// An invalid job is an answer here, not an error.
pub async fn validate(request: Request) -> Result<Reply> {
    offload_in_turn(move || {
        let mut validation = Validation { driver_config_validated: true, ..Validation::default() };
        match judge(&request, request.job_and_body::<ValidateRequest>()?.0)? {
            Ok(admitted) => validation.warnings = warning_text(&admitted.warnings),
            Err(refusal) => {
                validation.error = refusal.to_string();
                validation.validation_errors = refusal.problems.iter().map(Problem::to_string).collect();
                validation.warnings = warning_text(&refusal.warnings);
            }
        }
        Reply::json(&validation)
    })
    .await
}

/// The text has no way to the server's files or environment.
pub async fn parse(request: Request) -> Result<Reply> {
    offload_in_turn(move || {
        let ParseRequest { job_hcl, variables, canonicalize } = request.body()?;
        if job_hcl.is_empty() {
            return Err(Error::invalid("JobHCL must be specified"));
        }
        let var_files =
            Vec::from_iter((!variables.is_empty()).then(|| VarFile { name: "Variables".into(), text: variables }));
        let deadline = Some(std::time::Instant::now() + PARSE_TIME);
        let parsed = tarpan_jobspec::parse("JobHCL", &job_hcl, &Options { var_files, deadline, ..Options::default() });
        let job = parsed.map_err(|error| Error::invalid(format!("Failed to parse job: {error}")))?.job;
        if canonicalize { Reply::json(&judge(&request, job)??.job) } else { Reply::json(&job) }
    })
    .await
}
