//! The accept loop of all the API's listeners.
//!
//! Invariant: once it has been cancelled and returns, every connection that it accepted is closed.

use std::{io, time::Duration};

use futures_util::{FutureExt, Stream, StreamExt};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::eviction::OPEN_CONNECTIONS;
use crate::dispatch::ListenerTasks;

/// After a failure to accept, whose likeliest cause is a lack of file descriptors.
const ERROR_PAUSE: Duration = Duration::from_millis(100);

/// Serves each connection of `incoming` in a task of its own, until `cancel`. Fails only if the listener is unusable.
pub(super) async fn serve_all<C, F>(
    mut incoming: impl Stream<Item = io::Result<C>> + Unpin,
    cancel: CancellationToken,
    serve: impl Fn(C, ListenerTasks) -> F,
) -> io::Result<()>
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let tasks = ListenerTasks::new(cancel);
    // Cancel-safe: a connection that is not taken stays in its queue.
    while let Some(Some(accepted)) = tasks.cancel.run_until_cancelled(incoming.next()).await {
        match accepted {
            Ok(connection) => drop(tasks.tracker.spawn(serve(connection, tasks.clone()).map(log_end))),
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return Err(error),
            Err(error) => {
                OPEN_CONNECTIONS.evict_one();
                tracing::warn!("cannot accept an HTTP connection: {error}");
                sleep(ERROR_PAUSE).await;
            }
        }
    }
    drop(incoming);
    // A channel of connections can close earlier, and those that it has delivered must still be served.
    tasks.cancel.cancelled().await;
    tasks.finish().await;
    Ok(())
}

fn log_end(outcome: io::Result<()>) {
    if let Err(error) = outcome {
        tracing::debug!("an HTTP connection ended: {error}");
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use tokio::{sync::mpsc, time::timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_outlasts_a_failed_accept_and_waits_for_its_connections() {
        let (cancel, (closed, mut closings)) = (CancellationToken::new(), mpsc::unbounded_channel());
        let incoming = stream::iter([Ok(1), Err(io::ErrorKind::ConnectionAborted.into()), Ok(2)]);
        let mut serving = Box::pin(serve_all(incoming, cancel.clone(), |number: u64, tasks: ListenerTasks| {
            let closed = closed.clone();
            async move {
                tasks.cancel.cancelled().await;
                sleep(Duration::from_secs(number)).await;
                closed.send(number).map_err(io::Error::other)
            }
        }));
        assert!(timeout(Duration::from_secs(60), &mut serving).await.is_err());
        cancel.cancel();
        serving.await.unwrap();
        assert_eq!([closings.try_recv(), closings.try_recv()], [Ok(1), Ok(2)]);
    }

    #[tokio::test]
    async fn an_unusable_listener_ends_it() {
        let incoming = stream::iter([Err(io::ErrorKind::InvalidInput.into())]);
        let ended = serve_all(incoming, CancellationToken::new(), |(): (), _| async { Ok(()) }).await;
        assert_eq!(ended.unwrap_err().kind(), io::ErrorKind::InvalidInput);
    }
}
