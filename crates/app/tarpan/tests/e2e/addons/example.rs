//! The bundle in `examples/addons`, and the one that `addon init` writes.

use tarpan_testkit::{needs, wait_until};

use super::*;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../examples/addons");

#[test]
fn the_example_keeps_its_password_follows_its_dependency_and_operates_its_resources() {
    needs!(Program("jq"));
    let mut agent = Agent::setup().config("server { addons { enabled = true } }").start();
    let prints = |agent: &Agent, job: &str, count, text: &str| {
        let alloc = agent.wait_for_allocs(job, "running", count).remove(0);
        wait_until(text, || agent.tarpan(&["alloc", "logs", &alloc.id]).stdout.contains(text));
    };
    assert_has(&agent.tarpan(&["addon", "apply", EXAMPLE]).success(), &["module database: ready", "Converged."]);
    prints(&agent, "database", 1, "serving db.example.test");
    let password =
        |agent: &Agent| agent.get("/v1/job/database")["TaskGroups"][0]["Tasks"][0]["Env"]["PASSWORD"].clone();
    let first = password(&agent);
    assert_eq!(first.as_str().unwrap().len(), 32);

    agent.tarpan(&["resource", "apply", "-f", &format!("{EXAMPLE}/greeters.yaml")]).success();
    prints(&agent, "greeter-french", 2, "Bonjour");
    assert_has(&agent.tarpan(&["resource", "list", "greeters"]).success(), &["english", "french"]);
    assert_eq!(agent.tarpan(&["resource", "get", "-t", "{{.spec.replicas}}", "greeter", "english"]).success(), "1\n");
    agent.tarpan(&["resource", "delete", "Greeter", "french"]).success();
    wait_until("its job is gone", || !exists(&agent, "/v1/job/greeter-french"));

    agent.kill();
    agent.restart();
    agent.tarpan(&["addon", "apply", EXAMPLE]).success();
    assert_eq!(jobs(&agent), "backup:0 database:0 greeter-english:0", "a converge with nothing to do writes nothing");

    agent.tarpan(&["addon", "disable", "database"]).success();
    assert_eq!(jobs(&agent), "backup:1! database:1! greeter-english:0");
    assert_has(&agent.tarpan(&["addon", "list"]).success(), &["there is no database"]);
    agent.tarpan(&["addon", "enable", "database"]).success();
    assert_eq!((password(&agent), &module(&agent, "backup")["State"]), (first, &"ready".into()));

    agent.tarpan(&["addon", "remove"]).success();
    assert_eq!(jobs(&agent), "backup:3! database:3!");
    assert!(exists(&agent, "/v1/resources/greeters/english"), "objects outlive their module");
    wait_until("the bundle's files are gone", || !agent.data_dir().join("addons/default").exists());
}

#[test]
fn a_new_module_lints_renders_and_converges() {
    let agent = setup().start();
    agent.tarpan(&["addon", "init", "mine", "010-log-shipper"]).success();
    assert_has(&agent.tarpan(&["addon", "init", "mine", "010-log-shipper"]).failure(), &["already exists"]);
    assert_has(&agent.tarpan(&["addon", "lint", "mine"]).success(), &["1 module checked"]);
    agent.scratch.write("config.yaml", "logShipper: {replicas: 4}");
    let rendered = agent.tarpan(&["addon", "render", "-config", "config.yaml", "mine"]).success();
    assert_eq!(serde_json::from_str::<Value>(&rendered).unwrap()[0]["TaskGroups"][0]["Count"], 4);
    agent.tarpan(&["addon", "apply", "mine"]).success();
    assert_has(&agent.tarpan(&["addon", "values", "log-shipper"]).success(), &["Hello from default"]);
    assert_has(&agent.tarpan(&["addon", "logs"]).success(), &["wrote jobs: log-shipper"]);
    assert_has(&agent.tarpan(&["addon", "lint", EXAMPLE]).success(), &["3 modules checked"]);
}
