//! Takes one allocation from its arrival to the removal of its directory.
//!
//! Invariant: the work may be dropped at any `await` and begun again from the saved state. That is how an agent stops
//! without stopping tasks, and how the next one adopts them.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tarpan_kit::Backoff;
use tarpan_model::job::NetworkMode;
use tarpan_model::task_state::TaskEventType;
use tarpan_model::time::{Nanos, Timestamp};
use tokio::time::{sleep, timeout};

use super::{Cell, Ending, Stage, Users, health, lifecycle, predecessor, readdress, salvage, sticky, users};
use crate::agent::Node;
use crate::{machine, services, task, uplink};

/// How long a stop waits for the servers to take services out of the catalogue.
const WITHDRAWAL_WAIT: Duration = Duration::from_secs(2);
/// How often a failed clean-up is tried before the allocation is let go all the same.
const RELEASE_TRIES: u32 = 5;
const SET_UP_RETRY: Duration = Duration::from_secs(2);

pub(crate) async fn run(node: Arc<Node>, cell: Arc<Cell>) {
    Box::pin(users::tighten(&node, &cell)).await;
    // Boxed, so that a finished allocation does not keep the room that running it took.
    let living = Box::pin(live(&node, &cell));
    tokio::join!(living, uplink::report(&node, &cell));
    cell.finish();
    let kept = async {
        cell.until(|state| !state.keeps_disk() || state.discard || state.progress.forgotten).await;
        node.roster.finished.notify_one();
        cell.until(|state| state.discard || state.progress.forgotten).await;
    };
    // Cancel-safe: one arm only waits, and a report is sent or dropped whole.
    tokio::select! {
        () = kept => {}
        never = report_evictions(&node, &cell) => match never {},
    }

    if let Err(error) = cell.dir.remove().await.and(cell.destroy()) {
        tracing::warn!(dir = %cell.dir.path().display(), %error, "cannot remove all of a finished allocation");
    }
    node.config().health.set_quarantined(cell.id, false);
    node.roster.remove(cell.id);
}

/// A finished allocation gets another event if its files have to make room.
async fn report_evictions(node: &Node, cell: &Cell) -> Infallible {
    let last_event = |state: &super::AllocState| Some(state.progress.tasks.first()?.state.events.last()?.time);
    // The event may have come while the last report was on its way.
    let mut reported = Some(cell.state()).filter(|state| !state.progress.overran_disk).and_then(|it| last_event(&it));
    loop {
        let newer = |state: &super::AllocState| last_event(state).filter(|time| Some(*time) != reported);
        reported = Some(cell.wait_for(newer).await);
        // So that it is not collected before the servers know.
        cell.stored.send_replace(0);
        Box::pin(uplink::report(node, cell)).await;
        cell.finish();
    }
}

async fn live(node: &Arc<Node>, cell: &Arc<Cell>) {
    if cell.state().is_released() {
        return;
    }
    let work = async {
        if cell.state().progress.tasks.iter().any(|task| task.is_mislaid) {
            Box::pin(salvage::find_runs(node, cell)).await;
        }
        let is_resumed = cell.state().progress.stage != Stage::Waiting;
        if !is_resumed {
            Box::pin(set_up(node, cell)).await;
        }
        let tasks = 0..cell.state().progress.tasks.len();
        join_all(tasks.map(|number| Box::pin(task::run(node, cell, number, is_resumed)))).await;
    };
    let beside = async {
        tokio::join!(
            wind_down(node, cell),
            stop_when_cut_off(node, cell),
            health::track(cell),
            crate::restarts::follow(node, cell),
            readdress::follow(node, cell),
            services::check(node, cell)
        );
        pending::<Infallible>().await
    };
    tokio::select! {
        // Not dropped: the other arm never ends.
        () = work => {}
        // Cancel-safe: with all tasks dead, none of it has anything left to do.
        never = beside => match never {},
    }
    Box::pin(release(node, cell)).await;
}

/// Leaves the allocation either ready for its tasks, or with all of them dead.
async fn set_up(node: &Node, cell: &Cell) {
    let ready = async || {
        cell.until(|state| state.confirmed).await;
        node.roster.mislaid.settled().await;
        predecessor::wait(node, cell).await;
    };
    let mut is_told = false;
    let (outcome, is_displaced) = loop {
        let outcome = tokio::select! {
            biased;
            // Cancel-safe: both arms only wait.
            () = cell.until(|state| state.is_ending()) => None,
            () = ready() => Some(make_room(node, cell).await),
        };
        let Some(Err(why)) = &outcome else { break (outcome, false) };
        let is_displaced = is_node_to_blame(node, cell).await;
        if !is_displaced || !task::is_tied_to_node(&cell.state()) {
            break (outcome, is_displaced);
        }
        if !std::mem::replace(&mut is_told, true) {
            let message = format!("Waiting for the node: {why}");
            cell.update(|state| {
                state.progress.tasks.iter_mut().for_each(|task| task.note(TaskEventType::Setup, &message))
            });
        }
        sleep(SET_UP_RETRY).await;
    };
    cell.update(|state| {
        state.progress.stage = Stage::Running;
        let is_cut_off = state.progress.ending == Some(Ending::Disconnected);
        let tasks = state.progress.tasks.iter_mut();
        match outcome {
            Some(Ok(address)) => {
                tasks.for_each(|task| task.note(TaskEventType::Setup, "Building Task Directory"));
                state.progress.address = address;
            }
            Some(Err(why)) => tasks.for_each(|task| {
                task.fail(TaskEventType::SetupFailure, &why);
                task.state.displaced = is_displaced;
            }),
            None => tasks.for_each(|task| {
                task.note(TaskEventType::Killed, "Task stopped while it waited to start");
                task.end(is_cut_off, Timestamp::now());
            }),
        }
    });
}

