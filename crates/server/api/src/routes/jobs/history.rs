//! The versions of a job.

use std::sync::Arc;

use tarpan_model::job_record::JobVersion;
use tarpan_state::{
    JobEntry, Snapshot,
    command::{RevertJob, SetJobStable, TagVersion, UntagVersion},
};
use tarpan_wire::job::{RevertRequest, StabilityRequest, Submission, TagRequest, Tagged, Written};

use super::{find, outcome, show};
use crate::{
    error::{Error, Result},
    reply::Reply,
    request::Request,
    streamed_array::StreamedArray,
};

/// A comparison with one large version repeats it for each of the others.
const MAX_DIFFS_BYTES: usize = 64 << 20;

pub fn versions(request: &Request, state: &Snapshot) -> Result<Reply> {
    let (entry, _) = find(request, state)?;
    let diffs = match baseline(request, entry)? {
        _ if !request.params.flag("diffs")? => b"null".into(),
        Some(baseline) => diffs(request, entry.history().map(|version| (baseline, &**version)))?,
        None => diffs(request, entry.history().skip(1).zip(entry.history()).map(|(old, new)| (&**old, &**new)))?,
    };
    let (key, has_diffs) = (request.job_key(), request.params.flag("diffs")?);
    let revisions: Vec<_> = entry.history().map(|version| version.job.job_modify_index).collect();
    let array = StreamedArray::of(request.store()?, state, revisions, move |state, revision| {
        let version = state.job_entry(&key).and_then(|entry| Some(show(entry, entry.revision(*revision)?)));
        // A diff belongs to the version in the same position, so one that is gone leaves a `null`.
        (has_diffs || version.is_some()).then_some(version)
    });
    Reply::streamed(array.in_object("Versions", "Diffs", &diffs)).map(Reply::repeating_headers)
}

/// As a JSON array, each from the first of a pair to the second.
fn diffs<'a>(request: &Request, pairs: impl Iterator<Item = (&'a JobVersion, &'a JobVersion)>) -> Result<Vec<u8>> {
    let mut json = vec![b'['];
    for (at, (old, new)) in pairs.enumerate() {
        request.ensure_wanted()?;
        if at > 0 {
            json.push(b',');
        }
        serde_json::to_writer(&mut json, &tarpan_admission::diff::between(Some(&old.job), &new.job))?;
        if json.len() > MAX_DIFFS_BYTES {
            return Err(Error::invalid(format!("the diffs are larger than {} MiB together", MAX_DIFFS_BYTES >> 20)));
        }
    }
    json.push(b']');
    Ok(json)
}

/// The version that all others are to be compared with.
fn baseline<'a>(request: &Request, entry: &'a JobEntry) -> Result<Option<&'a JobVersion>> {
    let found = match (request.params.parsed("diff_version")?, request.params.text("diff_tag")) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => return Err(Error::invalid("give diff_version or diff_tag, not both")),
        (Some(number), None) => entry.version(number).ok_or_else(|| Error::not_found(&format!("version {number}"))),
        (None, Some(name)) => tagged(entry, name),
    };
    found.map(|version| Some(&**version))
}

fn tagged<'a>(entry: &'a JobEntry, name: &str) -> Result<&'a Arc<JobVersion>> {
    let found = entry.history().find(|version| version.tag.as_ref().is_some_and(|tag| tag.name == name));
    found.ok_or_else(|| Error::not_found(&format!("tag {name:?}")))
}

pub fn submission(request: &Request, state: &Snapshot) -> Result<Reply> {
    let (entry, current) = find(request, state)?;
    let version = entry.version(request.params.parsed("version")?.unwrap_or(current.job.version));
    let submission = version.and_then(|version| Some(Submission::new(version.submission.as_ref()?, &version.job)));
    Reply::json(&submission.ok_or_else(|| Error::not_found("job source"))?)
}

pub async fn revert(request: Request) -> Result<Reply> {
    let RevertRequest { job_id, job_version, tagged_version, enforce_prior_version } = request.body()?;
    request.name_agreeing_with(&job_id)?;
    let job_version = match tagged_version {
        Some(_) if job_version != 0 => return Err(Error::invalid("give JobVersion or TaggedVersion, not both")),
        Some(name) => tagged(find(&request, &*request.snapshot()?)?.0, &name)?.job.version,
        None => job_version,
    };
    if let Some(old) = request.snapshot()?.job_entry(&request.job_key()).and_then(|entry| entry.version(job_version)) {
        request.require_volumes(&old.job)?;
        super::operate::require_count(&request, &old.job)?;
    }
    let revert = RevertJob {
        key: request.job_key(),
        version: job_version,
        enforce_prior_version,
        submitted_by: request.accessor(),
    };
    let (registered, index) = request.submit_for_job(revert).await?;
    Reply::written(&outcome(&registered, index), index)
}

pub async fn set_stable(request: Request) -> Result<Reply> {
    let StabilityRequest { job_id, job_version, stable } = request.body()?;
    request.name_agreeing_with(&job_id)?;
    let ((), index) =
        request.submit_for_job(SetJobStable { key: request.job_key(), version: job_version, stable }).await?;
    Reply::written(&Written { index }, index)
}

fn tag_name(request: &Request) -> String {
    request.captures.get(1).cloned().unwrap_or_default()
}

pub async fn tag(request: Request) -> Result<Reply> {
    let TagRequest { version, description } = request.body()?;
    let command = TagVersion { key: request.job_key(), version, name: tag_name(&request), description };
    let (tag, index) = request.submit_for_job(command).await?;
    Reply::written(&Tagged { tag: (&tag).into(), index }, index)
}

pub async fn untag(request: Request) -> Result<Reply> {
    let ((), index) = request.submit_for_job(UntagVersion { key: request.job_key(), name: tag_name(&request) }).await?;
    Reply::written(&Written { index }, index)
}
