//! Runs the real Nomad, as a reference.
//!
//! Invariant: it contacts nothing beyond loopback. Its update check, cloud probes, Consul and Docker are all off.

use std::path::Path;
use std::process::Command;

use crate::{ChildGuard, Scratch, free_port, http, program, wait_until};

/// A `DOCKER_HOST` at which no engine answers.
pub const NO_DOCKER: &str = "unix:///nonexistent/docker.sock";

/// The `nomad` program, with none of the user's `NOMAD_*` settings and no way to Docker.
pub fn command() -> Command {
    let mut nomad = Command::new(program("nomad"));
    for (name, _) in std::env::vars_os() {
        if ["NOMAD_", "CONSUL_", "VAULT_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            nomad.env_remove(name);
        }
    }
    nomad.env("CHECKPOINT_DISABLE", "1").env("DOCKER_HOST", NO_DOCKER).env("NOMAD_CLI_NO_COLOR", "1");
    nomad
}

/// The `nomad` command line, pointed at the agent on `address` (`host:port`).
pub fn cli(address: &str) -> Command {
    let mut nomad = command();
    nomad.env("NOMAD_ADDR", format!("http://{address}"));
    nomad
}

/// The configuration of a durable single server that is also a client with `raw_exec`, on loopback.
pub fn config(data_dir: &Path, http_port: u16) -> String {
    config_of(data_dir, http_port, free_port(), true)
}

/// Like [`config`], with a chosen port for nodes, and perhaps with no client.
pub fn config_of(data_dir: &Path, http_port: u16, rpc: u16, is_client: bool) -> String {
    let (serf, unused) = (free_port(), free_port());
    format!(
        r#"
data_dir             = {data_dir:?}
bind_addr            = "127.0.0.1"
disable_update_check = true
ports {{
  http = {http_port}
  rpc  = {rpc}
  serf = {serf}
}}
advertise {{
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}}
server {{
  enabled          = true
  bootstrap_expect = 1
}}
client {{
  enabled           = {is_client}
  network_interface = "lo"
  options = {{ "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault" }}
}}
consul {{
  address          = "127.0.0.1:{unused}"
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}}
plugin "raw_exec" {{
  config {{ enabled = true }}
}}
"#
    )
}

/// A Nomad agent with [`config`]. It ends on drop, with its tasks.
#[derive(Debug)]
pub struct Agent {
    /// `host:port` of its HTTP API.
    pub address: String,
    child: ChildGuard,
    _scratch: Scratch,
}

impl Agent {
    /// Starts it, with `more` merged over its configuration, and waits until its node is ready.
    pub fn start(more: &str) -> Agent {
        let mut agent = Agent::spawn(more);
        agent.wait_for_node("");
        agent
    }

    /// Likewise with access control on, and `secret` as its management token.
    pub fn start_guarded(more: &str, secret: &str) -> Agent {
        let mut agent = Agent::spawn(&format!("{more}\nacl {{ enabled = true }}"));
        let bootstrap = format!(r#"{{"BootstrapSecret": "{secret}"}}"#);
        wait_until("Nomad takes its first token", || {
            assert!(agent.child.exited().is_none(), "Nomad ended at its start");
            http::request("PUT", &agent.address, "/v1/acl/bootstrap", &bootstrap).is_ok_and(|it| it.status == 200)
        });
        agent.wait_for_node(secret);
        agent
    }

    fn spawn(more: &str) -> Agent {
        let (scratch, port) = (Scratch::new(), free_port());
        scratch.write("config/1.hcl", config(&scratch.join("data"), port));
        scratch.write("config/2.hcl", more);
        let child = ChildGuard::spawn(command().args(["agent", "-config", "config"]).current_dir(scratch.path()));
        Agent { address: format!("127.0.0.1:{port}"), child, _scratch: scratch }
    }

    fn wait_for_node(&mut self, token: &str) {
        wait_until("Nomad's node is ready", || {
            assert!(self.child.exited().is_none(), "Nomad ended at its start");
            let nodes = http::request_with("GET", &self.address, "/v1/nodes", &[("X-Nomad-Token", token)], "");
            nodes.is_ok_and(|nodes| nodes.body.contains(r#""Status":"ready""#))
        });
    }

    /// The `nomad` command line, pointed at this agent.
    pub fn cli(&self) -> Command {
        cli(&self.address)
    }
}
