//! Decides whether a job can run, and turns the job as written into the job that is stored.
//!
//! Invariant: the same input gives the same job, and admitting an admitted job changes nothing. Every setting is
//! honoured, refused by name, or warned about. Knows nothing of the cluster's state, so it needs no server.

pub mod diff;
mod job;
mod reader;
mod report;

use serde_json::Value;
use tarpan_model::environment::Environment;
use tarpan_model::id::PoolName;
use tarpan_model::job::Job;
use tarpan_model::validate::{Violation, check_count, validate};

use reader::Reader;
use report::Report;
pub use report::{AdmissionError, Problem, ProblemKind};

/// The text of one job, templates included.
pub const MAX_JOB_BYTES: usize = 8 << 20;

/// What the server's configuration says about jobs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AdmissionSettings {
    /// The server's region. `None`, for checks without a server, accepts any.
    pub region: Option<String>,
    pub default_priority: u32,
    pub max_priority: u32,
    /// The most allocations that a job's groups may ask for together; 0 for no limit.
    pub max_count: u32,
    /// For a job that names no node pool.
    pub default_pool: PoolName,
}

impl Default for AdmissionSettings {
    fn default() -> Self {
        let default_pool = PoolName::DEFAULT.into();
        Self { region: None, default_priority: 50, max_priority: 100, max_count: 50_000, default_pool }
    }
}

impl AdmissionSettings {
    /// For the jobs of one environment, which need not exist.
    pub fn within(&self, environment: Option<&Environment>) -> Self {
        let default_pool = environment.map_or(PoolName::DEFAULT, |it| it.restrictions.pools.default_pool()).into();
        Self { default_pool, ..self.clone() }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Admitted {
    pub job: Job,
    pub warnings: Vec<Problem>,
}

/// Fills in every default of a job in the API's JSON form, or gives every reason why it cannot run.
pub fn admit(written: Value, settings: &AdmissionSettings) -> Result<Admitted, AdmissionError> {
    admit_until(written, settings, || false)
}

/// Like [`admit`], but once `is_cancelled` returns true it reads no further block, and refuses the job.
pub fn admit_until(
    written: Value,
    settings: &AdmissionSettings,
    is_cancelled: impl Fn() -> bool + 'static,
) -> Result<Admitted, AdmissionError> {
    let refusal = |problems| AdmissionError { problems, warnings: Vec::new() };
    if text_size(&written) > MAX_JOB_BYTES {
        return Err(refusal(vec![Problem::invalid("", format!("the job is larger than {} MiB", MAX_JOB_BYTES >> 20))]));
    }
    let written = tarpan_jobspec::normalize(written)
        .map_err(|wrong| refusal(wrong.into_iter().map(|m| Problem::invalid(&m.path, m.message)).collect()))?;
    let report = Report::until(is_cancelled);
    let job = Reader::job(written, &report, |reader| job::read(reader, settings));
    if !report.has_problems() {
        match check_count(&job, settings.max_count).and_then(|()| validate(&job)) {
            Ok(()) => Reader::job(Value::Null, &report, |reader| job::check_names(reader, &job)),
            Err(Violation { at, fault }) => report.add(ProblemKind::Invalid, &at, fault),
        }
    }
    let outcome = report.finish();
    if outcome.problems.is_empty() { Ok(Admitted { job, warnings: outcome.warnings }) } else { Err(outcome) }
}

fn text_size(value: &Value) -> usize {
    match value {
        Value::Null | Value::Bool(_) | Value::Number(_) => 1,
        Value::String(text) => text.len() + 2,
        Value::Array(items) => items.iter().map(text_size).sum(),
        Value::Object(entries) => entries.iter().map(|(key, value)| key.len() + text_size(value)).sum(),
    }
}
