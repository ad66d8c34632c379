//! Calls to etcd, which move on to the next endpoint when one fails.
//!
//! A call is sent again until it is answered, refused or out of time, so everything sent here must be safe to repeat.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures_util::future::BoxFuture;
use http::uri::PathAndQuery;
use parking_lot::Mutex;
use prost::Message;
use tarpan_files::read_secret;
use tarpan_kit::Backoff;
use tarpan_tls::{ClientTls, FileError, Trust, certified_key};
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep, timeout},
};
use tonic::{
    Code, Request, Status, Streaming,
    client::Grpc,
    metadata::AsciiMetadataValue,
    transport::{Channel, ClientTlsConfig, Endpoint, Identity},
};
use tonic_prost::ProstCodec;

use super::{
    EtcdSettings,
    messages::{
        Empty, Lease, Login, MemberStatus, Members, Number, Range, Token, Txn, TxnAnswer, WatchAnswer, WatchRequest,
    },
};

/// A watch can be sent a thousand revisions at once.
const MAX_ANSWER_BYTES: usize = 128 << 20;
const MAX_METRICS_BYTES: usize = 4 << 20;
const METRICS_TIMEOUT: Duration = Duration::from_secs(5);

/// Each message includes its cause, since it is also shown where no chain of sources is: in the API and in health
/// checks.
#[derive(Debug, Clone, thiserror::Error)]
pub enum EtcdError {
    #[error("cannot read {}, which the `etcd` block names: {cause}", path.display())]
    File { path: PathBuf, cause: Arc<io::Error> },
    #[error("{0}")]
    Tls(Arc<FileError>),
    #[error("cannot use {endpoint:?} as an endpoint of etcd: {}", root_cause(&**cause))]
    Endpoint { endpoint: String, cause: Arc<tonic::transport::Error> },
    #[error("cannot use \"\" as an endpoint of etcd: none is given")]
    NoEndpoint,
    #[error("etcd cannot be used; the last endpoint tried was {endpoint}: {}", describe(status))]
    Failed { endpoint: String, status: Arc<Status> },
    /// Asking again, or asking another member, would get the same answer.
    #[error("etcd cannot be used; {endpoint} refuses: {}", status.message())]
    Refused { endpoint: String, status: Arc<Status> },
    #[error(
        "etcd cannot be used: its database has reached its space quota. Compact and defragment it, and then run \
         `etcdctl alarm disarm`"
    )]
    NoSpace,
    #[error("etcd cannot be used; the last endpoint tried was {endpoint}: no answer within {timeout:?}")]
    TimedOut { endpoint: String, timeout: Duration },
}

impl EtcdError {
    fn of(endpoint: String, status: Status) -> Self {
        let says = |text| status.message().contains(text);
        match status.code() {
            Code::ResourceExhausted if says("database space exceeded") => Self::NoSpace,
            Code::OutOfRange | Code::PermissionDenied => Self::Refused { endpoint, status: status.into() },
            Code::NotFound if says("lease not found") => Self::Refused { endpoint, status: status.into() },
            Code::InvalidArgument if says("authentication failed") || says("request is too large") => {
                Self::Refused { endpoint, status: status.into() }
            }
            _ => Self::Failed { endpoint, status: status.into() },
        }
    }

    pub(super) fn is_final(&self) -> bool {
        matches!(self, Self::Refused { .. } | Self::NoSpace)
    }
}

pub(super) struct Client {
    endpoints: Vec<Endpoint>,
    login: Option<Login>,
    trust: Trust,
    identity: Option<(PathBuf, PathBuf)>,
    current: Mutex<Arc<Connection>>,
    /// For one attempt.
    timeout: Duration,
    /// For all attempts of a call.
    total_timeout: Duration,
}

/// One connection to one endpoint. It is dropped at its first failure, since a dead one can look open for minutes.
pub(super) struct Connection {
    position: usize,
    channel: Channel,
    /// Holds `None` if etcd had authentication off when this connection logged in.
    token: OnceCell<Option<AsciiMetadataValue>>,
}

impl Connection {
    fn to(endpoints: &[Endpoint], position: usize) -> Arc<Self> {
        Arc::new(Self { position, channel: endpoints[position].connect_lazy(), token: OnceCell::new() })
    }

    async fn ready(&self) -> Result<Grpc<Channel>, Status> {
        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(MAX_ANSWER_BYTES);
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        Ok(grpc)
    }

