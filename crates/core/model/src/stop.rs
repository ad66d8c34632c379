//! Why the scheduler stopped an allocation, and whether its slot is to be filled again.

use std::{convert::Infallible, fmt, marker::PhantomData, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    alloc::{AllocRecord, Allocation, DesiredStatus},
    id::{AllocId, Text},
    job::{JobType, ReschedulePolicy},
    words::Parsed,
};

words!(
    /// The sentences are stored and sent on the link, so none may be reworded.
    StopReason {
        NotNeeded = "alloc not needed due to job update",
        Updating = "alloc is being updated due to job update",
        Migrating = "alloc is being migrated",
        Rescheduled = "alloc was rescheduled because it failed",
        Lost = "alloc is lost since its node is down",
        OtherKept = "alloc not needed due to disconnected client reconnect",
        Suspended = "alloc is stopped while its environment is suspended",
        Superseded = "alloc had ended in a later state than the one that was restored",
        Surplus = "alloc not needed in the state that was restored",
    }
);

/// Why the servers no longer want an allocation. It is stored, sent and shown as its sentence.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DesiredDescription {
    Stopped(StopReason),
    /// Only for people: an eviction, or a reason that another release has written. It is kept word for word.
    Other(Text),
}

impl DesiredDescription {
    pub fn preempted(by: AllocId) -> Self {
        Self::Other(format!("Preempted by alloc ID {by}").into())
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::Stopped(reason) => reason.as_str(),
            Self::Other(text) => text,
        }
    }
}

impl fmt::Display for DesiredDescription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for DesiredDescription {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(text.parse().map_or_else(|_| Self::Other(text.into()), Self::Stopped))
    }
}

impl Serialize for DesiredDescription {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for DesiredDescription {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Parsed(PhantomData))
    }
}

impl AllocRecord {
    pub fn stop(&mut self, reason: StopReason) {
        self.desired = DesiredStatus::Stop;
        self.desired_description = Some(DesiredDescription::Stopped(reason));
    }

    pub fn stop_reason(&self) -> Option<StopReason> {
        match self.desired_description {
            Some(DesiredDescription::Stopped(reason)) if self.desired == DesiredStatus::Stop => Some(reason),
            Some(DesiredDescription::Stopped(_) | DesiredDescription::Other(_)) | None => None,
        }
    }

    /// Nothing has replaced it, and the scheduler has not removed its slot. Once it has ended, it is the only record of
    /// which version ran there and how often that failed.
    pub fn holds_slot(&self) -> bool {
        use StopReason::{Lost, Migrating, Superseded, Suspended};
        self.lineage().next.is_none()
            && (self.desired != DesiredStatus::Stop
                || matches!(self.stop_reason(), Some(Migrating | Lost | Suspended | Superseded)))
    }
}

impl Allocation {
    /// It is batch work that was stopped by hand, and runs again only as its `reschedule` block allows.
    pub fn was_stopped_by_user(&self) -> bool {
        self.job.kind == JobType::Batch && self.transition.reschedule == Some(true)
    }

    /// It is batch work that is not run again when its node is lost: it allows no reschedule, or is in doubt already.
    pub fn is_unsafe_to_repeat(&self) -> bool {
        let policy = self.task_group().and_then(|group| group.reschedule_policy.as_ref());
        let allows_attempts = self.job.kind == JobType::Batch && policy.is_some_and(ReschedulePolicy::is_enabled);
        self.is_in_doubt() || (self.job.kind.is_batch() && !allows_attempts)
    }

    /// Its work may have been done, as its node reported or because the node is lost, so only an operator can have it
    /// run again.
    pub fn awaits_operator(&self) -> bool {
        self.is_in_doubt() || (self.stop_reason() == Some(StopReason::Lost) && self.is_unsafe_to_repeat())
    }

    /// Its tasks have ended as they would have if nobody had asked them to stop.
    pub fn has_completed_tasks(&self) -> bool {
        let Some(group) = self.task_group().filter(|_| self.job.kind.is_batch()) else { return false };
        let is_led = group.tasks.iter().any(|task| task.leader);
        group.tasks.iter().all(|task| {
            let is_work = if is_led { task.leader } else { !task.lifecycle.is_some_and(|it| it.sidecar) };
            let state = self.observed.tasks.iter().find(|state| state.name == task.name);
            state.is_some_and(|state| if is_work { state.has_succeeded() } else { !state.failed })
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reason_is_stored_as_its_sentence_and_an_unknown_sentence_is_kept() {
        for (sentence, reason) in [
            ("alloc is lost since its node is down", Some(StopReason::Lost)),
            ("alloc is being migrated", Some(StopReason::Migrating)),
            ("alloc is stopped for a reason of a later release", None),
            ("", None),
        ] {
            let stored = json!({"desired": "stop", "desired_description": sentence});
            let record: AllocRecord = serde_json::from_value(stored).unwrap();
            assert_eq!(record.stop_reason(), reason);
            assert_eq!(serde_json::to_value(&record).unwrap()["desired_description"], sentence);
        }
    }
}
