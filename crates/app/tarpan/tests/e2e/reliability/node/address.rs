//! A node whose address changes. Each test runs whole in a network namespace of its own.

use tarpan_testkit::{http, ip, needs, program, wait_until};

use super::{job, wait_for_node_event};
use crate::harness::{Agent, Setup, shell_task};

const OLD: &str = "192.0.2.1";
const NEW: &str = "192.0.2.2";
/// One that no other test has, since the leases of a bridge are shared by the machine.
pub(super) const BRIDGE: &str =
    "client {\nbridge_network_name = \"tarpan-own\"\nbridge_network_subnet = \"172.29.236.0/24\"\n}";

pub(super) fn in_own_network(test: fn(Setup)) {
    tarpan_testkit::in_own_network(move || {
        for change in ["link add near type veth peer name far", "link set near up", "link set far up"] {
            ip(change);
        }
        ip(&format!("address add {OLD}/32 dev near"));
        test(Agent::setup().config("client { network_interface = \"near\" }"));
    });
}

fn change_address() {
    ip(&format!("address add {NEW}/32 dev near"));
    ip(&format!("address del {OLD}/32 dev near"));
}

/// Runs a web server on `listen`, and gives its pid.
fn serve(agent: &Agent, name: &str, network: &str, listen: &str) -> u32 {
    let script = format!("echo $$ >local/pid; exec {} httpd -f -p {listen} -h local", program("busybox").display());
    let service = format!("service {{\nname = \"{name}\"\nport = \"http\"\n}}");
    let task = shell_task("main", &script, &service);
    agent.run_job(&job(name, "service", &format!("network {{\n{network}\nport \"http\" {{}}\n}}\n{task}")));
    pid_served_at(agent, name, OLD)
}

/// Asks the address in the catalogue, once that is on `host`.
#[track_caller]
fn pid_served_at(agent: &Agent, name: &str, host: &str) -> u32 {
    tarpan_testkit::wait_for(&format!("{name} answers on {host}"), || {
        let address = Some(agent.service_address(name)).filter(|address| address.starts_with(&format!("{host}:")))?;
        http::get(&address, "/pid").ok()?.body.trim().parse().ok()
    })
}

fn services_follow(setup: Setup, change: fn(&mut Agent)) {
    let mut agent = setup.start();
    let anywhere = serve(&agent, "anywhere", "", "$NOMAD_PORT_http");
    let bound = serve(&agent, "bound", "", "$NOMAD_ADDR_http");
    let portless = "service {\nname = \"portless\"\n}";
    agent.run_job(&job("portless", "service", &shell_task("main", "exec sleep 600", portless)));
    assert!(agent.service_address("portless").starts_with(OLD));
    change(&mut agent);
    assert_eq!(pid_served_at(&agent, "anywhere", NEW), anywhere);
    assert_ne!(pid_served_at(&agent, "bound", NEW), bound);
    wait_until("a service without a port follows", || agent.service_address("portless").starts_with(NEW));
    wait_for_node_event(&agent, &agent, &format!("from {OLD} to {NEW}"));
}

#[test]
fn services_follow_while_the_agent_runs() {
    needs!(Root, Program("ip"), Program("unshare"), Program("busybox"));
    in_own_network(|setup| services_follow(setup, |_| change_address()));
}

#[test]
fn services_follow_across_a_restart_of_the_agent() {
    needs!(Root, Program("ip"), Program("unshare"), Program("busybox"));
    in_own_network(|setup| {
        services_follow(setup, |agent| {
            agent.kill();
            change_address();
            agent.restart();
        })
    });
}

#[test]
fn a_host_network_offers_each_address_that_it_matches_now() {
    needs!(Root, Program("ip"), Program("unshare"), Program("busybox"));
    in_own_network(|setup| {
        let change = |verb: &str, host: u8| ip(&format!("address {verb} 198.51.100.{host}/32 dev near"));
        change("add", 1);
        change("add", 2);
        let agent = setup.config("client { host_network \"pool\" { cidr = \"198.51.100.0/24\" } }").start();
        let script =
            format!("echo $$ >local/pid; exec {} httpd -f -p $NOMAD_ADDR_http -h local", program("busybox").display());
        let network = "network {\nport \"http\" {\nstatic = 8080\nhost_network = \"pool\"\n}\n}";
        agent.run_job(&job("pair", "service", &format!("count = 2\n{network}\n{}", shell_task("main", &script, ""))));
        let pid_at = |host: u8| {
            let pid = || Some(http::get(&format!("198.51.100.{host}:8080"), "/pid").ok()?.body);
            tarpan_testkit::wait_for(&format!("a task answers on address {host}"), pid)
        };
        let (first, second) = (pid_at(1), pid_at(2));
        assert_ne!(first, second);

        // The port on the lost address passes over the one that is taken.
        change("add", 3);
        change("del", 1);
        assert_ne!(pid_at(3), first);
        assert_eq!(pid_at(2), second);
    });
}

#[test]
fn a_bridged_port_is_mapped_from_the_new_address() {
    needs!(Root, Cni, Program("iptables"), Program("ip"), Program("unshare"), Program("busybox"));
    in_own_network(|setup| {
        let agent = setup.config(BRIDGE).start();
        let pid = serve(&agent, "bridged", "mode = \"bridge\"", "$NOMAD_PORT_http");
        change_address();
        assert_eq!(pid_served_at(&agent, "bridged", NEW), pid);
    });
}
