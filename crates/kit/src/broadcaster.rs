//! Passes the latest value of something to any number of listeners.
//!
//! Invariant: a listener may skip values, but never goes backwards and always reaches the last one. So send
//! complete snapshots (an `Arc` makes them cheap to clone), and do not count transitions.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let phase = tarpan_kit::Broadcaster::new();
//! phase.send("pending").unwrap();
//! let listener = phase.listen();
//! assert_eq!(listener.recv().await, Some("pending"));
//!
//! phase.send("running").unwrap();
//! phase.send("complete").unwrap();
//! phase.close();
//! assert_eq!(listener.recv().await, Some("complete"));
//! assert_eq!(listener.recv().await, None);
//! # }
//! ```

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::Stats;

/// The error of sending on a closed [`Broadcaster`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the broadcaster is closed")]
#[non_exhaustive]
pub struct Closed;

#[derive(Debug)]
struct Slot<T> {
    value: Option<T>,
    sent: u64,
    closed: bool,
    /// Shared with the listeners. The channel's own count would include the receiver that each `recv` clones.
    listeners: Arc<()>,
}

/// The sending side. Clones share one stream, which closes when the last of them is dropped.
///
/// See the [module](self) for an example.
#[derive(Clone, Debug)]
pub struct Broadcaster<T> {
    slot: watch::Sender<Slot<T>>,
}

impl<T: Clone> Broadcaster<T> {
    /// A broadcaster with no value yet.
    pub fn new() -> Self {
        Self { slot: watch::Sender::new(Slot { value: None, sent: 0, closed: false, listeners: Arc::new(()) }) }
    }

    /// A broadcaster that has already sent `value`.
    pub fn with_value(value: T) -> Self {
        Self { slot: watch::Sender::new(Slot { value: Some(value), sent: 1, closed: false, listeners: Arc::new(()) }) }
    }

    /// Replaces the latest value and wakes the listeners. Never waits for them. After closing it stores nothing.
    pub fn send(&self, value: T) -> Result<(), Closed> {
        // Swapped, so that the old value is dropped outside the lock.
        let mut value = Some(value);
        let stored = self.slot.send_if_modified(|slot| {
            if !slot.closed {
                std::mem::swap(&mut slot.value, &mut value);
                slot.sent += 1;
            }
            !slot.closed
        });
        if stored { Ok(()) } else { Err(Closed) }
    }

    /// The last value sent.
    pub fn latest(&self) -> Option<T> {
        self.slot.borrow().value.clone()
    }

    /// A new listener, which starts with the last value sent. This also works after closing.
    pub fn listen(&self) -> Listener<T> {
        Listener {
            slot: self.slot.subscribe(),
            cursor: Mutex::new(Cursor::Open { read: 0 }),
            closing: Notify::new(),
            _counted: Arc::clone(&self.slot.borrow().listeners),
        }
    }

    /// Counts the listeners that exist as `active`, and the values sent as `completed`. Nothing waits or fails.
    pub fn stats(&self) -> Stats {
        let slot = self.slot.borrow();
        Stats { active: Arc::strong_count(&slot.listeners) - 1, completed: slot.sent, ..Stats::default() }
    }

    /// Ends the stream. Listeners still get an unread value. Idempotent.
    pub fn close(&self) {
        self.slot.send_if_modified(|slot| !std::mem::replace(&mut slot.closed, true));
    }

    /// Whether the stream has ended, so that [`send`](Self::send) fails.
    pub fn is_closed(&self) -> bool {
        self.slot.borrow().closed
    }

    /// [Closes](Self::close), and returns at once: a broadcaster runs no task and never waits for its listeners.
    pub async fn shutdown(&self) {
        self.close();
    }
}

impl<T: Clone> Default for Broadcaster<T> {
    fn default() -> Self {
        Self::new()
    }
}

#[derive(Debug)]
enum Cursor<T> {
    Open { read: u64 },
    Closed { unread: Option<T> },
}

/// One reader of a [`Broadcaster`]. Give each consumer its own: a value is handed out once per listener.
#[derive(Debug)]
pub struct Listener<T> {
    slot: watch::Receiver<Slot<T>>,
    cursor: Mutex<Cursor<T>>,
    closing: Notify,
    _counted: Arc<()>,
}

impl<T: Clone> Listener<T> {
    /// Waits for a value that this listener has not had. `None` is the end of the stream.
    ///
    /// Cancel-safe: a value counts as read only when it is returned.
    pub async fn recv(&self) -> Option<T> {
        let mut slot = self.slot.clone();
        let mut senders_gone = false;
        loop {
            let closing = self.closing.notified();
            {
                let mut cursor = self.cursor.lock();
                let latest = slot.borrow_and_update();
                match &mut *cursor {
                    Cursor::Closed { unread } => return unread.take(),
                    Cursor::Open { read } if *read < latest.sent => {
                        *read = latest.sent;
                        return latest.value.clone();
                    }
                    Cursor::Open { .. } if latest.closed || senders_gone => return None,
                    Cursor::Open { .. } => {}
                }
            }
            // Neither arm consumes anything: the next round reads the state afresh.
            tokio::select! {
                changed = slot.changed() => senders_gone = changed.is_err(),
                () = closing => {}
            }
        }
    }

    /// Ends this listener alone, after its unread value. Idempotent, and may be called during a [`recv`](Self::recv).
    pub fn close(&self) {
        let mut cursor = self.cursor.lock();
        if let Cursor::Open { read } = *cursor {
            let latest = self.slot.borrow();
            *cursor = Cursor::Closed { unread: if read < latest.sent { latest.value.clone() } else { None } };
        }
        drop(cursor);
        self.closing.notify_waiters();
    }
}
