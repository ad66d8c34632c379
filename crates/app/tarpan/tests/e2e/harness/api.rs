//! Calls an agent's HTTP API. Paths begin with `/v1`.

use serde_json::Value;
use tarpan_testkit::http::{self, Response};
use tarpan_testkit::wait_for;

use super::Agent;

impl Agent {
    /// A request whose answer may have any status.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: &str) -> Response {
        match http::request(method, &self.harness_address(), path, body) {
            Ok(response) => response,
            Err(error) => panic!("{method} {path}: {error}"),
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.succeed("GET", path, "")
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: &Value) -> Value {
        self.succeed("PUT", path, &body.to_string())
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Value {
        self.succeed("DELETE", path, "")
    }

    /// The entries of a list, or none for `null`.
    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value::<Option<_>>(self.get(path)).expect("a list").unwrap_or_default()
    }

    /// Reads `path` until it exists and `holds`, and gives it.
    #[track_caller]
    pub fn wait_for_json(&self, path: &str, what: &str, mut holds: impl FnMut(&Value) -> bool) -> Value {
        wait_for(&format!("{what}, at {path}"), || json_at(&self.harness_address(), path).filter(&mut holds))
    }

    #[track_caller]
    fn succeed(&self, method: &str, path: &str, body: &str) -> Value {
        let Response { status, body, .. } = self.request(method, path, body);
        assert!((200..300).contains(&status), "{method} {path} gave {status}: {body}");
        if body.is_empty() { Value::Null } else { serde_json::from_str(&body).expect("a JSON answer") }
    }
}

/// `None` while the agent does not answer with 200.
pub(super) fn json_at(address: &str, path: &str) -> Option<Value> {
    serde_json::from_str(&http::get(address, path).ok().filter(|response| response.status == 200)?.body).ok()
}
