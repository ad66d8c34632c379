//! Runs a part of the agent on threads of its own, so that the tasks of other parts never queue behind its tasks.

use std::io;

use tokio::runtime::{Builder, Runtime};

/// A runtime must not be dropped in the ordinary way from within another.
struct RuntimeGuard(Option<Runtime>);

impl Drop for RuntimeGuard {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// There is a thread for every two cores. They end with `part`, and so does whatever it has spawned.
pub async fn run<T: Send + 'static>(name: &str, part: impl Future<Output = T> + Send + 'static) -> io::Result<T> {
    let count = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
    let runtime = Builder::new_multi_thread().worker_threads(count).thread_name(name).enable_all().build()?;
    let running = runtime.spawn(part);
    let _guard = RuntimeGuard(Some(runtime));
    Ok(running.await?)
}
