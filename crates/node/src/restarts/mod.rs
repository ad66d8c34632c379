//! Restarts the tasks whose templates have changed: when it is the allocation's turn, and then watches its health.
//!
//! Invariant: a restart that is owed is saved with the files that caused it, so neither a new agent nor a new server
//! loses or repeats it. Times are measured by this agent's own steady clock, and begin anew with the next agent.

mod state;

use std::future::pending;

use tokio::time::{sleep, timeout};

pub(crate) use self::state::{Restarts, ask, group_delay, is_main_task_down, report, settle};
use crate::agent::Node;
use crate::alloc::{AllocState, Cell};

/// Never returns. May be dropped at any `await`.
pub(crate) async fn follow(node: &Node, cell: &Cell) {
    loop {
        cell.until(|now| now.progress.restarts.is_open() && state::is_known(now)).await;
        // Boxed, so that an allocation that never restarts keeps no room for it.
        if cell.state().progress.restarts.is_under_way() {
            Box::pin(watch_health(cell)).await;
        } else {
            Box::pin(wait_for_turn(node, cell)).await;
        }
    }
}

async fn wait_for_turn(node: &Node, cell: &Cell) {
    let unaided = async {
        loop {
            // Data that is known to break the task is no better for the servers being away.
            cell.until(|now| !state::is_held(now)).await;
            // Cancel-safe: both arms only wait.
            tokio::select! {
                () = cell.until(state::is_held) => {}
                () = on_its_own(node, cell) => return,
            }
        }
    };
    // Cancel-safe: both arms only wait.
    tokio::select! {
        () = cell.until(|now| !now.progress.restarts.is_open() || state::may_begin(now)) => {}
        () = unaided => {}
    }
    cell.update(state::begin);
}

/// Returns when there is no server to give turns, spread by `splay`.
async fn on_its_own(node: &Node, cell: &Cell) {
    // The change has just waited for its part of `splay`. Those that have queued for a turn since must spread again.
    if node.uplink.lacks_coordinator() {
        return;
    }
    loop {
        node.uplink.until_no_coordinator().await;
        sleep(cell.state().progress.restarts.splay().to_std().mul_f64(fastrand::f64())).await;
        if node.uplink.lacks_coordinator() {
            return;
        }
    }
}

async fn watch_health(cell: &Cell) {
    let policy = state::policy(&cell.state());
    let steady = async {
        loop {
            let spell = cell.wait_for(state::healthy_spell).await;
            let broken = cell.until(|now| state::healthy_spell(now).as_ref() != Some(&spell));
            if timeout(policy.min_healthy_time.to_std(), broken).await.is_err() {
                return;
            }
        }
    };
    let overdue = async {
        // The deadline does not include the time that the old run takes to stop.
        cell.until(|now| now.progress.tasks.iter().all(|task| task.order.is_none())).await;
        sleep(policy.healthy_deadline.to_std()).await;
        cell.until(|now| state::healthy_spell(now).is_none()).await;
        cell.update(state::miss_deadline);
        pending().await
    };
    let is_over = |now: &AllocState| !now.progress.restarts.is_under_way();
    // Cancel-safe: the arms only wait, and make whole changes.
    tokio::select! {
        () = steady => cell.update(state::succeed),
        () = cell.until(state::may_try_again) => cell.update(state::begin),
        () = cell.until(is_over) => {}
        () = overdue => {}
    }
}
