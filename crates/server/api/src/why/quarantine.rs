//! Findings about a job that is in quarantine because it crashed an agent.

use super::{Findings, JobFacts, quoted};

pub(super) fn find(facts: &JobFacts, findings: &mut Findings) {
    let Some((id, quarantine)) = &facts.quarantine else { return };
    let (reason, own_id) = (quoted(&quarantine.reason), &facts.job.id);
    let message = if id == own_id {
        format!("The job is in quarantine, and nothing of it is placed or replaced: {reason}")
    } else {
        format!("Nothing is launched while launch {id:?} is in quarantine: {reason}")
    };
    let remedy = format!("Change the job, or stop {id:?}. To try it again as it is, run `tarpan job eval {id}`.");
    findings.of_job("quarantined", message, remedy);
}
