//! A handler's answer, before it has its headers.

use axum::{body::Body, response::Response};
use hyper::{
    StatusCode,
    header::{CONTENT_TYPE, HeaderValue},
};
use serde::Serialize;
use tarpan_model::Index;
use tarpan_wire::header;

use crate::{error::Result, pretty::indented, share::TenantAccount, size_limit, streamed_array::StreamedArray};

pub(crate) const JSON: &str = "application/json";
pub(crate) const TEXT: &str = "text/plain; charset=utf-8";

#[derive(Default)]
pub(crate) struct Reply {
    pub status: StatusCode,
    pub content: Content,
    /// The index of the write.
    pub index: Option<Index>,
    pub next_token: Option<String>,
    /// It is an object that also has the headers of a read as fields.
    pub repeats_headers: bool,
}

#[derive(Default)]
pub(crate) enum Content {
    #[default]
    Empty,
    Json(Vec<u8>),
    JsonStream(Box<StreamedArray>),
    /// A stream or an upgrade, which has its own status.
    Raw(Box<Response>),
}

/// How an answer is to be sent.
pub(crate) struct SendOptions {
    pub pretty: bool,
    pub gzip: bool,
    /// The request has had its effect, so it is too late to refuse it.
    pub is_change: bool,
    pub account: TenantAccount,
}

impl Reply {
    pub fn json(value: &impl Serialize) -> Result<Self> {
        Ok(Self { content: Content::Json(size_limit::json(value)?), ..Self::default() })
    }

    /// The JSON is generated as fast as the caller reads it, unless it is short.
    pub fn streamed(array: StreamedArray) -> Result<Self> {
        let content = array.short_text()?.map_or_else(|| Content::JsonStream(Box::new(array)), Content::Json);
        Ok(Self { content, ..Self::default() })
    }

    pub fn written(value: &impl Serialize, index: Index) -> Result<Self> {
        Ok(Self { index: Some(index), content: Content::Json(serde_json::to_vec(value)?), ..Self::default() })
    }

    /// The answer to a write that returns no body.
    pub fn done(index: Index) -> Result<Self> {
        Ok(Self { index: Some(index), ..Self::default() })
    }

    pub fn repeating_headers(self) -> Self {
        Self { repeats_headers: true, ..self }
    }

    /// Adds the fields that [`Self::repeats_headers`] asks for.
    pub fn read_at(mut self, index: Index, knows_leader: bool, last_contact_ms: u64) -> Self {
        let end = match &mut self.content {
            Content::Json(json) if self.repeats_headers => json,
            Content::JsonStream(array) if self.repeats_headers => array.tail_mut(),
            _ => return self,
        };
        let last_contact = last_contact_ms.saturating_mul(1_000_000);
        end.pop();
        end.extend(format!(r#","Index":{index},"KnownLeader":{knows_leader},"LastContact":{last_contact}}}"#).bytes());
        self
    }

    pub fn raw(response: Response) -> Result<Self> {
        Ok(Self { content: Content::Raw(Box::new(response)), ..Self::default() })
    }

    pub fn stream(content_type: &'static str, body: Body) -> Result<Self> {
        Self::raw(typed(content_type, body))
    }

    pub fn finish(self, SendOptions { pretty, gzip, is_change, account }: SendOptions) -> Result<Response> {
        let mut response = match self.content {
            Content::Raw(response) => return Ok(*response),
            Content::Empty => Response::default(),
            Content::Json(json) => {
                let json = match pretty.then(|| indented(&json, 0)) {
                    Some(Ok(text)) => text,
                    Some(Err(error)) if !is_change => return Err(error),
                    Some(Err(_)) | None => json,
                };
                typed(
                    JSON,
                    if is_change { account.charge_answer_unchecked(json) } else { account.charge_answer(json)? }.into(),
                )
            }
            Content::JsonStream(array) => typed(JSON, array.into_body(pretty, account)?),
        };
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        if let Some(index) = self.index {
            headers.insert(header::INDEX, index.into());
        }
        if let Some(token) = self.next_token.and_then(|token| token.try_into().ok()) {
            headers.insert(header::NEXT_TOKEN, token);
        }
        Ok(if gzip { crate::gzip::compress(response) } else { response })
    }
}

fn typed(content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
