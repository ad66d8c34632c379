//! A state with a scheduler, and nothing that acts by itself.

use std::sync::Arc;

use tarpan_model::{
    alloc::Allocation,
    eval::{EvalStatus, Evaluation},
    id::{EvalId, NodeId},
    time::Timestamp,
};
use tarpan_scheduler::Scheduler;
use tarpan_state::{
    Command, Plan, ScratchState,
    command::{RegisterJob, RegisterNode},
};

use crate::sketch;

pub struct Cluster {
    pub state: ScratchState,
    scheduler: Scheduler,
}

impl Cluster {
    pub fn new() -> Self {
        Self { state: ScratchState::new(Timestamp::from_unix_seconds(1), 0), scheduler: Scheduler::default() }
    }

    #[track_caller]
    pub fn run<C: Command>(&mut self, command: C) -> C::Output {
        self.state.run(command).unwrap()
    }

    pub fn node(&mut self, name: &str, words: &str) -> NodeId {
        let info = Arc::new(sketch::node(name, words));
        self.run(RegisterNode { info: info.clone(), secret_digest: Default::default() });
        info.id
    }

    pub fn register(&mut self, name: &str, words: &str) -> EvalId {
        self.run(RegisterJob::new(sketch::job(name, words))).eval.unwrap()
    }

    pub fn plan(&mut self, eval: EvalId) -> Plan {
        let ScratchState { view, now, rng, .. } = &mut self.state;
        self.scheduler.plan(view, view.eval(eval).unwrap(), *now, rng)
    }

    /// Registers a job and applies its first plan.
    pub fn schedule(&mut self, name: &str, words: &str) -> EvalId {
        let eval = self.register(name, words);
        let plan = self.plan(eval);
        self.run(plan);
        eval
    }

    pub fn eval(&self, id: EvalId) -> &Evaluation {
        self.state.view.eval(id).unwrap()
    }

    pub fn evals(&self, status: EvalStatus) -> Vec<EvalId> {
        self.state.view.evals().filter(|eval| eval.status == status).map(|eval| eval.id).collect()
    }

    pub fn live(&self, job: &str) -> Vec<Arc<Allocation>> {
        self.state.view.allocs_of(&sketch::key(job)).filter(|alloc| alloc.is_live()).cloned().collect()
    }
}
