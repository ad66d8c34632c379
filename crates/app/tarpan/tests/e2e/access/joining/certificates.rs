//! What a node's certificate is good for, how it is renewed, and how the CA changes.

use std::fs;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use tarpan_link::enrol::{self, EnrolAnswer, EnrolRequest, NodeRequest};
use tarpan_link::{Dialer, Down, Incoming, Up};
use tarpan_model::cluster::{Format, Membership};
use tarpan_model::{id::NodeId, node::NodeInfo};
use tarpan_testkit::{Signal, WAIT_TIMEOUT, run, wait_until};
use tarpan_tls::cluster::{NodeCredentials, NodeKey, ServerTrust};
use tarpan_tls::{Connector, Validity};

use super::{
    assert_all_nodes_run_a_job, join_line, joined_node, joining, node_setup, server, tls_file, wait_for_links,
};
use crate::harness::{Agent, Cli, expect, tarpan};

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(async { tokio::time::timeout(WAIT_TIMEOUT, work).await }).unwrap()
}

fn connector(node: &Agent) -> Connector {
    let key = NodeKey::from_pem(&tls_file(node, "key.pem")).unwrap();
    NodeCredentials::new(&key, &tls_file(node, "ca.pem"), &tls_file(node, "cert.pem")).unwrap().connector
}

fn identity(node: &Agent) -> (NodeId, Vec<u8>) {
    let text = fs::read_to_string(node.data_dir().join("client/identity")).unwrap();
    let (id, secret) = text.trim().split_once('\n').unwrap();
    let bytes = (0..secret.len()).step_by(2).map(|at| u8::from_str_radix(&secret[at..at + 2], 16).unwrap());
    (id.parse().unwrap(), bytes.collect())
}

/// Says hello as `node`, and gives the reason for the refusal.
fn refusal(server: &Agent, tls: Option<Connector>, node: &Agent, pool: &str, format: Format) -> String {
    let (id, secret) = identity(node);
    let info = NodeInfo { id, name: node.name.clone(), pool: pool.into(), format, ..NodeInfo::default() }.into();
    let answer = block_on(async {
        let transport = Dialer::remote(server.rpc_address.clone(), tls).dial().await?;
        let (outbox, mut inbox, pump) = tarpan_link::connect(transport).await?;
        tokio::spawn(pump.run());
        outbox.send(Up::Hello { info, secret: secret.into(), join_token: None, membership: Membership::New }).await?;
        inbox.recv().await
    });
    match answer {
        Ok(Incoming::Message(Down::Refused { reason, .. })) => reason,
        Ok(_) => panic!("it was let in"),
        Err(error) => error.to_string(),
    }
}

#[test]
fn a_certificate_counts_only_for_its_own_node_and_pool_and_a_secret_alone_for_nothing() {
    let server = server("");
    let (one, other) = (joined_node(&server), joined_node(&server));
    let anonymous = ServerTrust::Anyone.connector().unwrap();
    for (tls, node, pool, format, why) in [
        (Some(connector(&one)), &other, "default", Format::CURRENT, "that of another node"),
        (Some(connector(&one)), &one, "secure", Format::CURRENT, "is for node pool \"default\""),
        (Some(anonymous.clone()), &one, "default", Format::CURRENT, "the connection"),
        (None, &one, "default", Format::CURRENT, "only over TLS"),
        (None, &one, "default", Format::ONE, "only over TLS"),
    ] {
        let reason = refusal(&server, tls, node, pool, format);
        assert!(reason.contains(why), "{reason}");
    }
    let (own_key, new_key) = (NodeKey::from_pem(&tls_file(&one, "key.pem")).unwrap(), NodeKey::generate().unwrap());
    for (key, pool, why) in [(new_key, "default", "no longer has the key"), (own_key, "secure", "has joined node pool")]
    {
        let ((id, secret), public_key) = (identity(&one), key.public().to_vec().into());
        let request = NodeRequest {
            id,
            name: "one".into(),
            pool: pool.into(),
            secret: secret.into(),
            public_key,
            join_token: None,
        };
        let answer = block_on(async {
            let mut socket = tarpan_tls::dial(&server.rpc_address, Some(&anonymous)).await.unwrap();
            enrol::ask(&mut socket, &EnrolRequest::Node(request)).await.unwrap()
        });
        assert!(matches!(answer, EnrolAnswer::Refused { reason } if reason.contains(why)), "{why}");
    }

    // A node's own API shows that certificate, under no name of a server's.
    let ask = |name: &str| {
        let address = format!("https://{}", one.address);
        let flags = ["-address", &address, "-ca-cert", "data/tls/ca.pem", "-tls-server-name", name];
        one.tarpan(&[&["operator", "api"], &flags[..], &["/v1/regions"]].concat())
    };
    ask("client.global.nomad").success();
    for name in ["server.tarpan", "server.global.nomad", "localhost", "127.0.0.1"] {
        expect(ask(name), 1, &["invalid peer certificate"]);
    }
    assert_all_nodes_run_a_job(&server, "undisturbed", 2);
}

