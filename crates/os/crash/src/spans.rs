//! The spans that are under way in this process.
//!
//! Invariant: reading them takes no lock and no memory, so a signal handler can.

use std::cell::Cell;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicU64};

use crate::{Work, recorder, watchdog};

/// More spans than this at one moment go unwatched.
pub(crate) static SLOTS: [Slot; 128] = [const { Slot::free() }; _];

thread_local! {
    static OWN_SLOT: Cell<Option<&'static Slot>> = const { Cell::new(None) };
    static THREAD_ID: i32 = rustix::thread::gettid().as_raw_pid();
}

#[repr(align(64))]
pub(crate) struct Slot {
    /// Odd during a span, and different for each.
    serial: AtomicU64,
    thread: AtomicI32,
    work: [AtomicU64; 4],
}

impl Slot {
    const fn free() -> Self {
        Self { serial: AtomicU64::new(0), thread: AtomicI32::new(0), work: [const { AtomicU64::new(0) }; _] }
    }

    fn claim(&self) -> bool {
        self.serial.fetch_update(SeqCst, Relaxed, |serial| serial.is_multiple_of(2).then_some(serial + 1)).is_ok()
    }

    /// The serial of the span that is under way.
    pub(crate) fn span(&self) -> Option<u64> {
        Some(self.serial.load(SeqCst)).filter(|serial| !serial.is_multiple_of(2))
    }

    /// The work and the thread of that span, unless it has ended or has not stored them yet.
    pub(crate) fn read(&self, serial: u64) -> Option<(Work, i32)> {
        let thread = Some(self.thread.load(Acquire)).filter(|thread| *thread != 0)?;
        let work = Work::from_words(self.work.each_ref().map(|word| word.load(Acquire)))?;
        (self.span() == Some(serial)).then_some((work, thread))
    }
}

/// What the calling thread is doing.
pub(crate) fn own_work() -> Option<Work> {
    let slot = OWN_SLOT.get()?;
    Some(slot.read(slot.span()?)?.0)
}

/// While it lives, this thread works on one record. It cannot be held across an `await`.
#[must_use]
pub struct WorkSpan {
    slot: Option<&'static Slot>,
    _on_one_thread: PhantomData<*const ()>,
}

impl WorkSpan {
    /// Within another span it is part of that one.
    pub fn enter(work: Work) -> Self {
        let is_wanted = recorder::is_recording() && OWN_SLOT.get().is_none();
        let slot = if is_wanted { SLOTS.iter().find(|slot| slot.claim()) } else { None };
        if let Some(slot) = slot {
            slot.work.iter().zip(work.to_words()).for_each(|(word, value)| word.store(value, Release));
            slot.thread.store(THREAD_ID.with(|id| *id), Release);
            OWN_SLOT.set(Some(slot));
            watchdog::wake();
        }
        Self { slot, _on_one_thread: PhantomData }
    }
}

impl Drop for WorkSpan {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            OWN_SLOT.set(None);
            slot.thread.store(0, Relaxed);
            slot.serial.fetch_add(1, Release);
        }
    }
}

/// Makes each poll of a future a span. The future is made here, since one that was passed in would be stored twice.
pub async fn instrument<F: Future>(work: Work, make: impl FnOnce() -> F) -> F::Output {
    let mut future = pin!(make());
    std::future::poll_fn(|context| {
        let _span = WorkSpan::enter(work);
        future.as_mut().poll(context)
    })
    .await
}

/// Wraps a closure for another thread, so that it runs as a span of the calling thread's work, if that has any.
pub fn carry<T>(work_for_thread: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let work = own_work();
    move || {
        let _span = work.map(WorkSpan::enter);
        work_for_thread()
    }
}
