//! Bridge mode, host networks, mapped ports and host volumes, for processes and containers.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;
use tarpan_testkit::docker::{busybox_image, containers_under};
use tarpan_testkit::{cni_dir, free_port, http, mounts_under, needs, program, run, wait_for};

use super::templates::template;
use super::{block, job, serve_local};
use crate::harness::{Agent, shell_task};

pub fn container(name: &str, script: &str, config: &str, more: &str) -> String {
    let config = block(
        "config",
        &[
            &format!("image = {:?}", busybox_image()),
            &format!("args = [\"sh\", \"-c\", {}]", Value::from(script)),
            config,
        ],
    );
    block(&format!("task {name:?}"), &["driver = \"docker\"", "kill_signal = \"SIGKILL\"", &config, more])
}

pub fn page(address: &str, path: &str) -> String {
    wait_for(&format!("{address} serves {path}"), || {
        http::get(address, path).ok().filter(|answer| answer.status == 200)
    })
    .body
}

#[test]
fn a_container_and_a_process_share_a_bridged_network_that_outlives_the_agent() {
    needs!(Root, Docker, Cni, Program("iptables-save"));
    let mut agent = Agent::setup().docker().config(&format!("client {{ cni_path = {:?} }}", cni_dir())).start();
    let check = block("check", &["type = \"http\"", "path = \"/own\"", "interval = \"1s\"", "timeout = \"1s\""]);
    let fetch =
        "until /alloc/busybox wget -qO /alloc/copy http://127.0.0.1:80/own; do sleep 0.05; done; exec sleep 600";
    let body = [
        block(
            "network",
            &["mode = \"bridge\"", "hostname = \"box-${NOMAD_ALLOC_INDEX}\"", &block("port \"http\"", &["to = 80"])],
        ),
        block("service", &["name = \"outer\"", "port = \"http\"", &check]),
        block("service", &["name = \"inner\"", "port = \"http\"", "address_mode = \"alloc\""]),
        container(
            "web",
            "cp /bin/busybox /alloc; echo $(hostname) $NOMAD_ALLOC_ADDR_http >/alloc/own; \
             exec httpd -f -p $NOMAD_PORT_http -h /alloc",
            "",
            "",
        ),
        shell_task("side", fetch, "kill_signal = \"SIGKILL\"").replace("raw_exec", "exec"),
    ];
    agent.run_job(&job("bridged", "service", &body.concat()));
    let (outer, inner) = (agent.service_address("outer"), agent.service_address("inner"));
    let alloc = agent.only_alloc("bridged");
    agent.wait_for_alloc_file(&alloc, "alloc/copy", &format!("box-0 {inner}\n"));
    assert_eq!(page(&inner, "/own"), page(&outer, "/copy"));

    agent.kill();
    agent.restart();
    assert_eq!((agent.service_address("outer"), agent.service_address("inner")), (outer.clone(), inner.clone()));
    page(&outer, "/own");
    let rules = || run(&mut Command::new(program("iptables-save"))).success();
    assert!(rules().contains(&alloc.id));
    agent.stop_and_wait("bridged", &alloc);
    assert!(!rules().contains(&alloc.id));
    assert_eq!((mounts_under(&agent.data_dir()), containers_under(agent.scratch.path())), (vec![], vec![]));
}

#[test]
fn a_container_with_a_legacy_port_map_is_reached_on_the_host_and_at_its_own_address() {
    needs!(Docker);
    let agent = Agent::setup().docker().start();
    let more = [
        block("resources", &[&block("network", &["port \"http\" {}"])]),
        block("service", &["name = \"host\"", "port = \"http\""]),
        block("service", &["name = \"own\"", "port = \"http\"", "address_mode = \"driver\""]),
        template("alloc/www/port", "{{ env \"NOMAD_PORT_http\" }}", &[]),
    ];
    let config = block("port_map", &["http = 8080"]) + "volumes = [\"alloc/www:/www\"]";
    agent.run_job(&job(
        "legacy",
        "service",
        &container("main", "exec httpd -f -p 8080 -h /www", &config, &more.concat()),
    ));
    let (host, own) = (agent.service_address("host"), agent.service_address("own"));
    assert!(host.starts_with("127.0.0.1:") && own.ends_with(":8080") && !own.starts_with("127."), "{host} {own}");
    assert_eq!([page(&host, "/port"), page(&own, "/port")], ["8080", "8080"]);
}

#[test]
fn a_missing_image_is_named() {
    needs!(Docker);
    let agent = Agent::setup().docker().start();
    let image = format!("127.0.0.1:{}/missing:1", free_port());
    agent.run_job(&job("missing", "batch", &container("main", "true", "", "").replace(busybox_image(), &image)));
    agent.assert_task_fails("missing", &image);
}

