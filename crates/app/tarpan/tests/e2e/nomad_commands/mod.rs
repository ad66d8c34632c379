//! The real `nomad` command line against Tarpan, a module for each family of commands.

mod cluster;
mod deployment;
mod job;
mod node;

use tarpan_testkit::ProcessOutput;

use crate::harness::{Agent, SLEEPER, shell_task};

/// Runs a command whose words hold no spaces.
#[track_caller]
fn nomad(agent: &Agent, words: &str) -> ProcessOutput {
    agent.nomad(&words.split(' ').collect::<Vec<_>>())
}

/// Runs a command that must succeed and print all of `expected`, however many spaces stand between the words.
#[track_caller]
fn shows(agent: &Agent, words: &str, expected: &[&str]) {
    has(&nomad(agent, words).success(), expected);
}

#[track_caller]
fn has(output: &str, expected: &[&str]) {
    let squeezed = output.split_whitespace().collect::<Vec<_>>().join(" ");
    for text in expected {
        assert!(squeezed.contains(text), "no {text:?} in:\n{output}");
    }
}

/// Writes `web.hcl`: two allocations that are soon healthy, and are replaced when `release` changes.
fn write_web(agent: &Agent, release: &str, in_update: &str) {
    let task = shell_task("main", SLEEPER, &format!("env {{\nRELEASE = \"{release}\"\n}}"));
    let source = format!(
        r#"job "web" {{
  update {{
    min_healthy_time = "10ms"
    {in_update}
  }}
  group "main" {{
    count = 2
    migrate {{
      min_healthy_time = "10ms"
    }}
    network {{
      port "http" {{}}
    }}
    scaling {{
      min = 1
      max = 3
    }}
    {task}
  }}
}}"#
    );
    agent.scratch.write("web.hcl", source);
}

/// Waits until `web` runs exactly these releases, in alphabetical order.
#[track_caller]
fn wait_for_releases(agent: &Agent, expected: &[&str]) {
    tarpan_testkit::wait_until(&format!("the releases {expected:?} run"), || {
        let running = agent.allocs("web").into_iter().filter(|alloc| alloc.stub["ClientStatus"] == "running");
        let jobs = running.map(|alloc| agent.get(&format!("/v1/allocation/{}", alloc.id))["Job"].take());
        let mut releases: Vec<_> =
            jobs.map(|job| job["TaskGroups"][0]["Tasks"][0]["Env"]["RELEASE"].as_str().unwrap().to_owned()).collect();
        releases.sort();
        releases == expected
    });
}

/// Waits until the latest deployment of `web` has this status and is of the current version, and gives its id.
#[track_caller]
fn wait_for_deployment(agent: &Agent, status: &str) -> String {
    let version = agent.get("/v1/job/web")["Version"].take();
    let holds = |found: &serde_json::Value| found["Status"] == status && found["JobVersion"] == version;
    agent.wait_for_json("/v1/job/web/deployment", status, holds)["ID"].as_str().unwrap().to_owned()
}
