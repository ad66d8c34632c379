//! What holds for the whole cluster: node pools, the scheduler's configuration and the keys.

use std::sync::Arc;

use imbl::OrdMap;
use tarpan_model::{
    clock::Clock,
    id::{KeyId, PoolName},
    keyring::RootKey,
    pool::NodePool,
    scheduling::SchedulerConfig,
};

use crate::{Change, Snapshot, Table, Topic, Touched};

#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    pools: OrdMap<PoolName, Arc<NodePool>>,
    scheduler: Arc<SchedulerConfig>,
    keys: OrdMap<KeyId, Arc<RootKey>>,
}

impl Settings {
    pub(crate) fn write_pool(&mut self, name: PoolName, row: Option<Arc<NodePool>>, touched: &mut Touched) {
        super::set(&mut self.pools, name, row);
        touched.table(Table::Pools);
    }

    pub(crate) fn write_scheduler(&mut self, row: Arc<SchedulerConfig>, touched: &mut Touched) {
        self.scheduler = row;
        touched.table(Table::Settings);
        // Preemption may have been turned on.
        touched.mark(Topic::Capacity);
    }

    pub(crate) fn write_key(&mut self, row: Arc<RootKey>, touched: &mut Touched) {
        self.keys.insert(row.id, row);
        touched.table(Table::Settings);
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = Change> {
        (self.pools.values().cloned().map(Change::PutPool))
            .chain(self.keys.values().cloned().map(Change::PutKey))
            .chain([Change::PutSchedulerConfig(self.scheduler.clone())])
    }
}

impl Snapshot {
    pub fn pool(&self, name: &str) -> Option<&Arc<NodePool>> {
        self.settings.pools.get(name)
    }

    pub fn pools(&self) -> impl DoubleEndedIterator<Item = &Arc<NodePool>> {
        self.settings.pools.values()
    }

    pub fn scheduler_config(&self) -> &SchedulerConfig {
        &self.settings.scheduler
    }

    pub fn clock(&self) -> &Clock {
        &self.settings.scheduler.clock
    }

    pub fn key(&self, id: KeyId) -> Option<&Arc<RootKey>> {
        self.settings.keys.get(&id)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Arc<RootKey>> {
        self.settings.keys.values()
    }
}
