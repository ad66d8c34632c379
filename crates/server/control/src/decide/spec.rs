//! How a decider is registered with the leader, or with a simulation.

use std::sync::Arc;

use tarpan_model::id::Namespace;

use super::Decider;

/// A decider's name, and how to make one. A new one is made for each term, and after each failure.
#[derive(Clone)]
pub struct DeciderSpec {
    /// The name of its worker in reports and metrics. No other worker of the cluster, or of an environment, may have
    /// it.
    pub name: &'static str,
    pub factory: DeciderFactory,
}

#[derive(Clone)]
pub enum DeciderFactory {
    /// The leader runs one, whose commands may change any row.
    Cluster(Arc<dyn Fn() -> Box<dyn Decider> + Send + Sync>),
    /// The leader runs one for each environment. A command that changes a row outside it is refused.
    EachEnvironment(Arc<dyn Fn(Namespace) -> Box<dyn Decider> + Send + Sync>),
}

impl DeciderSpec {
    pub fn for_cluster<D: Decider>(name: &'static str, new: impl Fn() -> D + Send + Sync + 'static) -> Self {
        Self { name, factory: DeciderFactory::Cluster(Arc::new(move || Box::new(new()))) }
    }

    pub fn for_each_environment<D: Decider>(
        name: &'static str,
        new: impl Fn(Namespace) -> D + Send + Sync + 'static,
    ) -> Self {
        Self { name, factory: DeciderFactory::EachEnvironment(Arc::new(move |environment| Box::new(new(environment)))) }
    }
}
