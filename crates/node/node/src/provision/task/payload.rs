//! Writes a dispatched job's payload into the task's directory, before its first run only.

use tarpan_model::task_state::TaskEventType::SetupFailure;

use super::{Additions, TaskProvision};
use crate::files::Ownership;
use crate::provision::{Failure, TaskCx};

#[derive(Default)]
pub(super) struct Payload;

impl TaskProvision for Payload {
    type State = ();

    fn wanted(&self, cx: &TaskCx<'_>) -> bool {
        cx.task().dispatch_payload.is_some()
    }

    async fn prepare(&self, cx: &TaskCx<'_>, (): &mut (), out: &mut Additions) -> Result<(), Failure> {
        let wanted = cx.task().dispatch_payload.as_ref().filter(|_| !cx.state().task(cx.number).has_inputs);
        let Some((wanted, payload)) = wanted.zip(cx.assignment().job.payload.clone()) else { return Ok(()) };
        let file = format!("local/{}", out.env.expand(&wanted.file));
        let task_path = cx.task_path(&file);
        let written = cx.cell.disk.run(move || task_path?.write(&payload.0, 0o644, Ownership::default())).await;
        written.map_err(|error| {
            Failure::permanent(SetupFailure, format!("cannot write the payload to {file}: {error}"))
        })?;
        // The flag covers the artifacts too, so if there are any it is set after them.
        if cx.task().artifacts.is_empty() {
            cx.cell.update(|state| state.task_mut(cx.number).has_inputs = true);
        }
        Ok(())
    }
}
