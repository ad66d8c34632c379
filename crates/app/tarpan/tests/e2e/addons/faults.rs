//! Hooks that fail, hang or loop, and servers that are killed.

use tarpan_testkit::{needs, wait_until};

use super::*;

#[test]
fn a_kill_at_any_phase_ends_in_the_same_jobs_and_skips_no_hook() {
    needs!(Program("jq"));
    let (mut agent, folder) = (setup().start(), Folder::new("webEnabled: true"));
    let name = format!("killed-{}", std::process::id());
    folder.hook(
        &format!("global-hooks/{name}"),
        "onStartup: 1\nbeforeAll: 1\nafterAll: 1",
        "b=$(binding); gate g-$b; set_value /global/$b true",
    );
    let phases = "onStartup: 1\nbeforeHelm: 1\nafterHelm: 1\nbeforeDeleteHelm: 1\nafterDeleteHelm: 1\nwatch: [{name: sync, kind: Node}]";
    folder.hook(
        &format!("modules/web/hooks/{name}"),
        phases,
        "b=$(binding); gate $b; set_value /web/$b true; note ran/$b",
    );
    // It renders only if every hook before it has run in this very process.
    folder.job("web", "web", "a = values.global.onStartup && values.global.beforeAll\nb = values.web.onStartup && values.web.sync && values.web.beforeHelm");
    agent.tarpan(&["addon", "apply", "-detach", folder.path()]).success();
    let kill_at = |agent: &mut Agent, gate: &str| {
        wait_for_variable(agent, &format!("at/{gate}"));
        assert!(is_running(&name));
        agent.kill();
        wait_until("no hook outlives its agent", || !is_running(&name));
        agent.restart();
        put_variable(agent, &format!("open/{gate}"));
    };
    for gate in ["g-onStartup", "g-beforeAll", "onStartup", "sync", "beforeHelm", "afterHelm", "g-afterAll"] {
        kill_at(&mut agent, gate);
    }
    wait_for_state(&agent, "ready");
    assert_eq!(jobs(&agent), "web:0");

    agent.tarpan(&["addon", "disable", "-detach", "web"]).success();
    for gate in ["beforeDeleteHelm", "afterDeleteHelm"] {
        kill_at(&mut agent, gate);
    }
    wait_for_state(&agent, "ready");
    assert_eq!(jobs(&agent), "web:1!");
    assert!(exists(&agent, "/v1/var/ran/beforeDeleteHelm") && exists(&agent, "/v1/var/ran/afterDeleteHelm"));
}

#[test]
fn a_failing_module_backs_off_while_others_go_on_and_disabling_drops_its_tasks() {
    let agent = setup().start();
    let folder = Folder::new("firstEnabled: true\nbadEnabled: true\ntwinEnabled: true\nlastEnabled: true");
    let watch = "watch: [{kind: Variable, nameSelector: {matchNames: [poke]}, executeHookOnSynchronization: false}]";
    folder.hook("modules/1-first/hooks/h", watch, "note poked");
    folder.hook("modules/2-bad/hooks/fails", "beforeHelm: 1", "echo no luck >&2; exit 3");
    folder
        .hook("modules/2-twin/hooks/h", "schedule: [{crontab: '@every 200ms'}]", "note ticked")
        .job("2-twin", "twin", "");
    folder.job("3-last", "last", "");
    assert_has(
        &folder.apply(&agent).exits(1),
        &["module bad: hook hooks/fails (beforeHelm)", "exit status: 3: no luck"],
    );
    assert_has(&agent.tarpan(&["addon", "list"]).success(), &["failing", "next try", "it waits for module bad"]);
    assert_eq!(jobs(&agent), "twin:0");
    put_variable(&agent, "poke");
    wait_for_variable(&agent, "poked");
    wait_for_variable(&agent, "ticked");

    agent.tarpan(&["addon", "disable", "bad"]).success();
    assert_eq!(jobs(&agent), "last:0 twin:0");
    assert!(!agent.get("/v1/addons/queues").to_string().contains("bad"));
}

