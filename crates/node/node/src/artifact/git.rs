//! Clones a repository with the machine's `git`, over the network only.
//!
//! Invariant: git has the credentials that the job gives it or the agent's configuration lends it, and none of the machine's.

use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process_group, prlimit};
use tarpan_artifact_spec::{Repository, redacted};
use tarpan_host::SizeCounter;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::http::check_size;
use super::netrc::Netrc;
use super::{Staging, refuse};

const MAX_ERROR_BYTES: u64 = 1024;
const MAX_FILES: u64 = 2_000_000;
const MAX_MEMORY_BYTES: u64 = 4 << 30;
const MEASURE_INTERVAL: Duration = Duration::from_secs(1);
/// The agent's variables that git inherits, in upper or lower case: the paths of programs, proxies and trusted
/// certificates.
const INHERITED: &str = "PATH LD_LIBRARY_PATH GIT_EXEC_PATH HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY \
    SSL_CERT_FILE SSL_CERT_DIR GIT_SSL_CAINFO GIT_SSL_CAPATH";
/// `ssh` finds its user's files even without `HOME`. These options leave it only the known hosts.
const SSH: &str = "ssh -F /dev/null -o BatchMode=yes -o IdentityAgent=none -o IdentitiesOnly=yes";

/// Leaves the work tree in `staging`. A size limit of zero means no limit.
pub(super) async fn clone(
    source: &Repository,
    insecure: bool,
    netrc: &Netrc,
    staging: &Staging,
    limit: u64,
) -> io::Result<()> {
    let has_key = write_key(source, &staging.0)?;
    if let Some(passwords) = netrc.for_git().filter(|_| !insecure) {
        write_private(&staging.0.join(".git-credentials"), passwords.as_bytes())?;
        write_private(&staging.0.join(".gitconfig"), b"[credential]\nhelper = store\n")?;
    }
    let git = Git { source, insecure, staging: &staging.0, has_key };
    let cloning = async {
        let depth = source.depth.filter(|depth| *depth > 0).map(|depth| format!("--depth={depth}"));
        let branch = depth.as_ref().and(source.reference.as_ref()).map(|reference| format!("--branch={reference}"));
        let options = depth.iter().chain(&branch).map(String::as_str);
        git.run(
            &["clone", "--quiet"].into_iter().chain(options).chain(["--", &source.address, "tree"]).collect::<Vec<_>>(),
        )
        .await?;
        if let Some(reference) = source.reference.as_deref().filter(|_| branch.is_none()) {
            git.run(&["-C", "tree", "checkout", "--quiet", reference, "--"]).await?;
        }
        if staging.tree().join(".gitmodules").exists() {
            git.run(&["-C", "tree", "submodule", "--quiet", "update", "--init", "--recursive"]).await?;
        }
        measure(staging, limit).await
    };
    let measuring = async {
        loop {
            tokio::time::sleep(MEASURE_INTERVAL).await;
            measure(staging, limit).await?;
        }
    };
    // Dropping the clone kills git.
    tokio::select! {
        outcome = cloning => outcome,
        outcome = measuring => outcome,
    }
}

async fn measure(staging: &Staging, limit: u64) -> io::Result<()> {
    // Git moves files while they are counted, so only the count after it has exited is exact.
    let mut count = SizeCounter::new(vec![staging.0.clone()]);
    while !count.is_done() {
        count = count.advance().await?;
        check_size(count.so_far().bytes, limit)?;
        if count.so_far().files > MAX_FILES {
            return refuse(format!("it holds more than the limit of {MAX_FILES} files"));
        }
    }
    Ok(())
}

/// A small repository can describe a checkout of any size, which git lists in memory first.
fn limit_memory(git: Pid) {
    let Rlimit { current, maximum } = getrlimit(Resource::Data);
    let current = Some(current.unwrap_or(u64::MAX).min(MAX_MEMORY_BYTES));
    // It may have ended already.
    let _ = prlimit(Some(git), Resource::Data, Rlimit { current, maximum });
}

fn write_key(source: &Repository, staging: &Path) -> io::Result<bool> {
    let Some(key) = &source.ssh_key else { return Ok(false) };
    let key = base64::engine::general_purpose::STANDARD.decode(key.replace(['\r', '\n'], ""));
    let key = key.or_else(|_| refuse("the option sshkey is not base64"))?;
    write_private(&staging.join("key"), &key).map(|()| true)
}

fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    io::Write::write_all(&mut std::fs::File::options().write(true).create_new(true).mode(0o600).open(path)?, content)
}

struct Git<'a> {
    source: &'a Repository,
    insecure: bool,
    staging: &'a Path,
    has_key: bool,
}

/// Kills git's helpers along with it.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

impl Git<'_> {
    async fn run(&self, args: &[&str]) -> io::Result<()> {
        let mut command = Command::new("git");
        command.args(args).current_dir(self.staging).process_group(0).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let is_inherited = |name: &OsStr| INHERITED.split(' ').any(|known| name.eq_ignore_ascii_case(known));
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| is_inherited(name)));
        // Credential helpers, headers and rewritten addresses are in git's configuration, and passwords in `.netrc`.
        command.env("HOME", self.staging).env("GIT_CONFIG_NOSYSTEM", "1");
        // These apply to submodules too, whose addresses the repository chooses.
        command.env("GIT_ALLOW_PROTOCOL", "http:https:ssh:git").env("GIT_TERMINAL_PROMPT", "0");
        if self.insecure {
            command.env("GIT_SSL_NO_VERIFY", "1");
        }
        if self.has_key {
            command.env("TARPAN_SSH_KEY", self.staging.join("key"));
            command.env("GIT_SSH_COMMAND", format!("{SSH} -i \"$TARPAN_SSH_KEY\""));
        } else {
            command.env("GIT_SSH_COMMAND", format!("{SSH} -o PubkeyAuthentication=no"));
        }
        let mut child = command.spawn().or_else(|error| refuse(format!("cannot run git on this node: {error}")))?;
        let mut group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        group.0.into_iter().for_each(limit_memory);
        let mut stderr_text = Vec::new();
        if let Some(mut stderr) = child.stderr.take() {
            (&mut stderr).take(MAX_ERROR_BYTES).read_to_end(&mut stderr_text).await?;
            tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await?;
        }
        let status = child.wait().await?;
        // Its pid may now be reused.
        group.0 = None;
        if status.success() {
            return Ok(());
        }
        let stderr_text =
            String::from_utf8_lossy(&stderr_text).replace(&self.source.address, &redacted(&self.source.address));
        refuse(format!("git failed: {}", stderr_text.split_whitespace().collect::<Vec<_>>().join(" ")))
    }
}
