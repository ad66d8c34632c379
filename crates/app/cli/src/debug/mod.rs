//! `operator debug`: gathers the cluster's state and its agents' logs for a while, into one archive.
//!
//! Invariant: a bundle has no job definition, variable or token. What cannot be read is named in its place, and stops
//! nothing else.

mod bundle;
mod capture;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use tarpan_client::Client;
use tarpan_model::time::{Nanos, Timestamp};
use tarpan_wire::node::NodeStub;
use tokio::time::{Instant, sleep_until};

use self::bundle::Bundle;
use self::capture::Capture;
use crate::lookup::{self, IdPrefix};
use crate::monitor::PACKAGED_UNIT;
use crate::output::{self, Page};

/// Read once, each under its file's name.
const CLUSTER: [(&str, &str); 7] = [
    ("agent-self", "/v1/agent/self"),
    ("agent-health", "/v1/agent/health"),
    ("leader", "/v1/status/leader"),
    ("members", "/v1/agent/members"),
    ("namespaces", "/v1/namespaces"),
    ("nodes", "/v1/nodes"),
    ("regions", "/v1/regions"),
];
/// Read at each interval. The items of these lists are summaries, without a job's definition.
const STATE: [(&str, &str); 7] = [
    ("allocations", "/v1/allocations"),
    ("deployments", "/v1/deployments"),
    ("evaluations", "/v1/evaluations"),
    ("jobs", "/v1/jobs"),
    ("metrics", "/v1/metrics"),
    ("nodes", "/v1/nodes"),
    ("operator-scheduler", "/v1/operator/scheduler/configuration"),
];

/// Gather the cluster's state and its agents' logs into an archive
///
/// It has no job definitions, variables or tokens, and no values of the agents' environments. Ctrl-C ends the
/// gathering early, and keeps what there is.
#[derive(clap::Args)]
pub(crate) struct Gather {
    /// For how long to gather
    #[arg(long, value_name = "duration", default_value = "5m")]
    duration: Nanos,
    /// How often to read the state. Default: 30s, or -duration if that is shorter
    #[arg(long, value_name = "duration")]
    interval: Option<Nanos>,
    /// The level of the logs
    #[arg(long, value_name = "level", default_value = "trace", ignore_case = true)]
    #[arg(value_parser = ["trace", "debug", "info", "warn", "error"])]
    log_level: String,
    /// Name the source file and line of each entry
    #[arg(long, default_value_t = true)]
    log_include_location: bool,
    /// Also take this much of the earlier logs, from journald's unit tarpan
    #[arg(long, value_name = "duration")]
    log_lookback: Option<Nanos>,
    /// Record events, without their payloads: all, none, or topics such as Job:web,Node
    #[arg(long, value_name = "topics", value_delimiter = ',', default_value = "none")]
    event_topic: Vec<String>,
    /// Begin the events at this index
    #[arg(long, value_name = "index")]
    event_index: Option<u64>,
    /// The nodes whose logs to take: all, or IDs or the starts of them
    #[arg(long, value_name = "node,...", value_delimiter = ',', default_value = "all")]
    node_id: Vec<String>,
    /// Only nodes of this class
    #[arg(long, value_name = "class")]
    node_class: Option<String>,
    /// At most this many nodes. 0 for no limit
    #[arg(long, value_name = "count", default_value_t = 10)]
    max_nodes: usize,
    /// The servers whose logs to take: all, leader, or names
    #[arg(long, value_name = "name,...", value_delimiter = ',', default_value = "all")]
    server_id: Vec<String>,
    /// Let any server answer from what it has, which works without a leader
    #[arg(long)]
    stale: bool,
    /// Leave the files in a new folder below this one, and make no archive
    #[arg(long, value_name = "folder")]
    output: Option<PathBuf>,
    /// Name each file as it is written
    #[arg(long)]
    verbose: bool,
}

impl Gather {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let interval = self.interval.unwrap_or(self.duration.min(Nanos::seconds(30)));
        ensure!(
            Nanos::ZERO < interval && interval <= self.duration,
            "-interval must be positive, and at most -duration"
        );
        let client = &lookup::across_namespaces(client);
        let (servers, nodes) = (self.servers(client).await?, self.nodes(client).await?);
        let name = format!("tarpan-debug-{}", Timestamp::now().to_jiff().strftime("%Y-%m-%d-%H%M%SZ"));
        let bundle = Bundle::create(self.output.clone().unwrap_or_default().join(name), self.verbose)?;
        let fields = [
            ("Servers", output::listed(&servers)),
            ("Clients", output::listed(&nodes)),
            ("Interval", interval.to_string()),
            ("Duration", self.duration.to_string()),
        ];
        Page::default().fields(&fields).gap().line("Capturing cluster data...").show()?;

