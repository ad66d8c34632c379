//! Runs blocking work from async code.

use std::io;

/// Runs `work` on a blocking thread, as part of the caller's crash span if it has one (see [`tarpan_crash::carry`]).
///
/// The work starts at the first poll, and runs to its end even if the future is dropped. The error means that it
/// panicked, or that the runtime is shutting down.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(tarpan_crash::carry(work)).await.map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[tokio::test]
    async fn work_runs_on_another_thread_and_a_panic_is_an_error() {
        assert_ne!(run_blocking(|| thread::current().id()).await.unwrap(), thread::current().id());
        let error = run_blocking::<()>(|| panic!("out of range")).await.unwrap_err();
        assert!(error.to_string().contains("out of range"), "{error}");
    }
}
