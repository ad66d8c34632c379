//! `operator snapshot`: the servers' whole state in one file.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tarpan_client::Client;
use tarpan_files::AtomicFile;
use tarpan_wire::snapshot::{Meta, check};

use crate::StoredData;
use crate::command::SUCCESS;
use crate::output::{self, Format, Page, Table};

const ROUTE: &str = "/v1/operator/snapshot";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Save the whole state to a file
    Save {
        /// Let any server answer from what it has, which works without a leader
        #[arg(long)]
        stale: bool,
        /// Leave out the keys. Such a file can be inspected and passed on, but not restored
        #[arg(long)]
        redact: bool,
        /// Without it, a file named after the date and the state's index
        file: Option<PathBuf>,
    },
    /// Check a snapshot and say what it holds. It needs no agent
    Inspect {
        #[command(flatten)]
        format: Format,
        file: PathBuf,
    },
    /// Print a snapshot's records as JSON. It needs no agent
    State {
        /// Print only the records that match, such as 'JobID == "web"'
        #[arg(long, value_name = "expression")]
        filter: Option<String>,
        file: PathBuf,
    },
    /// Remove the keys from a snapshot, in place, so that it can be passed on. It needs no agent
    ///
    /// Its variables, its tokens' secrets and its CA's key can no longer be decrypted, and it cannot be restored. Jobs
    /// stay in it as they were written.
    Redact { file: PathBuf },
    /// Replace the whole state with that of a snapshot
    ///
    /// Nodes keep what they run until the snapshot's jobs have taken over. `tarpan operator recovery status` lists
    /// what is left for you to decide.
    Restore {
        /// Write to the empty data directory or etcd that this server configuration names, with no server running.
        /// May be repeated
        #[arg(long, value_name = "path")]
        config: Vec<PathBuf>,
        file: PathBuf,
    },
}

/// A restore that goes to a server's store rather than to its API, which only the program can open.
pub struct OfflineRestore {
    pub config: Vec<PathBuf>,
    pub file: PathBuf,
}

impl Command {
    pub async fn run(self, client: &Client, stored: StoredData) -> Result<u8> {
        match self {
            Self::Save { stale, redact, file } => {
                if let Some(file) = file.as_ref().filter(|file| file.is_file()) {
                    bail!("{file:?} already exists; an earlier backup is not written over");
                }
                let bytes = client.get(ROUTE).optional("stale", stale.then_some(true)).send().await?.body;
                let meta = check(&bytes).context("what the server sent was not saved")?;
                let bytes = if redact { (stored.redact_snapshot)(&bytes)?.into() } else { bytes };
                let dated = || {
                    format!(
                        "tarpan-state-{}-{}.snap",
                        tarpan_model::time::Timestamp::now().to_jiff().strftime("%Y%m%d"),
                        meta.index
                    )
                };
                let file = file.unwrap_or_else(|| dated().into());
                write_atomically(&file, &bytes).with_context(|| format!("cannot write {file:?}"))?;
                output::done(&format!("State file written to {}", file.display()))
            }
            Self::Inspect { format, file } => {
                let (_, meta) = read(&file)?;
                if format.is_machine_readable() { format.print(&serde_json::to_value(meta)?) } else { show(&meta) }
            }
            Self::State { filter, file } => {
                let state = (stored.snapshot_state)(&read(&file)?.0, filter.as_deref())?;
                output::print_json(&state, "  ").map(|()| SUCCESS)
            }
            Self::Redact { file } => {
                let bytes = (stored.redact_snapshot)(&read(&file)?.0)?;
                // Through a link, the keys must go from the file itself.
                let written = file.canonicalize().and_then(|file| write_atomically(&file, &bytes));
                written.with_context(|| format!("cannot write {file:?}"))?;
                output::done("Snapshot redacted")
            }
            Self::Restore { file, .. } => {
                client.put(ROUTE).body(read(&file)?.0).send().await?;
                output::done("Snapshot Restored")
            }
        }
    }
}

fn read(file: &Path) -> Result<(Vec<u8>, Meta)> {
    let bytes = fs::read(file).with_context(|| format!("cannot read {file:?}"))?;
    let meta = check(&bytes).with_context(|| format!("cannot use {file:?}"))?;
    Ok((bytes, meta))
}

fn show(meta: &Meta) -> Result<u8> {
    let fields = [
        ("Created", output::optional_time(meta.created)),
        ("ID", meta.id.clone()),
        ("Size", output::bytes(meta.size)),
        ("Index", meta.index.to_string()),
        ("Format", meta.tarpan_format.to_string()),
        ("Tarpan Version", meta.tarpan_version.clone()),
    ];
    let mut table = Table::new(&["Type", "Count"]);
    meta.counts.iter().for_each(|(kind, count)| table.row(&[kind, count]));
    Page::default().fields(&fields).gap().table(&table).finish()
}

/// The file appears whole or not at all. Only its owner may read it.
fn write_atomically(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    // A device or a pipe is written to, never replaced.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return fs::write(path, bytes);
    }
    let path = std::path::absolute(path)?;
    let unfinished = path.with_added_extension(format!("{}.unfinished", std::process::id()));
    AtomicFile::new(&path).temporary_path(unfinished).write(bytes)
}
