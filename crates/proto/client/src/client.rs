//! Where requests go, and what each of them carries.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Method, Url};

use crate::error::SharedCause;
use crate::{Error, Request, Result, TlsSettings};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest path by which a socket can be reached.
const MAX_SOCKET_PATH: usize = 107;

#[derive(Clone)]
pub struct Settings {
    /// `http://host:port`, `https://host:port` or `unix:///path`. Without a scheme it is `http`, unless a token
    /// would be sent to another machine.
    pub address: String,
    pub namespace: Option<String>,
    pub region: Option<String>,
    pub token: Option<String>,
    pub tls: TlsSettings,
}

impl Default for Settings {
    fn default() -> Self {
        let address = "http://127.0.0.1:4646".to_owned();
        Self { address, namespace: None, region: None, token: None, tls: TlsSettings::default() }
    }
}

/// Cheap to clone. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    pub(crate) agent: Arc<Agent>,
    pub(crate) namespace: Option<Arc<str>>,
}

pub(crate) struct Agent {
    /// The error is why no request can be sent.
    pub http: Result<reqwest::Client, SharedCause>,
    pub base: Url,
    /// For messages: it has no password in it.
    pub address: String,
    pub region: Option<String>,
    /// Kept open for a socket whose own path is too long.
    _folder: Option<File>,
}

impl Client {
    /// Does not connect yet.
    pub fn new(settings: Settings) -> Result<Self> {
        let socket = settings.address.strip_prefix("unix://");
        let mut base = base_url(if socket.is_some() { "localhost" } else { &settings.address })?;
        let token = settings.token.as_deref().map(str::trim).filter(|token| !token.is_empty());
        if token.is_some() && !settings.address.contains("://") && !is_loopback(&base) {
            base = base_url(&format!("https://{}", settings.address))?;
        }
        let mut headers = HeaderMap::new();
        if let Some(token) = token {
            let mut token = HeaderValue::from_str(token).map_err(|_| Error::InvalidToken)?;
            token.set_sensitive(true);
            headers.insert(tarpan_wire::header::TOKEN, token);
        }
        let mut http = reqwest::Client::builder()
            .tls_backend_preconfigured(settings.tls.config(base.scheme() == "https")?)
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .user_agent(concat!("tarpan/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers);
        if is_loopback(&base) {
            http = http.no_proxy();
        }
        let (short_path, folder) = socket.and_then(|socket| shorten(socket.as_ref())).unzip();
        if let Some(socket) = socket {
            http = http.unix_socket(short_path.unwrap_or_else(|| socket.into()));
        }
        let address = if socket.is_some() { settings.address.clone() } else { base.origin().ascii_serialization() };
        let http = http.build().map_err(|error| Error::http(&address, error))?;
        let agent = Arc::new(Agent { http: Ok(http), base, address, region: settings.region, _folder: folder });
        Ok(Self { agent, namespace: settings.namespace.map(Arc::from) })
    }

    /// A client that could not be set up. It knows its namespace and region, and each request fails with `cause`, so
    /// work that sends none is not held up by it.
    pub fn unusable(settings: Settings, cause: Box<dyn std::error::Error + Send + Sync>) -> Result<Self> {
        let (http, base) = (Err(cause.into()), base_url(&Settings::default().address)?);
        let agent = Arc::new(Agent { http, base, address: String::new(), region: settings.region, _folder: None });
        Ok(Self { agent, namespace: settings.namespace.map(Arc::from) })
    }

    /// Fails for a client that is [`Self::unusable`].
    pub fn check(&self) -> Result<()> {
        self.http().map(drop)
    }

    pub(crate) fn http(&self) -> Result<&reqwest::Client> {
        self.agent.http.as_ref().map_err(|cause| Error::Unusable(cause.clone()))
    }

    pub fn address(&self) -> &str {
        &self.agent.address
    }

    /// The namespace that requests name, if any. `*` stands for all.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    pub fn region(&self) -> Option<&str> {
        self.agent.region.as_deref()
    }

    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { agent: self.agent.clone(), namespace: Some(namespace.into()) }
    }

    /// Any request. Names in the path must have gone through [`crate::segment`].
    pub fn request(&self, method: &str, path: impl Into<String>) -> Result<Request> {
        let method = method.parse().map_err(|_| Error::InvalidMethod(method.to_owned()))?;
        Ok(Request::new(self, method, path.into()))
    }

    pub fn get(&self, path: impl Into<String>) -> Request {
        Request::new(self, Method::GET, path.into())
    }

    pub fn put(&self, path: impl Into<String>) -> Request {
        Request::new(self, Method::PUT, path.into())
    }

    pub fn delete(&self, path: impl Into<String>) -> Request {
        Request::new(self, Method::DELETE, path.into())
    }
}

/// For a long path, another that leads through the descriptor of its folder.
fn shorten(socket: &Path) -> Option<(PathBuf, File)> {
    let folder = File::open(socket.parent().filter(|_| socket.as_os_str().len() > MAX_SOCKET_PATH)?).ok()?;
    Some((Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(socket.file_name()?), folder))
}

fn base_url(address: &str) -> Result<Url> {
    let url = if address.contains("://") { Url::parse(address) } else { Url::parse(&format!("http://{address}")) };
    url.ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| Error::Address(address.to_owned()))
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(address: &str) -> Result<Client> {
        Client::new(Settings { address: address.into(), ..Settings::default() })
    }

    #[test]
    fn an_address_needs_no_scheme_and_shows_no_password() {
        assert_eq!(client("localhost:4646").unwrap().address(), "http://localhost:4646");
        assert_eq!(client("http://me:secret@[::1]:1/").unwrap().address(), "http://[::1]:1");
        assert_eq!(client("unix:///run/api.sock").unwrap().address(), "unix:///run/api.sock");
        for bad in ["", "ftp://host", "host:port", "http://"] {
            assert!(matches!(client(bad), Err(Error::Address(_))), "{bad}");
        }
    }

    #[test]
    fn a_token_leaves_the_machine_in_the_clear_only_if_the_address_says_so() {
        let tls = TlsSettings { skip_verify: true, ..TlsSettings::default() };
        for (given, used) in [
            ("192.0.2.1:4646", "https://192.0.2.1:4646"),
            ("http://192.0.2.1:4646", "http://192.0.2.1:4646"),
            ("127.0.0.1:4646", "http://127.0.0.1:4646"),
        ] {
            let settings = Settings {
                address: given.into(),
                token: Some("secret".into()),
                tls: tls.clone(),
                ..Settings::default()
            };
            assert_eq!(Client::new(settings).unwrap().address(), used);
        }
    }

    #[test]
    fn certificates_are_read_only_for_https() {
        let tls = TlsSettings { ca_cert: Some("/nonexistent/ca.pem".into()), ..TlsSettings::default() };
        assert!(Client::new(Settings { tls: tls.clone(), ..Settings::default() }).is_ok());
        let secure = Client::new(Settings { address: "https://127.0.0.1:1".into(), tls, ..Settings::default() });
        assert!(matches!(secure, Err(Error::TlsFile { .. })));
    }
}
