//! Gives a task its workload identity token.
//!
//! Invariant: a server is asked only for a task that wants the token, and only once while the task's secrets last. So a
//! restart needs no server.

use std::io;

use tarpan_files::run_blocking;
use tarpan_link::{Answer, Query};
use tarpan_model::task_state::TaskEventType::SetupFailure;
use tokio::sync::mpsc;

use super::{Additions, TaskProvision};
use crate::alloc::named_user;
use crate::env::{self, Env};
use crate::files::Ownership;
use crate::provision::{Failure, TaskCx};

const DEFAULT_FILE: &str = "secrets/nomad_token";
/// The agent's own copy.
const SAVED_FILE: &str = "secrets/.identity";
const MAX_BYTES: u64 = 64 * 1024;

#[derive(Default)]
pub(super) struct Identity;

impl TaskProvision for Identity {
    type State = ();

    fn wanted(&self, cx: &TaskCx<'_>) -> bool {
        cx.task().identity.as_ref().is_some_and(|identity| identity.env || identity.file)
    }

    async fn prepare(&self, cx: &TaskCx<'_>, (): &mut (), out: &mut Additions) -> Result<(), Failure> {
        let token = match saved_token(cx).await {
            Some(token) => token,
            None => request_token(cx).await?,
        };
        if wants_variable(cx) {
            out.env = env::with_token(&cx.machine, &cx.state_of_this_version(), cx.task(), Some(&token))?;
        }
        write_files(cx, &out.env, &token).await.map_err(Failure::cannot("write the task's token"))
    }

    /// For the commands that are run in the task.
    async fn resume(&self, cx: &TaskCx<'_>, (): &mut (), out: &mut Additions) -> Result<(), Failure> {
        if wants_variable(cx)
            && !out.lacks_env
            && let Some(token) = saved_token(cx).await
        {
            out.env = env::with_token(&cx.machine, &cx.state_of_this_version(), cx.task(), Some(&token))?;
        }
        Ok(())
    }
}

fn wants_variable(cx: &TaskCx<'_>) -> bool {
    cx.task().identity.as_ref().is_some_and(|identity| identity.env)
}

async fn saved_token(cx: &TaskCx<'_>) -> Option<String> {
    let task_path = cx.task_path(SAVED_FILE);
    let bytes = cx.cell.disk.run(move || task_path?.read(MAX_BYTES)).await.ok()?;
    String::from_utf8(bytes).ok().filter(|token| !token.is_empty() && token.bytes().all(|it| it.is_ascii_graphic()))
}

async fn request_token(cx: &TaskCx<'_>) -> Result<String, Failure> {
    let (sender, mut answers) = mpsc::channel(1);
    let _watch = cx.watch(cx.task().name.clone(), Query::Identity, move |answer| drop(sender.try_send(answer)));
    match answers.recv().await {
        Some(Answer::Identity(token)) => Ok(token),
        Some(Answer::Refused(why)) => Err(Failure::transient(SetupFailure, format!("the task got no token: {why}"))),
        _ => Err(Failure::transient(SetupFailure, "the server did not answer with a token")),
    }
}

async fn write_files(cx: &TaskCx<'_>, env: &Env, token: &str) -> io::Result<()> {
    write(cx, SAVED_FILE, token, 0o600, Ownership::default()).await?;
    let Some(identity) = cx.task().identity.as_ref().filter(|identity| identity.file) else { return Ok(()) };
    let file = if identity.filepath.is_empty() { DEFAULT_FILE.into() } else { env.expand(&identity.filepath) };
    let (users, driver) = (cx.users(), cx.task().driver);
    let user = match named_user(cx.task(), env).filter(|_| driver.spec().has_host_users()) {
        Some(name) => run_blocking(move || users.resolve(driver, Some(&name))).await.flatten().unwrap_or(None),
        None => None,
    };
    match user {
        Some(user) => write(cx, &file, token, 0o600, Ownership { uid: Some(user.uid), gid: Some(user.gid) }).await,
        // An image's user is not known here, so any user of the task may read it.
        None => write(cx, &file, token, 0o644, Ownership::default()).await,
    }
}

async fn write(cx: &TaskCx<'_>, file: &str, token: &str, mode: u32, owner: Ownership) -> io::Result<()> {
    let (task_path, token) = (cx.task_path(file), token.to_owned());
    cx.cell.disk.run(move || task_path?.write(token.as_bytes(), mode, owner)).await
}
