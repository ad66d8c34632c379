//! No small job makes admission, planning or a node's preparation do much work or take much memory.
//!
//! Each stage is measured by what it allocates, which is the same on every machine, and by its CPU time, for work that
//! allocates nothing. `TARPAN_JOB_SEEDS=5000` runs more seeds, and `TARPAN_JOB_SEEDS=17..18` one. This is a binary
//! of its own, since it replaces the allocator and caps its own memory.

mod generate;
mod stages;

use std::io::Write;
use std::ops::Range;

use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

const MAX_ALLOCATIONS: u64 = 5_000_000;
const MAX_PEAK_BYTES: u64 = 128 << 20;
const MAX_TOTAL_BYTES: u64 = 1 << 30;
/// For a debug build.
const MAX_CPU_SECONDS: i64 = 20;

fn within_budget<T>(stage: &str, work: impl FnOnce() -> T) -> T {
    let (began, mut result) = (clock_gettime(ClockId::ThreadCPUTime), None);
    let used = allocation_counter::measure(|| result = Some(work()));
    let seconds = (clock_gettime(ClockId::ThreadCPUTime) - began).tv_sec;
    let is_within = used.count_total <= MAX_ALLOCATIONS
        && used.bytes_max <= MAX_PEAK_BYTES
        && used.bytes_total <= MAX_TOTAL_BYTES
        && seconds < MAX_CPU_SECONDS;
    assert!(is_within, "{stage} took {seconds} s and {used:?}");
    result.expect("the work has run")
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("TARPAN_JOB_SEEDS") else { return 0..150 };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().expect("a number of seeds, or a range")..end.parse().expect("a number of seeds, or a range")
}

#[test]
fn small_jobs_stay_small() {
    setrlimit(Resource::Data, Rlimit { current: Some(2 << 30), maximum: Some(2 << 30) }).unwrap();
    let mut coverage = stages::Coverage::default();
    for seed in seeds() {
        // Bypasses the test's output capture, which is lost if the process runs out of memory.
        write!(std::io::stderr(), "\rTARPAN_JOB_SEEDS={seed}..{} ", seed + 1).unwrap();
        let mut rng = fastrand::Rng::with_seed(seed);
        let job = generate::job(&mut rng);
        let shown = format!("{:.2000}", job.to_string());
        let run = std::panic::AssertUnwindSafe(|| stages::run(job, &mut rng, &mut coverage));
        assert!(std::panic::catch_unwind(run).is_ok(), "seed {seed} fails: {shown}");
    }
    println!("{coverage:?}");
    let all = seeds().count();
    if all >= 100 {
        let stages::Coverage { admitted, placed, updated, with_canaries, prepared, failed_on_node } = coverage;
        assert!(admitted > all / 2 && admitted < all && placed > all / 3, "{coverage:?}");
        assert!(updated > all / 5 && prepared > all / 4 && with_canaries > 0 && failed_on_node > 0, "{coverage:?}");
    }
}
