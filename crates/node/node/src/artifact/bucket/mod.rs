//! Reads and lists the objects of one bucket.
//!
//! Invariant: the credentials are the job's, or those that the agent's configuration lends it, or there are none. Of a
//! server's refusal only its code is shown, since its message may repeat the credentials.

mod gcs;
mod s3;
mod signature;

use std::io;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Response;
use reqwest::header::HeaderMap;
use tarpan_artifact_spec::{Object, Service};

use super::Fetcher;
use super::http::Client;

/// A page has at most 1,000 names of 1,024 bytes, which escaping may make six times as long.
const MAX_PAGE_BYTES: usize = 8 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(super) enum Bucket {
    S3(s3::Bucket),
    Gcs(gcs::Bucket),
}

pub(super) struct Page {
    pub keys: Vec<String>,
    /// The token for the next page.
    pub next: Option<String>,
}

impl Bucket {
    pub async fn open(
        fetcher: Fetcher<'_>,
        client: &Client,
        object: &Object,
        headers: Option<&HeaderMap>,
    ) -> io::Result<Self> {
        match &object.service {
            Service::S3(options) => s3::Bucket::open(fetcher, client, object, options).await.map(Self::S3),
            Service::Gcs => gcs::Bucket::open(fetcher, client, object, headers).await.map(Self::Gcs),
        }
    }

    pub async fn get(&mut self, client: &Client, object: &Object) -> io::Result<Response> {
        match self {
            Self::S3(bucket) => bucket.get(client, object).await,
            Self::Gcs(bucket) => bucket.get(client, object).await,
        }
    }

    pub async fn list(&mut self, client: &Client, prefix: &str, token: Option<&str>) -> io::Result<Page> {
        match self {
            Self::S3(bucket) => bucket.list(client, prefix, token).await,
            Self::Gcs(bucket) => bucket.list(client, prefix, token).await,
        }
    }
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// The query of those pairs that have a value.
fn query(pairs: &[(&str, Option<&str>)]) -> String {
    let pairs = pairs.iter().filter_map(|(name, value)| Some(format!("{name}={}", encode((*value)?))));
    pairs.collect::<Vec<_>>().join("&")
}

/// A refusal with the server's code for it, if that is one word.
fn refusal(status: reqwest::StatusCode, code: Option<&str>, is_anonymous: bool) -> io::Error {
    let code = code.filter(|code| code.len() <= 64 && code.chars().all(|c| c.is_ascii_alphabetic() || c == '_'));
    let mut detail = code.map(|code| format!(" ({code})")).unwrap_or_default();
    if is_anonymous && matches!(status.as_u16(), 401 | 403) {
        detail += "; neither the job nor the node's configuration has credentials for this bucket";
    }
    super::http::refusal(status, &detail)
}
