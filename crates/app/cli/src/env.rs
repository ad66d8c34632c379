//! `env`: environments, from their creation to the end of their teardown.

use std::time::Duration;

use anyhow::{Result, ensure};
use tarpan_client::Client;
use tarpan_model::environment::Life;
use tarpan_model::time::Nanos;
use tarpan_wire::Span;
use tarpan_wire::environment::{Amounts, Environment, EnvironmentRequest};

use crate::input;
use crate::output::{self, Format, Page, Table, Tone};

/// The pause between blocking queries, since any write in the cluster may wake one for an environment.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub(crate) struct EnvironmentArgs {
    /// Destroy it after so long, counted from now, such as 2h; 0 for never
    #[arg(long, value_name = "duration")]
    ttl: Option<Nanos>,
    /// The CPU that its allocations may hold together; 0 for no limit
    #[arg(long, value_name = "MHz")]
    cpu: Option<u64>,
    /// The memory that they may hold together; 0 for no limit
    #[arg(long, value_name = "MB")]
    memory: Option<u64>,
    /// How many allocations it may have; 0 for no limit
    #[arg(long, value_name = "count")]
    allocs: Option<u64>,
    /// How much state the servers store for it; 0 for their default
    #[arg(long, value_name = "MB")]
    max_state: Option<u64>,
    #[arg(long, value_name = "text")]
    description: Option<String>,
    name: String,
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create an environment
    Create(EnvironmentArgs),
    /// Change an environment's TTL, quota or description
    Update(EnvironmentArgs),
    /// List the environments
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Show an environment with its quota and its workers
    Status {
        #[command(flatten)]
        format: Format,
        name: String,
    },
    /// Stop an environment's work, and keep its jobs and variables
    Suspend { name: String },
    /// Start the work of a suspended environment again
    Resume { name: String },
    /// Stop an environment's jobs, and delete it with all that is in it
    Destroy {
        /// Finish even if a node or a registry is out of reach, and list what is left behind
        #[arg(long)]
        force: bool,
        /// Do not ask first
        #[arg(long)]
        yes: bool,
        /// Do not wait for the end
        #[arg(long)]
        detach: bool,
        name: String,
    },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let suspension = |name: String, suspended| EnvironmentRequest {
            name: name.into(),
            suspended: Some(suspended),
            ..Default::default()
        };
        match self {
            Self::Create(changes) => write(client, changes.into(), false, "Created").await,
            Self::Update(changes) => {
                let changes = EnvironmentRequest::from(changes);
                let nothing = EnvironmentRequest { name: changes.name.clone(), ..Default::default() };
                ensure!(
                    changes != nothing,
                    "say what to change, with -ttl, -cpu, -memory, -allocs, -max-state or -description"
                );
                write(client, changes, true, "Updated").await
            }
            Self::Suspend { name } => write(client, suspension(name, true), true, "Suspended").await,
            Self::Resume { name } => write(client, suspension(name, false), true, "Resumed").await,
            Self::List { format } if format.is_machine_readable() => {
                format.print_response(client.environments().answering()).await
            }
            Self::List { .. } => Page::default().table(&table(&client.environments().read().await?)).finish(),
            Self::Status { format, name } if format.is_machine_readable() => {
                format.print_response(client.environment(&name).answering()).await
            }
            Self::Status { name, .. } => status(&client.environment(&name).read().await?).finish(),
            Self::Destroy { force, yes, detach, name } => {
                if !yes {
                    let running =
                        output::counted(client.environment(&name).read().await?.usage.allocs as usize, "allocation");
                    let question =
                        format!("Destroy environment {name:?}, with {running} and all its jobs and variables?");
                    ensure!(input::confirm(&question)?, "nothing was destroyed");
                }
                let dying = client.destroy_environment(&name).param("force", force).read().await?;
                output::print_line(&format!("==> Destroying environment {name:?}"))?;
                if detach { Ok(crate::command::SUCCESS) } else { follow_teardown(client, dying).await }
            }
        }
    }
}

