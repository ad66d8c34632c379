//! The addresses and options of objects in S3 and GCS.
//!
//! Invariant: a bucket, a region and a key hold nothing that could make a URL lead to another host or bucket.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::SourceError::{self, Invalid};
use crate::options::Options;

/// One object, or all those below a prefix.
#[derive(Debug, Clone, PartialEq)]
pub struct Object {
    pub service: Service,
    pub endpoint: Endpoint,
    pub bucket: String,
    pub key: String,
    /// A version id of S3, or a generation of GCS.
    pub version: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Service {
    S3(S3Options),
    Gcs,
}

#[derive(Debug, Clone, PartialEq)]
pub struct S3Options {
    pub region: Option<String>,
    pub keys: Option<AwsKeys>,
    /// Names one of the agent's `s3` blocks.
    pub profile: Option<String>,
}

#[derive(Clone, PartialEq)]
pub struct AwsKeys {
    pub id: String,
    pub secret: String,
    pub token: Option<String>,
}

impl fmt::Debug for AwsKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AwsKeys").finish_non_exhaustive()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Endpoint {
    /// The address names only the bucket.
    Unnamed,
    /// A host of Amazon or of Google.
    Provider(Url),
    Custom(Url),
}

const GOOGLE_HOSTS: [&str; 2] = ["www.googleapis.com", "storage.googleapis.com"];

/// Where Amazon serves the buckets of a region, which [`is_region`] must have accepted.
pub fn aws_origin(region: &str) -> String {
    format!("https://s3.{region}.amazonaws.com{}", if region.starts_with("cn-") { ".cn" } else { "" })
}

pub fn is_region(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

/// Whether an address with no scheme is one of S3.
pub(crate) fn is_s3(address: &str) -> bool {
    AwsHost::parse(address.split('/').next().unwrap_or_default()).is_some()
}

/// Whether an address with no scheme is one of GCS.
pub(crate) fn is_gcs(address: &str) -> bool {
    address.split_once('/').is_some_and(|(host, _)| GOOGLE_HOSTS.contains(&host))
}

/// `[bucket.]s3[-region|.region|.dualstack.region].amazonaws.com[.cn]`
struct AwsHost<'a> {
    bucket: Option<&'a str>,
    /// The host without the bucket.
    service: &'a str,
    region: Option<&'a str>,
}

impl<'a> AwsHost<'a> {
    fn parse(host: &'a str) -> Option<Self> {
        let name = host.strip_suffix(".cn").unwrap_or(host).strip_suffix(".amazonaws.com")?;
        let looks_like_region = |text: &str| is_region(text) && text.ends_with(|c: char| c.is_ascii_digit());
        let starts = name.rmatch_indices('.').map(|(at, _)| at + 1).chain([0]);
        starts.take(3).find_map(|start| {
            let region = match name[start..].strip_prefix("s3")? {
                "" | "-external-1" => None,
                rest => {
                    let region = rest.strip_prefix(".dualstack").unwrap_or(rest).strip_prefix(['.', '-'])?;
                    Some(Some(region).filter(|region| looks_like_region(region))?)
                }
            };
            Some(Self { bucket: name[..start].strip_suffix('.'), service: &host[start..], region })
        })
    }
}

/// An address cut at its host. The path is decoded, and has no leading slash.
struct Parts<'a> {
    scheme: &'a str,
    host: &'a str,
    path: String,
}

impl<'a> Parts<'a> {
    fn of(address: &'a str) -> Result<Self, SourceError> {
        let (scheme, rest) = address.split_once("://").unwrap_or(("https", address));
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        if host.contains('@') {
            return Err(Invalid("the address of a bucket takes no user or password"));
        }
        let path = percent_decode_str(path).decode_utf8().map_err(|_| Invalid("the object's name is not UTF-8"))?;
        Ok(Self { scheme, host, path: path.into_owned() })
    }

    fn is_web(&self) -> bool {
        matches!(self.scheme, "http" | "https")
    }

    fn origin(&self) -> Result<Url, SourceError> {
        origin(if self.is_web() { self.scheme } else { "https" }, self.host)
    }
}

fn origin(scheme: &str, host: &str) -> Result<Url, SourceError> {
    Url::parse(&format!("{scheme}://{host}")).map_err(SourceError::Url)
}

fn bucket_and_key(path: &str) -> (&str, &str) {
    path.split_once('/').unwrap_or((path, ""))
}

