//! A node whose ports are all on loopback, as the package sets it up.

use tarpan_testkit::{in_own_network, needs, wait_for};

use super::*;

#[test]
fn a_bridged_task_reaches_the_services_that_it_is_told_of_and_nothing_else_on_loopback() {
    needs!(Root, Docker, Cni, Program("dockerd"), Program("nft"), Program("ip"));
    in_own_network(|| {
        let engine = DockerEngine::with_bridge();
        let agent = with_bridges(&engine, 233).start();
        let listed = |name| format!("{{{{ range service {name:?} }}}}{{{{ .Address }}}}:{{{{ .Port }}}} {{{{ end }}}}");
        let data = ["boxed", "bridged", "plain"].map(listed).concat();
        let template =
            format!("template {{\ndestination = \"local/told\"\nchange_mode = \"noop\"\ndata = {data:?}\n}}");
        let with_template = |group: String| group.replacen("kill_signal", &format!("{template}\nkill_signal"), 1);
        let groups = [
            ("boxed", web_container("boxed", "")),
            ("bridged", web_container("bridged", BRIDGE_MODE)),
            ("plain", web_process()),
        ];
        let tenants = groups.map(|(name, group)| Tenant::submit(&agent, "shop", name, &with_template(group)));
        // It asks for the number of a port that another program has.
        let group =
            format!("network {{\nport \"other\" {{ static = 9090 }}\n}}\n{}", container("exec sleep 600", "", ""));
        Tenant::submit(&agent, "blog", "claimant", &group).running();
        let told = |tenant: &Tenant| {
            wait_for("it is told of all three", || {
                let addresses: Vec<_> =
                    tenant.shell("cat $NOMAD_TASK_DIR/told").split_whitespace().map(String::from).collect();
                (addresses.len() == 3).then_some(addresses)
            })
        };
        for tenant in &tenants[..2] {
            let by_name = tenants.iter().map(|it| format!("{}.service.tarpan:{}", it.name, it.service(it.name).1));
            let addresses = told(tenant);
            let host = addresses[0].split(':').next().unwrap();
            tenant.reaches(&[addresses.clone(), by_name.collect()].concat(), &[format!("{host}:9090")]);
            let api = agent.address.replace("127.0.0.1", host);
            assert_eq!(tenant.shell(&format!("timeout 1 wget -Y off -qO- http://{api}/v1/agent/health")), "");
        }
        for address in told(&tenants[2]) {
            assert!(address.starts_with("127.0.0.1:"), "{address}");
            assert!(tarpan_testkit::http::get(&address, "/m").unwrap().body.contains(MARKER));
        }
    });
}
