//! Follows a change from its evaluation to its end, and gives the matching exit code.
//!
//! Invariant: it waits only in blocking queries, so a change is printed as soon as the servers have it.

mod batch;
mod deployment;
mod evaluation;
mod events;
mod live;
mod logs;

use anyhow::Result;
pub(crate) use batch::follow as follow_batch;
pub use batch::follow_logs;
pub(crate) use deployment::{follow as follow_deployment, follow_rollback};
pub(crate) use evaluation::explain_failure;
use tarpan_client::Client;
use tarpan_model::id::EvalId;
use tarpan_model::time::Timestamp;

use crate::command::SUCCESS;
use crate::output::{self, Page, Tone};

pub(crate) const FAILED: u8 = 1;
/// Some allocations found no node.
const UNPLACED: u8 = 2;

/// How far a change is followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Until {
    Scheduled,
    /// To the end of its deployment, if it has one.
    Deployed,
    /// To the end of a batch job's tasks.
    Finished,
}

#[derive(Clone, Copy, Default, clap::Args)]
pub(crate) struct MonitorOptions {
    /// Print the evaluation's ID and return, without following it
    #[arg(long)]
    pub detach: bool,
    /// Print whole IDs
    #[arg(long)]
    pub verbose: bool,
}

impl MonitorOptions {
    pub async fn follow(self, client: &Client, eval: Option<EvalId>, until: Until) -> Result<u8> {
        match eval {
            None => Ok(SUCCESS),
            Some(eval) if self.detach => output::done(&format!("Evaluation ID: {eval}")),
            Some(eval) => follow(client, eval, until, ProgressStyle::new(self.verbose)).await,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct ProgressStyle {
    pub verbose: bool,
    /// Progress is redrawn in place.
    pub live: bool,
    /// Failures of a deployment's tasks are printed.
    pub events: bool,
}

impl ProgressStyle {
    pub fn new(verbose: bool) -> Self {
        Self { verbose, live: output::is_ansi_terminal(&std::io::stdout()), events: true }
    }

    fn id(self, id: &dyn std::fmt::Display) -> String {
        format!("{:?}", output::id(id, self.verbose))
    }
}

pub(crate) async fn follow(client: &Client, eval: EvalId, until: Until, style: ProgressStyle) -> Result<u8> {
    let eval = evaluation::follow(client, eval, style).await?;
    let code = evaluation::exit_code(&eval);
    match (until, eval.deployment_id) {
        _ if code == FAILED => Ok(code),
        (Until::Deployed, Some(id)) => deployment::follow(client, id, style).await,
        // Without a blocked evaluation, nothing will ever place the rest.
        (Until::Finished, _) if code == SUCCESS || eval.blocked_eval.is_some() || !eval.status.is_terminal() => {
            batch::follow(client, &eval.job_id, style).await
        }
        _ => Ok(code),
    }
}

/// Lines that say when they were printed.
impl Page {
    pub(crate) fn milestone(&mut self, tone: Tone, text: &str) -> &mut Self {
        self.toned(tone, format!("==> {}: {text}", output::time(Timestamp::now())))
    }

    pub(crate) fn step(&mut self, tone: Tone, text: &str) -> &mut Self {
        self.toned(tone, format!("    {}: {text}", output::time(Timestamp::now())))
    }
}