#[test]
fn a_hooks_results_are_applied_all_or_not_at_all() {
    needs!(Program("jq"));
    let (agent, folder) = (setup().start(), Folder::new("webEnabled: true"));
    let body = r#"echo '{"name":"runs","add":1}' >$METRICS_PATH; note made; set_config /web/kept 1; set_value /web/n 1
        case $(jq -r .web.mode $VALUES_PATH) in
          null) set_value /web/n '"text"' ;;
          late) note 'no such path' ;;
          observed) echo '{"operation":"Delete","kind":"Allocation","name":"a"}' >>$KUBERNETES_PATCH_PATH ;;
          foreign) set_value /global/n 1 ;;
        esac"#;
    folder.hook("modules/web/hooks/h", "beforeHelm: 1", body);
    folder.file("modules/web/openapi/values.yaml", "properties: {n: {type: integer}, mode: {}, kept: {}}");
    assert_has(&folder.apply(&agent).exits(1), &["web.n: value is not of type"]);
    for (mode, complaint) in [("late", "invalid path"), ("observed", "observed state"), ("foreign", "own values")] {
        assert_has(&agent.tarpan(&["addon", "config", &format!("web.mode={mode}")]).exits(1), &[complaint]);
        assert!(!exists(&agent, "/v1/var/made"));
        assert_eq!(agent.get("/v1/addons/values")["web"], serde_json::json!({"mode": mode}));
        assert_eq!(agent.request("GET", "/v1/addons/metrics", "").body.matches("runs").count(), 0);
    }
    agent.tarpan(&["addon", "config", "web.mode=good"]).success();
    assert!(exists(&agent, "/v1/var/made") && agent.get("/v1/addons/config")["web"]["kept"] == 1);
    assert_has(&agent.request("GET", "/v1/addons/metrics", "").body, &[r#"runs{hook="hooks/h",module="web"} 1"#]);
}

#[test]
fn hooks_that_change_values_for_ever_are_stopped_and_reported() {
    let (agent, folder) = (setup().start(), Folder::new("webEnabled: true"));
    let random = |path: &str| format!("set_value {path} \"\\\"$(od -An -N8 -tx8 /dev/urandom)\\\"\"");
    folder.hook("modules/web/hooks/restless", "afterHelm: 1", &random("/web/n"));
    assert_has(&folder.apply(&agent).exits(1), &["module web: hook hooks/restless (afterHelm)", "loop was stopped"]);

    folder.hook("modules/web/hooks/restless", "onStartup: 1", "").hook(
        "global-hooks/restless",
        "afterAll: 1",
        &random("/global/n"),
    );
    assert_has(&folder.apply(&agent).exits(1), &["global: hook restless (afterAll)", "loop was stopped"]);

    folder.hook("global-hooks/restless", "onStartup: 1", "").job("web", "web", "n = values.web.n");
    folder.hook("modules/web/hooks/restless", "watch: [{kind: Job}]", &random("/web/n"));
    agent.tarpan(&["addon", "apply", "-detach", folder.path()]).success();
    assert_has(
        wait_for_state(&agent, "failing")["Modules"][0]["Error"].as_str().unwrap(),
        &["hooks/restless", "its own changes"],
    );
}

#[test]
fn draining_and_disabling_stop_the_running_hook_and_spare_other_modules() {
    let (agent, folder) = (setup().start(), Folder::new("aEnabled: true\nbEnabled: true"));
    let watch = |name: &str| {
        format!(
            "watch: [{{kind: var, queue: shared, nameSelector: {{matchNames: [{name}]}}, executeHookOnSynchronization: false}}]"
        )
    };
    folder.hook("modules/a/hooks/sync.sh", &watch("a"), "gate a").hook(
        "modules/b/hooks/sync.sh",
        &watch("b"),
        "note ran",
    );
    folder.apply(&agent).success();
    let block = || {
        put_variable(&agent, "a");
        wait_for_variable(&agent, "at/a");
        put_variable(&agent, "b");
        agent.wait_for_json("/v1/addons/queues", "two tasks", |queues| {
            queues.as_array().unwrap().last().unwrap()["Length"] == 2
        });
    };
    block();
    assert_has(&agent.tarpan(&["addon", "drain", "main"]).failure(), &["cannot be drained"]);
    assert_has(&agent.tarpan(&["addon", "drain", "none"]).failure(), &["not found"]);
    assert_has(&agent.tarpan(&["addon", "drain", "shared"]).success(), &["Removed 2 tasks"]);
    assert!(!exists(&agent, "/v1/var/ran"));
    agent.delete("/v1/var/at/a");
    block();
    agent.tarpan(&["addon", "disable", "a"]).success();
    wait_for_variable(&agent, "ran");
}

#[test]
fn a_delete_hook_that_writes_does_not_hold_up_the_destruction_of_its_environment() {
    let (agent, folder) = (setup().start(), Folder::new("webEnabled: true"));
    let writes = r#"note farewell
        echo '{"operation":"MergePatch","kind":"Variable","name":"farewell","mergePatch":{}}' >>$KUBERNETES_PATCH_PATH
        echo '{"operation":"Delete","kind":"Variable","name":"hold"}' >>$KUBERNETES_PATCH_PATH"#;
    folder.hook("modules/web/hooks/first", "onStartup: 1", "note hold; note gate");
    folder.hook("modules/web/hooks/writes", "beforeDeleteHelm: 1", writes);
    // Keeps the environment, and with it the log, until the test has looked.
    let waits = "while tarpan var get gate >/dev/null 2>&1; do sleep 0.1; done";
    folder.hook("modules/web/hooks/waits", "afterDeleteHelm: 1", waits);
    agent.tarpan(&["env", "create", "shop"]).success();
    agent.tarpan(&["addon", "apply", "-namespace", "shop", folder.path()]).success();
    assert!(exists(&agent, "/v1/var/hold?namespace=shop"));

    agent.delete("/v1/environment/shop");
    let log = agent.wait_for_json("/v1/addons/logs?namespace=shop", "both writes are dropped", |lines| {
        lines.to_string().matches("was dropped").count() == 2
    });
    assert_has(&log.to_string(), &["CreateOrUpdate of", "MergePatch of", "farewell"]);
    assert!(!exists(&agent, "/v1/var/hold?namespace=shop") && !exists(&agent, "/v1/var/farewell?namespace=shop"));
    agent.delete("/v1/var/gate?namespace=shop");
    wait_until("the environment is gone", || agent.request("GET", "/v1/environment/shop", "").status == 404);
}

#[test]
fn a_module_whose_kinds_are_refused_waits_for_them_while_others_go_on() {
    let (agent, folder) = (setup().start(), Folder::new("webEnabled: true"));
    folder.file("modules/1-web/crds/thing.yaml", KIND).apply(&agent).success();
    agent.put("/v1/resources/things/a", &serde_json::json!({"n": 1}));

    folder.file("modules/values.yaml", "webEnabled: true\ntwinEnabled: true");
    folder.file("modules/1-web/crds/thing.yaml", &KIND.replace("{kind: Thing}", "{kind: Gadget, plural: things}"));
    folder.job("1-web", "web", "").job("1-twin", "twin", "");
    // The second converge finds the module's run queued already.
    for _ in 0..2 {
        assert_has(&folder.apply(&agent).exits(1), &["module web", "shares a name with kind Thing"]);
        assert_eq!(jobs(&agent), "twin:0");
    }

    agent.delete("/v1/resources/things/a");
    folder.apply(&agent).success();
    assert_eq!(jobs(&agent), "twin:0 web:0");
}
