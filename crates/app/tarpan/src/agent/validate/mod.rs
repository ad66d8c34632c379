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

const CLOSED: &str = "Note: `acl.enabled` is not set, so the API is closed: tools and jobs that call it without a token \
    are refused, on loopback too. Make tokens on a server with `tarpan acl token create`, and give jobs an `identity`.";

const HTTPS: &str = "Note: other machines reach the API only over HTTPS, with the cluster's own CA. `tarpan login-command` \
    sets up a command line, and `tarpan operator ca show` prints the CA for other tools.";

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
struct Findings {
    warnings: Vec<String>,
    errors: Vec<anyhow::Error>,
}

impl Findings {
    fn note<T>(&mut self, outcome: Result<T, impl Into<anyhow::Error>>) -> Option<T> {
        outcome.map_err(|error| self.errors.push(error.into())).ok()
    }
}

pub async fn run(Command::Validate { paths }: Command) -> Result<ExitCode> {
    let (config, warnings) = tarpan_config::load(&Flags::files(paths), &DataDir::fresh_path())?;
    let mut findings = Findings { warnings: warnings.iter().map(ToString::to_string).collect(), ..Findings::default() };
    findings.warnings.extend(super::openness(&config).map(String::from));
    check(&config, &mut findings).await;
    if config.access.mode.is_default() {
        tarpan_cli::say(CLOSED)?;
    }
    if config.trust.is_some_and(|trust| trust.on_api) && !config.http.is_loopback() {
        tarpan_cli::say(HTTPS)?;
    }
    for warning in &findings.warnings {
        tarpan_cli::say(&format!("Warning: {warning}"))?;
    }
    match findings.errors.iter().map(tarpan_cli::report).fold(None, |_, code| Some(code)) {
        Some(code) => Ok(code),
        None => tarpan_cli::say("Configuration is valid!").map(|()| ExitCode::SUCCESS),
    }
}

async fn check(config: &Config, findings: &mut Findings) {
    let lock = config.data_dir.join(data_dir::LOCK_FILE);
    findings.note(may_write(&lock, Kind::File, "data_dir"));
    let processes = Processes::read(&lock);
    findings.errors.extend(ports::check(config, &processes.agents_ports()));
    let of_client = config.client.iter().flat_map(|client| [&client.node.state_dir, &client.node.alloc_dir]);
    for directory in config.server.iter().map(|server| &server.data_dir).chain(of_client) {
        if processes.is_locked_by_another(directory) {
            findings.errors.push(anyhow!("another agent is using {directory:?}; stop it, or choose another directory"));
        }
    }
    if let Some(Certificates { unusable, near_their_end, .. }) = findings.note(Certificates::load(config)) {
        findings.errors.extend(unusable.into_iter().map(anyhow::Error::msg));
        findings.warnings.extend(near_their_end);
    }
    findings.note(tarpan_api::Context::new(config.api.clone(), tarpan_api::Role::Client { servers: Vec::new() }));
    if let Some(audit) = &config.audit {
        findings.note(may_write(&audit.path, Kind::File, "audit.sink.path"));
    }
    if let Some(server) = &config.server {
        check_server(config, server, findings).await;
    }
    if let Some(client) = &config.client {
        findings.note(may_write(&client.node.alloc_dir, Kind::Directory, "client.alloc_dir"));
        if findings.note(may_write(&client.node.state_dir, Kind::Directory, "client.state_dir")).is_some() {
            findings.note(tarpan_node::check(&client.node));
        }
    }
}

async fn check_server(config: &Config, server: &ServerConfig, findings: &mut Findings) {
    findings.note(registries::open(&server.registries));
    findings.warnings.extend(storage::plain_keys(server).map(String::from));
    if let Some(snapshots) = &server.snapshots {
        findings.note(may_write(&snapshots.path, Kind::Directory, "server.snapshots.path"));
    }
    let state = match findings.note(may_write(&server.data_dir, Kind::Directory, "server.data_dir")) {
        Some(()) => findings.note(storage::inspect(config, server).await),
        None => None,
    };
    if state.as_ref().is_some_and(|state| state.index() == 0) {
        let place = match &server.etcd {
            Some(etcd) => format!("etcd under {:?}", etcd.prefix),
            None => format!("{:?}", server.data_dir),
        };
        findings.warnings.push(format!("there is no state in {place}, so this server would begin a new cluster"));
    }
    findings.note(tarpan_control::check_key_file(server.control.key_file.as_deref(), &state.unwrap_or_default()));
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    File,
    Directory,
}

/// Whether this user may write to `path`, or create it with the directories that lead to it.
fn may_write(path: &Path, kind: Kind, setting: &str) -> Result<()> {
    let attempt = || {
        let nearest = path.ancestors().find(|it| it.symlink_metadata().is_ok()).unwrap_or(path);
        let is_directory = nearest.metadata().with_context(|| format!("{nearest:?}"))?.is_dir();
        let must_be_directory = nearest != path || kind == Kind::Directory;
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
