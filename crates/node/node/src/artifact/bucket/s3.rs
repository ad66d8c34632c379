//! The requests of S3. The bucket is always in the path, which every server takes.

use std::io;

use reqwest::Response;
use tarpan_artifact_spec::{AwsKeys, Endpoint, Object, S3Options, aws_origin, is_region};
use url::Url;
use xmlparser::{ElementEnd, Token, Tokenizer};

use super::signature::sign;
use super::{MAX_ERROR_BYTES, MAX_PAGE_BYTES, Page, encode, query, refusal};
use crate::artifact::http::{self, Access, Client, has_content};
use crate::artifact::{Fetcher, refuse};
use crate::cloud::Metadata;
use crate::tls::read_body;

const DEFAULT_REGION: &str = "us-east-1";

pub struct Bucket {
    name: String,
    /// `None` for Amazon's in `region`.
    endpoint: Option<Url>,
    is_amazon: bool,
    region: String,
    keys: Option<AwsKeys>,
}

impl Bucket {
    pub(super) async fn open(
        fetcher: Fetcher<'_>,
        client: &Client,
        object: &Object,
        options: &S3Options,
    ) -> io::Result<Self> {
        let lent = fetcher.config.artifact_credentials.s3.iter().find(|access| {
            access.covers(fetcher.environment, object) && options.profile.as_ref().is_none_or(|it| *it == access.name)
        });
        let keys = match (&options.profile, &options.keys, lent) {
            (Some(profile), _, None) => {
                return refuse(format!(
                    "aws_profile is {profile:?}, but the node has no such s3 block for this environment and bucket"
                ));
            }
            (None, Some(own), _) => Some(own.clone()),
            (_, _, Some(lent)) => {
                client.permit_lending(&lent.name)?;
                Some(match &lent.login.keys {
                    Some(keys) => keys.clone(),
                    None => Metadata::of(fetcher.config).await?.aws_keys().await?,
                })
            }
            (None, None, None) => None,
        };
        let region = options.region.as_ref().or(lent.and_then(|lent| lent.login.region.as_ref()));
        let endpoint = match &object.endpoint {
            Endpoint::Unnamed => lent.and_then(|lent| lent.endpoint.clone()),
            Endpoint::Provider(url) | Endpoint::Custom(url) => Some(url.clone()),
        };
        Ok(Self {
            name: object.bucket.clone(),
            is_amazon: endpoint.is_none() || matches!(object.endpoint, Endpoint::Provider(_)),
            endpoint,
            region: region.map_or(DEFAULT_REGION, String::as_str).to_owned(),
            keys,
        })
    }

    pub(super) async fn get(&mut self, client: &Client, object: &Object) -> io::Result<Response> {
        let path: String = object.key.split('/').map(|part| format!("/{}", encode(part))).collect();
        self.request(client, &path, &query(&[("versionId", object.version.as_deref())])).await
    }

    pub(super) async fn list(&mut self, client: &Client, prefix: &str, token: Option<&str>) -> io::Result<Page> {
        let query = query(&[("continuation-token", token), ("list-type", Some("2")), ("prefix", Some(prefix))]);
        let body = read_body(self.request(client, "", &query).await?, MAX_PAGE_BYTES).await?;
        page(&body).map_or_else(|| refuse("the server's list of objects is not that of S3"), Ok)
    }

    async fn request(&mut self, client: &Client, path: &str, query: &str) -> io::Result<Response> {
        let mut response = self.send(client, path, query).await?;
        // The answer to a request for the wrong region names the right one.
        let named = response.headers().get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
        if let Some(region) = named.filter(|region| is_region(region) && !has_content(&response)) {
            self.region = region.to_owned();
            self.endpoint.take_if(|_| self.is_amazon);
            response = self.send(client, path, query).await?;
        }
        if has_content(&response) {
            return Ok(response);
        }
        let status = response.status();
        let found = elements(&read_body(response, MAX_ERROR_BYTES).await.unwrap_or_default()).unwrap_or_default();
        let code = found.iter().find(|(name, _)| name == "Code").map(|(_, code)| code.as_str());
        Err(refusal(status, code, self.keys.is_none()))
    }

    async fn send(&self, client: &Client, path: &str, query: &str) -> io::Result<Response> {
        let amazon = || Url::parse(&aws_origin(&self.region)).map_err(io::Error::other);
        let mut url = self.endpoint.clone().map_or_else(amazon, Ok)?;
        url.set_path(&format!("/{}{path}", self.name));
        url.set_query(Some(query).filter(|query| !query.is_empty()));
        let signed = self.keys.iter().flat_map(|keys| sign(&url, keys, &self.region, jiff::Timestamp::now()));
        let headers = http::headers(signed)?;
        client.get(url.clone(), Access { headers: &headers, origin: &url, netrc: None }).await
    }
}

/// `None` if it is no list, or one that is incomplete and cannot be continued.
fn page(xml: &[u8]) -> Option<Page> {
    let (mut page, mut is_truncated, mut is_list) = (Page { keys: Vec::new(), next: None }, false, false);
    for (name, text) in elements(xml)? {
        match name.as_str() {
            "Key" => page.keys.push(text),
            "NextContinuationToken" => page.next = Some(text).filter(|token| !token.is_empty()),
            "IsTruncated" => is_truncated = text == "true",
            "ListBucketResult" => is_list = true,
            _ => {}
        }
    }
    page.next.take_if(|_| !is_truncated);
    (is_list && is_truncated == page.next.is_some()).then_some(page)
}

/// The name of each element that is closed, with the text just before its end.
fn elements(xml: &[u8]) -> Option<Vec<(String, String)>> {
    let (mut found, mut content) = (Vec::new(), String::new());
    for token in Tokenizer::from(str::from_utf8(xml).ok()?) {
        match token.ok()? {
            Token::ElementStart { .. } => content.clear(),
            Token::Text { text } => content += &unescape(&text)?,
            Token::Cdata { text, .. } => content += &text,
            Token::ElementEnd { end: ElementEnd::Close(_, name), .. } => {
                found.push((name.to_string(), std::mem::take(&mut content)));
            }
            _ => {}
        }
    }
    Some(found)
}

fn unescape(text: &str) -> Option<String> {
    let mut parts = text.split('&');
    let mut plain = parts.next()?.to_owned();
    for part in parts {
        let (entity, rest) = part.split_once(';')?;
        plain.push(match entity {
            "amp" => '&',
            "lt" => '<',
            "gt" => '>',
            "quot" => '"',
            "apos" => '\'',
            _ => {
                let number = entity.strip_prefix('#')?;
                let code = number.strip_prefix('x').map_or_else(|| number.parse(), |hex| u32::from_str_radix(hex, 16));
                char::from_u32(code.ok()?)?
            }
        });
        plain += rest;
    }
    Some(plain)
}
