//! The users that an allocation's process tasks run as, and their access to its directories.
//!
//! Invariant: files change owner only while none of the allocation's tasks runs. Until then, the `exec` tasks of an
//! allocation that an earlier release started keep running as the host's `nobody`, permanently if it mounts a volume.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use tarpan_driver_spec::{DriverKind, ExecUser};
use tarpan_host::{User, is_root, lookup_user};
use tarpan_model::job::Task;

use super::{AllocCell, AllocState, Assignment};
use crate::env::{self, Env};
use crate::files::{AllocDir, Ownership, change_owner};
use crate::machine::Machine;

/// Every method blocks.
pub(crate) struct Users {
    machine: Arc<Machine>,
    assignment: Arc<Assignment>,
    dir: AllocDir,
}

impl Users {
    pub fn of(machine: &Arc<Machine>, cell: &AllocCell) -> Self {
        Self { machine: machine.clone(), assignment: cell.state().assignment.clone(), dir: cell.dir.clone() }
    }

    /// Creates the missing parts of the allocation's directory. Call only before any task has run in it.
    pub fn make_directories(&self) -> io::Result<()> {
        self.dir.create(&self.assignment.task_names())?;
        if self.has_acl_users() {
            self.dir.close_tasks(&self.assignment.task_names())?;
        }
        if self.has_sandboxes() { self.dir.record_user(self.environment_id()?) } else { Ok(()) }
    }

    /// The host uid that its `exec` tasks see as `nobody`.
    pub fn own_id(&self) -> io::Result<u32> {
        self.id_in(&self.dir)
    }

    /// The host user of a task whose `user` is `named`. `None` for the agent's own user.
    pub fn resolve(&self, driver: DriverKind, named: Option<&str>) -> io::Result<Option<User>> {
        match self.is_environments(driver, named) {
            true => Ok(Some(User::nobody_as(self.own_id()?))),
            false => named.map(lookup_user).transpose(),
        }
    }

    /// Maps a file owner from the job to the host: the id of `nobody` stands for the task's own `nobody`.
    pub fn translate(&self, task: &Task, owner: Ownership) -> io::Result<Ownership> {
        if !owner.is_set() || !self.runs_as_environment(task) {
            return Ok(owner);
        }
        let own = self.own_id()?;
        let [uid, gid] = [owner.uid, owner.gid].map(|id| id.map(|id| if id == User::NOBODY { own } else { id }));
        Ok(Ownership { uid, gid })
    }

    pub fn has_taken_over(&self) -> bool {
        self.own_id().is_ok_and(|own| self.environment_id().is_ok_and(|id| id == own))
    }

    /// Changes the owner of what the `exec` tasks have left in `dir` to the environment's user. `dir` is the
    /// allocation's or a predecessor's.
    pub fn take_over(&self, dir: &AllocDir) -> io::Result<()> {
        if !self.has_sandboxes() || !dir.path().exists() {
            return Ok(());
        }
        let (from, to) = (self.id_in(dir)?, self.environment_id()?);
        if from == to {
            return Ok(());
        }
        let (own, others): (Vec<_>, Vec<_>) = self.assignment.tasks().partition(|task| self.runs_as_environment(task));
        let is_nobody = |task: &&Task| matches!(task.user.split(':').next(), Some("nobody" | "65534"));
        let mut roots: Vec<_> = own.iter().flat_map(|task| [dir.task(&task.name), dir.secrets(&task.name)]).collect();
        if !own.is_empty() && !others.iter().any(is_nobody) {
            roots.push(dir.shared());
        }
        roots.iter().try_for_each(|root| change_owner(root, from, to))?;
        dir.record_user(to)
    }

