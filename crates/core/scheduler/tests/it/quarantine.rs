//! What is still done for a job in quarantine, and what takes it out.

use tarpan_model::{
    alloc::{AllocReport, ClientStatus, Observed},
    eval::EvalStatus,
    id::{EvalId, JobKey},
    job::{Job, JobType, Periodic},
    job_record::JobStatus,
    task_state::TaskState,
    time::Nanos,
};
use tarpan_state::command::{
    CollectJobs, EvaluateJob, LaunchOnSchedule, PutEnvironment, QuarantineJob, RegisterJob, ReportAllocs, Retention,
    ScaleJob, StopJob,
};

use crate::{cluster::Cluster, sketch};

impl Cluster {
    fn crashes_on(&mut self, eval: EvalId) -> Option<JobKey> {
        self.run(QuarantineJob { eval, index: self.state.view.index(), reason: "a crash".into() })
    }

    fn plan_all(&mut self) {
        while let Some(&eval) = self.evals(EvalStatus::Pending).first() {
            let plan = self.plan(eval);
            self.run(plan);
        }
    }

    /// Whether its quarantine is total, if it has one.
    fn quarantine(&self, job: &str) -> Option<bool> {
        self.state.view.quarantine_of(&sketch::key(job)).map(|quarantine| quarantine.is_total)
    }

    fn ask_again(&mut self, job: &str) -> EvalId {
        self.run(EvaluateJob { key: sketch::key(job), force_reschedule: false })
    }
}

fn cluster() -> Cluster {
    let mut cluster = Cluster::new();
    cluster.node("a", "");
    cluster
}

#[test]
fn it_keeps_what_runs_through_scaling_and_is_stopped_by_a_suspension() {
    let mut cluster = cluster();
    cluster.schedule("work", "type=batch count=2");
    let eval = cluster.ask_again("work");
    cluster.crashes_on(eval);
    let group = cluster.live("work")[0].group.clone();
    cluster.run(ScaleJob { key: sketch::key("work"), group, count: Some(3), ..ScaleJob::default() });
    cluster.plan_all();
    assert_eq!((cluster.quarantine("work"), cluster.live("work").len()), (Some(false), 2));
    assert!(cluster.eval(eval).description.ends_with("it is in quarantine: a crash"));

    cluster.run(PutEnvironment { suspended: Some(true), ..PutEnvironment::named("default") });
    cluster.plan_all();
    assert!(cluster.live("work").is_empty());
}

#[test]
fn a_second_crash_makes_it_total_and_an_evaluation_ends_it() {
    let mut cluster = cluster();
    let eval = cluster.register("web", "");
    cluster.crashes_on(eval);
    cluster.crashes_on(eval);
    assert_eq!(cluster.quarantine("web"), Some(true));
    cluster.ask_again("web");
    cluster.plan_all();
    assert_eq!((cluster.quarantine("web"), cluster.live("web").len()), (None, 1));
    assert_eq!(cluster.crashes_on(eval), None, "another server has planned it since");
}

#[test]
fn a_job_that_cannot_be_planned_is_not_collected_as_finished() {
    let mut cluster = cluster();
    let eval = cluster.register("work", "type=batch");
    cluster.crashes_on(eval);
    cluster.plan_all();
    cluster.run(CollectJobs { from: JobKey::default(), retention: Retention::NONE });
    let entry = cluster.state.view.job_entry(&sketch::key("work")).unwrap();
    assert_eq!((entry.status(), entry.failed_eval().map(|eval| eval.id)), (JobStatus::Pending, Some(eval)));
}

#[test]
fn the_end_of_a_purged_job_is_tried_once_more() {
    let mut cluster = cluster();
    cluster.schedule("web", "");
    let eval = cluster.run(StopJob { key: sketch::key("web"), purge: true, ..StopJob::default() }).eval.unwrap();
    cluster.crashes_on(eval);
    let [again] = cluster.evals(EvalStatus::Pending)[..] else { panic!("there is no one further evaluation") };
    cluster.crashes_on(again);
    assert_eq!(cluster.evals(EvalStatus::Pending), []);
}

#[test]
fn a_schedule_stops_once_two_of_its_launches_have_brought_a_node_down() {
    let mut cluster = cluster();
    let periodic = Some(Periodic { enabled: true, ..Periodic::default() });
    let parent = cluster.run(RegisterJob::new(Job { kind: JobType::Batch, periodic, ..sketch::job("tick", "") })).job;
    let mut launch = || {
        cluster.state.now = cluster.state.now + Nanos::minutes(1);
        let (revision, time) = (parent.job_modify_index, cluster.state.now);
        let child = cluster.run(LaunchOnSchedule { key: parent.key(), revision, time })?;
        let plan = cluster.plan(child.eval.unwrap());
        cluster.run(plan);
        let alloc = cluster.live(&child.job.id).remove(0);
        let tasks = vec![TaskState { quarantined: true, ..TaskState::default() }];
        let observed = Observed { status: ClientStatus::Failed, tasks, ..Observed::default() };
        let reports = vec![AllocReport { id: alloc.id, observed, ..AllocReport::default() }];
        cluster.run(ReportAllocs { node: alloc.node_id, reports });
        Some(cluster.quarantine(&child.job.id))
    };
    assert_eq!([launch(), launch(), launch()], [Some(None), Some(Some(false)), None]);
}
