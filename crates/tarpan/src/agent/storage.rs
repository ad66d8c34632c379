//! Opens the store that a server's configuration asks for.
//!
//! Invariant: a server never starts on one kind of store with the traces of the other in its directory. It would tell
//! its nodes of an empty cluster, and they would stop every task.

use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tarpan_config::{Config, ServerConfig};
use tarpan_store::{Membership, Server, Store, Writer};
use tracing::warn;
use uuid::Uuid;

const ID_FILE: &str = "server-id";

pub fn open(config: &Config, server: &ServerConfig) -> Result<(Store, Writer, Option<Membership>)> {
    let directory = &server.data_dir;
    let moving = "To move the cluster, save a snapshot with the old setting, move that directory away, and restore the \
                  snapshot before any node connects";
    let Some(etcd) = &server.etcd else {
        ensure!(
            !directory.join(ID_FILE).exists(),
            "{directory:?} is that of a server whose state is in etcd, but there is no `server.etcd` block. {moving}"
        );
        let (store, writer) = if config.throw_away { Store::in_memory() } else { Store::open(directory)? };
        return Ok((store, writer, None));
    };
    ensure!(
        !directory.join("FORMAT").exists(),
        "{directory:?} holds the state of a single server, which one with `server.etcd` does not read. {moving}"
    );
    if server.control.key_file.is_none() {
        warn!(
            "the keys for variables and identities are stored plain in etcd, for anyone who can read it; give every \
             server the same `server.key_file`"
        );
    }
    let own = Server {
        id: own_id(directory)?.to_string(),
        name: config.name.clone(),
        datacenter: config.datacenter.clone(),
        link_address: config.rpc.advertised(),
        version: env!("CARGO_PKG_VERSION").into(),
        format: tarpan_model::cluster::Format::CURRENT,
    };
    let (store, writer, membership) = Store::on_etcd(etcd.clone(), own)?;
    Ok((store, writer, Some(membership)))
}

fn own_id(directory: &Path) -> Result<Uuid> {
    let path = directory.join(ID_FILE);
    match fs::read_to_string(&path) {
        Ok(text) => (text.trim_start_matches('\u{feff}').trim().parse())
            .with_context(|| format!("{path:?} is damaged; remove it, and this server takes a new id")),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let (id, unfinished) = (Uuid::new_v4(), path.with_extension("unfinished"));
            let write = || {
                DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
                fs::write(&unfinished, format!("{id}\n"))?;
                File::open(&unfinished)?.sync_all()?;
                fs::rename(&unfinished, &path)?;
                File::open(directory)?.sync_all()
            };
            write().map(|()| id).with_context(|| format!("cannot write {path:?}"))
        }
        Err(error) => Err(error).with_context(|| format!("cannot read {path:?}")),
    }
}
