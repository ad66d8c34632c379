//! `acl policy`.

use anyhow::{Context, Result};
use tarpan_client::{Client, Request};
use tarpan_wire::acl::{JobAcl, Policy};

use crate::input;
use crate::output::{self, Format, Page, Table, Tone};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create a policy, or replace one
    Apply {
        #[arg(long, value_name = "text")]
        description: Option<String>,
        /// Attach it to the tasks of this job, in the namespace that -namespace names
        #[arg(long)]
        job: Option<String>,
        /// Only to those of this group
        #[arg(long, requires = "job")]
        group: Option<String>,
        /// Only to this task
        #[arg(long, requires = "group")]
        task: Option<String>,
        name: String,
        /// The rules, in HCL or JSON; or - for standard input
        file: String,
    },
    /// List the policies
    List {
        #[command(flatten)]
        format: Format,
    },
    /// List the policies of the token in use
    #[command(name = "self")]
    Own {
        #[command(flatten)]
        format: Format,
    },
    /// Show a policy with its rules
    Info {
        #[command(flatten)]
        format: Format,
        name: String,
    },
    /// Delete a policy
    Delete { name: String },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        match self {
            Self::Apply { description, job, group, task, name, file } => {
                let attach = |job: String| {
                    let namespace = client.namespace().context("-job needs a -namespace")?.into();
                    let (group, task) = (group.unwrap_or_default().into(), task.unwrap_or_default().into());
                    anyhow::Ok(JobAcl { namespace, job_id: job.into(), group, task })
                };
                let policy = Policy {
                    name: name.as_str().into(),
                    description: description.unwrap_or_default(),
                    rules: input::text(&file)?,
                    job_acl: job.map(attach).transpose()?,
                    ..Policy::default()
                };
                client.put_policy(&policy).send().await?;
                output::done(&format!("Successfully wrote {name:?} ACL policy!"))
            }
            Self::List { format } => list(client.policies(), &format).await,
            Self::Own { format } => list(client.policy("self").answering(), &format).await,
            Self::Info { format, name } if format.is_machine_readable() => {
                format.print_response(client.policy(&name).answering()).await
            }
            Self::Info { name, .. } => {
                let policy = client.policy(&name).read().await?;
                let mut page = Page::default();
                page.fields(&[
                    ("Name", policy.name.to_string()),
                    ("Description", policy.description),
                    ("CreateIndex", policy.create_index.to_string()),
                    ("ModifyIndex", policy.modify_index.to_string()),
                ]);
                if let Some(JobAcl { namespace, job_id, group, task }) = policy.job_acl {
                    page.heading("Associated Workload").fields(&[
                        ("Namespace", namespace.to_string()),
                        ("JobID", job_id.to_string()),
                        ("Group", group.to_string()),
                        ("Task", task.to_string()),
                    ]);
                }
                page.heading("Rules").paragraph(Tone::Plain, &policy.rules).finish()
            }
            Self::Delete { name } => {
                client.delete_policy(&name).send().await?;
                output::done(&format!("Successfully deleted {name} policy!"))
            }
        }
    }
}

async fn list(request: Request<Vec<Policy>>, format: &Format) -> Result<u8> {
    if format.is_machine_readable() {
        return format.print_response(request.answering()).await;
    }
    let mut table = Table::new(&["Name", "Description"]);
    for policy in request.read().await? {
        table.row(&[&policy.name, &policy.description]);
    }
    Page::default().table_or(&table, "No policies found").finish()
}
