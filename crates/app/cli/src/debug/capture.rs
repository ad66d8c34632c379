//! Copies an agent's answers into a bundle's files. Only a failure to write is an error.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use tarpan_client::Request;
use tokio::time::{Instant, timeout, timeout_at};

use super::bundle::Bundle;
use crate::output;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// For each log, and for the events.
const MAX_STREAM_BYTES: usize = 256 << 20;

pub(super) struct Capture<'a> {
    pub bundle: &'a Bundle,
    pub stale: bool,
    /// When streams are ended.
    pub until: Instant,
}

impl Capture<'_> {
    pub async fn answer(&self, name: String, request: Request) -> Result<()> {
        let answer = timeout(ANSWER_TIMEOUT, request.optional("stale", self.stale.then_some(true)).send()).await;
        let bytes = match answer.context("the agent does not answer").and_then(|answer| Ok(answer?)) {
            Ok(answer) => answer.body.into(),
            Err(error) => failure(&name, &error),
        };
        write(&mut self.bundle.file(&name)?, &name, &bytes)
    }

    pub async fn log(&self, name: String, request: Request) -> Result<()> {
        self.stream(&name, request.param("plain", true), |line| Some(line.to_vec())).await
    }

    pub async fn events(&self, name: String, request: Request) -> Result<()> {
        self.stream(&name, request, without_payloads).await
    }

    /// Writes what `keep` makes of each line.
    async fn stream(&self, name: &str, request: Request, keep: fn(&[u8]) -> Option<Vec<u8>>) -> Result<()> {
        let mut file = self.bundle.file(name)?;
        // The outer error is the agent's, and the inner one the file's.
        let copying = async {
            let (mut stream, mut unread, mut total) = (request.stream().await?, Vec::new(), 0);
            while let Some(chunk) = stream.chunk().await? {
                total += chunk.len();
                ensure!(total <= MAX_STREAM_BYTES, "it was cut off at {}", output::bytes(MAX_STREAM_BYTES as u64));
                unread.extend_from_slice(&chunk);
                if !chunk.contains(&b'\n') {
                    continue;
                }
                let whole = unread.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
                let kept: Vec<_> = unread[..whole].split_inclusive(|byte| *byte == b'\n').filter_map(keep).collect();
                unread.drain(..whole);
                if let Err(error) = write(&mut file, name, &kept.concat()) {
                    return Ok(Err(error));
                }
            }
            anyhow::Ok(Ok(()))
        };
        match timeout_at(self.until, copying).await {
            Err(_) => Ok(()),
            Ok(Ok(written)) => written,
            Ok(Err(error)) => write(&mut file, name, &failure(name, &error)),
        }
    }
}

fn write(file: &mut File, name: &str, bytes: &[u8]) -> Result<()> {
    file.write_all(bytes).map_err(|error| anyhow!(error).context(format!("cannot write {name}")))
}

/// Warns, and gives the line that stands in the file.
fn failure(name: &str, error: &anyhow::Error) -> Vec<u8> {
    output::warn(&format!("{name}: {error:#}"));
    format!("{}\n", json!({"error": format!("{error:#}")})).into()
}

/// A line for each event of a line of the stream. A payload may be a whole job, or a token.
fn without_payloads(line: &[u8]) -> Option<Vec<u8>> {
    let mut batch: Value = serde_json::from_slice(line).ok()?;
    if let Some(error) = batch["Error"].as_str() {
        return Some(failure("the event stream", &anyhow!("{error}")));
    }
    let mut lines = String::new();
    for event in batch.get_mut("Events")?.as_array_mut()? {
        event.as_object_mut()?.shift_remove("Payload");
        lines += &format!("{event}\n");
    }
    Some(lines.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_that_was_cut_off_says_so() {
        assert_eq!(without_payloads(br#"{"Error": "it fell behind"}"#).unwrap(), b"{\"error\":\"it fell behind\"}\n");
        assert_eq!(without_payloads(b"{}"), None);
    }
}
