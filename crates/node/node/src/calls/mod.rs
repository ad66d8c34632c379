//! Serves the API calls that a server forwards to this node. The server has checked the caller's permissions.

mod content_type;
mod control;
mod exec;
mod files;
mod logs;
mod stats;

use std::sync::Arc;

use tarpan_driver_api::Drivers;
use tarpan_link::{Call, CallError, Reply, Stream};
use tarpan_model::id::AllocId;

use self::files::FileAccess;
use crate::alloc::{AllocCell, AllocState};
use crate::allocations::Allocations;
use crate::machine::Machine;
use crate::task::RunHandle;

pub(crate) struct CallServer {
    machine: Arc<Machine>,
    drivers: Arc<dyn Drivers>,
    allocations: Arc<Allocations>,
    access: FileAccess,
}

impl CallServer {
    pub fn new(machine: Arc<Machine>, drivers: Arc<dyn Drivers>, allocations: Arc<Allocations>) -> Self {
        Self { machine, drivers, allocations, access: FileAccess::default() }
    }

    pub async fn serve(self: Arc<Self>, call: Call, stream: Stream) {
        let sender = stream.sender.clone();
        let answering = async {
            if let Some(reply) = self.answer(call, stream).await.transpose() {
                // If this fails, the caller has gone.
                let _ = sender.reply(reply).await;
            }
        };
        // May be dropped: a call changes an allocation in one step, and has no other side effects.
        tokio::select! {
            biased;
            () = answering => {}
            () = sender.ended() => {}
        }
    }

    /// `None` from a call that has streamed its answer.
    async fn answer(&self, call: Call, stream: Stream) -> Result<Option<Reply>, CallError> {
        let (Self { machine, allocations, access, .. }, drivers) = (self, &*self.drivers);
        let cell = |id| find(allocations, id);
        let reply = match call {
            Call::Logs { alloc, task, output, origin, offset, follow } => {
                let request = logs::LogRequest { task, output, origin, offset, follow };
                return logs::stream(access, &*cell(alloc)?, request, &stream.sender).await.map(|()| None);
            }
            Call::Read { alloc, path, origin, offset, limit, follow } => {
                let request = files::ReadRequest { path, origin, offset, limit, follow };
                return files::stream(access, &*cell(alloc)?, request, &stream.sender).await.map(|()| None);
            }
            Call::Exec { alloc, task, command, terminal } => {
                let state = cell(alloc)?.state();
                if machine.config.disable_remote_exec {
                    return Err(CallError::Forbidden("this node has disable_remote_exec set".to_owned()));
                }
                return exec::relay(running(drivers, &state, &task)?, command, terminal, stream).await.map(|()| None);
            }
            Call::Agent(call) => {
                let handler = machine.config.agent_calls.as_ref().ok_or_else(|| failed("this node has no agent"))?;
                return handler.0(call, stream.sender.clone()).await.map(|()| None);
            }
            Call::List { alloc, path } => Reply::Files(files::list(access, &*cell(alloc)?, path).await?),
            Call::Stat { alloc, path } => Reply::File(files::stat(access, &*cell(alloc)?, path).await?),
            Call::Signal { alloc, task, signal } => {
                control::signal(drivers, &*cell(alloc)?, task.as_deref(), &signal).await?
            }
            Call::Restart { alloc, task, all_tasks } => {
                cell(alloc)?.update(|state| control::restart(state, task.as_deref(), all_tasks))?
            }
            Call::Checks { alloc } => {
                let cell = cell(alloc)?;
                Reply::Checks(cell.latest_checks.applied_to(cell.state().progress.services.clone()))
            }
            Call::AllocStats { alloc } => Reply::AllocStats(stats::of_alloc(machine, drivers, &*cell(alloc)?).await),
            Call::HostStats => Reply::HostStats(stats::of_host(machine).await),
            Call::Meta { set } => control::meta(machine, set).await?,
            Call::Collect { alloc } => control::collect(allocations, alloc).await?,
        };
        Ok(Some(reply))
    }
}

fn find(allocations: &Allocations, id: AllocId) -> Result<Arc<AllocCell>, CallError> {
    let gone =
        || CallError::NotFound(format!("the node has no allocation {}; its files may have been collected", id.short()));
    allocations.get(id).ok_or_else(gone)
}

fn task_number(state: &AllocState, task: &str) -> Result<usize, CallError> {
    state.assignment.number_of(task).ok_or_else(|| CallError::Invalid(format!("unknown task name {task:?}")))
}

fn not_running(task: &str) -> CallError {
    CallError::Invalid(format!("task {task:?} is not running"))
}

fn running(drivers: &dyn Drivers, state: &AllocState, task: &str) -> Result<RunHandle, CallError> {
    RunHandle::of(drivers, state, task_number(state, task)?).ok_or_else(|| not_running(task))
}

fn failed(error: impl ToString) -> CallError {
    CallError::Failed(error.to_string())
}
