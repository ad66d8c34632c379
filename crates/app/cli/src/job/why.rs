//! `job why`: the servers' explanation of what a job waits for.

use anyhow::Result;
use tarpan_client::Client;

use crate::lookup;
use crate::output::{self, Format, Page, Tone};

const MAX_SHOWN_ALLOCS: usize = 5;

/// Say why a job is not running or not deployed, and what would fix it
#[derive(clap::Args)]
pub(crate) struct Why {
    #[command(flatten)]
    format: Format,
    /// A job's ID, or the start of it
    job: String,
}

impl Why {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let (client, job) = lookup::job(client, &self.job).await?;
        if self.format.is_machine_readable() {
            return self.format.print_response(client.why(&job.id).answering()).await;
        }
        let why = client.why(&job.id).read().await?;
        let mut page = Page::default();
        page.toned(if why.settled { Tone::Good } else { Tone::Bold }, &why.summary);
        for finding in &why.findings {
            page.gap().toned(Tone::Warning, format!("* {}", finding.message));
            if !finding.remedy.is_empty() {
                page.line(format!("  {}", finding.remedy));
            }
            if !finding.allocations.is_empty() {
                let shown = output::listed(finding.allocations.iter().take(MAX_SHOWN_ALLOCS).map(|id| id.short()));
                page.line(match finding.allocations.len().saturating_sub(MAX_SHOWN_ALLOCS) {
                    0 => format!("  Allocations: {shown}"),
                    more => format!("  Allocations: {shown} and {more} more"),
                });
            }
        }
        page.finish()
    }
}
