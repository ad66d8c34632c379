//! Who gets room when more work waits than fits.

use fastrand::Rng;
use tarpan_model::{job_record::JobStatus, time::Nanos};

use crate::script::Stage;

/// Takes steps at random, and lets time pass in the middle of the leader's work, so that room appears at any moment.
fn run_in_a_hurry(stage: &mut Stage, mut is_over: impl FnMut(&Stage) -> bool) {
    let mut rng = Rng::with_seed(1);
    stage.world.chance = Some(rng.fork());
    for _ in 0..10_000 {
        for _ in 0..rng.u8(..100) {
            stage.world.step();
            if is_over(stage) {
                return;
            }
        }
        stage.world.tick(stage.world.now + Nanos::millis(300));
    }
    panic!("the work does not get done");
}

/// How many launches of this priority have been placed.
fn placed(stage: &Stage, priority: u32) -> usize {
    stage.world.view.allocs().filter(|alloc| alloc.job.priority == priority).count()
}

#[test]
fn urgent_dispatches_go_ahead_of_a_backlog() {
    let mut stage = Stage::new(0);
    stage.play("nodes a mem=400; run crunch type=batch parameterized mem=100 takes=1s");
    stage.play("dispatch crunch 1 10; wait 250ms; dispatch crunch 1 10; wait 250ms; dispatch crunch 1 10; wait 250ms");
    stage.play("dispatch crunch 200 10; dispatch crunch 60 90");
    run_in_a_hurry(&mut stage, |stage| placed(stage, 90) == 60);
    assert_eq!(placed(&stage, 10), 4);
}

#[test]
fn urgent_jobs_that_fit_nowhere_do_not_starve_the_others() {
    let mut stage = Stage::new(0);
    stage.play("nodes a mem=400; run huge type=batch parameterized mem=900; dispatch huge 100 90");
    stage.play("run crunch type=batch parameterized mem=100 takes=1s; dispatch crunch 40 10");
    run_in_a_hurry(&mut stage, |stage| placed(stage, 10) == 40);
    assert_eq!(stage.world.view.all_jobs().filter(|(_, entry)| entry.status() == JobStatus::Pending).count(), 100);
}
