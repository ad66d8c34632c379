//! Gets a node its certificate, keeps it fresh, and dials with it.
//!
//! Each dial for the link first asks for a certificate, so a certificate that has expired, or is from an earlier CA,
//! never locks a node out. Invariant: once the node knows a CA or has a token that names one, it sends nothing to a
//! server that lacks that CA, and never dials without TLS.

use std::collections::VecDeque;
use std::fmt;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tarpan_control::JoinTokenCa;
use tarpan_link::enrol::{self, Certified, EnrolAnswer, EnrolRequest, NodeRequest};
use tarpan_model::id::{NodeId, PoolName};
use tarpan_model::time::Timestamp;
use tarpan_node::NodeConfig;
use tarpan_tls::cluster::{
    ApiCertificates, Dial, IoFuture, NodeCredentials, NodeKey, ServerTrust, is_untrusted, speaks_no_tls,
};
use tarpan_tls::{Acceptor, CertificateInfo, Connector, Fingerprint, Socket, dial};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::files::{AUTHORITY, CERTIFICATE, Files, KEY};

const RENEWAL_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// Between attempts to write the files, for example on a full disk.
const SAVE_RETRY: Duration = Duration::from_secs(2);

/// What a node says about itself when it asks for a certificate.
pub struct CertificateRequester {
    pub id: NodeId,
    pub secret: Bytes,
    pub name: String,
    pub pool: PoolName,
    /// Called at each request.
    pub join_token: Box<dyn Fn() -> Option<String> + Send + Sync>,
}

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("the server refused this node: {0}")]
    Refused(String),
    #[error("the server cannot give this node a certificate yet: {0}")]
    Unavailable(String),
    #[error(
        "the server's certificate is not of this node's cluster, so the node keeps its tasks and takes no orders. \
         Check the node's `servers`, and the server's `data_dir` or its etcd and `prefix`. If the CA was retired, or \
         to move the node, run a new line of `tarpan node join-command` here"
    )]
    OtherCluster,
    #[error(
        "the server does not speak TLS, and this node's cluster does. Check the node's `servers`, and that the server \
         has neither `acl {{ enabled = false }}` nor `tls {{ rpc = false }}`"
    )]
    PlainServer,
    #[error(transparent)]
    Failed(io::Error),
}

impl From<io::Error> for CertificateError {
    fn from(error: io::Error) -> Self {
        match error {
            _ if is_untrusted(&error) => Self::OtherCluster,
            _ if speaks_no_tls(&error) => Self::PlainServer,
            _ => Self::Failed(error),
        }
    }
}

pub struct NodeTls {
    requester: CertificateRequester,
    files: Files,
    state: Mutex<TlsState>,
    /// Notified when the renewal time changes.
    certified: Notify,
}

#[derive(Default)]
struct TlsState {
    key: Option<Arc<NodeKey>>,
    /// In PEM. It is newer than the file if that could not be written.
    authority: Option<String>,
    /// What the file had when it was last read. A join command may replace it while the agent runs.
    authority_file: Option<String>,
    credentials: Option<NodeCredentials>,
    /// Of the latest certificate that a server has given.
    certificate: Option<CertificateInfo>,
    /// When the certificate is due, and how long to wait after a failure. `None` until a server has given one.
    renewal: Option<(Instant, Duration)>,
    /// The files that are yet to be written, each with its text. A certificate is of no use before its key and its CA.
    unsaved: VecDeque<(&'static str, String)>,
    was_refused: bool,
    /// It knows no CA, and the last server that it dialled speaks no TLS.
    is_plain: bool,
}

impl NodeTls {
    /// Keeps no files.
    pub fn in_memory(requester: CertificateRequester) -> Arc<Self> {
        Arc::new(Self { requester, files: Files::default(), state: Mutex::default(), certified: Notify::new() })
    }

    pub fn open(node: &NodeConfig, data_dir: &Path) -> anyhow::Result<Arc<Self>> {
        let ((id, secret), config) = (node.identity()?, node.clone());
        let join_token = Box::new(move || config.current_join_token());
        let requester =
            CertificateRequester { id, secret, name: node.name.clone(), pool: node.pool.clone(), join_token };
        let files = Files::in_data_dir(data_dir);
        // For the API, until a server is reached. Whatever is wrong with the files is reported at the first dial.
        let saved = || {
            let [key, authority, chain] = [KEY, AUTHORITY, CERTIFICATE].map(|name| files.read(name).ok().flatten());
            NodeCredentials::new(&NodeKey::from_pem(&key?).ok()?, &authority?, &chain?).ok()
        };
        let state = Mutex::new(TlsState { credentials: saved(), ..TlsState::default() });
        Ok(Arc::new(Self { requester, files, state, certified: Notify::new() }))
    }

    pub fn for_link(self: &Arc<Self>) -> Connector {
        Connector::managed(Arc::new(LinkDialer(self.clone())))
    }

