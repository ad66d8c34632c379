//! Bad bundles, configuration and resources are refused, and what was good stays in force.

use serde_json::json;

use super::*;

#[test]
fn a_bad_bundle_is_refused_whole_with_its_file_and_line() {
    let agent = setup().start();
    let good = || {
        let folder = Folder::new("webEnabled: true");
        folder.file("modules/web/openapi/values.yaml", "properties:\n  n: {type: integer, default: 1}").job(
            "web",
            "web",
            "n = values.web.n",
        );
        folder
    };
    good().apply(&agent).success();
    let huge = "x".repeat(4 << 20);
    for (path, text, complaint) in [
        (
            "modules/web/values.yaml",
            "web:\n  # a note\n  n: many",
            "modules/web/values.yaml:3: web.n: value is not of type",
        ),
        (
            "modules/values.yaml",
            "webEnabled: true\nweb:\n  m: 1",
            "modules/values.yaml:3: web.m: the schema has no such field",
        ),
        (
            "modules/values.yaml",
            "web: {}\nwebEnabled: 'yes'",
            "modules/values.yaml:2: webEnabled must be true or false",
        ),
        ("modules/values.yaml", "a: 1\na: 2", "modules/values.yaml:2:"),
        ("modules/web/openapi/values.yaml", "properties:\n  n:\n    type: whole", "openapi/values.yaml:3: bad schema"),
        ("modules/web/templates/b.nomad.hcl", "job \"b\" {\n  = 1\n}", "templates/b.nomad.hcl:2:"),
        ("modules/web/templates/b.nomad.hcl", "job \"b\" {\n  priority = values.web.m\n}", "templates/b.nomad.hcl:2:"),
        ("modules/web/templates/b.nomad.hcl", "job \"b\" {\n  name = file(\"../values.yaml\")\n}", "its own module"),
        (
            "modules/web/crds/a.yaml",
            &KIND.replace("Thing", "Job"),
            "crds/a.yaml:3: \"Job\" is the name of a built-in kind",
        ),
        ("modules/Web_2/values.yaml", "", "modules/Web_2: name a module's folder"),
        ("modules/5-web/values.yaml", "", "is also called web"),
        ("modules/web/huge", &huge, "modules/web/huge: with this file the bundle is over 3 MiB"),
    ] {
        assert_has(&good().file(path, text).apply(&agent).exits(1), &[complaint]);
    }
    let linked = good();
    std::os::unix::fs::symlink(agent.scratch.write("outside", ""), linked.0.join("modules/web/link")).unwrap();
    assert_has(&linked.apply(&agent).exits(1), &["modules/web/link: this link leads out"]);
    for path in ["modules/../../outside", "/outside", "modules//a", "other/a"] {
        let answer = agent.request("PUT", "/v1/addons", &json!({"Files": [{"Path": path}]}).to_string());
        assert!(answer.status == 400 && answer.body.contains(path), "{}", answer.body);
    }
    for (setting, complaint) in
        [("web.n=many", "the stored configuration: web.n"), ("wbe.n=1", "no module has the key")]
    {
        assert_has(&agent.tarpan(&["addon", "config", setting]).exits(1), &[complaint]);
    }
    assert_eq!(agent.get("/v1/addons/config"), json!({}));
    assert_eq!((jobs(&agent).as_str(), &agent.get("/v1/addons")["State"]), ("web:0", &"ready".into()));
}

