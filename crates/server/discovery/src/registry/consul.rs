//! Consul's catalog as a registry.
//!
//! Invariant: all of a cluster's entries are on one made-up node, where no Consul agent removes them, and no call ever
//! names that node without a service, which would remove whatever else is on it.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tarpan_consul::{CallError, Client, ClientSettings, SetupError};
use tarpan_kit::CancellationToken;
use tarpan_model::Labels;
use tokio::sync::Semaphore;

use super::ConsulSettings;
use super::backend::{Backend, Omitted, RegistryScan, SyncError};
use super::desired::{DesiredSubset, Health, Instance, RESERVED_PREFIX, SubsetKey};
use super::fence::Fence;

const CALL_LIMIT: Duration = Duration::from_secs(15);
const CALLS_AT_ONCE: usize = 32;
const WRITES_PER_KEY: usize = 4;
const MAX_META_PAIRS: usize = 64;

pub struct Consul {
    client: Client,
    calls: Semaphore,
}

/// A service as it is written and read. Consul returns `null` for an empty list or map.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Service {
    #[serde(rename = "ID")]
    id: String,
    service: String,
    #[serde(default)]
    address: String,
    #[serde(default)]
    port: u16,
    #[serde(default, deserialize_with = "or_empty")]
    tags: Vec<String>,
    #[serde(default, deserialize_with = "or_empty")]
    meta: Labels,
}

fn or_empty<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    node: Value,
    service: Service,
    #[serde(default, deserialize_with = "or_empty")]
    checks: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NodeServices {
    #[serde(default, deserialize_with = "or_empty")]
    services: BTreeMap<String, Service>,
}

/// A call that changes the catalog, with its request's body.
enum CatalogWrite {
    Register(Value),
    Deregister(Value),
}

fn node_name(cluster: &str) -> String {
    format!("tarpan-{cluster}")
}

/// The calls that make the `listed` instances of a service into the desired ones.
fn diff(key: &SubsetKey, desired: &DesiredSubset, listed: &[Listed], omitted: &mut Omitted) -> Vec<CatalogWrite> {
    let node = node_name(&key.subset.cluster);
    let held: BTreeMap<_, _> =
        listed.iter().filter(|it| it.node["Node"] == *node).map(|it| (&it.service.id, it)).collect();
    let gone = held.values().filter(|it| desired.must_remove(&key.subset, &it.service.id, &it.service.meta));
    let mut calls: Vec<_> =
        gone.map(|it| CatalogWrite::Deregister(json!({"Node": node, "ServiceID": it.service.id}))).collect();
    for (id, instance) in &desired.instances {
        let (service, check) = (describe(key, id, instance, omitted), format!("service:{id}"));
        let status = match instance.health {
            Health::Passing => "passing",
            Health::Warning => "warning",
            Health::Unready => "critical",
        };
        let is_ours = |it: &Value| it["CheckID"] == *check && it["ServiceID"] == **id && it["Status"] == status;
        if held.get(id).is_none_or(|held| held.service != service || !held.checks.iter().any(is_ours)) {
            let body = json!({
                "Node": node,
                // A node must have an address, but it is unused, since every service has its own.
                "Address": "127.0.0.1",
                "NodeMeta": {"external-node": "true"},
                "SkipNodeUpdate": true,
                "Service": service,
                "Check": {"CheckID": check, "Name": "Health in Tarpan", "Status": status, "ServiceID": id},
            });
            calls.push(CatalogWrite::Register(body));
        }
    }
    calls
}

fn describe(key: &SubsetKey, id: &str, instance: &Instance, omitted: &mut Omitted) -> Service {
    let mut meta = key.subset.markers();
    for (name, value) in &instance.meta {
        let is_legal = (1..=128).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
            && !["consul-", RESERVED_PREFIX].iter().any(|prefix| name.starts_with(prefix));
        if is_legal && value.len() <= 512 && meta.len() < MAX_META_PAIRS {
            meta.insert(name.clone(), value.clone());
        } else {
            omitted.meta.insert(name.clone());
        }
    }
    let Instance { address, port, tags, .. } = instance.clone();
    Service { id: id.to_owned(), service: key.service.to_string(), address, port, tags, meta }
}

impl Consul {
    /// Contacts nothing.
    pub fn new(ConsulSettings { address, token, ca_file }: &ConsulSettings) -> Result<Self, SetupError> {
        let settings =
            ClientSettings { address, token: token.as_deref(), ca_file: ca_file.as_deref(), timeout: CALL_LIMIT };
        Ok(Self { client: Client::new(settings)?, calls: Semaphore::new(CALLS_AT_ONCE) })
    }

    async fn read<T: DeserializeOwned>(&self, action: &'static str, path: &[&str]) -> Result<T, SyncError> {
        let _permit = self.calls.acquire().await;
        self.client.get(path).await.map_err(cannot(action))
    }

    async fn write(&self, write: CatalogWrite, superseded: &CancellationToken, fence: &Fence) -> Result<(), SyncError> {
        let _permit = self.calls.acquire().await;
        if superseded.is_cancelled() {
            return Ok(());
        }
        fence.confirm().await?;
        let (verb, action, body) = match write {
            CatalogWrite::Register(body) => ("register", "register an instance", body),
            CatalogWrite::Deregister(body) => ("deregister", "deregister an instance", body),
        };
        self.client.put::<Value>(&["catalog", verb], &body).await.map(drop).map_err(cannot(action))
    }
}

fn cannot(action: &'static str) -> impl Fn(CallError) -> SyncError {
    move |error| SyncError::Call { action, registry: "Consul", source: error.into() }
}

impl Backend for Consul {
    fn scan<'a>(&'a self, cluster: &'a str) -> BoxFuture<'a, RegistryScan> {
        Box::pin(async move {
            let mut scan = RegistryScan::default();
            match self.read::<Option<NodeServices>>("read the catalog", &["catalog", "node", &node_name(cluster)]).await
            {
                Err(error) => scan.error = Some(error),
                Ok(node) => {
                    for service in node.iter().flat_map(|node| node.services.values()) {
                        scan.add(cluster, &service.service, &service.id, &service.meta);
                    }
                }
            }
            scan
        })
    }

    fn reconcile<'a>(
        &'a self,
        key: &'a SubsetKey,
        desired: &'a DesiredSubset,
        superseded: &'a CancellationToken,
        fence: &'a Fence,
    ) -> BoxFuture<'a, Result<Omitted, SyncError>> {
        Box::pin(async move {
            let listed: Option<Vec<Listed>> =
                self.read("read the service", &["health", "service", &key.service]).await?;
            let mut omitted = Omitted::default();
            let calls = diff(key, desired, &listed.unwrap_or_default(), &mut omitted);
            let writes: Vec<_> = calls.into_iter().map(|write| self.write(write, superseded, fence)).collect();
            let results: Vec<Result<(), SyncError>> =
                stream::iter(writes).buffer_unordered(WRITES_PER_KEY).collect().await;
            results.into_iter().collect::<Result<(), _>>().map(|()| omitted)
        })
    }
}
