//! A task's environment variables, apart from those that later provisions add.

use super::{Additions, TaskProvision};
use crate::env;
use crate::provision::{Failure, TaskCx};

#[derive(Default)]
pub(super) struct Environment;

impl TaskProvision for Environment {
    type State = ();

    async fn prepare(&self, cx: &TaskCx<'_>, (): &mut (), out: &mut Additions) -> Result<(), Failure> {
        let state = cx.state_of_this_version();
        // The group's services are registered once a task runs, and by then nothing can fail.
        env::of_group(&cx.machine, &state)?;
        out.env = env::of_task(&cx.machine, &state, cx.task())?;
        Ok(())
    }

    async fn resume(&self, cx: &TaskCx<'_>, (): &mut (), out: &mut Additions) -> Result<(), Failure> {
        let env = env::of_task(&cx.machine, &cx.state_of_this_version(), cx.task());
        out.lacks_env = env.is_err();
        out.env = env?;
        Ok(())
    }
}
