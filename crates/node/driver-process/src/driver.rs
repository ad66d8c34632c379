//! The `raw_exec` and `exec` drivers, whose tasks are children of the keeper.
//!
//! Invariant: it holds no state of its own. The keeper is asked each time.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tarpan_driver_api::{
    Driver, DriverError, DriverFuture, ExecRequest, ExecSession, ExitStatus, Fingerprint, Health, ProcessLimits,
    ProgressReporter, ResourceUsage, Started, Storage, TaskExit, TaskId, TaskSpec, blocking,
};
use tarpan_driver_spec::{DriverKind, ExecPlugin, ExecUser, RawExecPlugin, Signal};
use tarpan_host::deleted_files::{self, ScanTarget};
use tarpan_host::procfs::{self, Process};
use tarpan_host::{User, is_root, lookup_user};
use tarpan_sandbox::Program;
use tarpan_sandbox::cgroup::Cgroup;
use tarpan_sandbox::launch::may_make_namespaces;
use tarpan_text::wildcard;

use crate::keeper::protocol::{Answer, Request, TASK_VARIABLE, TaskInfo};
use crate::keeper::{Keepers, recovery};
use crate::{orphans, prepare, streams};

pub enum ProcessPlugin {
    RawExec(RawExecPlugin),
    Exec(ExecPlugin),
}

pub struct ProcessDriver {
    plugin: ProcessPlugin,
    keepers: Arc<Keepers>,
    node: prepare::NodeSettings,
}

impl ProcessDriver {
    pub fn new(plugin: ProcessPlugin, keepers: Arc<Keepers>, node_id: String, processes: ProcessLimits) -> Self {
        Self { plugin, keepers, node: prepare::NodeSettings { id: node_id, processes } }
    }

    /// The keeper files each task under the first driver of its runtime, whichever driver the job names.
    fn keeper_label(&self) -> DriverKind {
        match self.plugin {
            ProcessPlugin::RawExec(_) => DriverKind::RawExec,
            ProcessPlugin::Exec(_) => DriverKind::Exec,
        }
    }

