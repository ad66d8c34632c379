//! Tools find services through the API, as they would Nomad's.

use std::process::Command;

use serde_json::{Value, json};
use tarpan_testkit::{ChildGuard, Etcd, Scratch, free_port, http, needs, program, wait_until};

use super::web_job;
use crate::harness::Agent;
use crate::reliability::{leader_of, node_of, on_etcd};

pub struct Traefik {
    web: String,
    api: String,
    _process: ChildGuard,
    _folder: Scratch,
}

impl Traefik {
    pub fn start(provider: &str, address: &str) -> Traefik {
        Traefik::with(
            provider,
            &json!({"refreshInterval": "200ms", "endpoint": {"address": format!("http://{address}")}}),
        )
    }

    fn with(provider: &str, options: &Value) -> Traefik {
        let [web, api] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        let folder = Scratch::new();
        let settings = json!({
            "global": {"checkNewVersion": false, "sendAnonymousUsage": false},
            "entryPoints": {"web": {"address": web}, "traefik": {"address": api}},
            "api": {"insecure": true, "dashboard": false},
            "providers": {
                "providersThrottleDuration": "10ms",
                provider: options,
            },
        });
        let mut traefik = Command::new(program("traefik"));
        traefik.env_clear().arg("--configFile").arg(folder.write("traefik.yaml", settings.to_string()));
        Traefik { web, api, _process: ChildGuard::spawn(traefik.current_dir(folder.path())), _folder: folder }
    }

    /// Waits until it balances `web` over exactly these ports, and routes by the service's tags.
    #[track_caller]
    pub fn wait_for_ports(&self, ports: &[u64]) {
        wait_until(&format!("Traefik has the ports {ports:?}"), || {
            let services = json_at(&self.api, "/api/http/services");
            let web =
                services.as_array().into_iter().flatten().filter(|it| it["name"].as_str().unwrap().starts_with("web@"));
            let servers = web.flat_map(|it| it["loadBalancer"]["servers"].as_array().into_iter().flatten());
            sorted_ports(servers.map(|server| &server["url"])) == ports
        });
        wait_until("Traefik routes", || http::get(&self.web, "/ok").is_ok_and(|answer| answer.body == "hello\n"));
    }
}

fn json_at(address: &str, path: &str) -> Value {
    http::get(address, path).ok().and_then(|answer| serde_json::from_str(&answer.body).ok()).unwrap_or_default()
}

fn sorted_ports<'a>(addresses: impl Iterator<Item = &'a Value>) -> Vec<u64> {
    let mut ports: Vec<_> =
        addresses.map(|it| it.as_str().unwrap().rsplit(':').next().unwrap().parse().unwrap()).collect();
    ports.sort();
    ports
}

#[test]
fn traefik_follows_healthy_instances() {
    needs!(Program("traefik"), Program("busybox"));
    let agent = Agent::start();
    let traefik = Traefik::start("nomad", &agent.address);
    agent.run_job(&web_job("default", 2, ":"));
    let instances = agent.healthy_web("default", 2);
    traefik.wait_for_ports(&[instances[0].0, instances[1].0]);
    agent.fail_check(&instances[0].1);
    traefik.wait_for_ports(&[instances[1].0]);
}

/// In this mode it reads the services only after an event, and never subscribes a second time.
#[test]
fn traefik_in_watch_mode_follows_instances_after_the_leader_is_killed() {
    needs!(Program("traefik"), Program("busybox"), Program("etcd"));
    let etcd = [Etcd::start()];
    let mut servers = [(); 2].map(|()| on_etcd(&etcd, "").server_only().start());
    let node = node_of(&servers).start();
    let traefik =
        Traefik::with("nomad", &json!({"watch": true, "endpoint": {"address": format!("http://{}", node.address)}}));
    servers[0].run_job(&web_job("default", 2, ":"));
    let instances = servers[0].healthy_web("default", 2);
    traefik.wait_for_ports(&[instances[0].0, instances[1].0]);

    let killed = leader_of(&servers);
    servers[killed].kill();
    node.fail_check(&instances[0].1);
    traefik.wait_for_ports(&[instances[1].0]);
    servers[killed].restart();
}

#[test]
fn the_traefik_example_asks_through_its_tasks_socket() {
    needs!(Program("traefik"), Program("busybox"));
    let (agent, port) = (Agent::setup().closed().start(), free_port());
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../examples/traefik.nomad.hcl");
    let variables = [format!("-var=port={port}"), format!("-var=program={}", program("traefik").display())];
    agent.tarpan(&["job", "run", "-detach", &variables[0], &variables[1], example]).success();
    let ask = || http::get(&format!("127.0.0.1:{port}"), "/ok");
    wait_until("Traefik listens", || ask().is_ok());
    agent.run_job(&web_job("default", 1, ":"));
    wait_until("Traefik routes", || ask().is_ok_and(|answer| answer.body == "hello\n"));
}

/// Debian's Prometheus is built without `nomad_sd_configs` and conda-forge's is older than it, so neither can be run here.
#[test]
fn the_settings_and_labels_of_prometheuss_discovery_have_their_counterparts() {
    needs!(Program("busybox"));
    let agent = Agent::start();
    agent.run_job(&web_job("default", 1, ":"));
    let (port, _) = agent.healthy_web("default", 1).remove(0);
    let defaults = "namespace=default&region=global&stale=";
    assert_eq!(agent.get(&format!("/v1/services?{defaults}"))[0]["Services"][0]["ServiceName"], "web");
    let instance = agent.get(&format!("/v1/service/web?{defaults}"))[0].take();
    let labels = ["Address", "Port", "Datacenter", "Namespace", "NodeID", "ServiceName"].map(|field| &instance[field]);
    assert_eq!(json!(labels), json!(["127.0.0.1", port, "dc1", "default", agent.node_id(), "web"]));
    assert!(instance["Tags"][0] == "n0" && instance["ID"].is_string());
}
