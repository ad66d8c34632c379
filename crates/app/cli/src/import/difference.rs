//! Says how a job that is here differs from Nomad's. Does no I/O.

use tarpan_wire::diff::{DiffType, FieldDiff, JobDiff, ObjectDiff};

use super::record::is_implicit_constraint;

const MAX_LINES: usize = 10;
const MAX_VALUE_CHARS: usize = 60;

/// A line for each difference, from the plan of Nomad's job. None if they are the same.
pub(super) fn of_job(job: &JobDiff) -> Vec<String> {
    let mut lines = Vec::new();
    compare(&mut lines, "", DiffType::Edited, &job.fields, &job.objects);
    for group in &job.task_groups {
        let place = format!("group {:?}", group.name);
        compare(&mut lines, &place, group.kind, &group.fields, &group.objects);
        for task in group.tasks.iter().filter(|_| group.kind == DiffType::Edited) {
            compare(&mut lines, &format!("{place} task {:?}", task.name), task.kind, &task.fields, &task.objects);
        }
    }
    capped(lines)
}

pub(super) fn capped(mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > MAX_LINES {
        let more = lines.split_off(MAX_LINES).len();
        lines.push(format!("and {more} more"));
    }
    lines
}

fn compare(lines: &mut Vec<String>, place: &str, kind: DiffType, fields: &[FieldDiff], objects: &[ObjectDiff]) {
    let within = |name: &str| format!("{place} {name}").trim_start().to_owned();
    match kind {
        DiffType::None => {}
        DiffType::Added => lines.push(format!("{place} is only in Nomad")),
        DiffType::Deleted => lines.push(format!("{place} is only here")),
        DiffType::Edited => {
            let changed = fields.iter().filter(|field| field.kind != DiffType::None);
            lines.extend(
                changed.map(|it| format!("{}: {} here, {} in Nomad", within(&it.name), short(&it.old), short(&it.new))),
            );
            for object in objects {
                let field = |name: &str| {
                    let found = object.fields.iter().find(|field| field.name == name);
                    found.map_or("", |field| if object.kind == DiffType::Deleted { &field.old } else { &field.new })
                };
                let (left, operator, right) = (field("LTarget"), field("Operand"), field("RTarget"));
                let name = match object.name.as_str() {
                    // The job's file may have it too, or an import by an earlier release may have kept it.
                    "Constraint"
                        if object.kind != DiffType::Edited && is_implicit_constraint(left, operator, right) =>
                    {
                        continue;
                    }
                    "Constraint" | "Affinity" => format!("{} ({left} {operator} {right})", object.name),
                    _ => object.name.clone(),
                };
                compare(lines, &within(&name), object.kind, &object.fields, &object.objects);
            }
        }
    }
}

fn short(value: &str) -> String {
    let start: String = value.chars().take(MAX_VALUE_CHARS).collect();
    format!("{start:?}{}", if start.len() < value.len() { "…" } else { "" })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_difference_is_named_but_nomads_own_constraints() {
        let constraint = |left: &str| {
            let parts = [("LTarget", left), ("Operand", "="), ("RTarget", "true")];
            let fields = parts.map(|(name, old)| json!({"Type": "Deleted", "Name": name, "Old": old}));
            json!({"Type": "Deleted", "Name": "Constraint", "Fields": fields})
        };
        let diff = json!({"Type": "Edited", "TaskGroups": [
            {
                "Type": "Edited", "Name": "a",
                "Fields": [{"Type": "Edited", "Name": "Count", "Old": "1", "New": "2"}, {"Type": "None", "Name": "X"}],
                "Objects": [constraint("${attr.nomad.service_discovery}"), constraint("${meta.fast}")],
                "Tasks": [{"Type": "None", "Name": "same"}, {"Type": "Added", "Name": "t"}],
            },
            {"Type": "Deleted", "Name": "b", "Tasks": [{"Type": "Deleted", "Name": "t"}]},
        ]});
        let expected = [
            r#"group "a" Count: "1" here, "2" in Nomad"#,
            r#"group "a" Constraint (${meta.fast} = true) is only here"#,
            r#"group "a" task "t" is only in Nomad"#,
            r#"group "b" is only here"#,
        ];
        assert_eq!(of_job(&tarpan_wire::decode_value(diff).unwrap()), expected);
    }
}