#[test]
fn certificates_renew_with_no_restart_and_after_their_end() {
    let settings = "heartbeat_grace = \"2s\"\nnode_gc_threshold = \"1ms\"\njob_gc_interval = \"100ms\"";
    let server = server(&format!("tls {{ certificate_ttl = \"4s\" }}\nserver {{\n{settings}\n}}"));
    let mut node = joined_node(&server);
    let validity = |node: &Agent| Validity::of_chain("", &node.data_dir().join("tls/cert.pem")).unwrap().unwrap();
    // A certificate counts for the whole of its last second.
    let has_ended = |validity: &Validity| validity.remaining(SystemTime::now() - Duration::from_secs(1)).is_zero();
    let works_over_https = |agent: &Agent, name: &str, ca: &std::path::Path| {
        let mut command = agent.console(Cli::Tarpan).command("operator api /v1/regions");
        command.env("NOMAD_ADDR", format!("https://{}", agent.address)).env("NOMAD_CACERT", ca);
        run(command.env("NOMAD_TLS_SERVER_NAME", name)).status.success()
    };
    let ca = node.data_dir().join("tls/ca.pem");
    assert!(works_over_https(&server, "127.0.0.1", &ca));
    let first = validity(&node);
    wait_until("the first certificate has ended", || has_ended(&first));
    wait_until("the node has a later one", || !has_ended(&validity(&node)));
    wait_until("both APIs work", || {
        works_over_https(&server, "127.0.0.1", &ca) && works_over_https(&node, "client.global.nomad", &ca)
    });

    node.stop(Signal::TERM).success();
    let last = validity(&node);
    wait_until("the last certificate has ended", || has_ended(&last));
    wait_until("the node's record is collected", || server.list("/v1/nodes").is_empty());
    assert!(refusal(&server, Some(connector(&node)), &node, "default", Format::CURRENT).contains("the connection"));
    node.restart();
    assert_all_nodes_run_a_job(&server, "back", 1);
}

