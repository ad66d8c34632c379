//! The calls of Cloud Map that sync uses, one request each.

use std::net::IpAddr;

use futures_util::future::BoxFuture;
use tarpan_model::Labels;

pub(super) type ApiFuture<'a, T> = BoxFuture<'a, Result<T, ApiError>>;

/// The errors that a caller treats differently.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum ApiError {
    /// The call had no effect, and trying again may help.
    #[error("{0}")]
    Throttled(String),
    /// The call may or may not have had its effect.
    #[error("{0}")]
    OutcomeUnknown(String),
    /// Holds the id of the operation that is under way.
    #[error("another operation on the instance is under way")]
    Duplicate(Option<String>),
    /// Holds the id of the existing service.
    #[error("the service exists already")]
    ServiceExists(Option<String>),
    #[error("the instance is not found")]
    InstanceNotFound,
    #[error("the service is not found")]
    ServiceNotFound,
    #[error("the operation is not found")]
    OperationNotFound,
    /// The call had no effect.
    #[error("{0}")]
    Refused(String),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Page<T> {
    /// May be empty with more to come.
    pub items: Vec<T>,
    pub next: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct NamespaceInfo {
    pub id: String,
    pub name: String,
    pub has_dns: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct ServiceInfo {
    pub id: String,
    pub name: String,
    pub custom_health: bool,
    pub records: Records,
}

/// The types of DNS records that a service makes for each instance. One in an HTTP namespace has none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Records {
    pub a: bool,
    pub aaaa: bool,
    pub srv: bool,
    pub cname: bool,
}

impl Records {
    /// For a new service, whose first instance has `address`. With A or AAAA records, Cloud Map takes only one instance
    /// at each address, and the instances on one node share theirs.
    pub fn for_new(namespace: &NamespaceInfo, address: &str, address_records: bool) -> Self {
        let (srv, is_ipv6) = (namespace.has_dns, matches!(address.parse(), Ok(IpAddr::V6(_))));
        Self { a: srv && address_records && !is_ipv6, aaaa: srv && address_records && is_ipv6, srv, cname: false }
    }

    /// Whether they can be made for an instance at this address.
    pub fn can_hold(self, address: &str) -> bool {
        match address.parse() {
            Ok(IpAddr::V4(_)) => self.a || !(self.aaaa || self.cname),
            Ok(IpAddr::V6(_)) => self.aaaa || !(self.a || self.cname),
            Err(_) => !(self.a || self.aaaa || self.srv),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum OperationState {
    Pending,
    Succeeded,
    Failed(String),
}

/// `register` and `deregister` return the id of their asynchronous operation.
pub(super) trait CloudMapApi: Send + Sync {
    fn namespaces(&self, page: Option<String>) -> ApiFuture<'_, Page<NamespaceInfo>>;
    fn services<'a>(&'a self, namespace: &'a str, page: Option<String>) -> ApiFuture<'a, Page<ServiceInfo>>;
    fn service<'a>(&'a self, id: &'a str) -> ApiFuture<'a, ServiceInfo>;
    /// Creates it with custom health.
    fn create_service<'a>(
        &'a self,
        namespace: &'a NamespaceInfo,
        name: &'a str,
        records: Records,
    ) -> ApiFuture<'a, ServiceInfo>;
    fn instances<'a>(&'a self, service: &'a str, page: Option<String>) -> ApiFuture<'a, Page<(String, Labels)>>;
    /// Leaves out those whose health is unknown.
    fn health<'a>(&'a self, service: &'a str, page: Option<String>) -> ApiFuture<'a, Page<(String, bool)>>;
    fn register<'a>(&'a self, service: &'a str, id: &'a str, attributes: &'a Labels) -> ApiFuture<'a, String>;
    fn deregister<'a>(&'a self, service: &'a str, id: &'a str) -> ApiFuture<'a, String>;
    fn set_health<'a>(&'a self, service: &'a str, id: &'a str, healthy: bool) -> ApiFuture<'a, ()>;
    fn operation<'a>(&'a self, id: &'a str) -> ApiFuture<'a, OperationState>;
}
