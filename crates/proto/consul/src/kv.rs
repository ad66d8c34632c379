//! Blocking queries of the KV store.

use std::{collections::BTreeMap, io};

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::StatusCode;
use serde::Deserialize;
use url::Url;

use crate::{CallError, Client};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyValues {
    /// Empty if the key does not exist.
    pub values: BTreeMap<String, Vec<u8>>,
    /// Consul's index at the time of the answer. It goes back if Consul is restored.
    pub index: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Pair {
    key: String,
    value: Option<String>,
}

impl Client {
    /// Reads `key`, or with `recurse` every key that begins with it, once Consul's index has passed `after_index`.
    ///
    /// `reserve` is called with the size that the answer is about to grow to. Its error ends the call, as
    /// [`CallError::TooLarge`].
    pub async fn read_keys(
        &self,
        key: &str,
        recurse: bool,
        after_index: u64,
        mut reserve: impl FnMut(usize) -> io::Result<()>,
    ) -> Result<KeyValues, CallError> {
        let mut response = self.http.get(self.kv_url(key, recurse, after_index)).send().await?;
        let index = response.headers().get("X-Consul-Index").and_then(|index| index.to_str().ok()?.parse().ok());
        let (pairs, index): (Vec<Pair>, _) = match (response.status(), index) {
            (StatusCode::NOT_FOUND, Some(index)) => (Vec::new(), index),
            (StatusCode::OK, Some(index)) => {
                let mut body = Vec::new();
                while let Some(chunk) = response.chunk().await? {
                    reserve(body.len() + chunk.len()).map_err(CallError::TooLarge)?;
                    body.extend_from_slice(&chunk);
                }
                (serde_json::from_slice(&body)?, index)
            }
            (status, _) => return Err(CallError::UnexpectedAnswer(status)),
        };
        let decode = |pair: Pair| Ok((pair.key, STANDARD.decode(pair.value.unwrap_or_default())?));
        Ok(KeyValues { values: pairs.into_iter().map(decode).collect::<Result<_, CallError>>()?, index })
    }

    pub(crate) fn kv_url(&self, key: &str, recurse: bool, after_index: u64) -> Url {
        let mut url = self.url(["kv"].into_iter().chain(key.split('/')));
        url.set_query(recurse.then_some("recurse"));
        url.query_pairs_mut().append_pair("index", &after_index.to_string());
        url
    }
}
