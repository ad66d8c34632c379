//! `service`: the catalogue of services.

use anyhow::{Result, bail};
use tarpan_client::Client;
use tarpan_wire::service::Registration;

use crate::output::{self, Format, Page, Paging, Table};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the services that have a healthy instance
    List {
        /// Also those that have none
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        format: Format,
    },
    /// List the healthy instances of a service
    Info {
        /// Also those that are not healthy
        #[arg(long)]
        all: bool,
        /// Show each at length
        #[arg(long)]
        verbose: bool,
        #[command(flatten)]
        paging: Paging,
        #[command(flatten)]
        format: Format,
        service: String,
    },
    /// Remove one instance from the catalogue. Tarpan lists an instance for as long as it runs, and refuses this
    Delete { service: String, id: String },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        match self {
            Self::List { all, format } => {
                let request = client.services().optional("health", all.then_some("any"));
                if format.is_machine_readable() {
                    return format.print_response(request.answering()).await;
                }
                let hidden: &[&str] = if client.namespace() == Some("*") { &[] } else { &["Namespace"] };
                let mut table = Table::without(&["Service Name", "Namespace", "Tags"], hidden);
                for namespace in request.read().await? {
                    for service in &namespace.services {
                        table.row(&[&service.service_name, &namespace.namespace, &tags(&service.tags)]);
                    }
                }
                Page::default().table_or(&table, "No service registrations found").finish()
            }
            Self::Delete { service, id } => {
                client.delete_service(&service, &id).send().await?;
                output::done("Successfully deleted service registration")
            }
            Self::Info { all, verbose, paging, format, service } => {
                let request = client.service(&service).optional("health", all.then_some("any"));
                let reply = paging.fetch(request.answering()).await?;
                if format.is_machine_readable() {
                    return format.print(&reply.json()?);
                }
                let instances: Vec<Registration> = reply.json()?;
                if instances.is_empty() {
                    let any = client.service(&service).param("health", "any").read().await?;
                    if !all && any.iter().any(|instance| !instance.healthy) {
                        output::print_note("Some instances are not healthy; add -all to see them.");
                    }
                    bail!("No service registrations found");
                }
                if verbose { as_fields(&instances) } else { as_table(&instances, all) }.finish()
            }
        }
    }
}

fn tags(tags: &[String]) -> String {
    format!("[{}]", tags.join(","))
}

fn as_table(instances: &[Registration], with_status: bool) -> Page {
    let hidden: &[&str] = if with_status { &[] } else { &["Status"] };
    let mut table = Table::without(&["Job ID", "Address", "Tags", "Node ID", "Alloc ID", "Status"], hidden);
    for it in instances {
        let address = output::address(&it.address, it.port);
        table.row(&[&it.job_id, &address, &tags(&it.tags), &it.node_id.short(), &it.alloc_id.short(), &it.status]);
    }
    let mut page = Page::default();
    page.table(&table);
    page
}

fn as_fields(instances: &[Registration]) -> Page {
    let mut page = Page::default();
    for instance in instances {
        page.gap().fields(&[
            ("ID", instance.id.clone()),
            ("Service Name", instance.service_name.to_string()),
            ("Namespace", instance.namespace.to_string()),
            ("Job ID", instance.job_id.to_string()),
            ("Alloc ID", instance.alloc_id.to_string()),
            ("Node ID", instance.node_id.to_string()),
            ("Datacenter", instance.datacenter.clone()),
            ("Address", output::address(&instance.address, instance.port)),
            ("Tags", tags(&instance.tags)),
            ("Status", instance.status.to_string()),
        ]);
    }
    page
}
