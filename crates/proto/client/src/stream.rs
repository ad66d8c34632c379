//! Answers that are read while they are still being written: files and logs.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use tarpan_wire::fs::Frame;

use crate::{Error, Result};

/// How much of an error's text is kept. A server that is not an agent may answer with a whole web page.
const MAX_ERROR_BYTES: usize = 256 * 1024;
const MAX_FRAME_BYTES: usize = 64 * 1024 * 1024;

pub struct Stream {
    pub(crate) response: reqwest::Response,
    pub(crate) address: String,
    pub(crate) path: String,
}

impl Stream {
    pub fn status(&self) -> u16 {
        self.response.status().as_u16()
    }

    pub fn headers(&self) -> Vec<(String, String)> {
        let headers = self.response.headers().iter();
        headers.map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into())).collect()
    }

    /// The next piece, or `None` at the end. Cancel-safe.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        self.response.chunk().await.map_err(|error| Error::http(&self.address, error))
    }

    /// Reads it as the pieces of a log or a followed file.
    pub fn frames(self) -> Frames {
        Frames { stream: self, unread: Vec::new() }
    }

    pub(crate) async fn succeeded(self) -> Result<Self> {
        if self.response.status().is_success() { Ok(self) } else { Err(self.into_error().await) }
    }

    pub(crate) async fn into_error(mut self) -> Error {
        let mut body = Vec::new();
        while body.len() < MAX_ERROR_BYTES
            && let Ok(Some(chunk)) = self.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        Error::Status { status: self.status(), path: self.path, body: String::from_utf8_lossy(&body).trim().to_owned() }
    }
}

pub struct Frames {
    stream: Stream,
    unread: Vec<u8>,
}

impl Frames {
    /// The next frame, or `None` at the end. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Frame>> {
        loop {
            if let Some(frame) = take_frame(&mut self.unread).map_err(|error| self.malformed(error.into()))? {
                return Ok(Some(frame));
            }
            match self.stream.chunk().await? {
                Some(_) if self.unread.len() > MAX_FRAME_BYTES => {
                    return Err(self.malformed("a frame has no end".into()));
                }
                Some(chunk) => self.unread.extend_from_slice(&chunk),
                None if self.unread.trim_ascii().is_empty() => return Ok(None),
                None => return Err(self.malformed("it ends in the middle of a frame".into())),
            }
        }
    }

    fn malformed(&self, source: Box<dyn std::error::Error + Send + Sync>) -> Error {
        Error::Answer { path: self.stream.path.clone(), source }
    }
}

fn take_frame<T: DeserializeOwned>(unread: &mut Vec<u8>) -> serde_json::Result<Option<T>> {
    let mut values = serde_json::Deserializer::from_slice(unread).into_iter();
    let frame = match values.next() {
        Some(Err(error)) if error.is_eof() => return Ok(None),
        frame => frame.transpose()?,
    };
    let length = values.byte_offset();
    unread.drain(..length);
    Ok(frame)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn frames_may_be_cut_anywhere() {
        let (mut unread, mut frames) = (Vec::new(), Vec::<Value>::new());
        for byte in r#"{"Data":"}é{"}{} {"Offset":12}"#.bytes() {
            unread.push(byte);
            frames.extend(take_frame::<Value>(&mut unread).unwrap());
        }
        assert_eq!(frames, [json!({"Data": "}é{"}), json!({}), json!({"Offset": 12})]);
        assert!(take_frame::<Value>(&mut b"<html>".to_vec()).is_err());
    }
}
