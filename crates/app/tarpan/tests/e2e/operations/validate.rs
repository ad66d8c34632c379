//! `tarpan config validate`, held to what a start really does.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};

use serde_json::json;
use tarpan_testkit::{Etcd, ProcessOutput, Signal, free_port, needs, run};

use super::certificates::Pki;
use crate::harness::{Agent, as_unprivileged_user, tarpan};

pub(super) fn validate(agent: &Agent) -> ProcessOutput {
    run(tarpan().args(["config", "validate", "config"]).current_dir(agent.scratch.path()))
}

fn tree(root: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let inside = |path: PathBuf| match path.is_dir() {
        true => tree(&path).into_iter().chain([(path, Vec::new())]).collect(),
        false => vec![(path.clone(), fs::read(path).unwrap_or_default())],
    };
    fs::read_dir(root).unwrap().flat_map(|entry| inside(entry.unwrap().path())).collect()
}

/// The check names the cause and changes nothing, and a start does fail.
#[track_caller]
fn assert_stops(agent: &Agent, cause: &str) {
    let before = tree(agent.scratch.path());
    let told = validate(agent).exits(1);
    assert!(told.contains(cause), "expected {cause:?} in: {told}");
    assert!(before == tree(agent.scratch.path()), "files were changed");
    run(&mut agent.start_command()).failure();
}

#[test]
fn settings_that_would_stop_a_start_are_found() {
    let (pki, taken) = (Pki::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let ([certificate, key], [_, other_key]) = (pki.issue("server", 100), pki.issue("client", 100));
    let (port, free, ca) = (taken.local_addr().unwrap().port(), free_port(), pki.ca_file());
    let tls = |files: String| format!("tls {{\nhttp = true\n{files}\n}}");
    let etcd = |files: String| format!("server {{ etcd {{\nendpoints = [\"https://127.0.0.1:{free}\"]\n{files}\n}} }}");
    let registry = format!("type = \"consul\"\naddress = \"https://127.0.0.1:{free}\"\nca_file = {key:?}");
    for (config, cause) in [
        ("server {".into(), "2-test.hcl"),
        ("server { heartbeat_grase = \"1s\" }".into(), "heartbeat_grace"),
        ("client { network_interface = \"absent0\" }".into(), "no address of this machine fits"),
        ("client { host_volume \"v\" { path = \"absent\" } }".into(), "absent"),
        ("server { key_file = \"absent\" }".into(), "cannot read the key file"),
        (tls(format!("cert_file = \"absent\"\nkey_file = {key:?}")), "No such file"),
        (tls(format!("cert_file = {certificate:?}\nkey_file = {other_key:?}")), "it is not the key of"),
        (etcd(format!("ca_file = {key:?}")), "it holds no PEM certificate"),
        (etcd(format!("ca_file = {ca:?}\ncert_file = {certificate:?}\nkey_file = {other_key:?}")), "not the key of"),
        (format!("server {{ registry \"r\" {{\n{registry}\n}} }}"), "cannot set up registry"),
        (format!("ports {{ rpc = {port} }}"), "it is in use, and not by an agent"),
        (format!("dns {{\nenabled = true\nport = {port}\n}}"), "`dns.port`"),
        (format!("ports {{ http = {free}, rpc = {free} }}"), "`ports.http` takes it too"),
        ("http_api_response_headers { \"a b\" = \"c\" }".into(), "a header cannot have"),
        ("data_dir = \"config/1-harness.hcl/data\"".into(), "is not a directory"),
        ("client { alloc_dir = \"config/1-harness.hcl\" }".into(), "`client.alloc_dir`"),
        ("audit {\nenabled = true\nsink \"a\" { path = \"config\" }\n}".into(), "is a directory"),
    ] {
        assert_stops(&Agent::setup().config(&config).prepare(), cause);
    }

    let agent = Agent::setup().unprivileged().prepare();
    fs::create_dir(agent.data_dir()).unwrap();
    fs::set_permissions(agent.data_dir(), std::os::unix::fs::PermissionsExt::from_mode(0o555)).unwrap();
    let mut command = as_unprivileged_user(&agent.scratch);
    let told = run(command.args(["config", "validate", "config"]).current_dir(agent.scratch.path())).exits(1);
    assert!(told.contains("Permission denied"), "{told}");
}

#[test]
fn it_passes_beside_the_running_agent_and_finds_what_is_wrong_with_its_data() {
    let mut agent = Agent::setup().closed().config("server { key_file = \"key\" }\ndns { enabled = true }").prepare();
    agent.scratch.write("key", "0123456789abcdef");
    assert!(validate(&agent).success().contains("would begin a new cluster") && !agent.data_dir().exists());
    agent.restart();
    agent.put("/v1/var/a", &json!({"Items": {"k": "v"}}));
    let told = validate(&agent).success();
    assert!(
        told.contains("the API is closed")
            && told.ends_with("\nConfiguration is valid!\n")
            && !told.contains("Warning"),
        "{told}"
    );

    // With a mistyped directory, the ports are another agent's.
    let typo = agent.scratch.write("config/3.hcl", "data_dir = \"dta\"");
    let told = validate(&agent).exits(1);
    assert!(told.contains("would begin a new cluster") && told.contains("it is in use"), "{told}");
    fs::remove_file(typo).unwrap();

    for (block, setting, folder) in
        [("server", "data_dir", "server"), ("client", "state_dir", "client"), ("client", "alloc_dir", "alloc")]
    {
        let sharing = Agent::setup().config(&format!("{block} {{ {setting} = {:?} }}", agent.data_dir().join(folder)));
        assert_stops(&sharing.prepare(), "another agent is using");
    }

    agent.stop(Signal::TERM).success();
    let on_etcd = format!("server {{ etcd {{ endpoints = [\"http://127.0.0.1:{}\"] }} }}", free_port());
    for (file, contents, cause) in [
        ("key", "fedcba9876543210", "another key file"),
        ("data/server/FORMAT", "tarpan store 99\n", "has format 99"),
        ("data/server/log-00000000000000000001", "more than a header's length", "is damaged"),
        ("data/server/server-id", "", "whose state is in etcd"),
        ("config/3.hcl", &on_etcd, "holds the state of a single server"),
        ("data/client/identity", "x", "identity is damaged"),
        ("data/client/allocations/00000000-0000-0000-0000-000000000001", "TPNA\x63", "has format 99"),
    ] {
        let before = fs::read(agent.scratch.join(file));
        let path = agent.scratch.write(file, contents);
        assert_stops(&agent, cause);
        before.map_or_else(|_| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
    }
    validate(&agent).success();
    agent.restart();
}

#[test]
fn it_reads_etcd_and_writes_nothing_there() {
    needs!(Program("etcd"));
    let mut etcd = Etcd::start();
    let config = format!("server {{\nkey_file = \"key\"\netcd {{ endpoints = [{:?}] }}\n}}", etcd.url());
    let mut agent = Agent::setup().closed().server_only().config(&config).prepare();
    agent.scratch.write("key", "0123456789abcdef");
    let empty = etcd.dump("/");
    assert!(validate(&agent).success().contains("would begin a new cluster") && etcd.dump("/") == empty);
    agent.restart();
    assert!(!validate(&agent).success().contains("Warning"));
    agent.stop(Signal::TERM).success();

    agent.scratch.write("key", "fedcba9876543210");
    assert_stops(&agent, "another key file");
    etcd.put("/tarpan/format", "tarpan store 99");
    assert_stops(&agent, "has format 99");
    etcd.kill();
    assert!(validate(&agent).exits(1).contains("etcd cannot be used"));
}
