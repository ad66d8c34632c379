//! Services whose restart templates list each other do not restart each other for ever.

use serde_json::{Value, json};
use tarpan_testkit::wait_until;

use crate::harness::{Agent, Alloc, shell_task};

impl Agent {
    /// Runs a service that restarts when its variable or the number of instances of `upstream` changes, and logs both
    /// at each start. `local/live` has that number too, and restarts nothing. It does not stop while `NAME.gate` exists.
    fn run_dependent(&self, name: &str, upstream: &str, instances: usize) -> Alloc {
        self.set_value(name, "one");
        let count = format!("{{{{ len (nomadService {upstream:?}) }}}}");
        let value = format!("{{{{ with nomadVar \"nomad/jobs/{name}\" }}}}{{{{ .value }}}}{{{{ end }}}}");
        let template = |file: &str, mode: &str, data: String| {
            let data = Value::from(data);
            format!("template {{\ndestination = {file:?}\nchange_mode = {mode:?}\nsplay = \"0s\"\ndata = {data}\n}}\n")
        };
        let check = "check {\ntype = \"script\"\ncommand = \"/bin/true\"\ninterval = \"1s\"\ntimeout = \"10s\"\n}";
        let in_task = [
            template("local/config", "restart", format!("{value}-{count}")),
            template("local/live", "noop", count),
            format!("kill_timeout = \"30s\"\nservice {{\nname = {name:?}\nport = \"5000\"\n{check}\n}}"),
        ];
        let (log, gate) = (self.scratch.join(name), self.scratch.join(format!("{name}.gate")));
        let script = format!(
            "trap 'while [ -e {gate:?} ]; do sleep 0.05; done; exit' INT TERM
             echo $(cat local/config) >>{log:?}; while :; do sleep 0.05; done"
        );
        let task = shell_task("main", &script, &in_task.concat());
        let group = format!("count = {instances}\nupdate {{\nmin_healthy_time = \"300ms\"\n}}\n{task}");
        self.run_job(&format!("job {name:?} {{\ngroup \"main\" {{\n{group}\n}}\n}}"));
        self.wait_for_allocs(name, "running", instances).remove(0)
    }

    fn set_value(&self, name: &str, value: &str) {
        let path = format!("nomad/jobs/{name}");
        self.put(&format!("/v1/var/{path}"), &json!({ "Path": path, "Items": { "value": value } }));
    }

    fn runs(&self, name: &str) -> Vec<String> {
        std::fs::read_to_string(self.scratch.join(name)).unwrap_or_default().lines().map(String::from).collect()
    }

    /// Waits until it has started exactly so, and is listed.
    #[track_caller]
    fn wait_for_runs(&self, name: &str, runs: &[&str]) {
        wait_until(&format!("{} starts of {name}", runs.len()), || self.runs(name).len() >= runs.len());
        self.wait_for_json(&format!("/v1/service/{name}"), "its instance", |all| all[0].is_object());
        assert_eq!(self.runs(name), runs, "{name}");
    }

    #[track_caller]
    fn wait_for_text(&self, alloc: &Alloc, file: &str, text: &str) {
        let path = self.alloc_dir(alloc).join("main/local").join(file);
        wait_until(&format!("{file} is {text:?}"), || std::fs::read_to_string(&path).is_ok_and(|it| it == text));
    }
}

#[test]
fn a_restart_does_not_spread_round_a_cycle_and_all_others_see_the_instance_leave() {
    let agent = Agent::start();
    agent.run_dependent("a", "b", 1);
    agent.wait_for_runs("a", &["one-0"]);
    agent.run_dependent("b", "c", 1);
    agent.wait_for_runs("a", &["one-0", "one-1"]);
    let c = agent.run_dependent("c", "a", 1);
    agent.wait_for_runs("b", &["one-0", "one-1"]);
    agent.run_dependent("outside", "a", 1);
    agent.wait_for_runs("outside", &["one-1"]);

    let gate = agent.scratch.write("a.gate", "");
    agent.set_value("a", "two");
    agent.wait_for_runs("outside", &["one-1", "one-0"]);
    agent.wait_for_text(&c, "live", "0");
    agent.wait_for_text(&c, "config", "one-1");
    std::fs::remove_file(gate).unwrap();
    agent.wait_for_runs("outside", &["one-1", "one-0", "one-1"]);
    agent.wait_for_text(&c, "live", "1");
    agent.wait_for_runs("a", &["one-0", "one-1", "two-1"]);
    agent.wait_for_runs("b", &["one-0", "one-1"]);
    agent.wait_for_runs("c", &["one-1"]);

    // An instance that is gone for good is a change for the cycle too.
    agent.delete("/v1/job/a");
    agent.wait_for_runs("c", &["one-1", "one-0"]);
}

#[test]
fn replicated_services_that_list_each_other_restart_each_instance_once() {
    let agent = Agent::start();
    let wait_for_both = |name: &str, run: &str| {
        wait_until(&format!("{name} runs {run}"), || agent.runs(name).iter().filter(|it| *it == run).count() >= 2);
        agent.wait_for_json(&format!("/v1/job/{name}/why"), "no restarts", |why| !why.to_string().contains("template"));
    };
    agent.run_dependent("a", "b", 2);
    agent.run_dependent("b", "a", 2);
    wait_for_both("a", "one-2");
    wait_for_both("b", "one-2");
    let before = ["a", "b"].map(|name| agent.runs(name).len());

    agent.set_value("a", "two");
    agent.set_value("b", "two");
    wait_for_both("a", "two-2");
    wait_for_both("b", "two-2");
    for (name, before) in ["a", "b"].into_iter().zip(before) {
        assert_eq!(agent.runs(name)[before..], ["two-2"; 2], "{name}");
    }
}
