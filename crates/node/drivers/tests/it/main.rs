//! The drivers, with real processes, containers and networks.
#![allow(clippy::disallowed_methods, reason = "what tests remove is shallow")]

mod corpus;
mod docker;
mod docker_images;
mod docker_logs;
mod docker_quota;
mod exec;
mod exec_sessions;
mod fixture;
mod host_set_ups;
mod keeper;
mod limits;
mod network;
mod raw_exec;

tarpan_sys::run_before_main!(tarpan_drivers::run_helper_if_asked);
