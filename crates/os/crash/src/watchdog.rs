//! Records a span that takes much memory or CPU time, for as long as it lasts.
//!
//! Invariant: its thread has a timer only while spans are taken, and ends soon after the last.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::spans::SLOTS;
use crate::{Cause, Suspect, Work, recorder};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// By this much the process must grow within one span, for that span to be suspect.
const MEMORY_THRESHOLD: u64 = 128 << 20;
const CPU_THRESHOLD: Duration = Duration::from_secs(5);

/// The thread will sample the spans without being woken.
static IS_AWAKE: AtomicBool = AtomicBool::new(false);
static HAS_THREAD: Mutex<bool> = Mutex::new(false);
static WOKEN: Condvar = Condvar::new();
/// The slot and the serial of the span that had computed for longest at the last sample.
static BUSIEST: (AtomicUsize, AtomicU64) = (AtomicUsize::new(0), AtomicU64::new(0));

pub(crate) fn wake() {
    if IS_AWAKE.load(SeqCst) || IS_AWAKE.swap(true, SeqCst) {
        return;
    }
    let mut has_thread = HAS_THREAD.lock().unwrap_or_else(PoisonError::into_inner);
    if *has_thread {
        WOKEN.notify_one();
    } else {
        *has_thread = std::thread::Builder::new().name("watchdog".into()).stack_size(256 << 10).spawn(run).is_ok();
        // Without a thread, the next span tries again.
        IS_AWAKE.store(*has_thread, SeqCst);
    }
}

/// The work of the span that has computed for longest, if any has been running for a few samples. Takes no lock.
pub(crate) fn busiest() -> Option<Work> {
    Some(SLOTS.get(BUSIEST.0.load(Relaxed))?.read(BUSIEST.1.load(Relaxed))?.0)
}

fn run() {
    let (mut samples, mut written) = (Vec::new(), None);
    loop {
        std::thread::sleep(SAMPLE_INTERVAL);
        // First, so that a span is either seen by this sample or wakes the thread again.
        IS_AWAKE.store(false, SeqCst);
        samples = sample(&samples);
        let busiest = samples.iter().filter(|span| !span.taken.cpu.is_zero()).max_by_key(|span| span.taken.cpu);
        BUSIEST.0.store(busiest.map_or(0, |span| span.slot), Relaxed);
        BUSIEST.1.store(busiest.map_or(0, |span| span.serial), Relaxed);
        let suspect = busiest.and_then(|span| Some(Suspect { work: span.work, cause: span.taken.cause()? }));
        if suspect != written {
            recorder::record_heavy_span(suspect);
            written = suspect;
        }
        if !samples.is_empty() {
            IS_AWAKE.store(true, SeqCst);
            continue;
        }
        let has_thread = HAS_THREAD.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut has_thread, wait) = (WOKEN.wait_timeout_while(has_thread, IDLE_TIMEOUT, |_| !IS_AWAKE.load(SeqCst)))
            .unwrap_or_else(PoisonError::into_inner);
        if wait.timed_out() {
            *has_thread = false;
            return;
        }
    }
}

struct Sample {
    slot: usize,
    serial: u64,
    work: Work,
    /// At the first sample that found it.
    began_at: ThreadUsage,
    taken: ThreadUsage,
}

fn sample(before: &[Sample]) -> Vec<Sample> {
    let spans = SLOTS.iter().enumerate().filter_map(|(slot, it)| Some((slot, it.span()?)));
    let samples = spans.filter_map(|(slot, serial)| {
        let (work, thread) = SLOTS[slot].read(serial)?;
        let now = ThreadUsage::of(thread)?;
        let began_at = before.iter().find(|it| (it.slot, it.serial) == (slot, serial)).map_or(now, |it| it.began_at);
        let taken = ThreadUsage {
            cpu: now.cpu.saturating_sub(began_at.cpu),
            memory: now.memory.saturating_sub(began_at.memory),
        };
        Some(Sample { slot, serial, work, began_at, taken })
    });
    samples.collect()
}

/// The CPU time of one thread, and the resident bytes of the whole process.
#[derive(Debug, Clone, Copy)]
struct ThreadUsage {
    cpu: Duration,
    memory: u64,
}

impl ThreadUsage {
    fn of(thread: i32) -> Option<Self> {
        let stat = std::fs::read_to_string(format!("/proc/self/task/{thread}/stat")).ok()?;
        // Fields are numbered from 1, and the second is the thread's name in parentheses.
        let field = |number: usize| stat.rsplit_once(") ")?.1.split(' ').nth(number - 3)?.parse::<u64>().ok();
        let (ticks, pages) = (field(14)? + field(15)?, field(24)?);
        Some(Self {
            cpu: Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()),
            memory: pages * rustix::param::page_size() as u64,
        })
    }

    fn cause(self) -> Option<Cause> {
        if self.memory >= MEMORY_THRESHOLD {
            Some(Cause::KilledGrowing)
        } else {
            (self.cpu >= CPU_THRESHOLD).then_some(Cause::KilledComputing)
        }
    }
}
