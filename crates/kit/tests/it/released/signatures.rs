//! The published paths, methods, fields and variants, with their types. The compiler is the check: nothing here runs.

#![expect(dead_code, reason = "it only has to compile")]

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tarpan_kit::{
    Backoff, Batch, BatchError, BatchOptions, Batcher, BoxError, Broadcaster, CancellationToken, Committer, Exit,
    Listener, Outcome, Queues, Reactor, ReconcileError, Supervisor, Turn, Turns, WorkerError, WorkerReport,
    WorkerResult, WorkerState, batcher, broadcaster, queues, reactor, supervisor, turns,
};

const SECOND: Duration = Duration::from_secs(1);
const BACKOFF: Backoff = Backoff::new(SECOND, SECOND).with_factor(2.0).with_jitter(0.1);

fn is_handle<T: Clone + Send + Sync + std::fmt::Debug + 'static>(_: &T) {}

fn is_error<T: std::error::Error + Clone + Send + Sync + 'static>() {}

fn is_batch<T: Batch<Item = (u8, u8)> + batcher::Batch>() {}

fn is_key<K: supervisor::Key>() {}

fn is_resource<R: tarpan_kit::Resource>(_: &R) -> impl Fn(&R) {
    |resource| drop(supervisor::Resource::close(resource))
}

fn errors() {
    is_error::<batcher::BatchError>();
    is_error::<broadcaster::Closed>();
    is_error::<supervisor::WorkerError>();
    is_error::<supervisor::ShutdownError>();
    is_error::<supervisor::ShuttingDown>();
    is_error::<reactor::ReconcileError<BatchError>>();
    is_error::<queues::QueueError>();
}

async fn batcher() -> Result<(), BatchError> {
    is_batch::<BTreeMap<u8, u8>>();
    is_batch::<HashMap<u8, u8>>();
    let options: batcher::BatchOptions = BatchOptions::default().with_max_items(1).with_window(BACKOFF.delay(0));
    let (batcher, committer): (batcher::Batcher<Vec<u8>, u8>, batcher::Committer<_, _>) = Batcher::new(options);
    is_handle(&batcher);
    let permit: batcher::Permit<Vec<u8>, u8> = batcher.reserve().await?;
    let _: [batcher::Ticket<u8>; 2] = [permit.submit(1).clone(), batcher.enqueue(1).await];
    let _: u8 = batcher.submit(1).await?;
    let () = batcher.close();
    let _ = [BatchError::Shutdown, BatchError::Interrupted, BatchError::Panicked(String::new())];
    Committer::run(committer, CancellationToken::new(), |_| async { 1 }).await
}

async fn broadcaster() -> Result<(), broadcaster::Closed> {
    let [values, ..]: [broadcaster::Broadcaster<u8>; 2] = [Broadcaster::with_value(1), Broadcaster::default()];
    is_handle(&values);
    let listener: broadcaster::Listener<u8> = values.listen();
    let _: [Option<u8>; 2] = [values.latest(), listener.recv().await];
    let () = Listener::close(&listener);
    let () = values.close();
    values.send(2)
}

async fn supervisor() -> Result<(), supervisor::BoxError> {
    is_key::<String>();
    let builder: supervisor::Builder<u8> = Supervisor::builder("name");
    let builder = builder.backoff(Backoff::default()).stable_after(SECOND).grace(SECOND);
    let workers: supervisor::Supervisor<u8> = builder.fatal(|_: &u8, _: &WorkerError| Some(1_u32)).build();
    is_handle(&workers);
    let exit: supervisor::WorkerResult = WorkerResult::Ok(supervisor::Exit::Finished);
    workers.start(1, |_: CancellationToken| async { Ok(Exit::Stopped) })?;
    workers.start_once(1, |_: CancellationToken| async { exit.map(drop) })?;
    let () = workers.stop(&1);
    let _: Result<(), WorkerError> = workers.stop_and_wait(&1).await;
    let _: Option<supervisor::WorkerState> = workers.state(&1);
    let _ = [WorkerState::Starting, WorkerState::Running, WorkerState::Waiting, WorkerState::Stopping];
    let _: Vec<u8> = workers.keys();
    let _: Vec<supervisor::WorkerReport<u8>> = workers.report();
    for WorkerReport { key, state, restarts, last_error, .. } in workers.report() {
        let _: (u8, String, u64, Option<WorkerError>) = (key, state.to_string(), restarts, last_error);
    }
    let _ = [WorkerError::Failed(Arc::from(BoxError::from(""))), WorkerError::Panicked(String::new())];
    let _: [Option<&BatchError>; 2] = [WorkerError::Quit.downcast_ref(), WorkerError::Stuck.downcast_ref()];
    if let Err(supervisor::ShutdownError { fatal, stuck, .. }) = workers.run(CancellationToken::new()).await {
        let _: (Option<(String, WorkerError)>, Vec<String>) = (fatal, stuck);
    }
    Ok(workers.shutdown().await?)
}

