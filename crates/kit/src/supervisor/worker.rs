//! The loop of one worker: open the resource, run, close it, back off, and repeat.
//!
//! Invariant: every resource that was opened is closed once, before the next run and before the key is free.

use std::sync::Arc;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::table::{WorkerFn, WorkerHandle};
use super::{BoxError, Exit, Key, Resource, WorkerError, WorkerResult, WorkerState};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Restart {
    OnFailure,
    Never,
}

pub(super) struct NoResource;

impl NoResource {
    pub(super) async fn open() -> Result<Self, BoxError> {
        Ok(Self)
    }
}

impl Resource for NoResource {
    async fn close(&self) -> Result<(), BoxError> {
        Ok(())
    }
}

pub(super) fn worker_fn<K, R, O, OFut, F, Fut>(mut open: O, mut run: F, restart: Restart) -> WorkerFn<K>
where
    K: Key,
    R: Resource,
    O: FnMut() -> OFut + Send + 'static,
    OFut: Future<Output = Result<R, BoxError>> + Send + 'static,
    F: FnMut(Arc<R>, CancellationToken) -> Fut + Send + 'static,
    Fut: Future<Output = WorkerResult> + Send + 'static,
{
    Box::new(move |handle| {
        Box::pin(async move {
            let (supervisor, options) = (handle.table.name.as_str(), &handle.table.options);
            let mut backoff = options.backoff.clone();
            loop {
                let error = match handle.stop.run_until_cancelled(catch_failure(async { open().await })).await {
                    None => return Ok(()),
                    Some(Err(error)) => error,
                    Some(Ok(resource)) => {
                        let resource = Arc::new(resource);
                        let began = Instant::now();
                        // Boxed, so that a large future is not laid out once per layer around it.
                        let ended = run_once(&handle, |cancel| Box::pin(run(Arc::clone(&resource), cancel))).await;
                        if began.elapsed() >= options.stable_after {
                            backoff.reset();
                        }
                        if let Err(error) = catch_failure(async { resource.close().await }).await {
                            let worker = &handle.key;
                            tracing::warn!(supervisor, %worker, %error, "cannot close a worker's resource");
                        }
                        match ended {
                            Ok(()) => return Ok(()),
                            Err(error) => error,
                        }
                    }
                };
                handle.failed(&error);
                if restart == Restart::Never || handle.stop.is_cancelled() {
                    tracing::error!(supervisor, worker = %handle.key, %error, "worker failed");
                    return Err(error);
                }
                let delay = backoff.next_delay();
                tracing::warn!(supervisor, worker = %handle.key, %error, ?delay, "worker failed; restarting");
                handle.enter(WorkerState::Waiting);
                if handle.stop.run_until_cancelled(tokio::time::sleep(delay)).await.is_none() {
                    return Ok(());
                }
                handle.enter(WorkerState::Starting);
            }
        })
    })
}

/// One run. `Ok` means that the worker is not restarted.
async fn run_once<K: Key, Fut>(
    handle: &WorkerHandle<K>,
    run: impl FnOnce(CancellationToken) -> Fut,
) -> Result<(), WorkerError>
where
    Fut: Future<Output = WorkerResult>,
{
    if handle.stop.is_cancelled() {
        return Ok(());
    }
    handle.enter(WorkerState::Running);
    let cancel = handle.stop.child_token();
    let _cancel_on_exit = cancel.clone().drop_guard();
    let running = catch_failure(async { run(cancel).await });
    match handle.table.grace_expired.run_until_cancelled(running).await.ok_or(WorkerError::Stuck)?? {
        Exit::Stopped if !handle.stop.is_cancelled() => Err(WorkerError::Quit),
        Exit::Stopped | Exit::Finished => Ok(()),
    }
}

async fn catch_failure<T>(work: impl Future<Output = Result<T, BoxError>>) -> Result<T, WorkerError> {
    crate::panic::catch(work).await.map_err(WorkerError::Panicked)?.map_err(|error| WorkerError::Failed(error.into()))
}
