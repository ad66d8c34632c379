//! Keeps file work off the async threads.

use crate::DriverError;

/// [`tarpan_files::run_blocking`], with a driver's error.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, DriverError> {
    tarpan_files::run_blocking(work).await.map_err(|error| DriverError::cannot("finish a file operation", error))
}
