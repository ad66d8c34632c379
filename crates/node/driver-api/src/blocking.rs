//! Keeps file work off the async threads.

use crate::DriverError;

/// Runs file work away from the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, DriverError> {
    tokio::task::spawn_blocking(tarpan_crash::carry(work))
        .await
        .map_err(|error| DriverError::cannot("finish a file operation", error))
}