    async fn unary<Q, A>(&self, path: &'static str, request: Request<Q>) -> Result<A, Status>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let answer = self.ready().await?.unary(request, PathAndQuery::from_static(path), ProstCodec::default()).await;
        Ok(answer?.into_inner())
    }
}

impl EtcdSettings {
    /// Asks etcd where its members listen, for clients and for each other.
    pub async fn member_urls(&self) -> Result<Vec<String>, EtcdError> {
        let Members { members } = Client::new(self)?.call("/etcdserverpb.Cluster/MemberList", Empty {}).await?;
        Ok(members.into_iter().flat_map(|member| [member.peer_urls, member.client_urls]).flatten().collect())
    }
}

impl Client {
    /// Does not connect yet.
    pub fn new(settings: &EtcdSettings) -> Result<Self, EtcdError> {
        let tls = tls(settings)?;
        let trust = Trust::from_files(&settings.ca_file).map_err(|error| EtcdError::Tls(error.into()))?;
        let verifier = ClientTls::new(trust.clone()).into_verifier();
        let endpoint = |address: &String| {
            let endpoint = Endpoint::from_shared(address.clone());
            let endpoint = if address.starts_with("https://") {
                endpoint.and_then(|endpoint| endpoint.tls_config_with_verifier(tls.clone(), verifier.clone()))
            } else {
                endpoint
            };
            endpoint.map_err(|error| EtcdError::Endpoint { endpoint: address.clone(), cause: error.into() })
        };
        let endpoints = settings.endpoints.iter().map(endpoint).collect::<Result<Vec<_>, _>>()?;
        if endpoints.is_empty() {
            return Err(EtcdError::NoEndpoint);
        }
        let login = |name: &String| Login { name: name.clone(), password: settings.password.clone() };
        Ok(Self {
            current: Mutex::new(Connection::to(&endpoints, fastrand::usize(..endpoints.len()))),
            endpoints,
            login: settings.username.as_ref().map(login),
            trust,
            identity: settings.identity.clone(),
            timeout: (settings.lease / 3).max(Duration::from_millis(500)),
            total_timeout: settings.lease,
        })
    }

