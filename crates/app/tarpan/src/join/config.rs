//! The configuration that a join writes.
//!
//! It is one file that is read before the folder's others, so an operator's own settings win. Invariant: a draft that
//! is dropped leaves the folder's files as they were.

use std::fmt::Write as _;
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result, ensure};
use tarpan_cli::Join;
use tarpan_config::{Config, Flags};
use tarpan_files::{AtomicFile, sync_directory};
use tarpan_link::enrol::ServerJoinConfig;

use crate::agent::DataDir;

const FILE: &str = "00-join.hcl";
const PACKAGED_FILE: &str = "tarpan.hcl";
/// It makes the machine a cluster of its own, so it is set aside, unless someone has changed it.
const PACKAGED: &str = include_str!("../../../../../packaging/tarpan.hcl");

pub struct ConfigDraft {
    folder: PathBuf,
    /// Each has been written under a hidden name, until the commit.
    files: Vec<String>,
}

impl ConfigDraft {
    pub fn for_node(join: &Join) -> Result<Self> {
        let (mut draft, mut text) = Self::begin(join)?;
        writeln!(text, "\nclient {{\n  enabled = true\n  servers = {}", list(&join.servers))?;
        text.extend(join.node_pool.iter().map(|pool| format!("  node_pool = {}\n", quoted(pool))));
        draft.add(FILE, (text + "}\n").as_bytes())?;
        Ok(draft)
    }

    /// `address` is the one from which this machine reaches the others.
    pub fn for_server(join: &Join, kit: &ServerJoinConfig, address: IpAddr) -> Result<Self> {
        let (mut draft, mut text) = Self::begin(join)?;
        if !address.is_loopback() {
            let everywhere = if address.is_ipv4() { "0.0.0.0" } else { "::" };
            writeln!(
                text,
                "bind_addr = \"{everywhere}\"\n\nadvertise {{\n  http = \"{address}\"\n  rpc = \"{address}\"\n}}"
            )?;
        }
        if kit.has_policies {
            text += "\nacl {\n  enabled = true\n}\n";
        }
        text += "\nserver {\n  enabled = true\n";
        if let Some(content) = &kit.key_file {
            writeln!(text, "  key_file = {}", draft.add("server.key", content)?)?;
        }
        writeln!(text, "\n  etcd {{\n    endpoints = {}", list(&kit.etcd_endpoints))?;
        for setting in ["prefix", "lease", "compact", "username", "password"] {
            text.extend(kit.etcd_settings.get(setting).map(|value| format!("    {setting} = {}\n", quoted(value))));
        }
        for (setting, name) in [("ca_file", "etcd-ca.pem"), ("cert_file", "etcd.pem"), ("key_file", "etcd-key.pem")] {
            if let Some(content) = kit.etcd_files.get(setting) {
                writeln!(text, "    {setting} = {}", draft.add(name, content)?)?;
            }
        }
        draft.add(FILE, (text + "  }\n}\n").as_bytes())?;
        Ok(draft)
    }

    fn begin(join: &Join) -> Result<(Self, String)> {
        let folder = absolute(&join.config_dir)?;
        fs::create_dir_all(&folder).with_context(|| cannot_write(&folder))?;
        let mut text =
            "# Written by `tarpan node join`. Put your own settings in another file here, which wins.\n\n".to_owned();
        writeln!(text, "data_dir = {}", quoted(&absolute(&join.data_dir)?.to_string_lossy()))?;
        for (setting, value) in [("name", &join.node_name), ("region", &join.cluster_region)] {
            text.extend(value.iter().map(|value| format!("{setting} = {}\n", quoted(value))));
        }
        Ok((Self { folder, files: Vec::new() }, text))
    }

    fn hidden(&self, name: &str) -> PathBuf {
        self.folder.join(format!(".new-{name}"))
    }

    /// Stages a file that only its owner can read. Returns its final path, quoted.
    fn add(&mut self, name: &str, content: &[u8]) -> Result<String> {
        let (path, hidden) = (self.folder.join(name), self.hidden(name));
        // It may be the only copy of another cluster's key.
        let is_in_the_way = name != FILE && fs::read(&path).is_ok_and(|old| old != content);
        ensure!(!is_in_the_way, "{path:?} is not this cluster's; move it away");
        self.files.push(name.to_owned());
        AtomicFile::new(&hidden).write(content).with_context(|| cannot_write(&self.folder))?;
        Ok(quoted(&path.to_string_lossy()))
    }

    fn packaged_file(&self) -> Option<PathBuf> {
        Some(self.folder.join(PACKAGED_FILE)).filter(|path| fs::read_to_string(path).is_ok_and(|text| text == PACKAGED))
    }

    /// What the agent will read once the draft is committed.
    pub fn load(&self) -> Result<Config> {
        let (packaged, mut files) = (self.packaged_file(), tarpan_config::files_in(&self.folder)?);
        files.retain(|path| Some(path) != packaged.as_ref() && !path.ends_with(FILE));
        files.insert(0, self.hidden(FILE));
        let (config, _) = tarpan_config::load(&Flags::files(files), &DataDir::fresh_path())?;
        let state = config.server.as_ref().map_or(config.data_dir.join("server"), |server| server.data_dir.clone());
        ensure!(
            !state.join("FORMAT").exists(),
            "this machine has been a cluster of its own. If that can go, stop its jobs and its agent, move {:?} away, \
             and run the line again",
            config.data_dir
        );
        ensure!(
            config.trust.is_some(),
            "a file in {:?} sets `acl.enabled` to false or has `tls.rpc`, so this agent would not use the cluster's \
             CA; remove that setting",
            self.folder
        );
        Ok(config)
    }

    /// Returns the path of the configuration.
    pub fn commit(self) -> Result<PathBuf> {
        let commit = || {
            self.files.iter().try_for_each(|name| fs::rename(self.hidden(name), self.folder.join(name)))?;
            if let Some(path) = self.packaged_file() {
                fs::rename(&path, path.with_extension("hcl.before-join"))?;
            }
            sync_directory(&self.folder)
        };
        commit().with_context(|| cannot_write(&self.folder))?;
        Ok(self.folder.join(FILE))
    }
}

impl Drop for ConfigDraft {
    fn drop(&mut self) {
        // After a commit they are gone already.
        self.files.iter().for_each(|name| drop(fs::remove_file(self.hidden(name))));
    }
}

fn cannot_write(folder: &Path) -> String {
    format!("cannot write in {folder:?}; run this as root, or name other folders with -config-dir and -data-dir")
}

/// In HCL, `${` would start an interpolation.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace("${", "$\\u007b")
}

fn list(texts: &[String]) -> String {
    format!("[{}]", texts.iter().map(|text| quoted(text)).collect::<Vec<_>>().join(", "))
}
