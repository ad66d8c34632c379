//! What watch hooks are told, and what they can write.

use serde_json::json;
use tarpan_testkit::{needs, wait_until};

use super::*;
use crate::harness::{SLEEPER, shell_task};

#[test]
fn ten_thousand_events_reach_a_slow_hook_in_few_runs_and_in_order() {
    needs!(Program("jq"));
    let (agent, folder) = (setup().start(), Folder::new("slowEnabled: true"));
    let watch = "watch: [{kind: things, queue: slow, executeHookOnSynchronization: false}]";
    let summary = "[.[].object.n] | [first, last, . == [range(first; last + 1)]]";
    folder.file("modules/slow/crds/thing.yaml", KIND);
    folder.hook("modules/slow/hooks/h", watch, &format!("gate burst; jq -c '{summary}' $BINDING_CONTEXT_PATH"));
    folder.apply(&agent).success();
    let mut longest = 0;
    for request in 0..250 {
        let things = (0..40).map(|at| json!({"metadata": {"name": format!("t{at}")}, "n": request * 40 + at}));
        agent.put("/v1/resources/thing", &things.collect());
        longest = longest.max(agent.get("/v1/addons/queues")[1]["Length"].as_u64().unwrap());
    }
    assert!(longest <= 100, "the queue grew to {longest} tasks");
    put_variable(&agent, "open/burst");
    let runs = wait_for_log(&agent, ",9999,");
    let mut next = 0;
    for (first, last, in_order) in runs.iter().map(|run| serde_json::from_str::<(u32, u32, bool)>(run).unwrap()) {
        assert!(first == next && in_order, "{runs:?}");
        next = last + 1;
    }
    assert!(runs.len() <= 5, "{runs:?}");
}

#[test]
fn contexts_follow_selectors_filters_and_snapshots() {
    needs!(Program("jq"));
    let (agent, folder) = (setup().start(), Folder::new("webEnabled: true"));
    let bindings = "kubernetes:
- name: red
  kind: THING
  labelSelector: {matchExpressions: [{key: colour, operator: In, values: [red]}]}
  fieldSelector: {matchExpressions: [{field: metadata.name, operator: NotEquals, value: hidden}]}
  jqFilter: .n
  keepFullObjectsInMemory: false
  includeSnapshotsFrom: [quiet]
- {name: quiet, kind: Variable, jqFilter: .Items, keepFullObjectsInMemory: false, executeHookOnEvent: [], executeHookOnSynchronization: false}
- {name: elsewhere, kind: Thing, namespace: {nameSelector: {matchNames: [other]}}, executeHookOnSynchronization: false}
- {name: waived, kind: Variable, nameSelector: {matchNames: [poke]}, allowFailure: true, executeHookOnSynchronization: false}";
    folder.file("modules/web/crds/thing.yaml", KIND);
    folder.hook(
        "modules/web/hooks/h",
        bindings,
        "[ $(binding) != waived ] || { echo waived; exit 1; }; jq -cS '.[]' $BINDING_CONTEXT_PATH",
    );
    put_variable(&agent, "v");
    folder.apply(&agent).success();
    let put = |name: &str, colour: &str, n: u32, other: u32| {
        agent.put(
            &format!("/v1/resources/things/{name}"),
            &json!({"metadata": {"labels": {"colour": colour}}, "n": n, "other": other}),
        );
    };
    for (name, colour, n, other) in
        [("a", "red", 1, 1), ("hidden", "red", 1, 1), ("a", "red", 1, 2), ("a", "red", 2, 2), ("a", "blue", 3, 2)]
    {
        put(name, colour, n, other);
    }
    let contexts: Vec<Value> =
        wait_for_log(&agent, "Deleted").iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    let snapshots = json!({"quiet": [{"filterResult": {"a": "b"}}]});
    let event = |kind, n| json!({"binding": "red", "type": "Event", "watchEvent": kind, "filterResult": n, "snapshots": snapshots});
    let first = json!({"binding": "red", "type": "Synchronization", "objects": [], "snapshots": snapshots});
    assert_eq!(contexts, [first, event("Added", 1), event("Modified", 2), event("Deleted", 2)]);

    put_variable(&agent, "poke");
    wait_for_log(&agent, "waived");
    agent.wait_for_json("/v1/addons/queues", "the failure is waived", |queues| queues[0]["Length"] == 0);
}

