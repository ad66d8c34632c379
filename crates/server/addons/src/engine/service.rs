//! The queue service: the kit's queues, with the queue names and queries of add-ons.

use tarpan_kit::{
    Queues,
    queues::{Drained, QueueError, QueueOptions, Task as _, TaskId, View},
    supervisor::ShuttingDown,
};
use tarpan_model::id::ModuleName;

use super::task::{AddonTask, HookRun, Outcome, Turn};

pub const MAIN: &str = "main";
pub const PARALLEL_QUEUES: usize = 20;
const PARALLEL_PREFIX: &str = "parallel_queue_";
const COMPACT_AT: usize = 100;
/// Compaction is what keeps a queue short. This is more than all hooks of the largest bundle can have queued.
const CAPACITY: usize = 3 * COMPACT_AT * tarpan_bundle::MAX_FILES;

/// The queue for the module at this position among those of one order.
pub fn parallel(position: usize) -> String {
    format!("{PARALLEL_PREFIX}{}", position % PARALLEL_QUEUES)
}

pub fn is_parallel(name: &str) -> bool {
    name.starts_with(PARALLEL_PREFIX)
}

pub struct QueueService {
    pub queues: Queues<AddonTask>,
}

impl QueueService {
    pub fn new(name: String) -> Self {
        Self { queues: Queues::new(name) }
    }

    /// Does nothing if the queue exists.
    pub fn create_and_start<F>(
        &self,
        name: &str,
        handler: impl Fn(Turn) -> F + Send + Sync + 'static,
    ) -> Result<(), ShuttingDown>
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        let options =
            QueueOptions::default().with_capacity(CAPACITY).with_compaction(COMPACT_AT, AddonTask::merge_later);
        self.queues.open(name, options, handler)
    }

    pub fn exists(&self, name: &str) -> bool {
        self.queues.exists(name)
    }

    pub fn length(&self, name: &str) -> usize {
        self.queues.length(name)
    }

    pub fn append(&self, name: &str, task: AddonTask) -> Result<(), QueueError> {
        self.queues.append(name, task)
    }

    pub fn append_to_main(&self, task: AddonTask) -> Result<(), QueueError> {
        self.append(MAIN, task)
    }

    /// Over `main` and the parallel queues, at one moment.
    pub fn converge_tasks(&self) -> usize {
        let count = |view: View<'_, AddonTask>| {
            converging(&view).flat_map(|name| view.tasks(name)).filter(|entry| entry.task.is_part_of_converge()).count()
        };
        self.queues.inspect(count)
    }

    /// Removes every task and cancels the running one. Returns `None` for `main`, which is left alone.
    pub fn drain(&self, name: &str) -> Option<Drained<AddonTask>> {
        (name != MAIN).then(|| self.queues.drain(name, |_| true))
    }

    /// Removes some tasks from all queues, and leaves the others where they are.
    pub fn remove_everywhere(&self, picks: impl Fn(&AddonTask) -> bool) -> Vec<Drained<AddonTask>> {
        let names: Vec<_> = self.queues.inspect(|view| view.names().map(str::to_owned).collect());
        names.iter().map(|name| self.queues.drain(name, &picks)).collect()
    }

    /// Merges the runs of the same hook that directly follow one. Returns the result, unless there were none.
    pub fn combine(&self, name: &str, id: TaskId) -> Option<HookRun> {
        // Synchronizations that the converge waits for are kept apart from those that it does not.
        let waits =
            |task: &AddonTask| task.hook_run().filter(|run| !run.pending_syncs.is_empty()).map(HookRun::is_awaited);
        let mut so_far = None;
        let joins = |task: &AddonTask, next: &AddonTask| {
            so_far = so_far.or(waits(task)).or(waits(next));
            task.compaction_key().is_some_and(|key| Some(key) == next.compaction_key())
                && waits(next).is_none_or(|next| Some(next) == so_far)
        };
        match self.queues.combine(name, id, joins)? {
            AddonTask::Hook(run) => Some(run),
            _ => None,
        }
    }

    pub fn remove_adjacent_converges(&self, name: &str, id: TaskId) {
        self.queues.remove_adjacent(name, id, |task| matches!(task, AddonTask::Converge));
    }

    /// A run that is under way does not count, since it may already have read old values.
    pub fn main_has_pending_run(&self, module: &ModuleName) -> bool {
        self.queues.inspect(|view| view.pending(MAIN).any(|entry| entry.task.runs(module)))
    }

    /// In `main`, or in the parallel queue where it waits for its next try.
    pub fn has_pending_run(&self, module: &ModuleName) -> bool {
        self.main_has_pending_run(module)
            || self
                .queues
                .inspect(|view| converging(&view).flat_map(|name| view.pending(name)).any(|it| it.task.runs(module)))
    }

    pub fn pending_converges(&self) -> usize {
        self.queues.inspect(|view| view.pending(MAIN).filter(|entry| matches!(entry.task, AddonTask::Converge)).count())
    }

    pub fn main_has_crd_task_after(&self, id: TaskId) -> bool {
        let find = |view: View<'_, AddonTask>| {
            view.tasks(MAIN)
                .skip_while(|entry| entry.id != id)
                .skip(1)
                .any(|entry| matches!(entry.task, AddonTask::EnsureCrds(_)))
        };
        self.queues.inspect(find)
    }
}

fn converging<'a>(view: &View<'a, AddonTask>) -> impl Iterator<Item = &'a str> + use<'a> {
    view.names().filter(|name| *name == MAIN || is_parallel(name))
}

#[cfg(test)]
mod tests;
