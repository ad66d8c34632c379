//! Clock steps and leader downtime, where the simulator's script cannot express them.

use tarpan_model::{
    access::TokenKind,
    clock::{Boot, Reading},
    id::{AccessorId, LockId},
    job::{Job, JobType, Periodic},
    time::{Nanos, Timestamp},
};
use tarpan_state::{ScratchState, command::*};

use crate::{cluster, job, key};

/// Gives the cluster what the clocks of a machine read, and goes on from that time.
fn set_clock(cluster: &mut ScratchState, boot: u64, uptime: i64, wall: Timestamp, event: ClockEvent) -> Nanos {
    let reading = Reading { boot: Boot(boot), uptime: Nanos::seconds(uptime), wall };
    cluster.now = wall;
    cluster.run(SetClock { reading, event }).unwrap()
}

fn takeover(last_entry: Timestamp) -> ClockEvent {
    ClockEvent::Takeover { last_entry, estimate: None, grace: Nanos::minutes(1) }
}

/// With a lock for a minute and a token for an hour, at an uptime of zero.
fn with_lock_and_token() -> (ScratchState, Timestamp) {
    let mut cluster = cluster();
    let start = cluster.now;
    set_clock(&mut cluster, 1, 0, start, takeover(start));
    let target = VariableTarget { namespace: "default".into(), path: "lock".into(), ..VariableTarget::default() };
    let (id, ttl) = (LockId::from_u128(1), Nanos::minutes(1));
    cluster
        .run(AcquireLock { target, items: Default::default(), keep_items: false, id, ttl, delay: Nanos::ZERO })
        .unwrap();
    let grant = TokenGrant { kind: TokenKind::Management, ..Default::default() };
    let (accessor, ttl) = (AccessorId::from_u128(1), Some(Nanos::hours(1)));
    cluster.run(CreateAclToken { accessor, secret: Default::default(), grant, global: false, ttl }).unwrap();
    (cluster, start)
}

/// The seconds that the lock and the token have left.
fn left(cluster: &ScratchState) -> [i64; 2] {
    let lock = cluster.view.all_variables().next().unwrap().lock.as_ref().unwrap();
    let token = cluster.view.acl_tokens().next().unwrap();
    [lock.renewed_at + lock.ttl, token.expires_at.unwrap()].map(|end| end.unix_seconds() - cluster.now.unix_seconds())
}

#[test]
fn a_clock_step_keeps_the_time_left_on_locks_and_tokens() {
    for step in [Nanos::hours(2), Nanos::hours(-2)] {
        let (mut cluster, start) = with_lock_and_token();
        let check = ClockEvent::Check { away: Nanos::ZERO };
        assert_eq!(set_clock(&mut cluster, 1, 10, start + Nanos::seconds(10) + step, check), step);
        assert_eq!(left(&cluster), [50, 3590]);
    }
}

#[test]
fn downtime_extends_a_lock_and_not_a_token() {
    let (mut cluster, start) = with_lock_and_token();
    set_clock(&mut cluster, 1, 610, start + Nanos::seconds(610), ClockEvent::Check { away: Nanos::seconds(600) });
    assert_eq!(left(&cluster), [50, 2990]);
    let last_entry = cluster.now;
    set_clock(&mut cluster, 2, 5, start + Nanos::seconds(1210), takeover(last_entry));
    assert_eq!(left(&cluster), [50, 2390]);
}

#[test]
fn after_a_reboot_a_clock_that_is_behind_the_last_write_has_been_set_back() {
    let (mut cluster, start) = with_lock_and_token();
    assert_eq!(set_clock(&mut cluster, 2, 5, start - Nanos::hours(2), takeover(start)), Nanos::hours(-2));
    assert_eq!(left(&cluster), [60, 3600]);
}

#[test]
fn a_schedule_that_was_left_in_the_future_by_an_unknown_step_goes_on() {
    let mut cluster = cluster();
    let now = cluster.now;
    cluster.now = now + Nanos::hours(8760);
    let periodic = Some(Periodic { enabled: true, spec: "* * * * *".into(), ..Periodic::default() });
    cluster.run(RegisterJob::new(Job { kind: JobType::Batch, periodic, ..job("tick", 1) })).unwrap();
    set_clock(&mut cluster, 1, 0, now, takeover(now));
    let entry = cluster.view.job_entry(&key("tick")).unwrap();
    assert!(entry.record().unwrap().next_launch(entry.job().unwrap()).unwrap() <= now + Nanos::minutes(1));
}

#[test]
fn a_reboot_with_a_clock_that_is_ahead_ends_no_environment() {
    let (mut cluster, start) = with_lock_and_token();
    cluster.run(PutEnvironment { ttl: Some(Nanos::hours(3)), ..PutEnvironment::named("preview") }).unwrap();
    let left = |cluster: &ScratchState| cluster.view.environment("preview").unwrap().expires_at.unwrap() - cluster.now;
    set_clock(&mut cluster, 2, 0, start + Nanos::hours(8760), takeover(start + Nanos::hours(1)));
    assert_eq!(left(&cluster), Nanos::hours(2));
    set_clock(&mut cluster, 2, 60, start + Nanos::minutes(61), ClockEvent::Check { away: Nanos::ZERO });
    assert_eq!(left(&cluster), Nanos::minutes(119));
}
