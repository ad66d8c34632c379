use tarpan_model::{id::LockId, keyring::Sealed, time::Nanos};
use tarpan_state::{
    Refusal,
    command::{AcquireLock, DeleteVariable, PutVariable, ReleaseLock, RenewLock, VariableTarget},
};

use crate::cluster;

fn target(path: &str) -> VariableTarget {
    VariableTarget { namespace: "default".into(), path: path.into(), ..VariableTarget::default() }
}

fn put(target: VariableTarget) -> PutVariable {
    PutVariable { target, items: Sealed::default() }
}

#[test]
fn check_and_set_answers_with_what_is_there() {
    let mut cluster = cluster();
    let at = |cas| VariableTarget { cas: Some(cas), ..target("app/db") };
    assert_eq!(cluster.run(put(at(7))), Err(Refusal::VariableConflict(None)));
    let first = cluster.run(put(at(0))).unwrap();
    assert_eq!(cluster.run(put(at(0))), Err(Refusal::VariableConflict(Some(first.clone()))));
    let second = cluster.run(put(at(first.modify_index))).unwrap();
    assert_eq!(second.create_index, first.create_index);
    assert!(cluster.run(DeleteVariable(at(first.modify_index))).is_err());
    cluster.run(DeleteVariable(at(second.modify_index))).unwrap();
    assert_eq!(cluster.view.all_variables().count(), 0);
}

#[test]
fn paths_follow_nomads_rules() {
    let mut cluster = cluster();
    for (path, valid) in [
        ("nomad/jobs", true),
        ("nomad/jobs/web/app", true),
        ("nomad", false),
        ("nomad/x", false),
        ("a.b", false),
        ("", false),
    ] {
        assert_eq!(cluster.run(put(target(path))).is_ok(), valid, "{path}");
    }
}

#[test]
fn a_lock_keeps_others_out_until_its_ttl_and_delay_have_passed() {
    let mut cluster = cluster();
    let (ttl, delay) = (Nanos::seconds(10), Nanos::seconds(5));
    let acquire = |id| AcquireLock {
        target: target("lead"),
        items: Sealed::default(),
        keep_items: true,
        id: LockId::from_u128(id),
        ttl,
        delay,
    };
    let holding = |id| VariableTarget { lock: Some(LockId::from_u128(id)), ..target("lead") };
    cluster.run(acquire(1)).unwrap();
    assert!(cluster.run(put(target("lead"))).is_err() && cluster.run(ReleaseLock(holding(2))).is_err());
    assert!(cluster.run(put(holding(1))).unwrap().lock.is_some());

    cluster.now = cluster.now + Nanos::seconds(9);
    cluster.run(RenewLock(holding(1))).unwrap();
    cluster.now = cluster.now + Nanos::seconds(14);
    assert!(cluster.run(RenewLock(holding(1))).is_err(), "its TTL is over");
    assert!(cluster.run(acquire(2)).is_err(), "the delay is not");
    cluster.now = cluster.now + Nanos::seconds(1);
    cluster.run(acquire(2)).unwrap();
    assert!(cluster.run(ReleaseLock(holding(2))).unwrap().lock.is_none());
}
