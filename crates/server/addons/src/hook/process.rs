//! Runs a bundle's programs, and passes files to and from them.
//!
//! Invariant: a program has a deadline, a clean environment and bounded output, and nothing of it is left afterwards.
//! It starts only once etcd has confirmed that this server leads, and does not outlast the server's lease. Under a root
//! agent it is its environment's user in namespaces of its own, and sees no file of the agent but its own bundle.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Read},
    os::unix::fs::{DirBuilderExt, PermissionsExt, chown, symlink},
    path::{Path, PathBuf},
    process::ExitStatus,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use rustix::fs::{Mode, OFlags};
use tarpan_bundle::{Component, document};
use tarpan_control::{Control, ScopedStore, SignError};
use tarpan_files::run_blocking;
use tarpan_host::{User, remove_tree};
use tarpan_kit::CancellationToken;
use tarpan_model::{addon::BundleFiles, id::Namespace, time::Nanos};
use tarpan_sandbox::{Confined, Confinement, HookSandbox, nft::FirewallError};
use tarpan_store::SubmitError;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::{AddonSettings, Panicked, log::HookLog};

/// How much of the tail of each output is kept.
const KEPT_OUTPUT_BYTES: usize = 64 << 10;
const MAX_RESULT_BYTES: u64 = 4 << 20;
const MAX_FILE_BYTES: u64 = 256 << 20;
/// How long output is waited for once the program has ended, since a process that left its group may hold the pipe.
const OUTPUT_GRACE: Duration = Duration::from_secs(1);
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Debug, thiserror::Error)]
pub enum ProcessError {
    #[error("cannot unpack the bundle in {}", folder.display())]
    Unpack { folder: PathBuf, source: io::Error },
    #[error("cannot make its token")]
    Token(#[source] SignError),
    #[error("cannot write its files")]
    WriteInputs(#[source] io::Error),
    #[error("it was not started, as the server cannot keep it from etcd")]
    Firewall(#[source] FirewallError),
    #[error("it was not started")]
    Unconfirmed(#[source] SubmitError),
    #[error("cannot start it")]
    Start(#[source] io::Error),
    #[error("cannot wait for it")]
    Wait(#[source] io::Error),
    #[error("it was cancelled")]
    Cancelled,
    #[error("it was stopped at its deadline of {timeout}{}", after_colon(last_line))]
    TimedOut { timeout: Nanos, last_line: Option<String> },
    #[error("{status}{}", after_colon(last_line))]
    Failed { status: ExitStatus, last_line: Option<String> },
    #[error("cannot read {name}")]
    ReadOutput { name: &'static str, source: io::Error },
    #[error(transparent)]
    Panicked(#[from] Panicked),
}

fn after_colon(line: &Option<String>) -> String {
    line.as_ref().map(|line| format!(": {line}")).unwrap_or_default()
}

/// The folder of one environment's bundle and runs.
pub struct HookRunner {
    folder: PathBuf,
    scope: Arc<ScopedStore>,
    settings: Arc<AddonSettings>,
    control: Control,
    log: Arc<HookLog>,
    /// Set if programs run in a sandbox.
    user: Option<User>,
    runs: AtomicU64,
}

pub struct Invocation<'a> {
    pub component: &'a Component,
    pub path: &'a str,
    /// It runs with `--config`, so its standard output is its result and is not logged.
    pub is_config_run: bool,
    /// The variables that name files, each with what the file holds at first.
    pub inputs: Vec<(&'static str, Vec<u8>)>,
    pub outputs: &'static [&'static str],
}

pub struct HookOutput {
    pub stdout: Vec<u8>,
    pub files: BTreeMap<&'static str, Vec<u8>>,
    /// Set if the program ended with a status other than 0.
    pub failure: Option<ProcessError>,
}

impl HookRunner {
    /// Writes the bundle to disk, in place of whatever an earlier run has left.
    pub async fn unpack(
        files: BundleFiles,
        scope: Arc<ScopedStore>,
        settings: Arc<AddonSettings>,
        control: Control,
        log: Arc<HookLog>,
    ) -> Result<Self, ProcessError> {
        run_blocking(move || {
            let namespace = scope.environment();
            let folder = settings.folder.join(namespace.as_str());
            let write = || {
                Self::clear(&settings, namespace)?;
                DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
                write_bundle(&folder.join("bundle"), &files)?;
                tarpan_host::is_root().then(|| settings.users.id_of(namespace).map(User::nobody_as)).transpose()
            };
            let user = write().map_err(|source| ProcessError::Unpack { folder: folder.clone(), source })?;
            let user = match &settings.network {
                Some(network) => user.map(|user| network.with_hook_group(user)),
                None => user,
            };
            Ok(Self { folder, scope, settings, control, log, user, runs: AtomicU64::new(0) })
        })
        .await
        .map_err(Panicked)?
    }

    /// Removes all of an environment's files. Blocks.
    pub fn clear(settings: &AddonSettings, namespace: &Namespace) -> io::Result<()> {
        remove_tree(&settings.folder.join(namespace.as_str()))
    }

    pub async fn run(
        &self,
        invocation: Invocation<'_>,
        cancel: &CancellationToken,
    ) -> Result<HookOutput, ProcessError> {
        let mut output = self.run_keeping_files(invocation, cancel).await?;
        output.failure.take().map_or(Ok(output), Err)
    }

    /// Like [`Self::run`], but also gives what a program has written before it failed.
    pub async fn run_keeping_files(
        &self,
        mut invocation: Invocation<'_>,
        cancel: &CancellationToken,
    ) -> Result<HookOutput, ProcessError> {
        let root = self.folder.join(format!("run-{}", self.runs.fetch_add(1, Ordering::Relaxed)));
        let mut files = std::mem::take(&mut invocation.inputs);
        files.extend(invocation.outputs.iter().map(|name| (*name, Vec::new())));
        let mut confinement = self.confinement(&invocation, &root, files.iter().map(|(name, _)| *name))?;
        let (own_root, user, ca_file) = (root.clone(), self.user.clone(), self.settings.ca_file.clone());
        let prepared =
            run_blocking(move || prepare(&own_root, user.as_ref(), files, ca_file).map_err(ProcessError::WriteInputs));
        let ran = match prepared.await.unwrap_or_else(|error| Err(Panicked(error).into())) {
            Ok(program) => {
                let shared = program.map(|program| (program, "/command/tarpan".into()));
                confinement.sandbox.iter_mut().for_each(|sandbox| sandbox.shared.extend(shared.clone()));
                self.with_cluster_ports_closed(self.supervise(&invocation, &confinement, cancel)).await
            }
            Err(error) => Err(error),
        };
        let outputs = invocation.outputs;
        run_blocking(move || {
            let read = |name: &&'static str| {
                Ok((
                    *name,
                    read_result(&root.join("files").join(name))
                        .map_err(|source| ProcessError::ReadOutput { name, source })?,
                ))
            };
            let files = || outputs.iter().map(read).collect::<Result<_, ProcessError>>();
            let answer = match ran {
                Ok(stdout) => files().map(|files| HookOutput { stdout, files, failure: None }),
                Err(failure @ ProcessError::Failed { .. }) => match files() {
                    Ok(files) => Ok(HookOutput { stdout: Vec::new(), files, failure: Some(failure) }),
                    Err(_) => Err(failure),
                },
                Err(other) => Err(other),
            };
            if let Err(error) = remove_tree(&root) {
                tracing::warn!(folder = %root.display(), %error, "cannot remove a hook's files");
            }
            answer
        })
        .await
        .map_err(Panicked)?
    }

    fn confinement<'a>(
        &self,
        invocation: &Invocation<'_>,
        root: &Path,
        files: impl Iterator<Item = &'a str>,
    ) -> Result<Confinement, ProcessError> {
        let Invocation { component, path, is_config_run, .. } = invocation;
        let on_host = self.folder.join("bundle");
        let (own, bundle) =
            if self.user.is_some() { (Path::new("/"), Path::new("/addons")) } else { (root, &*on_host) };
        let text = |path: PathBuf| path.to_string_lossy().into_owned();
        let mut env: BTreeMap<_, _> = files.map(|name| (name.to_owned(), text(own.join("files").join(name)))).collect();
        env.insert("PATH".into(), format!("{}:{PATH}", text(own.join("command"))));
        env.insert("MODULES_DIR".into(), text(bundle.join("modules")));
        env.insert("GLOBAL_HOOKS_DIR".into(), text(bundle.join("global-hooks")));
        env.extend(["HOME", "TMPDIR"].map(|name| (name.to_owned(), text(own.join("tmp")))));
        let lifetime = Nanos::from(self.settings.hook_timeout) + Nanos::minutes(1);
        let token = self.control.sign_for_environment(
            self.scope.environment(),
            &format!("hook {}/{path}", component.owner),
            lifetime,
        );
        let token = token.map_err(ProcessError::Token)?;
        let ca_file = self.settings.ca_file.as_ref().map(|_| ("CACERT", text(own.join("files/CACERT"))));
        let api = [
            ("ADDR", self.settings.address.clone()),
            ("NAMESPACE", self.scope.environment().to_string()),
            ("TOKEN", token),
        ];
        for (name, value) in api.into_iter().chain(ca_file) {
            env.extend(["TARPAN", "NOMAD"].map(|prefix| (format!("{prefix}_{name}"), value.clone())));
        }
        let program = bundle.join(&component.folder).join(path);
        Ok(Confinement {
            work_dir: program.parent().unwrap_or(bundle).to_owned(),
            program: text(program),
            args: Vec::from_iter(is_config_run.then(|| "--config".to_owned())),
            env,
            max_file_bytes: MAX_FILE_BYTES,
            limits: self.settings.hook_limits,
            sandbox: self.user.clone().map(|user| HookSandbox {
                root: root.into(),
                hidden: self.settings.hidden.clone(),
                shared: vec![(on_host.clone(), bundle.into())],
                user,
            }),
        })
    }

    async fn with_cluster_ports_closed<T>(
        &self,
        run: impl Future<Output = Result<T, ProcessError>>,
    ) -> Result<T, ProcessError> {
        let Some(network) = &self.settings.network else { return run.await };
        let servers = self.scope.cluster().map(|cluster| cluster.borrow().servers.clone()).unwrap_or_default();
        network.with_closed_ports(servers.into_iter().map(|server| server.link_address).collect(), run).await
    }

    /// Returns its standard output if it succeeds.
    async fn supervise(
        &self,
        invocation: &Invocation<'_>,
        confinement: &Confinement,
        cancel: &CancellationToken,
    ) -> Result<Vec<u8>, ProcessError> {
        let confirmed = cancel.run_until_cancelled(self.scope.confirm()).await.ok_or(ProcessError::Cancelled)?;
        confirmed.map_err(ProcessError::Unconfirmed)?;
        let lease_ends = self.scope.cluster().and_then(|cluster| cluster.borrow().lease_ends);
        let (mut process, stdout, stderr) =
            Confined::start(confinement, lease_ends).await.map_err(ProcessError::Start)?;
        let (mut out, mut err, ended) = (Vec::new(), Vec::new(), CancellationToken::new());
        let deadline = self.settings.hook_timeout;
        let wait = async {
            let status =
                cancel.run_until_cancelled(tokio::time::timeout(deadline, self.wait_within_lease(&mut process))).await;
            process.kill().await;
            ended.cancel();
            status
        };
        let read = async {
            // Cancel-safe: what has been read is in the buffers.
            tokio::select! {
                _ = async { tokio::join!(keep_tail(stdout, &mut out), keep_tail(stderr, &mut err)) } => {}
                () = async { ended.cancelled().await; tokio::time::sleep(OUTPUT_GRACE).await } => {}
            }
        };
        let (status, ()) = tokio::join!(wait, read);
        let logged = [Some(&out).filter(|_| !invocation.is_config_run), Some(&err)];
        for output in logged.into_iter().flatten() {
            self.log.write(&invocation.component.owner, invocation.path, &String::from_utf8_lossy(output));
        }
        let output = String::from_utf8_lossy(if err.trim_ascii().is_empty() { &out } else { &err });
        let last_line = output.trim_end().lines().last().map(|line| format!("{line:.300}"));
        match status {
            None => Err(ProcessError::Cancelled),
            Some(Err(_)) => Err(ProcessError::TimedOut { timeout: deadline.into(), last_line }),
            Some(Ok(Err(error))) => Err(ProcessError::Wait(error)),
            Some(Ok(Ok(status))) if status.success() => Ok(out),
            Some(Ok(Ok(status))) => Err(ProcessError::Failed { status, last_line }),
        }
    }

    /// Extends the process's deadline at each renewal of the lease. Cancel-safe.
    async fn wait_within_lease(&self, process: &mut Confined) -> io::Result<ExitStatus> {
        let Some(mut cluster) = self.scope.cluster() else { return process.wait().await };
        loop {
            let lease_ends = cluster.borrow_and_update().lease_ends;
            if let Some(deadline) = lease_ends {
                process.extend(deadline).await;
            }
            // Cancel-safe: both only wait.
            tokio::select! {
                status = process.wait() => return status,
                Ok(()) = cluster.changed() => {}
            }
        }
    }
}

async fn keep_tail(mut output: impl AsyncRead + Unpin, kept: &mut Vec<u8>) {
    let mut chunk = vec![0; 16 << 10];
    while let Ok(length @ 1..) = output.read(&mut chunk).await {
        kept.extend_from_slice(&chunk[..length]);
        kept.drain(..kept.len().saturating_sub(KEPT_OUTPUT_BYTES));
    }
}

/// Creates a folder and its parents with mode 0755, whatever the umask is.
fn make_folder(path: &Path) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|path| !path.is_dir()).collect();
    for path in missing.into_iter().rev() {
        fs::create_dir(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
    }
    Ok(())
}

fn write_bundle(folder: &Path, files: &BundleFiles) -> io::Result<()> {
    make_folder(folder)?;
    for (name, file) in files {
        let path = folder.join(name);
        path.parent().map_or(Ok(()), make_folder)?;
        let script = runnable_script(name, &file.content);
        fs::write(&path, script.as_ref().map_or(&file.content[..], String::as_bytes))?;
        fs::set_permissions(&path, Permissions::from_mode(if file.executable { 0o755 } else { 0o644 }))?;
    }
    Ok(())
}

/// The kernel cannot run a script that has a byte-order mark or CR in its first line. Among other line ends, a CR alone
/// may be data.
fn runnable_script(name: &str, content: &[u8]) -> Option<String> {
    let text = document::text(content).ok().filter(|text| text.starts_with("#!") || name.ends_with(".sh"))?;
    Some(if text.contains('\n') { text } else { text.replace('\r', "\n") })
}

/// Makes a run's folders and files. Returns this program's path if it still has to be mounted in the sandbox.
fn prepare(
    root: &Path,
    user: Option<&User>,
    mut files: Vec<(&'static str, Vec<u8>)>,
    ca_file: Option<PathBuf>,
) -> io::Result<Option<PathBuf>> {
    let chown_to_user = |path: &Path| user.map_or(Ok(()), |user| chown(path, Some(user.uid), Some(user.gid)));
    make_folder(&root.join("command"))?;
    for folder in ["files", "tmp"].map(|name| root.join(name)) {
        make_folder(&folder).and_then(|()| chown_to_user(&folder))?;
    }
    files.extend(ca_file.map(fs::read).transpose()?.map(|content| ("CACERT", content)));
    for (name, content) in files {
        let path = root.join("files").join(name);
        fs::write(&path, content).and_then(|()| chown_to_user(&path))?;
    }
    // After an upgrade in place the running program has no path.
    match std::env::current_exe().ok().filter(|program| program.is_file()) {
        Some(program) if user.is_none() => symlink(program, root.join("command/tarpan")).map(|()| None),
        program => Ok(program),
    }
}

/// The program may have put a link or a pipe in the file's place, which the agent must neither follow nor block on.
fn read_result(path: &Path) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let mut content = Vec::new();
    if !file.metadata()?.is_file()
        || file.take(MAX_RESULT_BYTES + 1).read_to_end(&mut content)? as u64 > MAX_RESULT_BYTES
    {
        return Err(io::Error::other(format!("it must be a plain file of at most {} MiB", MAX_RESULT_BYTES >> 20)));
    }
    Ok(content)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_runs_however_it_was_saved() {
        let plain = "#!/bin/sh\necho é\n";
        for end in ["\n", "\r\n", "\r"] {
            let marked = format!("\u{feff}{}", plain.replace('\n', end));
            let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
            for content in [plain.replace('\n', end).as_bytes(), marked.as_bytes(), &utf16] {
                assert_eq!(runnable_script("hooks/a", content).as_deref(), Some(plain));
            }
        }
        assert_eq!(runnable_script("a.sh", b"tr -d '\r'\n").as_deref(), Some("tr -d '\r'\n"));
        assert_eq!(runnable_script("data.csv", b"a\r\n"), None);
    }
}