impl From<EnvironmentArgs> for EnvironmentRequest {
    fn from(EnvironmentArgs { ttl, cpu, memory, allocs, max_state, description, name }: EnvironmentArgs) -> Self {
        let quota = Amounts { cpu, memory_mb: memory, allocs };
        Self { name: name.into(), description, ttl: ttl.map(Span), quota, max_state_mb: max_state, ..Self::default() }
    }
}

async fn write(client: &Client, changes: EnvironmentRequest, exists: bool, verb: &str) -> Result<u8> {
    let environment = client.put_environment(&changes).param("exists", exists).read().await?;
    let end = environment.expires_at.map(|time| format!("; it is destroyed at {}", output::time(time.0)));
    output::done(&format!("{verb} environment {:?}{}", environment.name, end.unwrap_or_default()))
}

async fn follow_teardown(client: &Client, mut last: Environment) -> Result<u8> {
    let (mut watch, mut printed) = (client.environment(&last.name).watch(), String::new());
    loop {
        if last.progress != printed {
            printed.clone_from(&last.progress);
            output::print_line(&format!("    {printed}"))?;
        }
        match watch.next().await {
            Err(error) if error.is_not_found() => break,
            // A new environment has the same name.
            Ok(now) if now.create_index != last.create_index => break,
            now => last = now?,
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    left_behind(Page::default().line(format!("==> Environment {:?} is gone", last.name)), &last).finish()
}

fn left_behind<'a>(page: &'a mut Page, environment: &Environment) -> &'a mut Page {
    if !environment.left_behind.is_empty() {
        page.heading("Left Behind");
    }
    environment.left_behind.iter().fold(page, |page, what| page.toned(Tone::Warning, what))
}

fn life(environment: &Environment) -> &'static str {
    if environment.suspended && environment.life == Life::Alive { "suspended" } else { environment.life.as_str() }
}

fn usage_and_limits(Environment { usage, quota, .. }: &Environment) -> [(u64, u64); 3] {
    [(usage.cpu, quota.cpu), (usage.memory_mb, quota.memory_mb), (usage.allocs, quota.allocs)]
}

fn table(environments: &[Environment]) -> Table {
    let mut table = Table::new(&["Name", "Status", "CPU", "Memory", "Allocs", "Expires"]);
    for environment in environments {
        let [cpu, memory, allocs] = usage_and_limits(environment)
            .map(|(used, limit)| if limit == 0 { used.to_string() } else { format!("{used}/{limit}") });
        let expires = environment.expires_at.map_or("never".into(), |time| output::when(time.0, false));
        table.row(&[&environment.name, &life(environment), &cpu, &memory, &allocs, &expires]);
    }
    table
}

fn status(environment: &Environment) -> Page {
    let mut fields = vec![
        ("Name", environment.name.to_string()),
        ("Description", environment.description.clone()),
        ("Life", environment.life.to_string()),
        ("Suspended", environment.suspended.to_string()),
        ("TTL", if environment.ttl.is_zero() { String::new() } else { environment.ttl.to_string() }),
        ("Expires", environment.expires_at.map_or("never".into(), |time| output::time(time.0))),
    ];
    fields.extend((!environment.progress.is_empty()).then(|| ("Teardown", environment.progress.clone())));
    let mut quota = Table::new(&["Resource", "Used", "Limit"]);
    let state = (environment.state.bytes.div_ceil(1 << 20), environment.state.limit_bytes.div_ceil(1 << 20));
    let names = ["CPU (MHz)", "Memory (MB)", "Allocations", "State (MB)"];
    for (name, (used, limit)) in names.into_iter().zip(usage_and_limits(environment).into_iter().chain([state])) {
        quota.row(&[&name, &used, &if limit == 0 { String::new() } else { limit.to_string() }]);
    }
    let mut workers = Table::new(&["Name", "State", "Restarts", "Last Error"]);
    for worker in &environment.workers {
        workers.row(&[&worker.name, &worker.state, &worker.restarts, &worker.last_error]);
    }
    let mut page = Page::default();
    page.fields(&fields).heading("Quota").table(&quota).heading("Workers").table_or(&workers, "No workers are running");
    left_behind(&mut page, environment);
    page
}
