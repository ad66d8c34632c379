//! Metadata services that are mocked on loopback.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use super::*;
use crate::mock_server::{Answer, MockServer, Request, not_found, ok};

const UNAUTHORIZED: Answer = ("401 Unauthorized", Vec::new());

/// The lines `name=value` that the machine gains.
async fn attributes(provider: CloudProvider, answer: impl Fn(&Request) -> Answer + Send + 'static) -> Vec<String> {
    let (server, dir) = (MockServer::start(answer).await, tempfile::tempdir().unwrap());
    let cloud = Some(CloudConfig { provider, endpoint: server.base.parse().unwrap() });
    let machine = Machine::open(NodeConfig { cloud, ..NodeConfig::new(dir.path()) }).unwrap();
    let (before, known) = (machine.info(), Semaphore::new(0));
    tokio::time::timeout(tarpan_testkit::WAIT_TIMEOUT, describe_machine(&machine, &known)).await.unwrap();
    assert_eq!(known.available_permits(), 1);
    let after = machine.info();
    let gained = after.attributes.iter().filter(|(name, _)| !before.attributes.contains_key(*name));
    gained.map(|(name, value)| format!("{name}={value}")).collect()
}

#[tokio::test]
async fn aws_is_asked_with_a_token_until_it_answers() {
    let is_up = AtomicBool::new(false);
    let found =
        attributes(CloudProvider::Aws, move |request| match request.target.strip_prefix("/latest/meta-data/") {
            _ if !is_up.swap(true, Ordering::Relaxed) => ("503 Service Unavailable", Vec::new()),
            None if request.method == "PUT" && !request.header("x-aws-ec2-metadata-token-ttl-seconds").is_empty() => {
                ok("T")
            }
            _ if request.header("x-aws-ec2-metadata-token") != "T" => UNAUTHORIZED,
            Some("instance-id") => ok("i-1"),
            Some("instance-type") => ok("t3.small\n"),
            Some("placement/availability-zone") => ok("eu-west-1a"),
            Some("local-ipv4") => ok("10.0.0.5"),
            _ => not_found(),
        });
    let expected = [
        "platform.aws.instance-type=t3.small",
        "platform.aws.placement.availability-zone=eu-west-1a",
        "unique.platform.aws.instance-id=i-1",
        "unique.platform.aws.local-ipv4=10.0.0.5",
    ];
    assert_eq!(found.await, expected);
}

#[tokio::test]
async fn gce_gives_its_tags_and_metadata_but_no_scripts_or_keys() {
    let instance = json!({
        "id": 18_000_000_000_000_000_001_u64,
        "machineType": "projects/1/machineTypes/e2-small",
        "zone": "projects/1/zones/europe-west1-b",
        "scheduling": {"preemptible": "FALSE"},
        "networkInterfaces": [
            {"network": "projects/1/networks/default", "ip": "10.0.0.5", "accessConfigs": [{"externalIp": "192.0.2.1"}]},
        ],
        "tags": ["web"],
        "attributes": {"rack": "1", "unique.serial": "7", "ssh-keys": "a", "startup-script": "b", "conf": "c\nd"},
    });
    let found = attributes(CloudProvider::Gce, move |request| match request.header("metadata-flavor") {
        "Google" => ok(instance.to_string()),
        _ => UNAUTHORIZED,
    });
    let expected = [
        "platform.gce.attr.rack=1",
        "platform.gce.machine-type=e2-small",
        "platform.gce.network.default=true",
        "platform.gce.scheduling.preemptible=FALSE",
        "platform.gce.tag.web=true",
        "platform.gce.zone=europe-west1-b",
        "unique.platform.gce.attr.serial=7",
        "unique.platform.gce.id=18000000000000000001",
        "unique.platform.gce.network.default.external-ip.0=192.0.2.1",
        "unique.platform.gce.network.default.ip=10.0.0.5",
    ];
    assert_eq!(found.await, expected);
}

#[tokio::test]
async fn azure_gives_what_the_machine_has() {
    let instance = json!({
        "compute": {"vmId": "v1", "location": "westeurope", "zone": "", "tagsList": [{"name": "team", "value": "a"}]},
        "network": {"interface": [{"ipv4": {"ipAddress": [{"privateIpAddress": "10.0.0.5", "publicIpAddress": ""}]}}]},
    });
    let found = attributes(CloudProvider::Azure, move |request| match request.header("metadata") {
        "true" => ok(instance.to_string()),
        _ => UNAUTHORIZED,
    });
    let expected = [
        "platform.azure.location=westeurope",
        "platform.azure.tag.team=a",
        "unique.platform.azure.id=v1",
        "unique.platform.azure.local-ipv4=10.0.0.5",
    ];
    assert_eq!(found.await, expected);
}

#[tokio::test]
async fn the_wrong_cloud_is_an_error_and_none_is_the_default() {
    let (server, mut config) = (MockServer::start(|_| not_found()).await, NodeConfig::new("/unused".as_ref()));
    assert_eq!(config.cloud, None);
    config.cloud = Some(CloudConfig { provider: CloudProvider::Aws, endpoint: server.base.parse().unwrap() });
    let why = Metadata::of(&config).await.unwrap().attributes().await.unwrap_err().to_string();
    assert!(why.contains("check `client.cloud.provider`"), "{why}");
}
