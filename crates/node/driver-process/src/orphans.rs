//! Finds and stops the processes of tasks that no keeper has a record of.
//!
//! Invariant: a process is signalled only if it carries the id of a task that the caller named, in its cgroup or its
//! environment, or is in a session that such a process leads.

use std::collections::BTreeSet;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tarpan_driver_api::{DriverError, TaskId, blocking};
use tarpan_host::procfs::Process;
use tarpan_sandbox::cgroup::Cgroup;
use tokio::time::{Instant, sleep};

use crate::keeper::protocol::TASK_VARIABLE;

/// A task's own `kill_timeout` is lost with its record. This is the default one.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Every live process that belongs to a task, of whichever node.
pub fn task_processes() -> Vec<(TaskId, Process)> {
    let task_of = |process: &Process| {
        // The variable first: the tasks of an agent that is itself a task may be in that one's group.
        let named = process.variable(TASK_VARIABLE);
        named.or_else(|| Cgroup::task_in(&process.cgroups()).map(str::to_owned)).map(TaskId::from_stored)
    };
    let others = Process::all().filter(|process| !process.zombie && process.pid != std::process::id() as i32);
    others.filter_map(|process| Some((task_of(&process)?, process))).collect()
}

/// Sends SIGTERM, and SIGKILL to what is left after a while. An error if some process outlasts that too.
pub async fn stop(tasks: BTreeSet<TaskId>) -> Result<(), DriverError> {
    if tasks.is_empty() {
        return Ok(());
    }
    tasks.iter().for_each(|id| tracing::warn!(task = %id, "stopping a task whose record is lost"));
    let (began, mut signal, mut sessions) = (Instant::now(), Some(Signal::TERM), BTreeSet::new());
    let mut was_none_left = false;
    loop {
        let (mut task_processes, all) = blocking(|| (task_processes(), Process::all().collect::<Vec<_>>())).await?;
        task_processes.retain(|(id, _)| tasks.contains(id));
        sessions.extend(task_processes.iter().filter(|(_, it)| it.session == it.pid).map(|(_, leader)| leader.pid));
        // The number of a session that has emptied can be given out again.
        sessions.retain(|session| all.iter().any(|process| process.session == *session));
        let members = all.iter().filter(|process| !process.zombie && sessions.contains(&process.session));
        let left: BTreeSet<_> =
            task_processes.iter().map(|(_, process)| process).chain(members).map(|it| it.pid).collect();
        // One scan can miss a process that is just being forked, or is in the middle of an `exec`.
        if left.is_empty() && was_none_left {
            break;
        }
        was_none_left = left.is_empty();
        if was_none_left {
            sleep(POLL_INTERVAL).await;
            continue;
        }
        if began.elapsed() > 2 * KILL_TIMEOUT && signal == Some(Signal::KILL) {
            return Err(DriverError::Failed(format!("cannot stop the processes {left:?}, whose record is lost")));
        }
        if let Some(signal) = signal {
            left.into_iter().filter_map(Pid::from_raw).for_each(|pid| _ = kill_process(pid, signal));
        }
        signal = (began.elapsed() > KILL_TIMEOUT).then_some(Signal::KILL);
        sleep(POLL_INTERVAL).await;
    }
    tasks.iter().for_each(|id| Cgroup::remove_by_id(id.as_str()));
    Ok(())
}
