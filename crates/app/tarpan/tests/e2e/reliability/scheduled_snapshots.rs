//! The snapshots that a server takes by itself.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tarpan_testkit::power::Recording;
use tarpan_testkit::{ChildGuard, Etcd, Scratch, Signal, needs, process, wait_for, wait_until};

use super::cable::Cable;
use super::{on_etcd, write_until_acknowledged};
use crate::harness::{Agent, Setup};

fn with_snapshots(setup: Setup, settings: &str) -> Setup {
    setup.server_only().config(&format!("server {{ snapshots {{ {settings} }} }}"))
}

fn snapshots(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|it| it == "snap"));
    paths.sort();
    paths
}

fn metric(agent: &Agent, name: &str) -> Option<f64> {
    let all = agent.request("GET", "/v1/metrics?format=prometheus", "").body;
    all.lines().find_map(|line| line.strip_prefix(&format!("tarpan_snapshot_{name} "))?.parse().ok())
}

fn saved(agent: &mut Agent) -> usize {
    agent.process().output().matches("saved a snapshot").count()
}

#[test]
fn the_last_few_are_kept_for_their_owner_and_restore() {
    let mut agent = with_snapshots(Agent::setup(), "interval = \"1s\", retain = 2").start();
    let folder = agent.data_dir().join("snapshots");
    write_until_acknowledged(&agent, "a", "saved");
    let enough = saved(&mut agent) + 3;
    wait_until("the oldest have gone", || saved(&mut agent) >= enough && snapshots(&folder).len() == 2);
    assert!(metric(&agent, "age_seconds").is_some() && metric(&agent, "failures_total") == Some(0.0));
    agent.stop(Signal::TERM).success();
    let kept = snapshots(&folder);
    let modes = [&folder, &kept[0]].map(|path| path.metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes, [0o700, 0o600]);

    // A server that has begun another cluster removes none of them.
    let mut other =
        with_snapshots(Agent::setup(), &format!("interval = \"1s\", retain = 1, path = {folder:?}")).start();
    wait_until("it has removed its own", || saved(&mut other) >= 3);
    assert!(kept.iter().all(|path| path.exists()));
    other.tarpan(&["operator", "snapshot", "restore", kept.last().unwrap().to_str().unwrap()]).success();
    assert_eq!(other.get("/v1/var/a")["Items"]["value"], "saved");
}

#[test]
fn the_schedule_outlasts_restarts_clock_steps_and_a_broken_folder() {
    let mut agent = with_snapshots(Agent::setup(), "interval = \"876000h\", retain = 1").start();
    let folder = agent.data_dir().join("snapshots");
    wait_for("the first is taken at once", || metric(&agent, "age_seconds"));
    let mut restart_with_one_from = |year: &str| {
        agent.stop(Signal::TERM).success();
        let [old] = &snapshots(&folder)[..] else { panic!("not one snapshot") };
        let renamed =
            PathBuf::from(format!("{}-{year}0101T000000Z.snap", old.to_str().unwrap().rsplit_once('-').unwrap().0));
        fs::rename(old, &renamed).unwrap();
        agent.restart();
        (wait_for("an age", || metric(&agent, "age_seconds")), renamed)
    };
    let (age, kept) = restart_with_one_from("2001");
    assert!(age > 2e8 && snapshots(&folder) == [kept], "{age}");
    // The clock was ahead, and has been set right.
    let (age, from_the_future) = restart_with_one_from("2201");
    assert!(age < 2e8, "{age}");
    wait_until("the newer one has replaced it", || !from_the_future.exists() && snapshots(&folder).len() == 1);

    let broken = with_snapshots(Agent::setup(), "interval = \"1s\", path = \"file\"").prepare();
    let (file, mut broken) = (broken.scratch.write("file", ""), broken);
    broken.restart();
    wait_until("it has failed", || metric(&broken, "failures_total") > Some(0.0));
    assert_eq!(metric(&broken, "age_seconds"), None);
    fs::remove_file(file).unwrap();
    wait_for("it has recovered", || metric(&broken, "age_seconds"));
}

#[test]
fn a_follower_takes_them_too_unless_it_is_cut_off() {
    needs!(Program("etcd"));
    let etcd = [Etcd::start()];
    let (cable, leader) = (Cable::to(&etcd[0]), on_etcd(&etcd, "lease = \"30s\"").server_only().start());
    let follower = with_snapshots(cable.server("2s"), "interval = \"1s\"").start();
    wait_for("a snapshot", || metric(&follower, "age_seconds"));
    assert_eq!(metric(&leader, "failures_total"), None);
    cable.cut();
    wait_until("the age tells of it", || metric(&follower, "age_seconds") >= Some(3.0));
}

#[test]
fn a_power_cut_leaves_a_whole_snapshot() {
    needs!(Program("strace"));
    let agent = with_snapshots(Agent::setup(), "interval = \"1s\", retain = 1, path = \"a/b\"").prepare();
    let recording = Recording::of(agent.scratch.path());
    let mut tracer = ChildGuard::spawn(&mut recording.wrap(&agent.start_command()));
    tracer.wait_for_output("-000003-");
    let server = process::under(agent.scratch.path()).into_iter().filter(|pid| *pid != tracer.pid());
    server.for_each(|pid| process::signal(pid, Signal::KILL));
    tracer.wait();
    let mut checked = 0;
    recording.replay(|cut| {
        let is_promised = cut.sent.iter().any(|line| String::from_utf8_lossy(line).contains("saved a snapshot"));
        for seed in 0..10 {
            let after = Scratch::new();
            if seed == 0 {
                cut.write_synced(after.path())
            } else {
                cut.write_synced_and_some(after.path(), seed)
            }
            let left = snapshots(&after.join("a/b"));
            assert!(!left.is_empty() || !is_promised, "cut {} left none", cut.number);
            left.iter().for_each(|path| drop(tarpan_api::snapshot_file::decode(&fs::read(path).unwrap()).unwrap()));
            checked += usize::from(is_promised);
        }
    });
    assert!(checked > 0);
}