#[test]
fn jobs_allocations_nodes_and_services_can_be_watched_and_objects_patched() {
    needs!(Program("jq"));
    let agent = Agent::setup().config("server { addons { enabled = true } }").start();
    let folder = Folder::new("webEnabled: true");
    let bindings = "watch:
- {name: job, kind: jobs, jqFilter: .Status}
- {name: alloc, kind: Allocation, jqFilter: .ClientStatus}
- {name: node, kind: Node, jqFilter: .Status}
- {name: service, kind: Service, jqFilter: .ServiceName}";
    let patches = r#"cat >$KUBERNETES_PATCH_PATH <<'END'
{operation: CreateIfNotExists, object: {kind: Thing, metadata: {name: a}, list: [1]}}
---
{operation: CreateIfNotExists, object: {kind: Thing, metadata: {name: a}, ignored: true}}
---
{operation: JSONPatch, kind: Thing, name: a, jsonPatch: [{op: add, path: /list/-, value: 2}]}
---
{operation: JQPatch, kind: Thing, name: a, jqFilter: '.sum = (.list | add)'}
---
{operation: MergePatch, kind: Thing, name: a, subresource: /status, mergePatch: {status: {ok: true}, ignored: true}}
---
{operation: MergePatch, kind: Thing, name: absent, ignoreMissingObject: true, mergePatch: {}}
---
{operation: MergePatch, kind: Job, name: mine, mergePatch: {Meta: {patched: "yes"}}}
END"#;
    folder.file("modules/web/crds/thing.yaml", KIND).hook("modules/web/hooks/patch", "onStartup: 1", patches);
    folder.hook(
        "modules/web/hooks/h",
        bindings,
        r#"jq -r '.[] | "\(.binding) \((.objects[]? // .).filterResult)"' $BINDING_CONTEXT_PATH"#,
    );
    let task = shell_task("main", SLEEPER, "service {\nname = \"shop\"\n}");
    agent.run_job(&format!("job \"mine\" {{\ngroup \"main\" {{\ncount = 0\n{task}\n}}\n}}"));
    folder.apply(&agent).success();
    let thing = agent.get("/v1/resources/thing/a");
    assert_eq!([&thing["sum"], &thing["status"], &thing["ignored"]], [&json!(3), &json!({"ok": true}), &Value::Null]);
    assert_eq!(agent.get("/v1/job/mine")["Meta"]["patched"], "yes");
    agent.tarpan(&["job", "scale", "-detach", "mine", "1"]).success();
    let all = ["job running", "alloc running", "node ready", "service shop"];
    wait_until("each kind is seen", || all.iter().all(|line| logs(&agent).contains(&line.to_string())));
}

#[test]
fn a_filter_that_never_ends_fails_only_its_module() {
    let (agent, folder) = (setup().start(), Folder::new("webEnabled: true"));
    for path in ["a", "b", "c", "d"] {
        put_variable(&agent, path);
    }
    for (filter, complaint) in
        [("def f: 1 + f; f", "was stopped"), (".a |", "syntax error"), ("nope", "nope is not defined")]
    {
        folder.hook("modules/web/hooks/h", &format!("watch: [{{kind: var, jqFilter: '{filter}'}}]"), "");
        assert_has(&folder.apply(&agent).exits(1), &["module web: hook hooks/h", complaint]);
    }
}

#[test]
fn an_object_that_exhausts_a_filter_is_passed_over() {
    needs!(Program("jq"));
    let (agent, folder) = (setup().start(), Folder::new("webEnabled: true"));
    for path in ["a", "bad", "z"] {
        put_variable(&agent, path);
    }
    let watch = r#"watch: [{kind: var, jqFilter: 'def f: 1 + f; if .Path == "bad" then f else .Path end'}]"#;
    folder.hook("modules/web/hooks/h", watch, "jq -c '[.[].objects[].filterResult]' $BINDING_CONTEXT_PATH");
    folder.apply(&agent).success();
    assert_has(&logs(&agent).join("\n"), &["jqFilter fails on bad", "was stopped", r#"["a","z"]"#]);
}

#[test]
fn a_failed_run_applies_only_the_status_patches_that_ignore_its_error() {
    let (agent, folder) = (setup().start(), Folder::new("webEnabled: true"));
    let body = r#"note lost; cat >>$KUBERNETES_PATCH_PATH <<'END'
{"operation": "JQPatch", "kind": "Thing", "name": "a", "jqFilter": ".status.phase = \"Failed\"",
 "subresource": "/status", "ignoreHookError": true}
{"operation": "MergePatch", "kind": "Thing", "name": "a", "mergePatch": {"status": {"lost": 1}}, "subresource": "status"}
{"operation": "MergePatch", "kind": "Thing", "name": "a", "mergePatch": {"lost": 1}, "ignoreHookError": true}
END
exit 1"#;
    let watch =
        "watch: [{kind: Thing, watchEvent: [Added], executeHookOnSynchronization: false, resynchronizationPeriod: 1h}]";
    folder.file("modules/web/crds/a.yaml", KIND).hook("modules/web/hooks/h", watch, body).apply(&agent).success();
    agent.put("/v1/resources/thing/a", &serde_json::json!({}));
    let thing = agent.wait_for_json("/v1/resources/thing/a", "a status", |thing| !thing["status"].is_null());
    assert_eq!(thing["status"], serde_json::json!({"phase": "Failed"}));
    assert!(thing["lost"].is_null() && !exists(&agent, "/v1/var/lost"));
    wait_for_state(&agent, "failing");
}
