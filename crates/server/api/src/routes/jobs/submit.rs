//! Takes in a job as its author wrote it.

use serde_json::Value;
use tarpan_admission::{AdmissionError, Admitted, Problem, ProblemKind, admit_until};
use tarpan_jobspec::{Options, VarFile};
use tarpan_model::{id::Namespace, job::Job};
use tarpan_state::{Snapshot, command::RegisterJob};
use tarpan_wire::job::{JobWritten, ParseRequest, RegisterRequest, Submission, ValidateRequest, Validation};

use super::{operate::priority, outcome};
use crate::{
    error::{Error, Result},
    reply::Reply,
    request::{QUICK_BYTES, Request},
    share::WorkClass,
};

/// The most JSON values in a job that is admitted inline.
const QUICK_VALUES: usize = 500;
/// The fields whose text is compiled or searched through, as a pattern, a schedule or a template.
const COSTLY_FIELDS: [&str; 4] = ["Constraints", "Affinities", "Periodic", "Templates"];
const PARSE_TIME: std::time::Duration = std::time::Duration::from_secs(20);

/// `?namespace=` wins over the job's own, and the path gives the id of a job that has none.
pub(super) fn admit_job(request: &Request, mut job: Value) -> Result<Result<Admitted, AdmissionError>> {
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
    let namespace = fields.iter().find(|(key, _)| key.eq_ignore_ascii_case("Namespace"));
    let namespace = namespace.and_then(|(_, name)| name.as_str()).filter(|name| !name.is_empty());
    // A client agent has no state, and only parses.
    let state = request.snapshot().ok();
    let environment = state.as_ref().and_then(|state| state.environment(namespace.unwrap_or(Namespace::DEFAULT)));
    let context = request.settings().admission.within(environment.map(AsRef::as_ref));
    let abandoned = request.abandoned.clone();
    let mut outcome = admit_until(job, &context, move || abandoned.is_cancelled());
    request.ensure_wanted()?;
    if let Ok(Admitted { job, warnings }) = &mut outcome {
        request.audit.set_target(&job.id);
        request.require(request.access.capability(), &job.namespace)?;
        warnings.extend(state.and_then(|state| unused_memory_max(job, &state)));
    }
    Ok(outcome)
}

fn unused_memory_max(job: &Job, state: &Snapshot) -> Option<Problem> {
    if state.scheduler_config().oversubscribes(state.pool(&job.node_pool).map(AsRef::as_ref)) {
        return None;
    }
    let task = job.task_groups.iter().flat_map(|group| &group.tasks).find(|task| task.resources.memory_max_mb != 0)?;
    let message = format!("memory oversubscription is off, so memory_max has no effect, as in task {:?}", task.name);
    Some(Problem { kind: ProblemKind::Warning, at: String::new(), message })
}

/// As Nomad's tools print it.
pub(super) fn warning_text(warnings: &[impl std::fmt::Display]) -> String {
    let heading = match warnings.len() {
        0 => return String::new(),
        1 => "1 warning:\n".to_owned(),
        count => format!("{count} warnings:\n"),
    };
    warnings.iter().fold(heading, |text, warning| text + &format!("\n* {warning}"))
}

/// Whether admitting it takes less time than handing it to another thread and back: it has few values, and no text that
/// is expanded or compiled.
fn is_cheap_to_admit(job: &Value) -> bool {
    let is_costly = |(key, value): (&String, &Value)| {
        COSTLY_FIELDS.iter().any(|name| name.eq_ignore_ascii_case(key))
            && !(value.is_null() || value.as_array().is_some_and(Vec::is_empty))
    };
    let mut waiting = vec![job];
    for _ in 0..QUICK_VALUES {
        match waiting.pop() {
            None => return true,
            Some(Value::String(text)) if text.contains("${") => return false,
            Some(Value::Object(fields)) if fields.iter().any(is_costly) => return false,
            Some(Value::Object(fields)) => waiting.extend(fields.values()),
            Some(Value::Array(items)) => waiting.extend(items),
            Some(_) => {}
        }
    }
    false
}

