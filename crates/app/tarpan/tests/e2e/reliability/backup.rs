//! Snapshots: through both command lines, under running tasks, and between the two kinds of store.

use std::os::unix::fs::PermissionsExt;
use std::slice::from_ref;

use serde_json::Value;
use tarpan_testkit::{Etcd, needs, process};
use tarpan_wire::snapshot::{Meta, pack, unpack};

use super::{on_etcd, write_until_acknowledged};
use crate::harness::{Agent, Cli, SLEEPER, shell_job};

fn variables(agent: &Agent) -> Vec<Value> {
    agent.list("/v1/vars").iter().map(|variable| variable["Path"].clone()).collect()
}

#[test]
fn a_restore_brings_back_what_was_saved_through_both_command_lines() {
    needs!(Program("nomad"));
    let mut agent = Agent::start();
    agent.run_job(&shell_job("kept", "service", SLEEPER));
    let kept = agent.task_pid(&agent.wait_for_alloc("kept", "running"), "main");
    write_until_acknowledged(&agent, "saved", "then");
    for (saver, restorer) in [(Cli::Tarpan, Cli::Nomad), (Cli::Nomad, Cli::Tarpan)] {
        agent.console(saver).expect("operator snapshot save backup.snap", 0, &["written to backup.snap"]);
        agent.console(saver).expect("operator snapshot save backup.snap", 1, &["already exists"]);
        if saver == Cli::Tarpan {
            assert_eq!(agent.scratch.join("backup.snap").metadata().unwrap().permissions().mode() & 0o777, 0o600);
        }
        agent.console(Cli::Tarpan).expect("operator snapshot inspect backup.snap", 0, &["Jobs 1", "Variables 1"]);
        write_until_acknowledged(&agent, "saved", "now");
        write_until_acknowledged(&agent, "later", "now");

        agent.console(restorer).expect("operator snapshot restore backup.snap", 0, &["Snapshot Restored"]);
        std::fs::remove_file(agent.scratch.join("backup.snap")).unwrap();
        assert_eq!(variables(&agent), ["saved"]);
        assert_eq!(agent.get("/v1/var/saved")["Items"]["value"], "then");
    }
    agent.kill();
    agent.restart();
    assert_eq!(variables(&agent), ["saved"]);
    assert_eq!(agent.task_pid(&agent.wait_for_alloc("kept", "running"), "main"), kept);
    assert!(process::is_alive(kept));
}

#[test]
fn a_snapshot_that_is_damaged_newer_or_for_another_key_file_changes_nothing() {
    let locked = Agent::setup().server_only().config("server { key_file = \"key\" }");
    let mut source = locked.prepare();
    source.scratch.write("key", "0123456789abcdef");
    source.restart();
    source.console(Cli::Tarpan).ok("operator snapshot save good.snap");
    let good = std::fs::read(source.scratch.join("good.snap")).unwrap();
    let (meta, state) = unpack(&good).unwrap();

    let agent = Agent::setup().server_only().start();
    write_until_acknowledged(&agent, "kept", "yes");
    for (file, cause) in [
        (good[..good.len() - 9].to_vec(), "cut short"),
        (pack(&meta, &state[..state.len() - 1]).unwrap(), "state.bin is damaged"),
        (pack(&Meta { tarpan_format: 99, ..meta }, &state).unwrap(), "it has format 99"),
        (good, "set server.key_file"),
    ] {
        agent.scratch.write("bad.snap", file);
        agent.console(Cli::Tarpan).expect("operator snapshot restore bad.snap", 1, &[cause]);
    }
    assert_eq!(agent.request("PUT", "/v1/operator/snapshot", "words").status, 400);
    assert_eq!(variables(&agent), ["kept"]);
}

#[test]
fn a_snapshot_carries_a_cluster_to_etcd_and_back() {
    needs!(Program("etcd"));
    let carry = |from: &Agent, flags: &str, to: &Agent| {
        let file = from.scratch.join("carried.snap");
        from.console(Cli::Tarpan).ok(&format!("operator snapshot save {flags}{}", file.display()));
        to.console(Cli::Tarpan).ok(&format!("operator snapshot restore {}", file.display()));
    };
    let single = Agent::setup().server_only().start();
    single.run_job(&shell_job("web", "service", SLEEPER));
    write_until_acknowledged(&single, "first", "embedded");

    let mut etcd = Etcd::start();
    let [leader, follower] = [(); 2].map(|()| on_etcd(from_ref(&etcd), "lease = \"30s\"").server_only().start());
    carry(&single, "", &follower);
    assert_eq!(leader.get("/v1/var/first")["Items"]["value"], "embedded");
    write_until_acknowledged(&leader, "second", "etcd");
    follower.wait_for_json("/v1/var/second?stale", "the variable", |_| true);

    etcd.kill();
    let again = Agent::setup().server_only().start();
    carry(&follower, "-stale ", &again);
    assert_eq!(variables(&again), ["first", "second"]);
    assert_eq!(again.get("/v1/var/second")["Items"]["value"], "etcd");
    assert_eq!(again.get("/v1/job/web")["TaskGroups"], single.get("/v1/job/web")["TaskGroups"]);
}
