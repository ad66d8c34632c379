//! Downloads a task's artifacts into its directory, before its first run only.

use std::io;

use tarpan_files::run_blocking;
use tarpan_model::job::Artifact;
use tarpan_model::task_state::TaskEventType::{ArtifactDownloadFailed, DownloadingArtifacts};

use super::{Additions, TaskProvision};
use crate::alloc::named_user;
use crate::artifact::{self, ArtifactTurns, Fetcher};
use crate::egress::EgressPolicy;
use crate::env::Env;
use crate::files::Ownership;
use crate::provision::{Failure, TaskCx};

#[derive(Default)]
pub(super) struct Artifacts {
    turns: ArtifactTurns,
}

impl TaskProvision for Artifacts {
    type State = ();

    fn wanted(&self, cx: &TaskCx<'_>) -> bool {
        !cx.task().artifacts.is_empty()
    }

    async fn prepare(&self, cx: &TaskCx<'_>, (): &mut (), out: &mut Additions) -> Result<(), Failure> {
        if cx.state().task(cx.number).has_inputs {
            return Ok(());
        }
        cx.note(DownloadingArtifacts, "Client is downloading artifacts");
        for wanted in &cx.task().artifacts {
            self.fetch(cx, wanted, &out.env).await.map_err(|error| {
                let source = tarpan_artifact_spec::redacted(&wanted.getter_source);
                Failure::transient(ArtifactDownloadFailed, format!("failed to download artifact {source:?}: {error}"))
            })?;
        }
        cx.cell.update(|state| state.task_mut(cx.number).has_inputs = true);
        Ok(())
    }
}

impl Artifacts {
    async fn fetch(&self, cx: &TaskCx<'_>, wanted: &Artifact, env: &Env) -> io::Result<()> {
        let (users, driver, named) = (cx.users(), cx.task().driver, named_user(cx.task(), env));
        let user =
            if wanted.chown { run_blocking(move || users.resolve(driver, named.as_deref())).await?? } else { None };
        let owner = user.map(|user| Ownership { uid: Some(user.uid), gid: Some(user.gid) }).unwrap_or_default();
        let task_path = cx.task_path(&env.expand(&wanted.relative_dest))?;
        let fetcher = Fetcher {
            config: cx.config(),
            turns: &self.turns,
            alloc: cx.cell.id,
            environment: &cx.assignment().job.namespace,
            egress: &EgressPolicy::of(&cx.drivers, &cx.state()),
        };
        artifact::fetch(fetcher, wanted, env, task_path, owner).await
    }
}
