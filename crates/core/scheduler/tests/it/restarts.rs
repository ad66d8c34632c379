//! A deployment and the restarts that templates cause share `max_parallel`.

use tarpan_model::{
    alloc::{AllocReport, ClientStatus, HealthVerdict, Observed},
    eval::EvalStatus,
    restart::{RestartPhase, RestartReport},
};
use tarpan_state::command::{EvalRequest, ReportAllocs, Transitions};

use crate::{cluster::Cluster, sketch};

impl Cluster {
    /// The allocation of `web` with this index says that it runs and has been healthy.
    fn report(&mut self, index: u32, phase: Option<RestartPhase>) {
        let alloc = self.live("web").into_iter().find(|alloc| alloc.index == index).unwrap();
        let restart = phase.map(|phase| Box::new(RestartReport { phase, ..RestartReport::default() }));
        let report = AllocReport {
            id: alloc.id,
            observed: Observed { status: ClientStatus::Running, restart, ..Observed::default() },
            health: Some(HealthVerdict { healthy: true, time: self.state.now }),
            deployment_id: alloc.deployment_id,
        };
        self.run(ReportAllocs { node: alloc.node_id, reports: vec![report] });
    }

    fn run_pending_evals(&mut self) {
        while let Some(eval) = self.evals(EvalStatus::Pending).first() {
            let plan = self.plan(*eval);
            self.run(plan);
        }
    }

    /// As the deployment watcher does after a verdict.
    fn evaluate(&mut self) {
        let mut request = Transitions::default();
        request.evaluate(EvalRequest { job: sketch::key("web"), ..EvalRequest::default() });
        self.run(request);
        self.run_pending_evals();
    }

    /// How many allocations have the new version, and how many have a turn to restart.
    fn updated_and_restarting(&self) -> (usize, usize) {
        let live = self.live("web");
        (live.iter().filter(|it| it.job.version == 1).count(), live.iter().filter(|it| it.has_restart_turn()).count())
    }

    /// The index of an updated allocation that has no verdict yet.
    fn starting(&self) -> u32 {
        self.live("web").iter().find(|alloc| alloc.health.is_none()).unwrap().index
    }
}

#[test]
fn a_deployment_and_restarts_of_updated_allocations_alternate() {
    let mut cluster = Cluster::new();
    cluster.node("a", "");
    cluster.schedule("web", "count=4 max_parallel=1");
    (0..4).for_each(|index| cluster.report(index, None));
    cluster.evaluate();
    cluster.schedule("web", "count=4 max_parallel=1 image=2");
    let first = cluster.starting();
    cluster.report(first, None);
    cluster.evaluate();
    let second = cluster.starting();
    cluster.report(second, None);

    cluster.report(first, Some(RestartPhase::Waiting));
    cluster.report(second, Some(RestartPhase::Waiting));
    cluster.evaluate();
    assert_eq!(cluster.updated_and_restarting(), (2, 1));

    // The end of the turn wakes the deployment, which goes ahead of the next restart.
    cluster.report(first, None);
    cluster.run_pending_evals();
    assert_eq!(cluster.updated_and_restarting(), (3, 0));
    cluster.report(cluster.starting(), None);
    cluster.evaluate();
    assert_eq!(cluster.updated_and_restarting(), (3, 1));

    cluster.report(second, Some(RestartPhase::Failed));
    cluster.evaluate();
    assert_eq!(cluster.updated_and_restarting(), (3, 0));
    cluster.report(second, None);
    cluster.run_pending_evals();
    assert_eq!(cluster.updated_and_restarting(), (4, 0));
}

#[test]
fn the_reports_of_a_large_job_leave_its_turns_to_one_plan() {
    let mut cluster = Cluster::new();
    cluster.node("a", "cpu=9000000 mem=9000000 disk=9000000");
    cluster.schedule("web", "count=501 max_parallel=2");
    let report = |alloc: &std::sync::Arc<tarpan_model::alloc::Allocation>| AllocReport {
        id: alloc.id,
        observed: Observed { status: ClientStatus::Running, ..Observed::default() },
        health: Some(HealthVerdict { healthy: true, time: cluster.state.now }),
        deployment_id: alloc.deployment_id,
    };
    let live = cluster.live("web");
    let reports = live.iter().map(report).collect();
    cluster.run(ReportAllocs { node: live[0].node_id, reports });
    cluster.evaluate();

    (0..3).for_each(|index| cluster.report(index, Some(RestartPhase::Waiting)));
    assert_eq!((cluster.updated_and_restarting().1, cluster.evals(EvalStatus::Pending).len()), (0, 1));
    cluster.run_pending_evals();
    assert_eq!(cluster.updated_and_restarting().1, 2);
    (0..2).for_each(|index| cluster.report(index, None));
    cluster.run_pending_evals();
    assert_eq!(cluster.updated_and_restarting().1, 1);
}
