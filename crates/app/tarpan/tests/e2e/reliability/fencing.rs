//! Servers that are paused or cut off from etcd, and do not know it.

use std::slice::from_ref;

use tarpan_testkit::{Etcd, Signal, needs, process, wait_for, wait_until};

use super::cable::Cable;
use super::{items, leader_of, node_of, on_etcd};
use crate::addons::Folder;
use crate::harness::Agent;

const WITH_ADDONS: &str = "log_level = \"debug\"\nserver { addons { enabled = true } }";

#[test]
fn a_deposed_leader_starts_no_hook() {
    needs!(Program("etcd"));
    let etcd = Etcd::start();
    let cable = Cable::to(&etcd);
    // With such a lease it does not find out within this test.
    let mut deposed = cable.server("5m").server_only().config(WITH_ADDONS).start();
    let mut next = on_etcd(from_ref(&etcd), "lease = \"30s\"").server_only().config(WITH_ADDONS).start();
    let folder = Folder::new("webEnabled: true");
    folder.hook("modules/web/hooks/h", "schedule: [{crontab: '@every 200ms'}]", "echo ticked");
    deposed.tarpan(&["addon", "apply", folder.path()]).success();
    let ticks = |agent: &mut Agent| agent.process().output().matches("line=\"ticked\"").count();
    wait_until("the hook runs", || ticks(&mut deposed) > 0);

    cable.cut();
    etcd.delete("/tarpan/leader");
    wait_until("the next leader runs the hook", || ticks(&mut next) >= 3);
    let before = ticks(&mut deposed);
    wait_until("it runs the hook some more", || ticks(&mut next) >= 13);
    assert_eq!(ticks(&mut deposed), before);
    assert!(!deposed.process().output().contains("no longer leads"));
}

#[test]
fn a_hook_ends_with_the_lease_of_a_paused_leader() {
    needs!(Program("etcd"));
    let etcd = Etcd::start();
    let mut server = on_etcd(from_ref(&etcd), "lease = \"4s\"").server_only().config(WITH_ADDONS).start();
    let (folder, marker) = (Folder::new("webEnabled: true"), format!("600.{}", fastrand::u32(..)));
    // It first outlasts a lease, as one may while the lease is renewed.
    folder.hook("modules/web/hooks/h", "onStartup: 1", &format!("sleep 5; exec sleep {marker}"));
    server.tarpan(&["addon", "apply", "-detach", folder.path()]).success();
    let hook = wait_for("the hook runs", || {
        let mut pids = std::fs::read_dir("/proc").ok()?.filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
        pids.find(|pid| process::command_line(*pid).contains(&marker))
    });
    server.process().signal(Signal::STOP);
    wait_until("the hook has been ended", || !process::is_alive(hook));
}

#[test]
fn a_client_agent_passes_requests_to_a_server_that_works() {
    needs!(Program("etcd"));
    let etcd = Etcd::start();
    let cable = Cable::to(&etcd);
    let leader = on_etcd(from_ref(&etcd), "lease = \"30s\"").server_only().start();
    let mut servers = [cable.server("2s").server_only().start(), leader];
    assert_eq!(leader_of(&servers), 1);
    let client = node_of(&servers).start();
    let write = |value: &str| {
        let answer = client.request("PUT", "/v1/var/a", &items(value));
        assert_eq!(answer.status, 200, "{answer:?}");
        assert_eq!(client.get("/v1/var/a")["Items"]["value"], value);
    };
    write("both work");

    servers[0].process().signal(Signal::STOP);
    write("the first is paused");
    cable.cut();
    servers[0].process().signal(Signal::CONT);
    wait_until("it knows that it is cut off", || servers[0].request("GET", "/v1/vars", "").status == 503);
    write("the first is cut off from etcd");

    // With no way to a leader, the caller still gets a server's own answer.
    servers[1].kill();
    assert!(client.request("GET", "/v1/vars", "").body.contains("No cluster leader"));
    assert_eq!(client.list("/v1/vars?stale").len(), 1);
}
