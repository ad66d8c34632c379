//! The scheduler's configuration, which also holds the clock and the default size limit.

use std::sync::Arc;

use tarpan_model::{
    clock::Clock,
    scheduling::{SchedulerConfig, ServerHealthLimits},
};

use super::{Events, RowOwner, TableSpec};
use crate::{Snapshot, Table, Topic, Touched, weight};

#[derive(Debug, Clone, Default)]
pub(crate) struct SchedulerConfigTable(Arc<SchedulerConfig>);

impl TableSpec for SchedulerConfigTable {
    type Key = ();
    type Row = Arc<SchedulerConfig>;

    const OWNER: RowOwner<Self> = RowOwner::Cluster;
    const EVENTS: Events<Self> = Events::None;

    fn key(_: &Self::Row) {}

    fn rows(view: &Snapshot) -> impl Iterator<Item = Self::Row> {
        std::iter::once(view.tables.scheduler_config.0.clone())
    }

    fn weight(row: &Self::Row) -> u64 {
        weight::of_row(row)
    }

    fn write(view: &mut Snapshot, (): Self::Key, row: Option<Self::Row>, touched: &mut Touched) {
        let old = std::mem::replace(&mut view.tables.scheduler_config.0, row.unwrap_or_default());
        touched.table(Table::Settings);
        // Preemption may have been turned on.
        touched.mark(Topic::Capacity);
        if old.state_limit != view.scheduler_config().state_limit {
            view.note_all_fullness(touched);
        }
    }
}

impl Snapshot {
    pub fn scheduler_config(&self) -> &SchedulerConfig {
        &self.tables.scheduler_config.0
    }

    /// Until they are set, they are as old as the cluster.
    pub fn server_health_limits(&self) -> ServerHealthLimits {
        let SchedulerConfig { server_health, create_index, .. } = *self.scheduler_config();
        ServerHealthLimits { modify_index: server_health.modify_index.max(create_index), ..server_health }
    }

    pub fn clock(&self) -> &Clock {
        &self.tables.scheduler_config.0.clock
    }
}
