//! How two versions of a job differ, in the shape that `job plan` and `job history` print.
//!
//! Invariant: the diff is worked out from the jobs' JSON, so a field that is added to the model shows up by itself.

mod parts;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tarpan_model::id::GroupName;
use tarpan_model::job::{Job, Task, TaskGroup};
use tarpan_model::job_update::task_is_destructive;
use tarpan_model::placement::GroupChanges;
use tarpan_wire::diff::{DiffType, GroupDiff, JobDiff, TaskDiff};

use parts::Parts;

/// Every group and task is listed, changed or not. With no `old`, everything is added.
pub fn between(old: Option<&Job>, new: &Job) -> JobDiff {
    const NOT_SHOWN: [&str; 7] =
        ["ID", "TaskGroups", "Update", "Version", "SubmitTime", "CreateIndex", "JobModifyIndex"];
    let parts = Parts::changed(&json(old), &json(Some(new)), &NOT_SHOWN);
    let names: BTreeSet<_> = old.into_iter().chain([new]).flat_map(|job| &job.task_groups).map(|g| &g.name).collect();
    let task_groups: Vec<_> =
        names.into_iter().map(|name| group(name, old.and_then(|old| old.group(name)), new.group(name))).collect();
    let edited = parts.differ() || task_groups.iter().any(|group| group.kind != DiffType::None);
    let Parts { fields, objects } = parts;
    JobDiff { kind: kind(old.is_some(), true, edited), id: new.id.to_string(), fields, objects, task_groups }
}

/// The diff, with what the scheduler would do to each group and what each change forces.
pub fn for_plan(old: Option<&Job>, new: &Job, changes: &BTreeMap<GroupName, GroupChanges>) -> JobDiff {
    let mut diff = between(old, new);
    for group in &mut diff.task_groups {
        group.updates = changes.get(group.name.as_str()).map(updates).unwrap_or_default();
        let (before, after) = (old.and_then(|old| old.group(&group.name)), new.group(&group.name));
        let count = |group: Option<&TaskGroup>| group.map_or(0, |group| group.count);
        for field in group.fields.iter_mut().filter(|field| field.name == "Count" && count(before) != count(after)) {
            field
                .annotations
                .push(if count(before) < count(after) { "forces create" } else { "forces destroy" }.into());
        }
        for task in group.tasks.iter_mut().filter(|task| task.kind != DiffType::None) {
            let note = match (find_task(before, &task.name), find_task(after, &task.name)) {
                (None, _) => "forces create",
                (_, None) => "forces destroy",
                (Some(old), Some(new)) if task_is_destructive(old, new) => "forces create/destroy update",
                (Some(_), Some(_)) => "forces in-place update",
            };
            task.annotations.push(note.into());
        }
    }
    diff
}

fn updates(changes: &GroupChanges) -> BTreeMap<String, u32> {
    let GroupChanges { place, stop, ignore, in_place, destructive, canary, migrate, .. } = *changes;
    let counts = [
        ("create", place),
        ("destroy", stop),
        ("ignore", ignore),
        ("in-place update", in_place),
        ("create/destroy update", destructive),
        ("canary", canary),
        ("migrate", migrate),
    ];
    counts.into_iter().filter(|(_, count)| *count > 0).map(|(fate, count)| (fate.to_owned(), count)).collect()
}

fn find_task<'g>(group: Option<&'g TaskGroup>, name: &str) -> Option<&'g Task> {
    group?.task(name)
}

fn group(name: &str, old: Option<&TaskGroup>, new: Option<&TaskGroup>) -> GroupDiff {
    let parts = Parts::changed(&json(old), &json(new), &["Name", "Tasks"]);
    let names: BTreeSet<_> = old.into_iter().chain(new).flat_map(|group| &group.tasks).map(|task| &task.name).collect();
    let tasks: Vec<_> = names.into_iter().map(|name| task(name, old, new)).collect();
    let edited = parts.differ() || tasks.iter().any(|task| task.kind != DiffType::None);
    let (kind, Parts { fields, objects }) = (kind(old.is_some(), new.is_some(), edited), parts);
    GroupDiff { kind, name: name.to_owned(), fields, objects, tasks, updates: BTreeMap::new() }
}

fn task(name: &str, old_group: Option<&TaskGroup>, new_group: Option<&TaskGroup>) -> TaskDiff {
    let (old, new) = (find_task(old_group, name), find_task(new_group, name));
    // A restart policy that is merely the group's is shown there.
    let inherited =
        [old.zip(old_group), new.zip(new_group)].iter().flatten().all(|(t, g)| t.restart_policy == g.restart_policy);
    let parts = Parts::changed(&json(old), &json(new), if inherited { &["Name", "RestartPolicy"] } else { &["Name"] });
    let kind = kind(old.is_some(), new.is_some(), parts.differ());
    TaskDiff { kind, name: name.to_owned(), fields: parts.fields, objects: parts.objects, annotations: Vec::new() }
}

fn json(value: Option<&impl serde::Serialize>) -> Value {
    serde_json::to_value(value).unwrap_or_default()
}

fn kind(was_there: bool, is_there: bool, edited: bool) -> DiffType {
    match (was_there, is_there) {
        (false, true) => DiffType::Added,
        (true, false) => DiffType::Deleted,
        _ if edited => DiffType::Edited,
        _ => DiffType::None,
    }
}
