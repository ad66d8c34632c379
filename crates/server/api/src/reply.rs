//! A handler's answer, before it has its headers.

use axum::{body::Body, response::Response};
use hyper::{
    StatusCode,
    header::{CONTENT_TYPE, HeaderValue},
};
use serde::Serialize;
use tarpan_model::Index;
use tarpan_wire::header;

use crate::{capped, error::Result, pieces::Pieces, pretty::indented, share::Account};

pub(crate) const JSON: &str = "application/json";
pub(crate) const TEXT: &str = "text/plain; charset=utf-8";

#[derive(Default)]
pub(crate) struct Reply {
    pub status: StatusCode,
    pub content: Content,
    /// Of the write.
    pub index: Option<Index>,
    pub next_token: Option<String>,
}

#[derive(Default)]
pub(crate) enum Content {
    #[default]
    Empty,
    Json(Vec<u8>),
    JsonInPieces(Box<Pieces>),
    /// A stream or an upgrade, which has its own status.
    Raw(Box<Response>),
}

/// How an answer is to be sent.
pub(crate) struct Delivery {
    pub pretty: bool,
    /// The request has had its effect, so it is too late to refuse it.
    pub is_change: bool,
    pub account: Account,
}

impl Reply {
    pub fn json(value: &impl Serialize) -> Result<Self> {
        Ok(Self { content: Content::Json(capped::json(value)?), ..Self::default() })
    }

    /// Its text is made as fast as the caller reads it, unless it is short.
    pub fn in_pieces(pieces: Pieces) -> Result<Self> {
        let content = pieces.short_text()?.map_or_else(|| Content::JsonInPieces(Box::new(pieces)), Content::Json);
        Ok(Self { content, ..Self::default() })
    }

    pub fn written(value: &impl Serialize, index: Index) -> Result<Self> {
        Ok(Self { index: Some(index), content: Content::Json(serde_json::to_vec(value)?), ..Self::default() })
    }

    /// A write that has nothing to tell.
    pub fn done(index: Index) -> Result<Self> {
        Ok(Self { index: Some(index), ..Self::default() })
    }

    pub fn raw(response: Response) -> Result<Self> {
        Ok(Self { content: Content::Raw(Box::new(response)), ..Self::default() })
    }

    pub fn stream(content_type: &'static str, body: Body) -> Result<Self> {
        Self::raw(typed(content_type, body))
    }

    pub fn finish(self, Delivery { pretty, is_change, account }: Delivery) -> Result<Response> {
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
                    if is_change { account.hold_answer_anyway(json) } else { account.hold_answer(json)? }.into(),
                )
            }
            Content::JsonInPieces(pieces) => typed(JSON, pieces.into_body(pretty, account)?),
        };
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        if let Some(index) = self.index {
            headers.insert(header::INDEX, index.into());
        }
        if let Some(token) = self.next_token.and_then(|token| token.try_into().ok()) {
            headers.insert(header::NEXT_TOKEN, token);
        }
        Ok(response)
    }
}

fn typed(content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
