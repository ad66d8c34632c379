//! The API's settings, and the state that all of an agent's listeners share.

use std::{path::PathBuf, sync::Arc, time::Duration};

use hyper::{
    HeaderMap,
    header::{HeaderName, HeaderValue, X_CONTENT_TYPE_OPTIONS},
};
use tarpan_control::Control;
use tarpan_model::id::NodeId;
use tarpan_store::Store;
use tarpan_tls::{AgentTls, Validity};

use crate::{AuditLog, access::one_time::OneTimeTokens, share::Shares, transport::ConnectionLimiter};

/// Answers a request for a path outside the API, or returns `None`. Its answers must be safe for anyone to see.
pub type Pages = fn(&hyper::Method, &str) -> Option<hyper::Response<bytes::Bytes>>;

#[derive(Debug, Clone)]
pub struct Settings {
    pub region: String,
    pub name: String,
    pub datacenter: String,
    /// As advertised: `host:port`.
    pub http_address: String,
    /// The API, as this machine reaches it.
    pub local_url: String,
    /// The node that this agent runs, if it runs one.
    pub node_id: Option<NodeId>,
    pub node_health: Option<NodeHealth>,
    pub dev_mode: bool,
    pub data_dir: PathBuf,
    pub registries: Option<crate::RegistryStatus>,
    pub snapshots: Option<crate::SnapshotSchedule>,
    /// 0 for no limit. Loopback has none.
    pub max_connections_per_client: usize,
    /// Added to every answer.
    pub response_headers: Vec<(String, String)>,
    /// More names by which the agent may be called.
    pub allowed_hosts: Vec<String>,
    pub addons: tarpan_addons::Addons,
    pub pages: Option<Pages>,
    /// A longer job file is registered, but its text is not kept.
    pub max_source_bytes: usize,
    pub admission: tarpan_admission::AdmissionSettings,
    /// If set, a client agent has a server authorize each request that it answers itself.
    pub access_control: bool,
    /// If set, the owner needs no token on loopback.
    pub owner_check: Option<crate::OwnerCheck>,
    pub tls: AgentTls,
    /// The certificates of the connection to etcd, which are read only at the start.
    pub etcd_certificates: Vec<Validity>,
    pub tls_handshake_timeout: Duration,
    pub audit: Option<Arc<AuditLog>>,
    /// The configuration under Nomad's names, with no secret in it.
    pub description: Arc<tarpan_model::job::Object>,
    pub logs: Option<Arc<dyn crate::LogSource>>,
    pub node_certificate: Option<Arc<dyn crate::NodeCertificate>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            region: "global".into(),
            name: String::new(),
            datacenter: "dc1".into(),
            http_address: String::new(),
            local_url: String::new(),
            node_id: None,
            node_health: None,
            dev_mode: false,
            data_dir: PathBuf::new(),
            registries: None,
            snapshots: None,
            max_connections_per_client: 100,
            response_headers: Vec::new(),
            allowed_hosts: Vec::new(),
            addons: tarpan_addons::Addons::default(),
            pages: None,
            max_source_bytes: 1 << 20,
            admission: tarpan_admission::AdmissionSettings::default(),
            access_control: true,
            owner_check: None,
            tls: AgentTls::default(),
            etcd_certificates: Vec::new(),
            tls_handshake_timeout: Duration::from_secs(5),
            audit: None,
            description: Arc::default(),
            logs: None,
            node_certificate: None,
        }
    }
}

/// Reports the health of the agent's node.
#[derive(Clone)]
pub struct NodeHealth(pub Arc<dyn Fn() -> NodeHealthReport + Send + Sync>);

pub struct NodeHealthReport {
    pub problem: Option<String>,
    pub quarantined: Vec<tarpan_model::id::AllocId>,
    pub allocations: usize,
    /// How long ago it last heard from a server, and how long that may be silent.
    pub last_contact: Option<(Duration, Duration)>,
}

impl std::fmt::Debug for NodeHealth {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("NodeHealth")
    }
}

impl Settings {
    /// Every certificate that the agent uses.
    pub(crate) fn certificates(&self) -> Vec<Validity> {
        [self.tls.validity(), self.etcd_certificates.clone()].concat()
    }
}

pub enum Role {
    Server {
        control: Control,
        store: Store,
        /// Where nodes connect, as advertised: `host:port`.
        link_address: String,
    },
    /// Answers for the agent itself, and forwards every other request.
    Client {
        /// The servers' link addresses.
        servers: tarpan_link::ServerList,
    },
}

/// One of [`Settings::response_headers`] that HTTP cannot carry.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} in http_api_response_headers has a name or a value that a header cannot have")]
pub struct InvalidHeader(String);

/// Shared by all listeners of one agent.
#[derive(Clone)]
pub struct Context(Arc<Shared>);

struct Shared {
    settings: Settings,
    role: Role,
    headers: HeaderMap,
    connections: ConnectionLimiter,
    shares: Arc<Shares>,
    one_time_tokens: OneTimeTokens,
}

impl Context {
    pub fn new(settings: Settings, role: Role) -> Result<Self, InvalidHeader> {
        // A task's file or a quoted name must never be sniffed as HTML.
        let mut headers = HeaderMap::from_iter([(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"))]);
        for (name, value) in &settings.response_headers {
            let (Ok(name), Ok(value)) = (name.parse::<HeaderName>(), value.parse()) else {
                return Err(InvalidHeader(name.clone()));
            };
            headers.insert(name, value);
        }
        Ok(Self(Arc::new(Shared {
            settings,
            role,
            headers,
            connections: ConnectionLimiter::default(),
            shares: Arc::default(),
            one_time_tokens: OneTimeTokens::default(),
        })))
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn role(&self) -> &Role {
        &self.0.role
    }

    pub(crate) fn headers(&self) -> &HeaderMap {
        &self.0.headers
    }

    pub(crate) fn connections(&self) -> &ConnectionLimiter {
        &self.0.connections
    }

    pub(crate) fn one_time_tokens(&self) -> &OneTimeTokens {
        &self.0.one_time_tokens
    }

    pub(crate) fn shares(&self) -> &Arc<Shares> {
        &self.0.shares
    }
}
