//! Lists the agent's own files and directories, which no sandbox may show.

use std::path::{Path, PathBuf};

use crate::{Config, Flags, sources};

/// It holds the packaged service's variables, even if the agent's configuration is elsewhere.
const PACKAGED_CONFIG: &str = "/etc/tarpan.d";
const DOCKER_SOCKET: &str = "/var/run/docker.sock";

/// Tells the node and the add-ons what their sandboxes must hide, and where the environments' users are recorded.
pub(crate) fn apply(config: &mut Config, flags: &Flags) {
    let hidden: Vec<_> = paths(config, flags).into_iter().flat_map(std::path::absolute).collect();
    if let Some(server) = &mut config.server {
        let default = || tarpan_node::NodeConfig::new(&config.data_dir).users;
        server.addons.users = config.client.as_ref().map_or_else(default, |client| client.node.users.clone());
        server.addons.hidden = hidden.clone();
    }
    if let Some(client) = &mut config.client {
        client.node.hidden = hidden;
    }
}

/// A CA's certificate is not among them: it is public, and may be the file that all programs of the host trust.
fn paths(config: &Config, flags: &Flags) -> Vec<PathBuf> {
    let mut paths = vec![config.data_dir.clone()];
    paths.extend(flags.config.iter().cloned());
    // A file in a directory may be a link to another place.
    paths.extend(flags.config.iter().flat_map(|path| sources::files(path).unwrap_or_default()));
    paths.extend(config.tls.iter().flat_map(|tls| [tls.cert_file.clone(), tls.key_file.clone()]));
    paths.extend(config.audit.iter().map(|audit| audit.path.clone()));
    if let Some(server) = &config.server {
        paths.push(server.data_dir.clone());
        paths.extend(server.control.key_file.clone());
        paths.extend(server.snapshots.iter().map(|snapshots| snapshots.path.clone()));
        paths.extend(server.etcd.iter().flat_map(|etcd| etcd.identity.clone()).flat_map(<[PathBuf; 2]>::from));
    }
    let mut endpoint = std::env::var("DOCKER_HOST").ok();
    if let Some(client) = &config.client {
        let node = &client.node;
        paths.extend([node.state_dir.clone(), node.alloc_dir.clone()]);
        paths.extend(node.plugins.docker.auth_config.clone());
        paths.extend(node.artifact_credentials.files());
        endpoint = node.plugins.docker.endpoint.clone().or(endpoint);
    }
    paths.extend(endpoint.as_deref().and_then(|endpoint| endpoint.strip_prefix("unix://")).map(PathBuf::from));
    // Where the AWS SDK finds the credentials of a registry.
    let named = ["AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"].map(std::env::var_os);
    paths.extend(named.into_iter().flatten().map(PathBuf::from));
    paths.extend(
        [PACKAGED_CONFIG, DOCKER_SOCKET].into_iter().filter(|path| Path::new(path).exists()).map(PathBuf::from),
    );
    paths
}
