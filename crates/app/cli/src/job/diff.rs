//! Draws the difference between two versions of a job, in Nomad's layout.

use tarpan_wire::diff::{DiffType, FieldDiff, JobDiff, ObjectDiff};

use crate::output::{Page, Tone};

/// Unless `verbose`, what is added or removed whole is only named.
pub(super) fn page(job: &JobDiff, verbose: bool) -> Page {
    let mut page = Page::default();
    let opens = |kind| verbose || kind == DiffType::Edited;
    line(&mut page, 0, marker(job.kind).len(), job.kind, &format!("Job: {:?}", job.id));
    if opens(job.kind) {
        settings(&mut page, 0, &job.fields, &job.objects);
    }
    let group_width = widest(job.task_groups.iter().map(|group| group.kind));
    for group in &job.task_groups {
        let updates: Vec<_> = group.updates.iter().map(|(action, count)| format!("{count} {action}")).collect();
        line(&mut page, 0, group_width, group.kind, &format!("Task Group: {:?}{}", group.name, notes(&updates)));
        if opens(group.kind) {
            settings(&mut page, 2, &group.fields, &group.objects);
        }
        let task_width = widest(group.tasks.iter().map(|task| task.kind));
        for task in &group.tasks {
            line(&mut page, 2, task_width, task.kind, &format!("Task: {:?}{}", task.name, notes(&task.annotations)));
            if opens(task.kind) {
                settings(&mut page, 4, &task.fields, &task.objects);
            }
        }
        page.gap();
    }
    page
}

fn settings(page: &mut Page, indent: usize, fields: &[FieldDiff], objects: &[ObjectDiff]) {
    let width = widest(fields.iter().map(|field| field.kind).chain(objects.iter().map(|object| object.kind)));
    let name_width = fields.iter().map(|field| field.name.chars().count() + 1).max().unwrap_or(0);
    for field in fields {
        let value = match field.kind {
            DiffType::Edited => format!("{:?} => {:?}", field.old, field.new),
            DiffType::Deleted => format!("{:?}", field.old),
            DiffType::Added | DiffType::None => format!("{:?}", field.new),
        };
        let name = format!("{}:", field.name);
        let padding = " ".repeat(name_width - name.chars().count());
        line(page, indent, width, field.kind, &format!("{name}{padding} {value}{}", notes(&field.annotations)));
    }
    for object in objects {
        line(page, indent, width, object.kind, &format!("{} {{", object.name));
        settings(page, indent + 2, &object.fields, &object.objects);
        line(page, indent, width, DiffType::None, "}");
    }
}

fn line(page: &mut Page, indent: usize, marker_width: usize, kind: DiffType, text: &str) {
    let tone = match kind {
        DiffType::None => Tone::Plain,
        DiffType::Added => Tone::Good,
        DiffType::Deleted => Tone::Bad,
        DiffType::Edited => Tone::Warning,
    };
    page.toned(tone, format!("{:indent$}{:marker_width$}{text}", "", marker(kind)));
}

fn marker(kind: DiffType) -> &'static str {
    match kind {
        DiffType::None => "",
        DiffType::Added => "+ ",
        DiffType::Deleted => "- ",
        DiffType::Edited => "+/- ",
    }
}

fn widest(kinds: impl Iterator<Item = DiffType>) -> usize {
    kinds.map(|kind| marker(kind).len()).max().unwrap_or(0)
}

fn notes(notes: &[String]) -> String {
    if notes.is_empty() { String::new() } else { format!(" ({})", notes.join(", ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_are_expanded_and_additions_only_named() {
        let diff = serde_json::json!({"Type": "Edited", "ID": "web", "TaskGroups": [{
            "Type": "Edited", "Name": "g", "Updates": {"create": 1, "ignore": 2},
            "Fields": [{"Type": "Edited", "Name": "Count", "Old": "2", "New": "3", "Annotations": ["forces create"]}],
            "Tasks": [
                {"Type": "Added", "Name": "new", "Fields": [{"Type": "Added", "Name": "Driver", "New": "exec"}]},
                {"Type": "Edited", "Name": "t", "Objects": [{"Type": "Edited", "Name": "Config", "Fields": [
                    {"Type": "Deleted", "Name": "args[0]", "Old": "-v"},
                    {"Type": "None", "Name": "cmd", "Old": "sh", "New": "sh"},
                ]}]},
            ],
        }]});
        let expected = [
            r#"+/- Job: "web""#,
            r#"+/- Task Group: "g" (1 create, 2 ignore)"#,
            r#"  +/- Count: "2" => "3" (forces create)"#,
            r#"  +   Task: "new""#,
            r#"  +/- Task: "t""#,
            r#"    +/- Config {"#,
            r#"      - args[0]: "-v""#,
            r#"        cmd:     "sh""#,
            r#"        }"#,
            "",
        ];
        let diff = tarpan_wire::decode_value(diff).unwrap();
        assert_eq!(page(&diff, false).to_string().lines().collect::<Vec<_>>(), expected);
        assert!(page(&diff, true).to_string().contains(r#"+ Driver: "exec""#));
    }
}
