//! The leader's decisions. Each takes a snapshot and the time, and does no I/O, so a simulation can run them as they
//! are.
//!
//! A decider may live in any crate: implement [`Decider`], name it in a [`DeciderSpec`], and pass that to
//! [`Control::run_with`](crate::Control::run_with). Those of this crate are listed in [`built_in`].

mod action;
mod deployment;
mod drain;
mod liveness;
mod pause_detector;
mod periodic;
mod recovery;
mod scheduling;
mod spec;
mod teardown;

use std::sync::Arc;

pub use action::{Action, AnyCommand};
pub use deployment::DeploymentDecider;
pub use drain::DrainDecider;
pub use liveness::{Connectivity, HeartbeatTimeouts, Liveness};
pub use pause_detector::PauseDetector;
pub use periodic::PeriodicDecider;
pub use recovery::RecoveryDecider;
pub use scheduling::{QueuedEval, SchedulingDecider};
pub use spec::{DeciderFactory, DeciderSpec};
use tarpan_model::time::Timestamp;
use tarpan_state::{Snapshot, Topic};
pub use teardown::TeardownDecider;
use tokio::sync::Notify;

/// How many allocations one decision marks, so that the writer is not held for long. The next one goes on from there.
const MOST_MARKS: usize = 2000;

/// What a decider remembers is a cache: a new one reaches the same end. It is asked again only once the actions of its
/// last decision have been carried out and are in the snapshot.
pub trait Decider: Send + 'static {
    fn decide(&mut self, view: &Snapshot, now: Timestamp) -> Decision;

    /// For a decider that also reads something outside the state: it is asked again whenever this is notified.
    fn wake_signal(&self) -> Option<Arc<Notify>> {
        None
    }
}

/// The deciders that need nothing but the state. That of the nodes' liveness also needs their connections, so the
/// leader adds it.
pub fn built_in() -> Vec<DeciderSpec> {
    vec![
        DeciderSpec::for_cluster("drains", || DrainDecider),
        DeciderSpec::for_cluster("recovery", RecoveryDecider::default),
        DeciderSpec::for_each_environment("scheduling", SchedulingDecider::new),
        DeciderSpec::for_each_environment("deployments", DeploymentDecider::new),
        DeciderSpec::for_each_environment("periodic", PeriodicDecider::new),
        DeciderSpec::for_each_environment("teardown", TeardownDecider::new),
    ]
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
    pub fn watching(topic: Topic) -> Self {
        Self { watch: vec![topic], ..Self::default() }
    }

    /// Keeps the earliest of the times that it is given.
    pub fn wake_by(&mut self, time: Timestamp) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }
}
