//! The interface between a node and what runs its tasks: the [`Driver`] trait, the types that pass through it, and the
//! parts that drivers share.
//!
//! Knows nothing of jobs, restarts or templates, nor of any one driver.

mod blocking;
mod driver;
mod drivers;
mod error;
mod etc_files;
mod firewall;
pub mod logs;
mod network;
mod operations;
mod session;
mod signal;
mod task;

pub use blocking::blocking;
pub use driver::{
    Driver, DriverFuture, DriverNetwork, ExitStatus, Fingerprint, Health, ProgressReporter, Started, Storage, TaskExit,
};
pub use drivers::{DriverSettings, Drivers, ProcessCount};
pub use error::DriverError;
pub use etc_files::etc_files;
pub use firewall::{Firewall, HOST_LOOPBACK, HostPort};
pub use network::{AllocNetwork, BridgeSettings, NetworkSpec, Networks};
pub use session::{Captured, ExecInput, ExecOutput, ExecRequest, ExecSession, TerminalSize};
pub use signal::signal_number;
// These pass through the interface, and are defined in a lower layer because servers use them too.
pub use operations::OperationQueue;
pub use tarpan_host::{Dns, ResourceUsage};
pub use tarpan_sandbox::{Mount, ProcessLimits, Propagation, Resources};
pub use task::{LogSettings, Port, TaskDirs, TaskId, TaskSpec};
