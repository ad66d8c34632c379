//! The flags of `tarpan agent`. Each is another way to write one setting, and is read by the same code as the files.

use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use tarpan_hcl1::{Item, Location, Value};

use crate::value::commas;

#[derive(Clone, Debug)]
pub struct Flags {
    /// Server and client in one, with `raw_exec`.
    pub(crate) dev: bool,
    /// Files and directories, in order.
    pub(crate) config: Vec<PathBuf>,
    pub(crate) settings: Vec<Item>,
}

impl Flags {
    /// `-dev`, with these files and directories.
    pub fn dev(config: Vec<PathBuf>) -> Flags {
        Flags { dev: true, config, settings: Vec::new() }
    }

    /// Only these files and directories.
    pub fn files(config: Vec<PathBuf>) -> Flags {
        Flags { dev: false, config, settings: Vec::new() }
    }
}

#[derive(Clone, Copy)]
enum FlagValue {
    Nothing,
    One(&'static str),
    Commas(&'static str),
    Pair,
}

use FlagValue::{Commas, Nothing, One, Pair};

/// The flag, its setting, its value and its help. Those without help are rarely needed Nomad flags, and are hidden.
#[rustfmt::skip]
const FLAGS: &[(&str, &str, FlagValue, &str)] = &[
    ("server", "server.enabled", Nothing, "Be a server"),
    ("client", "client.enabled", Nothing, "Be a client, which runs tasks"),
    ("data-dir", "data_dir", One("PATH"), "Where to keep state and allocations"),
    ("bind", "bind_addr", One("ADDRESS"), "The address to listen on [default: 127.0.0.1]"),
    ("node", "name", One("NAME"), "The agent's name [default: the host's]"),
    ("dc", "datacenter", One("NAME"), "The agent's datacenter [default: dc1]"),
    ("region", "region", One("NAME"), "The agent's region [default: global]"),
    ("log-level", "log_level", One("LEVEL"), "trace, debug, info, warn, error or off [default: info]"),
    ("log-json", "log_json", Nothing, "Log as JSON, one object a line"),
    ("servers", "client.servers", Commas("HOST:PORT,…"), "The servers that a client dials"),
    ("meta", "client.meta", Pair, "A pair of the node's meta; may be repeated"),
    ("node-class", "client.node_class", One("NAME"), "The node's class"),
    ("node-pool", "client.node_pool", One("NAME"), "The node's pool [default: default]"),
    ("network-interface", "client.network_interface", One("NAME"), "The interface on which tasks get their ports"),
    ("state-dir", "client.state_dir", One("PATH"), "Where a client keeps its state [default: DATA_DIR/client]"),
    ("alloc-dir", "client.alloc_dir", One("PATH"), "Where a client keeps allocations [default: DATA_DIR/alloc]"),
    ("consul-address", "consul.address", One("ADDRESS"), "The Consul from which templates read keys"),
    ("consul-token", "consul.token", One("TOKEN"), "The token for that Consul"),
    ("acl-enabled", "acl.enabled", Nothing, "Let anyone bootstrap once, and hold templates to policies"),
    ("acl-replication-token", "acl.replication_token", One(""), ""),
    ("bootstrap-expect", "server.bootstrap_expect", One(""), ""),
    ("client-intro-token", "client.intro_token", One("TOKEN"), "The token with which a new node joins"),
    ("encrypt", "server.encrypt", One(""), ""),
    ("host-volume-plugin-dir", "client.host_volume_plugin_dir", One(""), ""),
    ("host-volumes-dir", "client.host_volumes_dir", One(""), ""),
    ("join", "server.start_join", Commas(""), ""),
    ("log-include-location", "log_include_location", Nothing, ""),
    ("network-speed", "client.network_speed", One(""), ""),
    ("plugin-dir", "plugin_dir", One(""), ""),
    ("preferred-address-family", "client.preferred_address_family", One(""), ""),
    ("raft-protocol", "server.raft_protocol", One(""), ""),
    ("rejoin", "server.rejoin_after_leave", Nothing, ""),
    ("retry-interval", "server.retry_interval", One(""), ""),
    ("retry-join", "client.server_join.retry_join", Commas(""), ""),
    ("retry-max", "server.retry_max", One(""), ""),
    ("consul-auth", "consul.auth", One(""), ""),
    ("consul-auto-advertise", "consul.auto_advertise", Nothing, ""),
    ("consul-ca-file", "consul.ca_file", One(""), ""),
    ("consul-cert-file", "consul.cert_file", One(""), ""),
    ("consul-checks-use-advertise", "consul.checks_use_advertise", Nothing, ""),
    ("consul-client-auto-join", "consul.client_auto_join", Nothing, ""),
    ("consul-client-failures-before-critical", "consul.client_failures_before_critical", One(""), ""),
    ("consul-client-failures-before-warning", "consul.client_failures_before_warning", One(""), ""),
    ("consul-client-http-check-name", "consul.client_http_check_name", One(""), ""),
    ("consul-client-service-name", "consul.client_service_name", One(""), ""),
    ("consul-key-file", "consul.key_file", One(""), ""),
    ("consul-server-auto-join", "consul.server_auto_join", Nothing, ""),
    ("consul-server-failures-before-critical", "consul.server_failures_before_critical", One(""), ""),
    ("consul-server-failures-before-warning", "consul.server_failures_before_warning", One(""), ""),
    ("consul-server-http-check-name", "consul.server_http_check_name", One(""), ""),
    ("consul-server-rpc-check-name", "consul.server_rpc_check_name", One(""), ""),
    ("consul-server-serf-check-name", "consul.server_serf_check_name", One(""), ""),
    ("consul-server-service-name", "consul.server_service_name", One(""), ""),
    ("consul-ssl", "consul.ssl", Nothing, ""),
    ("consul-verify-ssl", "consul.verify_ssl", Nothing, ""),
    ("vault-address", "vault.address", One(""), ""),
    ("vault-allow-unauthenticated", "vault.allow_unauthenticated", Nothing, ""),
    ("vault-ca-file", "vault.ca_file", One(""), ""),
    ("vault-ca-path", "vault.ca_path", One(""), ""),
    ("vault-cert-file", "vault.cert_file", One(""), ""),
    ("vault-create-from-role", "vault.create_from_role", One(""), ""),
    ("vault-enabled", "vault.enabled", Nothing, ""),
    ("vault-key-file", "vault.key_file", One(""), ""),
    ("vault-tls-server-name", "vault.tls_server_name", One(""), ""),
    ("vault-tls-skip-verify", "vault.tls_skip_verify", Nothing, ""),
    ("vault-token", "vault.token", One(""), ""),
];

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        let dev = Arg::new("dev").long("dev").action(ArgAction::SetTrue);
        let config = Arg::new("config").long("config").value_name("PATH").action(ArgAction::Append);
        let settings = FLAGS.iter().map(|&(flag, _, takes, help)| {
            let arg = Arg::new(flag).long(flag).help(help).hide(help.is_empty());
            match takes {
                Nothing => arg.action(ArgAction::SetTrue),
                One(value) | Commas(value) => {
                    arg.action(ArgAction::Append).value_name(if value.is_empty() { "VALUE" } else { value })
                }
                Pair => arg.action(ArgAction::Append).value_name("KEY=VALUE"),
            }
        });
        command
            .arg(dev.help(
                "Be server and client, with raw_exec on. Without a data directory, everything ends with the agent",
            ))
            .arg(
                config
                    .value_parser(value_parser!(PathBuf))
                    .help("A configuration file, or a directory of them; may be repeated"),
            )
            .args(settings)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Flags, clap::Error> {
        let mut settings = Vec::new();
        for &(flag, setting, takes, _) in FLAGS {
            let location = Location::of(&format!("-{flag}"));
            let item = |name: &str, value| Item { name: name.into(), value, location: location.clone() };
            let texts = || matches.get_many::<String>(flag).into_iter().flatten();
            let pair = |text: &String| match text.split_once('=') {
                Some((key, value)) if !key.is_empty() => {
                    Ok(Value::Object(vec![item(key, Value::String(value.into()))]))
                }
                _ => Err(clap::Error::raw(ErrorKind::InvalidValue, format!("-{flag} takes KEY=VALUE, not {text:?}"))),
            };
            let values: Vec<Value> = match takes {
                Nothing => matches.get_flag(flag).then_some(Value::Bool(true)).into_iter().collect(),
                One(_) => texts().cloned().map(Value::String).collect(),
                Commas(_) => texts().flat_map(|text| commas(text)).map(|entry| Value::String(entry.into())).collect(),
                Pair => texts().map(pair).collect::<Result<_, _>>()?,
            };
            let (outer, inner) = setting.split_once('.').unwrap_or((setting, ""));
            let nest =
                |value| inner.rsplit_terminator('.').fold(value, |value, name| Value::Object(vec![item(name, value)]));
            settings.extend(values.into_iter().map(|value| item(outer, nest(value))));
        }
        let config = matches.get_many("config").into_iter().flatten().cloned().collect();
        Ok(Flags { dev: matches.get_flag("dev"), config, settings })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Flags::from_arg_matches(matches)?;
        Ok(())
    }
}

#[cfg(test)]
pub(crate) fn all() -> impl Iterator<Item = (&'static str, bool)> {
    FLAGS.iter().map(|&(flag, _, takes, _)| (flag, !matches!(takes, Nothing)))
}
