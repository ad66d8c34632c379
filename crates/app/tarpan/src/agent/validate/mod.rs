//! `tarpan config validate`: finds whatever would stop a start, while the agent to be restarted still runs.
//!
//! Invariant: it changes nothing, takes no lock and listens nowhere. Each check calls what the start calls; where the
//! start would create something, the check asks the system whether it may.

mod ports;
mod processes;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::Access;
use tarpan_config::{Config, Flags, ServerConfig};

use self::processes::Processes;
use super::certificates::Certificates;
use super::data_dir::{self, DataDir};
use super::{registries, storage};

const CLOSED_API_NOTE: &str = "Note: `acl.enabled` is not set, so the API is closed: tools and jobs that call it \
    without a token are refused, on loopback too. Make tokens on a server with `tarpan acl token create`, and give \
    jobs an `identity`.";

const HTTPS_NOTE: &str = "Note: other machines reach the API only over HTTPS, with the cluster's own CA. `tarpan \
    login-command` sets up a command line, and `tarpan operator ca show` prints the CA for other tools.";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find whatever would stop an agent from starting with this configuration
    ///
    /// Run it on the agent's machine, as the agent's user. It changes nothing, and the agent may be running.
    Validate {
        /// Files and directories, as for the agent's -config
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
}

#[derive(Default)]
struct ValidationReport {
    warnings: Vec<String>,
    errors: Vec<anyhow::Error>,
}

impl ValidationReport {
    fn record<T>(&mut self, outcome: Result<T, impl Into<anyhow::Error>>) -> Option<T> {
        outcome.map_err(|error| self.errors.push(error.into())).ok()
    }
}

pub async fn run(Command::Validate { paths }: Command) -> Result<ExitCode> {
    let (config, warnings) = tarpan_config::load(&Flags::files(paths), &DataDir::fresh_path())?;
    let mut report = ValidationReport {
        warnings: warnings.iter().map(ToString::to_string).collect(),
        ..ValidationReport::default()
    };
    report.warnings.extend(super::open_access_warning(&config).map(String::from));
    check(&config, &mut report).await;
    if config.access.mode.is_default() {
        tarpan_cli::print_line(CLOSED_API_NOTE)?;
    }
    if config.trust.is_some_and(|trust| trust.on_api) && !config.http.is_loopback() {
        tarpan_cli::print_line(HTTPS_NOTE)?;
    }
    for warning in &report.warnings {
        tarpan_cli::print_line(&format!("Warning: {warning}"))?;
    }
    match report.errors.iter().map(tarpan_cli::report).fold(None, |_, code| Some(code)) {
        Some(code) => Ok(code),
        None => tarpan_cli::print_line("Configuration is valid!").map(|()| ExitCode::SUCCESS),
    }
}

async fn check(config: &Config, report: &mut ValidationReport) {
    let lock = config.data_dir.join(data_dir::LOCK_FILE);
    report.record(may_write(&lock, PathKind::File, "data_dir"));
    let processes = Processes::read(&lock);
    report.errors.extend(ports::check(config, &processes.agents_ports()));
    let of_client = config.client.iter().flat_map(|client| [&client.node.state_dir, &client.node.alloc_dir]);
    for directory in config.server.iter().map(|server| &server.data_dir).chain(of_client) {
        if processes.is_locked_by_another(directory) {
            report.errors.push(anyhow!("another agent is using {directory:?}; stop it, or choose another directory"));
        }
    }
    if let Some(Certificates { unusable, expiring, .. }) = report.record(Certificates::load(config)) {
        report.errors.extend(unusable.into_iter().map(anyhow::Error::msg));
        report.warnings.extend(expiring);
    }
    report
        .record(tarpan_api::Context::new(config.api.clone(), tarpan_api::Role::Client { servers: Default::default() }));
    if let Some(audit) = &config.audit {
        report.record(may_write(&audit.path, PathKind::File, "audit.sink.path"));
    }
    if let Some(server) = &config.server {
        check_server(config, server, report).await;
    }
    if let Some(client) = &config.client {
        report.record(may_write(&client.node.alloc_dir, PathKind::Directory, "client.alloc_dir"));
        if report.record(may_write(&client.node.state_dir, PathKind::Directory, "client.state_dir")).is_some() {
            report.record(tarpan_node::check(&client.node));
        }
    }
}

async fn check_server(config: &Config, server: &ServerConfig, report: &mut ValidationReport) {
    report.record(registries::open(&server.registries));
    report.warnings.extend(storage::unencrypted_keys_warning(server).map(String::from));
    if let Some(snapshots) = &server.snapshots {
        report.record(may_write(&snapshots.path, PathKind::Directory, "server.snapshots.path"));
    }
    let state = match report.record(may_write(&server.data_dir, PathKind::Directory, "server.data_dir")) {
        Some(()) => report.record(storage::inspect(config, server).await),
        None => None,
    };
    if state.as_ref().is_some_and(|state| state.index() == 0) {
        let place = match &server.etcd {
            Some(etcd) => format!("etcd under {:?}", etcd.prefix),
            None => format!("{:?}", server.data_dir),
        };
        report.warnings.push(format!("there is no state in {place}, so this server would begin a new cluster"));
    }
    report.record(tarpan_control::check_key_file(server.control.key_file.as_deref(), &state.unwrap_or_default()));
}

#[derive(Clone, Copy, PartialEq)]
enum PathKind {
    File,
    Directory,
}

/// Whether this user may write to `path`, or create it with the directories that lead to it.
fn may_write(path: &Path, kind: PathKind, setting: &str) -> Result<()> {
    let attempt = || {
        let nearest = path.ancestors().find(|it| it.symlink_metadata().is_ok()).unwrap_or(path);
        let is_directory = nearest.metadata().with_context(|| format!("{nearest:?}"))?.is_dir();
        let must_be_directory = nearest != path || kind == PathKind::Directory;
        ensure!(
            is_directory == must_be_directory,
            "{nearest:?} is {}a directory",
            if is_directory { "" } else { "not " }
        );
        let rights = if is_directory { Access::WRITE_OK | Access::EXEC_OK } else { Access::WRITE_OK };
        rustix::fs::access(nearest, rights).with_context(|| format!("{nearest:?}"))
    };
    attempt().with_context(|| format!("cannot write {path:?}, which `{setting}` chooses"))
}
