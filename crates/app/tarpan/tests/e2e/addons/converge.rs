//! The order of a converge, the layers of values, and a module's hold on its jobs.

use serde_json::json;
use tarpan_testkit::{needs, wait_until};

use super::*;

const MODULE_PHASES: &str = "onStartup: 1\nbeforeHelm: 1\nafterHelm: 1\nbeforeDeleteHelm: 1\nafterDeleteHelm: 1";

#[test]
fn hooks_run_in_their_order_and_modules_are_deleted_in_reverse() {
    needs!(Program("jq"));
    let (agent, folder) = (setup().start(), Folder::new("aEnabled: true"));
    let watch = "watch: [{name: sync, kind: Variable, queue: side}]";
    folder.hook("global-hooks/hooks/b", "onStartup: 1", "echo second; set_value /bEnabled true");
    folder.hook("global-hooks/hooks/c", "onStartup: 0.5\nbeforeAll: 1\nafterAll: 1", "echo global $(binding)");
    folder.hook("modules/2-a/hooks/all", &format!("{MODULE_PHASES}\n{watch}"), "echo a $(binding)");
    folder.hook("modules/10-b/hooks/all", MODULE_PHASES, "echo b $(binding)");
    folder
        .script("modules/10-b/hooks/lib/skipped", "#!/bin/false")
        .script("modules/10-b/hooks/skipped.md", "#!/bin/false");
    folder.apply(&agent).success();
    agent.tarpan(&["addon", "remove"]).success();
    assert_eq!(agent.get("/v1/addons")["State"], "none");

    folder.apply(&agent).success();
    agent.tarpan(&["addon", "config", "aEnabled=false", "bEnabled=false"]).success();
    let lines = logs(&agent);
    let start = lines.iter().rposition(|line| line == "global onStartup").unwrap();
    assert_eq!(
        lines[start..].join(", "),
        "global onStartup, second, global beforeAll, a onStartup, a sync, a beforeHelm, a afterHelm, \
         b onStartup, b beforeHelm, b afterHelm, global afterAll, \
         global beforeAll, b beforeDeleteHelm, b afterDeleteHelm, a beforeDeleteHelm, a afterDeleteHelm, global afterAll"
    );
}

#[test]
fn modules_of_one_order_run_side_by_side() {
    let (agent, folder) = (setup().start(), Folder::new("aEnabled: true\nbEnabled: true\ncEnabled: true"));
    // Neither can end before the other has begun.
    folder.hook("modules/1-a/hooks/h", "beforeHelm: 1", "tarpan var put -force open/b a=b; gate a");
    folder.hook("modules/b/hooks/h", "beforeHelm: 1", "tarpan var put -force open/a a=b; gate b; note last");
    folder.hook("modules/2-c/hooks/h", "onStartup: 1", "tarpan var get last");
    folder.apply(&agent).success();
    assert_has(&agent.tarpan(&["addon", "queues"]).success(), &["main", "parallel_queue_0", "parallel_queue_1"]);
}

