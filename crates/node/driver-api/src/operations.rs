//! Runs the operations on one container or network one at a time, each to completion.
//!
//! Invariant: dropping the caller's future does not interrupt an operation, so the clean-up that follows finds all of
//! it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::DriverError;

#[derive(Default)]
pub struct OperationQueue(Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>);

impl OperationQueue {
    pub async fn run<T: Send + 'static>(
        &self,
        key: &str,
        operation: impl Future<Output = Result<T, DriverError>> + Send + 'static,
    ) -> Result<T, DriverError> {
        let guard = self.lock_of(key).lock_owned().await;
        let operation = tokio::spawn(async move {
            let _guard = guard;
            operation.await
        });
        operation.await.map_err(|error| DriverError::cannot(format_args!("finish a change to {key}"), error))?
    }

    fn lock_of(&self, key: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(key).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(key.to_owned(), Arc::downgrade(&lock));
        lock
    }
}
