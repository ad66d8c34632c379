//! A real Consul and moto's Cloud Map end up equal to the catalogue, whatever happens to either.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};
use tarpan_testkit::{
    ChildGuard, Etcd, PortRange, Scratch, Signal, free_port, http, needs, program, wait_for, wait_until,
};

use super::tools::Traefik;
use super::web_job;
use crate::access::Guarded;
use crate::harness::{Agent, tarpan};
use crate::reliability::{cable::Cable, on_etcd};

/// The port of an instance of `web` that somebody else owns.
const FOREIGN: u64 = 9;

#[derive(Debug, Clone)]
struct Entry {
    id: String,
    port: u64,
    healthy: bool,
    /// Attributes or meta.
    labels: Value,
}

/// What a test does to the service `web` of a registry.
trait ExternalRegistry {
    fn entries(&self) -> Vec<Entry>;
    fn put(&self, entry: &Entry);
    fn remove(&self, entry: &Entry);
    /// Rises with every write.
    fn writes(&self) -> usize;
}

struct Consul {
    address: String,
    process: ChildGuard,
    _rest: (Scratch, PortRange),
}

impl Consul {
    fn start() -> Consul {
        let (scratch, ports) = (Scratch::new(), PortRange::reserve());
        let first = *ports.ports().start();
        let settings = json!({
            "node_name": "test", "bind_addr": "127.0.0.1", "client_addr": "127.0.0.1", "disable_update_check": true,
            "connect": { "enabled": false }, "log_level": "debug",
            "ports": { "http": first, "server": first + 1, "serf_lan": first + 2, "serf_wan": -1, "dns": -1, "grpc": -1 },
        });
        let mut consul = Command::new(program("consul"));
        consul.args(["agent", "-dev", "-config-file"]).arg(scratch.write("consul.json", settings.to_string()));
        let process = ChildGuard::spawn(consul.env("CHECKPOINT_DISABLE", "1").current_dir(scratch.path()));
        let address = format!("127.0.0.1:{first}");
        wait_until("Consul has a leader", || http::get(&address, "/v1/catalog/nodes").is_ok_and(|it| it.status == 200));
        Consul { address, process, _rest: (scratch, ports) }
    }

    fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let answer = http::request(method, &self.address, path, &body.to_string()).unwrap();
        assert_eq!(answer.status, 200, "{path}: {}", answer.body);
        serde_json::from_str(&answer.body).unwrap()
    }

    fn node(&self) -> Value {
        self.call("GET", "/v1/catalog/service/web", json!({}))[0]["Node"].take()
    }
}

impl ExternalRegistry for Consul {
    fn entries(&self) -> Vec<Entry> {
        let one = |it: &Value| Entry {
            id: it["Service"]["ID"].as_str().unwrap().into(),
            port: it["Service"]["Port"].as_u64().unwrap(),
            healthy: it["Checks"][0]["Status"] == "passing",
            labels: it["Service"]["Meta"].clone(),
        };
        self.call("GET", "/v1/health/service/web", json!({})).as_array().unwrap().iter().map(one).collect()
    }

    /// On Tarpan's own node, where a mistake would do the most harm.
    fn put(&self, Entry { id, port, healthy, labels }: &Entry) {
        let status = if *healthy { "passing" } else { "critical" };
        let body = json!({
            "Node": self.node(), "Address": "127.0.0.1", "SkipNodeUpdate": true,
            "Service": {"ID": id, "Service": "web", "Address": "127.0.0.1", "Port": port, "Meta": labels},
            "Check": {"CheckID": format!("service:{id}"), "Name": "test", "Status": status, "ServiceID": id},
        });
        self.call("PUT", "/v1/catalog/register", body);
    }

    fn remove(&self, entry: &Entry) {
        self.call("PUT", "/v1/catalog/deregister", json!({"Node": self.node(), "ServiceID": entry.id}));
    }

    fn writes(&self) -> usize {
        self.process.output().matches("method=PUT").count()
    }
}

struct Moto {
    address: String,
    _process: ChildGuard,
}

impl Moto {
    fn start() -> Moto {
        let port = free_port().to_string();
        let mut moto = Command::new(program("moto_server"));
        let mut process =
            ChildGuard::spawn(moto.args(["-H", "127.0.0.1", "-p", &port]).env("AWS_EC2_METADATA_DISABLED", "true"));
        process.wait_for_output("Running on");
        let moto = Moto { address: format!("127.0.0.1:{port}"), _process: process };
        moto.call("CreatePrivateDnsNamespace", json!({"Name": "apps.internal", "Vpc": "vpc-1"}));
        moto
    }

