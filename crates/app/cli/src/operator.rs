//! `operator`: the scheduler's cluster-wide settings, snapshots, debugging, and the API by hand.

use std::os::unix::fs::FileTypeExt;

use anyhow::{Context, Result, ensure};
use tarpan_client::Client;
use tarpan_model::scheduling::Algorithm;

use crate::command::SUCCESS;
use crate::output::{self, Format, Page};
use crate::{StoredData, input};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Read and change the scheduler's settings
    #[command(subcommand)]
    Scheduler(Scheduler),
    /// Back up and restore the servers' state
    #[command(subcommand)]
    Snapshot(crate::snapshot::Command),
    /// See and settle what differs between the servers' state and the nodes
    #[command(subcommand)]
    Recovery(crate::recovery::Command),
    /// Show and rotate the cluster's own certificate authority
    #[command(subcommand)]
    Ca(crate::ca::Command),
    /// List the servers, remove one, or hand the leadership on
    #[command(subcommand)]
    Raft(crate::servers::Raft),
    /// Show the servers' health, and set its limits
    #[command(subcommand)]
    Autopilot(crate::servers::Autopilot),
    Api(Api),
    /// Print what a node has saved about its allocations, as JSON. It needs no agent
    ClientState {
        /// The node's data_dir or state_dir
        folder: std::path::PathBuf,
    },
    Debug(Box<crate::debug::Gather>),
    Metrics(crate::metrics::Metrics),
}

#[derive(clap::Subcommand)]
pub(crate) enum Scheduler {
    /// Show the settings
    GetConfig {
        #[command(flatten)]
        format: Format,
    },
    SetConfig(SetConfig),
}

impl Command {
    pub async fn run(self, client: &Client, stored: StoredData) -> Result<u8> {
        match self {
            Self::Snapshot(command) => command.run(client, stored).await,
            Self::ClientState { folder } => Format::default().print(&(stored.client_state)(&folder)?),
            Self::Debug(command) => Box::pin(command.run(client)).await,
            Self::Metrics(command) => command.run(client).await,
            Self::Recovery(command) => command.run(client).await,
            Self::Ca(command) => command.run(client).await,
            Self::Raft(command) => command.run(client).await,
            Self::Autopilot(command) => command.run(client).await,
            Self::Api(api) => api.run(client).await,
            Self::Scheduler(Scheduler::SetConfig(changes)) => changes.run(client).await,
            Self::Scheduler(Scheduler::GetConfig { format }) if format.is_machine_readable() => {
                format.print_response(client.scheduler_settings().answering()).await
            }
            Self::Scheduler(Scheduler::GetConfig { .. }) => {
                let config = client.scheduler_settings().read().await?.scheduler_config;
                let preemption = &config.preemption_config;
                let fields = [
                    ("Scheduler Algorithm", config.scheduler_algorithm.to_string()),
                    ("Memory Oversubscription", config.memory_oversubscription_enabled.to_string()),
                    ("Reject Job Registration", config.reject_job_registration.to_string()),
                    ("Pause Eval Broker", config.pause_eval_broker.to_string()),
                    ("Preemption System Scheduler", preemption.system_scheduler_enabled.to_string()),
                    ("Preemption Service Scheduler", preemption.service_scheduler_enabled.to_string()),
                    ("Preemption Batch Scheduler", preemption.batch_scheduler_enabled.to_string()),
                    ("Preemption SysBatch Scheduler", preemption.sys_batch_scheduler_enabled.to_string()),
                    ("Modify Index", config.modify_index.to_string()),
                ];
                Page::default().fields(&fields).finish()
            }
        }
    }
}

/// Change some settings, and keep the others
#[derive(clap::Args)]
pub(crate) struct SetConfig {
    /// binpack fills one node before the next; spread keeps them equally full
    #[arg(long, value_name = "binpack|spread")]
    scheduler_algorithm: Option<Algorithm>,
    /// Let new allocations use up to their tasks' memory_max
    #[arg(long)]
    memory_oversubscription: Option<bool>,
    /// Refuse new jobs and changes to jobs
    #[arg(long)]
    reject_job_registration: Option<bool>,
    /// Leave evaluations pending
    #[arg(long)]
    pause_eval_broker: Option<bool>,
    /// Let batch jobs evict allocations of lower priority
    #[arg(long)]
    preempt_batch_scheduler: Option<bool>,
    /// The same for service jobs
    #[arg(long)]
    preempt_service_scheduler: Option<bool>,
    /// The same for sysbatch jobs
    #[arg(long)]
    preempt_sysbatch_scheduler: Option<bool>,
    /// The same for system jobs
    #[arg(long)]
    preempt_system_scheduler: Option<bool>,
    /// Change them only if their modify index is this
    #[arg(long, value_name = "index")]
    check_index: Option<u64>,
}