    pub fn txn(&self, txn: Txn) -> BoxFuture<'_, Result<TxnAnswer, EtcdError>> {
        Box::pin(self.call("/etcdserverpb.KV/Txn", txn))
    }

    /// Forgets the history of all of etcd's keys before a revision.
    pub async fn compact(&self, revision: i64) -> Result<(), EtcdError> {
        match self.call("/etcdserverpb.KV/Compact", Number { value: revision }).await {
            Err(EtcdError::Refused { status, .. }) if status.message().contains("has been compacted") => Ok(()),
            outcome => outcome.map(|Empty {}| ()),
        }
    }

    /// Of the member that is in use. Tries once, and some releases of etcd answer only a user with the root role.
    pub async fn status(&self) -> Option<MemberStatus> {
        let (connection, path) = (self.connection(), "/etcdserverpb.Maintenance/Status");
        timeout(self.timeout, self.attempt(&connection, path, Empty {})).await.ok()?.ok()
    }

    /// The `/metrics` page of the member that is in use, which needs no user. Tries once.
    pub async fn metrics_page(&self) -> Option<String> {
        let mut tls = ClientTls::new(self.trust.clone());
        if let Some((certificate, key)) = &self.identity {
            tls = tls.identity(certified_key(certificate, key).ok()?);
        }
        let http = reqwest::Client::builder().tls_backend_preconfigured(tls.build().ok()?).no_proxy();
        let http = http.redirect(reqwest::redirect::Policy::none()).timeout(METRICS_TIMEOUT).build().ok()?;
        let url = format!("{}metrics", self.endpoints[self.connection().position].uri());
        let (mut answer, mut page) = (http.get(url).send().await.ok()?.error_for_status().ok()?, Vec::new());
        while let Some(chunk) = answer.chunk().await.ok()? {
            page.extend_from_slice(&chunk);
            if page.len() > MAX_METRICS_BYTES {
                return None;
            }
        }
        String::from_utf8(page).ok()
    }

    pub async fn grant(&self, length: Duration) -> Result<Lease, EtcdError> {
        let seconds = i64::try_from(length.as_secs()).unwrap_or(i64::MAX);
        self.call("/etcdserverpb.Lease/LeaseGrant", Number { value: seconds }).await
    }

    /// To etcd this is a stream of renewals that ends after the first.
    pub async fn renew(&self, lease: Lease) -> Result<Lease, EtcdError> {
        self.call("/etcdserverpb.Lease/LeaseKeepAlive", Number { value: lease.id }).await
    }

    /// Ends a lease that may be another server's.
    pub async fn end_lease(&self, id: i64) -> Result<(), EtcdError> {
        match self.call("/etcdserverpb.Lease/LeaseRevoke", Number { value: id }).await {
            Err(EtcdError::Refused { status, .. }) if status.code() == Code::NotFound => Ok(()),
            outcome => outcome.map(|Empty {}| ()),
        }
    }

    /// Tries once, since a lease ends by itself.
    pub async fn revoke(&self, lease: Lease) {
        let (connection, path) = (self.connection(), "/etcdserverpb.Lease/LeaseRevoke");
        let _ = timeout(self.timeout, self.attempt::<_, Empty>(&connection, path, Number { value: lease.id })).await;
    }

    pub fn connection(&self) -> Arc<Connection> {
        self.current.lock().clone()
    }

    /// Tries once to get a stream with an item at its start and after each change in the range.
    pub async fn watch(&self, connection: &Connection, create: Range) -> Option<Streaming<WatchAnswer>> {
        let opening = async {
            let request = self.request(connection, WatchRequest { create }).await?;
            let path = PathAndQuery::from_static("/etcdserverpb.Watch/Watch");
            connection.ready().await?.server_streaming(request, path, ProstCodec::default()).await
        };
        Some(timeout(self.timeout, opening).await.ok()?.ok()?.into_inner())
    }

    async fn call<Q, A>(&self, path: &'static str, message: Q) -> Result<A, EtcdError>
    where
        Q: Message + Clone + 'static,
        A: Message + Default + 'static,
    {
        let (began, mut backoff) = (Instant::now(), Backoff::new(Duration::from_millis(5), Duration::from_millis(200)));
        let mut attempts = 0;
        loop {
            let connection = self.connection();
            let endpoint = || self.endpoints[connection.position].uri().to_string();
            let error = match timeout(self.timeout, self.attempt(&connection, path, message.clone())).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(status)) => EtcdError::of(endpoint(), status),
                Err(_) => EtcdError::TimedOut { endpoint: endpoint(), timeout: self.timeout },
            };
            // Authentication may have been turned on since this connection logged in, and a new one logs in again.
            let may_lack_token = attempts == 0 && matches!(connection.token.get(), Some(None));
            let is_final = error.is_final() && !may_lack_token;
            attempts += 1;
            if !is_final {
                self.switch_endpoint(&connection);
            }
            if is_final || attempts >= self.endpoints.len() && began.elapsed() >= self.total_timeout {
                return Err(error);
            }
            sleep(backoff.next_delay()).await;
        }
    }

    fn switch_endpoint(&self, connection: &Arc<Connection>) {
        let mut current = self.current.lock();
        if Arc::ptr_eq(&current, connection) {
            *current = Connection::to(&self.endpoints, (connection.position + 1) % self.endpoints.len());
        }
    }

    async fn attempt<Q, A>(&self, connection: &Connection, path: &'static str, message: Q) -> Result<A, Status>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        connection.unary(path, self.request(connection, message).await?).await
    }

    async fn request<Q>(&self, connection: &Connection, message: Q) -> Result<Request<Q>, Status> {
        let mut request = Request::new(message);
        // A member that is cut off from the others then refuses at once, where it would wait.
        request.metadata_mut().insert("hasleader", AsciiMetadataValue::from_static("true"));
        if let Some(login) = &self.login {
            let log_in = || async {
                match connection.unary("/etcdserverpb.Auth/Authenticate", Request::new(login.clone())).await {
                    Ok(Token { token }) => {
                        token.parse().map(Some).map_err(|_| Status::unauthenticated("its token cannot be sent back"))
                    }
                    Err(status) if status.message().contains("authentication is not enabled") => Ok(None),
                    Err(status) => Err(status),
                }
            };
            if let Some(token) = connection.token.get_or_try_init(log_in).await? {
                request.metadata_mut().insert("token", token.clone());
            }
        }
        Ok(request)
    }
}

fn tls(settings: &EtcdSettings) -> Result<ClientTlsConfig, EtcdError> {
    let read = |path: &Path| read_secret(path).map_err(|it| EtcdError::File { path: path.into(), cause: it.into() });
    let mut tls = ClientTlsConfig::new();
    if let Some((certificate, key)) = &settings.identity {
        tls = tls.identity(Identity::from_pem(read(certificate)?, read(key)?));
    }
    Ok(tls)
}

fn describe(status: &Status) -> String {
    std::error::Error::source(status).map_or_else(|| status.message().to_owned(), root_cause)
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
