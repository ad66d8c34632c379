//! Ports on a host network that has several addresses.

use crate::cluster::Cluster;

fn ports(cluster: &Cluster, job: &str) -> Vec<String> {
    let ports = cluster.live(job).into_iter().flat_map(|alloc| alloc.reservation.ports.clone());
    let mut found: Vec<_> = ports.map(|port| format!("{}:{}", port.host_ip, port.value)).collect();
    found.sort();
    found
}

#[test]
fn a_static_port_is_given_out_once_on_each_address() {
    let mut cluster = Cluster::new();
    cluster.node("a", "network=pair network=pair");
    cluster.schedule("web", "count=3 port=http:80@pair");
    assert_eq!(ports(&cluster, "web"), ["10.0.0.2:80", "10.0.0.3:80"]);
    cluster.schedule("shared", "count=2 shared_port=http:80@pair");
    assert_eq!(ports(&cluster, "shared"), ["10.0.0.2:80", "10.0.0.2:80"]);
}

#[test]
fn dynamic_ports_go_on_to_the_next_address_when_one_is_full() {
    let mut cluster = Cluster::new();
    cluster.node("a", "network=pair network=pair dynamic_ports=2");
    cluster.schedule("web", "count=5 port=http@pair");
    assert_eq!(ports(&cluster, "web"), ["10.0.0.2:20000", "10.0.0.2:20001", "10.0.0.3:20000", "10.0.0.3:20001"]);
}
