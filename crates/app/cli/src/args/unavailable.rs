//! Nomad's commands and flags that Tarpan lacks, each with the reason.

const ENTERPRISE: &str = "it is a feature of Nomad Enterprise";
const SIGN_IN: &str = "Tarpan has no single sign-on yet; make tokens with 'tarpan acl token create'";
const NO_VAULT: &str = "Tarpan does not use Vault; keep secrets in variables";
const NO_CONNECT: &str = "Tarpan has no Consul service mesh";

/// A command stands for all of its subcommands.
#[rustfmt::skip]
const COMMANDS: &[(&str, &str)] = &[
    ("acl auth-method", SIGN_IN),
    ("acl binding-rule", SIGN_IN),
    ("alloc pause", ENTERPRISE),
    ("license", "Tarpan needs no licence key"),
    ("operator gossip", "servers do not gossip; they find each other through etcd"),
    ("operator root", "root keys cannot be listed or rotated yet; server.key_file encrypts them"),
    ("operator utilization", ENTERPRISE),
    ("plugin", "Tarpan has no CSI plugins yet, and its drivers are built in"),
    ("quota", "quotas are a feature of Nomad Enterprise; here an environment has one: see 'tarpan env create -help'"),
    ("recommendation", ENTERPRISE),
    ("sentinel", ENTERPRISE),
    ("setup", "tasks do not sign in to Consul or Vault with their identities, so there is nothing to set up"),
    ("volume", "Tarpan has no CSI or dynamic host volumes yet; declare a host_volume in a node's configuration"),
];

/// Commands, their flags and the reason. A `*` at a flag's end stands for any text.
#[rustfmt::skip]
const FLAGS: &[(&[&str], &[&str], &str)] = &[
    (&["agent"], &["eventlog", "eventlog-level"], "the event log is Windows's; an agent logs to standard error"),
    (&["agent"], &["dev-connect"], NO_CONNECT),
    (&["agent"], &["dev-consul"], "tasks do not sign in to Consul; -dev alone has service discovery"),
    (&["agent"], &["dev-vault"], NO_VAULT),
    (&["job init", "init"], &["connect"], NO_CONNECT),
    (&["job run", "run"], &["consul-namespace"], ENTERPRISE),
    (&["job run", "run", "job plan", "plan", "job validate", "validate"], &["vault-namespace"], NO_VAULT),
    (&["login"], &["method", "oidc-callback-addr", "login-token", "json", "t"], SIGN_IN),
    (&["namespace apply"], &["quota"], "there are no named quotas; set one with 'tarpan env update'"),
    (&["operator autopilot set-config"], &["disable-upgrade-migration", "redundancy-zone-tag", "upgrade-version-tag"],
        ENTERPRISE),
    (&["operator debug"], &["consul-*", "vault-*"], "a bundle describes only Tarpan, which depends on neither"),
    (&["operator debug"], &["pprof-*"], "pprof's profiles are made by Go's runtime, and Tarpan is not written in Go"),
    (&["operator debug"], &["log-file-export"], "an agent has no log file; under systemd, use -log-lookback"),
    (&["eval list", "eval status", "server members", "var get", "var list", "var put"], &["ui"],
        "the web pages have no page for it"),
];

/// `command` is without the program's name.
pub(super) fn command(command: &str) -> Option<&'static str> {
    COMMANDS.iter().find(|(name, _)| *name == command).map(|(_, why)| *why)
}

pub(super) fn flag(command: &str, flag: &str) -> Option<&'static str> {
    let is_it = |name: &&str| name.strip_suffix('*').map_or(*name == flag, |start| flag.starts_with(start));
    FLAGS.iter().find(|(commands, flags, _)| commands.contains(&command) && flags.iter().any(is_it)).map(|row| row.2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_names_every_command() {
        let manual = include_str!("../../../../../docs/command-line.md");
        for (command, _) in COMMANDS {
            assert!(manual.contains(&format!("`{command}`")), "{command}");
        }
    }
}
