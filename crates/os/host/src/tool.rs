//! Finds and runs the host's network tools, such as `nft`, `iptables` and the CNI plugins.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

const TIMEOUT: Duration = Duration::from_secs(60);

/// A service's `PATH` may lack the directories that hold these tools.
fn search_path() -> OsString {
    let mut path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    path.push(":/usr/sbin:/sbin");
    path
}

pub fn find(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&search_path()).map(|dir| dir.join(name)).find(|path| path.is_file())
}

/// Gives `input` to the command and waits for its end, for a minute at most.
pub async fn run(command: &mut Command, input: &[u8]) -> std::io::Result<Output> {
    // In a group of its own, so that Ctrl-C does not leave rules half made.
    command.env("PATH", search_path()).process_group(0).kill_on_drop(true);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let finish = async {
        if let Some(mut stdin) = child.stdin.take() {
            let _ = stdin.write_all(input).await;
        }
        child.wait_with_output().await
    };
    tokio::time::timeout(TIMEOUT, finish).await?
}