async fn reactor() {
    let reactor: reactor::Reactor<u8, u16, u32, u64> = Reactor::new(1, |_, _, _: CancellationToken| async { Ok(1) });
    is_handle(&reactor);
    let handle: reactor::Handle<u32, u64> = reactor.submit(1, 1);
    let outcome: reactor::Outcome<u32, u64> = handle.await;
    // `Outcome` is exhaustive, so a new variant would break this.
    match outcome {
        Outcome::Done(_) | Outcome::Superseded | Outcome::ShutDown => {}
        Outcome::Failed(error) => {
            let _ = [error, ReconcileError::Returned(1), ReconcileError::Panicked(String::new())];
        }
    }
    let _: usize = reactor.busy_keys();
    let () = reactor.shutdown().await;
}

#[derive(Clone)]
struct Work;

impl queues::Task for Work {
    type Key = u8;

    fn lane(&self) -> Option<u8> {
        None
    }

    fn compaction_key(&self) -> Option<u8> {
        None
    }
}

async fn queues(id: queues::TaskId) -> Result<(), BoxError> {
    use queues::{Drained, Entry, Outcome, QueueError, QueueOptions, TaskId, TaskState, Turn, View};

    let queues: queues::Queues<Work> = Queues::new("name");
    is_handle(&queues);
    let options = QueueOptions::default().with_capacity(1).with_backoff(BACKOFF);
    let options = options.with_compaction(1, |_: &mut Work, _: Vec<Work>| {});
    queues.open("main", options, |Turn { queue, id, task, cancel, .. }| async move {
        let _ = [Outcome::<Work>::keep(), Outcome::repeat(), Outcome::fail("")];
        let _: (String, TaskId, CancellationToken) = (queue, id, cancel);
        Outcome::success().with_head([task]).with_after([Work]).with_tail([Work]).with_delay(SECOND)
    })?;
    let _: (bool, usize) = (queues.exists("main"), queues.length("main"));
    let _: Result<(), QueueError> = queues.append("main", Work);
    let _ = [QueueError::NotFound(String::new()), QueueError::Full(id.to_string())];
    let _: Vec<Work> = queues.remove_adjacent("main", id, |_: &Work| true);
    let _: Option<Work> = queues.combine("main", id, |_: &Work, _: &Work| true);
    let drained: Drained<Work> = queues.drain("main", |_: &Work| true);
    let ((), _): (_, Vec<Work>) = (drained.stopped().await, drained.tasks);
    let () = queues.wake(|Entry { id, task, state, failures, error, .. }| {
        let _: (&TaskId, &Work, &u32, &Option<String>) = (id, task, failures, error);
        matches!(state, TaskState::Queued | TaskState::Running | TaskState::Waiting(_))
    });
    let _: usize = queues.inspect(|view: View<'_, Work>| {
        view.names().flat_map(|name: &str| view.tasks(name).chain(view.pending(name))).count()
    });
    let _: BTreeMap<String, Vec<Entry<Work>>> = queues.snapshot();
    Ok(queues.shutdown().await?)
}

async fn turns() {
    let turns: turns::Turns<u8> = Turns::new(2, 1);
    is_handle(&turns);
    let _: (turns::Turn<u8>, Option<Turn<u8>>) = (turns.take(1).await, turns.try_take(1));
    let _: [usize; 2] = [turns.waiting(&1), turns.active_keys()];
}