impl Object {
    pub(crate) fn in_s3(address: &str, mut options: Options<'_>) -> Result<Self, SourceError> {
        let parts = Parts::of(address)?;
        let mut region = options.take("region");
        let (endpoint, (bucket, key)) = match AwsHost::parse(parts.host) {
            Some(host) => {
                region = host.region.map(str::to_owned).or(region);
                let names = host.bucket.map_or_else(|| bucket_and_key(&parts.path), |bucket| (bucket, &parts.path));
                (Endpoint::Provider(origin("https", host.service)?), names)
            }
            None if parts.is_web() || parts.host.contains(':') => {
                (Endpoint::Custom(parts.origin()?), bucket_and_key(&parts.path))
            }
            None => (Endpoint::Unnamed, (parts.host, parts.path.as_str())),
        };
        if region.as_deref().is_some_and(|region| !is_region(region)) {
            return Err(Invalid("the option region is not the name of a region"));
        }
        let (id, secret) = (options.take("aws_access_key_id"), options.take_base64("aws_access_key_secret"));
        let keys = match (id, secret, options.take_base64("aws_access_token")) {
            (Some(id), Some(secret), token) => Some(AwsKeys { id: id.trim().to_owned(), secret, token }),
            (None, None, None) => None,
            _ => return Err(Invalid("S3 needs both of the options aws_access_key_id and aws_access_key_secret")),
        };
        let (profile, version) = (options.take("aws_profile"), options.take("version"));
        options.finish(
            "S3",
            "aws_access_key_id, aws_access_key_secret, aws_access_token, aws_profile, region, version, archive, \
             checksum and filename",
        )?;
        Self::new(Service::S3(S3Options { region, keys, profile }), endpoint, (bucket, key), version)
    }

    pub(crate) fn in_gcs(address: &str, generation: Option<&str>, options: Options<'_>) -> Result<Self, SourceError> {
        let parts = Parts::of(address)?;
        let (endpoint, names) = match (GOOGLE_HOSTS.contains(&parts.host), parts.path.strip_prefix("storage/v1/")) {
            (true, Some(path)) => (Endpoint::Provider(origin("https", parts.host)?), bucket_and_key(path)),
            (false, Some(path)) if parts.is_web() => (Endpoint::Custom(parts.origin()?), bucket_and_key(path)),
            (false, _) if !parts.is_web() => (Endpoint::Unnamed, (parts.host, parts.path.as_str())),
            _ => return Err(Invalid("the path of a GCS address is /storage/v1/BUCKET/OBJECT")),
        };
        if generation.is_some_and(|generation| generation.parse::<u64>().is_err()) {
            return Err(Invalid("what follows # in a GCS address must be the number of a generation"));
        }
        options.finish("GCS", "archive, checksum and filename")?;
        Self::new(Service::Gcs, endpoint, names, generation.map(str::to_owned))
    }

    fn new(
        service: Service,
        endpoint: Endpoint,
        (bucket, key): (&str, &str),
        version: Option<String>,
    ) -> Result<Self, SourceError> {
        let is_name = bucket.starts_with(|c: char| c.is_ascii_alphanumeric())
            && bucket.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
        if !is_name {
            return Err(Invalid("the address names no bucket"));
        }
        if key.split('/').any(|part| matches!(part, "." | "..")) {
            return Err(Invalid("an object's name cannot have . or .. as a part"));
        }
        Ok(Self { service, endpoint, bucket: bucket.to_owned(), key: key.to_owned(), version })
    }

    /// Another object in the same directory.
    pub(crate) fn sibling(&self, name: &str) -> Result<Self, SourceError> {
        let dir = &self.key[..self.key.rfind('/').map_or(0, |at| at + 1)];
        Self::new(self.service.clone(), self.endpoint.clone(), (&self.bucket, &format!("{dir}{name}")), None)
    }

    /// Takes the other's options, if it is at the same endpoint and has no credentials of its own.
    pub(crate) fn inherit(&mut self, other: &Self) {
        if let (Service::S3(own), Service::S3(given)) = (&mut self.service, &other.service)
            && self.endpoint == other.endpoint
            && own.keys.is_none()
            && own.profile.is_none()
        {
            *own = S3Options { region: own.region.take().or_else(|| given.region.clone()), ..given.clone() };
        }
    }

    /// Whether its name cannot be that of a file.
    pub fn is_prefix(&self) -> bool {
        self.key.is_empty() || self.key.ends_with('/')
    }
}
