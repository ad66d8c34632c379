//! Batch, periodic, parameterized and system jobs, and jobs that wait for others.

use tarpan_testkit::{needs, wait_until};

use crate::harness::{Agent, Cli, SLEEPER, expect, shell_task};

const ONE_TRY: &str = "restart { attempts = 0 }\nreschedule {\nattempts = 0\nunlimited = false\n}";

fn job(name: &str, kind: &str, in_job: &str, in_group: &str, task: &str) -> String {
    format!("job \"{name}\" {{\ntype = \"{kind}\"\n{in_job}\ngroup \"main\" {{\n{in_group}\n{task}\n}}\n}}\n")
}

fn batch(name: &str, in_job: &str, script: &str) -> String {
    job(name, "batch", in_job, ONE_TRY, &shell_task("main", script, ""))
}

#[test]
fn wait_gives_a_batch_jobs_output_and_verdict() {
    let agent = Agent::start();
    let tarpan = agent.console(Cli::Tarpan);
    let good = tarpan.pipe(&batch("good", "", "seq 20000; printf last; echo oops >&2"), "run -wait -");
    assert_eq!(good.stdout.lines().filter(|line| line.starts_with("good.main[0] | ")).count(), 20_001);
    expect(good, 0, &["| last\n", "| oops\n", "completed successfully"]);

    let bad = batch("bad", "", "echo about to fail; exit 3");
    expect(tarpan.pipe(&bad, "run -wait -"), 1, &["| about to fail", "Terminated", "1 allocation did not complete"]);
    tarpan.expect("job why bad", 0, &["3"]);
    tarpan.pipe(&bad.replace("\"bad\"", "\"unwatched\""), "run -").success();

    agent.scratch.write("long.hcl", batch("long", "", "echo begun; exec sleep 600"));
    let mut waiting = tarpan.spawn("run -wait long.hcl");
    waiting.wait_for_output("| begun");
    tarpan.ok("stop long");
    expect(waiting.wait(), 1, &["was stopped"]);
    expect(tarpan.pipe(&job("s", "service", "", "", &shell_task("main", SLEEPER, "")), "run -wait -"), 1, &["-wait"]);
}

#[test]
fn wait_sees_a_failed_allocation_through_to_its_replacement() {
    let agent = Agent::start();
    let mark = agent.scratch.join("tried").display().to_string();
    let task = shell_task("main", &format!("[ -e {mark} ] && exit 0; touch {mark}; exit 1"), "");
    let again = "restart { attempts = 0 }\nreschedule {\nattempts = 1\ndelay = \"5s\"\n}";
    expect(
        agent.console(Cli::Tarpan).pipe(&job("flaky", "batch", "", again, &task), "run -wait -"),
        0,
        &["Terminated"],
    );
    assert_eq!(agent.allocs("flaky").len(), 2);
}

fn children(cli: Cli) {
    let agent = Agent::start();
    let console = agent.console(cli);
    let out = agent.scratch.join("out");
    let wait_for_line = |line: &str| {
        wait_until(line, || std::fs::read_to_string(&out).is_ok_and(|all| all.lines().any(|it| it == line)));
    };

    let yearly = batch("yearly", "periodic {\ncrons = [\"@yearly\"]\n}", &format!("echo forced >>{out:?}"));
    expect(console.pipe(&yearly, "job run -"), 0, &["Approximate next launch time"]);
    console.ok("job periodic force yearly");
    wait_for_line("forced");
    console.expect("job status yearly", 0, &["Next Periodic Launch", "yearly/periodic-"]);

    let task = shell_task(
        "main",
        &format!("echo $NOMAD_META_who $(cat local/in) >>{out:?}"),
        "dispatch_payload { file = \"in\" }",
    );
    let greet = job("greet", "batch", "parameterized {\nmeta_required = [\"who\"]\n}", "", &task);
    console.pipe(&greet, "job run -").success();
    console.expect("job dispatch greet", 1, &["who"]);
    for _ in 0..2 {
        let dispatched = console.pipe("payload", "job dispatch -detach -idempotency-token once -meta who=ada greet -");
        expect(dispatched, 0, &["Dispatched Job ID = greet/dispatch-"]);
    }
    wait_for_line("ada payload");
    assert_eq!(agent.list("/v1/jobs?prefix=greet/").len(), 1);
    console.expect("job status greet", 0, &["Required Metadata = who", "greet/dispatch-"]);
}

#[test]
fn children_with_tarpan() {
    children(Cli::Tarpan);
}

#[test]
fn children_with_nomad() {
    needs!(Program("nomad"));
    children(Cli::Nomad);
}

