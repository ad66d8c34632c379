//! One request and its answer.
//!
//! Invariant: a name in a path reaches the agent as that very name. Only thin wrappers are generic, to keep
//! compile times short.

use std::fmt::Display;
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, Response, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tarpan_model::Index;

use crate::{Client, Error, Result, Stream, Watch};

/// A name, fit to be one segment of a path.
pub fn segment(name: &str) -> impl Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    utf8_percent_encode(name, RESERVED)
}

/// A request whose answer is a `T`.
#[must_use = "a request does nothing until it is sent"]
pub struct Request<T = Value> {
    parts: Parts,
    answer: PhantomData<fn() -> T>,
}

#[derive(Clone)]
pub(crate) struct Parts {
    client: Client,
    method: Method,
    path: String,
    params: Vec<(String, String)>,
    headers: Vec<(String, String)>,
    body: Result<Bytes, Arc<serde_json::Error>>,
}

impl<T> Request<T> {
    pub(crate) fn new(client: &Client, method: Method, path: String) -> Self {
        let (params, headers, body) = (Vec::new(), Vec::new(), Ok(Bytes::new()));
        Self { parts: Parts { client: client.clone(), method, path, params, headers, body }, answer: PhantomData }
    }

    /// Sets the type of the response.
    pub fn answering<U>(self) -> Request<U> {
        Request { parts: self.parts, answer: PhantomData }
    }

    pub fn param(mut self, name: &str, value: impl Display) -> Self {
        self.parts.params.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn optional(self, name: &str, value: Option<impl Display>) -> Self {
        match value {
            Some(value) => self.param(name, value),
            None => self,
        }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.parts.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn body(mut self, body: Vec<u8>) -> Self {
        self.parts.body = Ok(body.into());
        self
    }

    pub fn json(mut self, body: &impl Serialize) -> Self {
        self.parts.body = serde_json::to_vec(body).map(Bytes::from).map_err(Arc::new);
        self
    }

    /// Where it would go, without any password.
    pub fn url(&self) -> Result<String> {
        self.parts.client.check()?;
        let url = self.parts.url()?;
        Ok(format!("{}{}", url.origin().ascii_serialization(), &url[url::Position::BeforePath..]))
    }

    /// The answer as it came. Any status but 2xx is an error.
    pub async fn send(self) -> Result<Reply> {
        self.parts.send().await
    }

    /// The answer, piece by piece as it comes. Any status but 2xx is an error.
    pub async fn stream(self) -> Result<Stream> {
        self.parts.open().await?.succeeded().await
    }

    /// The answer, piece by piece, whatever its status.
    pub async fn open(self) -> Result<Stream> {
        self.parts.open().await
    }
}

impl<T: DeserializeOwned> Request<T> {
    pub async fn read(self) -> Result<T> {
        self.parts.send().await?.json()
    }

    /// `None` if there is no such thing.
    pub async fn find(self) -> Result<Option<T>> {
        match self.parts.send().await {
            Err(error) if error.is_not_found() => Ok(None),
            reply => reply?.json().map(Some),
        }
    }

    /// Repeats it as a blocking query.
    pub fn watch(self) -> Watch<T> {
        Watch::new(self.parts)
    }
}

impl Parts {
    pub fn after(&self, index: Index) -> Self {
        let mut parts = self.clone();
        parts.params.push(("index".into(), index.to_string()));
        parts
    }

    fn url(&self) -> Result<Url> {
        // A URL folds these away, which would turn `a/../b` into a request about `b`.
        if let Some(dots) = self.path.split('/').find(|part| matches!(*part, "." | "..")) {
            return Err(Error::InvalidName(dots.to_owned()));
        }
        let agent = &self.client.agent;
        let mut url = agent.base.clone();
        url.set_path(&format!("{}{}", agent.base.path().trim_end_matches('/'), self.path));
        for (name, value) in [("namespace", self.client.namespace()), ("region", self.client.region())] {
            if let Some(value) = value.filter(|_| self.params.iter().all(|(given, _)| given != name)) {
                url.query_pairs_mut().append_pair(name, value);
            }
        }
        if !self.params.is_empty() {
            url.query_pairs_mut().extend_pairs(&self.params);
        }
        Ok(url)
    }

    pub async fn open(self) -> Result<Stream> {
        let agent = self.client.agent.clone();
        let mut request = self.client.http()?.request(self.method.clone(), self.url()?);
        for (name, value) in self.headers {
            request = request.header(name, value);
        }
        let body = self.body.map_err(Error::Encode)?;
        if self.method != Method::GET || !body.is_empty() {
            request = request.body(body);
        }
        match request.send().await {
            Ok(response) => Ok(Stream { response, address: agent.address.clone(), path: self.path }),
            Err(error) => Err(Error::http(&agent.address, error)),
        }
    }

    pub async fn send(self) -> Result<Reply> {
        let Stream { response, address, path } = self.open().await?.succeeded().await?;
        let index = header(&response, tarpan_wire::header::INDEX).and_then(|index| index.parse().ok());
        let next_token = header(&response, tarpan_wire::header::NEXT_TOKEN).map(str::to_owned);
        let body = response.bytes().await.map_err(|error| Error::http(&address, error))?;
        Ok(Reply { index, next_token, body, path })
    }
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    str::from_utf8(response.headers().get(name)?.as_bytes()).ok().filter(|value| !value.is_empty())
}

/// A whole, successful answer.
#[derive(Debug, Clone)]
pub struct Reply {
    /// The index at which its data last changed.
    pub index: Option<Index>,
    /// Where the next page of a list starts.
    pub next_token: Option<String>,
    pub body: Bytes,
    pub(crate) path: String,
}

impl Reply {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        tarpan_wire::decode(&self.body).map_err(|error| Error::Answer { path: self.path.clone(), source: error.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;

    #[test]
    fn names_reach_the_agent_unchanged() {
        let address = "http://me:secret@127.0.0.1:1/behind/proxy/".into();
        let client = Client::new(Settings { address, ..Settings::default() }).unwrap().in_namespace("a&b");
        let request = client.get(format!("/v1/job/{}", segment("x/y ?#%2e"))).param("p", "1 2");
        assert_eq!(
            request.url().unwrap(),
            "http://127.0.0.1:1/behind/proxy/v1/job/x%2Fy%20%3F%23%252e?namespace=a%26b&p=1+2"
        );
        assert!(client.get("/v1/jobs").param("namespace", "c").url().unwrap().ends_with("jobs?namespace=c"));
        assert!(client.delete("/v1/var/a/../b").url().is_err());
    }
}
