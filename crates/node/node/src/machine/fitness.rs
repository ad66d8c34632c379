//! What keeps the node from starting tasks now: a disk that takes no writes, or a driver that does not work.

use std::collections::BTreeMap;

use tarpan_model::driver::DriverKind;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum Readiness {
    /// A driver has not answered yet, or what it has of earlier runs is being cleared away.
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

    /// True if that is news.
    fn set(&mut self, trouble: Option<&str>) -> bool {
        let since = if let Self::Down { since, .. } = self { *since } else { Instant::now() };
        let new = trouble.map_or(Self::Ready, |why| Self::Down { since, why: why.to_owned() });
        std::mem::replace(self, new) != *self
    }
}

#[derive(Debug, Default)]
pub(crate) struct Conditions {
    pub disk: Readiness,
    drivers: BTreeMap<DriverKind, Readiness>,
}

impl Conditions {
    pub fn driver(&self, kind: DriverKind) -> &Readiness {
        self.drivers.get(&kind).unwrap_or(&Readiness::Unknown)
    }

    pub fn for_task(&self, kind: DriverKind) -> &Readiness {
        if self.disk.is_down() { &self.disk } else { self.driver(kind) }
    }
}

pub(crate) struct Fitness {
    pub conditions: watch::Sender<Conditions>,
    /// A write has failed.
    pub(super) disk_suspect: Notify,
    driver_suspect: BTreeMap<DriverKind, Notify>,
}

impl Default for Fitness {
    fn default() -> Self {
        let driver_suspect = DriverKind::ALL.iter().map(|kind| (*kind, Notify::new())).collect();
        Self { conditions: watch::Sender::default(), disk_suspect: Notify::new(), driver_suspect }
    }
}

impl Fitness {
    pub fn is_disk_down(&self) -> bool {
        self.conditions.borrow().disk.is_down()
    }

    pub fn is_driver_down(&self, kind: DriverKind) -> bool {
        self.conditions.borrow().driver(kind).is_down()
    }

    pub fn suspect_disk(&self) {
        self.disk_suspect.notify_one();
    }

    /// Has the driver looked at again, and the runs removed that it still has and no allocation claims.
    pub fn suspect_driver(&self, kind: DriverKind) {
        self.driver_suspect[&kind].notify_one();
    }

    pub(super) async fn driver_suspected(&self, kind: DriverKind) {
        self.driver_suspect[&kind].notified().await;
    }

    pub(super) fn set_disk(&self, trouble: Option<&str>) {
        self.conditions.send_if_modified(|conditions| conditions.disk.set(trouble));
    }

    pub(super) fn set_driver(&self, kind: DriverKind, trouble: Option<&str>) {
        self.conditions.send_if_modified(|conditions| conditions.drivers.entry(kind).or_default().set(trouble));
    }
}
