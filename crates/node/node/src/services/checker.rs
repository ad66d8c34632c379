//! Runs the checks of an allocation's registered services, and no others.
//!
//! The allocation's state changes only when a status does, so a steady check costs the servers nothing.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tarpan_model::service::{CheckResult, CheckStatus, ServiceInstance};
use tarpan_model::task_state::TaskEventType;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::probe::Probe;
use super::tracker::CheckTracker;
use super::turns::{AllocTurns, CheckTurns};
use crate::alloc::{AllocCell, AllocState};
use crate::provision::AllocCx;
use crate::task::StopRequest;

/// A check keeps its turn for this much of its pause, so turns bound how often checks run too.
const LEAST_TURN: Duration = Duration::from_millis(100);
/// A change saves and reports all of an allocation's checks, so the more it has, the longer changes are batched.
const BATCH_DELAY_PER_CHECK: Duration = Duration::from_micros(250);

/// The last run of each check, by its id.
#[derive(Default)]
pub(crate) struct LatestResults(Mutex<HashMap<String, CheckResult>>);

impl LatestResults {
    pub fn applied_to(&self, mut services: Vec<ServiceInstance>) -> Vec<ServiceInstance> {
        let latest = self.0.lock();
        for check in services.iter_mut().flat_map(|service| &mut service.checks) {
            if let Some(newer) = latest.get(&check.id).filter(|newer| newer.time > check.time) {
                check.clone_from(newer);
            }
        }
        services
    }
}

/// What the checks of one allocation share.
struct Shared {
    turns: AllocTurns,
    /// The changes that are not in its state yet.
    changes: Mutex<Vec<CheckChange>>,
    changed: Notify,
}

struct CheckChange {
    probe: Arc<Probe>,
    /// `Some` if its status has changed.
    result: Option<CheckResult>,
    is_restart_due: bool,
}

pub(crate) async fn check(cx: &AllocCx, node_turns: &CheckTurns) {
    let cell = &*cx.cell;
    let listener = cell.listen();
    let turns = AllocTurns::new(cell.state().assignment.job.namespace.clone());
    let shared = Shared { turns, changes: Mutex::default(), changed: Notify::new() };
    let mut publishing = pin!(keep_published(cell, &shared));
    let mut handles: HashMap<usize, (Arc<Probe>, AbortHandle)> = HashMap::new();
    let mut running = FuturesUnordered::new();
    loop {
        // Cancel-safe: the checks live in `running`, not in the future that polls it, and `publishing` is borrowed.
        let state = tokio::select! {
            state = listener.recv() => state,
            Some(_) = running.next() => continue,
            never = &mut publishing => match never {},
        };
        let Some(state) = state else { return };
        let registered = registered(&state);
        for (_, (probe, handle)) in handles.extract_if(|key, _| !registered.contains(key)) {
            handle.abort();
            cell.latest_checks.0.lock().remove(&probe.id);
        }
        for probe in &state.registrations.probes {
            handles.entry(key(probe)).or_insert_with(|| {
                let (repeating, handle) = abortable(repeat(cx, node_turns, &shared, probe.clone()));
                running.push(repeating);
                (probe.clone(), handle)
            });
        }
    }
}

/// A probe that was withdrawn and registered again is a new one, though its id is the same.
fn key(probe: &Arc<Probe>) -> usize {
    Arc::as_ptr(probe).addr()
}

fn registered(state: &AllocState) -> HashSet<usize> {
    state.registrations.probes.iter().map(key).collect()
}

async fn repeat(cx: &AllocCx, node_turns: &CheckTurns, shared: &Shared, probe: Arc<Probe>) {
    let cell = &*cx.cell;
    let find = |state: &AllocState| {
        state.progress.services.iter().flat_map(|one| &one.checks).find(|one| one.id == probe.id).cloned()
    };
    let Some(mut result) = find(&cell.state()) else { return };
    let is_unconfirmed = || cell.state().progress.restarts.awaits_first_pass(&probe.id);
    let first_status = if is_unconfirmed() { CheckStatus::Pending } else { result.status };
    let (mut tracker, began) = (CheckTracker::new(&probe.check, first_status), Instant::now());
    loop {
        let turn = Box::pin(shared.turns.take(node_turns)).await;
        let outcome = Box::pin(probe.run(cx)).await;
        let is_restart_due = tracker.record(outcome.status, began.elapsed());
        let (status, has_changed) = match is_unconfirmed() {
            true if tracker.status > CheckStatus::Warning => (result.status, false),
            true => (tracker.status, true),
            false => (tracker.status, tracker.status != result.status),
        };
        result = CheckResult {
            status,
            output: outcome.output,
            status_code: outcome.code,
            time: crate::clock::now(),
            ..result
        };
        cell.latest_checks.0.lock().insert(probe.id.clone(), result.clone());
        if has_changed || is_restart_due {
            let result = has_changed.then(|| result.clone());
            shared.changes.lock().push(CheckChange { probe: probe.clone(), result, is_restart_due });
            shared.changed.notify_one();
        }
        let pause = tracker.pause(began.elapsed());
        let held = if turn.is_shared() { pause.min(LEAST_TURN) } else { Duration::ZERO };
        if !held.is_zero() {
            sleep(held).await;
        }
        drop(turn);
        sleep(pause - held).await;
    }
}

async fn keep_published(cell: &AllocCell, shared: &Shared) -> Infallible {
    loop {
        shared.changed.notified().await;
        let changes = std::mem::take(&mut *shared.changes.lock());
        cell.update(|state| publish(state, changes));
        let checks = cell.state().registrations.probes.len();
        sleep(BATCH_DELAY_PER_CHECK.saturating_mul(checks.try_into().unwrap_or(u32::MAX))).await;
    }
}

fn publish(state: &mut AllocState, mut changes: Vec<CheckChange>) {
    let registered = registered(state);
    changes.retain(|change| registered.contains(&key(&change.probe)));
    let results = changes.iter().filter_map(|change| Some((&change.probe.id, change.result.as_ref()?)));
    let results: HashMap<_, _> = results.collect();
    for shown in state.progress.services.iter_mut().flat_map(|service| &mut service.checks) {
        if let Some(result) = results.get(&shown.id) {
            shown.clone_from(result);
            state.progress.restarts.note_pass(&shown.id);
        }
    }
    for CheckChange { probe, .. } in changes.iter().filter(|change| change.is_restart_due) {
        let why = format!("healthcheck: check {:?} unhealthy", probe.check.name);
        for (number, task) in state.progress.tasks.iter_mut().enumerate() {
            if probe.restarts.is_none_or(|only| only == number) {
                task.request_stop(StopRequest::RestartAsFailure, TaskEventType::RestartSignaled, &why);
            }
        }
    }
}
