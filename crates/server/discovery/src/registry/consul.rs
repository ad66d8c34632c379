//! Consul's catalog as a registry.
//!
//! Invariant: all of a cluster's entries are on one made-up node, where no Consul agent removes them, and no call ever
//! names that node without a service, which would remove whatever else is on it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{RequestBuilder, Url};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tarpan_kit::{BoxError, CancellationToken};
use tarpan_model::Labels;
use tokio::sync::Semaphore;

use super::ConsulSettings;
use super::backend::{Backend, OmittedMeta, RegistryScan, SyncError, explain};
use super::desired::{DesiredSubset, Health, Instance, RESERVED_PREFIX, Subset, SubsetKey};
use super::fence::Fence;

const CALL_LIMIT: Duration = Duration::from_secs(15);
const CALLS_AT_ONCE: usize = 32;
const WRITES_PER_KEY: usize = 4;
const MAX_META_PAIRS: usize = 64;

pub struct Consul {
    client: reqwest::Client,
    base: Url,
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

fn node_name(cluster: &str) -> String {
    format!("tarpan-{cluster}")
}

/// The calls that make the `listed` instances of a service into the desired ones, as paths and bodies.
fn diff(
    key: &SubsetKey,
    desired: &DesiredSubset,
    listed: &[Listed],
    omitted: &mut OmittedMeta,
) -> Vec<(&'static str, Value)> {
    let node = node_name(&key.subset.cluster);
    let held: BTreeMap<_, _> =
        listed.iter().filter(|it| it.node["Node"] == *node).map(|it| (&it.service.id, it)).collect();
    let gone = held.values().filter(|it| desired.must_remove(&key.subset, &it.service.id, &it.service.meta));
    let mut calls: Vec<_> = gone.map(|it| ("deregister", json!({"Node": node, "ServiceID": it.service.id}))).collect();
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
            calls.push(("register", body));
        }
    }
    calls
}

fn describe(key: &SubsetKey, id: &str, instance: &Instance, omitted: &mut OmittedMeta) -> Service {
    let mut meta = key.subset.markers();
    for (name, value) in &instance.meta {
        let is_legal = (1..=128).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
            && !["consul-", RESERVED_PREFIX].iter().any(|prefix| name.starts_with(prefix));
        if is_legal && value.len() <= 512 && meta.len() < MAX_META_PAIRS {
            meta.insert(name.clone(), value.clone());
        } else {
            omitted.insert(name.clone());
        }
    }
    let Instance { address, port, tags, .. } = instance.clone();
    Service { id: id.to_owned(), service: key.service.to_string(), address, port, tags, meta }
}

impl Consul {
    pub fn new(settings: &ConsulSettings) -> Result<Self, SyncError> {
        let base =
            Url::parse(&settings.address).map_err(|error| SyncError::new(format!("its address is no URL: {error}")))?;
        let client = client(settings, base.scheme() == "https").map_err(|error| SyncError::new(explain(&*error)))?;
        Ok(Self { client, base, calls: Semaphore::new(CALLS_AT_ONCE) })
    }

    fn url(&self, path: &[&str]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        url
    }

    async fn write(
        &self,
        verb: &str,
        body: Value,
        superseded: &CancellationToken,
        fence: &Fence,
    ) -> Result<(), SyncError> {
        let _turn = self.calls.acquire().await;
        if superseded.is_cancelled() {
            return Ok(());
        }
        fence.confirm().await?;
        let request = self.client.put(self.url(&["catalog", verb])).json(&body);
        send::<Value>(&format!("{verb} an instance"), request).await.map(drop)
    }

    async fn call<T: DeserializeOwned>(&self, what: &str, request: RequestBuilder) -> Result<T, SyncError> {
        let _turn = self.calls.acquire().await;
        send(what, request).await
    }
}

async fn send<T: DeserializeOwned>(what: &str, request: RequestBuilder) -> Result<T, SyncError> {
    let cannot = |why: String| SyncError::new(format!("cannot {what} in Consul: {why}"));
    let broken = |error: reqwest::Error| cannot(explain(&error.without_url()));
    let response = request.send().await.map_err(broken)?;
    match response.status() {
        status if status.is_success() => response.json().await.map_err(broken),
        status => Err(cannot(format!("{status}: {}", response.text().await.unwrap_or_default()))),
    }
}

fn client(settings: &ConsulSettings, secure: bool) -> Result<reqwest::Client, BoxError> {
    #[expect(deprecated, reason = "the provider with post-quantum key exchange needs cmake to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = rustls::ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let mut roots = rustls::RootCertStore::empty();
    if let Some(path) = &settings.ca_file {
        let unusable = |why: &dyn std::fmt::Display| format!("cannot use its ca_file {path:?}: {why}");
        for certificate in CertificateDer::pem_file_iter(path).map_err(|error| unusable(&error))? {
            roots.add(certificate.map_err(|error| unusable(&error))?).map_err(|error| unusable(&error))?;
        }
        if roots.is_empty() {
            return Err(unusable(&"it holds no PEM certificate").into());
        }
    }
    let tls = match secure && roots.is_empty() {
        true => tls
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(rustls_platform_verifier::Verifier::new(provider)?)),
        false => tls.with_root_certificates(roots),
    };
    let mut headers = HeaderMap::new();
    if let Some(token) = &settings.token {
        let mut value =
            HeaderValue::from_str(token).map_err(|_| "its token has characters that a header cannot carry")?;
        value.set_sensitive(true);
        headers.insert("x-consul-token", value);
    }
    // A redirect would take the token to an address that nobody configured.
    let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy();
    Ok(builder
        .tls_backend_preconfigured(tls.with_no_client_auth())
        .default_headers(headers)
        .timeout(CALL_LIMIT)
        .build()?)
}

impl Backend for Consul {
    fn scan<'a>(&'a self, cluster: &'a str) -> BoxFuture<'a, RegistryScan> {
        Box::pin(async move {
            let request = self.client.get(self.url(&["catalog", "node", &node_name(cluster)]));
            let mut scan = RegistryScan::default();
            match self.call::<Option<NodeServices>>("read the catalog", request).await {
                Err(error) => scan.error = Some(error),
                Ok(node) => {
                    for service in node.into_iter().flat_map(|node| node.services.into_values()) {
                        let Some(subset) = Subset::read(&service.meta).filter(|it| it.cluster == cluster) else {
                            continue;
                        };
                        scan.found
                            .entry(SubsetKey { service: service.service.into(), subset })
                            .or_default()
                            .insert(service.id);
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
    ) -> BoxFuture<'a, Result<OmittedMeta, SyncError>> {
        Box::pin(async move {
            let request = self.client.get(self.url(&["health", "service", &key.service]));
            let listed: Option<Vec<Listed>> = self.call("read the service", request).await?;
            let mut omitted = OmittedMeta::new();
            let calls = diff(key, desired, &listed.unwrap_or_default(), &mut omitted);
            let writes: Vec<_> =
                calls.into_iter().map(|(verb, body)| self.write(verb, body, superseded, fence)).collect();
            let results: Vec<Result<(), SyncError>> =
                stream::iter(writes).buffer_unordered(WRITES_PER_KEY).collect().await;
            results.into_iter().collect::<Result<(), _>>().map(|()| omitted)
        })
    }
}
