//! Readies a task and starts it: network, directories, identity, payload, artifacts, templates, driver.
//!
//! Invariant: each step can be repeated, and none waits on a timer or a sync unless the job asks for something slow, or
//! is a batch job.

use std::collections::BTreeSet;

use tarpan_drivers::{DriverError, Started, TaskSpec, lookup_user};
use tarpan_model::driver::DriverKind;
use tarpan_model::job::Task;
use tarpan_model::task_state::TaskEventType::{self, ArtifactDownloadFailed, SetupFailure};

use super::runner::Runner;
use super::{Failure, spec};
use crate::alloc::{Users, lifecycle, named_user};
use crate::env::{self, Env};
use crate::files::{Ownership, slowly};
use crate::templates::{Feeds, Templates};
use crate::{artifact, firewall, machine};

/// A task that has started, with what it was started from.
pub(super) struct Launched {
    pub started: Started,
    pub env: Env,
    pub templates: Option<Box<Templates>>,
    pub api_socket: Option<tokio::net::UnixListener>,
}

impl Runner<'_> {
    /// If it fails or is dropped, the driver's `destroy` removes what was begun.
    pub(super) async fn launch(&self, feeds: &mut Feeds) -> Result<Launched, Failure> {
        let Self { node, cell, number, .. } = *self;
        let network = Box::pin(spec::network(node, &cell.state())).await?;
        let address = network.as_ref().map(|network| network.ip);
        if address != cell.state().progress.address {
            // The network has been made anew after a reboot.
            cell.update(|state| state.progress.address = address);
        }
        let state = cell.state();
        let task = state.plan.task(number);
        // The group's services are offered once a task runs, and by then nothing can fail.
        env::of_group(&node.machine, &state)?;
        let mut env = env::of_task(&node.machine, &state, task)?;
        self.permit(task, &env).await?;
        let (dir, name, secrets_mb) = (cell.dir.clone(), task.name.clone(), task.resources.secrets_mb);
        let users = Users::of(node, cell);
        let readied = cell.disk.run(move || {
            // Directories are not synced, so a power cut can take them and leave the journal.
            if !dir.task(&name).exists() {
                users.make_directories()?;
            }
            dir.ready_task(&name, secrets_mb)
        });
        readied
            .await
            .map_err(|error| Failure::passing(SetupFailure, format!("cannot ready the task's directory: {error}")))?;
        let api_socket = Box::pin(self.open_api_socket(task)).await;
        Box::pin(self.take_over_files(task)).await?;
        Box::pin(self.hand_identity(task, &mut env)).await?;
        if !state.task(number).supplied && (task.dispatch_payload.is_some() || !task.artifacts.is_empty()) {
            self.write_payload(task, &env).await?;
            Box::pin(self.fetch_artifacts(task, &env)).await?;
            cell.update(|state| state.task_mut(number).supplied = true);
        }
        let mut templates = Templates::load(node, cell, number, &env).await?;
        if let Some(templates) = &mut templates {
            Box::pin(templates.render_all(feeds)).await?;
            env = env::extended(env, templates.variables().await?, &state, task)?;
        }

        let mut spec = spec::task(&node.machine.info(), &state, number, &cell.dir, &env)?;
        spec.network = network;
        Box::pin(self.settle_user(task, &mut spec)).await?;
        self.point_at_name_server(&mut spec);
        Box::pin(firewall::publish(node, &state)).await;
        self.record_intent()
            .await
            .map_err(|error| Failure::passing(SetupFailure, format!("cannot save the task's state: {error}")))?;
        let progress = |message| self.note(TaskEventType::Driver, message);
        Ok(Launched { started: self.driver.start(&spec, &progress).await?, env, templates, api_socket })
    }

    /// Moves an allocation that an earlier release started to its environment's user, if all its tasks are stopped.
    /// One that mounts a volume keeps its id, because the volume's files are not the agent's to give away.
    async fn take_over_files(&self, task: &Task) -> Result<(), Failure> {
        let state = self.cell.state();
        let is_busy = state.tasks().any(|(other, record)| other.name != task.name && record.is_running());
        let has_volumes = state.plan.tasks().any(|task| !task.volume_mounts.is_empty());
        if task.driver != DriverKind::Exec || is_busy || has_volumes {
            return Ok(());
        }
        let (users, dir) = (Users::of(self.node, self.cell), self.cell.dir.clone());
        if self.cell.disk.run(move || Ok(users.has_taken_over())).await.unwrap_or(false) {
            return Ok(());
        }
        let users = Users::of(self.node, self.cell);
        let taken = slowly(move || users.take_over(&dir)).await;
        taken.map_err(|error| Failure::passing(SetupFailure, format!("cannot give the task its files: {error}")))
    }

    /// Tells the driver whom the task runs as and what it may not see, and lets that user into its directories.
    async fn settle_user(&self, task: &Task, spec: &mut TaskSpec) -> Result<(), Failure> {
        let is_sandboxed = task.driver == DriverKind::Exec;
        if !is_sandboxed && spec.user.is_none() {
            return Ok(());
        }
        let (users, number, named) = (Users::of(self.node, self.cell), self.number, spec.user.clone());
        let settled = self.cell.disk.run(move || {
            users.admit(number, named.as_deref())?;
            is_sandboxed.then(|| users.own_id()).transpose()
        });
        let failed = |error| Failure::passing(SetupFailure, format!("cannot ready the task's user: {error}"));
        if let Some(id) = settled.await.map_err(failed)? {
            (spec.environment_uid, spec.hidden) = (id, self.node.config().hidden.clone());
            self.advise_on_volumes(spec).await;
        }
        Ok(())
    }

    /// Tells of volumes that an `exec` task is meant to write in, but that belong to the host's `nobody`.
    async fn advise_on_volumes(&self, spec: &TaskSpec) {
        let writable = spec.mounts.iter().filter(|mount| !mount.read_only);
        let volumes: BTreeSet<_> = writable.map(|mount| mount.host_path.clone()).collect();
        if volumes.is_empty() {
            return;
        }
        let (users, named) = (Users::of(self.node, self.cell), spec.user.clone());
        let advice = slowly(move || users.advice_on_volumes(named.as_deref(), &volumes)).await;
        for message in advice.unwrap_or_default() {
            self.note(TaskEventType::Driver, message);
        }
    }

    /// A run that the next agent did not know of could happen twice.
    async fn record_intent(&self) -> std::io::Result<()> {
        let Self { node, cell, number, .. } = *self;
        if !lifecycle::is_batch_work(&cell.state(), number) {
            return cell.save();
        }
        // Once the start has been tried, only the driver can tell that it failed, and until then the work cannot move.
        if machine::examine_driver(node, self.driver.kind()).await {
            return Err(std::io::Error::other("its driver is down"));
        }
        cell.update(|state| state.task_mut(number).begun_in = Some(node.machine.boot.clone()));
        cell.sync().await
    }

    /// Takes up a task that an earlier agent started. What fails here must not harm it.
    pub(super) async fn adopt(&self, started: Started) -> Launched {
        let state = self.cell.state();
        Box::pin(firewall::adopt(self.node, &state, self.number)).await;
        if state.is_quarantined() {
            return Launched { started, env: Env::default(), templates: None, api_socket: None };
        }
        let task = state.plan.task(self.number);
        let api_socket = self.open_api_socket(task).await;
        let complain = |failure: Failure| self.note(failure.kind, failure.message);
        let Ok(mut env) = env::of_task(&self.node.machine, &state, task).map_err(|error| complain(error.into())) else {
            // It runs on. Its templates rest, since without its variables they would render differently.
            return Launched { started, env: Env::default(), templates: None, api_socket };
        };
        self.recall_identity(task, &mut env).await;
        let mut templates =
            Templates::load(self.node, self.cell, self.number, &env).await.map_err(complain).ok().flatten();
        if let Some(templates) = &mut templates {
            templates.recall().await;
            let variables = templates.variables().await.unwrap_or_default();
            match env::extended(env.clone(), variables, &state, task) {
                Ok(extended) => env = extended,
                Err(error) => complain(error.into()),
            }
        }
        self.resume_name_server(&env).await;
        Launched { started, env, templates, api_socket }
    }

    async fn permit(&self, task: &Task, env: &Env) -> Result<(), Failure> {
        let config = self.node.config();
        if !config.drivers.contains(&task.driver) {
            return Err(DriverError::Refused(format!("this node does not allow the driver {}", task.driver)).into());
        }
        let Some(user) = named_user(task, env).filter(|_| config.user_checked_drivers.contains(&task.driver)) else {
            return Ok(());
        };
        // Compared by number too, or `user = "0"` would get past a ban on root.
        let (name, denied) = (user.clone(), config.user_denylist.clone());
        let is_denied = slowly(move || {
            let uid = |name: &str| lookup_user(name).ok().map(|user| user.uid);
            Ok(denied.iter().any(|denied| *denied == name || uid(denied).is_some_and(|id| Some(id) == uid(&name))))
        });
        match is_denied.await {
            Ok(false) => Ok(()),
            Ok(true) => Err(Failure::lasting(
                TaskEventType::FailedValidation,
                format!("this node does not let {} tasks run as {user:?} (user.denylist)", task.driver),
            )),
            Err(error) => Err(Failure::passing(SetupFailure, error)),
        }
    }

    async fn write_payload(&self, task: &Task, env: &Env) -> Result<(), Failure> {
        let payload = self.cell.state().plan.job.payload.clone();
        let Some((wanted, payload)) = task.dispatch_payload.as_ref().zip(payload) else { return Ok(()) };
        let file = format!("local/{}", env.expand(&wanted.file));
        let place = self.cell.dir.place(&task.name, task.driver.isolates_files(), &file);
        let written = self.cell.disk.run(move || place?.write(&payload.0, 0o644, Ownership::default())).await;
        written.map_err(|error| Failure::lasting(SetupFailure, format!("cannot write the payload to {file}: {error}")))
    }

    async fn fetch_artifacts(&self, task: &Task, env: &Env) -> Result<(), Failure> {
        if task.artifacts.is_empty() {
            return Ok(());
        }
        self.note(TaskEventType::DownloadingArtifacts, "Client is downloading artifacts");
        for wanted in &task.artifacts {
            let fetching = async {
                let (users, driver, named) = (Users::of(self.node, self.cell), task.driver, named_user(task, env));
                let user =
                    if wanted.chown { slowly(move || users.resolve(driver, named.as_deref())).await? } else { None };
                let owner = user.map(|user| Ownership { uid: Some(user.uid), gid: Some(user.gid) }).unwrap_or_default();
                let place = self.cell.dir.place(
                    &task.name,
                    task.driver.isolates_files(),
                    &env.expand(&wanted.relative_dest),
                )?;
                let (config, turns, state) = (self.node.config(), &self.node.turns, self.cell.state());
                let (environment, reach) = (&state.plan.job.namespace, &crate::reach::Reach::of(config, &state));
                let fetcher = artifact::Fetcher { config, turns, alloc: self.cell.id, environment, reach };
                artifact::fetch(fetcher, wanted, env, place, owner).await
            };
            fetching.await.map_err(|error| {
                let message =
                    format!("failed to download artifact {:?}: {error}", artifact::shown(&wanted.getter_source));
                Failure::passing(ArtifactDownloadFailed, message)
            })?;
        }
        Ok(())
    }
}
