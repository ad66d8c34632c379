//! What a hook can reach and use up.

use tarpan_testkit::{ChildGuard, Etcd, free_port, in_own_network, ip, needs};

use super::*;
use crate::addons::Folder;

const ON: &str = "server { addons { enabled = true } }";

/// Runs a hook, and gives all that it printed.
fn printed_by(agent: &Agent, script: &str) -> String {
    let folder = Folder::new("webEnabled: true");
    folder.hook("modules/web/hooks/h", "onStartup: 1", &format!("set +e\n{script}\ntrue"));
    folder.apply(agent).success();
    let lines = agent.list("/v1/addons/logs");
    lines.iter().filter(|line| line["Hook"] != "").map(|line| format!("{}\n", line["Text"].as_str().unwrap())).collect()
}

fn on_etcd(setup: Setup, etcd: &Etcd) -> Setup {
    setup.server_only().config(ON).config(&format!("server {{ etcd {{ endpoints = [{:?}] }} }}", etcd.url()))
}

#[test]
fn a_hook_reaches_the_api_and_outside_services_but_neither_etcd_nor_the_link() {
    needs!(Root, Program("nft"), Program("ip"), Program("etcd"), Program("curl"), Program("busybox"));
    in_own_network(|| {
        ip("address add 192.0.2.1/32 dev lo");
        let mut etcd = Etcd::prepare(&["127.0.0.1"]).remove(0);
        let port = etcd.address.split(':').nth(1).unwrap().to_owned();
        etcd.flags.push(format!("--listen-client-urls=http://0.0.0.0:{port}"));
        let peer = etcd.flags[1].split("m0=").nth(1).unwrap().to_owned();
        etcd.spawn();
        etcd.wait_until_healthy();
        // "k", and the marker.
        let (key, value) = ("aw==", "bWFya2VyLTRmMWM5YQ==");
        let put = format!(r#"{{"key":"{key}","value":"{value}"}}"#);
        assert_eq!(tarpan_testkit::http::request("POST", &etcd.address, "/v3/kv/put", &put).unwrap().status, 200);
        let (site, outside) = (Scratch::new(), format!("192.0.2.1:{}", free_port()));
        site.write("page", "outside\n");
        let mut httpd = Command::new(program("busybox"));
        let _httpd = ChildGuard::spawn(httpd.args(["httpd", "-f", "-p", &outside, "-h"]).arg(site.path()));

        let agent = on_etcd(guarded(), &etcd).start();
        let script = format!(
            r#"for host in 127.0.0.1 127.0.0.2 192.0.2.1 0.0.0.0 '[::1]' '[::ffff:127.0.0.1]'; do
              curl -sg -m 5 -d '{{"key":"{key}"}}' "http://$host:{port}/v3/kv/range"
            done
            curl -s -m 5 {peer}/version; echo "peer $?"
            curl -s -m 5 http://{link}/; echo "link $?"
            curl -s http://{outside}/page
            tarpan var put own a=by-tarpan >/dev/null
            curl -s -H "X-Nomad-Token: $NOMAD_TOKEN" "$NOMAD_ADDR/v1/var/own" | grep -o by-tarpan"#,
            link = agent.rpc_address
        );
        // With 7, curl could not connect.
        assert_eq!(printed_by(&agent, &script), "peer 7\nlink 7\noutside\nby-tarpan\n");
        assert_eq!(own_tables(), [""; 0]);
    });
}

#[test]
fn without_a_working_nft_no_hook_runs_beside_etcd() {
    needs!(Root, Program("ip"), Program("etcd"));
    in_own_network(|| {
        let (etcd, folder) = (Etcd::start(), Scratch::new());
        let setup = with_nft(guarded(), &folder, "echo no such family >&2; exit 1");
        let mut alone = setup.clone().server_only().config(ON).start();
        assert_eq!(printed_by(&alone, "echo ran"), "ran\n");
        alone.process().wait_for_output("cannot close the agent's own ports to hooks");

        let bundle = Folder::new("webEnabled: true");
        let ran = bundle.hook("modules/web/hooks/h", "onStartup: 1", "").apply(&on_etcd(setup, &etcd).start());
        assert!(ran.exits(1).contains("cannot keep it from etcd: nft failed: no such family"));
    });
}

#[test]
fn a_hook_has_a_limit_on_processes_by_default() {
    needs!(Root);
    let agent = Agent::setup().server_only().config(ON).start();
    let script = format!("(for n in $(seq 1100); do sleep 600 & done; echo {MARKER}) 2>/dev/null; echo end");
    assert_eq!(printed_by(&agent, &script), "end\n");
}

#[test]
fn the_processes_of_a_hook_share_its_memory_and_cpu() {
    needs!(Root, Program("bash"));
    let limits = "server {\naddons {\nhook_memory_mb = 64\nhook_cpu_percent = 10\n}\n}";
    let agent = Agent::setup().server_only().config(ON).config(limits).start();
    let spin = "timeout 2 sh -c 'while :; do :; done'";
    let printed = printed_by(&agent, &format!("bash -c \"TIMEFORMAT=%U; time ({spin} & {spin}; wait)\""));
    assert!(printed.trim().parse::<f64>().unwrap() < 0.5, "two cores were asked for 2 s, and gave {printed} s");

    // Neither is past the limit by itself.
    let hold = "tail -c 40m < <(head -c 40m /dev/zero; sleep 600) & ";
    let folder = Folder::new("webEnabled: true");
    folder.hook("modules/web/hooks/h", "onStartup: 1", &format!("exec bash -c '{hold}{hold}wait -n'"));
    let refusal = folder.apply(&agent).exits(1);
    assert!(refusal.contains("ran out of its 64 MB of memory"), "{refusal}");
}
