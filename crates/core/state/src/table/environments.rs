//! Environments by name, and what each takes from its quota.

use std::sync::Arc;

use imbl::OrdMap;
use tarpan_model::{
    alloc::Allocation,
    environment::{Environment, Footprint, Life},
    id::Namespace,
};

use crate::{Snapshot, Table, Topic, Touched};

#[derive(Debug, Clone, Default)]
pub(crate) struct Environments {
    rows: OrdMap<Namespace, Arc<Environment>>,
    usage: OrdMap<Namespace, Footprint>,
}

impl Environments {
    pub(super) fn count_alloc(&mut self, old: Option<&Allocation>, new: Option<&Allocation>) {
        let [was, is] = [old, new].map(|alloc| {
            alloc.filter(|a| a.is_live()).map(|a| Footprint::of(a.reservation.amount)).unwrap_or_default()
        });
        let Some(alloc) = new.or(old).filter(|_| was != is) else { return };
        let namespace = &alloc.job_key.namespace;
        let total = self.usage.get(namespace).copied().unwrap_or_default() + is - was;
        super::set(&mut self.usage, namespace.clone(), (total.allocs > 0).then_some(total));
    }
}

impl Snapshot {
    pub fn environment(&self, name: &str) -> Option<&Arc<Environment>> {
        self.environments.rows.get(name)
    }

    pub fn environments(&self) -> impl DoubleEndedIterator<Item = &Arc<Environment>> {
        self.environments.rows.values()
    }

    /// What the live allocations of an environment hold together.
    pub fn environment_usage(&self, name: &str) -> Footprint {
        self.environments.usage.get(name).copied().unwrap_or_default()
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
        older.environments.rows.diff(&self.environments.rows).map(|item| match item {
            imbl::ordmap::DiffItem::Add(name, _)
            | imbl::ordmap::DiffItem::Remove(name, _)
            | imbl::ordmap::DiffItem::Update { new: (name, _), .. } => name,
        })
    }

    /// Something to compare with later that keeps no other old row alive.
    pub fn environments_only(&self) -> Self {
        let mut only = Self::default();
        only.environments = self.environments.clone();
        only
    }

    pub(crate) fn write_environment(&mut self, name: Namespace, row: Option<Arc<Environment>>, touched: &mut Touched) {
        touched.within(Table::Environments, &name);
        if row.is_none() {
            use Table::{Allocs, Deployments, Evals, Jobs, Services, Variables};
            for table in [Jobs, Evals, Allocs, Deployments, Services, Variables] {
                touched.within(table, &name);
            }
            touched.mark(Topic::Queue(name.clone()));
            touched.mark(Topic::Schedules(name.clone()));
        }
        let limits = |row: &Arc<Environment>| (row.quota, row.max_state_mb, row.suspended);
        let new_limits = row.as_ref().map(limits);
        if super::set(&mut self.environments.rows, name.clone(), row)
            .as_ref()
            .map(limits)
            .is_some_and(|old| Some(old) != new_limits)
        {
            touched.mark(Topic::Capacity);
        }
        self.note_fullness(&name, touched);
    }
}
