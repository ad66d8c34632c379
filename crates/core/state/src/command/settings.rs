//! Changes to what holds for the whole cluster.

use std::sync::Arc;

use tarpan_model::{
    Index,
    id::{Namespace, PoolName},
    keyring::RootKey,
    pool::{CERTIFICATE_TTLS, NodePool},
    scheduling::{SchedulerConfig, ServerHealthLimits},
    time::Nanos,
};

use super::PutEnvironment;
use crate::{Change, Command, Refusal, Txn, refusal::refuse};

/// Gives a new cluster its built-in records. On any other it only stores the leader's limit on state.
#[derive(Debug, Clone)]
pub struct Bootstrap {
    pub scheduler: SchedulerConfig,
}

impl Command for Bootstrap {
    type Output = ();
    const CAUSE: &str = "Bootstrapped";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let state_limit = self.scheduler.state_limit;
        if state_limit != txn.scheduler_config().state_limit {
            let config = SchedulerConfig { state_limit, ..txn.scheduler_config().clone() };
            txn.write(Change::PutSchedulerConfig(Arc::new(config)));
        }
        if txn.environment(Namespace::DEFAULT).is_some() {
            return Ok(());
        }
        for (name, description) in [(PoolName::DEFAULT, "Nodes that name no pool."), (PoolName::ALL, "Every node.")] {
            txn.put_pool(NodePool { name: name.into(), description: description.into(), ..NodePool::default() });
        }
        SetSchedulerConfig { config: self.scheduler, cas: None }.apply(txn)?;
        let description = Some("Default shared namespace".into());
        PutEnvironment { description, ..PutEnvironment::named(Namespace::DEFAULT) }.apply(txn).map(drop)
    }
}

/// Returns false, and changes nothing, if `cas` is not the present `modify_index`.
#[derive(Debug, Clone)]
pub struct SetSchedulerConfig {
    pub config: SchedulerConfig,
    pub cas: Option<Index>,
}

impl Command for SetSchedulerConfig {
    type Output = bool;
    const CAUSE: &str = "SchedulerConfigUpdated";

    fn apply(self, txn: &mut Txn<'_>) -> Result<bool, Refusal> {
        let old = txn.scheduler_config();
        if self.cas.is_some_and(|cas| cas != old.modify_index) {
            return Ok(false);
        }
        let create_index = if old.create_index == 0 { txn.index() } else { old.create_index };
        let (clock, state_limit, server_health) = (old.clock.clone(), old.state_limit, old.server_health);
        let modify_index = txn.index();
        let config = SchedulerConfig { clock, state_limit, server_health, create_index, modify_index, ..self.config };
        txn.write(Change::PutSchedulerConfig(Arc::new(config)));
        Ok(true)
    }
}

/// Keeps a limit that is not given. Returns false, and changes nothing, if `cas` is not the present `modify_index`.
#[derive(Debug, Clone)]
pub struct SetServerHealthLimits {
    pub last_contact: Option<Nanos>,
    pub trailing_entries: Option<u64>,
    pub cas: Option<Index>,
}

impl Command for SetServerHealthLimits {
    type Output = bool;
    const CAUSE: &str = "ServerHealthLimitsUpdated";

    fn apply(self, txn: &mut Txn<'_>) -> Result<bool, Refusal> {
        let old = txn.server_health_limits();
        if self.cas.is_some_and(|cas| cas != old.modify_index) {
            return Ok(false);
        }
        let server_health = ServerHealthLimits {
            last_contact: self.last_contact.unwrap_or(old.last_contact),
            trailing_entries: self.trailing_entries.unwrap_or(old.trailing_entries),
            modify_index: txn.index(),
        };
        let row = SchedulerConfig { server_health, ..txn.scheduler_config().clone() };
        txn.write(Change::PutSchedulerConfig(Arc::new(row)));
        Ok(true)
    }
}

/// Adds a key, or replaces one with the same key wrapped differently.
#[derive(Debug, Clone)]
pub struct PutKey(pub RootKey);

impl Command for PutKey {
    type Output = ();
    const CAUSE: &str = "KeyUpserted";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let (create_index, create_time) =
            txn.key(self.0.id).map_or((txn.index(), txn.now), |old| (old.create_index, old.create_time));
        txn.write(Change::PutKey(Arc::new(RootKey { create_index, create_time, ..self.0 })));
        Ok(())
    }
}

#[derive(Debug, Clone)]
pub struct PutPool(pub NodePool);

impl Command for PutPool {
    type Output = ();
    const CAUSE: &str = "NodePoolUpserted";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        check_pool_name(&self.0.name)?;
        refuse_built_in(&self.0.name)?;
        if let Some(ttl) = self.0.certificate_ttl.filter(|ttl| !CERTIFICATE_TTLS.contains(ttl)) {
            refuse!(
                "NodeIdentityTTL is {ttl}, and must be from {} to {}",
                CERTIFICATE_TTLS.start(),
                CERTIFICATE_TTLS.end()
            );
        }
        txn.put_pool(self.0);
        Ok(())
    }
}

#[derive(Debug, Clone)]
pub struct DeletePool(pub PoolName);

impl Command for DeletePool {
    type Output = ();
    const CAUSE: &str = "NodePoolDeleted";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let name = self.0;
        txn.pool(&name).ok_or_else(|| Refusal::not_found("node pool"))?;
        refuse_built_in(&name)?;
        if let Some(node) = txn.nodes().find(|node| node.info.pool == name) {
            refuse!("node pool {name:?} has nodes, such as {:?}", node.info.name);
        }
        let active = |status| status != tarpan_model::job_record::JobStatus::Dead;
        if let Some((job, _)) = txn.all_jobs().find(|(job, entry)| job.node_pool == name && active(entry.status())) {
            refuse!("node pool {name:?} has non-terminal jobs, such as {}", job.key());
        }
        txn.write(Change::DeletePool(name));
        Ok(())
    }
}

fn refuse_built_in(name: &PoolName) -> Result<(), Refusal> {
    if *name == PoolName::DEFAULT || *name == PoolName::ALL {
        refuse!("node pool {name:?} is built in and cannot be changed or deleted");
    }
    Ok(())
}

pub(super) fn check_pool_name(name: &str) -> Result<(), Refusal> {
    if !(1..=128).contains(&name.len()) || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b)) {
        refuse!("invalid node pool name {name:?}: use 1 to 128 letters, digits, hyphens and underscores");
    }
    Ok(())
}

impl Txn<'_> {
    pub(super) fn put_pool(&mut self, pool: NodePool) {
        let create_index = self.pool(&pool.name).map_or(self.index(), |old| old.create_index);
        self.write(Change::PutPool(Arc::new(NodePool { create_index, modify_index: self.index(), ..pool })));
    }
}
