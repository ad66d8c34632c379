//! Makes the HTTP requests of one artifact, to the addresses that its allocation may reach, and up to a size.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use reqwest::header::{ACCEPT, ACCEPT_ENCODING, CACHE_CONTROL, HeaderMap, HeaderName, LOCATION, USER_AGENT};
use reqwest::{Response, StatusCode, Url};
use tokio::io::AsyncWriteExt;

use super::netrc::{Machine, Netrc};
use super::refuse;
use crate::egress::EgressPolicy;
use crate::tls::{http_client, http_error};

const MAX_REDIRECTS: usize = 10;
/// What a job may send along with a lent password. With another header, such as `Host`, it could have a proxy in front of
/// the server pass the request on to a server of its own.
const HARMLESS_HEADERS: [HeaderName; 4] = [ACCEPT, ACCEPT_ENCODING, CACHE_CONTROL, USER_AGENT];

pub(super) struct Client {
    client: reqwest::Client,
    /// It accepts any certificate, so it must not send lent credentials.
    is_insecure: bool,
    egress: EgressPolicy,
    /// For all files together. Zero means no limit.
    max_bytes: u64,
    saved_bytes: u64,
}

/// What a request carries besides its URL.
#[derive(Clone, Copy)]
pub(super) struct Access<'a> {
    /// They often hold a token, so they go only to the server of `origin`.
    pub headers: &'a HeaderMap,
    pub origin: &'a Url,
    /// For a request that has no other credentials.
    pub netrc: Option<&'a Netrc>,
}

pub(super) fn headers<N: AsRef<str>>(pairs: impl IntoIterator<Item = (N, String)>) -> io::Result<HeaderMap> {
    let header = |(name, value): (N, String)| match (name.as_ref().parse(), value.parse()) {
        (Ok(name), Ok(value)) => Ok::<(HeaderName, _), _>((name, value)),
        _ => refuse(format!("the header {:?} cannot be sent", name.as_ref())),
    };
    pairs.into_iter().map(header).collect()
}

/// Whether the answer carries what was asked for.
pub(super) fn has_content(response: &Response) -> bool {
    response.status().is_success() && !matches!(response.status(), StatusCode::NO_CONTENT | StatusCode::RESET_CONTENT)
}

/// The error for any other answer. `detail` follows the status.
pub(super) fn refusal(status: StatusCode, detail: &str) -> io::Error {
    let kind = match status {
        StatusCode::NOT_FOUND => io::ErrorKind::NotFound,
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => io::ErrorKind::PermissionDenied,
        _ => io::ErrorKind::Other,
    };
    io::Error::new(kind, format!("the server answered {status}{detail}"))
}

impl Client {
    pub fn new(insecure: bool, egress: EgressPolicy, max_bytes: u64) -> io::Result<Self> {
        let client = http_client(insecure)?.redirect(reqwest::redirect::Policy::none()).build().map_err(http_error)?;
        Ok(Self { client, is_insecure: insecure, egress, max_bytes, saved_bytes: 0 })
    }

    /// Call it before a request gets the credentials of one of the node's blocks.
    pub fn permit_lending(&self, block: &str) -> io::Result<()> {
        if self.is_insecure {
            return refuse(format!("the node's block {block:?} lends no credentials to an artifact with `insecure`"));
        }
        Ok(())
    }

    /// The entry of the node's netrc files that a request for `url` gets.
    pub fn lent_password<'a>(&self, url: &Url, access: Access<'a>) -> Option<&'a Machine> {
        let has_own = !url.username().is_empty() || url.password().is_some();
        let is_steered =
            url.origin() == access.origin.origin() && access.headers.keys().any(|it| !HARMLESS_HEADERS.contains(it));
        if self.is_insecure || has_own || is_steered { None } else { access.netrc?.find(url) }
    }

    /// The answer after any redirects, whatever its status.
    pub async fn get(&self, mut url: Url, access: Access<'_>) -> io::Result<Response> {
        for _ in 0..=MAX_REDIRECTS {
            let headers =
                if url.origin() == access.origin.origin() { access.headers.clone() } else { HeaderMap::new() };
            let mut request = self.client.get(url.clone()).headers(headers);
            if let Some(machine) = self.lent_password(&url, access) {
                request = request.basic_auth(&machine.login, Some(&machine.password));
            }
            self.egress.permit_url(&url).await?;
            let response = request.send().await.map_err(http_error)?;
            // The name may have resolved differently this time. A different port means the operator's proxy.
            let reached = response.remote_addr().filter(|it| Some(it.port()) == url.port_or_known_default());
            reached.map_or(Ok(()), |address| self.egress.permit(address))?;
            let location = response.headers().get(LOCATION).and_then(|location| location.to_str().ok());
            url = match location.filter(|_| response.status().is_redirection()) {
                Some(location) => url.join(location).map_err(io::Error::other)?,
                None => return Ok(response),
            };
        }
        refuse(format!("it was redirected more than {MAX_REDIRECTS} times"))
    }

    /// Returns the file's size.
    pub async fn save(&mut self, mut response: Response, to: &Path) -> io::Result<u64> {
        let mut file = tokio::fs::File::create(to).await?;
        file.set_permissions(Permissions::from_mode(0o644)).await?;
        let before = self.saved_bytes;
        while let Some(chunk) = response.chunk().await.map_err(http_error)? {
            self.saved_bytes = self.saved_bytes.saturating_add(chunk.len() as u64);
            check_size(self.saved_bytes, self.max_bytes)?;
            file.write_all(&chunk).await?;
        }
        file.flush().await.map(|()| self.saved_bytes - before)
    }
}

/// A limit of zero means no limit.
pub(super) fn check_size(bytes: u64, limit: u64) -> io::Result<()> {
    if limit > 0 && bytes > limit {
        refuse(format!("it is larger than the node's limit of {limit} bytes"))
    } else {
        Ok(())
    }
}