async fn is_node_to_blame(node: &Node, cell: &Cell) -> bool {
    let mut is_to_blame = machine::examine_disk(node).await;
    for task in cell.state().plan.tasks() {
        is_to_blame = is_to_blame || machine::examine_driver(node, task.driver).await;
    }
    is_to_blame
}

/// Makes the directory and the network, and gives the allocation's own address.
async fn make_room(node: &Node, cell: &Cell) -> Result<Option<std::net::IpAddr>, String> {
    // Saved first, so that whatever is made here is found again.
    cell.save().map_err(|error| format!("cannot save the allocation's state: {error}"))?;
    let state = cell.state();
    let users = Users::of(node, cell);
    let made = cell.disk.run(move || users.make_directories());
    made.await.map_err(|error| format!("cannot make the allocation's directory: {error}"))?;
    sticky::take_over(node, cell).await.map_err(|error| format!("cannot take over the sticky disk: {error}"))?;
    let network =
        task::network(node, &state).await.map_err(|error| format!("cannot make the allocation's network: {error}"))?;
    Ok(network.map(|network| network.ip))
}

/// Waits until the servers have stored the present state, in which stopping tasks have no services.
pub(crate) async fn services_withdrawn(node: &Node, cell: &Cell) {
    let state = cell.state();
    let offers_any =
        !state.plan.group().services.is_empty() || state.plan.tasks().any(|task| !task.services.is_empty());
    if offers_any && !state.progress.forgotten && node.uplink.is_up() {
        let _ = timeout(WITHDRAWAL_WAIT, cell.stored.subscribe().wait_for(|stored| *stored >= state.serial)).await;
    }
}

/// Once the allocation is ending, lets its tasks be signalled when nobody is sent to them any more.
async fn wind_down(node: &Node, cell: &Cell) {
    cell.until(|state| state.is_ending() && state.progress.stage >= Stage::Running).await;
    let state = cell.state();
    if state.progress.stage == Stage::Running {
        let delay = state.plan.group().shutdown_delay.unwrap_or_default();
        let drained = async {
            services_withdrawn(node, cell).await;
            if delay > Nanos::ZERO {
                let _ = timeout(delay.to_std(), cell.until(|state| state.plan.skips_shutdown_delay())).await;
            }
        };
        let needless = cell.until(|state| {
            state.progress.abandoned
                || !state.tasks().any(|(task, record)| record.is_running() && !lifecycle::is_poststop(task))
        });
        // Cancel-safe: both arms only wait.
        tokio::select! {
            () = drained => {}
            () = needless => {}
        }
        cell.update(|state| state.progress.stage = Stage::Killing);
    }
    // Nobody can see or stop the poststop tasks of a forgotten allocation, so they get only so long.
    cell.until(|state| {
        state.progress.forgotten && state.tasks().all(|(task, record)| record.is_dead() || lifecycle::is_poststop(task))
    })
    .await;
    sleep(node.config().max_kill_timeout).await;
    cell.update(|state| state.progress.abandoned = true);
}

async fn stop_when_cut_off(node: &Node, cell: &Cell) {
    let limit = |state: &super::AllocState| {
        state.plan.group().disconnect.as_ref()?.stop_on_client_after.filter(|after| *after > Nanos::ZERO)
    };
    loop {
        let after = cell.wait_for(limit).await;
        tokio::select! {
            // Cancel-safe: both arms only wait, and the time counts from the loss of the link.
            () = cell.until(|state| limit(state) != Some(after)) => {}
            () = node.uplink.down_for(after.to_std()) => break,
        }
    }
    cell.update(|state| {
        state.progress.ending.get_or_insert(Ending::Disconnected);
    });
}

/// Gives up the network and the secrets. Only then is the allocation reported as finished.
async fn release(node: &Node, cell: &Cell) {
    let state = cell.state();
    Box::pin(crate::firewall::withdraw(node, &state)).await;
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
    if state.plan.group().network().is_some_and(|network| network.mode != NetworkMode::Host) {
        for _ in 0..RELEASE_TRIES {
            let Err(error) = node.drivers.networks().destroy(&cell.id.to_string()).await else { break };
            tracing::warn!(alloc = %cell.id, %error, "cannot remove an allocation's network");
            if state.plan.tasks().any(|task| node.machine.fitness.is_driver_down(task.driver)) {
                // It is swept when the driver returns.
                break;
            }
            sleep(backoff.next_delay()).await;
        }
    }
    if let Err(error) = cell.dir.drop_secrets(&cell.disk, state.plan.task_names()).await {
        tracing::warn!(alloc = %cell.id, %error, "cannot destroy an allocation's secrets");
    }
    // Before the report, since the servers may need that very disk to store it.
    if cell.state().progress.overran_disk
        && let Err(error) = cell.dir.remove().await
    {
        tracing::warn!(alloc = %cell.id, %error, "cannot remove all of an allocation that filled the disk");
    }
    cell.update(|state| state.progress.stage = Stage::Released);
}