        let capture = Capture { bundle: &bundle, stale: self.stale, until: Instant::now() + self.duration.to_std() };
        let agents = servers.iter().map(|name| ("server", "server_id", name));
        let agents = agents.chain(nodes.iter().map(|id| ("client", "node_id", id)));
        let agents = agents.map(|(folder, parameter, name)| self.of_agent(client, &capture, folder, parameter, name));
        let everything = async {
            let (agents, events, state) =
                tokio::join!(join_all(agents), self.events(client, &capture), state(client, &capture, interval));
            agents.into_iter().chain([events, state]).collect::<Result<()>>()
        };
        // Dropping the captures leaves their files as far as they have come.
        tokio::select! {
            gathered = everything => gathered?,
            _ = tokio::signal::ctrl_c() => output::print_note("Interrupted; keeping what there is"),
        }
        match self.output {
            Some(_) => output::done(&format!("Created debug directory: {}", bundle.finish()?.display())),
            None => output::done(&format!("Created debug archive: {}", bundle.into_archive()?.display())),
        }
    }

    async fn servers(&self, client: &Client) -> Result<Vec<String>> {
        let members = client.members().read().await.context("cannot list the servers")?;
        let known = members.members.iter().map(|member| &member.name);
        let mut chosen = Vec::new();
        for wanted in self.server_id.iter().filter(|name| !name.is_empty()) {
            let whole = format!("{wanted}.{}", members.server_region);
            match wanted.as_str() {
                "all" => chosen.extend(known.clone().cloned()),
                "leader" => chosen.push(wanted.clone()),
                _ => {
                    let found = known.clone().find(|name| *name == wanted || **name == whole);
                    chosen.push(found.with_context(|| format!("there is no server {wanted:?}"))?.clone());
                }
            }
        }
        chosen.sort();
        chosen.dedup();
        Ok(chosen)
    }

    async fn nodes(&self, client: &Client) -> Result<Vec<String>> {
        let takes_all = self.node_id.iter().any(|id| id == "all");
        let mut nodes = match client.nodes().optional("stale", self.stale.then_some(true)).read().await {
            // Without a leader, the servers' logs matter all the more.
            Err(error) if takes_all && error.is_transient() => {
                output::warn(&format!("no nodes are included: {error}"));
                Vec::new()
            }
            nodes => nodes.context("cannot list the nodes")?,
        };
        nodes.retain(|node| self.node_class.as_ref().is_none_or(|class| node.node_class == *class));
        if !takes_all {
            let mut prefixes = Vec::new();
            for text in self.node_id.iter().filter(|text| !text.is_empty()) {
                let prefix = IdPrefix::new("node", text)?;
                ensure!(nodes.iter().any(|node| prefix.starts(&node.id)), "No node(s) with prefix {text:?} found");
                prefixes.push(prefix);
            }
            nodes.retain(|node| prefixes.iter().any(|prefix| prefix.starts(&node.id)));
        }
        if self.max_nodes != 0 && nodes.len() > self.max_nodes {
            output::warn(&format!("only {} of {} nodes are included; see -max-nodes", self.max_nodes, nodes.len()));
            nodes.truncate(self.max_nodes);
        }
        Ok(nodes.iter().map(|node: &NodeStub| node.id.to_string()).collect())
    }

    /// `parameter` names the agent in a request.
    async fn of_agent(
        &self,
        client: &Client,
        capture: &Capture<'_>,
        folder: &str,
        parameter: &str,
        name: &str,
    ) -> Result<()> {
        let folder = format!("{folder}/{}", name.replace(['/', '\0'], "_").trim_start_matches('.'));
        let monitor = client.monitor().param(parameter, name).param("log_level", &self.log_level);
        let monitor = monitor.param("log_include_location", self.log_include_location);
        let earlier = async {
            let Some(since) = self.log_lookback else { return Ok(()) };
            let export = client.export_log().param(parameter, name).param("service_name", PACKAGED_UNIT);
            capture.log(format!("{folder}/monitor_export.log"), export.param("logs_since", since)).await
        };
        let host =
            capture.answer(format!("{folder}/agent-host.json"), client.get("/v1/agent/host").param(parameter, name));
        tokio::try_join!(capture.log(format!("{folder}/monitor.log"), monitor), earlier, host).map(drop)
    }

    async fn events(&self, client: &Client, capture: &Capture<'_>) -> Result<()> {
        let topics: Vec<_> = self.event_topic.iter().filter(|topic| !matches!(topic.as_str(), "" | "none")).collect();
        if topics.is_empty() {
            return Ok(());
        }
        let mut request = client.get("/v1/event/stream").optional("index", self.event_index);
        for topic in topics {
            request = request.param("topic", if topic == "all" { "*:*" } else { topic });
        }
        capture.events("cluster/eventstream.json".into(), request).await
    }
}

async fn state(client: &Client, capture: &Capture<'_>, interval: Nanos) -> Result<()> {
    let mut next = Instant::now();
    let read =
        |folder: &str, (name, path): (&str, &str)| capture.answer(format!("{folder}/{name}.json"), client.get(path));
    join_all(CLUSTER.map(|file| read("cluster", file))).await.into_iter().collect::<Result<()>>()?;
    for round in 0.. {
        let folder = format!("interval/{round:04}");
        join_all(STATE.map(|file| read(&folder, file))).await.into_iter().collect::<Result<()>>()?;
        next = (next + interval.to_std()).max(Instant::now());
        if next >= capture.until {
            break;
        }
        sleep_until(next).await;
    }
    Ok(())
}
