//! Shows what registering a job would do, by doing it to a copy of the state.

use tarpan_admission::{Admitted, Problem, ProblemKind, diff};
use tarpan_model::{cron, job::Job, time::Timestamp};
use tarpan_scheduler::Scheduler;
use tarpan_state::{ScratchState, Snapshot, command::RegisterJob};
use tarpan_wire::{
    Time,
    alloc::AllocStub,
    eval::{Evaluation, Metrics},
    plan::{Annotations, JobPlan, PlanRequest},
};

use super::submit::{admit_job, warning_text};
use crate::{
    Capability,
    error::{Error, Result},
    listing::NamespaceScope,
    reply::Reply,
    request::Request,
    routes::allocs::node_name,
    share::WorkClass,
};

pub(super) fn next_launch(job: &Job, now: Timestamp) -> Option<Timestamp> {
    cron::next_launch(job.periodic.as_ref().filter(|periodic| periodic.enabled)?, now).ok()?
}

pub async fn plan(mut request: Request) -> Result<Reply> {
    request.find_tenant_in_job();
    request.run_in_turn(WorkClass::Check, |request| plan_on_copy(&request, &*request.snapshot()?)).await
}

fn plan_on_copy(request: &Request, state: &Snapshot) -> Result<Reply> {
    let (job, body) = request.job_and_body::<PlanRequest>()?;
    let Admitted { job, mut warnings } = admit_job(request, job)??;
    request.require_volumes(&job)?;
    let scope = NamespaceScope::all(request).with_capability(Capability::ReadJob);
    let (key, now) = (job.key(), Timestamp::now());
    let mut sandbox = ScratchState::over(state.clone(), now, fastrand::u64(..));
    let new = sandbox.run(RegisterJob::new(job))?.job;
    let run = Scheduler::default().dry_run(&sandbox.view, &key, now, &mut sandbox.rng, &|| !request.is_wanted());
    let run = run.map_err(|aborted| Error::invalid(aborted.to_string()))?;
    if run.is_partial {
        let message = "the job is so large that nodes were sought for only its first allocations".to_owned();
        warnings.push(Problem { kind: ProblemKind::Warning, at: String::new(), message });
    }

    let old = state.job(&key).map(|job| &**job);
    let diff = body.diff.then(|| diff::for_plan(old, &new, &run.groups));
    let job_modify_index = old.map_or(0, |job| job.job_modify_index);
    let plan = JobPlan {
        job_modify_index,
        diff,
        annotations: Annotations {
            preempted_allocs: run
                .preempted
                .iter()
                .filter(|alloc| scope.contains(&alloc.job_key.namespace))
                .map(|alloc| AllocStub::new(alloc, node_name(state, alloc)))
                .collect(),
            ..Annotations::of(run.groups)
        },
        failed_tg_allocs: (!run.failed.is_empty()).then(|| Metrics::by_group(&run.failed)),
        waiting_for: run.waiting_for,
        created_evals: run
            .evals
            .iter()
            .map(|eval| Evaluation { create_time: now, modify_time: now, ..eval.into() })
            .collect(),
        next_periodic_launch: next_launch(&new, now).map(Time),
        warnings: warning_text(&warnings),
        index: job_modify_index,
    };
    Reply::written(&plan, state.index())
}
