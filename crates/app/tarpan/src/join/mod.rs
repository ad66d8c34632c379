//! `tarpan node join`: makes this machine a node or a further server of a cluster, and starts its agent.
//!
//! Invariant: nothing is sent or written before a server has proved to have the CA of the fingerprint, and the
//! configuration changes only once the cluster has accepted the machine.

mod config;
mod start;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tarpan_cli::{Join, print_line};
use tarpan_link::enrol::{EnrolAnswer, EnrolRequest};
use tarpan_node::NodeConfig;
use tarpan_tls::cluster::{ServerTrust, is_untrusted, speaks_no_tls};
use tarpan_tls::{Connector, Socket, dial};
use tokio::time::timeout;

use crate::agent::DataDir;
use crate::cluster_tls::{NodeTls, ask};
use config::ConfigDraft;

const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const NO_ANSWER: &str = "the server did not answer in time";

pub async fn run(join: Join) -> Result<()> {
    let connector = ServerTrust::Fingerprint(join.fingerprint).connector()?;
    let (address, socket) = find_server(&join.servers, &connector).await?;
    let (draft, config) = if join.server {
        let own_address = tarpan_tls::tcp(&socket).local_addr()?.ip();
        let question = EnrolRequest::Server { token: join.join_token.clone() };
        let kit = match timeout(ANSWER_TIMEOUT, ask(socket, &connector, &question)).await.context(NO_ANSWER)?? {
            EnrolAnswer::Admitted(kit) => kit,
            EnrolAnswer::Refused { reason } | EnrolAnswer::Unavailable { reason } => {
                bail!("the server refused: {reason}")
            }
            EnrolAnswer::Certified(_) | EnrolAnswer::Elsewhere { .. } => bail!("the server gave an answer for a node"),
        };
        let draft = ConfigDraft::for_server(&join, &kit, own_address)?;
        let config = draft.load()?;
        (draft, config)
    } else {
        drop(socket);
        let draft = ConfigDraft::for_node(&join)?;
        let config = draft.load()?;
        ensure!(
            config.server.is_none(),
            "a file in {:?} makes this agent a server; remove its `server` block, or join with the line of \
             `tarpan node join-command -server`",
            join.config_dir
        );
        let node = &config.client.as_ref().context("the configuration has no client")?.node;
        DataDir::create(&config.data_dir, false)?;
        let tls =
            NodeTls::open(&NodeConfig { join_token: Some(join.join_token.clone()), ..node.clone() }, &config.data_dir)?;
        timeout(ANSWER_TIMEOUT, tls.join(address, join.fingerprint)).await.context(NO_ANSWER)??;
        (draft, config)
    };
    let written = draft.commit()?;
    print_line(&format!("The cluster has taken {:?}. Its configuration is in {}", config.name, written.display()))?;
    start::agent(&join, &config.data_dir)
}

/// The first server that answers and has the CA.
async fn find_server<'a>(servers: &'a [String], connector: &Connector) -> Result<(&'a str, Socket)> {
    let mut failures = Vec::new();
    for address in servers {
        let problem = match timeout(DIAL_TIMEOUT, dial(address, Some(connector))).await {
            Ok(Ok(socket)) => return Ok((address, socket)),
            Ok(Err(error)) if is_untrusted(&error) => {
                "it does not match the fingerprint, so it was told nothing".into()
            }
            Ok(Err(error)) if speaks_no_tls(&error) => "it does not speak TLS, so it was told nothing".into(),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it does not answer; check the firewall between the machines".to_owned(),
        };
        failures.push(format!("{address}: {problem}"));
    }
    Err(anyhow!("found no server of the cluster ({})", failures.join("; ")))
}
