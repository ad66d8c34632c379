//! Finds the credentials for an image's registry: the task's own, then the node's file, then the node's helper.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Stdio;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use bollard::auth::DockerCredentials;
use serde::Deserialize;
use tarpan_driver_api::DriverError;
use tarpan_driver_spec::{DockerPlugin, RegistryAuth};
use tokio::io::AsyncWriteExt;

const HUB: &str = "https://index.docker.io/v1/";

/// Docker's `config.json`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct File {
    auths: BTreeMap<String, DockerCredentials>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperAnswer {
    username: String,
    secret: String,
}

/// The one name of the registry at an address, as `docker login` stores it.
fn canonical(address: &str) -> &str {
    let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
    match rest.split('/').next().unwrap_or(rest) {
        "docker.io" | "index.docker.io" | "registry-1.docker.io" => HUB,
        host => host,
    }
}

fn registry_of(image: &str) -> &str {
    match image.split_once('/') {
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => canonical(host),
        _ => HUB,
    }
}

pub async fn credentials(
    image: &str,
    own: Option<&RegistryAuth>,
    plugin: &DockerPlugin,
) -> Result<Option<DockerCredentials>, DriverError> {
    if let Some(RegistryAuth { username, password, email, server_address }) =
        own.filter(|own| **own != RegistryAuth::default()).cloned()
    {
        return Ok(Some(DockerCredentials {
            username,
            password,
            email,
            serveraddress: server_address,
            ..Default::default()
        }));
    }
    let registry = registry_of(image);
    let file = match &plugin.auth_config {
        Some(path) => {
            read(path).await.map_err(|e| DriverError::cannot(format_args!("read credentials from {path:?}"), e))?
        }
        None => File::default(),
    };
    let own_helper =
        file.cred_helpers.iter().find(|(address, _)| canonical(address) == registry).map(|(_, helper)| helper);
    let stored =
        file.auths.iter().find(|(address, _)| canonical(address) == registry).and_then(|(_, entry)| decode(entry));
    let helper = own_helper.or(file.creds_store.as_ref()).or(plugin.auth_helper.as_ref());
    let found = match (helper, stored) {
        (Some(helper), stored) if own_helper.is_some() || stored.is_none() => {
            ask(&format!("docker-credential-{helper}"), registry)
                .await
                .map_err(|e| DriverError::cannot(format_args!("get credentials from docker-credential-{helper}"), e))?
        }
        (_, stored) => stored,
    };
    Ok(found.map(|found| DockerCredentials { serveraddress: Some(registry.to_owned()), ..found }))
}

async fn read(path: &Path) -> std::io::Result<File> {
    Ok(serde_json::from_str(tarpan_text::strip_bom(&tokio::fs::read_to_string(path).await?))?)
}

/// `None` for an entry that only marks a login kept elsewhere.
fn decode(entry: &DockerCredentials) -> Option<DockerCredentials> {
    let mut entry = entry.clone();
    let pair = entry.auth.take().and_then(|auth| String::from_utf8(STANDARD.decode(auth).ok()?).ok());
    if let Some((username, password)) = pair.as_ref().and_then(|pair| pair.split_once(':')) {
        (entry.username, entry.password) = (Some(username.to_owned()), Some(password.to_owned()));
    }
    (entry.username.is_some() || entry.identitytoken.is_some() || entry.registrytoken.is_some()).then_some(entry)
}

async fn ask(program: &str, registry: &str) -> std::io::Result<Option<DockerCredentials>> {
    let mut command = tokio::process::Command::new(program);
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        // A helper with one answer need not read the question.
        let _ = stdin.write_all(registry.as_bytes()).await;
    }
    let output = child.wait_with_output().await?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim().to_owned();
        return if said.contains("credentials not found") { Ok(None) } else { Err(std::io::Error::other(said)) };
    }
    let HelperAnswer { username, secret } = serde_json::from_slice(&output.stdout)?;
    Ok(Some(match username.as_str() {
        "<token>" => DockerCredentials { identitytoken: Some(secret), ..Default::default() },
        _ => DockerCredentials { username: Some(username), password: Some(secret), ..Default::default() },
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_helper_is_asked_for_the_registry() {
        let scratch = tarpan_testkit::Scratch::new();
        let script = r#"#!/bin/sh
            [ "$1 $(cat)" = "get known" ] || { echo "credentials not found in native keychain"; exit 1; }
            echo '{"ServerURL": "known", "Username": "me", "Secret": "word"}'"#;
        let helper = scratch.join("helper").display().to_string();
        // Written by another process: a file that this one has open could be busy when a parallel test forks.
        let mut install = std::process::Command::new("install");
        tarpan_testkit::run(install.arg(scratch.write("source", script)).arg(&helper)).success();
        assert_eq!(ask(&helper, "known").await.unwrap().unwrap().password.unwrap(), "word");
        assert!(ask(&helper, "other").await.unwrap().is_none());
    }

    #[test]
    fn an_image_names_its_registry() {
        let images = ["redis:7", "library/redis", "docker.io/redis", "localhost/a", "example.com:5000/a/b:1"];
        assert_eq!(images.map(registry_of), [HUB, HUB, HUB, "localhost", "example.com:5000"]);
        assert_eq!(canonical("https://example.com/v2/"), "example.com");
    }
}
