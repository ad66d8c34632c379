//! The services `nomad` and `nomad-client` list the agents.

use std::slice::from_ref;

use tarpan_testkit::{Etcd, Signal, needs, wait_until};

use super::dns::{dig, ports};
use crate::harness::{Agent, SLEEPER, shell_task};
use crate::reliability::on_etcd;

fn port(address: &str) -> u64 {
    address.rsplit(':').next().unwrap().parse().unwrap()
}

#[test]
fn templates_dns_and_the_api_follow_the_agents() {
    needs!(Program("dig"), Program("etcd"));
    let (etcd, dns) = (Etcd::start(), "dns { enabled = true }");
    let servers = on_etcd(from_ref(&etcd), "lease = \"30s\"").server_only().config(dns);
    let server = servers.clone().start();
    let node = Agent::setup().client_of(&server).config(dns).start();
    let template = r#"template {
  destination = "local/agents"
  change_mode = "noop"
  data = <<END
{{ range service "http.nomad" }}server {{ .Node }} {{ .Address }}:{{ .Port }}
{{ end }}{{ range service "nomad-client" }}client {{ .Node }} {{ .Address }}:{{ .Port }}
{{ end }}
END
}"#;
    server.run_job(&format!("job \"list\" {{\ngroup \"main\" {{\n{}\n}}\n}}", shell_task("main", SLEEPER, template)));
    let file = node.alloc_dir(&server.wait_for_alloc("list", "running")).join("main/local/agents");
    let follows = |servers: &[&Agent], clients: &[&Agent]| {
        let lines = |role, all: &[&Agent]| {
            all.iter().map(|it| format!("{role} {} {}", it.name, it.address)).collect::<Vec<_>>()
        };
        let mut expected = [lines("server", servers), lines("client", clients)].concat();
        expected.sort();
        wait_until(&format!("the template has {expected:?}"), || {
            let text = std::fs::read_to_string(&file).unwrap();
            let mut found: Vec<_> = text.trim().lines().collect();
            found.sort_unstable();
            found == expected
        });
        for (name, agents) in [("_nomad._http.service.consul", servers), ("nomad-client.service.consul", clients)] {
            let mut expected: Vec<_> = agents.iter().map(|agent| port(&agent.address)).collect();
            expected.sort_unstable();
            wait_until(name, || [&server, &node].iter().all(|asked| ports(asked, name) == expected));
        }
        assert_eq!(server.list("/v1/service/nomad").len(), 2 * servers.len());
        assert_eq!(server.list("/v1/service/nomad-client").len(), clients.len());
    };
    follows(&[&server], &[&node]);
    let mut second = servers.start();
    follows(&[&server, &second], &[&node]);
    let other = Agent::setup().client_of(&server).start();
    second.stop(Signal::TERM).success();
    follows(&[&server], &[&node, &other]);

    assert_eq!(ports(&node, "rpc.nomad.service.consul"), [port(&server.rpc_address)]);
    assert_eq!(dig(&node, "+short consul NS ns.consul A"), "ns.consul.\n127.0.0.1\n");
    // A proxy that routes to every service must not expose the agents.
    assert!(server.list("/v1/services").is_empty());
}
