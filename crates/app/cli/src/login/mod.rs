//! `login-command`, `login` and `logout`: one line that sets up a person's command line.

mod saved;

use std::path::{PathBuf, absolute};

use anyhow::{Context, Result, ensure};
pub(crate) use saved::SavedLogin;
use tarpan_client::{Client, Settings};
use tarpan_model::time::Nanos;
use tarpan_tls::Fingerprint;
use tarpan_tls::cluster::SERVER_NAME;
use tarpan_wire::Span;
use tarpan_wire::acl::Token;

use crate::acl::TokenGrants;
use crate::node::{is_loopback, loopback_only_message};
use crate::output::{self, shell_quoted};

/// Make a token, and print the one line that sets up a person's command line with it
#[derive(clap::Args)]
pub(crate) struct LoginCommand {
    #[command(flatten)]
    grants: TokenGrants,
    /// Let the token expire after so long, such as 8h
    #[arg(long, value_name = "duration")]
    ttl: Option<Nanos>,
    /// Where the person reaches a server's API. Otherwise the address that the leader advertises
    #[arg(long, value_name = "host:port")]
    server: Option<String>,
}

impl LoginCommand {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let ca = client.authority().read().await?;
        ensure!(
            !ca.address.is_empty(),
            "the API does not use the cluster's own CA, since `tls.http` is set. Make a token with `tarpan acl token \
             create`, and have the person run `tarpan login` with -address, -ca-cert and -token"
        );
        let advertised = Some(ca.address).filter(|address| !is_loopback(address));
        let server = self.server.or(advertised).with_context(|| loopback_only_message("-server HOST:PORT"))?;
        let token =
            self.grants.apply_to(Token { expiration_ttl: self.ttl.map(Span), ..Token::default() }, client).await;
        let token = client.put_token(&token).read().await?;
        let accessor = output::optional_id(token.accessor_id, true);
        output::print_note(&format!("This line is a secret. `tarpan acl token delete {accessor}` ends it."));
        let address = format!("https://{}", server.trim_start_matches("https://"));
        let (address, fingerprint, secret) = (shell_quoted(&address), ca.fingerprint, token.secret_id);
        output::done(&format!("tarpan login -address {address} -fingerprint {fingerprint} -token {secret}"))
    }
}

/// Store -address, -token and the CA, for all later commands. `login-command` prints this command
#[derive(clap::Args)]
pub(crate) struct Login {
    /// Of the cluster's own CA. The token is not sent to a server that lacks it
    #[arg(long, value_name = "sha256:…")]
    fingerprint: Option<Fingerprint>,
}

impl Login {
    /// With nothing but what is stored, it fetches the CA again, as after a rotation.
    pub async fn run(self, mut settings: Settings) -> Result<u8> {
        let token = settings.token.clone().context("give the token with -token or in TARPAN_TOKEN")?;
        ensure!(!settings.tls.skip_verify, "a login must check its server; give -fingerprint or -ca-cert instead");
        if !settings.address.contains("://") {
            settings.address.insert_str(0, "https://");
        }
        let tls = &mut settings.tls;
        if let Some(fingerprint) = self.fingerprint {
            ensure!(
                settings.address.starts_with("https://"),
                "-fingerprint needs an address that starts with https://"
            );
            (tls.fingerprint, tls.ca_cert, tls.ca_path) = (Some(fingerprint), None, None);
            // So that no node can impersonate the server, and any of the server's addresses works.
            tls.server_name = Some(SERVER_NAME.into());
        }
        let make_absolute = |path: &Option<PathBuf>| path.as_deref().map(absolute).transpose();
        let saved = SavedLogin {
            address: settings.address.trim_end_matches('/').to_owned(),
            token,
            ca_cert: make_absolute(&tls.ca_cert)?,
            ca_path: make_absolute(&tls.ca_path)?,
            client_cert: make_absolute(&tls.client_cert)?,
            client_key: make_absolute(&tls.client_key)?,
            server_name: tls.server_name.clone(),
        };
        let client = Client::new(settings)?;
        client.own_token().send().await?;
        let ca = match saved.server_name.as_deref() {
            Some(SERVER_NAME) => Some(client.authority().read().await?.certificate),
            _ => None,
        };
        let path = saved.write(ca.as_deref())?;
        output::done(&format!("Logged in to {}. The token is in {}", client.address(), path.display()))
    }
}

pub(crate) fn logout() -> Result<u8> {
    output::done(if SavedLogin::remove()? {
        "Logged out. The token counts until it is deleted"
    } else {
        "Not logged in"
    })
}
