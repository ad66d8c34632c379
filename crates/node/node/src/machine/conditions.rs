//! The conditions that keep the node from starting tasks: a disk that is not writable, or an unhealthy driver.

use std::collections::BTreeMap;

use tarpan_driver_spec::DriverKind;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum Readiness {
    /// The driver has not answered yet, or its leftover runs are being swept.
    #[default]
    Unknown,
    Ready,
    Down {
        since: Instant,
        why: String,
    },
}

impl Readiness {
    pub fn is_down(&self) -> bool {
        matches!(self, Self::Down { .. })
    }

    /// Returns whether it changed.
    fn set(&mut self, problem: Option<&str>) -> bool {
        let since = if let Self::Down { since, .. } = self { *since } else { Instant::now() };
        let new = problem.map_or(Self::Ready, |why| Self::Down { since, why: why.to_owned() });
        std::mem::replace(self, new) != *self
    }
}

#[derive(Debug, Default)]
pub(crate) struct ConditionSet {
    pub disk: Readiness,
    drivers: BTreeMap<DriverKind, Readiness>,
}

impl ConditionSet {
    pub fn driver(&self, kind: DriverKind) -> &Readiness {
        self.drivers.get(&kind).unwrap_or(&Readiness::Unknown)
    }

    pub fn for_task(&self, kind: DriverKind) -> &Readiness {
        if self.disk.is_down() { &self.disk } else { self.driver(kind) }
    }
}

pub(crate) struct NodeConditions {
    current: watch::Sender<ConditionSet>,
    /// Notified when a write has failed.
    pub(super) disk_recheck: Notify,
    driver_recheck: BTreeMap<DriverKind, Notify>,
}

impl Default for NodeConditions {
    fn default() -> Self {
        let driver_recheck = DriverKind::ALL.iter().map(|kind| (*kind, Notify::new())).collect();
        Self { current: watch::Sender::default(), disk_recheck: Notify::new(), driver_recheck }
    }
}

impl NodeConditions {
    pub fn subscribe(&self) -> watch::Receiver<ConditionSet> {
        self.current.subscribe()
    }

    pub fn is_disk_down(&self) -> bool {
        self.current.borrow().disk.is_down()
    }

    pub fn is_driver_down(&self, kind: DriverKind) -> bool {
        self.current.borrow().driver(kind).is_down()
    }

    pub fn recheck_disk(&self) {
        self.disk_recheck.notify_one();
    }

    /// Triggers a new fingerprint of the driver, and a sweep of the runs that no allocation claims.
    pub fn recheck_driver(&self, kind: DriverKind) {
        self.driver_recheck[&kind].notify_one();
    }

    pub(super) async fn until_driver_recheck(&self, kind: DriverKind) {
        self.driver_recheck[&kind].notified().await;
    }

    pub(super) fn set_disk(&self, problem: Option<&str>) {
        self.current.send_if_modified(|conditions| conditions.disk.set(problem));
    }

    pub(super) fn set_driver(&self, kind: DriverKind, problem: Option<&str>) {
        self.current.send_if_modified(|conditions| conditions.drivers.entry(kind).or_default().set(problem));
    }
}
