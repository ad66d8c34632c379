//! Tunes the C library's allocator.

/// Lets glibc keep two heaps for each core, unless `MALLOC_ARENA_MAX` says otherwise. Call it before threads are
/// started.
///
/// Its default is eight. Threads for file work come and go, so under steady work each heap in turn grows to the peak of
/// the whole process, and stays there.
pub fn limit_heaps() {
    #[cfg(target_env = "gnu")]
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // SAFETY: it takes no pointer, and sets one number under the allocator's lock.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, libc::c_int::try_from(2 * cores).unwrap_or(libc::c_int::MAX)) };
    }
}

#[cfg(all(test, target_env = "gnu"))]
mod tests {
    use super::*;

    #[test]
    fn many_threads_share_few_heaps() {
        // The threads of other tests would have made heaps already, so it goes on in a process of its own.
        if std::env::var_os("COUNT_HEAPS").is_none() {
            let mut alone = std::process::Command::new(std::env::current_exe().unwrap());
            alone.args(["--exact", "heap::tests::many_threads_share_few_heaps"]);
            let ran = tarpan_testkit::run(alone.env("COUNT_HEAPS", "1").env_remove("MALLOC_ARENA_MAX"));
            assert!(ran.success().contains("1 passed"));
            return;
        }
        limit_heaps();
        let cores = std::thread::available_parallelism().unwrap().get();
        let all_alive = std::sync::Barrier::new(8 * cores);
        let heap_of_a_thread = || {
            let block = std::hint::black_box(vec![1u8; 2000]);
            all_alive.wait();
            // A heap is an aligned 64 MiB, but for the first, which may lie across two.
            block.as_ptr().addr() >> 26
        };
        let heaps: std::collections::BTreeSet<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..8 * cores).map(|_| scope.spawn(heap_of_a_thread)).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        assert!(heaps.len() <= 2 * cores + 1, "{} heaps on {cores} cores", heaps.len());
    }
}
