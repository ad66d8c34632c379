//! Asks a cloud's metadata service about the machine.
//!
//! Invariant: nothing is asked unless the agent's configuration names a cloud. No request goes through a proxy or follows
//! a redirect.

mod attributes;
#[cfg(test)]
mod tests;

use std::io;
use std::time::Duration;

use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tarpan_artifact_spec::AwsKeys;
use tarpan_kit::Backoff;
use tokio::sync::Semaphore;
use url::Url;

use crate::NodeConfig;
use crate::machine::Machine;
use crate::tls::{http_client, http_error, read_body};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 1 << 20;
const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(300));

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CloudProvider {
    Aws,
    Gce,
    Azure,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CloudConfig {
    pub provider: CloudProvider,
    /// The scheme, host and port of the metadata service.
    pub endpoint: Url,
}

impl CloudConfig {
    /// The same in all three clouds.
    pub const USUAL_ENDPOINT: &str = "http://169.254.169.254";
}

/// Gives the node its cloud's attributes, trying until it has them. Adds a permit to `known` then.
pub(crate) async fn describe_machine(machine: &Machine, known: &Semaphore) {
    let mut retry = RETRY;
    loop {
        match async { Metadata::of(&machine.config).await?.attributes().await }.await {
            Ok(attributes) => break machine.add_attributes(attributes),
            Err(error) => tracing::warn!(%error, "cannot read the cloud's attributes"),
        }
        tokio::time::sleep(retry.next_delay()).await;
    }
    known.add_permits(1);
}

pub(crate) struct Metadata<'a> {
    cloud: &'a CloudConfig,
    client: reqwest::Client,
    /// What the service wants as proof that a request is meant for it.
    header: Option<(&'static str, String)>,
}

#[derive(Deserialize)]
pub(crate) struct AccessToken {
    pub access_token: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RoleKeys {
    access_key_id: String,
    secret_access_key: String,
    token: String,
}

impl<'a> Metadata<'a> {
    pub async fn of(config: &'a NodeConfig) -> io::Result<Self> {
        let cloud = config.cloud.as_ref().ok_or_else(|| io::Error::other("the node has no `cloud` block"))?;
        let client = http_client(false)?.no_proxy().redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT);
        let mut metadata = Self { cloud, client: client.build().map_err(http_error)?, header: None };
        metadata.header = match cloud.provider {
            CloudProvider::Gce => Some(("Metadata-Flavor", "Google".to_owned())),
            CloudProvider::Azure => Some(("Metadata", "true".to_owned())),
            CloudProvider::Aws => {
                metadata.header = Some(("X-aws-ec2-metadata-token-ttl-seconds", "300".to_owned()));
                // A service that has only version 1 knows no tokens.
                metadata.ask(Method::PUT, "/latest/api/token").await?.map(|token| ("X-aws-ec2-metadata-token", token))
            }
        };
        Ok(metadata)
    }

    /// `None` if the machine has no such thing.
    async fn ask(&self, method: Method, path: &str) -> io::Result<Option<String>> {
        let asking = async {
            let mut request = self.client.request(method, self.cloud.endpoint.join(path).map_err(io::Error::other)?);
            if let Some((name, value)) = &self.header {
                request = request.header(*name, value);
            }
            let response = request.send().await.map_err(http_error)?;
            match response.status() {
                StatusCode::OK => String::from_utf8(read_body(response, MAX_ANSWER_BYTES).await?)
                    .map(|text| Some(text.trim().to_owned()))
                    .map_err(io::Error::other),
                StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => Ok(None),
                status => Err(io::Error::other(format!("it answered {status}"))),
            }
        };
        asking.await.map_err(|error| io::Error::other(format!("cannot ask the metadata service for {path}: {error}")))
    }

    async fn text(&self, path: &str) -> io::Result<String> {
        self.ask(Method::GET, path)
            .await?
            .ok_or_else(|| io::Error::other(format!("the metadata service has no {path}")))
    }

    /// The parser's error is left out, since it could quote a secret.
    async fn json<T: DeserializeOwned>(&self, path: &str) -> io::Result<T> {
        serde_json::from_str(&self.text(path).await?)
            .map_err(|_| io::Error::other(format!("the metadata service's answer for {path} is not the expected JSON")))
    }

    /// The keys of the machine's role.
    pub async fn aws_keys(&self) -> io::Result<AwsKeys> {
        const ROLES: &str = "/latest/meta-data/iam/security-credentials/";
        let roles = self.text(ROLES).await?;
        let keys: RoleKeys = self.json(&format!("{ROLES}{}", roles.lines().next().unwrap_or_default())).await?;
        Ok(AwsKeys { id: keys.access_key_id, secret: keys.secret_access_key, token: Some(keys.token) })
    }

    /// A token of the machine's service account.
    pub async fn google_token(&self) -> io::Result<AccessToken> {
        self.json("/computeMetadata/v1/instance/service-accounts/default/token").await
    }
}
