//! The networks of a node's allocations: bridge mode through the CNI plugins, and the firewall between environments.
//!
//! Knows nothing of any driver. A container engine takes part through [`NamespaceHolder`].

mod bridge;
mod firewall;
mod holder;

pub use bridge::BridgeNetworks;
pub use firewall::{BridgeEndpoint, NftFirewall, PendingGuard};
pub use holder::{HeldNamespace, NamespaceHolder};
