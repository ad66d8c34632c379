//! Renders a task's templates before each run, and again whenever their data changes.

use std::sync::Arc;

use super::{Additions, TaskProvision};
use crate::alloc::lifecycle;
use crate::env;
use crate::provision::{Failure, TaskCx};
use crate::templates::{DataSubscriptions, Renderer, TaskTemplates};

#[derive(Default)]
pub(super) struct Templates {
    renderer: Arc<Renderer>,
}

#[derive(Default)]
pub(super) struct State {
    of_run: Option<Box<TaskTemplates>>,
    /// Kept across runs, so that a restart has the data at hand.
    subscriptions: DataSubscriptions,
}

impl TaskProvision for Templates {
    type State = State;

    fn wanted(&self, cx: &TaskCx<'_>) -> bool {
        !cx.task().templates.is_empty()
    }

    async fn prepare(&self, cx: &TaskCx<'_>, state: &mut State, out: &mut Additions) -> Result<(), Failure> {
        let templates = state.of_run.insert(TaskTemplates::load(cx, &self.renderer, &out.env).await?);
        templates.render_all(&mut state.subscriptions).await?;
        let variables = templates.variables().await?;
        out.env = env::extended(std::mem::take(&mut out.env), variables, &cx.state_of_this_version(), cx.task())?;
        Ok(())
    }

    async fn resume(&self, cx: &TaskCx<'_>, state: &mut State, out: &mut Additions) -> Result<(), Failure> {
        // Without the task's variables they would render differently, so they are left as they are.
        if out.lacks_env {
            return Ok(());
        }
        let templates = state.of_run.insert(TaskTemplates::load(cx, &self.renderer, &out.env).await?);
        templates.adopt().await;
        let variables = templates.variables().await.unwrap_or_default();
        out.env = env::extended(out.env.clone(), variables, &cx.state_of_this_version(), cx.task())?;
        Ok(())
    }

    async fn follow(&self, cx: &TaskCx<'_>, state: &mut State) -> Result<(), Failure> {
        let Some(mut templates) = state.of_run.take() else { return Ok(()) };
        tokio::select! {
            biased;
            // A task that is about to stop has no use for new data.
            () = cx.cell.until(|state| lifecycle::is_cancelled(state, cx.number)) => Ok(()),
            // May be dropped: the next run renders whatever was under way.
            Err(failure) = Box::pin(templates.follow(&mut state.subscriptions)) => Err(failure),
        }
    }

    fn end_run(state: &mut State) {
        state.of_run = None;
    }
}
