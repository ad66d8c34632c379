//! The credentials that the agent's configuration lends to artifacts.
//!
//! Invariant: each goes only to the environments that it names, and only to its own server. There are none by default.

use std::path::PathBuf;

use tarpan_artifact_spec::{AwsKeys, Endpoint, Object};
use tarpan_model::id::Namespace;
use tarpan_text::wildcard;
use url::Url;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ArtifactCredentials {
    pub netrc: Vec<NetrcFile>,
    pub s3: Vec<BucketAccess<S3Login>>,
    pub gcs: Vec<BucketAccess<GcsLogin>>,
}

/// Passwords for HTTP and git. The file is read for each artifact.
#[derive(Debug, Clone, PartialEq)]
pub struct NetrcFile {
    /// Patterns with `*`.
    pub environments: Vec<String>,
    pub path: PathBuf,
}

#[derive(Debug, Clone, PartialEq)]
pub struct BucketAccess<Login> {
    pub name: String,
    /// Patterns with `*`, as are the buckets.
    pub environments: Vec<String>,
    pub buckets: Vec<String>,
    /// A scheme, a host and a port. `None` for Amazon's or Google's own.
    pub endpoint: Option<Url>,
    pub login: Login,
}

#[derive(Debug, Clone, PartialEq)]
pub struct S3Login {
    /// `None` for the role of the machine, which its metadata service is asked for.
    pub keys: Option<AwsKeys>,
    pub region: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct GcsLogin {
    /// A service account's key. `None` for the account of the machine, which its metadata service is asked for.
    pub key_file: Option<PathBuf>,
}

fn names(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| wildcard::matches(pattern, name))
}

impl ArtifactCredentials {
    /// The files that hold secrets.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        let keys = self.gcs.iter().filter_map(|access| access.login.key_file.clone());
        self.netrc.iter().map(|file| file.path.clone()).chain(keys)
    }

    pub(super) fn netrc_files(&self, environment: &Namespace) -> Vec<PathBuf> {
        let lent = self.netrc.iter().filter(|file| names(&file.environments, environment.as_str()));
        lent.map(|file| file.path.clone()).collect()
    }
}

impl<Login> BucketAccess<Login> {
    pub(super) fn covers(&self, environment: &Namespace, object: &Object) -> bool {
        let is_own_server = match &object.endpoint {
            Endpoint::Unnamed => true,
            Endpoint::Provider(_) if self.endpoint.is_none() => true,
            Endpoint::Provider(url) | Endpoint::Custom(url) => self.endpoint.as_ref() == Some(url),
        };
        is_own_server && names(&self.environments, environment.as_str()) && names(&self.buckets, &object.bucket)
    }
}
