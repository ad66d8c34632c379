//! Opens the store that a server's configuration asks for.
//!
//! Invariant: a server never starts on one kind of store with the files of the other in its directory. It would begin
//! an empty cluster, which its nodes do not obey.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tarpan_config::{Config, ServerConfig};
use tarpan_files::{AtomicFile, create_private_directory, read_token};
use tarpan_state::Snapshot;
use tarpan_store::{EtcdMembership, ServerInfo, Store, Writer};
use tracing::warn;
use uuid::Uuid;

const ID_FILE: &str = "server-id";

pub fn open(config: &Config, server: &ServerConfig) -> Result<(Store, Writer, Option<EtcdMembership>)> {
    let directory = &server.data_dir;
    check_kind(server)?;
    let Some(etcd) = &server.etcd else {
        let (store, writer) = if config.throw_away { Store::in_memory() } else { Store::open(directory)? };
        store.describe_server(describe(config, Uuid::nil()));
        return Ok((store, writer, None));
    };
    if let Some(warning) = unencrypted_keys_warning(server) {
        warn!("{warning}");
    }
    let id = read_id(directory)?.map_or_else(|| create_id(directory), Ok)?;
    let (store, writer, membership) = Store::on_etcd(etcd.clone(), describe(config, id))?;
    Ok((store, writer, Some(membership)))
}

/// The state that [`open`] would lead to, or its error. Changes nothing.
pub async fn inspect(config: &Config, server: &ServerConfig) -> Result<Arc<Snapshot>> {
    check_kind(server)?;
    let Some(etcd) = &server.etcd else { return Ok(Arc::new(Store::inspect(&server.data_dir)?.unwrap_or_default())) };
    let id = read_id(&server.data_dir)?.unwrap_or_default();
    let (_, _, membership) = Store::on_etcd(etcd.clone(), describe(config, id))?;
    Ok(membership.inspect().await?)
}

pub fn unencrypted_keys_warning(server: &ServerConfig) -> Option<&'static str> {
    (server.etcd.is_some() && server.control.key_file.is_none()).then_some(
        "the keys for variables and identities are stored plain in etcd, for anyone who can read it; give every \
         server the same `server.key_file`",
    )
}

fn check_kind(server: &ServerConfig) -> Result<()> {
    let directory = &server.data_dir;
    let moving = "To move the cluster, save a snapshot with the old setting, move that directory away, and run \
                  `tarpan operator snapshot restore -config`";
    ensure!(
        server.etcd.is_some() || !directory.join(ID_FILE).exists(),
        "{directory:?} is that of a server whose state is in etcd, but there is no `server.etcd` block. {moving}"
    );
    ensure!(
        server.etcd.is_none() || !directory.join("FORMAT").exists(),
        "{directory:?} holds the state of a single server, which one with `server.etcd` does not read. {moving}"
    );
    Ok(())
}

fn describe(config: &Config, id: Uuid) -> ServerInfo {
    ServerInfo {
        id: id.to_string(),
        name: config.name.clone(),
        datacenter: config.datacenter.clone(),
        link_address: config.rpc.advertised(),
        http_address: config.http.advertised(),
        joined_at: tarpan_model::time::Timestamp::now(),
        version: env!("CARGO_PKG_VERSION").into(),
        format: tarpan_model::cluster::Format::CURRENT,
    }
}

fn read_id(directory: &Path) -> Result<Option<Uuid>> {
    let path = directory.join(ID_FILE);
    match read_token(&path) {
        Ok(text) => text
            .parse()
            .map(Some)
            .with_context(|| format!("{path:?} is damaged; remove it, and this server takes a new id")),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {path:?}")),
    }
}

fn create_id(directory: &Path) -> Result<Uuid> {
    let (id, path) = (Uuid::new_v4(), directory.join(ID_FILE));
    let write = |()| AtomicFile::new(&path).write(format!("{id}\n"));
    create_private_directory(directory).and_then(write).with_context(|| format!("cannot write {path:?}"))?;
    Ok(id)
}