#[test]
fn a_value_arrives_as_typed_or_is_refused_on_every_way_in() {
    let agent = setup().start();
    let bundle = |values: &str| {
        let folder = Folder::new(values);
        folder.file("modules/web/crds/a.yaml", KIND).job(
            "web",
            "web",
            r#"v = "${values.web.version} ${values.web.commit}""#,
        );
        folder
    };
    let typed = bundle("webEnabled: true\nweb:\n  version: 1.10\n  commit: 1234e56");
    assert_has(
        &typed.apply(&agent).exits(1),
        &["values.yaml:3: web.version", "values.yaml:4: web.commit", "in quotes"],
    );
    // The content is `webenabled: true`.
    let files =
        json!([{"Path": "modules/web/README"}, {"Path": "modules/values.yaml", "Content": "d2ViZW5hYmxlZDogdHJ1ZQ=="}]);
    assert_has(
        &agent.request("PUT", "/v1/addons", &json!({"Files": files}).to_string()).body,
        &["did you mean webEnabled?"],
    );

    let quoted = bundle("webEnabled: true\nweb: {version: '1.10', commit: '1234e56'}");
    agent.put("/v1/addons/config", &json!({"webEnabld": false}));
    assert_has(&quoted.apply(&agent).exits(1), &["did you mean webEnabled?", "addon config webEnabld=null"]);
    agent.put("/v1/addons/config", &json!({"webEnabld": null}));
    quoted.apply(&agent).success();
    assert_eq!(agent.get("/v1/job/web")["Meta"]["v"], "1.10 1234e56");
    agent.tarpan(&["addon", "config", "web.version=1.20", "web.commit=5678e90"]).success();
    assert_eq!(agent.get("/v1/job/web")["Meta"]["v"], "1.20 5678e90");

    for (command, text) in [
        (["addon", "config"], "web: {version: 1.30}"),
        (["resource", "apply"], "{kind: Thing, metadata: {name: a}, v: 010}"),
    ] {
        let file = agent.scratch.write("input.yaml", text);
        assert_has(
            &agent.tarpan(&[command[0], command[1], "-f", file.to_str().unwrap()]).exits(1),
            &["input.yaml:1:", "in quotes"],
        );
    }
    for (path, body) in [("addons/config", r#"{"web": {"version": 1.30}}"#), ("resources/thing/a", r#"{"v": 1.30}"#)] {
        let answer = agent.request("PUT", &format!("/v1/{path}"), body);
        assert!(answer.status == 400 && answer.body.contains("in quotes"), "{}", answer.body);
    }
}

#[test]
fn a_hooks_log_names_a_shortened_fraction_and_a_key_without_effect() {
    let (agent, folder) = (setup().start(), Folder::new("webEnabled: true"));
    let bindings = "beforeHelm: 1\nwatch: [{kind: var, resynchronizationPeriod: 1h}]";
    folder.hook("modules/web/hooks/h", bindings, "set_value /web/ratio 0.50");
    folder.job("web", "web", "v = values.web.ratio").apply(&agent).success();
    assert_eq!(agent.get("/v1/job/web")["Meta"]["v"], "0.5");
    assert_has(
        &agent.tarpan(&["addon", "logs"]).success(),
        &["resynchronizationPeriod has no effect", "VALUES_JSON_PATCH_PATH:1: value: as a number it would lose"],
    );
}

#[test]
fn resources_are_validated_guarded_and_kept_to_their_environment() {
    let (agent, folder) = (setup().start(), Folder::new("webEnabled: true"));
    let schema = "properties: {spec: {properties: {n: {type: integer}}}, status: {type: string}}";
    folder.file("modules/web/crds/a.yaml", &KIND.replace("x-kubernetes-preserve-unknown-fields: true", schema));
    folder.file("modules/web/crds/doc-a.yaml", "not: read").apply(&agent).success();
    let thing = |name: &str, spec: Value| json!({"kind": "Thing", "metadata": {"name": name}, "spec": spec});
    let stored = agent.put("/v1/resources/things/a", &json!({"spec": {"n": 1}, "status": "fine"}));
    let changed = agent.put("/v1/resources/things", &thing("a", json!({"n": 2})));
    assert_eq!([&changed["metadata"]["generation"], &changed["status"]], [&json!(2), &json!("fine")]);
    for (path, body, status, complaint) in [
        ("/things/a", stored, 409, "resourceVersion"),
        ("", json!([thing("b", json!({})), thing("c", json!({"n": "x"}))]), 400, "Thing \"c\": spec.n"),
        ("", thing("b", json!({"m": 1})), 400, "spec.m"),
        ("", thing("../b", json!({})), 400, "a name is"),
        ("/things/other", thing("b", json!({})), 400, "does not match"),
        ("/cats/b", json!({}), 404, "declared: Thing"),
    ] {
        let answer = agent.request("PUT", &format!("/v1/resources{path}"), &body.to_string());
        assert!(answer.status == status && answer.body.contains(complaint), "{}", answer.body);
    }
    assert_eq!(agent.list("/v1/resources/thing"), [changed]);
    agent.put("/v1/namespace/other", &json!({}));
    assert!(!exists(&agent, "/v1/resources/thing/a?namespace=other"));
}

#[test]
fn add_ons_are_off_unless_the_server_turns_them_on() {
    let (agent, folder) = (Agent::setup().server_only().start(), Folder::new("webEnabled: true"));
    assert_has(&folder.job("web", "web", "").apply(&agent).exits(1), &["addons { enabled = true }"]);
    assert!(!agent.data_dir().join("addons").exists());
}
