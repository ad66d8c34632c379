//! The worker of one queue: take a task, run it, record its outcome, and sleep when there is none.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{Outcome, Task, TaskLists, Turn};
use crate::{Exit, WorkerResult};

pub(super) async fn work<T, F, Fut>(
    lists: TaskLists<T>,
    name: String,
    handler: Arc<F>,
    stop: CancellationToken,
) -> WorkerResult
where
    T: Task,
    F: Fn(Turn<T>) -> Fut,
    Fut: Future<Output = Outcome<T>>,
{
    while !stop.is_cancelled() {
        let (cancel, ended) = (stop.child_token(), CancellationToken::new());
        let (next, changed) = match lists.lock().get_mut(&name) {
            Some(list) => (list.start(&cancel, &ended), list.changed.clone()),
            None => return Ok(Exit::Finished),
        };
        match next {
            Ok((id, task)) => {
                let _signal_on_exit = ended.drop_guard();
                let turn = Turn { queue: name.clone(), id, task, cancel };
                let outcome = crate::panic::catch(async { Box::pin(handler(turn)).await }).await;
                let outcome = outcome.unwrap_or_else(|message| Outcome::fail(format!("panicked: {message}")));
                if let Some(list) = lists.lock().get_mut(&name) {
                    list.finish(outcome);
                }
                // A handler that never awaits must not monopolise the thread.
                tokio::task::consume_budget().await;
            }
            // Cancel-safe: a notification that loses the race stays stored, and the queue is read again either way.
            Err(Some(until)) => {
                stop.run_until_cancelled(tokio::time::timeout_at(until, changed.notified())).await;
            }
            Err(None) => drop(stop.run_until_cancelled(changed.notified()).await),
        }
    }
    Ok(Exit::Stopped)
}
