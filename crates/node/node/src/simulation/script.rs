//! What the server does in a scenario, and what it waits to see.

use std::fmt;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use tarpan_model::alloc::{Allocation, ClientStatus, DesiredStatus};
use tarpan_model::id::AllocId;
use tarpan_model::task_state::TaskPhase;

use super::Shared;
use super::world::{Run, World};

const POLL: Duration = Duration::from_millis(20);

pub(super) enum Act {
    Place(Box<Allocation>),
    Stop(AllocId),
    /// The servers no longer know it.
    Forget(AllocId),
    SetVariable(&'static str),
    /// Waits until the node has taken this many steps.
    AwaitSteps(usize),
    /// Waits until the task is in this run, counted from 1, and serves: it is reported so, its group's services are
    /// registered, and the present agent answers on its socket.
    AwaitServing(AllocId, &'static str, usize),
    AwaitStatus(AllocId, ClientStatus),
    /// Checks how often the task has been started.
    AssertRuns(AllocId, &'static str, usize),
    /// Checks the text that the running task found at this path when it started.
    AssertFound(AllocId, &'static str, &'static str, &'static str),
    /// Waits until the node has nothing of any allocation.
    AwaitEmpty,
}

impl fmt::Display for Act {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Place(alloc) => write!(f, "place {}", alloc.id),
            Self::Stop(id) => write!(f, "stop {id}"),
            Self::Forget(id) => write!(f, "forget {id}"),
            Self::SetVariable(value) => write!(f, "set the variable to {value}"),
            Self::AwaitSteps(count) => write!(f, "await {count} steps"),
            Self::AwaitServing(id, task, run) => write!(f, "await run {run} of {task} in {id}"),
            Self::AwaitStatus(id, status) => write!(f, "await that {id} is {status}"),
            Self::AssertRuns(id, task, runs) => write!(f, "assert {runs} runs of {task} in {id}"),
            Self::AssertFound(id, task, path, text) => write!(f, "assert that {task} in {id} found {text} in {path}"),
            Self::AwaitEmpty => f.write_str("await an empty node"),
        }
    }
}

/// Goes on where the script was when the last agent died.
pub(super) async fn play(world: &Shared, script: &[Act]) {
    while !advance(&mut world.lock(), script) {
        tokio::time::sleep(POLL).await;
    }
}

/// True once the script is over.
fn advance(world: &mut World, script: &[Act]) -> bool {
    while let Some(act) = script.get(world.acts_done).filter(|act| attempt(world, act)) {
        world.note(format_args!("== {act}"));
        world.acts_done += 1;
    }
    world.is_over(script)
}

/// False if it has to wait.
fn attempt(world: &mut World, act: &Act) -> bool {
    match *act {
        Act::Place(ref alloc) => drop(world.allocs.insert(alloc.id, Allocation::clone(alloc))),
        Act::Stop(id) => world.allocs.get_mut(&id).unwrap().desired = DesiredStatus::Stop,
        Act::Forget(id) => drop(world.allocs.remove(&id)),
        Act::SetVariable(value) => world.variable = value,
        Act::AwaitSteps(count) => return world.steps.len() >= count,
        Act::AwaitServing(id, task, run) => return runs(world, id, task) == run && is_serving(world, id, task, run),
        Act::AwaitStatus(id, status) => return world.allocs[&id].status() == status,
        Act::AssertRuns(id, task, wanted) => match runs(world, id, task) {
            found if found == wanted => {}
            found => world.fault(format!("{act}: there were {found}")),
        },
        Act::AssertFound(id, task, path, wanted) => match running(world, id, task).map(|run| &run.found[path]) {
            Some(found) if found == wanted => {}
            found => world.fault(format!("{act}: it found {found:?}")),
        },
        Act::AwaitEmpty => return world.leftovers().is_empty(),
    }
    world.news.send_replace(());
    true
}

fn runs(world: &World, id: AllocId, task: &str) -> usize {
    world.started.iter().filter(|run| run.run_of(&id.to_string(), task).is_some()).count()
}

fn running<'a>(world: &'a World, id: AllocId, task: &str) -> Option<&'a Run> {
    world.running().find(|it| it.spec.alloc_id == id.to_string() && it.spec.name == task)
}

fn is_serving(world: &mut World, id: AllocId, task: &str, run: usize) -> bool {
    let alloc = &world.allocs[&id];
    let Some(state) = alloc.observed.tasks.iter().find(|state| state.name == task) else { return false };
    let Some(own) = running(world, id, task) else { return false };
    let is_reported = state.phase == TaskPhase::Running
        && state.restarts as usize == run - 1
        && alloc.observed.services.len() == alloc.task_group().unwrap().services.len()
        && alloc.observed.address == own.spec.network.as_ref().map(|network| network.ip);
    let run_id = own.spec.id.to_string();
    if world.uptime() >= world.next_call
        && let Ok(mut stream) = UnixStream::connect(own.spec.dirs.secrets().join("api.sock"))
    {
        let _ = stream.write_all(run_id.as_bytes());
        world.next_call = world.uptime() + Duration::from_secs(1);
    }
    is_reported && world.heard.contains(&run_id)
}