    fn call(&self, action: &str, body: Value) -> Value {
        let (mut stream, body) = (TcpStream::connect(&self.address).unwrap(), body.to_string());
        let head = format!(
            "POST / HTTP/1.0\r\nHost: {}\r\nContent-Type: application/x-amz-json-1.1\r\nContent-Length: {}\r\n\
             X-Amz-Target: Route53AutoNaming_v20170314.{action}\r\nAuthorization: AWS4-HMAC-SHA256 \
             Credential=dummy/20260101/eu-west-1/servicediscovery/aws4_request, SignedHeaders=host, Signature=0",
            self.address,
            body.len()
        );
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        assert_eq!(answer.split(' ').nth(1), Some("200"), "{action}: {answer}");
        serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap_or_default()
    }

    fn service(&self) -> Value {
        let mut services = self.call("ListServices", json!({}))["Services"].take();
        assert!(services[1].is_null() && (services[0].is_null() || services[0]["Name"] == "web"), "{services}");
        services.get_mut(0).map(|service| service["Id"].take()).unwrap_or_default()
    }
}

impl ExternalRegistry for Moto {
    fn entries(&self) -> Vec<Entry> {
        let service = json!({"ServiceId": self.service()});
        if service["ServiceId"].is_null() {
            return Vec::new();
        }
        let (listed, health) =
            (self.call("ListInstances", service.clone()), self.call("GetInstancesHealthStatus", service));
        let one = |it: &Value| Entry {
            id: it["Id"].as_str().unwrap().into(),
            port: it["Attributes"]["AWS_INSTANCE_PORT"].as_str().unwrap().parse().unwrap(),
            healthy: health["Status"][it["Id"].as_str().unwrap()] == "HEALTHY",
            labels: it["Attributes"].clone(),
        };
        listed["Instances"].as_array().unwrap().iter().map(one).collect()
    }

    /// Of an id that is there, only the health is changed, since moto would list it twice.
    fn put(&self, entry: &Entry) {
        let mut body = json!({"ServiceId": self.service(), "InstanceId": entry.id});
        if self.entries().iter().any(|held| held.id == entry.id) {
            body["Status"] = if entry.healthy { "HEALTHY" } else { "UNHEALTHY" }.into();
            self.call("UpdateInstanceCustomHealthStatus", body);
        } else {
            body["Attributes"] = entry.labels.clone();
            body["Attributes"]["AWS_INSTANCE_PORT"] = entry.port.to_string().into();
            self.call("RegisterInstance", body);
        }
    }

    fn remove(&self, entry: &Entry) {
        self.call("DeregisterInstance", json!({"ServiceId": self.service(), "InstanceId": entry.id}));
    }

    fn writes(&self) -> usize {
        self.call("ListOperations", json!({}))["Operations"].as_array().unwrap().len()
    }
}

/// Waits until the registry has exactly these ports with this health, and gives its entries in their order.
#[track_caller]
fn wait_for_entries(outside: &dyn ExternalRegistry, expected: &[(u64, bool)]) -> Vec<Entry> {
    wait_for(&format!("the registry has {expected:?}"), || {
        let mut entries = outside.entries();
        entries.sort_by_key(|entry| entry.port);
        entries.iter().map(|entry| (entry.port, entry.healthy)).eq(expected.iter().copied()).then_some(entries)
    })
}

/// The first entry is the foreign one.
#[track_caller]
fn wait_for_healthy(agent: &Agent, outside: &dyn ExternalRegistry, namespace: &str, count: usize) -> Vec<Entry> {
    let ours = agent.healthy_web(namespace, count).into_iter().map(|(port, _)| (port, true));
    wait_for_entries(outside, &[(FOREIGN, true)].into_iter().chain(ours).collect::<Vec<_>>())
}

