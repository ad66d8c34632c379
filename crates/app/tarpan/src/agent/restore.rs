//! Restores a snapshot into the store of a server that is not running.
//!
//! Invariant: only a store that holds nothing is written to, so no server or node has seen another state in it.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::FutureExt;
use tarpan_cli::OfflineRestore;
use tarpan_config::Flags;
use tarpan_kit::CancellationToken;
use tarpan_store::Store;
use tokio::time::timeout;

use super::data_dir::DataDir;

/// How long etcd has to answer, and to make this process its leader.
const ETCD_WAIT: Duration = Duration::from_secs(15);

pub async fn restore(OfflineRestore { config, file }: OfflineRestore) -> Result<()> {
    let (config, _) = tarpan_config::load(&Flags::files(config), &DataDir::fresh_path())?;
    let server = config.server.as_ref().context("that configuration is not a server's; set `server.enabled`")?;
    let bytes = std::fs::read(&file).with_context(|| format!("cannot read {file:?}"))?;
    let saved = tarpan_api::snapshot_file::decode(&bytes).with_context(|| format!("cannot use {file:?}"))?;
    tarpan_control::check_key_file(server.control.key_file.as_deref(), &saved)
        .with_context(|| format!("cannot use {file:?}"))?;

    let _data_dir = DataDir::open(&config.data_dir, false)?;
    let (store, writer, membership) = super::storage::open(&config, server)?;
    let (leaving, stopping) = (CancellationToken::new(), CancellationToken::new());
    let restoring = async {
        let _leave = leaving.drop_guard_ref();
        lead_empty_store(&store).await?;
        anyhow::Ok(store.restore(saved).await?)
    };
    let membership_task = async {
        let _stop = stopping.drop_guard_ref();
        match membership {
            Some(membership) => membership.run(leaving.clone()).await,
            None => leaving.cancelled().map(Ok).await,
        }
    };
    let (restored, membership_ended, wrote) = tokio::join!(restoring, membership_task, writer.run(stopping.clone()));
    membership_ended?;
    restored?;
    wrote?;
    tarpan_cli::print_line("Snapshot Restored; start the servers")
}

async fn lead_empty_store(store: &Store) -> Result<()> {
    let in_use = "that store already holds a cluster, and nothing was changed. Start its server and restore without \
                  -config, or name an empty data directory or etcd prefix";
    if let Some(mut cluster) = store.cluster() {
        let has_read = cluster.wait_for(|cluster| cluster.current_at.is_some() || cluster.etcd_error.is_some());
        let trouble = timeout(ETCD_WAIT, has_read).await.context("etcd does not answer")??.etcd_error.clone();
        if let Some(trouble) = trouble {
            bail!("{trouble}");
        }
    }
    ensure!(store.snapshot().index() == 0, in_use);
    timeout(ETCD_WAIT, store.term()).await.context(in_use)?;
    ensure!(store.snapshot().index() == 0, in_use);
    Ok(())
}
