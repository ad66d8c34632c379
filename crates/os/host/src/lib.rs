//! Reads and changes the machine that the agent runs on: its processes, users, disks and directory trees.
//!
//! Both servers and nodes use it. Knows nothing of jobs, tasks or drivers.

mod callers;
pub mod deleted_files;
mod disk;
mod open_files;
pub mod procfs;
mod resolver;
mod safe_name;
mod secrets;
pub mod tool;
mod tree;
mod unmount;
mod usage;
mod user;

pub use callers::{is_from_owner, is_from_this_user};
pub use disk::DiskCapacity;
pub use open_files::{OPEN_FILES, raise_open_file_limit};
pub use resolver::{Dns, host_resolver, is_resolver_on_loopback_only, resolv_conf};
pub use safe_name::safe_name;
pub use secrets::{mount_secrets, unmount_secrets};
pub use tree::{SizeCounter, TreeSize, TreeWalk, WalkEntry, remove_tree, remove_tree_async};
pub use unmount::unmount_all;
pub use usage::ResourceUsage;
pub use user::{EnvironmentUsers, User, database_with_nobody_as, is_root, lookup_user};
