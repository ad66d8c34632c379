//! `nomad job`, `nomad eval` and `nomad status`.

use tarpan_testkit::{needs, process, wait_until};

use super::{has, nomad, shows, wait_for_deployment, wait_for_releases, write_web};
use crate::harness::{Agent, shell_job, shell_task};

#[test]
fn a_job_is_planned_run_and_looked_at() {
    needs!(Program("nomad"));
    let agent = Agent::start();
    write_web(&agent, "a", "");
    shows(&agent, "job validate web.hcl", &["Job validation successful"]);
    agent.scratch.write("bad.hcl", shell_job("bad", "batch", "true").replace("command", "comand"));
    has(&nomad(&agent, "job validate bad.hcl").failure(), &["comand"]);
    has(
        &nomad(&agent, "job plan web.hcl").exits(1),
        &["+ Job: \"web\"", "(2 create)", "All tasks successfully allocated"],
    );
    assert!(agent.list("/v1/jobs").is_empty());

    shows(&agent, "job run -check-index 0 web.hcl", &["Deployment completed successfully"]);
    wait_for_releases(&agent, &["a", "a"]);
    has(&nomad(&agent, "job run -check-index 0 web.hcl").failure(), &["job already exists"]);
    shows(&agent, "job plan web.hcl", &["(2 ignore)"]);
    let alloc = &agent.allocs("web")[0].id[..8];
    shows(&agent, "job status", &["web service 50 running"]);
    shows(&agent, "job status -verbose -evals web", &["Status = running", "main 0 0 2 0 0 0 0", "job-register", alloc]);
    shows(&agent, "status web", &["ID = web"]);
    shows(&agent, &format!("status {alloc}"), &["Client Status = running", "*http yes 127.0.0.1:", "32 MiB"]);
    shows(&agent, "job allocs web", &[alloc]);
    shows(&agent, "job deployments -latest web", &["successful"]);
    shows(&agent, "job inspect web", &["\"RELEASE\": \"a\""]);
    shows(&agent, "job inspect -hcl web", &["RELEASE = \"a\""]);
    shows(&agent, "scaling policy list", &["Job:web,Group:main"]);

    agent.scratch.write("shown.json", nomad(&agent, "job inspect web").success());
    nomad(&agent, "job run -detach -json shown.json").success();
    assert_eq!(agent.get("/v1/job/web")["Version"], 0);
    write_web(&agent, "b", "");
    let planned = nomad(&agent, "job plan web.hcl").exits(1);
    has(&planned, &["Env[RELEASE]: \"a\" => \"b\"", "forces create/destroy update"]);
}

#[test]
fn versions_are_tagged_compared_and_reverted_to() {
    needs!(Program("nomad"));
    let agent = Agent::start();
    for release in ["a", "b"] {
        write_web(&agent, release, "");
        nomad(&agent, "job run -detach web.hcl").success();
        wait_for_deployment(&agent, "successful");
    }
    nomad(&agent, "job tag apply -name first -version 0 web").success();
    shows(&agent, "job history -p web", &["Version = 1 Stable = true", "\"a\" => \"b\"", "Tag Name = first"]);
    shows(&agent, "job history -p -diff-tag first web", &["\"a\" => \"b\""]);
    nomad(&agent, "job revert web first").success();
    wait_for_releases(&agent, &["a", "a"]);
    nomad(&agent, "job tag unset -name first web").success();
    assert!(!nomad(&agent, "job history web").success().contains("first"));
}

#[test]
fn a_job_is_scaled_restarted_stopped_and_started() {
    needs!(Program("nomad"));
    let agent = Agent::start();
    write_web(&agent, "a", "");
    nomad(&agent, "job run -detach web.hcl").success();
    wait_for_deployment(&agent, "successful");
    has(&nomad(&agent, "job scale web 4").failure(), &["maximum"]);
    nomad(&agent, "job scale web 1").success();
    shows(&agent, "job scaling-events web", &["main 1 2"]);
    let alloc = agent.wait_for_alloc("web", "running");
    wait_for_deployment(&agent, "successful");

    let first = agent.task_pid(&alloc, "main");
    nomad(&agent, "job restart -yes -on-error fail web").success();
    wait_until("a new process", || agent.task_pid(&alloc, "main") != first);
    let second = agent.task_pid(&alloc, "main");
    shows(&agent, "job eval web", &["finished with status \"complete\""]);

    nomad(&agent, "job stop web").success();
    wait_until("the process ends", || !process::is_alive(second));
    shows(&agent, "job status web", &["dead (stopped)"]);
    nomad(&agent, "job start -detach web").success();
    agent.wait_for_json("/v1/job/web/summary", "it runs again", |it| it["Summary"]["main"]["Running"] != 0);
    nomad(&agent, "job stop -purge -detach web").success();
    has(&nomad(&agent, "job status web").failure(), &["No job(s)"]);
}

