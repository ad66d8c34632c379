//! `job history`, `job revert` and `job tag`: the versions of a job.

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;
use tarpan_client::Client;
use tarpan_wire::job::{RevertRequest, TagRequest, Versions};

use super::diff;
use super::run::warn_and_take_eval;
use crate::lookup;
use crate::output::{self, Format, Page, Tone};
use crate::progress::{MonitorOptions, Until};

/// Show the versions of a job
#[derive(clap::Args)]
pub(crate) struct History {
    /// Show how each version differs from the one before
    #[arg(long = "p")]
    diffs: bool,
    /// With -p, compare each with the version that has this tag
    #[arg(long, value_name = "tag", requires = "diffs", conflicts_with = "diff_version")]
    diff_tag: Option<String>,
    /// With -p, compare each with this version
    #[arg(long, value_name = "number", requires = "diffs")]
    diff_version: Option<u64>,
    /// Show each version's whole definition
    #[arg(long)]
    full: bool,
    /// Show only this version
    #[arg(long, value_name = "number")]
    version: Option<u64>,
    #[command(flatten)]
    format: Format,
    job: String,
}

impl History {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let (client, job) = lookup::job(client, &self.job).await?;
        let request =
            client.job_versions(&job.id).param("diffs", self.diffs).optional("diff_tag", self.diff_tag.as_ref());
        let reply = request.optional("diff_version", self.diff_version).send().await?;
        let (history, whole): (Versions, Value) = (reply.json()?, reply.json()?);
        let shown = history.versions.iter().enumerate();
        let shown: Vec<_> = shown.filter(|(_, job)| self.version.is_none_or(|wanted| job.version == wanted)).collect();
        ensure!(!shown.is_empty(), "job {:?} has no version {}", job.id, self.version.unwrap_or_default());
        if self.format.is_machine_readable() {
            let only = shown.first().filter(|_| self.version.is_some());
            return self.format.print(only.map_or(&whole["Versions"], |(place, _)| &whole["Versions"][place]));
        }

        let mut page = Page::default();
        for (place, version) in shown {
            let mut fields = vec![
                ("Version", version.version.to_string()),
                ("Stable", version.state.stable.to_string()),
                ("Submit Date", output::time(version.submit_time)),
            ];
            if let Some(tag) = &version.state.version_tag {
                fields.extend([("Tag Name", tag.name.clone()), ("Tag Description", tag.description.clone())]);
            }
            page.gap().fields(&fields);
            if let Some(changes) = history.diffs.as_ref().and_then(|diffs| diffs.get(place)) {
                page.line("Diff        =").indented("", &diff::page(changes, false));
            }
            if self.full {
                page.line("Full        =")
                    .paragraph(Tone::Plain, &output::json_text(&whole["Versions"][place], "    ")?);
            }
        }
        page.finish()
    }
}

/// Run an earlier version of a job again
#[derive(clap::Args)]
pub(crate) struct Revert {
    #[command(flatten)]
    monitoring: MonitorOptions,
    job: String,
    /// The version's number, or its tag
    version: String,
}

impl Revert {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let (client, job) = lookup::job(client, &self.job).await?;
        let job_version = match self.version.parse() {
            Ok(number) => number,
            Err(_) => {
                let mut versions = client.job_versions(&job.id).read().await?.versions.into_iter();
                let tagged =
                    versions.find(|it| it.state.version_tag.as_ref().is_some_and(|tag| tag.name == self.version));
                tagged.ok_or_else(|| anyhow!("job {:?} has no version tagged {:?}", job.id, self.version))?.version
            }
        };
        let request = RevertRequest { job_id: job.id.clone(), job_version, ..RevertRequest::default() };
        let eval = warn_and_take_eval(client.revert_job(&request).read().await?);
        self.monitoring.follow(&client, eval, Until::Deployed).await
    }
}

#[derive(clap::Subcommand)]
pub(crate) enum Tag {
    /// Give a version a name
    Apply {
        #[arg(long)]
        name: String,
        #[arg(long, value_name = "text")]
        description: Option<String>,
        /// The version, if not the current one
        #[arg(long, value_name = "number")]
        version: Option<u64>,
        job: String,
    },
    /// Take a version's name away
    Unset {
        #[arg(long)]
        name: String,
        job: String,
    },
}

impl Tag {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let (Self::Apply { job, .. } | Self::Unset { job, .. }) = &self;
        let (client, job) = lookup::job(client, job).await?;
        match self {
            Self::Apply { name, description, version, .. } => {
                let version = version.unwrap_or(job.version);
                let request = TagRequest { version: Some(version), description: description.unwrap_or_default() };
                client.tag_version(&job.id, &name, &request).send().await?;
                output::done(&format!("Job version {version} tagged with name {name:?}"))
            }
            Self::Unset { name, .. } => {
                client.untag_version(&job.id, &name).send().await?;
                output::done(&format!("Tag {name:?} removed from job {:?}", job.id))
            }
        }
    }
}
