//! Agents whose wall clock is stepped, by libfaketime.

use std::process::Command;
use std::slice::from_ref;

use serde_json::Value;
use tarpan_testkit::{ChildGuard, Etcd, Scratch, Signal, needs, program, wait_for, wait_until};

use super::{on_etcd, try_get};
use crate::addons::Folder;
use crate::harness::{Agent, SLEEPER, Setup, shell_job, shell_task};

const HOUR: i64 = 3600;
const YEAR: i64 = 365 * 24 * HOUR;

/// The wall clock of the agents that are started with it.
struct WallClock {
    folder: Scratch,
    library: String,
    /// The names of a semaphore and of shared memory. Each process that is not given them makes its own, and leaves them.
    shared: String,
    _owner: ChildGuard,
}

impl Drop for WallClock {
    fn drop(&mut self) {
        for (prefix, name) in ["sem.", ""].into_iter().zip(self.shared.split(' ')) {
            let _ = std::fs::remove_file(format!("/dev/shm/{prefix}{}", name.trim_start_matches('/')));
        }
    }
}

impl WallClock {
    fn ahead_by(seconds: i64) -> WallClock {
        let script = "echo \"$LD_PRELOAD;$FAKETIME_SHARED;ready\"; exec sleep 600";
        let mut owner = ChildGuard::spawn(Command::new(program("faketime")).args(["-m", "now", "sh", "-c", script]));
        owner.wait_for_output("ready");
        let [library, shared] = [0, 1].map(|at| owner.stdout().split(';').nth(at).unwrap().to_owned());
        let clock = WallClock { folder: Scratch::new(), library, shared, _owner: owner };
        clock.set(seconds);
        clock
    }

    /// To so many seconds ahead of the true time.
    fn set(&self, seconds: i64) {
        std::fs::rename(self.folder.write("next", format!("{seconds:+}\n")), self.folder.join("offset")).unwrap();
    }

    fn of(&self, setup: Setup) -> Setup {
        (setup.variable("LD_PRELOAD", &self.library))
            .variable("FAKETIME_SHARED", &self.shared)
            .variable("FAKETIME_TIMESTAMP_FILE", self.folder.join("offset").to_str().unwrap())
            .variable("FAKETIME_NO_CACHE", "1")
            .variable("FAKETIME_DONT_FAKE_MONOTONIC", "1")
    }
}

fn seconds_now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
}

fn ticker() -> String {
    shell_job("tick", "batch", "true").replace("group ", "periodic { crons = [\"* * * * * * *\"] }\ngroup ")
}

/// Waits for two launches that are named after times near that of a clock that is so far ahead.
fn wait_for_launches(server: &Agent, ahead: i64) {
    let from = seconds_now() + ahead;
    wait_until(&format!("launches by a clock that is {ahead} s ahead"), || {
        let jobs = try_get(&server.address, "/v1/jobs?prefix=tick/").unwrap_or_default();
        let second = |job: &Value| job["ID"].as_str()?.rsplit('-').next()?.parse::<i64>().ok();
        jobs.as_array().into_iter().flatten().filter_map(second).filter(|it| (from..from + 600).contains(it)).count()
            >= 2
    });
}

/// A service whose task starts once there is a file `gate` in the folder.
fn gated(folder: &Scratch, update: &str) -> String {
    let wait = format!("until [ -e {} ]; do sleep 0.1; done", folder.join("gate").display());
    let tasks =
        shell_task("init", &wait, "lifecycle { hook = \"prestart\" }") + "\n" + &shell_task("main", SLEEPER, "");
    format!("job \"web\" {{\nupdate {{\n{update}\n}}\ngroup \"main\" {{\n{tasks}\n}}\n}}")
}

fn assert_deployment_succeeds(server: &Agent) {
    let ended = server.wait_for_json("/v1/job/web/deployment", "its end", |it| it["Status"] != "running");
    assert_eq!(ended["Status"], "successful", "{ended}");
    assert_eq!(server.allocs("web").len(), 1);
}

#[test]
fn periodic_jobs_go_on_when_a_clock_that_was_ahead_is_set_right() {
    needs!(Program("faketime"));
    let clock = WallClock::ahead_by(2 * YEAR);
    let mut server = clock.of(Agent::setup().server_only()).start();
    server.run_job(&ticker());
    wait_for_launches(&server, 2 * YEAR);
    clock.set(YEAR);
    wait_for_launches(&server, YEAR);

    server.stop(Signal::TERM).success();
    clock.set(0);
    server.restart();
    wait_for_launches(&server, 0);
}

