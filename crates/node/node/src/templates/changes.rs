//! Follows the data of a running task's templates: `wait`, then the new file, then `splay`, then the `change_mode`.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::time::Duration;

use tarpan_driver_spec::Signal;
use tarpan_model::id::ServiceName;
use tarpan_model::job::{ChangeMode, ChangeScript, Wait};
use tarpan_model::service::ServiceInstance;
use tarpan_model::task_state::{EventDetail, TaskEventType};
use tarpan_template::Dependency;
use tokio::time::Instant;

use super::{DataSubscriptions, Digest, Lookups, RenderOutcome, TaskTemplates, failure};
use crate::provision::Failure;
use crate::restarts;
use crate::task::RunHandle;

/// Caps every wait and splay, so that adding them to an `Instant` cannot overflow.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
const DISK_RETRY: Duration = Duration::from_secs(1);

/// A change that is delayed until the data has stopped changing.
#[derive(Clone, Copy)]
struct DelayedChange {
    first: Instant,
    latest: Instant,
    text: Digest,
}

impl DelayedChange {
    /// After `min` of quiet, and at the latest `max` after the first change.
    fn due(self, wait: Option<&Wait>) -> Instant {
        let length = |length: Option<tarpan_model::time::Nanos>| length.map(|length| length.to_std().min(LONGEST));
        let min = wait.and_then(|wait| length(wait.min)).unwrap_or_default();
        let max = wait.and_then(|wait| length(wait.max)).filter(|max| *max >= min).unwrap_or(4 * min);
        (self.latest + min).min(self.first + max)
    }
}

impl TaskTemplates {
    /// Ends only with a failure that must end the task.
    pub async fn follow(&mut self, subscriptions: &mut DataSubscriptions) -> Result<Infallible, Failure> {
        let mut held: BTreeMap<usize, DelayedChange> = BTreeMap::new();
        // The changed files that the task has not been notified of, and when it will be.
        let (mut unnotified, mut notify_at) = (BTreeSet::new(), None);
        let mut awaits_disk = false;
        loop {
            let mut wake_at = Vec::new();
            for position in (0..self.entries.len()).filter(|position| self.is_followed(*position)).collect::<Vec<_>>() {
                let (earlier, written) = (held.remove(&position), self.entries[position].written);
                let Some(RenderOutcome::Ready(text, rendered)) = self.render_again(position, subscriptions).await?
                else {
                    continue;
                };
                if written.is_some_and(|written| !written.differs(rendered)) {
                    continue;
                }
                let (now, spec) = (Instant::now(), self.spec(position));
                let change = earlier.filter(|earlier| earlier.text == rendered.text).unwrap_or(DelayedChange {
                    first: earlier.map_or(now, |earlier| earlier.first),
                    latest: now,
                    text: rendered.text,
                });
                let due = change.due(spec.wait.as_ref().or(self.context.cx.config().template_wait.as_ref()));
                if due > now {
                    held.insert(position, change);
                    wake_at.push(due);
                    continue;
                }
                let splay = if spec.change_mode == ChangeMode::Noop { Duration::ZERO } else { spec.splay.to_std() };
                notify_at.get_or_insert(now + splay.min(LONGEST).mul_f64(fastrand::f64()));
                unnotified.insert(position);
                self.write(position, text, rendered).await?;
            }
            self.subscribe(subscriptions);
            if notify_at.take_if(|at| *at <= Instant::now()).is_some() {
                // A task that is stopped on a full disk cannot start again.
                let restarts =
                    unnotified.iter().any(|position| self.spec(*position).change_mode == ChangeMode::Restart);
                let is_held = restarts && Box::pin(self.context.cx.examine_disk()).await;
                if !std::mem::replace(&mut awaits_disk, is_held) && is_held {
                    self.note(
                        TaskEventType::HookMessage,
                        "Template re-rendered; the restart waits for the node's disk".into(),
                    );
                }
                if is_held {
                    notify_at = Some(Instant::now() + DISK_RETRY);
                } else {
                    self.apply_change_mode(std::mem::take(&mut unnotified)).await?;
                }
            }
            self.pause(subscriptions, wake_at.into_iter().chain(notify_at).min()).await;
        }
    }

    /// `None` for a template that exceeds a limit, but with which an earlier agent started the task. The task keeps
    /// running.
    async fn render_again(
        &mut self,
        position: usize,
        subscriptions: &mut DataSubscriptions,
    ) -> Result<Option<RenderOutcome>, Failure> {
        let error = match self.render(position, subscriptions).await {
            Ok(outcome) => return Ok(Some(outcome)),
            Err(error) => error,
        };
        let entry = &mut self.entries[position];
        if !(entry.is_inherited && entry.written.is_some() && error.kind() == io::ErrorKind::QuotaExceeded) {
            return Err(failure(self.spec(position), error));
        }
        (entry.used, entry.lookups) = (Some(BTreeSet::new()), Lookups::default());
        let path = &self.spec(position).dest_path;
        self.note(
            TaskEventType::Template,
            format!("Template {path:?} keeps its text and is not rendered again: {error}"),
        );
        Ok(None)
    }

