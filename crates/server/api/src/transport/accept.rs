//! Takes connections and serves each in a task of its own.

use std::{io, time::Duration};

use tokio::time::sleep;

use super::crowd::CROWD;

/// Waits out a failure to accept, unless it is permanent. Most likely there are no file descriptors left.
pub(super) async fn recover(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::InvalidInput {
        return Err(error);
    }
    CROWD.make_room();
    tracing::warn!("cannot accept an HTTP connection: {error}");
    sleep(Duration::from_millis(100)).await;
    Ok(())
}

pub(super) async fn logged(conversation: impl Future<Output = io::Result<()>>) {
    if let Err(error) = conversation.await {
        tracing::debug!("an HTTP connection ended: {error}");
    }
}
