//! The short form of the simulation. `TARPAN_NODE_SEEDS=FIRST..END` chooses other seeds.

use std::collections::BTreeMap;
use std::ops::Range;

use super::script::Act;
use super::world::Kills;
use super::{scenarios, simulate};

fn kill_at_every_step(script: &[Act]) {
    let mut passed = BTreeMap::<_, usize>::new();
    for (seed, step) in simulate(script, 0, Kills::None).into_iter().enumerate() {
        let passed = passed.entry(step).or_default();
        let steps = simulate(script, seed as u64, Kills::Once(step, *passed));
        // The number of reports and sweeps depends on timing, and that of the provisions' calls does not.
        let was_reached = steps.iter().filter(|it| **it == step).count() > *passed;
        assert!(was_reached || !(step.contains("prepare of") || step.contains("release of")), "{step}");
        *passed += 1;
    }
    assert!(passed.contains_key("before prepare of alloc::directory"));
    assert!(passed.contains_key("after release of task::directory"));
}

#[test]
fn a_service_survives_a_kill_at_every_step() {
    kill_at_every_step(&scenarios::service());
}

#[test]
fn batch_work_survives_a_kill_at_every_step() {
    kill_at_every_step(&scenarios::batch());
}

#[test]
fn a_replacement_survives_a_kill_at_every_step() {
    kill_at_every_step(&scenarios::replacement());
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("TARPAN_NODE_SEEDS") else { return 0..100 };
    let (first, end) = range.split_once("..").expect("TARPAN_NODE_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Later kills come while an agent is still resuming from an earlier one.
#[test]
fn repeated_kills_and_delays_lose_and_repeat_nothing() {
    for seed in seeds() {
        let mut rng = fastrand::Rng::with_seed(seed);
        let script = match seed % 5 {
            0 => scenarios::service(),
            1 => scenarios::batch(),
            2 => scenarios::replacement(),
            3 => scenarios::purged_after(rng.usize(..90)),
            _ => scenarios::stopped_after(rng.usize(..90)),
        };
        simulate(&script, seed, Kills::Random { one_in: rng.u32(10..80), count: rng.u32(1..8) });
    }
}
