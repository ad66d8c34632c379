//! Downloads one file over HTTP, up to a size.

use std::io;
use std::path::Path;

use reqwest::header::HeaderMap;
use reqwest::{Response, Url};
use tarpan_model::Labels;
use tokio::io::AsyncWriteExt;

use super::checksum::Checksum;
use super::refuse;
use super::source::HttpSource;
use crate::egress::EgressPolicy;
use crate::tls::{http_client, http_error};

const MAX_LIST_BYTES: usize = 1 << 20;
const MAX_REDIRECTS: usize = 10;

pub(super) struct Client {
    client: reqwest::Client,
    headers: HeaderMap,
    egress: EgressPolicy,
}

impl Client {
    pub fn new(insecure: bool, headers: Labels, egress: EgressPolicy) -> io::Result<Self> {
        let client = http_client(insecure)?.redirect(reqwest::redirect::Policy::none()).build().map_err(http_error)?;
        let header = |(name, value): (String, String)| match (name.parse(), value.parse()) {
            (Ok(name), Ok(value)) => Ok::<(reqwest::header::HeaderName, _), _>((name, value)),
            _ => refuse(format!("the header {name:?} cannot be sent")),
        };
        Ok(Self { client, headers: headers.into_iter().map(header).collect::<io::Result<_>>()?, egress })
    }

    /// The job's headers often hold a token, so they go only to the server that `source_url` names.
    async fn get(&self, mut url: Url, source_url: &Url) -> io::Result<Response> {
        for _ in 0..=MAX_REDIRECTS {
            let headers = if url.origin() == source_url.origin() { self.headers.clone() } else { HeaderMap::new() };
            self.egress.permit_url(&url).await?;
            let response = self.client.get(url.clone()).headers(headers).send().await.map_err(http_error)?;
            // The name may have resolved differently this time. A different port means the operator's proxy.
            let reached = response.remote_addr().filter(|it| Some(it.port()) == url.port_or_known_default());
            reached.map_or(Ok(()), |address| self.egress.permit(address))?;
            let location =
                response.headers().get(reqwest::header::LOCATION).and_then(|location| location.to_str().ok());
            url = match location.filter(|_| response.status().is_redirection()) {
                Some(location) => url.join(location).map_err(io::Error::other)?,
                None if response.status().is_success() => return Ok(response),
                None => return refuse(format!("the server answered {}", response.status())),
            };
        }
        refuse(format!("it was redirected more than {MAX_REDIRECTS} times"))
    }

    /// A limit of zero means no limit.
    pub async fn download(&self, source: &HttpSource, to: &Path, limit: u64) -> io::Result<()> {
        let mut checksum = match source.checksum.as_deref() {
            Some(text) => Some(self.checksum(text, source).await?),
            None => None,
        };
        let mut response = self.get(source.url.clone(), &source.url).await?;
        let mut file = tokio::fs::File::options().write(true).create_new(true).mode(0o644).open(to).await?;
        let mut size = 0u64;
        while let Some(chunk) = response.chunk().await.map_err(http_error)? {
            size = size.saturating_add(chunk.len() as u64);
            if limit > 0 && size > limit {
                return refuse(format!("it is larger than the node's limit of {limit} bytes"));
            }
            checksum.iter_mut().for_each(|checksum| checksum.update(&chunk));
            file.write_all(&chunk).await?;
        }
        file.flush().await?;
        checksum.map_or(Ok(()), Checksum::verify)
    }

    async fn checksum(&self, text: &str, source: &HttpSource) -> io::Result<Checksum> {
        let Some(address) = text.strip_prefix("file:") else { return Checksum::parse(text) };
        let mut response = self.get(source.url.join(address).map_err(io::Error::other)?, &source.url).await?;
        let mut list = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(http_error)? {
            list.extend(chunk);
            if list.len() > MAX_LIST_BYTES {
                return refuse("the checksum file is too large");
            }
        }
        Checksum::from_list(tarpan_text::strip_bom(&String::from_utf8_lossy(&list)), &source.remote_name())
    }
}
