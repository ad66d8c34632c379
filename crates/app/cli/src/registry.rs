//! `registry`: how far outside registries agree with the catalogue.

use anyhow::{Result, ensure};
use tarpan_client::Client;
use tarpan_wire::registry::{Registry, SyncedService};

use crate::output::{self, Format, Page, Table};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show whether each service is in sync, and its last error
    Status {
        #[command(flatten)]
        format: Format,
        /// Only this registry
        name: Option<String>,
    },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let Self::Status { format, name } = self;
        let mut registries = client.registries().read().await?;
        if let Some(name) = name {
            registries.retain(|registry| registry.name == name);
            ensure!(!registries.is_empty(), "the server has no registry {name:?}");
        }
        if format.is_machine_readable() {
            return format.print(&serde_json::to_value(registries)?);
        }
        if registries.is_empty() {
            return output::done("No registry is configured");
        }
        let mut page = Page::default();
        for registry in &registries {
            describe(page.gap(), registry, client.namespace() == Some("*"));
        }
        page.finish()
    }
}

fn describe(page: &mut Page, registry: &Registry, all_namespaces: bool) {
    let mut fields = vec![
        ("Name", registry.name.clone()),
        ("Type", registry.kind.clone()),
        ("In Sync", registry.in_sync.to_string()),
        ("Last Resync", registry.last_resync.map_or_else(|| "never".into(), |time| output::time(time.0))),
    ];
    fields.extend((!registry.error.is_empty()).then(|| ("Error", registry.error.clone())));
    let hidden: &[&str] = if all_namespaces { &[] } else { &["Namespace"] };
    let mut table = Table::without(&["Service", "Namespace", "Instances", "In Sync", "Last Error"], hidden);
    for it in &registry.services {
        table.row(&[&it.name, &it.namespace, &it.instances, &it.in_sync, &last_error(it)]);
    }
    page.fields(&fields).gap().table_or(&table, "No services");
    for service in registry.services.iter().filter(|service| !service.warning.is_empty()) {
        page.line(format!("Warning: service {}: {}", service.name, service.warning));
    }
}

fn last_error(service: &SyncedService) -> String {
    service.last_error_time.map(|time| format!("{}: {}", output::time(time.0), service.last_error)).unwrap_or_default()
}
