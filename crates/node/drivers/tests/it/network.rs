//! Bridge mode, through the real CNI plugins.

use std::fs;
use std::process::Command;

use serde_json::json;
use tarpan_driver_api::{AllocNetwork, Dns, NetworkSpec, Port, TaskSpec};
use tarpan_driver_spec::DriverKind::{self, Docker, Exec, RawExec};
use tarpan_testkit::docker::docker;
use tarpan_testkit::{mounts_under, needs, program, run};

use crate::docker::{page, port};
use crate::fixture::{Fixture, configure, log, logged};

fn rules_of(fixture: &Fixture, network: &AllocNetwork) -> Vec<String> {
    let rules = run(&mut Command::new(program("iptables-save"))).success();
    let addresses = [format!(" {}/", network.ip), format!(" {}:", network.ip)];
    let ours = |rule: &&str| rule.contains(&fixture.alloc_id) || addresses.iter().any(|address| rule.contains(address));
    rules.lines().filter(ours).map(String::from).collect()
}

/// A script that has `busybox` in its own directory, since an `exec` task cannot see where the tests' tools are.
pub fn with_busybox(fixture: &Fixture, kind: DriverKind, name: &str, script: &str) -> TaskSpec {
    let task = fixture.script_for(kind, name, &format!("PATH=$PATH:local; {script}"));
    fs::copy(program("busybox"), task.dirs.local().join("busybox")).unwrap();
    task
}

async fn destroy_and_check(fixture: &Fixture, network: &AllocNetwork) {
    assert!(!rules_of(fixture, network).is_empty());
    for _twice in 0..2 {
        fixture.drivers.networks().destroy(&fixture.alloc_id).await.unwrap();
    }
    assert_eq!(rules_of(fixture, network), [""; 0]);
    assert!(mounts_under(fixture.scratch.path()).is_empty());
    assert_eq!(fs::read_dir(fixture.scratch.join("state/networks")).unwrap().count(), 0);
    assert!(!fs::exists(format!("/var/run/cni/tarpan-test/{}", network.ip)).unwrap());
}

#[tokio::test]
async fn a_mapped_port_answers_and_the_network_is_found_again() {
    needs!(Root, Cni, Program("iptables-save"), Program("busybox"));
    let mut fixture = Fixture::new(RawExec);
    assert!(fixture.drivers.networks().attributes().await.contains_key("plugins.cni.version.bridge"));
    let spec =
        NetworkSpec { alloc_id: fixture.alloc_id.clone(), ports: vec![port("http", Some(80))], ..Default::default() };
    let network = fixture.drivers.networks().create(&spec).await.unwrap();
    let mut task = with_busybox(&fixture, RawExec, "t", "echo hello >index.html; exec busybox httpd -f -p 80");
    task.network = Some(network.clone());
    fixture.start(&task).await;
    assert_eq!(page(&format!("127.0.0.1:{}", spec.ports[0].host_port)), "hello\n");

    fixture.restart_agent();
    assert_eq!(fixture.drivers.networks().list(), std::slice::from_ref(&fixture.alloc_id));
    assert_eq!(fixture.drivers.networks().create(&spec).await.unwrap(), network);
    assert_eq!(page(&format!("{}:80", network.ip)), "hello\n");
    fixture.kill(&task).await;
    destroy_and_check(&fixture, &network).await;
}

#[tokio::test]
async fn tasks_of_all_drivers_share_one_namespace() {
    needs!(Root, Cni, Docker, Program("iptables-save"));
    let fixture = Fixture::new(Docker);
    let spec = NetworkSpec {
        environment: "prod".into(),
        alloc_id: fixture.alloc_id.clone(),
        hostname: Some("box".into()),
        ports: vec![port("http", Some(80))],
        dns: Some(Dns { servers: vec!["192.0.2.1".into()], ..Dns::default() }),
        with_containers: true,
        isolated: false,
    };
    let network = fixture.drivers.networks().create(&spec).await.unwrap();
    let mut server = fixture
        .script("server", "(hostname; head -1 /etc/resolv.conf; tail -2 /etc/hosts) >index.html; exec httpd -f -p 80");
    (server.network, server.ports) = (Some(network.clone()), spec.ports.clone());
    configure(&mut server, json!({"ports": ["http"], "extra_hosts": ["host:host-gateway"]}));
    fixture.start(&server).await;
    let served = format!("box\nnameserver 192.0.2.1\n{} box\n{} host\n", network.ip, network.gateway);
    assert_eq!(page(&format!("127.0.0.1:{}", spec.ports[0].host_port)), served);
    for (kind, host) in [(RawExec, "127.0.0.1"), (Exec, "$(hostname)")] {
        let mut client = with_busybox(&fixture, kind, kind.name(), &format!("busybox wget -qO- http://{host}/"));
        client.network = Some(network.clone());
        fixture.drivers.get(kind).start(&client, &|_| {}).await.unwrap();
        fixture.drivers.get(kind).wait(&client.id).await.unwrap();
        assert_eq!(log(&client, "stdout"), served, "{}", log(&client, "stderr"));
    }
    fixture.driver().destroy(&server.id).await.unwrap();

    // As when the engine restarts.
    let holder = network.holder.as_deref().unwrap();
    docker(&["stop", holder]).success();
    let rebuilt = fixture.drivers.networks().create(&spec).await.unwrap();
    server.network = Some(rebuilt.clone());
    fixture.start(&server).await;
    assert!(page(&format!("127.0.0.1:{}", spec.ports[0].host_port)).contains(&rebuilt.ip.to_string()));
    fixture.driver().destroy(&server.id).await.unwrap();
    destroy_and_check(&fixture, &rebuilt).await;
    docker(&["inspect", holder]).failure();
}

