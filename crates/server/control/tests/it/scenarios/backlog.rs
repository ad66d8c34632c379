//! Who gets room when more work waits than fits.

use fastrand::Rng;
use tarpan_model::{job_record::JobStatus, time::Nanos};

use crate::script::Scenario;

/// Takes steps at random, and lets time pass in the middle of the leader's work, so that room appears at any moment.
fn run_in_a_hurry(scenario: &mut Scenario, mut is_over: impl FnMut(&Scenario) -> bool) {
    let mut rng = Rng::with_seed(1);
    scenario.world.chance = Some(rng.fork());
    for _ in 0..10_000 {
        for _ in 0..rng.u8(..100) {
            scenario.world.step();
            if is_over(scenario) {
                return;
            }
        }
        scenario.world.tick(scenario.world.now + Nanos::millis(300));
    }
    panic!("the work does not get done");
}

/// How many launches of this priority have been placed.
fn placed(scenario: &Scenario, priority: u32) -> usize {
    scenario.world.view.allocs().filter(|alloc| alloc.job.priority == priority).count()
}

#[test]
fn urgent_dispatches_go_ahead_of_a_backlog() {
    let mut scenario = Scenario::new(0);
    scenario.play("nodes a mem=400; run crunch type=batch parameterized mem=100 takes=1s");
    scenario
        .play("dispatch crunch 1 10; wait 250ms; dispatch crunch 1 10; wait 250ms; dispatch crunch 1 10; wait 250ms");
    scenario.play("dispatch crunch 200 10; dispatch crunch 60 90");
    run_in_a_hurry(&mut scenario, |scenario| placed(scenario, 90) == 60);
    assert_eq!(placed(&scenario, 10), 4);
}

#[test]
fn urgent_jobs_that_fit_nowhere_do_not_starve_the_others() {
    let mut scenario = Scenario::new(0);
    scenario.play("nodes a mem=400; run huge type=batch parameterized mem=900; dispatch huge 100 90");
    scenario.play("run crunch type=batch parameterized mem=100 takes=1s; dispatch crunch 40 10");
    run_in_a_hurry(&mut scenario, |scenario| placed(scenario, 10) == 40);
    assert_eq!(scenario.world.view.all_jobs().filter(|(_, entry)| entry.status() == JobStatus::Pending).count(), 100);
}
