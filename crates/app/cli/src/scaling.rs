//! `scaling policy`: the bounds on groups' counts, and the policies that autoscalers read.

use anyhow::Result;
use tarpan_client::Client;
use tarpan_wire::scaling::{ScalingPolicy, Target};

use crate::lookup::{self, IdPrefix};
use crate::output::{self, Format, Page, Table, Tone};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Look at the scaling blocks of jobs
    #[command(subcommand)]
    Policy(Policy),
}

#[derive(clap::Subcommand)]
pub(crate) enum Policy {
    /// List the policies
    List {
        /// Only this job's
        #[arg(long)]
        job: Option<String>,
        /// Only those of this type, such as horizontal
        #[arg(long = "type", value_name = "type")]
        kind: Option<String>,
        /// Print whole IDs
        #[arg(long)]
        verbose: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Show a policy
    Info {
        /// Print its whole ID
        #[arg(long)]
        verbose: bool,
        #[command(flatten)]
        format: Format,
        /// A policy's ID, or the start of it
        policy: String,
    },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        match self {
            Self::Policy(Policy::List { job, kind, verbose, format }) => {
                let request = client.scaling_policies().optional("job", job).optional("type", kind);
                if format.is_machine_readable() {
                    return format.print_response(request.answering()).await;
                }
                Page::default().table_or(&table(&request.read().await?, verbose), "No policies found").finish()
            }
            Self::Policy(Policy::Info { verbose, format, policy }) => {
                let prefix = IdPrefix::new("scaling policy", &policy)?;
                let mut matches =
                    prefix.filter_request(lookup::across_namespaces(client).scaling_policies()).read().await?;
                matches.retain(|policy| prefix.starts(&policy.id));
                let found = lookup::unique_match("scaling policy ID", &policy, matches, &|all| table(all, false))?;
                let request = client.in_namespace(&found.target.namespace).scaling_policy(found.id);
                if format.is_machine_readable() {
                    return format.print_response(request.answering()).await;
                }
                let policy = request.read().await?;
                let mut page = Page::default();
                page.fields(&[
                    ("ID", output::id(&policy.id, verbose)),
                    ("Enabled", policy.enabled.to_string()),
                    ("Target", target(&policy.target)),
                    ("Min", policy.min.to_string()),
                    ("Max", policy.max.to_string()),
                ]);
                let text = if policy.policy.is_empty() {
                    "<empty>".into()
                } else {
                    output::json_text(&policy.policy.into(), "  ")?
                };
                page.heading("Policy:").paragraph(Tone::Plain, &text).finish()
            }
        }
    }
}

fn target(Target { namespace, job, group }: &Target) -> String {
    format!("Namespace:{namespace},Job:{job},Group:{group}")
}

fn table(policies: &[ScalingPolicy], verbose: bool) -> Table {
    let mut table = Table::new(&["ID", "Enabled", "Type", "Target"]);
    for policy in policies {
        table.row(&[&output::id(&policy.id, verbose), &policy.enabled, &policy.kind, &target(&policy.target)]);
    }
    table
}