impl SetConfig {
    async fn run(self, client: &Client) -> Result<u8> {
        let mut config = client.scheduler_settings().read().await?.scheduler_config;
        config.scheduler_algorithm = self.scheduler_algorithm.unwrap_or(config.scheduler_algorithm);
        let preemption = &mut config.preemption_config;
        for (setting, wanted) in [
            (&mut config.memory_oversubscription_enabled, self.memory_oversubscription),
            (&mut config.reject_job_registration, self.reject_job_registration),
            (&mut config.pause_eval_broker, self.pause_eval_broker),
            (&mut preemption.batch_scheduler_enabled, self.preempt_batch_scheduler),
            (&mut preemption.service_scheduler_enabled, self.preempt_service_scheduler),
            (&mut preemption.sys_batch_scheduler_enabled, self.preempt_sysbatch_scheduler),
            (&mut preemption.system_scheduler_enabled, self.preempt_system_scheduler),
        ] {
            *setting = wanted.unwrap_or(*setting);
        }
        let index = self.check_index.unwrap_or(config.modify_index);
        let updated = client.configure_scheduler(&config).param("cas", index).read().await?.updated;
        ensure!(updated, "the settings were not changed, because their modify index is not {index}");
        output::done("Scheduler configuration updated!")
    }
}

/// Call the HTTP API, with the address, token and certificates that other commands use
///
/// Standard input, if it is a pipe or a file, is the request's body. Like curl, it exits with 0 for any answer.
#[derive(clap::Args)]
pub(crate) struct Api {
    /// The method. Without it, POST if there is a body, and otherwise GET
    #[arg(long = "X")]
    method: Option<String>,
    /// Add a header. May be repeated
    #[arg(long = "H", value_name = "name: value")]
    header: Vec<String>,
    /// List only what matches
    #[arg(long, value_name = "expression")]
    filter: Option<String>,
    /// Print a curl command that does the same, and send nothing
    #[arg(long)]
    dryrun: bool,
    /// Print the request and the answer's headers, on standard error
    #[arg(long)]
    verbose: bool,
    /// Such as /v1/jobs?prefix=web
    path: String,
}

impl Api {
    async fn run(self, client: &Client) -> Result<u8> {
        ensure!(self.path.starts_with('/'), "give a path such as /v1/jobs; the agent's address goes in -address");
        let is_redirected = std::fs::metadata("/dev/stdin").is_ok_and(|it| it.is_file() || it.file_type().is_fifo());
        let may_have_body = is_redirected && !matches!(self.method.as_deref(), Some("GET" | "HEAD"));
        let body = if may_have_body { input::bytes("-")? } else { Vec::new() };
        let method = self.method.as_deref().unwrap_or(if body.is_empty() { "GET" } else { "POST" });

        let (path, query) = self.path.split_once('?').unwrap_or((&self.path, ""));
        let mut request = client.request(method, path)?.optional("filter", self.filter);
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            request = request.param(&name, value);
        }
        for header in &self.header {
            let (name, value) = header.split_once(':').with_context(|| format!("write {header:?} as 'Name: value'"))?;
            request = request.header(name.trim(), value.trim());
        }
        if self.dryrun {
            let mut words = vec!["curl -X".to_owned(), output::shell_quoted(method).into()];
            words.extend(self.header.iter().map(|header| format!("-H {}", output::shell_quoted(header))));
            words.push(r#"-H "X-Nomad-Token: ${TARPAN_TOKEN:-$NOMAD_TOKEN}""#.into());
            words.extend((!body.is_empty()).then(|| "--data-binary @-".into()));
            words.push(output::shell_quoted(&request.url()?).into());
            return output::done(&words.join(" "));
        }
        if self.verbose {
            output::print_note(&format!("> {method} {}", request.url()?));
        }
        let mut answer = request.body(body).open().await?;
        if self.verbose {
            output::print_note(&format!("< {}", answer.status()));
            answer.headers().iter().for_each(|(name, value)| output::print_note(&format!("< {name}: {value}")));
        } else if answer.status() >= 400 {
            output::warn(&format!("the answer has status {}", answer.status()));
        }
        while let Some(chunk) = answer.chunk().await? {
            output::raw(&chunk)?;
        }
        Ok(SUCCESS)
    }
}