#[tokio::test]
async fn a_network_that_cannot_be_made_says_why_and_leaves_nothing() {
    needs!(Root, Cni, Program("iptables"));
    let failure = async |fixture: Fixture| {
        let spec = NetworkSpec { alloc_id: fixture.alloc_id.clone(), ..Default::default() };
        let error = fixture.drivers.networks().create(&spec).await.unwrap_err().to_string();
        assert!(fixture.drivers.networks().list().is_empty() && mounts_under(fixture.scratch.path()).is_empty());
        error
    };
    assert!(
        failure(Fixture::with(RawExec, |settings| settings.bridge.cni_path.clear()))
            .await
            .contains("needs the CNI plugin")
    );
    assert!(
        failure(Fixture::with(RawExec, |settings| settings.bridge.subnet = "nonsense".into()))
            .await
            .contains("nonsense")
    );
}

#[tokio::test]
async fn an_isolated_network_has_loopback_alone() {
    needs!(Root, Cni, Program("iptables"), Program("busybox"));
    let fixture = Fixture::new(Exec);
    let spec = NetworkSpec { alloc_id: fixture.alloc_id.clone(), isolated: true, ..Default::default() };
    let mut task = with_busybox(&fixture, Exec, "t", "busybox ip -o -4 address | cut -d' ' -f2");
    task.network = Some(fixture.drivers.networks().create(&spec).await.unwrap());
    assert_eq!(fixture.run(&task).await, "lo\n");
    fixture.drivers.networks().destroy(&fixture.alloc_id).await.unwrap();
    assert!(mounts_under(fixture.scratch.path()).is_empty());
}

#[tokio::test]
async fn another_machine_reaches_a_mapped_port_and_is_reached() {
    needs!(Root, Cni, Program("iptables"), Program("ip"), Program("busybox"));
    let fixture = Fixture::new(RawExec);
    let networks = fixture.drivers.networks();
    // The other machine is an isolated namespace on a cable, which goes when the namespace does.
    let machine =
        NetworkSpec { alloc_id: format!("{}-machine", fixture.alloc_id), isolated: true, ..Default::default() };
    let machine = networks.create(&machine).await.unwrap();
    let mapped = port("http", Some(80));
    let [high, low] = (mapped.host_port << 2).to_be_bytes();
    let [ours, theirs] = [1, 2].map(|host| std::net::IpAddr::from([198, 18, high, low + host]));
    let (cable, ip) = (format!("t{}", mapped.host_port), program("ip").display().to_string());
    let plug = format!(
        "{ip} link add {cable} type veth peer name eth0 netns {} && {ip} address add {ours}/30 dev {cable} && {ip} link set {cable} up",
        machine.namespace.display()
    );
    run(Command::new("sh").args(["-c", &plug])).success();
    let exchange = |word: &str, address: String| {
        format!(
            "echo {word} >index.html; busybox httpd -p 80; until busybox timeout 2 busybox wget -qO- {address}; do sleep 0.05; done; exec sleep 600"
        )
    };
    let exchange_out = exchange("outside", format!("http://{ours}:{}", mapped.host_port));
    let mut outside = with_busybox(
        &fixture,
        RawExec,
        "outside",
        &format!("{ip} address add {theirs}/30 dev eth0; {ip} link set eth0 up; {exchange_out}"),
    );
    let mut inside = with_busybox(&fixture, RawExec, "inside", &exchange("inside", format!("http://{theirs}")));
    let spec = NetworkSpec {
        alloc_id: fixture.alloc_id.clone(),
        ports: vec![Port { host_ip: ours, ..mapped }],
        ..Default::default()
    };
    (outside.network, inside.network) = (Some(machine), Some(networks.create(&spec).await.unwrap()));
    tokio::join!(fixture.start(&outside), fixture.start(&inside));
    logged(&outside, "inside").await;
    logged(&inside, "outside").await;
}
