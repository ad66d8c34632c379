//! Writes records into this cluster, or finds out what writing them would do.
//!
//! Invariant: a dry run takes the same decisions as a real one, and sends nothing that writes.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};
use tarpan_client::{Client, Error};
use tarpan_wire::job::Validation;
use tarpan_wire::plan::JobPlan;

use super::difference;
use super::record::{Record, RecordKind};
use super::source::is_acl_off;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RecordStatus {
    Copied,
    Replaced,
    /// A job that was here already, equal but stopped.
    Started,
    /// It is here already, and equal.
    Same,
    /// It is here already, and differs.
    Kept,
    Refused,
}

pub struct RecordOutcome {
    pub status: RecordStatus,
    pub notes: Vec<String>,
}

impl RecordOutcome {
    fn new(status: RecordStatus, notes: impl IntoIterator<Item = String>) -> Self {
        Self { status, notes: notes.into_iter().collect() }
    }

    fn refused(reason: impl Into<String>) -> Self {
        Self::new(RecordStatus::Refused, [reason.into()])
    }

    fn kept(differences: Vec<String>) -> Self {
        let how = differences.into_iter().map(|line| format!("  {line}"));
        Self::new(
            RecordStatus::Kept,
            ["it differs from Nomad's; -overwrite replaces it".to_owned()].into_iter().chain(how),
        )
    }
}

pub struct ImportTarget<'a> {
    client: &'a Client,
    dry_run: bool,
    start: bool,
    overwrite: bool,
    /// Those that are here, or would be by now.
    namespaces: BTreeSet<String>,
    pools: BTreeSet<String>,
}

impl<'a> ImportTarget<'a> {
    pub async fn new(client: &'a Client, dry_run: bool, start: bool, overwrite: bool) -> Result<Self> {
        let namespaces = client.namespaces().read().await?.iter().map(|it| it.name.to_string()).collect();
        let pools = client.pools().read().await?.iter().map(|it| it.name.to_string()).collect();
        Ok(Self { client, dry_run, start, overwrite, namespaces, pools })
    }

    /// Fails only if the cluster does not answer.
    pub async fn import(&mut self, record: &Record) -> Result<RecordOutcome> {
        let client = self.client.in_namespace(record.namespace.as_deref().unwrap_or("default"));
        let outcome = match (&record.namespace, record.kind) {
            (Some(name), _) if !self.namespaces.contains(name) => {
                Ok(RecordOutcome::refused(format!("its namespace {name:?} is not here")))
            }
            (_, RecordKind::Job) => self.import_job(&client, record).await,
            _ => self.import_plain(&client, record).await,
        };
        let outcome = match outcome {
            Ok(outcome) => outcome,
            Err(error) if error.is_transient() => return Err(error.into()),
            Err(error) if is_acl_off(&error) => RecordOutcome::refused("access control is off here; set `acl.enabled`"),
            Err(error) => RecordOutcome::refused(error.to_string()),
        };
        match (outcome.status, record.kind) {
            (RecordStatus::Copied, RecordKind::Namespace) => drop(self.namespaces.insert(record.name.clone())),
            (RecordStatus::Copied, RecordKind::Pool) => drop(self.pools.insert(record.name.clone())),
            _ => {}
        }
        Ok(outcome)
    }

    async fn import_plain(&self, client: &Client, record: &Record) -> Result<RecordOutcome, Error> {
        let existing = client.get(record.path()).find().await?;
        let status = match (&existing, &record.refusal) {
            (None, Some(reason)) => return Ok(RecordOutcome::refused(reason)),
            (Some(_), Some(_)) => {
                return Ok(RecordOutcome::new(RecordStatus::Kept, ["Nomad's cannot be taken as it is".to_owned()]));
            }
            (None, None) => RecordStatus::Copied,
            (Some(existing), None) if record.differences(existing).is_empty() => {
                return Ok(RecordOutcome::new(RecordStatus::Same, []));
            }
            (Some(_), None) if self.overwrite => RecordStatus::Replaced,
            (Some(existing), None) => return Ok(RecordOutcome::kept(difference::capped(record.differences(existing)))),
        };
        if !self.dry_run {
            let seen = existing.and_then(|it| it["ModifyIndex"].as_u64()).unwrap_or_default();
            let write =
                client.put(record.path()).optional("cas", (record.kind == RecordKind::Variable).then_some(seen));
            match write.json(&record.body).send().await {
                // That answer holds the variable's secrets, which must not be printed.
                Err(error) if error.status() == Some(409) && record.kind == RecordKind::Variable => {
                    return Ok(RecordOutcome::refused("it is locked here, or was changed just now"));
                }
                written => drop(written?),
            }
        }
        Ok(RecordOutcome::new(status, record.notes.clone()))
    }

    async fn import_job(&self, client: &Client, record: &Record) -> Result<RecordOutcome, Error> {
        if let Some(reason) = &record.refusal {
            return Ok(RecordOutcome::refused(reason));
        }
        let existing = client.get(record.path()).find().await?;
        let runs_here = existing.as_ref().is_some_and(|job| job["Stop"] == false);
        let starts = self.start && !runs_here && is_wanted(&record.body);
        let mut job = record.body.clone();
        if let Some(fields) = job.as_object_mut() {
            fields.insert("Stop".into(), (!runs_here).into());
            // The target has one region, whatever Nomad's was called.
            fields.remove("Region");
        }

        let validation: Validation =
            client.put("/v1/validate/job").json(&json!({ "Job": job })).answering().read().await?;
        if !validation.error.is_empty() {
            return Ok(RecordOutcome::new(RecordStatus::Refused, validation.validation_errors));
        }
        if let Some(pool) = job["NodePool"].as_str().filter(|pool| !pool.is_empty() && !self.pools.contains(*pool)) {
            return Ok(RecordOutcome::refused(format!("its node pool {pool:?} is not here")));
        }
        let mut status = RecordStatus::Copied;
        if existing.is_some() {
            let plan = client.put(format!("{}/plan", record.path())).json(&json!({ "Job": job, "Diff": true }));
            let plan: JobPlan = plan.answering().read().await?;
            let differences =
                plan.diff.map_or_else(|| vec!["the agent does not say how".into()], |it| difference::of_job(&it));
            status = match differences.is_empty() {
                true if starts => RecordStatus::Started,
                true => return Ok(RecordOutcome::new(RecordStatus::Same, [])),
                false if self.overwrite => RecordStatus::Replaced,
                false => return Ok(RecordOutcome::kept(differences)),
            };
        }
        if !self.dry_run {
            job["Stop"] = (!runs_here && !starts).into();
            let seen = existing.as_ref().and_then(|it| it["JobModifyIndex"].as_u64()).unwrap_or_default();
            let body =
                json!({ "Job": job, "Submission": record.submission, "EnforceIndex": true, "JobModifyIndex": seen });
            client.put("/v1/jobs").json(&body).send().await?;
        }
        let warnings = validation.warnings.lines().filter_map(|line| line.strip_prefix("* ")).map(String::from);
        let start = (starts && status != RecordStatus::Started).then(|| "it starts at once".to_owned());
        Ok(RecordOutcome::new(status, start.into_iter().chain(warnings).chain(record.notes.clone())))
    }
}

/// Nomad would run it. A batch job that has finished is not run a second time.
fn is_wanted(job: &Value) -> bool {
    let is_batch = job["Type"] == "batch" || job["Type"] == "sysbatch";
    job["Stop"] != true && !(is_batch && job["Status"] == "dead")
}