/// `at_first` is called with the ports of the first two instances, once they are there.
fn stays_equal_to_the_catalogue(agent: &Agent, outside: &dyn ExternalRegistry, at_first: impl FnOnce(&[u64])) {
    agent.run_job(&web_job("default", 2, ":"));
    let first: Vec<_> = agent.healthy_web("default", 2).into_iter().map(|(port, _)| port).collect();
    let entries = wait_for_entries(outside, &[(first[0], true), (first[1], true)]);
    assert_eq!([&entries[0].labels["version"], &entries[0].labels["tarpan-job"]], ["7", "web"]);
    at_first(&first);
    outside.put(&Entry { id: "foreign".into(), port: FOREIGN, healthy: true, labels: json!({"owner": "other"}) });

    agent.put("/v1/job/web/scale", &json!({"Count": 3, "Target": {"Group": "main"}}));
    let entries = wait_for_healthy(agent, outside, "default", 3);
    let status = |what| agent.wait_for_json("/v1/registries", what, |all| all[0]["InSync"] == true);
    let (mut last, writes) = (status("agreement"), outside.writes());
    assert!(writes > 0);
    for _ in 0..2 {
        last = agent.wait_for_json("/v1/registries", "a resync", |all| all[0]["LastResync"] != last[0]["LastResync"]);
    }
    assert_eq!(outside.writes(), writes, "a steady state makes no writes");
    let shown = agent.tarpan(&["registry", "status", "outside"]).success();
    assert!(shown.lines().any(|line| line.split_whitespace().take(3).eq(["web", "3", "true"])), "{shown}");

    outside.remove(&entries[1]);
    outside.put(&Entry { healthy: false, ..entries[2].clone() });
    outside.put(&Entry { id: "stray".into(), port: 10, ..entries[3].clone() });
    wait_for_healthy(agent, outside, "default", 3);

    agent.put("/v1/job/web/scale", &json!({"Count": 1, "Target": {"Group": "main"}}));
    wait_for_healthy(agent, outside, "default", 1);
    let (port, alloc) = agent.healthy_web("default", 1).remove(0);
    agent.fail_check(&alloc);
    wait_for_entries(outside, &[(FOREIGN, true), (port, false)]);
    agent.delete("/v1/job/web");
    wait_for_entries(outside, &[(FOREIGN, true)]);

    agent.add_environment("staging");
    agent.run_job(&web_job("staging", 1, ":"));
    wait_for_healthy(agent, outside, "staging", 1);
    agent.delete("/v1/environment/staging");
    wait_until("the environment is gone", || agent.request("GET", "/v1/namespace/staging", "").status == 404);
    assert_eq!(outside.entries().len(), 1);
}

fn registry(settings: &str) -> String {
    format!("server {{ registry \"outside\" {{\n{settings}\nenvironments = [\"*\"]\nresync = \"1s\"\n}} }}")
}

fn in_consul(consul: &Consul) -> String {
    registry(&format!("type = \"consul\"\naddress = \"http://{}\"", consul.address))
}

#[test]
fn consul_stays_equal_to_the_catalogue_and_traefik_reads_it() {
    needs!(Program("consul"), Program("traefik"), Program("busybox"));
    let consul = Consul::start();
    let agent = Agent::setup().config(&in_consul(&consul)).start();
    let traefik = Traefik::start("consulCatalog", &consul.address);
    stays_equal_to_the_catalogue(&agent, &consul, move |ports| traefik.wait_for_ports(ports));

    // Its ports stay reserved, so nothing else answers on them.
    drop(consul.process);
    agent.run_job(&web_job("default", 1, ":"));
    agent.healthy_web("default", 1);
    wait_until("the status has the cause", || {
        let shown = agent.tarpan(&["registry", "status"]).success();
        shown
            .lines()
            .any(|line| line.starts_with("web") && line.contains("false") && line.contains("Connection refused"))
    });
}

#[test]
fn the_agents_are_synced_on_request() {
    needs!(Program("consul"));
    let consul = Consul::start();
    let settings = format!("type = \"consul\"\naddress = \"http://{}\"\nagents = true", consul.address);
    let server = Agent::setup().server_only().config(&registry(&settings)).start();
    let listed = |service: &str| {
        let all = consul.call("GET", &format!("/v1/catalog/service/{service}"), json!({}));
        let address = |it: &Value| format!("{}:{}", it["ServiceAddress"].as_str().unwrap(), it["ServicePort"]);
        all.as_array().unwrap().iter().map(address).collect::<Vec<_>>()
    };
    wait_until("Consul has the server", || listed("nomad?tag=rpc") == [server.rpc_address.clone()]);
    let mut node = Agent::setup().client_of(&server).start();
    wait_until("Consul has the node", || listed("nomad-client") == [node.address.clone()]);
    node.kill();
    server.put(&format!("/v1/node/{}/purge", node.node_id()), &json!({}));
    wait_until("the node has left", || listed("nomad-client").is_empty());
    assert_eq!(listed("nomad").len(), 2);
}

