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

use super::answer::{ByteStream, failed, too_many};

/// How long a failure of `journalctl` is waited for, while it can still be the answer's status.
const FIRST_OUTPUT: Duration = Duration::from_secs(2);

static EXPORTS: Semaphore = Semaphore::const_new(4);

fn check_unit(unit: &str) -> Result<(), CallError> {
    let is_name = unit.len() < 256 && unit.chars().all(|c| c.is_ascii_alphanumeric() || ":-_.@".contains(c));
    if is_name && (unit.contains("tarpan") || unit.contains("nomad")) {
        return Ok(());
    }
    Err(CallError::Invalid(format!("{unit:?} is not an agent's systemd unit, which has tarpan or nomad in its name")))
}

/// An agent at level `debug` logs what hooks print, which only a management token may read.
fn is_hook_output(line: &[u8]) -> bool {
    let line = String::from_utf8_lossy(line);
    line.contains("add-ons") && (line.contains(" line=") || line.contains("\"line\":"))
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
        while let Some(mut line) = lines.next_segment().await? {
            if !is_hook_output(&line) {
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
        for unit in ["", "sshd", "*tarpan*", "tarpan --all", "/tarpan", "[s]tarpan"] {
            assert!(check_unit(unit).is_err(), "{unit}");
        }
    }
}
