//! `client.cloud`, and the blocks in `client.artifact` that lend credentials to jobs.

use tarpan_artifact_spec::{AwsKeys, is_region};
use tarpan_hcl1::{Block, Error, Item, SettingError};
use tarpan_node::{ArtifactCredentials, BucketAccess, CloudConfig, CloudProvider, GcsLogin, NetrcFile, S3Login};
use url::Url;

use crate::agent::switch;
use crate::value::{choice, path, text};

const PROVIDERS: [(&str, CloudProvider); 3] =
    [("aws", CloudProvider::Aws), ("gce", CloudProvider::Gce), ("azure", CloudProvider::Azure)];

pub(super) fn read_cloud(client: &mut Block) -> Result<Option<CloudConfig>, Error> {
    let mut cloud = client.block("cloud")?;
    let (provider, endpoint) = (cloud.get("provider", choice(&PROVIDERS))?, cloud.get("endpoint", origin)?);
    cloud.finish()?;
    let Some(location) = client.location("cloud") else { return Ok(None) };
    let provider = provider.ok_or_else(|| location.error("`client.cloud` needs a `provider`: aws, gce or azure"))?;
    let usual = || origin(CloudConfig::USUAL_ENDPOINT).map_err(|error| location.error(error.to_string()));
    Ok(Some(CloudConfig { provider, endpoint: endpoint.map_or_else(usual, Ok)? }))
}

pub(super) fn read(artifact: &mut Block, cloud: Option<CloudProvider>) -> Result<ArtifactCredentials, Error> {
    let mut credentials = ArtifactCredentials::default();
    for (label, mut block) in artifact.labelled("netrc")? {
        let (environments, file) = (block.list("environments", text)?, block.get("file", path)?);
        block.finish()?;
        let path = file.ok_or_else(|| needs("netrc", label, "a `file`"))?;
        credentials.netrc.push(NetrcFile { environments: some(environments, "netrc", label, "environments")?, path });
    }
    for (label, mut block) in artifact.labelled("s3")? {
        let region = block.get("region", |text| match is_region(text) {
            true => Ok(text.to_owned()),
            false => Err(SettingError::expected("the name of a region", text)),
        })?;
        let mut secret = |name| block.text(name).map(|text| text.map(|text| text.trim().to_owned()));
        let keys = (secret("access_key_id")?, secret("secret_access_key")?, secret("session_token")?);
        let is_machines = switch(&mut block, "machine_identity")?;
        credentials.s3.push(access(block, "s3", label, || match (keys, is_machines) {
            ((Some(id), Some(secret), token), false) => {
                Ok(S3Login { keys: Some(AwsKeys { id, secret, token }), region })
            }
            ((None, None, None), true) if cloud == Some(CloudProvider::Aws) => Ok(S3Login { keys: None, region }),
            ((None, None, None), true) => Err("`client.cloud` with the provider aws, for `machine_identity`"),
            _ => Err("either `access_key_id` and `secret_access_key`, or `machine_identity = true`"),
        })?);
    }
    for (label, mut block) in artifact.labelled("gcs")? {
        let (key_file, is_machines) = (block.get("key_file", path)?, switch(&mut block, "machine_identity")?);
        credentials.gcs.push(access(block, "gcs", label, || match (key_file, is_machines) {
            (key_file @ Some(_), false) => Ok(GcsLogin { key_file }),
            (None, true) if cloud == Some(CloudProvider::Gce) => Ok(GcsLogin { key_file: None }),
            (None, true) => Err("`client.cloud` with the provider gce, for `machine_identity`"),
            _ => Err("either a `key_file` or `machine_identity = true`"),
        })?);
    }
    Ok(credentials)
}

/// `login` says what the block needs, if it lacks something. A misspelt name is reported before that.
fn access<Login>(
    mut block: Block,
    kind: &str,
    label: &Item,
    login: impl FnOnce() -> Result<Login, &'static str>,
) -> Result<BucketAccess<Login>, Error> {
    let (environments, buckets) = (block.list("environments", text)?, block.list("buckets", text)?);
    let endpoint = block.get("endpoint", origin)?;
    block.finish()?;
    Ok(BucketAccess {
        name: label.name.clone(),
        environments: some(environments, kind, label, "environments")?,
        buckets: some(buckets, kind, label, "buckets")?,
        endpoint,
        login: login().map_err(|missing| needs(kind, label, missing))?,
    })
}

/// Credentials are lent to everyone only if the operator writes so.
fn some(patterns: Vec<String>, kind: &str, label: &Item, name: &str) -> Result<Vec<String>, Error> {
    if patterns.is_empty() {
        return Err(needs(kind, label, &format!("a list of `{name}`; [\"*\"] stands for all")));
    }
    Ok(patterns)
}

fn needs(kind: &str, label: &Item, missing: &str) -> Error {
    label.location.error(format!("`client.artifact.{kind}` {:?} needs {missing}", label.name))
}

fn origin(text: &str) -> Result<Url, SettingError> {
    let is_origin = |url: &Url| url.as_str() == format!("{}/", url.origin().ascii_serialization());
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && is_origin(url));
    // The text is not repeated, since it may hold a password.
    url.ok_or_else(|| SettingError::invalid("must be an http or https URL with only a host and a port"))
}