#[test]
fn a_deposed_leader_writes_nothing_to_a_registry() {
    needs!(Program("consul"), Program("etcd"), Program("busybox"));
    let (consul, etcd) = (Consul::start(), [Etcd::start()]);
    let cable = Cable::to(&etcd[0]);
    // With such a lease it does not find out within this test. The other has no registry, so any write is this one's.
    let mut deposed = cable.server("5m").config(&in_consul(&consul)).start();
    let mut next = on_etcd(&etcd, "lease = \"30s\"").server_only().start();
    deposed.run_job(&web_job("default", 1, ":"));
    let (port, _) = deposed.healthy_web("default", 1).remove(0);
    let entry = wait_for_entries(&consul, &[(port, true)]).remove(0);

    cable.cut();
    etcd[0].delete("/tarpan/leader");
    next.process().wait_for_output("is_this_server=true");
    consul.remove(&entry);
    let resyncs = || consul.process.output().matches("url=/v1/catalog/node/").count();
    let enough = resyncs() + 4;
    wait_until("the deposed leader has seen the difference", || resyncs() >= enough);
    let entries = consul.entries();
    drop(cable);
    deposed.kill();
    assert!(entries.is_empty(), "{entries:?}");
}

#[test]
fn cloud_map_stays_equal_to_the_catalogue() {
    needs!(Program("moto_server"), Program("busybox"));
    let moto = Moto::start();
    let settings = format!(
        "type = \"cloudmap\"\nnamespace = \"apps.internal\"\nregion = \"eu-west-1\"\nendpoint = \"http://{}\"",
        moto.address
    );
    let setup = Agent::setup().config(&registry(&settings)).variable("AWS_EC2_METADATA_DISABLED", "true");
    let agent = setup.variable("AWS_ACCESS_KEY_ID", "dummy").variable("AWS_SECRET_ACCESS_KEY", "dummy").start();
    stays_equal_to_the_catalogue(&agent, &moto, |_| {});
}

/// The SDK's own switch keeps it from any real metadata service, so neither finds any.
#[test]
fn instance_metadata_is_a_source_of_credentials_only_on_request() {
    for (asked_for, cause) in [(false, "set `instance_metadata = true`"), (true, "no AWS credentials")] {
        let settings = format!(
            "type = \"cloudmap\"\nnamespace = \"apps\"\nregion = \"eu-west-1\"\nendpoint = \"http://127.0.0.1:{}\"\n\
             instance_metadata = {asked_for}",
            free_port()
        );
        let agent = Agent::setup().server_only().config(&registry(&settings)).prepare();
        let mut command = agent.start_command();
        command.env_clear().env("HOME", agent.scratch.path()).env("AWS_EC2_METADATA_DISABLED", "true");
        let mut process = ChildGuard::spawn(&mut command);
        process.wait_for_output("cannot resync a registry");
        let log = process.output();
        assert!(log.contains(cause) && log.contains("instance_metadata = true") != asked_for);
    }
}

#[test]
fn a_throw_away_agent_takes_its_entries_with_it() {
    needs!(Program("consul"), Program("busybox"));
    let (consul, scratch, port) = (Consul::start(), Scratch::new(), free_port().to_string());
    scratch.write("agent.hcl", format!("client {{ network_interface = \"lo\" }}\n{}", in_consul(&consul)));
    scratch.write("web.hcl", web_job("default", 1, ":"));
    let mut up = tarpan();
    up.args(["up", "-port", &port, "-config", "agent.hcl", "web.hcl"]).env("TMPDIR", scratch.path());
    let mut up = ChildGuard::spawn(up.current_dir(scratch.path()));
    wait_until("Consul has the instance", || consul.entries().len() == 1);
    up.signal(Signal::INT);
    up.wait().success();
    assert_eq!(consul.entries().len(), 0);
}

#[test]
fn only_an_operator_is_told_why_a_resync_failed() {
    let registry = format!("type = \"consul\"\naddress = \"http://127.0.0.1:{}\"", free_port());
    let config = format!("server {{\nregistry \"outside\" {{\n{registry}\n}}\n}}");
    let cluster = Guarded::start(Agent::setup().server_only().config(&config));
    let read_jobs = "namespace \"default\" { policy = \"read\" }\n";
    let operator = cluster.token("operator", &format!("{read_jobs}operator {{ policy = \"read\" }}"));
    let error = |token: &str| cluster.get(token, "/v1/registries")[0]["Error"].to_string();
    wait_until("the resync has failed", || error(&operator).contains("Connection refused"));
    let told = error(&cluster.token("tenant", read_jobs));
    assert!(told.contains("resync failed") && !told.contains("Connection refused"), "{told}");
}
