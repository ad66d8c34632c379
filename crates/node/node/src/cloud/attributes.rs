//! Names what a cloud says of the machine as Nomad's job files do.

use std::io;

use reqwest::Method;
use serde_json::Value;
use tarpan_model::Labels;

use super::{CloudProvider, Metadata};

/// Every job can read the attributes, so scripts and keys in a machine's metadata must not become any.
const MAX_VALUE_BYTES: usize = 256;
const SECRET_KEYS: [&str; 8] =
    ["ssh-keys", "sshKeys", "windows-keys", "user-data", "kube-env", "startup-script", "shutdown-script", "kubeconfig"];
/// For each kind of name that the machine's owner chooses, such as tags.
const MAX_NAMES: usize = 128;

const AWS_SHARED: [&str; 4] = ["ami-id", "instance-life-cycle", "instance-type", "placement/availability-zone"];
const AWS_UNIQUE: [&str; 7] =
    ["hostname", "instance-id", "local-hostname", "local-ipv4", "mac", "public-hostname", "public-ipv4"];

struct Attributes {
    cloud: &'static str,
    all: Labels,
}

impl Attributes {
    fn new(cloud: &'static str) -> Self {
        Self { cloud, all: Labels::new() }
    }

    fn shared(&mut self, name: &str, value: &str) {
        self.add(format!("platform.{}.{name}", self.cloud), value);
    }

    /// For a value that no other node has.
    fn unique(&mut self, name: &str, value: &str) {
        self.add(format!("unique.platform.{}.{name}", self.cloud), value);
    }

    /// The owner of a machine marks a name as unique by starting it with `unique.`.
    fn custom(&mut self, kind: &str, name: &str, value: &str) {
        match name.strip_prefix("unique.") {
            Some(name) => self.unique(&format!("{kind}.{name}"), value),
            None => self.shared(&format!("{kind}.{name}"), value),
        }
    }

    fn add(&mut self, name: String, value: &str) {
        if (1..=MAX_VALUE_BYTES).contains(&value.len()) && name.len() <= MAX_VALUE_BYTES && !value.contains('\n') {
            self.all.insert(name, value.to_owned());
        }
    }
}

impl Metadata<'_> {
    pub(super) async fn attributes(&self) -> io::Result<Labels> {
        let (found, id) = match self.cloud.provider {
            CloudProvider::Aws => (self.aws().await?, "instance-id"),
            CloudProvider::Gce => (gce(&self.json("/computeMetadata/v1/instance/?recursive=true").await?), "id"),
            CloudProvider::Azure => (azure(&self.json("/metadata/instance?api-version=2019-06-04").await?), "id"),
        };
        if !found.all.contains_key(&format!("unique.platform.{}.{id}", found.cloud)) {
            return Err(io::Error::other(
                "the metadata service gives the machine no id; check `client.cloud.provider`",
            ));
        }
        Ok(found.all)
    }

    async fn aws(&self) -> io::Result<Attributes> {
        let mut found = Attributes::new("aws");
        for path in AWS_SHARED.into_iter().chain(AWS_UNIQUE) {
            let value = self.ask(Method::GET, &format!("/latest/meta-data/{path}")).await?.unwrap_or_default();
            let add = if AWS_UNIQUE.contains(&path) { Attributes::unique } else { Attributes::shared };
            add(&mut found, &path.replace('/', "."), &value);
        }
        Ok(found)
    }
}

/// Empty unless it is a text or a number.
fn text(value: &Value) -> String {
    value.as_str().map(str::to_owned).or_else(|| value.as_number().map(ToString::to_string)).unwrap_or_default()
}

/// `projects/1/zones/europe-west1-b` as `europe-west1-b`.
fn last_part(value: &Value) -> &str {
    value.as_str().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().take(MAX_NAMES)
}

fn gce(instance: &Value) -> Attributes {
    let mut found = Attributes::new("gce");
    found.unique("id", &text(&instance["id"]));
    found.unique("hostname", &text(&instance["hostname"]));
    found.shared("cpu-platform", &text(&instance["cpuPlatform"]));
    found.shared("machine-type", last_part(&instance["machineType"]));
    found.shared("zone", last_part(&instance["zone"]));
    for (name, field) in [
        ("automatic-restart", "automaticRestart"),
        ("on-host-maintenance", "onHostMaintenance"),
        ("preemptible", "preemptible"),
    ] {
        found.shared(&format!("scheduling.{name}"), &text(&instance["scheduling"][field]));
    }
    for interface in items(&instance["networkInterfaces"]) {
        let network = format!("network.{}", last_part(&interface["network"]));
        found.shared(&network, "true");
        found.unique(&format!("{network}.ip"), &text(&interface["ip"]));
        for (index, access) in items(&interface["accessConfigs"]).enumerate() {
            found.unique(&format!("{network}.external-ip.{index}"), &text(&access["externalIp"]));
        }
    }
    for tag in items(&instance["tags"]) {
        found.custom("tag", &text(tag), "true");
    }
    let metadata = instance["attributes"].as_object().into_iter().flatten();
    for (name, value) in metadata.filter(|(name, _)| !SECRET_KEYS.iter().any(|key| name.contains(key))).take(MAX_NAMES)
    {
        found.custom("attr", name, text(value).trim());
    }
    found
}

fn azure(instance: &Value) -> Attributes {
    let mut found = Attributes::new("azure");
    let (compute, interface) = (&instance["compute"], &instance["network"]["interface"][0]);
    found.unique("id", &text(&compute["vmId"]));
    found.unique("name", &text(&compute["name"]));
    for (name, field) in [
        ("location", "location"),
        ("resource-group", "resourceGroupName"),
        ("scale-set", "vmScaleSetName"),
        ("vm-size", "vmSize"),
        ("zone", "zone"),
    ] {
        found.shared(name, &text(&compute[field]));
    }
    for family in ["ipv4", "ipv6"] {
        let address = &interface[family]["ipAddress"][0];
        found.unique(&format!("local-{family}"), &text(&address["privateIpAddress"]));
        found.unique(&format!("public-{family}"), &text(&address["publicIpAddress"]));
    }
    found.unique("mac", &text(&interface["macAddress"]));
    for tag in items(&compute["tagsList"]) {
        found.custom("tag", &text(&tag["name"]), &text(&tag["value"]));
    }
    found
}
