//! Why a deployment has not succeeded.

use tarpan_model::{
    deployment::{Deployment, DeploymentOutcome, DeploymentStatus},
    job::HealthCheck,
};

use super::{Findings, JobFacts, counted, live_by_group, time_until};

pub(super) fn has_failed(deployment: &Deployment) -> bool {
    deployment.status() == DeploymentStatus::Failed
}

pub(super) fn find(facts: &JobFacts, findings: &mut Findings) {
    let job = &facts.job;
    if let Some(failed) = &facts.reverted {
        let message = format!("{} So the job went back to its last stable version.", failure(failed));
        findings.of_job("reverted", message, "Fix what failed, and run the job again.");
    }
    let Some(deployment) = facts.deployment.as_ref().filter(|it| it.job_revision == job.job_modify_index) else {
        return;
    };
    match deployment.status() {
        DeploymentStatus::Successful | DeploymentStatus::Cancelled => {}
        DeploymentStatus::Failed => {
            let remedy =
                format!("Fix what failed and run the job again, or use `tarpan job revert {} VERSION`.", job.id);
            findings.of_job("deployment-failed", failure(deployment), remedy);
        }
        DeploymentStatus::Paused => {
            let remedy = format!("Resume it with `tarpan deployment resume {}`.", deployment.id.short());
            findings.of_job(
                "deployment-paused",
                format!("The deployment of version {} is paused.", job.version),
                remedy,
            );
        }
        DeploymentStatus::Running => progress(facts, deployment, findings),
    }
}

fn failure(deployment: &Deployment) -> String {
    let cause = match deployment.ending {
        Some(DeploymentOutcome::ProgressDeadline) => "no allocation became healthy within `progress_deadline`",
        Some(DeploymentOutcome::MarkedFailed) => "an operator marked it as failed",
        _ => "allocations were unhealthy",
    };
    format!("The deployment of version {} failed because {cause}.", deployment.job_version)
}

fn progress(facts: &JobFacts, deployment: &Deployment, findings: &mut Findings) {
    let job = &facts.job;
    let live = live_by_group(facts);
    for (name, group) in &deployment.groups {
        let ours = live.get(name).into_iter().flatten().filter(|alloc| alloc.deployment_id == Some(deployment.id));
        let healthy = ours.filter(|alloc| alloc.is_healthy()).count();
        let (wanted, noun) = match group.needs_promotion() {
            true => (group.desired_canaries, "canary allocation"),
            false => (group.desired_total, "allocation"),
        };
        if healthy < wanted as usize {
            let deadline = group.require_progress_by.map(|due| time_until(due, facts.now));
            let deadline = deadline.map(|left| format!(", and fails if no more are within {left}")).unwrap_or_default();
            let message =
                format!("Group {name:?} is deploying: {healthy} of {} healthy{deadline}.", counted(wanted, noun));
            let remedy = match job.group(name).and_then(|group| group.update.as_ref()) {
                Some(update) if update.health_check == HealthCheck::Manual => {
                    format!("Report their health to `PUT /v1/deployment/allocation-health/{}`.", deployment.id)
                }
                Some(update) => format!("Each must run and pass its checks for {}.", update.min_healthy_time),
                None => "Each must run and pass its checks.".into(),
            };
            findings.of_group("deploying", name, message, remedy);
        } else if group.needs_promotion() && !deployment.promotes_itself() {
            let message = format!("The canaries of group {name:?} are healthy and wait to be promoted.");
            findings.of_group(
                "promotion",
                name,
                message,
                format!("Promote them with `tarpan job promote {}`.", job.id),
            );
        }
    }
}
