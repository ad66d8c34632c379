//! `tarpan up`: runs job files on a throw-away agent, and shows their progress and logs.
//!
//! Invariant: once the agent has started, every way out goes through its stop, which takes the tasks with it.

mod locations;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tarpan_cli::{JobFile, JobOptions, print_line};
use tarpan_client::{Client, Settings, segment};
use tarpan_config::{Config, Flags};
use tarpan_control::AccessMode;
use tarpan_model::id::Namespace;
use tarpan_node::NodeConfig;
use tracing::level_filters::LevelFilter;

use crate::agent::{self, Agent};
use crate::signals::Signals;
use locations::{NodeLocation, locations};

/// Nobody wants to wait half a minute after Ctrl-C.
const MAX_KILL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: JobOptions,
    /// Agent configuration, for host volumes, plugin settings and the like; may be repeated
    #[arg(long, value_name = "PATH")]
    config: Vec<PathBuf>,
    /// The port of the API [default: a free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// The job files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<String>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let mut files = Vec::new();
    for name in &args.files {
        files.push((name.as_str(), args.options.load(name).await?));
    }
    let mut config = agent::configure(&Flags::dev(args.config), LevelFilter::WARN)?;
    ensure!(
        config.throw_away,
        "`up` keeps nothing, so its configuration cannot have a `data_dir`; use `tarpan agent -dev` for that"
    );
    ensure!(
        config.access.mode != AccessMode::Policies && config.tls.is_none(),
        "`up` runs its jobs without policies or a certificate, so `acl` and `tls` must be off; use `tarpan agent -dev` \
         for those"
    );
    (config.http.port, config.rpc.port) = (args.port, 0);
    if let Some(dns) = config.dns.as_mut().filter(|dns| dns.port_is_optional) {
        // Its tasks query DNS at their gateways, and the usual port is left to a long-running agent.
        dns.addresses.clear();
    }
    if let Some(region) =
        files.iter().find_map(|(_, file)| file.json()["Region"].as_str().filter(|name| !["", "global"].contains(name)))
    {
        config.region = region.into();
    }
    let nodes = nodes_for(&config, files.iter().map(|(_, file)| file.json()))?;
    let node_count = nodes.len();

    let mut signals = Signals::listen()?;
    let agent = Agent::start(&mut config, nodes).await?;
    let outcome = tokio::select! {
        // Each arm may be dropped: whatever it has begun ends with the agent.
        outcome = run_jobs(agent.url(), agent::owner_socket::address(&config.data_dir), node_count, &files) => outcome,
        () = agent.failed() => Ok(ExitCode::FAILURE),
        _ = signals.next() => {
            // The terminal may be gone.
            let _ = print_line("==> Stopping");
            Ok(ExitCode::SUCCESS)
        }
    };
    agent.stop().await.and(outcome)
}

/// One node, unless the jobs ask for pools or datacenters that one node cannot be in at once.
fn nodes_for<'a>(config: &Config, jobs: impl Iterator<Item = &'a Value>) -> Result<Vec<NodeConfig>> {
    let usual = &config.client.as_ref().context("the agent is not a client")?.node;
    let locations =
        locations(jobs, NodeLocation { pool: usual.pool.to_string(), datacenter: usual.datacenter.clone() });
    // They share this machine's ports.
    let ports: Vec<u16> = usual.dynamic_ports.clone().collect();
    let shares = ports.chunks_exact((ports.len() / locations.len()).max(1));
    ensure!(
        shares.len() >= locations.len(),
        "the jobs need {} nodes, and there are fewer dynamic ports",
        locations.len()
    );
    let node = |(number, (location, ports)): (usize, (NodeLocation, &[u16]))| NodeConfig {
        name: if number == 0 { usual.name.clone() } else { format!("{}-{}", usual.name, number + 1) },
        pool: location.pool.into(),
        datacenter: location.datacenter,
        state_dir: config.data_dir.join(format!("client{number}")),
        alloc_dir: config.data_dir.join(format!("alloc{number}")),
        dynamic_ports: ports[0]..=ports[ports.len() - 1],
        max_kill_timeout: usual.max_kill_timeout.min(MAX_KILL_TIMEOUT),
        ..usual.clone()
    };
    Ok(locations.into_iter().zip(shares).enumerate().map(node).collect())
}

/// Ends once every job has, which a service does only if somebody stops it.
async fn run_jobs(url: &str, socket: String, node_count: usize, files: &[(&str, JobFile)]) -> Result<ExitCode> {
    print_line(&format!(
        "==> A throw-away agent is running; Ctrl-C ends it. For other commands: export TARPAN_ADDR={url}"
    ))?;
    let client = Client::new(Settings { address: socket, ..Settings::default() })?;
    // A node creates its pool as it registers.
    let mut nodes = client.get("/v1/nodes").answering::<Vec<Value>>().watch();
    while nodes.next().await?.len() < node_count {}

    let mut submitted = Vec::new();
    for (name, file) in files {
        let namespace = file.key().namespace;
        let submit = async {
            if namespace != Namespace::DEFAULT {
                client
                    .put(format!("/v1/namespace/{}", segment(&namespace)))
                    .json(&json!({ "Name": namespace }))
                    .send()
                    .await?;
            }
            tarpan_cli::submit(&client, file).await
        };
        submitted.push(submit.await.with_context(|| format!("cannot run {name}"))?);
    }

    let progress = async {
        try_join_all(submitted.iter().map(|job| job.follow(&client))).await?;
        std::future::pending().await
    };
    let keys: Vec<_> = files.iter().map(|(_, file)| file.key()).collect();
    let logs = try_join_all(keys.iter().map(|key| tarpan_cli::follow_logs(&client, key)));
    let succeeded = tokio::select! {
        // Both only print.
        outcome = logs => outcome,
        outcome = progress => outcome,
    }?;
    let all = succeeded.iter().all(|&succeeded| succeeded);
    print_line(if all { "==> Every job has finished" } else { "==> Every job has ended, and not all have succeeded" })?;
    Ok(if all { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