    fn why_unusable(&self) -> Option<&'static str> {
        match &self.plugin {
            ProcessPlugin::RawExec(plugin) if !plugin.enabled => {
                Some("raw_exec is off on this node; set enabled = true in the agent's plugin \"raw_exec\" config")
            }
            ProcessPlugin::Exec(_) if !is_root() => Some("exec needs an agent that runs as root"),
            ProcessPlugin::Exec(_) if !may_make_namespaces() => Some("exec needs an agent that has CAP_SYS_ADMIN"),
            ProcessPlugin::RawExec(_) | ProcessPlugin::Exec(_) => None,
        }
    }

    /// The user that a task runs as. `None` for the agent's own.
    async fn user(&self, task: &TaskSpec) -> Result<Option<User>, DriverError> {
        let named = match &self.plugin {
            ProcessPlugin::RawExec(_) => task.user.clone(),
            ProcessPlugin::Exec(plugin) => match plugin.user(task.user.as_deref()) {
                ExecUser::OfEnvironment => return Ok(Some(User::nobody_as(task.environment_uid))),
                ExecUser::OfHost(name) => Some(name.to_owned()),
                ExecUser::Refused(name) => {
                    return Err(DriverError::Refused(format!(
                        "this node does not let exec tasks run as {name:?}; leave out `user` to run as the \
                         environment's own user, or add the name to the exec plugin's allow_users"
                    )));
                }
            },
        };
        let Some(name) = named else { return Ok(None) };
        blocking(move || lookup_user(&name)).await?.map(Some).map_err(|error| DriverError::Refused(error.to_string()))
    }

    async fn ask(&self, id: &TaskId, request: Request) -> Result<Answer, DriverError> {
        let keeper = match &request {
            Request::Start(launch) => self.keepers.for_launch(launch).await?,
            _ => self.keepers.of(id).await?,
        };
        match keeper.call(&request).await? {
            Answer::UnknownTask => Err(DriverError::UnknownTask(id.clone())),
            Answer::NotRunning => Err(DriverError::NotRunning(id.clone())),
            Answer::Failed(why) => Err(DriverError::Failed(why)),
            answer => Ok(answer),
        }
    }

    async fn ask_for_task(&self, id: &TaskId, request: Request) -> Result<TaskInfo, DriverError> {
        match self.ask(id, request).await? {
            Answer::Task(task) => Ok(*task),
            other => Err(unexpected(&other)),
        }
    }

    async fn running(&self, id: &TaskId) -> Result<TaskInfo, DriverError> {
        let task = self.ask_for_task(id, Request::Inspect(id.clone())).await?;
        if task.exit.is_none() { Ok(task) } else { Err(DriverError::NotRunning(id.clone())) }
    }

    async fn signal_to_stop(&self, id: &TaskId, signal: Signal) -> Result<(), DriverError> {
        match self.ask(id, Request::Signal { id: id.clone(), signal, stopping: true }).await {
            Ok(_) | Err(DriverError::NotRunning(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn program(&self, id: &TaskId, command: &str, args: &[String], env: &prepare::Env) -> Program {
        let denied: &[String] = match &self.plugin {
            ProcessPlugin::RawExec(plugin) => &plugin.denied_envvars,
            ProcessPlugin::Exec(_) => &[],
        };
        let mut env = env.clone();
        env.retain(|name, _| !denied.iter().any(|pattern| wildcard::matches(pattern, name)));
        if matches!(self.plugin, ProcessPlugin::Exec(_)) {
            env.entry("TMPDIR".to_owned()).or_insert_with(|| "/tmp".to_owned());
        }
        env.insert(TASK_VARIABLE.to_owned(), id.to_string());
        Program { command: command.to_owned(), args: args.to_vec(), env }
    }
}

fn unexpected(answer: &Answer) -> DriverError {
    DriverError::Failed(format!("the keeper gave the unexpected answer {answer:?}"))
}

fn started(task: TaskInfo) -> Started {
    Started { at: task.started_at, pid: u32::try_from(task.pid).ok(), container_id: None, network: None }
}

impl Driver for ProcessDriver {
    fn fingerprint(&self) -> BoxFuture<'_, Fingerprint> {
        Box::pin(async move {
            if let Some(why) = self.why_unusable() {
                return Fingerprint::unusable(Health::Undetected, why);
            }
            if self.keepers.is_hung() {
                return Fingerprint::unusable(Health::Unhealthy, "the keeper of processes does not answer");
            }
            let off = matches!(&self.plugin, ProcessPlugin::RawExec(plugin) if plugin.no_cgroups);
            Fingerprint::healthy([("cgroups", if off { "none" } else { Cgroup::version() }.to_owned())])
        })
    }

    fn wait_for_change(&self, last: Health) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            match last {
                Health::Undetected => std::future::pending().await,
                Health::Healthy => self.keepers.until_hung().await,
                Health::Unhealthy if self.keepers.ping().await.is_ok() => {}
                Health::Unhealthy => tokio::time::sleep(Duration::from_secs(2)).await,
            }
        })
    }

    /// The tasks of a keeper that still runs are dealt with when it is first reached. This finds those without a
    /// keeper.
    fn stop_orphans<'a>(&'a self, _: &'a Path, unrecorded: &'a [String]) -> DriverFuture<'a, ()> {
        Box::pin(async move {
            self.keepers.ping().await?;
            if unrecorded.is_empty() {
                return Ok(());
            }
            let mut task_processes = blocking(orphans::task_processes).await?;
            task_processes.retain(|(id, _)| unrecorded.iter().any(|alloc| id.is_of(alloc)));
            let is_kept =
                |child: &Process| Process::read(child.parent).and_then(|it| recovery::directory_of(&it)).is_some();
            let kept: BTreeSet<_> =
                task_processes.iter().filter(|(_, process)| is_kept(process)).map(|(id, _)| id).collect();
            let mut ids = BTreeSet::new();
            for id in task_processes.iter().map(|(id, _)| id).filter(|id| !kept.contains(id)) {
                if self.recover(id).await?.is_none() {
                    ids.insert(id.clone());
                }
            }
            orphans::stop(ids).await
        })
    }

    fn start<'a>(&'a self, task: &'a TaskSpec, _: ProgressReporter<'a>) -> DriverFuture<'a, Started> {
        Box::pin(async move {
            if let Some(why) = self.why_unusable() {
                return Err(DriverError::Refused(why.to_owned()));
            }
            let user = self.user(task).await?;
            let program = |command: &str, args: &[String]| self.program(&task.id, command, args, &task.env);
            let launch = match &self.plugin {
                ProcessPlugin::RawExec(plugin) => prepare::raw_exec(plugin, &self.node, task, user, program)?,
                ProcessPlugin::Exec(plugin) => prepare::exec(plugin, &self.node, task, user, program)?,
            };
            self.ask_for_task(&task.id, Request::Start(Box::new(launch))).await.map(started)
        })
    }

    fn recover<'a>(&'a self, id: &'a TaskId) -> DriverFuture<'a, Option<Started>> {
        Box::pin(async move {
            match self.ask_for_task(id, Request::Inspect(id.clone())).await {
                Err(DriverError::UnknownTask(_)) => Ok(None),
                task => task.map(started).map(Some),
            }
        })
    }

    fn list(&self) -> DriverFuture<'_, Vec<TaskId>> {
        Box::pin(async move {
            let mut all = Vec::new();
            for keeper in self.keepers.all().await {
                match keeper.call(&Request::List(self.keeper_label())).await? {
                    Answer::Tasks(ids) => all.extend(ids),
                    other => return Err(unexpected(&other)),
                }
            }
            Ok(all)
        })
    }

    fn wait<'a>(&'a self, id: &'a TaskId) -> DriverFuture<'a, TaskExit> {
        Box::pin(async move { self.keepers.wait(id).await.ok_or_else(|| DriverError::UnknownTask(id.clone())) })
    }

    fn stop<'a>(&'a self, id: &'a TaskId, signal: Option<Signal>, timeout: Duration) -> DriverFuture<'a, TaskExit> {
        Box::pin(async move {
            self.signal_to_stop(id, signal.unwrap_or(Signal::INT)).await?;
            if let Ok(exit) = tokio::time::timeout(timeout, self.wait(id)).await {
                return exit;
            }
            self.signal_to_stop(id, Signal::KILL).await?;
            self.wait(id).await
        })
    }

    fn destroy<'a>(&'a self, id: &'a TaskId) -> DriverFuture<'a, ()> {
        Box::pin(async move {
            let destroy = async {
                self.signal_to_stop(id, Signal::KILL).await?;
                self.wait(id).await?;
                self.ask(id, Request::Forget(id.clone())).await
            };
            match destroy.await {
                Ok(_) | Err(DriverError::UnknownTask(_)) => Ok(()),
                Err(error) => Err(error),
            }
        })
    }

    fn signal<'a>(&'a self, id: &'a TaskId, signal: Signal) -> DriverFuture<'a, ()> {
        let request = Request::Signal { id: id.clone(), signal, stopping: signal == Signal::KILL };
        Box::pin(async move { self.ask(id, request).await.map(drop) })
    }

    fn exec<'a>(&'a self, id: &'a TaskId, request: ExecRequest) -> DriverFuture<'a, ExecSession> {
        Box::pin(async move {
            let (command, args) = request.split()?;
            self.running(id).await?;
            let (ours, theirs) = streams::open(request.terminal)
                .map_err(|error| DriverError::cannot("make the command's streams", error))?;
            let mut program = self.program(id, command, args, &request.env);
            let terminal = request.terminal.is_some();
            if terminal {
                program.env.entry("TERM".to_owned()).or_insert_with(|| "xterm".to_owned());
            }
            let keeper = self.keepers.of(id).await?;
            let answer = keeper.call_with_streams(&Request::Exec { id: id.clone(), program, terminal }, theirs).await?;
            let not_running = DriverError::NotRunning(id.clone());
            Ok(ours.into_session(async move {
                match answer.await {
                    Some(Answer::Exited(status)) => Ok(status),
                    Some(Answer::Failed(why)) => Err(DriverError::Failed(why)),
                    Some(_) => Err(not_running),
                    None => Ok(ExitStatus::Unknown),
                }
            }))
        })
    }

    fn usage<'a>(&'a self, id: &'a TaskId) -> DriverFuture<'a, ResourceUsage> {
        Box::pin(async move {
            let task = self.running(id).await?;
            blocking(move || task.cgroup.map_or_else(|| procfs::session_usage(task.pid), |cgroup| cgroup.usage())).await
        })
    }

    fn storage<'a>(&'a self, id: &'a TaskId, device: u64) -> DriverFuture<'a, Storage> {
        Box::pin(async move {
            let task = self.running(id).await?;
            let session = move || Process::all().filter(|it| it.session == task.pid).map(|it| it.pid).collect();
            let members = move || task.cgroup.map_or_else(session, |it| it.members());
            let target =
                ScanTarget { disk: device, layer: None, counts_mapped: matches!(self.plugin, ProcessPlugin::Exec(_)) };
            blocking(move || deleted_files::held_by(members(), target).into()).await
        })
    }
}
