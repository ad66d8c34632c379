//! Storing an environment's add-ons, and applying what its modules and hooks decide.
//!
//! Invariant: a release and its jobs change in one command, so no crash leaves a job that nobody owns.

use std::{collections::BTreeMap, sync::Arc};

use tarpan_model::{
    Index,
    addon::{AddonConfig, Bundle, BundleFiles, OwnedJob, Release, Removal},
    cluster::JobHold,
    environment::Hold,
    id::{JobId, JobKey, ModuleName, Namespace},
    job::Job,
    keyring::Sealed,
};

use super::{DeleteResource, DeleteVariable, PutResource, PutVariable, RegisterJob, SetHold, StopJob};
use crate::{AddonChange, Change, Command, Refusal, Txn, refusal::refuse};

/// The name of the worker that runs add-ons, and of its hold on the environment.
pub const ADDON_WORKER: &str = "addons";

/// Stores a bundle that has been checked against the configuration of `config_index`.
#[derive(Debug, Clone)]
pub struct PutBundle {
    pub namespace: Namespace,
    pub files: BundleFiles,
    pub config_index: Index,
}

impl Command for PutBundle {
    type Output = ();
    const CAUSE: &str = "AddonsApplied";
    const BOUNDED: bool = true;

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let Self { namespace, files, config_index } = self;
        txn.require_environment(&namespace)?;
        txn.require_config(&namespace, config_index)?;
        if txn.bundle(&namespace).is_some_and(|old| old.files == files && old.removal == Removal::None) {
            return Ok(());
        }
        let bundle = Bundle { files, removal: Removal::None, files_index: txn.index(), modify_index: txn.index() };
        txn.write(Change::Addon((namespace.clone(), AddonChange::Bundle(Some(Arc::new(bundle))))));
        let hold = Some(Hold { what: "add-on modules".into(), before_jobs: true });
        SetHold { environment: namespace, worker: ADDON_WORKER.into(), hold }.apply(txn)
    }
}

/// Asks for all modules to be deleted, and then the bundle. Asking again changes nothing, but can add force.
#[derive(Debug, Clone)]
pub struct RemoveBundle {
    pub namespace: Namespace,
    pub force: bool,
}

impl Command for RemoveBundle {
    type Output = ();
    const CAUSE: &str = "AddonsRemoved";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let old = txn.bundle(&self.namespace).ok_or_else(|| Refusal::not_found("add-ons"))?;
        let removal = old.removal.max(if self.force { Removal::Forced } else { Removal::Asked });
        if removal != old.removal {
            let bundle = Bundle { removal, modify_index: txn.index(), ..Bundle::clone(old) };
            txn.write(Change::Addon((self.namespace, AddonChange::Bundle(Some(Arc::new(bundle))))));
        }
        Ok(())
    }
}

/// Ends a removal: stops what is left of the releases and deletes the bundle, unless another has been stored since.
#[derive(Debug, Clone)]
pub struct ForgetBundle {
    pub namespace: Namespace,
    pub files_index: Index,
}

impl Command for ForgetBundle {
    type Output = ();
    const CAUSE: &str = "JobDeregistered";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let namespace = self.namespace;
        if txn.bundle(&namespace).is_none_or(|bundle| bundle.files_index != self.files_index) {
            return Ok(());
        }
        for module in txn.releases(&namespace).map(|release| release.module.clone()).collect::<Vec<_>>() {
            Uninstall { namespace: namespace.clone(), module, forget: true }.apply(txn)?;
        }
        txn.write(Change::Addon((namespace.clone(), AddonChange::Bundle(None))));
        SetHold { environment: namespace, worker: ADDON_WORKER.into(), hold: None }.apply(txn)
    }
}

/// Replaces the configuration of `config_index`, which is 0 if there is none. Returns the new index.
#[derive(Debug, Clone)]
pub struct PutAddonConfig {
    pub namespace: Namespace,
    pub sealed: Sealed,
    pub config_index: Index,
    /// The `files_index` of the bundle that it has been checked against; 0 for none.
    pub files_index: Index,
}

impl Command for PutAddonConfig {
    type Output = Index;
    const CAUSE: &str = "AddonsConfigured";
    const BOUNDED: bool = true;

    fn apply(self, txn: &mut Txn<'_>) -> Result<Index, Refusal> {
        match txn.bundle(&self.namespace).map(|bundle| bundle.files_index) {
            // Delete hooks may write while their environment is dying.
            Some(index) if index == self.files_index => {}
            None if self.files_index == 0 => txn.require_environment(&self.namespace)?,
            _ => return Err(Refusal::Stale("the add-ons have changed".into())),
        }
        txn.require_config(&self.namespace, self.config_index)?;
        let config = AddonConfig { sealed: self.sealed, modify_index: txn.index() };
        txn.write(Change::Addon((self.namespace, AddonChange::Config(Some(Arc::new(config))))));
        Ok(txn.index())
    }
}

/// Records that a module's hooks are about to run, so that its delete hooks will, whatever happens in between.
#[derive(Debug, Clone)]
pub struct BeginRelease {
    pub namespace: Namespace,
    pub module: ModuleName,
}

impl Command for BeginRelease {
    type Output = ();
    const CAUSE: &str = "AddonsApplied";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        txn.require_environment(&self.namespace)?;
        if txn.release(&self.namespace, &self.module).is_none() {
            txn.put_release(self.namespace, Release { module: self.module, ..Release::default() });
        }
        Ok(())
    }
}