#[test]
fn a_pool_sets_the_life_of_its_nodes_certificates() {
    let server = server("");
    let refused = server.request("PUT", "/v1/node/pool/brief", r#"{"NodeIdentityTTL": "1s"}"#);
    assert!(refused.status == 400 && refused.body.contains("must be from 3s"), "{refused:?}");
    server.put("/v1/node/pool/brief", &serde_json::json!({"NodeIdentityTTL": "2h0m0s"}));
    let mut node = node_setup(&server).prepare();
    run(&mut joining(&node, &join_line(&server, " -node-pool brief"))).success();
    node.restart();
    let validity = Validity::of_chain("", &node.data_dir().join("tls/cert.pem")).unwrap().unwrap();
    assert_eq!(validity.remaining(SystemTime::now()).as_secs().div_ceil(3600), 2);
}

#[test]
fn a_rotation_cuts_off_nobody_and_a_retired_ca_stays_retired() {
    let server = server("");
    let (mut running, mut away) = (joined_node(&server), joined_node(&server));
    let (console, old_ca, old_connector) = (server.console(Cli::Tarpan), tls_file(&away, "ca.pem"), connector(&away));
    server.scratch.write("old.pem", &old_ca);
    let with_old_ca = format!("operator api -address https://{} -ca-cert old.pem /v1/regions", server.address);
    console.ok("operator snapshot save before.snap");
    console.expect("operator ca retire", 1, &["no earlier CA"]);
    away.stop(Signal::TERM).success();

    console.ok("operator ca rotate");
    let new_ca = console.ok("operator ca show");
    let counts = || server.list("/v1/operator/ca").iter().map(|it| it["Nodes"].clone()).collect::<Vec<Value>>();
    wait_until("the running node has moved", || counts() == [1, 1]);
    assert!(tls_file(&running, "ca.pem") == new_ca && new_ca != old_ca);
    console.ok(&with_old_ca);
    console.expect("operator ca retire", 1, &["no certificate of the new CA", away.node_id()]);
    away.restart();
    wait_until("the other has moved too", || counts() == [0, 2]);
    console.expect("operator ca list", 0, &["false 0", "true 2"]);
    console.ok("operator ca retire");

    for step in ["retired", "restored"] {
        console.expect(&with_old_ca, 1, &["invalid peer certificate"]);
        assert!(
            refusal(&server, Some(old_connector.clone()), &away, "default", Format::CURRENT).contains("connection")
        );
        assert_all_nodes_run_a_job(&server, step, 2);
        if step == "retired" {
            console.ok("operator snapshot restore before.snap");
            wait_for_links(&mut running, 3);
        }
    }
}

#[test]
fn a_snapshot_brings_the_ca_to_a_server_that_has_lost_its_data() {
    let mut server = server("");
    let mut node = joined_node(&server);
    server.tarpan(&["operator", "snapshot", "save", "backup.snap"]).success();
    let lose_data = |server: &mut Agent| {
        server.stop(Signal::TERM).success();
        fs::remove_dir_all(server.data_dir().join("server")).unwrap();
    };
    lose_data(&mut server);
    let offline = ["operator", "snapshot", "restore", "-config", "config", "backup.snap"];
    run(tarpan().args(offline).current_dir(server.scratch.path())).success();
    server.restart();
    assert_all_nodes_run_a_job(&server, "offline", 1);

    // The new cluster has a CA and a node of its own by the time that the old one is restored into it.
    lose_data(&mut server);
    server.restart();
    node.process().wait_for_output("is not of this node's cluster");
    let _newcomer = joined_node(&server);
    server.tarpan(&["operator", "snapshot", "restore", "backup.snap"]).success();
    assert_all_nodes_run_a_job(&server, "online", 2);
}

#[test]
fn a_restore_brings_no_purged_node_back() {
    let server = server("audit { enabled = true }");
    let (mut purged, _other) = (joined_node(&server), joined_node(&server));
    server.tarpan(&["operator", "snapshot", "save", "before.snap"]).success();
    purged.stop(Signal::TERM).success();
    server.tarpan(&["node", "purge", purged.node_id()]).success();
    server.tarpan(&["operator", "snapshot", "restore", "before.snap"]).success();
    purged.spawn();
    let log = server.data_dir().join("audit/audit.log");
    wait_until("it is refused", || fs::read_to_string(&log).unwrap().contains("it was purged or ran in a server"));
    assert!(
        refusal(&server, Some(connector(&purged)), &purged, "default", Format::CURRENT).contains("no longer counts")
    );
    assert!(!purged.process().output().contains("linked to the server"));
}

#[test]
fn the_secret_of_a_servers_own_node_gets_no_certificate() {
    let server = Agent::setup().closed().start();
    assert_all_nodes_run_a_job(&server, "settled", 1);
    let mut copy = node_setup(&server).prepare();
    copy.scratch.write("data/client/identity", fs::read(server.data_dir().join("client/identity")).unwrap());
    copy.spawn();
    copy.process().wait_for_output("ran in a server");
    server.console(Cli::Tarpan).ok("operator ca rotate");
    server.console(Cli::Tarpan).ok("operator ca retire");
}

#[test]
fn a_node_that_cannot_write_its_files_links_and_writes_them_later() {
    let server = server("");
    let mut node = node_setup(&server).prepare();
    node.scratch.write("data/client/intro_token.jwt", server.console(Cli::Tarpan).ok("node intro create"));
    // No draft of the key can be made.
    let obstacle = node.data_dir().join("tls/key.unfinished");
    fs::create_dir_all(&obstacle).unwrap();
    node.restart();
    node.process().wait_for_output("only in memory");
    assert_all_nodes_run_a_job(&server, "unsaved", 1);

    fs::remove_dir(obstacle).unwrap();
    wait_until("the files are written", || node.data_dir().join("tls/cert.pem").exists());
    node.stop(Signal::TERM).success();
    fs::remove_file(node.data_dir().join("client/intro_token.jwt")).unwrap();
    node.restart();
    assert_all_nodes_run_a_job(&server, "saved", 1);
    for (agent, name) in [(&server, "server.tarpan"), (&server, "server.global.nomad"), (&node, "client.global.nomad")]
    {
        let line =
            format!("operator api -address https://{} -tls-skip-verify -H Host:{name} /v1/regions", agent.address);
        agent.console(Cli::Tarpan).expect(&line, 0, &[r#"["global"]"#]);
    }
}
