//! Starts the built agent on free ports in a temporary folder, and talks to it.
//!
//! Invariant: dropping an [`Agent`] leaves no process, container, mount or file, also when the test fails.
//!
//! ```ignore
//! let agent = Agent::start();
//! agent.run_job(&shell_job("greet", "batch", "echo hello"));
//! let alloc = agent.wait_for_alloc("greet", "complete");
//! assert_eq!(agent.tarpan(&["alloc", "logs", &alloc.id]).success(), "hello\n");
//! ```

mod agent;
mod api;
mod cli;
mod jobs;
mod lines;
mod traffic;

pub use agent::{Agent, Setup};
pub use cli::{Cli, as_unprivileged_user, tarpan};
pub use jobs::{Alloc, SLEEPER, shell_job, shell_task};
pub use lines::{Console, expect};
pub use traffic::{Traffic, site_job};