/// Makes these a module's jobs: registers those that are new, changed, stopped or gone, and stops those that it
/// dropped. Returns the jobs that it registered or stopped.
#[derive(Debug, Clone)]
pub struct Install {
    pub namespace: Namespace,
    pub module: ModuleName,
    /// Each with its checksum.
    pub jobs: Vec<(Job, String)>,
}

impl Command for Install {
    type Output = Vec<JobId>;
    const CAUSE: &str = "JobRegistered";
    const BOUNDED: bool = true;

    fn apply(self, txn: &mut Txn<'_>) -> Result<Vec<JobId>, Refusal> {
        let Self { namespace, module, jobs: rendered } = self;
        txn.require_environment(&namespace)?;
        let old = txn.release(&namespace, &module).cloned().unwrap_or_default();
        let (mut jobs, mut written) = (BTreeMap::new(), Vec::new());
        for (job, checksum) in rendered {
            let id = job.id.clone();
            let owned = OwnedJob { checksum, finishes: job.kind.is_batch() && !job.is_parent(), stopped: job.stop };
            if !old.jobs.contains_key(&id) {
                txn.require_unowned(&job.key())?;
            }
            if old.jobs.get(&id) != Some(&owned) || txn.has_drifted(&namespace, &id, &owned) {
                RegisterJob::new(job).apply(txn)?;
                written.push(id.clone());
            }
            jobs.insert(id, owned);
        }
        for id in old.jobs.keys().filter(|id| !jobs.contains_key(*id)) {
            txn.stop_if_running(JobKey::new(namespace.clone(), id.clone()))?;
            written.push(id.clone());
        }
        txn.put_release(namespace, Release { module, installed: true, jobs });
        Ok(written)
    }
}

/// Stops a module's jobs. Its release stays, empty, unless it is to be forgotten.
#[derive(Debug, Clone)]
pub struct Uninstall {
    pub namespace: Namespace,
    pub module: ModuleName,
    pub forget: bool,
}

impl Command for Uninstall {
    type Output = ();
    const CAUSE: &str = "JobDeregistered";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let Self { namespace, module, forget } = self;
        let Some(old) = txn.release(&namespace, &module).cloned() else { return Ok(()) };
        for id in old.jobs.keys() {
            txn.stop_if_running(JobKey::new(namespace.clone(), id.clone()))?;
        }
        match forget {
            true => txn.write(Change::Addon((namespace, AddonChange::Release(module, None)))),
            false => txn.put_release(namespace, Release { module, ..Release::default() }),
        }
        Ok(())
    }
}

/// One of the writes that a hook asks for.
#[derive(Debug, Clone)]
pub enum HookWrite {
    Config(PutAddonConfig),
    RegisterJob(Box<RegisterJob>),
    PurgeJob(JobKey),
    PutVariable(PutVariable),
    DeleteVariable(DeleteVariable),
    PutResource(PutResource),
    DeleteResource(DeleteResource),
}

/// Makes all of a hook's writes, or none. Returns their index.
#[derive(Debug, Clone)]
pub struct CommitHook(pub Vec<HookWrite>);

impl Command for CommitHook {
    type Output = Index;
    const CAUSE: &str = "JobRegistered";
    const BOUNDED: bool = true;

    fn apply(self, txn: &mut Txn<'_>) -> Result<Index, Refusal> {
        for write in self.0 {
            match write {
                HookWrite::Config(command) => command.apply(txn).map(drop)?,
                HookWrite::RegisterJob(command) => command.apply(txn).map(drop)?,
                HookWrite::PurgeJob(key) => StopJob { key, purge: true, ..StopJob::default() }.apply(txn).map(drop)?,
                HookWrite::PutVariable(command) => command.apply(txn).map(drop)?,
                HookWrite::DeleteVariable(command) => command.apply(txn)?,
                HookWrite::PutResource(command) => command.apply(txn).map(drop)?,
                HookWrite::DeleteResource(command) => command.apply(txn)?,
            }
        }
        Ok(txn.index())
    }
}

impl Txn<'_> {
    fn require_config(&self, namespace: &Namespace, index: Index) -> Result<(), Refusal> {
        match self.addon_config(namespace).map_or(0, |config| config.modify_index) == index {
            true => Ok(()),
            false => Err(Refusal::Stale("the add-ons' configuration has changed".into())),
        }
    }

    /// A module may take a free name, or a stopped job that a module has left behind.
    fn require_unowned(&self, key: &JobKey) -> Result<(), Refusal> {
        if let Some(owner) = self.job_owner(key) {
            refuse!("job {:?} belongs to module {owner}; give one of the two another name", key.id);
        }
        // One that a restored state does not know was installed after it.
        let is_unknown = self.job_entry(key).is_some_and(|entry| entry.hold() == Some(JobHold::Unknown));
        if self.job(key).is_some_and(|job| !(job.stop || is_unknown) || !job.meta.contains_key(Release::META)) {
            refuse!("job {:?} exists and belongs to no module; purge it, or give the module's another name", key.id);
        }
        Ok(())
    }

    fn stop_if_running(&mut self, key: JobKey) -> Result<(), Refusal> {
        if self.job(&key).is_some_and(|job| !job.stop) {
            StopJob { key, ..StopJob::default() }.apply(self)?;
        }
        Ok(())
    }

    fn put_release(&mut self, namespace: Namespace, release: Release) {
        if self.release(&namespace, &release.module).is_none_or(|old| **old != release) {
            self.write(Change::Addon((
                namespace,
                AddonChange::Release(release.module.clone(), Some(Arc::new(release))),
            )));
        }
    }
}
