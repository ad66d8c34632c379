//! Prints the task events that matter to a user who waits for a job, each once.

use std::collections::BTreeMap;

use tarpan_model::alloc::{ClientStatus, DesiredStatus};
use tarpan_model::id::{AllocId, TaskName};
use tarpan_model::task_state::TaskEventType;
use tarpan_model::time::Timestamp;
use tarpan_wire::alloc::AllocStub;
use tarpan_wire::task::TaskEvent;

use super::ProgressStyle;
use crate::output::{Page, Tone};

#[derive(Default)]
pub(super) struct TaskEventPrinter {
    printed_until: BTreeMap<(AllocId, TaskName), Timestamp>,
}

impl TaskEventPrinter {
    pub fn print_new(&mut self, allocs: &[AllocStub], style: ProgressStyle, page: &mut Page) {
        for alloc in allocs.iter().filter(|alloc| is_reported(alloc)) {
            for (task, state) in &alloc.task_states {
                let printed = self.printed_until.entry((alloc.id, task.clone())).or_default();
                for event in state.events.iter().filter(|event| event.time > *printed) {
                    if let Some(tone) = tone(event) {
                        let (id, kind, message) = (style.id(&alloc.id), &event.kind, &event.display_message);
                        page.step(tone, &format!("Allocation {id}, task {task:?}: {kind}: {message}"));
                    }
                }
                *printed = state.events.iter().map(|event| event.time).fold(*printed, Timestamp::max);
            }
        }
    }
}

/// A failing allocation may be stopped before it has ended or been seen here. Its events still show the cause.
fn is_reported(alloc: &AllocStub) -> bool {
    alloc.desired_status == DesiredStatus::Run
        || alloc.client_status == ClientStatus::Failed
        || alloc.deployment_status.as_ref().is_some_and(|status| status.healthy == Some(false))
        || alloc.task_states.values().any(|task| task.failed)
}

/// `None` for a routine event.
fn tone(event: &TaskEvent) -> Option<Tone> {
    use TaskEventType as Type;
    match event.kind.parse().ok()? {
        _ if event.fails_task => Some(Tone::Bad),
        Type::Terminated if event.exit_code != 0 || event.signal != 0 => Some(Tone::Bad),
        Type::SetupFailure | Type::DriverFailure | Type::ArtifactDownloadFailed | Type::AllocUnhealthy => {
            Some(Tone::Bad)
        }
        Type::Restarting | Type::NotRestarting | Type::Template => Some(Tone::Warning),
        Type::Driver | Type::DownloadingArtifacts => Some(Tone::Plain),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_stopping_allocation_is_reported_only_if_it_failed() {
        let printed = |mut fields: Value| {
            fields["DesiredStatus"] = json!("stop");
            is_reported(&serde_json::from_value(fields).unwrap())
        };
        assert!(printed(json!({"ClientStatus": "failed"})));
        assert!(printed(json!({"ClientStatus": "running", "DeploymentStatus": {"Healthy": false}})));
        assert!(printed(json!({"ClientStatus": "running", "TaskStates": {"web": {"Failed": true}}})));
        assert!(!printed(json!({"ClientStatus": "running", "DeploymentStatus": {"Healthy": true}})));
        assert!(!printed(json!({"ClientStatus": "complete", "TaskStates": {"web": {"Failed": false}}})));
    }
}
