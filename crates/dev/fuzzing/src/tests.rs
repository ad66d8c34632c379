//! A short, seeded run of every target.

use std::panic::catch_unwind;

use crate::TARGETS;

const ROUNDS: usize = 200;

#[test]
fn every_target_accepts_examples_and_survives_their_mutations() {
    for target in TARGETS {
        let (examples, mut rng) = ((target.examples)(), fastrand::Rng::with_seed(1));
        let accepted = examples.iter().filter(|example| (target.run)(example)).count();
        assert!(accepted * 2 >= examples.len(), "{} accepts only {accepted} of its examples", target.name);
        let mut refused = 0;
        for _ in 0..ROUNDS {
            let mut input = rng.choice(&examples).unwrap().clone();
            let (at, from) = (rng.usize(..input.len()), rng.usize(..input.len()));
            match rng.u8(..4) {
                0 => input.truncate(at),
                1 => input[at] = rng.u8(..),
                2 => input.swap(at, from),
                _ => drop(input.remove(at)),
            }
            let outcome = catch_unwind(|| (target.run)(&input));
            refused += usize::from(!outcome.unwrap_or_else(|_| panic!("{}: {}", target.name, input.escape_ascii())));
        }
        assert!(refused > 0, "{} refuses nothing", target.name);
    }
}

#[test]
fn the_script_runs_every_target() {
    let list = format!("targets=({})", TARGETS.map(|target| target.name).join(" "));
    assert!(include_str!("../../../../scripts/fuzz").contains(&list), "scripts/fuzz needs {list}");
}