pub async fn register(mut request: Request) -> Result<Reply> {
    let small = (request.body.len() <= QUICK_BYTES).then(|| request.job_and_body()).transpose()?;
    let ((command, warnings), request) = match small.filter(|(job, _)| is_cheap_to_admit(job)) {
        Some(read) => (registration(&request, read)?, request),
        None => {
            request.find_tenant_in_job();
            let prepare = |request: Request| Ok((registration(&request, request.job_and_body()?)?, request));
            request.run_in_turn(WorkClass::Write, prepare).await?
        }
    };
    let (registered, index) = request.submit(command).await?;
    Reply::written(&JobWritten { warnings, ..outcome(&registered, index) }, index)
}

fn registration(request: &Request, (job, mut body): (Value, RegisterRequest)) -> Result<(RegisterJob, String)> {
    let Admitted { job, warnings } = admit_job(request, job)??;
    request.require_volumes(&job)?;
    let mut warnings: Vec<_> = warnings.iter().map(Problem::to_string).collect();
    let most = request.settings().max_source_bytes;
    if body.submission.take_if(|submission| size(submission) > most).is_some() && most > 0 {
        warnings.push(format!("the job's source is longer than job_max_source_size ({most} bytes), so it is not kept"));
    }
    let command = RegisterJob {
        job,
        submission: body.submission.filter(|submission| !submission.source.is_empty()).map(Into::into),
        submitted_by: request.accessor(),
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
pub async fn validate(mut request: Request) -> Result<Reply> {
    request.find_tenant_in_job();
    request
        .run_in_turn(WorkClass::Check, |request| {
            let mut validation = Validation { driver_config_validated: true, ..Validation::default() };
            match admit_job(&request, request.job_and_body::<ValidateRequest>()?.0)? {
                Ok(Admitted { job, warnings }) => {
                    validation.warnings = warning_text(&warnings);
                    let state = request.snapshot()?;
                    if let Some(Err(why)) = state.environment(&job.namespace).map(|it| it.restrictions.check(&job)) {
                        (validation.error, validation.validation_errors) = (why.to_string(), vec![why.to_string()]);
                    }
                }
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

/// The job file cannot read the server's files or environment.
pub async fn parse(request: Request) -> Result<Reply> {
    request
        .run_in_turn(WorkClass::Check, |request| {
            let ParseRequest { job_hcl, variables, canonicalize } = request.body()?;
            if job_hcl.is_empty() {
                return Err(Error::invalid("JobHCL must be specified"));
            }
            let var_files =
                Vec::from_iter((!variables.is_empty()).then(|| VarFile { name: "Variables".into(), text: variables }));
            let deadline = Some(std::time::Instant::now() + PARSE_TIME);
            let options = Options { var_files, deadline, is_cancelled: &|| !request.is_wanted(), ..Options::default() };
            let parsed = tarpan_jobspec::parse("JobHCL", &job_hcl, &options);
            let job = parsed.map_err(|error| Error::invalid(format!("Failed to parse job: {error}")))?.job;
            if canonicalize { Reply::json(&admit_job(&request, job)??.job) } else { Reply::json(&job) }
        })
        .await
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::is_cheap_to_admit;

    #[test]
    fn only_a_job_that_cannot_be_slow_is_admitted_inline() {
        let in_task = |task| json!({"ID": "a", "TaskGroups": [{"Tasks": [task]}]});
        assert!(is_cheap_to_admit(&in_task(
            json!({"Config": {"command": "$x"}, "Constraints": null, "Templates": []})
        )));
        for task in [json!({"constraints": [{}]}), json!({"Env": {"a": "${b}"}}), json!(vec![json!({}); 500])] {
            assert!(!is_cheap_to_admit(&in_task(task)));
        }
    }
}
