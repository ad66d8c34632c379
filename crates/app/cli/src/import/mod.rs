//! `import nomad`: copies a Nomad cluster's records into this one.
//!
//! Invariant: Nomad is only read, and only with the `-from` options. Nothing is written until all has been read, a
//! record that is here already is replaced only on request, and one refusal does not stop the rest.

mod difference;
mod record;
mod report;
mod source;
mod target;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tarpan_client::{Client, Settings, TlsSettings};

use crate::output;
use report::Report;
use source::NomadSource;
use target::ImportTarget;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Nomad(Nomad),
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let Self::Nomad(command) = self;
        command.run(client).await
    }
}

/// Copy namespaces, node pools, policies, variables and jobs from a running Nomad
///
/// Nomad is only read. Jobs arrive stopped, and records that are here already stay as they are, so it is safe to run
/// again. Exits with 1 if any record could not be taken.
#[derive(clap::Args)]
pub(crate) struct Nomad {
    /// The address of a Nomad agent
    #[arg(long, value_name = "url")]
    from: String,
    /// The secret of a Nomad management token. Otherwise TARPAN_FROM_TOKEN
    #[arg(long, value_name = "secret")]
    from_token: Option<String>,
    /// Take only this namespace with its variables and jobs, beside all pools and policies. May be repeated
    #[arg(long, value_name = "name")]
    from_namespace: Vec<String>,
    /// A PEM file of the authorities that signed Nomad's certificate
    #[arg(long, value_name = "file")]
    from_ca_cert: Option<PathBuf>,
    /// A PEM certificate to show Nomad
    #[arg(long, value_name = "file")]
    from_client_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "file")]
    from_client_key: Option<PathBuf>,
    /// The name that Nomad's certificate must have
    #[arg(long, value_name = "name")]
    from_tls_server_name: Option<String>,
    /// Report what would happen, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Start the jobs, also those copied earlier, unless they have stopped or finished in Nomad
    #[arg(long)]
    start: bool,
    /// Replace records that are here already and differ. A job that runs here is not stopped
    #[arg(long)]
    overwrite: bool,
}

impl Nomad {
    async fn run(self, client: &Client) -> Result<u8> {
        // A user who migrates from Nomad is likely to have NOMAD_ADDR set, which would make Nomad the target too.
        let link = client.get("/v1/agent/link").find().await?;
        ensure!(
            link.is_some(),
            "the agent at {} is not Tarpan; name the one to import into with -address or TARPAN_ADDR",
            client.address()
        );
        let nomad = Client::new(self.settings()).context("cannot use the -from options")?;
        let export = NomadSource { client: &nomad, namespaces: &self.from_namespace }.read().await;
        // Flattened, so that no remedy about -address or -token is printed for the other cluster's error.
        let export = export.map_err(|error| anyhow::anyhow!("cannot read Nomad at {}: {error:#}", nomad.address()))?;
        export.warnings.iter().for_each(|warning| output::warn(warning));

        let mut target = ImportTarget::new(client, self.dry_run, self.start, self.overwrite).await?;
        let mut report = Report::new(self.dry_run);
        for record in &export.records {
            report.add(record, &target.import(record).await?)?;
        }
        report.finish(&export.left_out, self.start)
    }

    fn settings(&self) -> Settings {
        Settings {
            address: self.from.clone(),
            token: self.from_token.clone().or_else(|| std::env::var("TARPAN_FROM_TOKEN").ok()),
            tls: TlsSettings {
                fingerprint: None,
                ca_cert: self.from_ca_cert.clone(),
                client_cert: self.from_client_cert.clone(),
                client_key: self.from_client_key.clone(),
                server_name: self.from_tls_server_name.clone(),
                ..TlsSettings::default()
            },
            ..Settings::default()
        }
    }
}