    /// For the API requests that this agent forwards.
    pub fn for_tunnels(self: &Arc<Self>) -> Connector {
        Connector::managed(Arc::new(TunnelDialer(self.clone())))
    }

    /// Trusts the CA with this fingerprint, replacing any that the node had. The caller bounds the time.
    pub async fn join(&self, address: &str, authority: Fingerprint) -> Result<(), CertificateError> {
        let certified = self.request(address, ServerTrust::Fingerprint(authority)).await?;
        self.install(&certified)?;
        Ok(self.save()?)
    }

    /// Renews the certificate after a third of its lifetime. Never ends, and may be dropped at any time.
    pub async fn keep_renewed(&self, servers: &tarpan_link::ServerList) {
        loop {
            let renewal = self.state.lock().renewal;
            let Some((due, retry)) = renewal else {
                self.certified.notified().await;
                continue;
            };
            // Cancel-safe: both only wait. A new certificate may have files to write.
            tokio::select! {
                () = sleep_until(if self.save().is_ok() { due } else { due.min(Instant::now() + SAVE_RETRY) }) => {}
                () = self.certified.notified() => {}
            }
            for server in &servers.addresses() {
                if !self.is_fresh() {
                    // The link's own dials report failures.
                    let _ = timeout(RENEWAL_TIMEOUT, self.renew(server)).await;
                }
            }
            if !self.is_fresh() {
                sleep(retry).await;
            }
        }
    }

    fn is_fresh(&self) -> bool {
        self.state.lock().renewal.is_some_and(|(due, _)| Instant::now() < due)
    }

    /// Gets a new certificate, or finds that neither the node nor the server has a CA.
    async fn renew(&self, address: &str) -> Result<(), CertificateError> {
        let (known, named) = (self.authority()?, (self.requester.join_token)().and_then(|it| JoinTokenCa::of(&it)));
        let expected = match (&known, named) {
            (Some(pem), _) => ServerTrust::Ca(pem),
            (None, Some(named)) => ServerTrust::Fingerprint(named.fingerprint),
            (None, None) => ServerTrust::Anyone,
        };
        let mut outcome = self.request(address, expected).await;
        // An unexpired join token shows that an operator wants this CA. An expired one left in the configuration does
        // not.
        if let (Err(CertificateError::OtherCluster), Some(named), Some(_)) = (&outcome, named, &known)
            && Timestamp::now() < named.expires_at
        {
            outcome = self.request(address, ServerTrust::Fingerprint(named.fingerprint)).await;
        }
        let is_plain = matches!((&outcome, expected), (Err(CertificateError::PlainServer), ServerTrust::Anyone));
        {
            let mut state = self.state.lock();
            state.is_plain = is_plain && state.authority.is_none();
            state.was_refused = matches!(outcome, Err(CertificateError::Refused(_)));
            if state.is_plain {
                return Ok(());
            }
        }
        self.install(&outcome?)?;
        if let Err(error) = self.save() {
            tracing::warn!(%error, "the node's new certificate is only in memory, until it can be written");
        }
        Ok(())
    }

    async fn request(&self, address: &str, expected: ServerTrust<'_>) -> Result<Certified, CertificateError> {
        let connector = expected.connector().map_err(|error| self.files.unusable(AUTHORITY, &error))?;
        let socket = dial(address, Some(&connector)).await?;
        let CertificateRequester { id, secret, name, pool, join_token } = &self.requester;
        let question = EnrolRequest::Node(NodeRequest {
            id: *id,
            name: name.clone(),
            pool: pool.clone(),
            secret: secret.clone(),
            public_key: Bytes::copy_from_slice(self.key()?.public()),
            join_token: join_token(),
        });
        match ask(socket, &connector, &question).await? {
            EnrolAnswer::Certified(certified) => Ok(certified),
            EnrolAnswer::Refused { reason } => Err(CertificateError::Refused(reason)),
            EnrolAnswer::Unavailable { reason } => Err(CertificateError::Unavailable(reason)),
            EnrolAnswer::Elsewhere { .. } | EnrolAnswer::Admitted(_) => {
                Err(CertificateError::Unavailable("it does not lead".into()))
            }
        }
    }

    fn authority(&self) -> io::Result<Option<String>> {
        let mut state = self.state.lock();
        let file = self.files.read(AUTHORITY)?;
        if file.is_some() && file != state.authority_file {
            (state.authority, state.authority_file, state.key) = (file.clone(), file, None);
            state.unsaved.clear();
        }
        Ok(state.authority.clone())
    }