#[test]
fn values_are_layered_and_a_module_owns_its_jobs() {
    let agent = setup().start();
    let folder =
        Folder::new("global: {domain: 'a\"${b}'}\nwebEnabled: true\nweb: {a: root, b: root, d: root}\nother: {x: 1}");
    folder
        .file("modules/web/values.yaml", "\u{feff}web:\r\n  b: module\r\n  d: module\r\n")
        .file("modules/other/values.yaml", "");
    folder.file(
        "modules/web/openapi/config-values.yaml",
        "properties: {b: {default: unused}, c: {default: schema}, d: {}, e: {}}",
    );
    folder.file(
        "modules/web/openapi/values.yaml",
        "x-extend: {schema: config-values.yaml}\nproperties: {a: {}, f: {default: late}}",
    );
    let hook = "\u{feff}#!/bin/sh\r\n[ $1 ] && echo '{configVersion: v1, afterHelm: 1}' && exit\r\n\
                echo '{\"op\":\"add\",\"path\":\"/web/e\",\"value\":\"hook\"}' >$VALUES_JSON_PATCH_PATH\r\n";
    folder.script("modules/web/hooks/h", hook).file("modules/web/files/note", "from a file");
    folder.job(
        "web",
        "one",
        "all = jsonencode(values.web)\ndomain = values.global.domain\nkeys = join(\",\", keys(values))",
    );
    folder.job("web", "two", "note = file(\"files/note\")");
    agent.tarpan(&["addon", "config", "web.d=config", "web.e=config"]).success();
    folder.apply(&agent).success();
    let meta = agent.get("/v1/job/one")["Meta"].clone();
    let all: Value = serde_json::from_str(meta["all"].as_str().unwrap()).unwrap();
    assert_eq!(all, json!({"a": "root", "b": "module", "c": "schema", "d": "config", "e": "hook", "f": "late"}));
    assert_eq!([&meta["domain"], &meta["keys"]], ["a\"${b}", "global,web"]);
    assert_eq!(agent.get("/v1/job/two")["Meta"]["note"], "from a file");
    assert_eq!(jobs(&agent), "one:1 two:0", "the afterHelm hook's value was applied by a second run");

    agent.tarpan(&["addon", "config", "web.d=edited"]).success();
    assert_eq!(jobs(&agent), "one:2 two:0");
    agent.delete("/v1/job/two");
    wait_until("the stopped job is back", || jobs(&agent) == "one:2 two:2");
    agent.delete("/v1/job/two?purge=true");
    wait_until("the purged job is back", || agent.request("GET", "/v1/job/two", "").body.contains("\"Stop\":false"));

    std::fs::remove_file(folder.0.join("modules/web/templates/two.nomad.hcl")).unwrap();
    folder.apply(&agent).success();
    assert!(jobs(&agent).ends_with('!'));
    std::fs::remove_dir_all(folder.0.join("modules/web")).unwrap();
    folder.file("modules/values.yaml", "").apply(&agent).success();
    assert_eq!(agent.get("/v1/job/one")["Stop"], true, "a module that left the bundle is purged");
}

#[test]
fn a_converge_that_begins_again_loses_no_deletion_and_no_startup() {
    needs!(Program("jq"));
    let (agent, folder) = (setup().start(), Folder::new("oldEnabled: true"));
    folder.hook("modules/1-old/hooks/h", "afterDeleteHelm: 1", "note deleted").job("1-old", "old", "");
    folder.hook("modules/2-new/hooks/h", "onStartup: 1", "note started").file("modules/3-third/values.yaml", "");
    folder.hook("global-hooks/h", "beforeAll: 1", "if jq -e .global.stall $VALUES_PATH; then gate all; fi");
    folder.apply(&agent).success();
    agent.tarpan(&["addon", "config", "-detach", "global.stall=true", "oldEnabled=false", "newEnabled=true"]).success();
    wait_for_variable(&agent, "at/all");
    agent.tarpan(&["addon", "enable", "-detach", "third"]).success();
    assert_eq!(agent.get("/v1/addons")["State"], "converging");
    put_variable(&agent, "open/all");
    assert_eq!(wait_for_state(&agent, "ready")["ConvergeTasks"], 0);
    assert!(exists(&agent, "/v1/var/deleted") && exists(&agent, "/v1/var/started"));
    assert_eq!((jobs(&agent).as_str(), &module(&agent, "third")["State"]), ("old:1!", &"ready".into()));
}

#[test]
fn an_environment_dies_only_after_its_delete_hooks() {
    let (agent, folder) = (setup().start(), Folder::new("webEnabled: true"));
    folder.hook("modules/web/hooks/h", "beforeDeleteHelm: 1", "exit 1").job("web", "web", "");
    agent.put("/v1/namespace/team", &json!({}));
    agent.tarpan(&["addon", "apply", "-namespace", "team", folder.path()]).success();
    assert_eq!((jobs(&agent).as_str(), &agent.get("/v1/addons")["State"]), ("", &"none".into()));
    agent.delete("/v1/environment/team");
    let status =
        agent.wait_for_json("/v1/addons?namespace=team", "the hook fails", |status| status["State"] == "failing");
    assert_has(status["Modules"][0]["Error"].as_str().unwrap(), &["beforeDeleteHelm"]);
    assert_eq!(agent.get("/v1/job/web?namespace=team")["Stop"], false);
    agent.tarpan(&["addon", "remove", "-namespace", "team", "-force", "-detach"]).success();
    wait_until("the environment is gone", || !exists(&agent, "/v1/namespace/team"));
    assert!(!agent.data_dir().join("addons/team").exists());

    folder.hook("modules/web/hooks/h", "beforeDeleteHelm: 1", "set_config /web/seen true");
    agent.put("/v1/namespace/team", &json!({}));
    agent.tarpan(&["addon", "apply", "-namespace", "team", folder.path()]).success();
    agent.delete("/v1/environment/team");
    wait_until("the environment is gone without force", || !exists(&agent, "/v1/namespace/team"));
}
