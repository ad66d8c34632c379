//! `/v1/metrics`, read by hand and by a real Prometheus.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};
use tarpan_testkit::{ChildGuard, free_port, http, needs, program, wait_until};

use super::agent_in_trouble;
use crate::harness::{Agent, SLEEPER, shell_job, shell_task};

const MANUAL: &str = include_str!("../../../../../../docs/metrics.md");

fn scrape(agent: &Agent) -> String {
    let response = agent.request("GET", "/v1/metrics?format=prometheus", "");
    assert_eq!(response.status, 200, "{}", response.body);
    response.body
}

fn value(text: &str, series: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

#[track_caller]
fn wait_for_value(agent: &Agent, series: &str, wanted: f64) {
    wait_until(&format!("{series} is {wanted}"), || value(&scrape(agent), series) == Some(wanted));
}

#[track_caller]
fn assert_all_are_in_the_manual(text: &str) {
    let names: BTreeSet<&str> =
        text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    assert!(names.len() > 20, "{text}");
    for name in names {
        assert!(MANUAL.contains(&format!("`{name}`")) || MANUAL.contains(&format!("`{name}_total`")), "{name}");
    }
}

#[test]
fn the_figures_follow_the_cluster() {
    let server = Agent::setup().server_only().start();
    let client = Agent::setup().client_of(&server).start();
    // Nothing listens on the port, so the check fails.
    let service = "network {\nport \"a\" {}\n}\nservice {\nname = \"web\"\nport = \"a\"\n\
                   check {\ntype = \"tcp\"\ninterval = \"1s\"\ntimeout = \"1s\"\n}\n}";
    let task = shell_task("main", SLEEPER, "");
    server.run_job(&format!("job \"web\" {{\ngroup \"main\" {{\ncount = 2\n{service}\n{task}\n}}\n}}"));
    server.run_job(&shell_job("huge", "batch", "true").replace("memory = 32", "memory = 64000"));
    for (series, wanted) in [
        ("tarpan_leader", 1.0),
        (r#"tarpan_nodes{pool="default",status="ready"}"#, 1.0),
        (r#"tarpan_nodes{pool="default",status="down"}"#, 0.0),
        (r#"tarpan_pool_cpu_mhz{pool="default",kind="capacity"}"#, 8000.0),
        (r#"tarpan_pool_memory_bytes{pool="default",kind="allocated"}"#, f64::from(64 << 20)),
        (r#"tarpan_scheduler_queue_length{environment="default",queue="blocked"}"#, 1.0),
        ("tarpan_scheduler_placements_total", 2.0),
        (r#"tarpan_jobs{environment="default",status="running"}"#, 1.0),
        (r#"tarpan_active_deployments{environment="default"}"#, 1.0),
        (r#"tarpan_allocations{environment="default",status="running"}"#, 2.0),
        (r#"tarpan_tasks{environment="default",status="running"}"#, 2.0),
        (r#"tarpan_checks{environment="default",status="critical"}"#, 2.0),
        (r#"tarpan_worker_restarts_total{environment="default",worker="scheduling"}"#, 0.0),
        (r#"tarpan_worker_failing{environment="",worker="liveness"}"#, 0.0),
    ] {
        wait_for_value(&server, series, wanted);
    }
    server.tarpan(&["alloc", "restart", &server.allocs("web")[0].id]).success();
    wait_for_value(&server, r#"tarpan_task_restarts{environment="default"}"#, 1.0);

    let text = scrape(&server);
    let figure = |series| value(&text, series).unwrap();
    assert!(figure("tarpan_scheduler_plan_seconds_count") >= 2.0 && figure("tarpan_commit_seconds_sum") > 0.0);
    // Each write of a new cluster has been in one batch. Those before the scrape are all counted.
    let index = figure("tarpan_state_index");
    wait_until("every write is in a batch", || {
        let text = scrape(&server);
        let batched = value(&text, "tarpan_commit_batch_size_sum");
        batched >= Some(index) && batched == value(&text, "tarpan_state_index")
    });

    assert_all_are_in_the_manual(&text);

    server.put("/v1/environment/brief", &json!({}));
    wait_for_value(&server, r#"tarpan_jobs{environment="brief",status="running"}"#, 0.0);
    server.delete("/v1/environment/brief");
    wait_until("its series go with the environment", || !scrape(&server).contains("brief"));

    let own = scrape(&client);
    assert!(value(&own, "process_resident_memory_bytes") > Some(1e6) && !own.contains("tarpan_nodes"), "{own}");
    let as_json = client.get("/v1/metrics")["Gauges"][0].take();
    assert!(as_json["Name"] == "process_resident_memory_bytes" && as_json["Value"].as_f64() > Some(1e6), "{as_json}");
}

#[test]
fn the_figures_tell_of_a_failing_registry_and_hook() {
    let agent = agent_in_trouble();
    for (series, wanted) in [
        (r#"tarpan_registry_resync_failing{registry="outside"}"#, 1.0),
        (r#"tarpan_registry_in_sync{registry="outside"}"#, 0.0),
        (r#"tarpan_registry_services{registry="outside",environment="default",status="behind"}"#, 1.0),
        (r#"tarpan_registry_services{registry="outside",environment="default",status="in_sync"}"#, 0.0),
        (r#"tarpan_addon_failing{environment="default"}"#, 1.0),
        (r#"tarpan_addon_modules{environment="default",status="failing"}"#, 1.0),
    ] {
        wait_for_value(&agent, series, wanted);
    }
    let queue = r#"tarpan_addon_queue_length{environment="default",queue="slow"}"#;
    wait_until("the hook waits in its queue", || value(&scrape(&agent), queue) >= Some(1.0));
    assert_all_are_in_the_manual(&scrape(&agent));

    agent.tarpan(&["addon", "disable", "-detach", "web"]).success();
    wait_for_value(&agent, r#"tarpan_addon_modules{environment="default",status="disabled"}"#, 1.0);
    wait_for_value(&agent, r#"tarpan_addon_failing{environment="default"}"#, 0.0);
}

#[test]
fn prometheus_scrapes_with_the_manuals_configuration() {
    needs!(Program("prometheus"));
    let agent = Agent::setup().closed().start();
    agent.put("/v1/acl/policy/metrics", &serde_json::json!({"Rules": "agent { policy = \"read\" }"}));
    let token = agent.put("/v1/acl/token", &serde_json::json!({"Type": "client", "Policies": ["metrics"]}));
    agent.scratch.write("tarpan.token", token["SecretID"].as_str().unwrap());
    let scraping = MANUAL.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let scraping = scraping.replace("127.0.0.1:4646", &agent.address).replace("/etc/prometheus/", "");
    agent.scratch.write("prometheus.yml", format!("global:\n  scrape_interval: 1s\n{scraping}"));
    let address = format!("127.0.0.1:{}", free_port());
    let _prometheus = ChildGuard::spawn(
        Command::new(program("prometheus"))
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--web.listen-address", &address])
            .current_dir(agent.scratch.path()),
    );
    wait_until("Prometheus knows of one node", || {
        let answer = http::get(&address, "/api/v1/query?query=sum(tarpan_nodes)").map(|response| response.body);
        let answer: Value = serde_json::from_str(&answer.unwrap_or_default()).unwrap_or_default();
        answer["data"]["result"][0]["value"][1] == "1"
    });
}
