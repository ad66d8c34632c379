//! Follows keys in Consul's KV store with blocking queries. Dials only the address in the agent's config.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use tarpan_consul::{CallError, Client, ClientSettings, KeyValues};
use tarpan_kit::Backoff;
use tarpan_link::{Answer, Charge};
use tarpan_text::error_chain;

use super::subscriptions::{Latest, Value};
use super::text::over_limit;
use crate::ConsulConfig;

/// Consul answers a blocking query after a little over five minutes at the latest.
const QUERY_TIMEOUT: Duration = Duration::from_secs(330);
/// Keeps a key that changes all the time, or a server that does not block, from causing a busy loop.
const LEAST_PAUSE: Duration = Duration::from_millis(50);

/// A response is charged to `reading` while it arrives.
pub(super) async fn follow(config: ConsulConfig, key: String, recurse: bool, latest: Arc<Latest>, mut reading: Charge) {
    let ConsulConfig { address, token } = &config;
    let unavailable = |error: &dyn Error| Value::Unavailable(format!("Consul at {address}: {}", error_chain(error)));
    let settings = ClientSettings { address, token: token.as_deref(), ca_file: None, timeout: QUERY_TIMEOUT };
    let client = match Client::new(settings) {
        Ok(client) => client,
        Err(error) => return latest.set(unavailable(&error)),
    };
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
    let mut index = 0;
    loop {
        let answer = client.read_keys(&key, recurse, index, |bytes| reading.set(bytes).map_err(over_limit)).await;
        reading.release();
        let pause = match answer {
            Ok(KeyValues { values, index: newest }) => {
                latest.set(Value::Keys(values));
                // An index that goes back means that Consul was restored.
                index = if newest < index { 0 } else { newest.max(1) };
                backoff.reset();
                LEAST_PAUSE
            }
            Err(error) => {
                tracing::warn!(key, error = %error_chain(&error), "cannot read from Consul");
                latest.set(match error {
                    CallError::TooLarge(error) => Value::Server(Answer::Refused(error.to_string())),
                    error => unavailable(&error),
                });
                index = 0;
                backoff.next_delay()
            }
        };
        tokio::time::sleep(pause).await;
    }
}
