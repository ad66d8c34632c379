//! `tarpan up`: it runs job files, shows their logs, and leaves nothing behind however it ends.

use std::process::Command;

use tarpan_testkit::docker::{busybox_image, containers_under, remove_containers_under};
use tarpan_testkit::{ChildGuard, Scratch, Signal, mounts_under, needs, process, wait_for};

use crate::harness::{SLEEPER, as_unprivileged_user, shell_job, tarpan};

const HELLO: &str = include_str!("../../../../../examples/hello.nomad.hcl");

#[track_caller]
pub fn assert_nothing_is_left_in(temporary: &Scratch) {
    let processes: Vec<String> = process::under(temporary.path()).into_iter().map(process::command_line).collect();
    assert!(processes.is_empty(), "{processes:?}");
    assert_eq!(mounts_under(temporary.path()).first(), None);
    let mut files = std::fs::read_dir(temporary.path()).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(files.find(|name| name != "tarpan"), None);
}

/// One run of `tarpan up`, whose temporary folder is the test's own.
struct Up {
    child: ChildGuard,
    temporary: Scratch,
    _files: Scratch,
}

impl Up {
    fn start(jobs: &[&str]) -> Up {
        Up::start_as(|_| tarpan(), jobs)
    }

    fn start_as(command: fn(&Scratch) -> Command, jobs: &[&str]) -> Up {
        let (files, temporary) = (Scratch::new(), Scratch::new());
        let paths = jobs.iter().enumerate().map(|(number, job)| files.write(format!("{number}.nomad.hcl"), job));
        let mut up = command(&temporary);
        up.arg("up").args(paths).env("TMPDIR", temporary.path()).current_dir(files.path());
        Up { child: ChildGuard::spawn(&mut up), temporary, _files: files }
    }

    /// Waits for the end, and gives all output.
    #[track_caller]
    fn ends_with(&mut self, code: i32) -> String {
        let output = self.child.wait().exits(code);
        assert_nothing_is_left_in(&self.temporary);
        output
    }
}

fn the_example_greets_until_ctrl_c(command: fn(&Scratch) -> Command) {
    let mut up = Up::start_as(command, &[HELLO]);
    up.child.wait_for_output("Hello from hello.greeter[0]");
    up.child.wait_for_output("Hello from hello.greeter[1]");
    assert!(process::under(up.temporary.path()).len() >= 2);
    up.child.signal_group(Signal::INT);
    up.ends_with(0);
}

#[test]
fn the_example_runs() {
    the_example_greets_until_ctrl_c(|_| tarpan());
}

#[test]
fn the_example_runs_without_root_or_docker() {
    the_example_greets_until_ctrl_c(|scratch| {
        let mut command = as_unprivileged_user(scratch);
        command.env("DOCKER_HOST", tarpan_testkit::nomad::NO_DOCKER);
        command
    });
}

#[test]
fn a_closed_terminal_or_sigterm_leaves_nothing_either() {
    for signal in [Signal::HUP, Signal::TERM] {
        let mut up = Up::start(&[&shell_job("brief", "service", &format!("echo ready-$((1 + 1)); {SLEEPER}"))]);
        up.child.wait_for_output("ready-2");
        up.child.signal(signal);
        up.ends_with(0);
    }
}

#[test]
fn a_task_that_ignores_its_signal_is_killed_with_its_children() {
    let job = shell_job("stubborn", "service", "trap '' INT TERM; sleep 600 & echo child=$!; wait");
    let mut up = Up::start(&[&job.replace("driver =", "kill_timeout = \"100ms\"\ndriver =")]);
    let child: u32 = wait_for("its pid", || up.child.output().split_once("child=")?.1.split_once('\n')?.0.parse().ok());
    up.child.signal_group(Signal::INT);
    up.ends_with(0);
    assert!(!process::is_alive(child));
}

#[test]
fn namespaces_and_pools_that_the_files_name_are_created() {
    let job = |name: &str, place: &str| {
        shell_job(name, "batch", "echo in $NOMAD_NAMESPACE on ${node.pool}")
            .replace("type =", &format!("{place}\ntype ="))
    };
    let mut up = Up::start(&[&job("a", "namespace = \"shop\"\nnode_pool = \"edge\"\ndatacenters = [\"west\"]")]);
    assert!(up.ends_with(0).contains("in shop on edge"));
}

#[test]
fn batch_jobs_end_it_with_their_outcome() {
    let output = Up::start(&[
        &shell_job("a", "batch", "echo first-$((0 + 1))"),
        &shell_job("b", "batch", "printf second-$((1 + 1)) >&2"),
    ])
    .ends_with(0);
    assert!(output.contains("first-1") && output.contains("second-2"), "{output}");

    let once = "restart {\nattempts = 0\n}\nreschedule {\nattempts = 0\n}\ntask \"main\"";
    let output = Up::start(&[&shell_job("c", "batch", "exit 3").replace("task \"main\"", once)]).ends_with(1);
    assert!(output.contains("Exit Code: 3"), "{output}");
}

#[test]
fn a_file_that_is_refused_stops_the_jobs_before_it() {
    let refused = shell_job("typo", "service", "true").replace("command", "comand");
    let output = Up::start(&[&shell_job("fine", "service", SLEEPER), &refused]).ends_with(1);
    assert!(output.contains("1.nomad.hcl") && output.contains("comand"), "{output}");

    let output = Up::start(&["job \"broken\" {"]).ends_with(1);
    assert!(output.contains("0.nomad.hcl"), "{output}");
}

#[test]
fn containers_go_too() {
    needs!(Docker);
    let job = shell_job("boxed", "service", "trap exit TERM; echo inside-$((1 + 1)); sleep 600 & wait")
        .replace("raw_exec", "docker")
        .replace("command =", &format!("image = {:?}\ncommand =", busybox_image()));
    let mut up = Up::start(&[&job]);
    up.child.wait_for_output("inside-2");
    assert_eq!(containers_under(up.temporary.path()).len(), 1);
    up.child.signal_group(Signal::INT);
    up.ends_with(0);
    let left = containers_under(up.temporary.path());
    remove_containers_under(up.temporary.path());
    assert!(left.is_empty(), "{left:?}");
}
