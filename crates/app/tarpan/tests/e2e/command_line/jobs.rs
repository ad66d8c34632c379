//! `job`, `eval`, `scaling`, `status` and `system`.

use tarpan_testkit::{needs, process, wait_until};

use super::sleepers;
use crate::harness::{Agent, Cli, expect, shell_job};

fn life_of_a_job(cli: Cli) {
    let agent = Agent::start();
    let console = agent.console(cli);
    let version = || agent.get("/v1/job/web")["Version"].as_u64().unwrap();
    let value = || agent.get("/v1/job/web")["TaskGroups"][0]["Tasks"][0]["Env"]["V"].clone();
    agent.scratch.write("web.hcl", sleepers("web", 1));

    console.expect("job plan web.hcl", 1, &["+ Job: \"web\"", "(1 create)", "-check-index 0"]);
    console.expect("job run -check-index 0 web.hcl", 0, &["Deployment completed successfully"]);
    console.expect("job run -check-index 0 web.hcl", 1, &["exists"]);
    console.expect("job plan web.hcl", 0, &["(1 ignore)"]);
    console.expect("job tag apply -name first web", 0, &["Job version 0 tagged"]);
    console.expect("job plan -var v=2 web.hcl", 1, &[r#"Env[V]: "1" => "2""#, "forces create/destroy update"]);
    console.ok("job run -var v=2 web.hcl");
    console.expect("job history -p web", 0, &["Version = 1", "Tag Name = first", r#""1" => "2""#]);
    assert_eq!(console.ok("job inspect -hcl web").trim(), sleepers("web", 1));
    console.ok("job revert web first");
    assert_eq!((version(), value()), (2, "1".into()));
    console.expect("job tag unset -name first web", 0, &["removed"]);

    console.ok("job scale web 2");
    let allocs = agent.wait_for_allocs("web", "running", 2);
    console.expect("job scale web 6", 1, &["5"]);
    console.expect("job scaling-events web", 0, &["main 2 1"]);
    console.expect("scaling policy list", 0, &["Namespace:default,Job:web,Group:main"]);
    let policy = agent.get("/v1/scaling/policies")[0]["ID"].as_str().unwrap().to_owned();
    console.expect(&format!("scaling policy info {}", &policy[..8]), 0, &["Max = 5"]);
    console.expect("job allocs web", 0, &[&allocs[0].id[..8]]);
    console.expect("job deployments web", 0, &["web 3 successful"]);
    console.expect("job status we", 0, &["Status = running", "Latest Deployment", "main 0 0 2"]);
    console.expect("job eval web", 0, &["finished with status \"complete\""]);

    let pids: Vec<u32> = allocs.iter().map(|alloc| agent.task_pid(alloc, "main")).collect();
    console.expect("job restart -yes -on-error fail web", 0, &["Job restarted successfully"]);
    wait_until("both tasks have restarted", || pids.iter().all(|pid| !process::is_alive(*pid)));

    console.ok("job stop web");
    agent.wait_for_allocs("web", "running", 0);
    console.expect("job status", 0, &["dead (stopped)"]);
    console.ok("job start web");
    agent.wait_for_allocs("web", "running", 2);
    console.ok("job stop -detach web");
    agent.wait_for_allocs("web", "running", 0);
    console.ok("system reconcile summaries");
    wait_until("the job is collected", || {
        console.ok("system gc");
        agent.list("/v1/jobs").is_empty()
    });
}

#[test]
fn life_of_a_job_with_tarpan() {
    life_of_a_job(Cli::Tarpan);
}

#[test]
fn life_of_a_job_with_nomad() {
    needs!(Program("nomad"));
    life_of_a_job(Cli::Nomad);
}

fn evaluations(cli: Cli) {
    let agent = Agent::start();
    let console = agent.console(cli);
    agent.scratch.write("big.hcl", shell_job("big", "batch", "true").replace("memory = 32", "memory = 99999"));
    console.expect("job run big.hcl", 2, &["Dimension \"memory\" exhausted on 1 nodes"]);
    console.expect("job status big", 0, &["Placement Failure", "No allocations placed"]);
    console.expect("eval list -job big -status blocked", 0, &["queued-allocs big"]);
    let id = agent.get("/v1/evaluations?status=complete")[0]["ID"].as_str().unwrap().to_owned();
    console.expect(
        &format!("eval status {}", &id[..7]),
        0,
        &["Placement Failures = true", "failed to place 1 allocation"],
    );
    console.expect(&format!("status {}", &id[..8]), 0, &["TriggeredBy = job-register"]);
    console.expect("eval list -per-page 1", 0, &["-page-token"]);

    console.ok("operator scheduler set-config -pause-eval-broker=true");
    console.expect("operator scheduler get-config", 0, &["Pause Eval Broker = true", "Algorithm = binpack"]);
    console.expect(&format!("eval delete {id}"), 0, &["Successfully deleted 1 evaluation"]);
    assert_eq!(agent.request("GET", &format!("/v1/evaluation/{id}"), "").status, 404);
    console.expect(r#"eval delete -yes -filter Status=="blocked""#, 0, &["Successfully deleted 1 evaluation"]);
}

#[test]
fn evaluations_with_tarpan() {
    evaluations(Cli::Tarpan);
}

#[test]
fn evaluations_with_nomad() {
    needs!(Program("nomad"));
    evaluations(Cli::Nomad);
}

#[test]
fn the_example_job_runs() {
    let agent = Agent::start();
    let tarpan = agent.console(Cli::Tarpan);
    tarpan.ok("job init");
    tarpan.expect("init -short", 1, &["already exists"]);
    tarpan.ok("run -var greeting=Hi example.nomad.hcl");
    tarpan.spawn("logs -f -job example").wait_for_output("Hi from example.app[0]");
}

#[test]
fn a_prefix_is_never_guessed_at() {
    let agent = Agent::start();
    let tarpan = agent.console(Cli::Tarpan);
    for name in ["web", "web-two", "worker"] {
        agent.run_job(&sleepers(name, 0));
    }
    tarpan.expect("job status we", 1, &["matched multiple jobs", "web-two"]);
    tarpan.expect("status -verbose web", 0, &["ID = web\n"]);
    tarpan.expect("job status x", 1, &["No job(s) with prefix or ID \"x\" found"]);
    assert_eq!(tarpan.ok("job inspect -t {{.ID}}:{{.Priority}} wo"), "worker:50\n");

    let is_stopped = || agent.get("/v1/job/worker")["Stop"] == true;
    tarpan.expect("stop wo", 1, &["-yes"]);
    expect(tarpan.pipe("n\n", "stop wo"), 0, &["Cancelling"]);
    assert!(!is_stopped());
    tarpan.pipe("y\n", "stop wo").success();
    assert!(is_stopped());
    tarpan.expect("stop -purge missing web", 1, &["missing"]);
    assert_eq!(agent.request("GET", "/v1/job/web", "").status, 404);
}

#[test]
fn a_job_goes_round_as_json_and_is_replaced_in_batches() {
    let agent = Agent::start();
    let tarpan = agent.console(Cli::Tarpan);
    tarpan.pipe(&sleepers("web", 2), "run -").success();
    tarpan.pipe(&tarpan.ok("inspect web"), "run -json -").success();
    assert_eq!(agent.get("/v1/job/web")["Version"], 0);

    let before = agent.wait_for_allocs("web", "running", 2);
    tarpan.expect("job restart -reschedule -batch-size 50% web", 0, &["Rescheduling allocation"]);
    agent.wait_for_allocs("web", "complete", 2);
    let after = agent.wait_for_allocs("web", "running", 2);
    assert!(after.iter().all(|new| before.iter().all(|old| old.id != new.id)));
}
