//! The calls of Cloud Map that sync uses, one request each.

use futures_util::future::BoxFuture;
use tarpan_model::Labels;

pub(super) type Reply<'a, T> = BoxFuture<'a, Result<T, Fault>>;

/// The errors that a caller treats differently.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum Fault {
    /// Nothing was done, and trying again may help.
    #[error("{0}")]
    Throttled(String),
    /// It may or may not have been done.
    #[error("{0}")]
    Unclear(String),
    /// With the id of that operation.
    #[error("another operation on the instance is under way")]
    Duplicate(Option<String>),
    /// With the id of that service.
    #[error("the service exists already")]
    ServiceExists(Option<String>),
    #[error("the instance is not found")]
    InstanceNotFound,
    #[error("the service is not found")]
    ServiceNotFound,
    #[error("the operation is not found")]
    OperationNotFound,
    /// Nothing was done.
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
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Progress {
    Pending,
    Succeeded,
    Failed(String),
}

/// The writes of instances give the id of their operation.
pub(super) trait Api: Send + Sync {
    fn namespaces(&self, page: Option<String>) -> Reply<'_, Page<NamespaceInfo>>;
    fn services<'a>(&'a self, namespace: &'a str, page: Option<String>) -> Reply<'a, Page<ServiceInfo>>;
    fn service<'a>(&'a self, id: &'a str) -> Reply<'a, ServiceInfo>;
    /// With custom health. Its DNS records are SRV, and AAAA for `ipv6` or else A.
    fn create_service<'a>(&'a self, namespace: &'a NamespaceInfo, name: &'a str, ipv6: bool) -> Reply<'a, ServiceInfo>;
    fn instances<'a>(&'a self, service: &'a str, page: Option<String>) -> Reply<'a, Page<(String, Labels)>>;
    /// Leaves out those whose health is unknown.
    fn health<'a>(&'a self, service: &'a str, page: Option<String>) -> Reply<'a, Page<(String, bool)>>;
    fn register<'a>(&'a self, service: &'a str, id: &'a str, attributes: &'a Labels) -> Reply<'a, String>;
    fn deregister<'a>(&'a self, service: &'a str, id: &'a str) -> Reply<'a, String>;
    fn set_health<'a>(&'a self, service: &'a str, id: &'a str, healthy: bool) -> Reply<'a, ()>;
    fn operation<'a>(&'a self, id: &'a str) -> Reply<'a, Progress>;
}
