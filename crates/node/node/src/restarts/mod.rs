//! Restarts the tasks whose templates have changed when it is the allocation's turn, and then watches its health.
//!
//! Invariant: a pending restart is saved with the files that caused it, so neither a new agent nor a new server loses
//! or repeats it. Timeouts use this agent's monotonic clock, and start over with the next agent.

mod dependencies;
mod state;

use std::future::pending;

use tokio::time::{sleep, timeout};

pub(crate) use self::dependencies::{listed_during_restart, note_upstreams, note_withdrawn, report_dependencies};
pub(crate) use self::state::{Restarts, group_delay, is_main_task_down, reconcile, report, request, takes_turns};
use crate::alloc::{AllocCell, AllocState};
use crate::provision::AllocCx;

/// Never returns. May be dropped at any `await`.
pub(crate) async fn follow(cx: &AllocCx) {
    let cell = &*cx.cell;
    loop {
        cell.until(|now| (now.progress.restarts.is_open() || dependencies::has_withdrawn(now)) && state::is_known(now))
            .await;
        // Boxed, so that an allocation that never restarts uses no memory for it.
        if cell.state().progress.restarts.is_under_way() {
            Box::pin(watch_health(cell)).await;
        } else if cell.state().progress.restarts.is_open() {
            Box::pin(wait_for_turn(cx)).await;
        } else {
            Box::pin(expire_withdrawn(cell)).await;
        }
    }
}

async fn wait_for_turn(cx: &AllocCx) {
    let cell = &*cx.cell;
    let uncoordinated = async {
        loop {
            // A halt of restarts stays in force while the servers are unreachable.
            cell.until(|now| !state::is_held(now)).await;
            // Cancel-safe: both arms only wait.
            tokio::select! {
                () = cell.until(state::is_held) => {}
                () = cx.until_uncoordinated(|| cell.state().progress.restarts.splay().to_std()) => return,
            }
        }
    };
    // Cancel-safe: both arms only wait.
    tokio::select! {
        () = cell.until(|now| !now.progress.restarts.is_open() || state::may_begin(now)) => {}
        () = uncoordinated => {}
    }
    // The disk may have filled up meanwhile, and a task that is stopped then cannot start again.
    let _ = cx.machine.conditions.subscribe().wait_for(|now| !now.disk.is_down()).await;
    cell.update(state::begin);
}

/// A restart whose health ignores checks can finish before its services are back. They stay withdrawn until
/// `healthy_deadline` at most.
async fn expire_withdrawn(cell: &AllocCell) {
    let deadline = state::policy(&cell.state()).healthy_deadline.to_std();
    let is_over = |now: &AllocState| now.progress.restarts.is_open() || !dependencies::has_withdrawn(now);
    if timeout(deadline, cell.until(is_over)).await.is_err() {
        cell.update(|state| state.progress.restarts.dependencies.withdrawn.clear());
    }
}

async fn watch_health(cell: &AllocCell) {
    let policy = state::policy(&cell.state());
    let healthy = async {
        loop {
            let runs = cell.wait_for(state::healthy_runs).await;
            let broken = cell.until(|now| state::healthy_runs(now).as_ref() != Some(&runs));
            if timeout(policy.min_healthy_time.to_std(), broken).await.is_err() {
                return;
            }
        }
    };
    let overdue = async {
        // The deadline does not include the time that the old run takes to stop.
        cell.until(|now| now.progress.tasks.iter().all(|task| task.stop_request.is_none())).await;
        sleep(policy.healthy_deadline.to_std()).await;
        cell.until(|now| state::healthy_runs(now).is_none()).await;
        cell.update(state::miss_deadline);
        pending().await
    };
    let is_over = |now: &AllocState| !now.progress.restarts.is_under_way();
    // Cancel-safe: the arms only wait, and make atomic updates.
    tokio::select! {
        () = healthy => cell.update(state::succeed),
        () = cell.until(state::may_try_again) => cell.update(state::begin),
        () = cell.until(is_over) => {}
        () = overdue => {}
    }
}
