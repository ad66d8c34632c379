//! Runs the real node on a paused clock, with fake drivers and a fake server, and kills its agent at chosen steps.
//!
//! A step is a moment just before or after a call of a provision, an effect of a driver, or a report's being stored.
//! Each agent has a runtime of its own, and a kill drops it. What outlives it is the data directory, which is real, and
//! the [`World`]. The checks are that nothing runs twice, nothing is left behind, and nothing wanted is missing.
//!
//! A seed fixes the kills and delays. File work runs on real threads, so two runs of one seed can differ in the order
//! of unrelated steps: a failure prints all the steps that led to it.

mod drivers;
mod scenarios;
mod script;
mod server;
mod tests;
mod world;

use std::cell::RefCell;
use std::future::pending;
use std::io::Read;
use std::sync::{Arc, Once};
use std::time::Duration;

use parking_lot::Mutex;
use tarpan_kit::CancellationToken;
use tarpan_model::clock::Reading;
use tarpan_model::id::Namespace;
use tokio::net::UnixStream;
use tokio::sync::mpsc;

use self::drivers::FakeDrivers;
use self::script::Act;
use self::world::{Kills, World};
use crate::files::AllocDir;
use crate::{NodeConfig, NodeError};

type Shared = Arc<Mutex<World>>;

thread_local! {
    static CURRENT: RefCell<Option<Shared>> = const { RefCell::new(None) };
    static PANICS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// The node's supervisors would otherwise restart what panics, and hide it.
fn record_panics() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            let _ = PANICS.try_with(|panics| panics.borrow_mut().push(panic.to_string()));
            usual(panic);
        }));
    });
    PANICS.take();
}

/// `None` outside a simulation.
pub(crate) fn reading() -> Option<Reading> {
    CURRENT.with_borrow(|world| Some(world.as_ref()?.lock().reading()))
}

/// Marks a step, which may be delayed. Never returns once the agent is killed.
pub(crate) async fn step(name: &'static str) {
    let Some(world) = CURRENT.with_borrow(Clone::clone) else { return };
    let delay = world.lock().delay();
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    if !world.lock().survives(name) {
        pending().await
    }
}

/// Plays a script to its end, with a new agent after each kill. Gives the steps, and panics if a check fails.
fn simulate(script: &[Act], seed: u64, kills: Kills) -> Vec<&'static str> {
    let dir = DataDir(tempfile::tempdir().unwrap());
    let title = format!("seed {seed}, {kills:?}");
    let world = Arc::new(Mutex::new(World::new(NodeConfig::new(dir.0.path()), seed, kills)));
    CURRENT.set(Some(world.clone()));
    fastrand::seed(seed);
    record_panics();
    while !world.lock().is_over(script) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
        runtime.block_on(run_agent(&world, script));
        // Waits for the file work that has begun, as if the kill had come just after it.
        drop(runtime);
        PANICS.take().into_iter().for_each(|panic| world.lock().fault(panic));
    }
    CURRENT.set(None);
    let world = world.lock();
    assert!(world.faults.is_empty(), "{title}:\n{}\n\n{title}: {:#?}", world.log.join("\n"), world.faults);
    world.steps.clone()
}

async fn run_agent(world: &Shared, script: &[Act]) {
    let (killed, mut config) = world.lock().begin_agent();
    let (task_api, callers) = mpsc::channel(1);
    config.task_api = Some(task_api);
    let (dialer, connections) = tarpan_link::in_process(None);
    let drivers = FakeDrivers::new(world.clone());
    let node = crate::run(config, |_| Arc::new(drivers), tarpan_link::Dialers::Own(dialer), CancellationToken::new());
    // All arms are dropped with the runtime, which is the kill.
    tokio::select! {
        biased;
        () = killed.cancelled() => {}
        ended = node => match ended {
            // A child that another test is just starting holds a copy of the last agent's lock, in real time.
            Err(NodeError::InUse { .. }) => std::thread::sleep(Duration::from_millis(100)),
            ended => world.lock().fault(format!("the node ended with {ended:?}")),
        },
        () = server::serve(world, connections) => {}
        () = note_callers(world, callers) => {}
        () = scenarios::serve_artifacts() => {}
        () = script::play(world, script) => {}
    }
    world.lock().end_agent();
}

/// Stands in for the Task API. Each caller has written the id of its run.
async fn note_callers(world: &Shared, mut callers: mpsc::Receiver<(UnixStream, Namespace)>) {
    while let Some((stream, _)) = callers.recv().await {
        let mut run = String::new();
        let _ = stream.into_std().unwrap().read_to_string(&mut run);
        world.lock().heard.insert(run);
    }
    pending().await
}

/// Unmounts the secrets that a failed run leaves, so that it can be removed.
struct DataDir(tempfile::TempDir);

impl Drop for DataDir {
    fn drop(&mut self) {
        let parent = NodeConfig::new(self.0.path()).alloc_dir;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        for id in AllocDir::list(&parent) {
            let _ = runtime.block_on(AllocDir::new(&parent, id).remove());
        }
    }
}
