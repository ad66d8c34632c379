//! Hands a task the token that proves who it is.
//!
//! Invariant: a server is asked only for a task that wants the token, and only once while the task's secrets last. So
//! a restart needs no server.

use std::io;

use tarpan_link::{Answer, Query};
use tarpan_model::driver::DriverKind;
use tarpan_model::job::{Identity, Task};
use tarpan_model::task_state::TaskEventType::SetupFailure;
use tokio::sync::mpsc;

use super::Failure;
use super::runner::Runner;
use crate::alloc::{Users, named_user};
use crate::env::Env;
use crate::files::{Ownership, slowly};

const VARIABLE: &str = "NOMAD_TOKEN";
const USUAL_FILE: &str = "secrets/nomad_token";
/// The agent's own copy.
const KEPT: &str = "secrets/.identity";
const MAX_BYTES: u64 = 64 * 1024;

fn wanted(task: &Task) -> Option<&Identity> {
    task.identity.as_ref().filter(|identity| identity.env || identity.file)
}

impl Runner<'_> {
    /// The task's directory must be ready. May be dropped and repeated.
    pub(super) async fn hand_identity(&self, task: &Task, env: &mut Env) -> Result<(), Failure> {
        let Some(identity) = wanted(task) else { return Ok(()) };
        let token = match self.kept_token(task).await {
            Some(token) => token,
            None => self.ask_for_token(task).await?,
        };
        let written = async {
            self.write_token(task, KEPT, &token, 0o600, Ownership::default()).await?;
            if !identity.file {
                return Ok(());
            }
            let file = if identity.filepath.is_empty() { USUAL_FILE.into() } else { env.expand(&identity.filepath) };
            // An image's user is not known here, so then any user of the task may read it.
            let user = match named_user(task, env) {
                Some(name) => {
                    let (users, driver) = (Users::of(self.node, self.cell), task.driver);
                    slowly(move || users.resolve(driver, Some(&name))).await.ok().flatten()
                }
                None => None,
            };
            let (mode, owner) = match user {
                Some(user) if task.driver != DriverKind::Docker => {
                    (0o600, Ownership { uid: Some(user.uid), gid: Some(user.gid) })
                }
                _ => (0o644, Ownership::default()),
            };
            self.write_token(task, &file, &token, mode, owner).await
        };
        let failed =
            |error: io::Error| Failure::passing(SetupFailure, format!("cannot write the task's token: {error}"));
        written.await.map_err(failed)?;
        env.vars.extend(identity.env.then(|| (VARIABLE.to_owned(), token)));
        Ok(())
    }

    /// For the commands that are run in a task that an earlier agent started.
    pub(super) async fn recall_identity(&self, task: &Task, env: &mut Env) {
        if wanted(task).is_some_and(|identity| identity.env) {
            env.vars.extend(self.kept_token(task).await.map(|token| (VARIABLE.to_owned(), token)));
        }
    }

    async fn kept_token(&self, task: &Task) -> Option<String> {
        let place = self.cell.dir.place(&task.name, task.driver.isolates_files(), KEPT);
        let bytes = self.cell.disk.run(move || place?.read(MAX_BYTES)).await.ok()?;
        String::from_utf8(bytes).ok().filter(|token| !token.is_empty() && token.bytes().all(|it| it.is_ascii_graphic()))
    }

    async fn ask_for_token(&self, task: &Task) -> Result<String, Failure> {
        let (sender, mut answers) = mpsc::channel(1);
        let deliver = move |answer| drop(sender.try_send(answer));
        let _watch = self.node.uplink.watches.add(self.cell.id, task.name.clone(), Query::Identity, deliver);
        match answers.recv().await {
            Some(Answer::Identity(token)) => Ok(token),
            Some(Answer::Refused(why)) => Err(Failure::passing(SetupFailure, format!("the task got no token: {why}"))),
            _ => Err(Failure::passing(SetupFailure, "the server did not answer with a token")),
        }
    }

    async fn write_token(&self, task: &Task, file: &str, token: &str, mode: u32, owner: Ownership) -> io::Result<()> {
        let (place, token) = (self.cell.dir.place(&task.name, task.driver.isolates_files(), file), token.to_owned());
        self.cell.disk.run(move || place?.write(token.as_bytes(), mode, owner)).await
    }
}