    /// For an `exec` task, a message with a `chown` command for each of these volumes that the host's `nobody` owns.
    pub fn advice_on_volumes(
        &self,
        driver: DriverKind,
        named: Option<&str>,
        volumes: &BTreeSet<PathBuf>,
    ) -> io::Result<Vec<String>> {
        let (id, nobody) = (self.own_id()?, User::NOBODY);
        if id == nobody || !self.is_environments(driver, named) {
            return Ok(Vec::new());
        }
        // With links resolved, as `chown -R` follows none.
        let roots = volumes.iter().filter_map(|volume| volume.canonicalize().ok());
        let advise = |root: PathBuf| {
            let quoted = root.to_string_lossy().replace('\'', r"'\''");
            format!(
                "A volume belongs to the host's nobody, but the task runs as its environment's user. To give it the \
                 volume, run on the node: chown -R --from={nobody} {id}:{id} '{quoted}'"
            )
        };
        Ok(roots.filter(|root| root.metadata().is_ok_and(|root| root.uid() == nobody)).map(advise).collect())
    }

    /// Gives a task that is about to start access to its directories.
    pub fn admit(&self, number: usize, named: Option<&str>) -> io::Result<()> {
        let task = self.assignment.task(number);
        if !self.has_acl_users() || !task.driver.spec().has_host_users() {
            return Ok(());
        }
        // The driver refuses a user that cannot be found.
        let Ok(Some(user)) = self.resolve(task.driver, named) else { return Ok(()) };
        self.dir.give_task_to(&task.name, user.uid)?;
        if !is_acl_user(task) {
            return Ok(());
        }
        self.dir.close_tasks(std::slice::from_ref(&task.name))?;
        self.dir.admit_only([user.uid].into())
    }

    /// Restricts a directory that an earlier release left open to all users, without locking out a running task.
    pub fn restrict_access(&self, state: &AllocState) -> io::Result<()> {
        let mut acl_users = BTreeSet::new();
        if self.has_acl_users() {
            for (task, record) in state.tasks().filter(|(task, _)| task.driver.spec().has_host_users()) {
                let env = env::of_task(&self.machine, state, task).map_err(io::Error::other)?;
                let user = match self.resolve(task.driver, named_user(task, &env).as_deref()) {
                    Ok(Some(user)) => user,
                    Err(error) if record.is_running() => return Err(error),
                    Ok(None) | Err(_) => continue,
                };
                self.dir.give_task_to(&task.name, user.uid)?;
                if is_acl_user(task) {
                    acl_users.insert(user.uid);
                }
            }
            self.dir.close_tasks(&self.assignment.task_names())?;
        }
        self.dir.admit_only(acl_users)
    }

    fn environment_id(&self) -> io::Result<u32> {
        self.machine.config.users.id_of(&self.assignment.job.namespace)
    }

    fn id_in(&self, dir: &AllocDir) -> io::Result<u32> {
        let recorded = dir.recorded_user()?;
        // `environment_id` is called first, since it recreates a lost record.
        let is_ours = recorded == self.environment_id()?
            || self.machine.config.users.is_of(recorded, &self.assignment.job.namespace);
        Ok(if is_ours { recorded } else { User::NOBODY })
    }

    fn is_environments(&self, driver: DriverKind, named: Option<&str>) -> bool {
        driver.spec().has_environment_users() && self.machine.config.plugins.exec.user(named) == ExecUser::OfEnvironment
    }

    /// Decided from the job before interpolation.
    fn runs_as_environment(&self, task: &Task) -> bool {
        self.is_environments(task.driver, Some(task.user.as_str()).filter(|user| !user.is_empty()))
    }

    fn has_sandboxes(&self) -> bool {
        is_root() && self.assignment.tasks().any(|task| task.driver.spec().has_environment_users())
    }

    /// An agent that is not root runs all process tasks as itself.
    fn has_acl_users(&self) -> bool {
        is_root() && self.assignment.tasks().any(is_acl_user)
    }
}

/// Whether the task needs an ACL entry: it reaches its directories by their host paths, as a user other than the
/// agent's.
fn is_acl_user(task: &Task) -> bool {
    !task.driver.spec().has_own_root() && !task.user.is_empty()
}

pub(crate) fn named_user(task: &Task, env: &Env) -> Option<String> {
    Some(env.expand(&task.user)).filter(|user| !user.is_empty())
}
