//! Drives the built binary as its users do, a module per topic.
#![allow(clippy::disallowed_methods, reason = "what tests remove is shallow")]

pub mod harness;

mod access;
mod addons;
mod agent;
mod api;
mod bounds;
mod command_line;
mod containers;
mod differential;
mod discovery;
mod environments;
mod isolation;
mod jobs;
mod manual;
mod moving_in;
mod nomad_commands;
mod operations;
mod recovery;
mod reliability;
mod rollouts;
mod simulate;
mod tasks;
mod tenants;
mod up;
mod web_pages;
