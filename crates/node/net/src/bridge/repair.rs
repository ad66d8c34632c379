//! Decides when the rules of networks are checked.
//!
//! Invariant: while there is no network, there is no timer.

use tokio::sync::Notify;

use crate::firewall::REPAIR_INTERVAL;

/// Calls `restore` with the networks that `list` gives: at once, and then at each interval. Never returns.
pub async fn repeat<Done: Future<Output = ()>>(
    created: &Notify,
    list: impl Fn() -> Vec<String>,
    restore: impl Fn(Vec<String>) -> Done,
) {
    loop {
        let alloc_ids = list();
        if alloc_ids.is_empty() {
            // A network that has just been made has its rules.
            created.notified().await;
        } else {
            restore(alloc_ids).await;
        }
        tokio::time::sleep(REPAIR_INTERVAL).await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};
    use std::pin::pin;
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn rules_are_checked_at_each_interval_and_only_while_there_is_a_network() {
        let (created, networks) = (Notify::new(), RefCell::new(Vec::new()));
        let (listings, checks) = (Cell::new(0), Cell::new(0));
        let list = || {
            listings.set(listings.get() + 1);
            networks.borrow().clone()
        };
        let mut repairs = pin!(repeat(&created, list, async |_| checks.set(checks.get() + 1)));
        let mut calls_within = async |seconds| {
            tokio::time::timeout(Duration::from_secs(seconds), repairs.as_mut()).await.unwrap_err();
            (listings.take(), checks.take())
        };
        assert_eq!(calls_within(3600).await, (1, 0));
        for _ in 0..2 {
            networks.borrow_mut().push("alloc".to_owned());
            created.notify_one();
            assert_eq!(calls_within(100).await, (3, 3));
            networks.borrow_mut().clear();
            assert_eq!(calls_within(3600).await, (1, 0));
        }
    }
}
