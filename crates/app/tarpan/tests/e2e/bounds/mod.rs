//! No job, task or request takes the cluster down, or holds what all environments share.
//!
//! Each agent here runs under caps on its memory and its CPU time. Unlike a stopwatch, they mean the same on a busy
//! machine as on an idle one.

mod containers;
mod crash_loops;
mod disk;
mod jobs;
mod link;
mod planner;
mod quarantine;
mod requests;
mod state;
mod templates;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rustix::process::Resource;
use serde_json::json;
use tarpan_testkit::wait_for_within;

use crate::harness::{Agent, Setup};

/// An agent that dies once it holds 2 GiB or has computed for a minute.
pub fn capped() -> Setup {
    Agent::setup().cap(Resource::Data, 2 << 30).cap(Resource::Cpu, 60).cap(Resource::Core, 0)
}

/// Checks that health answers, and that a new job of another environment runs. A debug build among other tests has
/// 20 seconds for that; `TARPAN_TEST_BYSTANDER_SECONDS=2` holds one on a quiet machine to the documented time.
#[track_caller]
pub fn assert_others_are_served(agent: &Agent) {
    static COUNT: AtomicUsize = AtomicUsize::new(1);
    let seconds = std::env::var("TARPAN_TEST_BYSTANDER_SECONDS").map_or(20, |text| text.parse().unwrap());
    let (limit, began) = (Duration::from_secs(seconds), Instant::now());
    let name = format!("bystander-{}", COUNT.fetch_add(1, Ordering::Relaxed));

    agent.get("/v1/agent/health");
    let health = began.elapsed();
    agent.put(&format!("/v1/environment/{name}"), &json!({}));
    let task = json!({
        "Name": "main",
        "Driver": "raw_exec",
        "Config": {"command": "/bin/true"},
        "Resources": {"CPU": 10, "MemoryMB": 32},
        "Templates": [{"DestPath": "local/file", "EmbeddedTmpl": "{{ nomadVarExists \"nomad/jobs\" }}"}],
    });
    let job =
        json!({"ID": name, "Namespace": name, "Type": "batch", "TaskGroups": [{"Name": "main", "Tasks": [task]}]});
    agent.put("/v1/jobs", &json!({"Job": job}));
    wait_for_within(limit, "a job of another environment runs", || {
        let allocs = agent.list(&format!("/v1/job/{name}/allocations?namespace={name}"));
        allocs.iter().any(|alloc| alloc["ClientStatus"] == "complete").then_some(())
    });
    let job = began.elapsed();
    println!("health answered in {health:?}, and another environment's job ran in {job:?}");
    assert!(health < limit / 4 && job < limit, "health took {health:?}, and another environment's job {job:?}");
}

/// The CPU time that the agent has used so far.
pub fn cpu_time(agent: &mut Agent) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", agent.process().pid())).unwrap();
    let ticks: u64 =
        stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2).map(|n| n.parse::<u64>().unwrap()).sum();
    Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
}

/// Waits until none of the agent's threads computes any more. Work that goes on runs into the cap instead.
#[track_caller]
pub fn falls_idle(agent: &mut Agent) {
    let threads = format!("/proc/{}/task", agent.process().pid());
    let is_running = |thread: std::fs::DirEntry| {
        std::fs::read_to_string(thread.path().join("stat")).is_ok_and(|stat| stat.contains(") R "))
    };
    let mut idle_looks = 0;
    wait_for_within(Duration::from_secs(20), "the agent falls idle", || {
        assert!(agent.process().exited().is_none(), "the agent has ended");
        idle_looks = if std::fs::read_dir(&threads).unwrap().flatten().any(is_running) { 0 } else { idle_looks + 1 };
        (idle_looks >= 8).then_some(())
    });
}

#[test]
fn an_idle_agent_passes_these_checks() {
    let mut agent = capped().start();
    assert_others_are_served(&agent);
    falls_idle(&mut agent);
    assert!(cpu_time(&mut agent) > Duration::ZERO);
}