#[test]
fn a_port_goes_to_its_host_network() {
    needs!(Program("busybox"));
    let agent = Agent::setup().config("client { host_network \"inside\" { cidr = \"127.0.0.0/8\" } }").start();
    let network = block("network", &[&block("port \"http\"", &["host_network = \"inside\""])]);
    let task = shell_task("main", &format!("echo $NOMAD_ADDR_http >local/own; {}", serve_local()), "");
    agent.run_job(&job(
        "named",
        "service",
        &[network, block("service", &["name = \"named\"", "port = \"http\""]), task].concat(),
    ));
    let address = agent.service_address("named");
    assert_eq!(page(&address, "/own"), format!("{address}\n"));
}

#[test]
fn host_volumes_are_mounted_and_read_only_ones_stay_so() {
    needs!(Root, Docker);
    let volume = tarpan_testkit::Scratch::new();
    fs::set_permissions(volume.path(), fs::Permissions::from_mode(0o777)).unwrap();
    let agent = Agent::setup()
        .docker()
        .config(&format!("client {{ host_volume \"shared\" {{ path = {:?} }} }}", volume.path()))
        .start();
    let mounts = block("volume_mount", &["volume = \"data\"", "destination = \"/rw\""])
        + &block("volume_mount", &["volume = \"data\"", "destination = \"/ro\"", "read_only = true"]);
    let script = "echo yes >/rw/$NOMAD_TASK_NAME && test -s /ro/$NOMAD_TASK_NAME && ! touch /ro/forbidden";
    let body = [
        block("volume \"data\"", &["type = \"host\"", "source = \"shared\""]),
        container("container", script, "", &mounts),
        shell_task("process", script, &mounts).replace("raw_exec", "exec"),
    ];
    agent.run_job(&job("volumes", "batch", &body.concat()));
    let alloc = agent.wait_for_alloc("volumes", "complete");
    agent.delete("/v1/job/volumes?purge=true");
    agent.tarpan(&["system", "gc"]).success();
    tarpan_testkit::wait_until("the directory is collected", || !agent.alloc_dir(&alloc).exists());
    let mut left: Vec<_> = fs::read_dir(volume.path()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    left.sort();
    assert_eq!(left, ["container", "process"]);
}

/// Answers every query for an address with 192.0.2.7, at port 53 of `ip`.
fn serve_names(ip: &str) {
    let socket = std::net::UdpSocket::bind((ip, 53)).unwrap();
    std::thread::spawn(move || {
        let mut packet = [0; 512];
        while let Ok((_, from)) = socket.recv_from(&mut packet) {
            let name_end = 12 + packet[12..].iter().position(|byte| *byte == 0).unwrap();
            let wants_address = packet[name_end + 1..name_end + 3] == [0, 1];
            let mut reply = packet[..name_end + 5].to_vec();
            reply[2..12].copy_from_slice(&[0x81, 0x80, 0, 1, 0, wants_address.into(), 0, 0, 0, 0]);
            if wants_address {
                reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 192, 0, 2, 7]);
            }
            socket.send_to(&reply, from).unwrap();
        }
    });
}

#[test]
fn a_bridged_task_resolves_names_where_the_hosts_resolver_is_on_loopback() {
    needs!(Root, Cni, Program("unshare"), Program("ip"));
    tarpan_testkit::on_own_host(|| {
        let _ = fs::remove_file("/etc/resolv.conf");
        fs::write("/etc/resolv.conf", "nameserver 127.0.1.1\nsearch lan.test\n").unwrap();
        serve_names("127.0.1.1");
        let mut agent = Agent::setup().config(&format!("client {{ cni_path = {:?} }}", cni_dir())).start();
        let task = shell_task("main", "exec sleep 600", "kill_signal = \"SIGKILL\"");
        let task = task.replace("raw_exec", "exec");
        agent.run_job(&format!("job \"app\" {{\ngroup \"main\" {{\nnetwork {{\nmode = \"bridge\"\n}}\n{task}\n}}\n}}"));
        let alloc = agent.wait_for_alloc("app", "running");
        let look_up = |agent: &Agent| {
            let exec =
                ["alloc", "exec", "-i=false", "-t=false", &alloc.id, "getent", "hosts", "db", "web.service.consul"];
            agent.tarpan(&exec).stdout.split_whitespace().collect::<Vec<_>>().join(" ")
        };
        const FOUND: &str = "192.0.2.7 db.lan.test 192.0.2.7 web.service.consul";
        assert_eq!(look_up(&agent), FOUND);
        agent.kill();
        // The task keeps the gateway as its server, also when the host has got one that it could reach.
        run(Command::new(program("ip")).args(["address", "add", "192.0.2.53/32", "dev", "lo"])).success();
        serve_names("192.0.2.53");
        fs::write("/etc/resolv.conf", "nameserver 192.0.2.53\n").unwrap();
        agent.restart();
        tarpan_testkit::wait_until("an adopted task resolves again", || look_up(&agent) == FOUND);
    });
}
