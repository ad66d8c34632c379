//! Drives the real Nomad and Tarpan through one scenario, and compares what they answer.
//!
//! Invariant: a difference passes only if `docs/compatibility.md` lists it, and all that it lists does occur.
//! Events and rights are compared in `access::beside_nomad`.

mod batch;
mod commands;
pub mod compare;
pub mod listed;
mod node;
mod records;
mod service;
pub mod session;

use std::collections::BTreeMap;

use tarpan_testkit::needs;

use self::session::{Session, Step};
use crate::harness::Cli;

fn scenario(mut session: Session) -> Vec<Step> {
    records::namespaces(&mut session);
    records::pools(&mut session);
    records::variables(&mut session);
    records::cluster(&mut session);
    service::first_version(&mut session);
    service::changes(&mut session);
    batch::outcomes(&mut session);
    batch::launches(&mut session);
    batch::unplaceable(&mut session);
    batch::scaling_policy(&mut session);
    node::life(&mut session);
    session.finish()
}

fn exit_codes(mut session: Session) -> Vec<Step> {
    commands::all(&mut session);
    session.finish()
}

#[test]
fn nomad_and_tarpan_differ_only_as_the_manual_lists() {
    needs!(Root, Program("nomad"), Program("busybox"));
    let [nomad, tarpan, reference, with_nomad, with_tarpan] = std::thread::scope(|scope| {
        let runs = [
            scope.spawn(|| scenario(Session::with_nomad())),
            scope.spawn(|| scenario(Session::with_tarpan(Cli::Tarpan))),
            scope.spawn(|| exit_codes(Session::with_nomad())),
            scope.spawn(|| exit_codes(Session::with_tarpan(Cli::Nomad))),
            scope.spawn(|| exit_codes(Session::with_tarpan(Cli::Tarpan))),
        ];
        runs.map(|run| run.join().expect("the scenario runs to its end"))
    });
    let pairs = [(&nomad, &tarpan), (&reference, &with_nomad), (&reference, &with_tarpan)];
    let mut listed = listed::Listed::in_manual();
    let mut unlisted = BTreeMap::<_, Vec<_>>::new();
    for difference in pairs.into_iter().flat_map(|(nomad, tarpan)| compare::differences(nomad, tarpan)) {
        if !listed.covers(&difference) {
            unlisted.entry(difference.summary()).or_default().push(difference.step);
        }
    }
    let lines =
        unlisted.iter().map(|(what, steps)| format!("{what}\n    {} times, first in {}", steps.len(), steps[0]));
    assert!(unlisted.is_empty(), "Tarpan differs from Nomad:\n{}", lines.collect::<Vec<_>>().join("\n"));
    assert_eq!(listed.unused(), [""; 0], "the manual lists differences that are gone");
}