    /// The key is durable before any server sees it, unless it cannot be written: a full disk must not lock a node out.
    fn key(&self) -> io::Result<Arc<NodeKey>> {
        let mut state = self.state.lock();
        let key = match (self.files.read(KEY)?, &state.key) {
            (Some(pem), _) => NodeKey::from_pem(&pem).map_err(|_| self.files.unusable(KEY, &"it holds no key"))?,
            (None, Some(key)) => return Ok(key.clone()),
            (None, None) => {
                let key = NodeKey::generate().map_err(io::Error::other)?;
                if self.files.write(KEY, &key.to_pem()).is_err() {
                    state.unsaved.push_front((KEY, key.to_pem()));
                }
                key
            }
        };
        Ok(state.key.insert(Arc::new(key)).clone())
    }

    fn install(&self, Certified { authority, chain, lasts }: &Certified) -> io::Result<()> {
        let credentials = NodeCredentials::new(&*self.key()?, authority, chain).map_err(io::Error::other)?;
        let (was_fresh, mut state) = (self.is_fresh(), self.state.lock());
        let is_due = !was_fresh || state.authority.as_ref() != Some(authority);
        (state.credentials, state.authority) = (Some(credentials), Some(authority.clone()));
        state.certificate = CertificateInfo::of_pem(chain);
        if is_due {
            state.renewal = Some((Instant::now() + lasts.to_std() / 3, LONGEST_RETRY.min(lasts.to_std() / 10)));
            state.unsaved.retain(|(name, _)| *name == KEY);
            state.unsaved.extend([(AUTHORITY, authority.clone()), (CERTIFICATE, chain.clone())]);
            self.certified.notify_one();
        }
        Ok(())
    }

    fn save(&self) -> io::Result<()> {
        let mut state = self.state.lock();
        while let Some((name, text)) = state.unsaved.front().cloned() {
            self.files.write(name, &text)?;
            state.unsaved.pop_front();
            if name == AUTHORITY {
                state.authority_file = Some(text);
            }
        }
        Ok(())
    }

    async fn dial_with_current_certificate(&self, address: &str) -> Result<Socket, CertificateError> {
        let connector = match &*self.state.lock() {
            TlsState { is_plain: true, .. } => None,
            TlsState { credentials: Some(credentials), .. } => Some(credentials.connector.clone()),
            TlsState { .. } => return Err(CertificateError::Unavailable("it has none so far".into())),
        };
        Ok(dial(address, connector.as_ref()).await?)
    }
}

/// Asks the server at the other end of `socket`, and then the leader if that server names one.
pub async fn ask(mut socket: Socket, connector: &Connector, question: &EnrolRequest) -> io::Result<EnrolAnswer> {
    let answer = match enrol::ask(&mut socket, question).await {
        Ok(EnrolAnswer::Elsewhere { address }) => {
            enrol::ask(&mut dial(&address, Some(connector)).await?, question).await
        }
        answer => answer,
    };
    answer.map_err(|error| io::Error::other(format!("the server did not answer: {:#}", anyhow::Error::new(error))))
}

impl From<CertificateError> for io::Error {
    fn from(error: CertificateError) -> Self {
        match error {
            CertificateError::Failed(error) => error,
            other => io::Error::other(other),
        }
    }
}

impl fmt::Debug for NodeTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NodeTls").field("node", &self.requester.id).finish_non_exhaustive()
    }
}

#[derive(Debug)]
struct LinkDialer(Arc<NodeTls>);

impl Dial for LinkDialer {
    fn dial<'a>(&'a self, address: &'a str) -> IoFuture<'a, Socket> {
        Box::pin(async move {
            let Self(node) = self;
            match node.renew(address).await {
                Ok(()) => {}
                // A server on an older state does not know the node, and learns from its hello that its own state was
                // rolled back.
                Err(CertificateError::Refused(_)) if node.state.lock().credentials.is_some() => {}
                Err(error) => return Err(error.into()),
            }
            Ok(node.dial_with_current_certificate(address).await?)
        })
    }
}

#[derive(Debug)]
struct TunnelDialer(Arc<NodeTls>);

impl Dial for TunnelDialer {
    fn dial<'a>(&'a self, address: &'a str) -> IoFuture<'a, Socket> {
        Box::pin(async move {
            let Self(node) = self;
            if node.state.lock().was_refused || !(node.is_fresh() || node.is_plain()) {
                node.renew(address).await?;
            }
            Ok(node.dial_with_current_certificate(address).await?)
        })
    }
}

impl tarpan_api::NodeCertificate for NodeTls {
    fn current(&self) -> Option<CertificateInfo> {
        self.state.lock().certificate.clone()
    }

    fn renew_soon(&self) {
        if let Some((due, _)) = &mut self.state.lock().renewal {
            *due = Instant::now();
        }
        self.certified.notify_one();
    }
}

impl ApiCertificates for NodeTls {
    fn is_plain(&self) -> bool {
        self.state.lock().is_plain
    }

    fn acceptor(&self) -> IoFuture<'_, Acceptor> {
        let acceptor = self.state.lock().credentials.as_ref().map(|credentials| credentials.api.clone());
        Box::pin(async { acceptor.ok_or_else(|| io::Error::other("this node has no certificate yet")) })
    }
}
