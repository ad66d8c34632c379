//! Sets the task's user and the paths hidden from it, and gives that user access to its directories.

use std::collections::BTreeSet;

use tarpan_driver_api::Mount;
use tarpan_files::run_blocking;
use tarpan_model::task_state::TaskEventType;

use super::{Additions, TaskProvision};
use crate::alloc::named_user;
use crate::provision::{Failure, TaskCx};

#[derive(Default)]
pub(super) struct User;

impl TaskProvision for User {
    type State = ();

    async fn prepare(&self, cx: &TaskCx<'_>, (): &mut (), out: &mut Additions) -> Result<(), Failure> {
        let is_sandboxed = cx.task().driver.spec().has_environment_users();
        let named = named_user(cx.task(), &out.env);
        if !is_sandboxed && named.is_none() {
            return Ok(());
        }
        let (users, number, name) = (cx.users(), cx.number, named.clone());
        let admitted = cx.cell.disk.run(move || {
            users.admit(number, name.as_deref())?;
            is_sandboxed.then(|| users.own_id()).transpose()
        });
        out.environment_uid = admitted.await.map_err(Failure::cannot("ready the task's user"))?;
        if is_sandboxed {
            out.hidden.extend_from_slice(&cx.config().hidden);
            advise_on_volumes(cx, named, &out.mounts).await;
        }
        Ok(())
    }
}

/// Adds an event for each volume that the task is meant to write in, but that belongs to the host's `nobody`.
async fn advise_on_volumes(cx: &TaskCx<'_>, named: Option<String>, mounts: &[Mount]) {
    let volumes: BTreeSet<_> = mounts.iter().filter(|mount| !mount.read_only).map(|it| it.host_path.clone()).collect();
    if volumes.is_empty() {
        return;
    }
    let (users, driver) = (cx.users(), cx.task().driver);
    let advice = run_blocking(move || users.advice_on_volumes(driver, named.as_deref(), &volumes)).await;
    for message in advice.flatten().unwrap_or_default() {
        cx.note(TaskEventType::Driver, message);
    }
}
