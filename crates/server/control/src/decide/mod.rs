//! The leader's decisions. Each takes a snapshot and the time, and does no I/O, so a simulation can run them as they
//! are.

mod attendance;
mod drain;
mod liveness;
mod periodic;
mod queue;
mod recovery;
mod rollout;
mod teardown;

pub use attendance::Attendance;
pub use drain::Drainer;
pub use liveness::{Hearing, Liveness, Patience};
pub use periodic::Launcher;
pub use queue::{Queue, Turn};
pub use recovery::Recoverer;
pub use rollout::RolloutWatcher;
use tarpan_model::time::Timestamp;
use tarpan_state::{
    Snapshot, Topic,
    command::{
        AdvanceTeardown, EndGathering, FailDeployment, FinishDrain, LaunchOnSchedule, NodeSilent, PromoteDeployment,
        SettleJob, SpareNode, Transitions,
    },
};
pub use teardown::Undertaker;

/// How many allocations one decision marks, so that the writer is not held for long. The next one goes on from there.
const MOST_MARKS: usize = 2000;

/// What a decider remembers is a cache: a new one reaches the same end. It is asked again only once the actions of its
/// last decision have been carried out and are in the snapshot.
pub trait Decider: Send + 'static {
    fn decide(&mut self, view: &Snapshot, now: Timestamp) -> Decision;
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Decision {
    /// If there are any, the decider is asked again straight after them.
    pub actions: Vec<Action>,
    /// Otherwise it is asked when one of these changes,
    pub watch: Vec<Topic>,
    /// or at this time.
    pub wake_at: Option<Timestamp>,
}

impl Decision {
    fn watching(topic: Topic) -> Self {
        Self { watch: vec![topic], ..Self::default() }
    }

    fn wake_by(&mut self, time: Timestamp) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// Have the planner deal with those of these evaluations that are still open.
    Evaluate(Vec<Turn>),
    Transitions(Transitions),
    Promote(PromoteDeployment),
    Fail(FailDeployment),
    FinishDrain(FinishDrain),
    Launch(LaunchOnSchedule),
    Silent(NodeSilent),
    Spare(SpareNode),
    Teardown(AdvanceTeardown),
    Settle(SettleJob),
    EndGathering(EndGathering),
}
