//! The `job` block, and the placement rules that groups and tasks share with it.

use serde_json::Value as Json;

use super::Kind::*;
use super::group::{GROUP, MIGRATE, RESCHEDULE, UPDATE, copy_into_tasks};
use super::task::{SECRET, TASK, VAULT};
use super::{Block, Field, Object, append, block, each, finished, hcl_only, label, opt, take_list, zero};
use crate::error::BlockError;

pub static JOB: Block = finished(
    &[
        Field { omitted: true, ..label("label") },
        opt("Region", "region", Text),
        opt("Namespace", "namespace", Text),
        opt("ID", "id", Text),
        opt("Name", "name", Text),
        opt("Type", "type", Text),
        opt("Priority", "priority", Int),
        opt("AllAtOnce", "all_at_once", Bool),
        opt("Datacenters", "datacenters", Texts),
        opt("NodePool", "node_pool", Text),
        opt("Constraints", "constraint", Many(&CONSTRAINT)),
        opt("Affinities", "affinity", Many(&AFFINITY)),
        opt("TaskGroups", "group", Many(&GROUP)),
        opt("Update", "update", One(&UPDATE)),
        opt("Multiregion", "multiregion", One(&MULTIREGION)),
        opt("Spreads", "spread", Many(&SPREAD)),
        opt("Periodic", "periodic", One(&PERIODIC)),
        opt("ParameterizedJob", "parameterized", One(&PARAMETERIZED)),
        opt("Reschedule", "reschedule", One(&RESCHEDULE)),
        opt("Migrate", "migrate", One(&MIGRATE)),
        opt("Meta", "meta", TextMap),
        opt("UI", "ui", One(&UI)),
        opt("Stop", "", Bool),
        opt("ParentID", "", Text),
        zero("Dispatched", "", Bool),
        opt("DispatchIdempotencyToken", "", Text),
        opt("Payload", "", Opaque),
        opt("ConsulNamespace", "", Text),
        opt("VaultNamespace", "", Text),
        opt("NomadTokenID", "", Text),
        opt("Status", "", Text),
        opt("StatusDescription", "", Text),
        opt("Stable", "", Bool),
        opt("Version", "", Int),
        opt("SubmitTime", "", Opaque),
        opt("CreateIndex", "", Int),
        opt("ModifyIndex", "", Int),
        opt("JobModifyIndex", "", Int),
        opt("VersionTag", "", Opaque),
        Field { omitted: true, ..opt("DependsOn", "depends_on", Many(&DEPENDS_ON)) },
        hcl_only("task", Many(&TASK)),
        hcl_only("vault", One(&VAULT)),
        hcl_only("secret", Many(&SECRET)),
    ],
    finish_job,
);

fn finish_job(job: &mut Object) -> Result<Option<String>, BlockError> {
    let label = job.shift_remove("label").unwrap_or_default();
    for key in ["ID", "Name"] {
        if job[key].is_null() {
            job[key] = label.clone();
        }
    }
    let mut groups = Json::Null;
    for task in take_list(job, "task") {
        let mut group = GROUP.empty();
        group["Name"] = task["Name"].clone();
        group["Tasks"] = vec![task].into();
        append(&mut groups, [group.into()]);
    }
    append(&mut groups, each(&mut job["TaskGroups"]).map(Json::take));
    let (vault, secrets) = (job.shift_remove("vault"), take_list(job, "secret"));
    copy_into_tasks(each(&mut groups).flat_map(|group| each(&mut group["Tasks"])).collect(), vault, &secrets)?;
    job["TaskGroups"] = groups;
    Ok(None)
}

static DEPENDS_ON: Block = block(&[zero("Job", "job", Text).required()]);

pub static CONSTRAINT: Block = finished(
    &[
        zero("LTarget", "attribute", Text),
        zero("RTarget", "value", Text),
        zero("Operand", "operator", Text),
        hcl_only("version", Text),
        hcl_only("semver", Text),
        hcl_only("regexp", Text),
        hcl_only("set_contains", Text),
        hcl_only("distinct_hosts", Bool),
        hcl_only("distinct_property", Text),
        hcl_only("set_contains_all", Text),
        hcl_only("set_contains_any", Text),
        hcl_only("is_set", Text),
        hcl_only("is_not_set", Text),
    ],
    |rule| {
        let mut warning = None;
        for operator in ["set_contains_all", "set_contains_any", "is_set", "is_not_set"] {
            if rule.shift_remove(operator).is_some() {
                warning =
                    Some(format!("{operator} = … has no effect in a constraint; write operator = \"{operator}\""));
            }
        }
        expand_shorthand(rule);
        Ok(warning)
    },
);

pub static AFFINITY: Block = finished(
    &[
        zero("LTarget", "attribute", Text),
        zero("RTarget", "value", Text),
        zero("Operand", "operator", Text),
        opt("Weight", "weight", Int),
        hcl_only("version", Text),
        hcl_only("semver", Text),
        hcl_only("regexp", Text),
        hcl_only("set_contains", Text),
        hcl_only("set_contains_all", Text),
        hcl_only("set_contains_any", Text),
    ],
    |rule| {
        expand_shorthand(rule);
        Ok(None)
    },
);

/// Turns `regexp = "x"` and the like into an operator and a value.
fn expand_shorthand(rule: &mut Object) {
    let operators: Vec<String> = rule.keys().filter(|key| key.starts_with(char::is_lowercase)).cloned().collect();
    for operator in operators {
        let value = match rule.shift_remove(&operator) {
            Some(Json::Bool(bool)) => bool.to_string().into(),
            other => other.unwrap_or_default(),
        };
        rule[if operator == "distinct_property" { "LTarget" } else { "RTarget" }] = value;
        rule["Operand"] = operator.into();
    }
    if rule["Operand"] == "" {
        rule["Operand"] = "=".into();
    }
}

pub static SPREAD: Block = block(&[
    zero("Attribute", "attribute", Text),
    opt("Weight", "weight", Int),
    opt("SpreadTarget", "target", Many(&block(&[label("Value"), zero("Percent", "percent", Int)]))),
]);

static MULTIREGION: Block = block(&[
    opt(
        "Strategy",
        "strategy",
        One(&block(&[opt("MaxParallel", "max_parallel", Int), opt("OnFailure", "on_failure", Text)])),
    ),
    opt("Regions", "region", Many(&REGION)),
]);

static REGION: Block = block(&[
    label("Name"),
    opt("Count", "count", Int),
    opt("Datacenters", "datacenters", Texts),
    zero("NodePool", "node_pool", Text),
    opt("Meta", "meta", TextMap),
]);

static PERIODIC: Block = finished(
    &[
        opt("Enabled", "enabled", Bool),
        opt("Spec", "cron", Text),
        opt("Specs", "crons", Texts),
        opt("SpecType", "", Text),
        opt("ProhibitOverlap", "prohibit_overlap", Bool),
        opt("TimeZone", "time_zone", Text),
    ],
    |periodic| {
        if !periodic["Spec"].is_null() || !periodic["Specs"].is_null() {
            periodic["SpecType"] = "cron".into();
        }
        Ok(None)
    },
);

static PARAMETERIZED: Block = block(&[
    zero("Payload", "payload", Text),
    opt("MetaRequired", "meta_required", Texts),
    opt("MetaOptional", "meta_optional", Texts),
]);

static UI: Block = block(&[
    zero("Description", "description", Text),
    opt("Links", "link", Many(&block(&[zero("Label", "label", Text), zero("URL", "url", Text)]))),
]);