fn replacing_by_hand(cli: Cli) {
    let agent = Agent::start();
    let console = agent.console(cli);
    agent.run_job(&batch("once", "", SLEEPER));
    let quick = "update {\nmin_healthy_time = \"10ms\"\n}";
    let everywhere = job("everywhere", "system", quick, "", &shell_task("main", SLEEPER, ""));
    agent.console(Cli::Tarpan).pipe(&everywhere, "run -").success();
    for name in ["once", "everywhere"] {
        let old = agent.wait_for_alloc(name, "running");
        console.ok(&format!("job restart -reschedule -yes -on-error fail {name}"));
        assert_ne!(agent.wait_for_alloc(name, "running").id, old.id);
    }

    // Unlike a restart, this takes an attempt, and the job has none.
    console.ok(&format!("alloc stop {}", agent.wait_for_alloc("once", "running").id));
    agent.wait_for_allocs("once", "complete", 2);
    assert_eq!(agent.get("/v1/job/once")["Status"], "dead");
    agent.console(Cli::Tarpan).expect("job why once", 0, &["no reschedule attempts left"]);
}

#[test]
fn replacing_by_hand_with_tarpan() {
    replacing_by_hand(Cli::Tarpan);
}

#[test]
fn replacing_by_hand_with_nomad() {
    needs!(Program("nomad"));
    replacing_by_hand(Cli::Nomad);
}

#[test]
fn a_schedule_launches_by_itself_and_a_dispatch_can_be_waited_for() {
    let agent = Agent::start();
    let tarpan = agent.console(Cli::Tarpan);
    agent.run_job(&batch("tick", "periodic {\ncrons = [\"* * * * * * *\"]\nprohibit_overlap = true\n}", "true"));
    agent.wait_for_json("/v1/job/tick/summary", "two launches", |it| it["Children"]["Dead"].as_u64() >= Some(2));
    tarpan.ok("stop tick");

    agent.run_job(&batch("exit", "parameterized {\nmeta_required = [\"code\"]\n}", "exit $NOMAD_META_code"));
    tarpan.expect("job dispatch -wait -meta code=0 exit", 0, &["completed successfully"]);
    tarpan.expect("job dispatch -wait -meta code=9 exit", 1, &["failed"]);
}

#[test]
fn a_system_job_reaches_every_node_also_one_that_joins_later() {
    let server = Agent::start();
    let tarpan = server.console(Cli::Tarpan);
    let quick = "update {\nmin_healthy_time = \"10ms\"\n}";
    tarpan.pipe(&job("everywhere", "system", quick, "", &shell_task("main", SLEEPER, "")), "run -").success();
    let late = Agent::setup().client_of(&server).start();
    let allocs = server.wait_for_allocs("everywhere", "running", 2);
    assert_eq!(allocs.iter().filter(|alloc| alloc.stub["NodeID"] == late.node_id()).count(), 1);

    let once = job("once", "sysbatch", "", "", &shell_task("main", "echo on ${node.unique.name}", ""));
    expect(tarpan.pipe(&once, "run -wait -"), 0, &[&format!("on {}\n", server.name), &format!("on {}\n", late.name)]);
}

#[test]
fn a_job_waits_for_the_one_it_depends_on() {
    let agent = Agent::start();
    let tarpan = agent.console(Cli::Tarpan);
    let table = agent.scratch.join("table");
    agent.scratch.write("app.hcl", batch("app", "depends_on { job = \"migrate\" }", &format!("cat {table:?}")));
    let mut app = tarpan.spawn("run -wait app.hcl");
    app.wait_for_output("Waiting until job \"migrate\"");
    tarpan.expect("job why app", 0, &["\"migrate\""]);
    tarpan.expect("job status app", 0, &["Waiting For Jobs\nmigrate", "No allocations placed"]);
    expect(tarpan.pipe(&batch("migrate", "depends_on { job = \"app\" }", "true"), "run -"), 1, &["app", "migrate"]);

    agent.run_job(&batch("migrate", "", &format!("echo migrated >{table:?}")));
    expect(app.wait(), 0, &["| migrated"]);

    agent.scratch.write("never.hcl", batch("never", "depends_on { job = \"nobody\" }", "true"));
    let mut never = tarpan.spawn("run never.hcl");
    never.wait_for_output("Waiting until job \"nobody\"");
    tarpan.ok("stop never");
    never.wait().exits(1);
}

#[test]
fn why_names_what_is_missing_until_it_is_there() {
    let agent = Agent::start();
    let tarpan = agent.console(Cli::Tarpan);
    let template = "template {\ndata = \"{{ with nomadVar \\\"nomad/jobs/app\\\" }}{{ .k }}{{ end }}\"\ndestination = \"local/k\"\n}";
    let in_job =
        "constraint {\nattribute = \"${meta.rack}\"\nvalue = \"r1\"\n}\nupdate {\nmin_healthy_time = \"10ms\"\n}";
    agent.run_job(&job("app", "service", in_job, "", &shell_task("main", SLEEPER, template)));
    let says = |text: &str| wait_until(&format!("job why says {text}"), || tarpan.ok("job why app").contains(text));

    says("${meta.rack}");
    tarpan.ok("node meta apply rack=r1");
    says("nomad/jobs/app");
    tarpan.ok("var put nomad/jobs/app k=v");
    wait_until("the job has settled", || tarpan.ok("job why -t {{.Settled}} app") == "true\n");
    agent.wait_for_alloc("app", "running");
}
