//! Follows keys in Consul's KV store with blocking queries. Dials only the address in the agent's config.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use reqwest::{Client, StatusCode, Url};
use serde::Deserialize;
use tarpan_kit::Backoff;
use tarpan_link::{Answer, Charge};

use super::feeds::{Slot, Value};
use super::text::over_limit;
use crate::ConsulConfig;
use crate::tls::{http_client, http_error};

/// Consul answers a blocking query after five minutes and a little at the latest.
const ANSWER_WAIT: Duration = Duration::from_secs(330);
/// Keeps a key that changes all the time, or a server that does not block, from causing a busy loop.
const LEAST_PAUSE: Duration = Duration::from_millis(50);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Pair {
    key: String,
    value: Option<String>,
}

/// An answer counts under `reading` while it arrives.
pub(super) async fn follow(config: ConsulConfig, key: String, recurse: bool, slot: Arc<Slot>, mut reading: Charge) {
    let trouble = |error: io::Error| slot.set(Value::Trouble(format!("Consul at {}: {error}", config.address)));
    let client = http_client(false).and_then(|client| {
        client.no_proxy().redirect(reqwest::redirect::Policy::none()).timeout(ANSWER_WAIT).build().map_err(http_error)
    });
    let (client, url) = match client.and_then(|client| Ok((client, url(&config, &key, recurse)?))) {
        Ok(both) => both,
        Err(error) => return trouble(error),
    };
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
    let mut index = 0;
    loop {
        let answer = ask(&client, &config, url.clone(), index, &mut reading).await;
        reading.release();
        let pause = match answer {
            Ok((keys, newest)) => {
                slot.set(Value::Keys(keys));
                // An index that goes back means that Consul was restored.
                index = if newest < index { 0 } else { newest.max(1) };
                backoff.reset();
                LEAST_PAUSE
            }
            Err(error) => {
                tracing::warn!(key, %error, "cannot read from Consul");
                match error.kind() {
                    io::ErrorKind::QuotaExceeded => slot.set(Value::Server(Answer::Refused(error.to_string()))),
                    _ => trouble(error),
                }
                index = 0;
                backoff.next_delay()
            }
        };
        tokio::time::sleep(pause).await;
    }
}

fn url(config: &ConsulConfig, key: &str, recurse: bool) -> io::Result<Url> {
    let address = &config.address;
    let mut url = Url::parse(&if address.contains("://") { address.clone() } else { format!("http://{address}") })
        .map_err(io::Error::other)?;
    // Pushed as segments, which leaves out `..`, so a key cannot name another route.
    url.path_segments_mut()
        .map_err(|()| io::Error::other("not an HTTP address"))?
        .pop_if_empty()
        .extend(["v1", "kv"])
        .extend(key.split('/'));
    url.set_query(recurse.then_some("recurse"));
    Ok(url)
}

async fn ask(
    client: &Client,
    config: &ConsulConfig,
    mut url: Url,
    index: u64,
    reading: &mut Charge,
) -> io::Result<(BTreeMap<String, Vec<u8>>, u64)> {
    url.query_pairs_mut().append_pair("index", &index.to_string());
    let request = config.token.iter().fold(client.get(url), |request, token| request.header("X-Consul-Token", token));
    let mut response = request.send().await.map_err(http_error)?;
    let newest = response.headers().get("X-Consul-Index").and_then(|index| index.to_str().ok()?.parse().ok());
    let (pairs, newest): (Vec<Pair>, _) = match (response.status(), newest) {
        (StatusCode::NOT_FOUND, Some(newest)) => (Vec::new(), newest),
        (StatusCode::OK, Some(newest)) => {
            let mut body = Vec::new();
            while let Some(chunk) = response.chunk().await.map_err(http_error)? {
                reading.set(body.len() + chunk.len()).map_err(over_limit)?;
                body.extend_from_slice(&chunk);
            }
            (serde_json::from_slice(&body).map_err(io::Error::other)?, newest)
        }
        (status, _) => return Err(io::Error::other(format!("it answered {status}"))),
    };
    let decode = |pair: Pair| {
        let value = base64::engine::general_purpose::STANDARD.decode(pair.value.unwrap_or_default());
        Ok((pair.key, value.map_err(io::Error::other)?))
    };
    Ok((pairs.into_iter().map(decode).collect::<io::Result<_>>()?, newest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_stays_below_the_kv_route() {
        let config = ConsulConfig { address: "consul.test:8500".into(), token: None };
        let url = |key, recurse| url(&config, key, recurse).unwrap().to_string();
        assert_eq!(url("a/b c/", true), "http://consul.test:8500/v1/kv/a/b%20c/?recurse");
        assert_eq!(url("../../acl/tokens?x#y", false), "http://consul.test:8500/v1/kv/acl/tokens%3Fx%23y");
        assert!(url("%2e%2e/.\t./acl", false).starts_with("http://consul.test:8500/v1/kv/"));
    }
}
