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
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tarpan_kit::CancellationToken;
use tarpan_model::clock::Reading;

use self::drivers::FakeDrivers;
use self::script::Act;
use self::world::{Kills, World};
use crate::files::AllocDir;
use crate::{NodeConfig, NodeError};

type Shared = Arc<Mutex<World>>;

thread_local! {
    static CURRENT: RefCell<Option<Shared>> = const { RefCell::new(None) };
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
    while !world.lock().is_over(script) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
        runtime.block_on(run_agent(&world, script));
        // Waits for the file work that has begun, as if the kill had come just after it.
        drop(runtime);
    }
    CURRENT.set(None);
    let world = world.lock();
    assert!(world.faults.is_empty(), "{title}:\n{}\n\n{title}: {:#?}", world.log.join("\n"), world.faults);
    world.steps.clone()
}

async fn run_agent(world: &Shared, script: &[Act]) {
    let (killed, mut config) = world.lock().begin_agent();
    // Nobody takes the connections, which is enough to see that the sockets are served.
    config.task_api = Some(tokio::sync::mpsc::channel(1).0);
    let (dialer, connections) = tarpan_link::in_process(None);
    let drivers = FakeDrivers::new(world.clone());
    let node = crate::run(config, |_| Arc::new(drivers), vec![dialer], CancellationToken::new());
    // All arms are dropped with the runtime, which is the kill.
    tokio::select! {
        biased;
        () = killed.cancelled() => {}
        ended = node => match ended {
            // A child that another test is just starting holds a copy of the last agent's lock.
            Err(NodeError::InUse { .. }) => tokio::time::sleep(Duration::from_millis(100)).await,
            ended => world.lock().fault(format!("the node ended with {ended:?}")),
        },
        () = server::serve(world, connections) => {}
        () = script::play(world, script) => {}
    }
    world.lock().end_agent();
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
