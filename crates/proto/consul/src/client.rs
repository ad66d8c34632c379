//! The connection to Consul, and JSON calls over it.

use std::{path::Path, time::Duration};

use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{RequestBuilder, redirect};
use serde::{Serialize, de::DeserializeOwned};
use tarpan_tls::{ClientTls, Trust};
use url::Url;

use crate::{CallError, SetupError};

#[derive(Clone, Copy)]
pub struct ClientSettings<'a> {
    /// A URL, or `host:port` for plain HTTP.
    pub address: &'a str,
    pub token: Option<&'a str>,
    /// The CAs to trust in place of the system's.
    pub ca_file: Option<&'a Path>,
    /// For a whole call. Consul holds a blocking query for a little over five minutes.
    pub timeout: Duration,
}

/// Clones share their connections.
#[derive(Clone)]
pub struct Client {
    pub(crate) http: reqwest::Client,
    base: Url,
}

impl Client {
    /// Does not connect yet.
    pub fn new(settings: ClientSettings<'_>) -> Result<Self, SetupError> {
        let ClientSettings { address, token, ca_file, timeout } = settings;
        let base = if address.contains("://") { Url::parse(address) } else { Url::parse(&format!("http://{address}")) };
        let base = base?;
        let trust = ca_file.map_or(Ok(Trust::System), |path| Trust::from_files([path]));
        let trust = trust.map_err(|error| SetupError::CaFile { path: error.path, source: error.cause })?;
        let mut headers = HeaderMap::new();
        if let Some(token) = token {
            let mut value = HeaderValue::from_str(token).map_err(|_| SetupError::Token)?;
            value.set_sensitive(true);
            headers.insert("x-consul-token", value);
        }
        let http = reqwest::Client::builder()
            // A redirect or a proxy would take the token to an address that nobody configured.
            .redirect(redirect::Policy::none())
            .no_proxy()
            .tls_backend_preconfigured(ClientTls::new(trust).build()?)
            .user_agent(concat!("Tarpan/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .timeout(timeout)
            .build()?;
        Ok(Self { http, base })
    }

    /// `path` holds the segments after `/v1`, such as `["health", "service", name]`.
    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, CallError> {
        send(self.http.get(self.url(path.iter().copied()))).await
    }

    pub async fn put<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T, CallError> {
        send(self.http.put(self.url(path.iter().copied())).json(body)).await
    }

    /// Segments are escaped and `..` is left out, so a name cannot reach another route.
    pub(crate) fn url<'a>(&self, path: impl IntoIterator<Item = &'a str>) -> Url {
        let mut url = self.base.clone();
        // A URL that can have no path is not HTTP, and fails when it is sent.
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        url
    }
}

async fn send<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, CallError> {
    let response = request.send().await?;
    match response.status() {
        status if status.is_success() => Ok(response.json().await?),
        status => Err(CallError::Refused { status, body: response.text().await.unwrap_or_default() }),
    }
}
