//! The requests of Google Cloud Storage's JSON API.

use std::io;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use reqwest::Response;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap};
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use serde_json::json;
use tarpan_artifact_spec::{Endpoint, Object};
use tarpan_files::{read_text, run_blocking};
use url::Url;

use super::{MAX_ERROR_BYTES, MAX_PAGE_BYTES, Page, encode, query, refusal};
use crate::artifact::http::{self, Access, Client, has_content};
use crate::artifact::{Fetcher, refuse};
use crate::cloud::{AccessToken, Metadata};
use crate::tls::{http_client, http_error, read_body};

const GOOGLE: &str = "https://storage.googleapis.com";
const READ_ONLY: &str = "https://www.googleapis.com/auth/devstorage.read_only";
const TOKEN_SECONDS: i64 = 3600;

pub struct Bucket {
    name: String,
    endpoint: Url,
    /// Empty, or an `Authorization`.
    headers: HeaderMap,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct List {
    #[serde(default)]
    items: Vec<Item>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
struct Item {
    name: String,
}

impl Bucket {
    pub(super) async fn open(
        fetcher: Fetcher<'_>,
        client: &Client,
        object: &Object,
        of_job: Option<&HeaderMap>,
    ) -> io::Result<Self> {
        let lent = fetcher.config.artifact_credentials.gcs.iter().find(|it| it.covers(fetcher.environment, object));
        let headers = match (of_job.and_then(|headers| headers.get(AUTHORIZATION)), lent) {
            (Some(own), _) => HeaderMap::from_iter([(AUTHORIZATION, own.clone())]),
            (None, Some(lent)) => {
                client.permit_lending(&lent.name)?;
                let token = match &lent.login.key_file {
                    Some(path) => log_in(path.clone()).await.or_else(|error| {
                        refuse(format!("cannot log in with the key of the node's gcs block {:?}: {error}", lent.name))
                    })?,
                    None => Metadata::of(fetcher.config).await?.google_token().await?,
                };
                http::headers([(AUTHORIZATION, format!("Bearer {}", token.access_token))])?
            }
            (None, None) => HeaderMap::new(),
        };
        let endpoint = match (&object.endpoint, lent.and_then(|lent| lent.endpoint.as_ref())) {
            (Endpoint::Provider(url) | Endpoint::Custom(url), _) | (Endpoint::Unnamed, Some(url)) => url.clone(),
            (Endpoint::Unnamed, None) => Url::parse(GOOGLE).map_err(io::Error::other)?,
        };
        Ok(Self { name: object.bucket.clone(), endpoint, headers })
    }

    pub(super) async fn get(&self, client: &Client, object: &Object) -> io::Result<Response> {
        let query = query(&[("alt", Some("media")), ("generation", object.version.as_deref())]);
        self.request(client, &format!("/{}?{query}", encode(&object.key))).await
    }

    pub(super) async fn list(&self, client: &Client, prefix: &str, token: Option<&str>) -> io::Result<Page> {
        let query =
            query(&[("fields", Some("items/name,nextPageToken")), ("pageToken", token), ("prefix", Some(prefix))]);
        let body = read_body(self.request(client, &format!("?{query}")).await?, MAX_PAGE_BYTES).await?;
        let list: List =
            serde_json::from_slice(&body).or_else(|_| refuse("the server's list of objects is not that of GCS"))?;
        let next = list.next_page_token.filter(|token| !token.is_empty());
        Ok(Page { keys: list.items.into_iter().map(|item| item.name).collect(), next })
    }

    async fn request(&self, client: &Client, rest: &str) -> io::Result<Response> {
        let url = self.endpoint.join(&format!("/storage/v1/b/{}/o{rest}", self.name)).map_err(io::Error::other)?;
        let response = client.get(url, Access { headers: &self.headers, origin: &self.endpoint, netrc: None }).await?;
        if has_content(&response) {
            return Ok(response);
        }
        Err(refusal_in_json(response, "/error/errors/0/reason", self.headers.is_empty()).await)
    }
}

async fn refusal_in_json(response: Response, code_at: &str, is_anonymous: bool) -> io::Error {
    let status = response.status();
    let body = read_body(response, MAX_ERROR_BYTES).await.unwrap_or_default();
    let body: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    refusal(status, body.pointer(code_at).and_then(|code| code.as_str()), is_anonymous)
}

#[derive(Deserialize)]
struct ServiceAccount {
    client_email: String,
    private_key: String,
    token_uri: String,
}

/// Trades a signed assertion for a token that can only read (RFC 7523).
async fn log_in(key_file: PathBuf) -> io::Result<AccessToken> {
    let (account, assertion) = run_blocking(move || {
        // The parser's error could quote the key.
        let account: ServiceAccount = serde_json::from_str(&read_text(&key_file)?)
            .or_else(|_| refuse("it is not the JSON key of a service account"))?;
        match assertion(&account, jiff::Timestamp::now().as_second()) {
            Some(assertion) => Ok((account, assertion)),
            None => refuse("its private_key is not an RSA key"),
        }
    })
    .await??;
    let form =
        query(&[("grant_type", Some("urn:ietf:params:oauth:grant-type:jwt-bearer")), ("assertion", Some(&assertion))]);
    let request = http_client(false)?.build().map_err(http_error)?.post(&account.token_uri);
    let request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form);
    let response = request.send().await.map_err(http_error)?;
    if !has_content(&response) {
        return Err(refusal_in_json(response, "/error", false).await);
    }
    serde_json::from_slice(&read_body(response, MAX_ERROR_BYTES).await?).or_else(|_| refuse("the answer has no token"))
}

fn assertion(account: &ServiceAccount, now: i64) -> Option<String> {
    let key = PrivatePkcs8KeyDer::from_pem_slice(account.private_key.as_bytes()).ok()?;
    let key = RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok()?;
    let (issuer, audience) = (&account.client_email, &account.token_uri);
    let claims = json!({"iss": issuer, "aud": audience, "scope": READ_ONLY, "iat": now, "exp": now + TOKEN_SECONDS});
    let signed =
        [json!({"alg": "RS256", "typ": "JWT"}), claims].map(|it| URL_SAFE_NO_PAD.encode(it.to_string())).join(".");
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &ring::rand::SystemRandom::new(), signed.as_bytes(), &mut signature).ok()?;
    Some(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
}
