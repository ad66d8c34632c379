//! Reads an agent's earlier log from journald, through `journalctl`.
//!
//! Invariant: only an agent's unit can be read, and `journalctl` ends with its caller.

use std::{io, process::Stdio, time::Duration};

use futures_util::{StreamExt, stream};
use tarpan_link::CallError;
use tarpan_model::time::{Nanos, Timestamp};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    sync::Semaphore,
    time::timeout,
};

use super::{
    answer::{ByteStream, failed, too_many},
    host::REDACTED,
};

/// How long a failure of `journalctl` is waited for, while it can still be the answer's status.
const FIRST_OUTPUT: Duration = Duration::from_secs(2);

/// systemd's kinds of unit, other than services. A slice such as `tarpan-shop.slice` holds an environment's containers.
const OTHER_KINDS: [&str; 10] =
    ["automount", "device", "mount", "path", "scope", "slice", "socket", "swap", "target", "timer"];

static EXPORTS: Semaphore = Semaphore::const_new(4);

fn check_unit(unit: &str) -> Result<(), CallError> {
    let is_name = unit.len() < 256 && unit.chars().all(|c| c.is_ascii_alphanumeric() || ":-_.@".contains(c));
    let is_service = unit.rsplit_once('.').is_none_or(|(_, kind)| !OTHER_KINDS.contains(&kind));
    if is_name && is_service && (unit.contains("tarpan") || unit.contains("nomad")) {
        return Ok(());
    }
    Err(CallError::Invalid(format!(
        "{unit:?} is not an agent's systemd unit, a service with tarpan or nomad in its name"
    )))
}

/// What hooks print is for a management token only. An agent logs it at level `debug`, and the last line of a hook that
/// has failed at any level.
fn without_hook_output(line: Vec<u8>) -> Option<Vec<u8>> {
    let text = String::from_utf8_lossy(&line);
    if text.contains("add-ons") && (text.contains(" line=") || text.contains("\"line\":")) {
        return None;
    }
    if !text.contains("an add-on task failed") {
        return Some(line);
    }
    let cuts = [(" error=", format!(" error={REDACTED}")), ("\"error\":", format!("\"error\":\"{REDACTED}\"}}"))];
    let (at, end) = cuts.into_iter().filter_map(|(field, end)| Some((text.find(field)?, end))).min()?;
    Some(format!("{}{end}", &text[..at]).into())
}

pub(super) async fn read(unit: &str, since: Nanos, follow: bool) -> Result<ByteStream, CallError> {
    check_unit(unit)?;
    let permit = EXPORTS.try_acquire().map_err(|_| too_many("exports"))?;
    let from = (Timestamp::now().unix_seconds() - since.to_std().as_secs().cast_signed()).max(0);
    let mut command = Command::new("journalctl");
    command.args(["--no-pager", "--quiet", "--no-tail", &format!("--unit={unit}"), &format!("--since=@{from}")]);
    command.args(follow.then_some("--follow"));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().map_err(|error| failed(format!("cannot run journalctl: {error}")))?;
    let mut output = BufReader::new(child.stdout.take().ok_or_else(|| failed("journalctl has no output"))?);
    if let Ok(Ok([])) = timeout(FIRST_OUTPUT, output.fill_buf()).await {
        let ended = child.wait_with_output().await.map_err(failed)?;
        return match ended.status.success() {
            true => Ok(stream::empty().boxed()),
            false => Err(failed(format!("journalctl failed: {}", String::from_utf8_lossy(&ended.stderr).trim()))),
        };
    }
    // journald bounds the length of a line.
    let lines = stream::try_unfold((output.split(b'\n'), child, permit), |(mut lines, mut child, permit)| async {
        while let Some(line) = lines.next_segment().await? {
            if let Some(mut line) = without_hook_output(line) {
                line.push(b'\n');
                return Ok(Some((line.into(), (lines, child, permit))));
            }
        }
        match child.wait().await? {
            status if status.success() => Ok(None),
            status => Err(io::Error::other(format!("journalctl ended with {status}"))),
        }
    });
    Ok(lines.boxed())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_agents_unit_can_be_named() {
        for unit in ["tarpan", "tarpan.service", "nomad-client@2.service"] {
            assert_eq!(check_unit(unit), Ok(()));
        }
        for unit in
            ["", "sshd", "*tarpan*", "tarpan --all", "/tarpan", "[s]tarpan", "tarpan-shop.slice", "tarpan.scope"]
        {
            assert!(check_unit(unit).is_err(), "{unit}");
        }
    }

    #[test]
    fn a_failed_hook_is_shown_without_what_it_printed() {
        let shown = |line: &str| without_hook_output(line.into()).map(|line| String::from_utf8(line).unwrap());
        let text = shown(r#"WARN an add-on task failed task="run" error="exit 1: hunter2 "error": x""#);
        assert_eq!(text.unwrap(), r#"WARN an add-on task failed task="run" error=<redacted>"#);
        let json = shown(r#"{"message":"an add-on task failed","error":"hunter2 error=x","target":"t"}"#);
        assert_eq!(json.unwrap(), r#"{"message":"an add-on task failed","error":"<redacted>"}"#);
        assert_eq!(shown("WARN other error=x").unwrap(), "WARN other error=x");
    }
}
