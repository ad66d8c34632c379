//! What keeps a network namespace for containers, since an engine lets a container join only another container's.

use tarpan_driver_api::DriverFuture;

/// Runs one idle container for each network that containers join.
pub trait NamespaceHolder: Send + Sync {
    /// Starts the container `name`, with no interface but loopback.
    fn start<'a>(&'a self, name: &'a str, hostname: &'a str) -> DriverFuture<'a, HeldNamespace>;

    /// An error if the engine cannot be asked.
    fn is_running<'a>(&'a self, name: &'a str) -> DriverFuture<'a, bool>;

    /// An unknown name is no error.
    fn remove<'a>(&'a self, name: &'a str) -> DriverFuture<'a, ()>;
}

pub struct HeldNamespace {
    /// The process that is in the namespace, as the engine numbers it.
    pub pid: u32,
    /// The container's id, which is part of the path of that process's cgroup.
    pub container: String,
}
