//! Refuses a task whose driver or user this node does not allow.

use tarpan_driver_api::DriverError;
use tarpan_files::run_blocking;
use tarpan_host::lookup_user;
use tarpan_model::task_state::TaskEventType;

use super::{Additions, TaskProvision};
use crate::alloc::named_user;
use crate::provision::{Failure, TaskCx};

#[derive(Default)]
pub(super) struct Permissions;

impl TaskProvision for Permissions {
    type State = ();

    async fn prepare(&self, cx: &TaskCx<'_>, (): &mut (), out: &mut Additions) -> Result<(), Failure> {
        let (config, driver) = (cx.config(), cx.task().driver);
        if !config.drivers.contains(&driver) {
            return Err(DriverError::Refused(format!("this node does not allow the driver {driver}")).into());
        }
        let Some(user) = named_user(cx.task(), &out.env).filter(|_| config.user_checked_drivers.contains(&driver))
        else {
            return Ok(());
        };
        let (name, denylist) = (user.clone(), config.user_denylist.clone());
        match run_blocking(move || is_listed(&name, &denylist)).await {
            Ok(false) => Ok(()),
            Ok(true) => Err(Failure::permanent(
                TaskEventType::FailedValidation,
                format!("this node does not let {driver} tasks run as {user:?} (user.denylist)"),
            )),
            Err(error) => Err(Failure::transient(TaskEventType::SetupFailure, error)),
        }
    }
}

/// Compares by number too, or `user = "0"` would get past a ban on root. Blocks.
fn is_listed(user: &str, list: &[String]) -> bool {
    let uid = |name: &str| lookup_user(name).ok().map(|user| user.uid);
    list.iter().any(|listed| listed == user || uid(listed).is_some_and(|id| Some(id) == uid(user)))
}
