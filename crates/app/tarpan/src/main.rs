//! A workload orchestrator that runs Nomad job files.
//!
//! This crate only wires the others together: it adds the commands that run an agent to those that talk to one.

mod agent;
mod cluster_tls;
mod join;
mod logging;
mod signals;
mod simulate;
mod stored_data;
mod up;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;

#[derive(clap::Parser)]
#[command(name = "tarpan", about = "Runs Nomad job files")]
enum Command {
    /// Run job files on a throw-away agent, and show their logs
    Up(up::Args),
    /// Run a server, a client or both
    Agent(tarpan_config::Flags),
    /// Check an agent's configuration
    #[command(subcommand)]
    Config(agent::validate::Command),
    #[command(flatten)]
    Cluster(tarpan_cli::Command),
    /// Join nodes that start nothing to a cluster, for capacity planning
    SimulateNodes(simulate::Args),
    Completions(tarpan_cli::Completions),
    /// Print the version
    Version,
}

fn main() -> ExitCode {
    tarpan_drivers::run_helper_if_asked();
    tarpan_addons::run_helper_if_asked();
    let outcome = match tarpan_cli::parse(std::env::args_os()) {
        Err(code) => return code,
        Ok(Command::Cluster(command)) => match (command.as_offline_restore(), command.as_join()) {
            (Some(restore), _) => on_all_cores(agent::restore(restore)).map(|()| ExitCode::SUCCESS),
            (_, Some(join)) => on_all_cores(join::run(join)).map(|()| ExitCode::SUCCESS),
            (None, None) => return tarpan_cli::run(command, stored_data::READERS),
        },
        Ok(Command::Up(args)) => on_all_cores(up::run(args)),
        Ok(Command::Agent(flags)) => on_all_cores(agent::run(flags)).map(|()| ExitCode::SUCCESS),
        Ok(Command::Config(command)) => on_all_cores(agent::validate::run(command)),
        Ok(Command::SimulateNodes(args)) => on_all_cores(simulate::run(args)).map(|()| ExitCode::SUCCESS),
        Ok(Command::Completions(script)) => script.print(Command::command()).map(|()| ExitCode::SUCCESS),
        Ok(Command::Version) => {
            tarpan_cli::print_line(concat!("Tarpan v", env!("CARGO_PKG_VERSION"))).map(|()| ExitCode::SUCCESS)
        }
    };
    outcome.unwrap_or_else(|error| tarpan_cli::report(&error))
}

fn on_all_cores<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tarpan_sys::limit_heaps();
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let outcome = runtime.block_on(work);
    // What had to finish has been awaited. A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
