//! Environments by name, and what each takes from its quota.

use std::sync::Arc;

use imbl::OrdMap;
use tarpan_model::{
    alloc::Allocation,
    environment::{Environment, Life, QuotaAmount},
    id::Namespace,
};

use super::{Events, RowOwner, TableSpec};
use crate::{Snapshot, Table, Topic, Touched, weight};

#[derive(Debug, Clone, Default)]
pub(crate) struct Environments {
    rows: OrdMap<Namespace, Arc<Environment>>,
    usage: OrdMap<Namespace, QuotaAmount>,
}

impl TableSpec for Environments {
    type Key = Namespace;
    type Row = Arc<Environment>;

    const OWNER: RowOwner<Self> = RowOwner::EnvironmentRecord { name: |name| name };
    const EVENTS: Events<Self> = Events::None;

    fn key(row: &Self::Row) -> Self::Key {
        row.name.clone()
    }

    fn rows(view: &Snapshot) -> impl Iterator<Item = Self::Row> {
        view.environments().cloned()
    }

    fn weight(row: &Self::Row) -> u64 {
        weight::of_row(row)
    }

    fn write(view: &mut Snapshot, name: Self::Key, row: Option<Self::Row>, touched: &mut Touched) {
        touched.within(Table::Environments, &name);
        if row.is_none() {
            for table in super::environment_topics() {
                touched.within(table, &name);
            }
            touched.mark(Topic::Queue(name.clone()));
            touched.mark(Topic::Schedules(name.clone()));
        }
        let limits = |row: &Arc<Environment>| (row.quota, row.max_state_mb, row.suspended);
        let new_limits = row.as_ref().map(limits);
        if super::set(&mut view.tables.environments.rows, name.clone(), row)
            .as_ref()
            .map(limits)
            .is_some_and(|old| Some(old) != new_limits)
        {
            touched.mark(Topic::Capacity);
        }
        view.note_fullness(&name, touched);
    }
}

impl Environments {
    pub(super) fn count_alloc(&mut self, old: Option<&Allocation>, new: Option<&Allocation>) {
        let [was, is] = [old, new].map(|alloc| {
            alloc.filter(|a| a.is_live()).map(|a| QuotaAmount::of(a.reservation.amount)).unwrap_or_default()
        });
        let Some(alloc) = new.or(old).filter(|_| was != is) else { return };
        let namespace = &alloc.job_key.namespace;
        let total = self.usage.get(namespace).copied().unwrap_or_default() + is - was;
        super::set(&mut self.usage, namespace.clone(), (total.allocs > 0).then_some(total));
    }
}

impl Snapshot {
    pub fn environment(&self, name: &str) -> Option<&Arc<Environment>> {
        self.tables.environments.rows.get(name)
    }

    pub fn environments(&self) -> impl DoubleEndedIterator<Item = &Arc<Environment>> {
        self.tables.environments.rows.values()
    }

    /// What the live allocations of an environment hold together.
    pub fn environment_usage(&self, name: &str) -> QuotaAmount {
        self.tables.environments.usage.get(name).copied().unwrap_or_default()
    }

    /// Its allocations are to be stopped and no new ones placed, though its jobs are not stopped.
    pub fn is_suspended(&self, name: &str) -> bool {
        self.environment(name).is_some_and(|environment| environment.suspended)
    }

    /// It is alive and not suspended, so its periodic jobs launch.
    pub fn is_active(&self, name: &str) -> bool {
        self.environment(name).is_some_and(|environment| environment.life == Life::Alive && !environment.suspended)
    }

    /// The environments that were created, changed or removed since `older`, at a cost in proportion to them.
    pub fn environments_changed_since<'a>(&'a self, older: &'a Self) -> impl Iterator<Item = &'a Namespace> {
        older.tables.environments.rows.diff(&self.tables.environments.rows).map(|item| match item {
            imbl::ordmap::DiffItem::Add(name, _)
            | imbl::ordmap::DiffItem::Remove(name, _)
            | imbl::ordmap::DiffItem::Update { new: (name, _), .. } => name,
        })
    }

    /// Something to compare with later that keeps no other old row alive.
    pub fn environments_only(&self) -> Self {
        let mut only = Self::default();
        only.tables.environments = self.tables.environments.clone();
        only
    }
}