    /// The files are recorded as delivered only afterwards, so if the agent is killed first, the next one applies the
    /// change mode.
    async fn apply_change_mode(&self, changed: BTreeSet<usize>) -> Result<(), Failure> {
        let with_mode =
            |mode| changed.iter().map(|position| self.spec(*position)).filter(move |spec| spec.change_mode == mode);
        let restart = with_mode(ChangeMode::Restart).next().is_some();
        // A restart that waits for its turn may wait long, so it does not replace a signal or script.
        let restarts_now = restart && !restarts::takes_turns(&self.cell.state());
        let task = RunHandle::of(&*self.context.cx.drivers, &self.cell.state(), self.number).filter(|_| !restarts_now);
        if let Some(task) = task {
            let signals: BTreeSet<_> =
                with_mode(ChangeMode::Signal).map(|spec| task.active_run.env.expand(&spec.change_signal)).collect();
            for name in signals {
                self.signal(&task, &name).await?;
            }
            let mut scripts: Vec<_> =
                with_mode(ChangeMode::Script).filter_map(|spec| spec.change_script.as_ref()).collect();
            scripts.dedup();
            for script in scripts {
                self.run_script(&task, script).await?;
            }
        }
        self.cell.update(|state| {
            self.save(state);
            if restart {
                let lists_itself = self.lists_any(&state.progress.services);
                let splay = with_mode(ChangeMode::Restart).map(|spec| spec.splay).max().unwrap_or_default();
                restarts::request(state, self.number, lists_itself, splay, fastrand::u32(..));
            }
        });
        Ok(())
    }

    /// The data whose change restarts the task.
    fn restart_dependencies(&self) -> impl Iterator<Item = &Dependency> {
        let restarts = |position| self.is_followed(position) && self.spec(position).change_mode == ChangeMode::Restart;
        let restarting = self.entries.iter().enumerate().filter(move |(position, _)| restarts(*position));
        restarting.flat_map(|(_, entry)| entry.used.iter().flatten())
    }

    pub(super) fn upstreams(&self) -> BTreeSet<ServiceName> {
        let names = self.restart_dependencies().filter_map(|used| match used {
            Dependency::Service { name } => Some(name.as_str().into()),
            _ => None,
        });
        names.collect()
    }

    /// Whether a template that restarts the task reads one of these services.
    fn lists_any(&self, services: &[ServiceInstance]) -> bool {
        self.restart_dependencies().any(|used| match used {
            Dependency::Service { name } => services.iter().any(|service| service.name.as_str() == name),
            Dependency::Services | Dependency::Node { .. } => !services.is_empty(),
            _ => false,
        })
    }

    fn note(&self, kind: TaskEventType, message: String) {
        self.cell.update(|state| state.task_mut(self.number).note(kind, message));
    }

    async fn signal(&self, task: &RunHandle, name: &str) -> Result<(), Failure> {
        let signal: Signal = name.parse().map_err(|error| Failure::permanent(TaskEventType::Template, error))?;
        match task.driver.signal(&task.id, signal).await {
            Ok(()) => {
                let (message, detail) =
                    (format!("Task being sent signal {signal}: Template re-rendered"), EventDetail::about(signal));
                self.cell
                    .update(|state| state.task_mut(self.number).note_with(TaskEventType::Signaling, message, detail));
            }
            Err(error) => self.note(TaskEventType::HookFailed, format!("Template failed to send {signal}: {error}")),
        }
        Ok(())
    }

    async fn run_script(&self, task: &RunHandle, script: &ChangeScript) -> Result<(), Failure> {
        let ChangeScript { command, args, timeout, fail_on_error } = script;
        let limit = if timeout.0 > 0 { timeout.to_std() } else { Duration::from_secs(5) };
        let why = match task.script(command, args, limit).await {
            Ok((exit, _)) if exit.success() => {
                self.note(
                    TaskEventType::HookMessage,
                    format!("Template successfully ran script {command}. Exit code: 0"),
                );
                return Ok(());
            }
            Ok((exit, output)) => format!("exit code {}: {}", exit.code().unwrap_or(-1), output.trim()),
            Err(error) => error.to_string(),
        };
        let message = format!("Template failed to run script {command} on change: {why}");
        if *fail_on_error {
            return Err(Failure::permanent(TaskEventType::HookFailed, message));
        }
        self.note(TaskEventType::HookFailed, message);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tarpan_model::time::Nanos;

    use super::*;

    #[test]
    fn a_change_waits_for_quiet_but_not_for_ever() {
        let first = Instant::now();
        let due = |latest, min: Option<i64>, max: Option<i64>| {
            let wait = Wait { min: min.map(Nanos::seconds), max: max.map(Nanos::seconds) };
            let held = DelayedChange { first, latest: first + Duration::from_secs(latest), text: Digest::default() };
            (held.due(Some(&wait)) - first).as_secs()
        };
        assert_eq!(
            [due(0, None, None), due(1, Some(2), Some(10)), due(9, Some(2), Some(10)), due(9, Some(2), None)],
            [0, 3, 10, 8]
        );
    }
}