#[test]
fn children_are_dispatched_and_forced() {
    needs!(Program("nomad"));
    let agent = Agent::start();
    let parent = |name: &str, trigger: &str, task: String| {
        let source = format!("job \"{name}\" {{\ntype = \"batch\"\n{trigger}\ngroup \"main\" {{\n{task}\n}}\n}}");
        agent.scratch.write("parent.hcl", source);
        nomad(&agent, "job run parent.hcl").success()
    };
    let output_of_child = |parent: &str| {
        let children = agent.list(&format!("/v1/jobs?prefix={parent}/"));
        assert_eq!(children.len(), 1);
        let alloc = agent.wait_for_alloc(children[0]["ID"].as_str().unwrap(), "complete");
        nomad(&agent, &format!("alloc logs {}", alloc.id)).success()
    };
    let task = shell_task("main", "echo $NOMAD_META_who; cat local/in", "dispatch_payload {\nfile = \"in\"\n}");
    parent("task", "parameterized {\nmeta_required = [\"who\"]\n}", task);
    agent.scratch.write("payload", "cargo\n");
    has(&nomad(&agent, "job dispatch task").failure(), &["who"]);
    shows(&agent, "job dispatch -meta who=me -idempotency-token t task payload", &["task/dispatch-"]);
    shows(&agent, "job dispatch -meta who=me -idempotency-token t task payload", &["task/dispatch-"]);
    assert_eq!(output_of_child("task"), "me\ncargo\n");
    shows(&agent, "job status task", &["Parameterized = true", "Pending Running Dead 0 0 1", "task/dispatch-"]);

    let registered = parent("cron", "periodic {\ncrons = [\"0 0 29 2 *\"]\n}", shell_task("main", "echo tick", ""));
    has(&registered, &["Approximate next launch time"]);
    shows(&agent, "job plan parent.hcl", &["-02-29T00:00:00Z"]);
    nomad(&agent, "job periodic force cron").success();
    assert_eq!(output_of_child("cron"), "tick\n");
    shows(&agent, "job status cron", &["Next Periodic Launch", "cron/periodic-"]);
}

#[test]
fn a_job_that_does_not_fit_says_so_in_its_plan_its_status_and_its_evaluations() {
    needs!(Program("nomad"));
    let agent = Agent::start();
    agent.scratch.write("big.hcl", shell_job("big", "batch", "true").replace("memory = 32", "memory = 99999"));
    let cause = "Dimension \"memory\" exhausted on 1 nodes";
    has(&nomad(&agent, "job plan big.hcl").exits(1), &[cause]);
    has(&nomad(&agent, "job run big.hcl").exits(2), &[cause, "waiting for additional capacity"]);
    shows(&agent, "job status big", &["Status = pending", "main 1 0 0", cause]);

    let id_of =
        |status: &str| agent.list(&format!("/v1/evaluations?status={status}"))[0]["ID"].as_str().unwrap().to_owned();
    let (complete, blocked) = (id_of("complete"), id_of("blocked"));
    shows(&agent, "eval list -job big", &[&complete[..8], &blocked[..8]]);
    shows(&agent, "eval list -per-page 1", &["-page-token"]);
    shows(&agent, &format!("eval status {}", &complete[..8]), &["Related Evaluations", &blocked[..8], cause]);
    nomad(&agent, "operator scheduler set-config -pause-eval-broker=true").success();
    nomad(&agent, &format!("eval delete {complete}")).success();
    nomad(&agent, "eval delete -yes -filter Status==blocked").success();
    assert!(agent.list("/v1/evaluations").is_empty());
}
