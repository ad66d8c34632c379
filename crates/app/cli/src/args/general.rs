//! The options that every command has: the agent's address, credentials and colours.
//!
//! Invariant: a flag wins over its `TARPAN_*` variable, that over its `NOMAD_*` one, and that over what `login` has
//! stored. An empty value is no value.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use tarpan_client::{Client, Settings, TlsSettings};

use crate::login::SavedLogin;

const PACKAGED_SOCKET: &str = "/var/lib/tarpan/api.sock";

#[derive(Default, clap::Args)]
#[group(skip)]
pub struct GeneralOptions {
    /// The agent's address. Otherwise TARPAN_ADDR, NOMAD_ADDR, that of `login`, the packaged server's socket or
    /// http://127.0.0.1:4646
    #[arg(long, global = true, value_name = "url")]
    address: Option<String>,
    /// The namespace to work in, or * to look in all. Otherwise TARPAN_NAMESPACE, NOMAD_NAMESPACE or default
    #[arg(long, global = true)]
    namespace: Option<String>,
    /// The cluster's region. Otherwise TARPAN_REGION or NOMAD_REGION
    #[arg(long, global = true)]
    pub(crate) region: Option<String>,
    /// The secret of an access token. Otherwise TARPAN_TOKEN or NOMAD_TOKEN
    #[arg(long, global = true, value_name = "secret")]
    token: Option<String>,
    /// A PEM file of the authorities to trust. Otherwise TARPAN_CACERT or NOMAD_CACERT
    #[arg(long, global = true, value_name = "file")]
    ca_cert: Option<String>,
    /// A folder of such files. Otherwise TARPAN_CAPATH or NOMAD_CAPATH
    #[arg(long, global = true, value_name = "folder")]
    ca_path: Option<String>,
    /// A PEM certificate to show the agent. Otherwise TARPAN_CLIENT_CERT or NOMAD_CLIENT_CERT
    #[arg(long, global = true, value_name = "file")]
    client_cert: Option<String>,
    /// That certificate's key. Otherwise TARPAN_CLIENT_KEY or NOMAD_CLIENT_KEY
    #[arg(long, global = true, value_name = "file")]
    client_key: Option<String>,
    /// The name that the agent's certificate must have. Otherwise TARPAN_TLS_SERVER_NAME or NOMAD_TLS_SERVER_NAME
    #[arg(long, global = true, value_name = "name")]
    tls_server_name: Option<String>,
    /// Trust any certificate. Also TARPAN_SKIP_VERIFY or NOMAD_SKIP_VERIFY
    #[arg(long, global = true)]
    tls_skip_verify: bool,
    /// Print no colours. Also NO_COLOR, TARPAN_CLI_NO_COLOR or NOMAD_CLI_NO_COLOR
    #[arg(long, global = true)]
    no_color: bool,
    /// Print colours even into a pipe. Also TARPAN_CLI_FORCE_COLOR or NOMAD_CLI_FORCE_COLOR
    #[arg(long, global = true)]
    force_color: bool,
}

type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

impl GeneralOptions {
    /// With the process's environment, and then the user's login, filling in for flags that were not given.
    pub fn settings(self) -> anyhow::Result<Settings> {
        Ok(self.settings_with(SavedLogin::read()?))
    }

    /// What is wrong with the settings shows at the first request, so a command that needs no agent works all the same.
    pub(crate) fn client(self) -> anyhow::Result<Client> {
        let saved = match SavedLogin::read() {
            Ok(saved) => saved,
            Err(error) => return Ok(Client::unusable(self.settings_with(None), error.into())?),
        };
        let settings = self.settings_with(saved);
        Ok(Client::new(settings.clone()).or_else(|error| Client::unusable(settings, error.into()))?)
    }

    pub(crate) fn settings_with(self, saved: Option<SavedLogin>) -> Settings {
        self.settings_in(&|name| std::env::var(name).ok(), saved)
    }

    fn settings_in(self, environment: Environment, saved: Option<SavedLogin>) -> Settings {
        let pick = |flag: Option<String>, name| flag.filter(|value| !value.is_empty()).or(variable(environment, name));
        let skip_verify = variable(environment, "SKIP_VERIFY").map(|value| value.to_lowercase());
        let address = pick(self.address, "ADDR").or_else(|| Some(saved.as_ref()?.address.clone()));
        let mut settings = Settings {
            address: address.unwrap_or_else(default_address),
            namespace: pick(self.namespace, "NAMESPACE"),
            region: pick(self.region, "REGION"),
            token: pick(self.token, "TOKEN"),
            tls: TlsSettings {
                ca_cert: pick(self.ca_cert, "CACERT").map(PathBuf::from),
                ca_path: pick(self.ca_path, "CAPATH").map(PathBuf::from),
                fingerprint: None,
                client_cert: pick(self.client_cert, "CLIENT_CERT").map(PathBuf::from),
                client_key: pick(self.client_key, "CLIENT_KEY").map(PathBuf::from),
                server_name: pick(self.tls_server_name, "TLS_SERVER_NAME"),
                skip_verify: self.tls_skip_verify || matches!(skip_verify.as_deref(), Some("1" | "t" | "true")),
            },
        };
        if let Some(saved) = saved {
            saved.complete(&mut settings);
        }
        settings
    }

    /// Whether the user asked for colours or for none.
    pub(crate) fn colours(&self) -> Option<bool> {
        let environment = &|name: &str| std::env::var(name).ok();
        if self.no_color || variable(environment, "CLI_NO_COLOR").is_some() {
            Some(false)
        } else {
            (self.force_color || variable(environment, "CLI_FORCE_COLOR").is_some()).then_some(true)
        }
    }
}

/// The packaged server's socket, if that server runs and this user may open it.
fn default_address() -> String {
    UnixStream::connect(PACKAGED_SOCKET).map_or(Settings::default().address, |_| format!("unix://{PACKAGED_SOCKET}"))
}

fn variable(environment: Environment, name: &str) -> Option<String> {
    ["TARPAN_", "NOMAD_"].iter().filter_map(|prefix| environment(&format!("{prefix}{name}"))).find(|it| !it.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_beats_our_variable_which_beats_nomads() {
        let environment = |name: &str| match name {
            "TARPAN_TOKEN" => Some(String::new()),
            "TARPAN_ADDR" | "TARPAN_REGION" => Some("ours".to_owned()),
            "NOMAD_ADDR" | "NOMAD_REGION" | "NOMAD_TOKEN" => Some("theirs".to_owned()),
            "NOMAD_SKIP_VERIFY" => Some("false".to_owned()),
            _ => None,
        };
        let settings =
            GeneralOptions { region: Some("flag".into()), ..GeneralOptions::default() }.settings_in(&environment, None);
        assert_eq!(settings.region.as_deref(), Some("flag"));
        assert_eq!(settings.address, "ours");
        assert_eq!(settings.token.as_deref(), Some("theirs"));
        assert_eq!(settings.namespace, None);
        assert!(!settings.tls.skip_verify);
    }
}
