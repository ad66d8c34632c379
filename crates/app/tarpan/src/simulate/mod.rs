//! `tarpan simulate-nodes`: a fleet that speaks the real link protocol and starts nothing.

mod node;
mod reports;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;
use rustix::process::{Resource, getrlimit};
use tarpan_client::{Client, TlsSettings};
use tarpan_kit::{Backoff, CancellationToken, Supervisor};
use tarpan_link::Dialer;
use tarpan_model::resources::Amount;
use tarpan_tls::{Connector, Credentials};
use tarpan_wire::acl::JoinRequest;
use tarpan_wire::agent::LinkInfo;
use tokio::sync::{Semaphore, watch};

use crate::signals::Signals;
use node::{Fleet, Node, Refused};

/// Well below a listener's backlog, past which the kernel drops connections and they wait a second to try again.
const JOINING_AT_ONCE: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    general: tarpan_cli::GeneralOptions,
    /// How many nodes
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..=60_000))]
    count: u32,
    /// Each node's CPU
    #[arg(long, value_name = "MHZ", default_value_t = 16_000, value_parser = value_parser!(u64).range(1..))]
    cpu: u64,
    /// Each node's memory
    #[arg(long, value_name = "MB", default_value_t = 32_768, value_parser = value_parser!(u64).range(1..))]
    memory: u64,
    /// Each node's disk
    #[arg(long, value_name = "MB", default_value_t = 1_000_000)]
    disk: u64,
    /// The nodes' datacenter
    #[arg(long, value_name = "NAME", default_value = "dc1")]
    dc: String,
    /// The nodes' pool
    #[arg(long, value_name = "NAME", default_value = "default")]
    node_pool: String,
}

pub async fn run(args: Args) -> Result<()> {
    let mut signals = Signals::listen()?;
    check_open_files(args.count)?;
    let settings = args.general.settings()?;
    let client = Client::new(settings.clone())?;
    let asked = JoinRequest { node_pool: args.node_pool.as_str().into(), ..JoinRequest::default() };
    let join_token = match client.join_token(&asked).read().await {
        // Access control is off.
        Err(error) if error.status() == Some(400) => None,
        token => Some(token?.jwt),
    };
    let link: LinkInfo = client.get("/v1/agent/link").answering().read().await?;
    let dialer = Dialer::remote(link.address, link.needs_certificate.then(|| connector(&settings.tls)).transpose()?);
    drop(dialer.dial().await.with_context(|| format!("cannot reach the server's link at {dialer}"))?);

    let fleet = Arc::new(Fleet {
        dialer,
        join_token,
        joining: Semaphore::new(JOINING_AT_ONCE),
        connected: watch::Sender::new(0),
    });
    let supervisor = Supervisor::builder("simulated nodes")
        .backoff(Backoff::new(Duration::from_millis(200), Duration::from_secs(5)).with_jitter(0.5))
        .fatal(|_, error| error.downcast_ref::<Refused>().map(|_| 0))
        .build();
    let size = Amount { cpu: args.cpu, memory_mb: args.memory, disk_mb: args.disk };
    let mut rng = fastrand::Rng::new();
    for number in 0..args.count {
        let info = reports::info(number, size, &args.dc, &args.node_pool, &mut rng);
        let node = Arc::new(Node::new(info, fleet.clone(), &mut rng));
        supervisor.start(number, move |cancel| node.clone().run(cancel))?;
    }

    tokio::select! {
        // Each arm may be dropped: the process then ends, and its connections with it.
        ended = supervisor.run(CancellationToken::new()) => Ok(ended?),
        printed = print_connection_changes(&fleet, args.count) => printed,
        _ = signals.next() => Ok(()),
    }
}

/// For a link with the operator's own CA. All nodes show the same certificate.
fn connector(tls: &TlsSettings) -> Result<Connector> {
    let (Some(authority), Some(certificate), Some(key)) = (&tls.ca_cert, &tls.client_cert, &tls.client_key) else {
        bail!(
            "the link takes only certificates of its `tls.ca_file`; give a node's with -ca-cert, -client-cert and \
             -client-key"
        );
    };
    Ok(Connector::new(&Credentials::load(Some(authority), certificate, key)?, None)?)
}

fn check_open_files(count: u32) -> Result<()> {
    tarpan_host::raise_open_file_limit();
    let (needed, limit) = (u64::from(count) + 32, getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX));
    ensure!(
        needed <= limit,
        "{count} nodes need {needed} open files and the limit is {limit}; raise `ulimit -Hn`, or run several smaller \
         fleets"
    );
    Ok(())
}

async fn print_connection_changes(fleet: &Fleet, count: u32) -> Result<()> {
    let mut connected = fleet.connected.subscribe();
    loop {
        connected.wait_for(|&now| now == count).await?;
        tarpan_cli::print_line(&format!("{count} simulated nodes are connected to {}", fleet.dialer))?;
        connected.wait_for(|&now| now < count).await?;
        tarpan_cli::print_line("One or more nodes have lost their connection, and are dialling again")?;
    }
}
