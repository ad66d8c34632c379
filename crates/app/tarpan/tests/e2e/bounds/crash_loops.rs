//! The data directories on which release 8588b2f dies at each start.
//!
//! `tests/fixtures/crash-loops` has them as that release left them. `scripts/test-upgrade` brings each loop about anew,
//! and with `TARPAN_SAVE_FIXTURES=1` saves a directory that is missing there.

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Resource;
use serde_json::{Value, json};
use tarpan_testkit::{Signal, http, needs, run, wait_until};

use super::{assert_others_are_served, capped, falls_idle};
use crate::harness::{Agent, Setup};

/// Makes 15,000 nested folders in the present one, from the inside out, so that no path gets long.
const DIG: &str = "p=$(printf 'd/%.0s' $(seq 499)); mkdir deep; \
    for i in $(seq 30); do mkdir -p new/$p && mv deep new/$p && mv new deep || exit 1; done";

#[derive(Clone, Copy, Debug)]
enum Loop {
    Canaries,
    DoublingMeta,
    DispatchedMeta,
    DeepFolders,
}

fn job(kind: &str, driver: &str, script: &str) -> Value {
    let task = json!({
        "Name": "main",
        "Driver": driver,
        "Config": {"command": "/bin/sh", "args": ["-c", script]},
        "Resources": {"CPU": 10, "MemoryMB": 64},
    });
    json!({"ID": "bad", "Type": kind, "TaskGroups": [{"Name": "main", "Tasks": [task]}]})
}

impl Loop {
    fn fixture(self) -> PathBuf {
        let name = match self {
            Self::Canaries => "canaries",
            Self::DoublingMeta => "doubling-meta",
            Self::DispatchedMeta => "dispatched-meta",
            Self::DeepFolders => "deep-folders",
        };
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/crash-loops/{name}.tar.gz"))
    }

    fn trigger(self, old: &Agent) {
        // The agent may be gone before it answers.
        let put = |path, body: Value| drop(http::request("PUT", &old.address, path, &body.to_string()));
        let register = |job: &Value| put("/v1/jobs", json!({"Job": job}));
        match self {
            Self::Canaries => {
                let mut job = job("service", "raw_exec", "exec sleep 600");
                register(&job);
                old.wait_for_alloc("bad", "running");
                job["Update"] = json!({"Canary": 2_000_000_000, "MaxParallel": 1});
                job["TaskGroups"][0]["Tasks"][0]["Env"] = json!({"VERSION": "2"});
                register(&job);
            }
            Self::DoublingMeta => {
                let mut job = job("batch", "raw_exec", "true");
                job["Meta"] = json!({"k00": "0123456789"});
                for number in 1..40 {
                    job["Meta"][format!("k{number:02}")] =
                        format!("${{NOMAD_META_k{:02}}}", number - 1).repeat(2).into();
                }
                register(&job);
            }
            Self::DispatchedMeta => {
                let mut job = job("batch", "raw_exec", "true");
                job["ParameterizedJob"] = json!({"MetaRequired": ["a", "b"]});
                register(&job);
                let meta = json!({"a": "x".repeat(1 << 20), "b": "${NOMAD_META_a}".repeat(100_000)});
                put("/v1/job/bad/dispatch", json!({"Meta": meta}));
            }
            Self::DeepFolders => {
                register(&job("batch", "exec", &format!("cd /local; {DIG}")));
                old.wait_for_alloc("bad", "complete");
                old.delete("/v1/job/bad?purge=true");
                put("/v1/system/gc", json!({}));
            }
        }
    }

    /// Unpacks the fixture. No archive can hold the deep folders, so they are made again.
    fn unpack(self, agent: &Agent) {
        run(Command::new("tar").arg("-xzf").arg(self.fixture()).current_dir(agent.scratch.path())).success();
        if let Self::DeepFolders = self {
            let script = format!("cd alloc/*/main && mkdir -p local && cd local && {DIG}");
            run(Command::new("sh").args(["-c", &script]).current_dir(agent.data_dir())).success();
        }
    }

    #[track_caller]
    fn is_over(self, agent: &mut Agent) {
        assert_others_are_served(agent);
        let own = |agent: &Agent| agent.list("/v1/allocations");
        match self {
            Self::Canaries => {
                falls_idle(agent);
                assert!(own(agent).len() <= 3, "{} allocations", own(agent).len());
                agent.delete("/v1/job/bad?purge=true");
            }
            Self::DoublingMeta | Self::DispatchedMeta => wait_until("its task fails with the reason", || {
                let failed = own(agent).into_iter().find(|alloc| alloc["ClientStatus"] == "failed");
                failed.is_some_and(|alloc| alloc["TaskStates"]["main"]["Events"].to_string().contains("expand"))
            }),
            Self::DeepFolders => wait_until("the folders are removed", || {
                agent.put("/v1/system/gc", &json!({}));
                let entries = std::fs::read_dir(agent.data_dir().join("alloc")).unwrap().flatten();
                entries.into_iter().all(|entry| entry.file_name().to_string_lossy().starts_with('.'))
            }),
        }
        falls_idle(agent);
        assert!(!agent.get("/v1/agent/health").to_string().contains("quarantine"), "it took a crash to get out");
    }

    #[track_caller]
    fn starts_from_its_fixture(self) {
        let mut agent = capped().prepare();
        self.unpack(&agent);
        agent.restart();
        self.is_over(&mut agent);
    }
}

#[test]
fn two_billion_canaries() {
    Loop::Canaries.starts_from_its_fixture();
}

#[test]
fn meta_that_doubles() {
    Loop::DoublingMeta.starts_from_its_fixture();
}

#[test]
fn dispatched_meta_that_multiplies() {
    Loop::DispatchedMeta.starts_from_its_fixture();
}

#[test]
fn folders_too_deep_to_remove() {
    needs!(Root);
    Loop::DeepFolders.starts_from_its_fixture();
}

fn last_release(case: Loop) -> Setup {
    // A debug build takes long to fill its memory, and needs much of it to get as deep as its stack.
    let most = if let Loop::DeepFolders = case { 2 << 30 } else { 320 << 20 };
    let binary = std::env::var_os("TARPAN_OLD_BINARY").expect("scripts/test-upgrade sets TARPAN_OLD_BINARY");
    capped().cap(Resource::Data, most).binary(binary)
}

#[test]
#[ignore = "needs the last release; scripts/test-upgrade runs it"]
fn the_last_release_dies_at_each_start_until_it_is_upgraded() {
    needs!(Root);
    for case in [Loop::DeepFolders, Loop::Canaries, Loop::DoublingMeta, Loop::DispatchedMeta] {
        let mut agent = last_release(case).start();
        case.trigger(&agent);
        for start in 1..=2 {
            let stderr = agent.process().wait().stderr;
            assert!(stderr.contains("memory allocation of") || stderr.contains("overflowed its stack"), "{stderr}");
            agent.stop(Signal::KILL);
            println!("{case:?}: start {start} has died");
            if start == 1 {
                agent.spawn();
            }
        }
        if std::env::var_os("TARPAN_SAVE_FIXTURES").is_some() && !case.fixture().exists() {
            let mut tar = Command::new("tar");
            tar.args(["--exclude=deep", "--exclude=drivers", "--one-file-system", "--numeric-owner", "-czf"]);
            run(tar.arg(case.fixture()).arg("data").current_dir(agent.scratch.path())).success();
        }
        agent.use_built_binary();
        agent.restart();
        case.is_over(&mut agent);
    }
}
