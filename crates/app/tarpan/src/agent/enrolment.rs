//! Answers the machines that connect to the link's port for a certificate, or to become a server.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tarpan_config::ServerConfig;
use tarpan_control::{AccessMode, Control};
use tarpan_link::LinkError;
use tarpan_link::enrol::{self, EnrolAnswer, EnrolRequest, ServerJoinConfig};
use tarpan_store::EtcdSettings;
use tarpan_tls::Socket;
use tracing::{info, warn};

#[derive(Clone)]
pub struct EnrolmentService {
    control: Control,
    etcd: Option<EtcdSettings>,
    key_file: Option<PathBuf>,
}

impl EnrolmentService {
    pub fn new(control: Control, server: &ServerConfig) -> Self {
        Self { control, etcd: server.etcd.clone(), key_file: server.control.key_file.clone() }
    }

    /// Calls `refused` with the machine's name and the reason, before the machine gets its answer. The caller bounds
    /// the time.
    pub async fn serve(&self, mut socket: Socket, from: IpAddr, refused: impl Fn(&str, &str)) -> Result<(), LinkError> {
        let question = enrol::read_request(&mut socket).await?;
        let answer = match &question {
            EnrolRequest::Node(request) => self.control.certify(request).await,
            EnrolRequest::Server { token } => match self.admit_server(token, from) {
                Ok(kit) => EnrolAnswer::Admitted(kit.into()),
                Err(error) => EnrolAnswer::Refused { reason: format!("{error:#}") },
            },
        };
        match (&question, &answer) {
            (EnrolRequest::Node(node), EnrolAnswer::Refused { reason }) => {
                warn!(%from, node = %node.id, name = ?node.name, "refused a node its certificate: {reason}");
                refused(&node.name, reason);
            }
            (EnrolRequest::Server { .. }, EnrolAnswer::Refused { reason }) => {
                warn!(%from, "refused a further server: {reason}");
                refused("", reason);
            }
            (_, EnrolAnswer::Admitted(_)) => info!(%from, "gave a further server the way to etcd and the key file"),
            _ => {}
        }
        enrol::answer(&mut socket, &answer).await
    }

    fn admit_server(&self, token: &str, from: IpAddr) -> Result<ServerJoinConfig> {
        self.control.check_server_token(token)?;
        let etcd = self.etcd.as_ref().context("this server has no `server.etcd` block")?;
        let mut endpoints = etcd.endpoints.clone();
        endpoints.retain(|endpoint| from.to_canonical().is_loopback() || !is_loopback(endpoint));
        ensure!(
            !endpoints.is_empty(),
            "this server reaches etcd only on loopback; put addresses that other machines reach in its \
             `server.etcd.endpoints`"
        );
        let mut settings = BTreeMap::from([
            ("prefix".to_owned(), etcd.prefix.clone()),
            ("lease".to_owned(), format!("{}s", etcd.lease.as_secs())),
            ("compact".to_owned(), etcd.compact.to_string()),
        ]);
        if let Some(username) = &etcd.username {
            settings.extend([("username".into(), username.clone()), ("password".into(), etcd.password.clone())]);
        }
        let read = |path: &PathBuf| fs::read(path).map(Into::into).with_context(|| format!("cannot read {path:?}"));
        let (certificate, key) = etcd.identity.clone().unzip();
        let mut files = BTreeMap::new();
        for (setting, path) in [("ca_file", &etcd.ca_file), ("cert_file", &certificate), ("key_file", &key)] {
            if let Some(path) = path {
                files.insert(setting.to_owned(), read(path)?);
            }
        }
        Ok(ServerJoinConfig {
            has_policies: self.control.access().mode == AccessMode::Policies,
            etcd_endpoints: endpoints,
            etcd_settings: settings,
            etcd_files: files,
            key_file: self.key_file.as_ref().map(read).transpose()?,
        })
    }
}

fn is_loopback(endpoint: &str) -> bool {
    tarpan_cli::is_loopback(endpoint.split_once("://").map_or(endpoint, |(_, address)| address))
}
