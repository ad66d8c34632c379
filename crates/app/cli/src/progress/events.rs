//! Picks out of tasks' events those that somebody who waits for a job should hear of, each once.

use std::collections::BTreeMap;

use tarpan_model::alloc::{ClientStatus, DesiredStatus};
use tarpan_model::id::{AllocId, TaskName};
use tarpan_model::task_state::TaskEventType;
use tarpan_model::time::Timestamp;
use tarpan_wire::alloc::AllocStub;
use tarpan_wire::task::TaskEvent;

use super::Style;
use crate::output::{Page, Tone};

#[derive(Default)]
pub(super) struct TaskNews {
    told_until: BTreeMap<(AllocId, TaskName), Timestamp>,
}

impl TaskNews {
    pub fn tell(&mut self, allocs: &[AllocStub], style: Style, page: &mut Page) {
        for alloc in allocs.iter().filter(|alloc| is_of_interest(alloc)) {
            for (task, state) in &alloc.task_states {
                let told = self.told_until.entry((alloc.id, task.clone())).or_default();
                for event in state.events.iter().filter(|event| event.time > *told) {
                    if let Some(tone) = tone(event) {
                        let (id, kind, message) = (style.id(&alloc.id), &event.kind, &event.display_message);
                        page.step(tone, &format!("Allocation {id}, task {task:?}: {kind}: {message}"));
                    }
                }
                *told = state.events.iter().map(|event| event.time).fold(*told, Timestamp::max);
            }
        }
    }
}

/// One that has gone wrong may be told to stop before it has ended or been seen. Its events still tell the cause.
fn is_of_interest(alloc: &AllocStub) -> bool {
    alloc.desired_status == DesiredStatus::Run
        || alloc.client_status == ClientStatus::Failed
        || alloc.deployment_status.as_ref().is_some_and(|status| status.healthy == Some(false))
        || alloc.task_states.values().any(|task| task.failed)
}

/// `None` for what happens to every task.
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
    fn an_allocation_that_is_stopping_is_told_of_only_if_it_went_wrong() {
        let told = |mut fields: Value| {
            fields["DesiredStatus"] = json!("stop");
            is_of_interest(&serde_json::from_value(fields).unwrap())
        };
        assert!(told(json!({"ClientStatus": "failed"})));
        assert!(told(json!({"ClientStatus": "running", "DeploymentStatus": {"Healthy": false}})));
        assert!(told(json!({"ClientStatus": "running", "TaskStates": {"web": {"Failed": true}}})));
        assert!(!told(json!({"ClientStatus": "running", "DeploymentStatus": {"Healthy": true}})));
        assert!(!told(json!({"ClientStatus": "complete", "TaskStates": {"web": {"Failed": false}}})));
    }
}