#[test]
fn a_step_ahead_ends_no_deployment_environment_or_record() {
    needs!(Program("faketime"));
    let clock = WallClock::ahead_by(0);
    let agent = clock.of(Agent::setup().config("server { job_gc_interval = \"200ms\" }")).start();
    agent.run_job(&shell_job("done", "batch", "true"));
    agent.wait_for_alloc("done", "complete");
    agent.tarpan(&["env", "create", "-ttl", "1h", "preview"]).success();
    agent.run_job(&gated(&agent.scratch, "min_healthy_time = \"100ms\""));
    agent.wait_for_alloc("web", "running");
    agent.run_job(&ticker());

    clock.set(48 * HOUR);
    wait_for_launches(&agent, 48 * HOUR);
    agent.scratch.write("gate", "");
    assert_deployment_succeeds(&agent);
    agent.get("/v1/namespace/preview");
    agent.wait_for_alloc("done", "complete");
}

#[test]
fn a_step_back_on_a_node_delays_no_verdict_and_its_skew_no_replacement() {
    needs!(Program("faketime"));
    let (server, clock) = (Agent::setup().server_only().start(), WallClock::ahead_by(0));
    let _node = clock.of(Agent::setup().client_of(&server)).start();
    server.run_job(&gated(&server.scratch, "min_healthy_time = \"100ms\""));
    server.wait_for_alloc("web", "running");
    clock.set(-2 * HOUR);
    server.scratch.write("gate", "");
    assert_deployment_succeeds(&server);

    let policies = "restart { attempts = 0 }\nreschedule {\nattempts = 1\ndelay = \"1h\"\n}";
    server.run_job(
        &shell_job("crash", "batch", "false").replace("group \"main\" {", &format!("group \"main\" {{\n{policies}")),
    );
    let timer = wait_for("a timer or a replacement", || {
        assert!(server.allocs("crash").len() <= 1, "the replacement has not waited");
        server.list("/v1/job/crash/evaluations").into_iter().find(|eval| eval["WaitUntil"].as_str() > Some("2"))
    });
    let due: tarpan_wire::Time = serde_json::from_value(timer["WaitUntil"].clone()).unwrap();
    assert!((HOUR - 600..=HOUR).contains(&(due.0.unix_seconds() - seconds_now())), "{timer}");
}

#[test]
fn a_server_whose_clock_is_ahead_takes_over_the_deadlines_as_they_stand() {
    needs!(Root, Program("faketime"), Program("etcd"), Program("unshare"));
    for is_idle in [false, true] {
        fail_over_to_a_clock_that_is_ahead(is_idle);
    }
}

/// In an idle cluster the leader has to write something just to show the follower its time.
fn fail_over_to_a_clock_that_is_ahead(is_idle: bool) {
    let (etcd, clock) = (Etcd::start(), WallClock::ahead_by(2 * HOUR));
    let setup = on_etcd(from_ref(&etcd), "lease = \"30s\"").server_only();
    let mut leader = setup.clone().start();
    leader.tarpan(&["env", "create", "-ttl", "1h", "preview"]).success();
    let index = |server: &Agent| server.get("/v1/agent/self")["stats"]["nomad"]["applied_index"].take();
    let alone = index(&leader);

    // With a boot id of its own it is another machine, which cannot go by the leader's uptime.
    let follower = clock.of(setup).prepare();
    let (boot, start) = (follower.scratch.write("boot_id", "another\n"), follower.start_command());
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", "mount --bind \"$0\" /proc/sys/kernel/random/boot_id && exec \"$@\""]);
    command.arg(boot).arg(start.get_program()).args(start.get_args()).current_dir(follower.scratch.path());
    let _process = ChildGuard::spawn(command.envs(start.get_envs().filter_map(|(name, value)| Some((name, value?)))));
    follower.wait_for_json("/v1/agent/health", "it follows", |_| true);
    if !is_idle {
        super::write_until_acknowledged(&leader, "a", "b");
    }
    wait_until("the leader has shown it the time", || index(&follower) != alone);

    leader.stop(Signal::TERM).success();
    super::write_until_acknowledged(&follower, "a", "b");
    follower.run_job(&ticker());
    wait_for_launches(&follower, 2 * HOUR);
    follower.get("/v1/namespace/preview");
}

#[test]
fn a_hooks_schedule_goes_on_when_the_clock_is_set_back() {
    needs!(Program("faketime"));
    let clock = WallClock::ahead_by(YEAR);
    let server = clock.of(Agent::setup().server_only().config("server { addons { enabled = true } }")).start();
    let folder = Folder::new("webEnabled: true");
    folder.hook("modules/web/hooks/tick", "schedule: [{crontab: '* * * * * *'}]", "note ticked");
    server.tarpan(&["addon", "apply", folder.path()]).success();
    server.wait_for_json("/v1/var/ticked", "a run", |_| true);
    clock.set(0);
    // The first two may have been due, or under way, before the step.
    for _ in 0..3 {
        server.delete("/v1/var/ticked");
        server.wait_for_json("/v1/var/ticked", "another run", |_| true);
    }
}
