//! `alloc` and `action`.

use std::process::Command;

use tarpan_testkit::{needs, process, wait_until};

use crate::harness::{Agent, Alloc, Cli, expect, shell_task};

/// A task that prints 1 to 100, and then a line on both streams for each SIGHUP.
fn start_talker(agent: &Agent) -> Alloc {
    let script = "trap 'echo hup; echo grumble >&2' HUP; seq 100; echo oops >&2; echo $$ >$NOMAD_TASK_DIR/pid; \
                  while :; do sleep 0.05; done";
    let action = "action \"greet\" {\ncommand = \"/bin/echo\"\nargs = [\"hello\"]\n}";
    agent.run_job(&format!("job \"talk\" {{\ngroup \"main\" {{\n{}\n}}\n}}", shell_task("main", script, action)));
    let alloc = agent.wait_for_alloc("talk", "running");
    agent.task_pid(&alloc, "main");
    wait_until("its output is in the logs", || {
        let tarpan = agent.console(Cli::Tarpan);
        tarpan.ok("logs -job talk").ends_with("100\n") && tarpan.ok("logs -stderr -job talk") == "oops\n"
    });
    alloc
}

#[test]
fn logs_and_files_are_printed_whole_or_from_the_end() {
    let agent = Agent::start();
    let (tarpan, alloc) = (agent.console(Cli::Tarpan), start_talker(&agent));
    let id = &alloc.id[..5];
    assert_eq!(tarpan.ok(&format!("alloc logs -tail -n 2 {id} main")), "99\n100\n");
    assert_eq!(tarpan.ok(&format!("alloc logs -tail -c 3 {id}")), "00\n");
    tarpan.expect(&format!("alloc logs {id} mian"), 1, &["no task \"mian\"; it has main"]);

    let log = "alloc/logs/main.stdout.0";
    let mut followers = [format!("alloc logs -f -tail -n 1 {id}"), format!("alloc fs -f -n 1 {id} {log}")]
        .map(|line| tarpan.spawn(&line));
    followers.iter_mut().for_each(|follower| follower.wait_for_output("100\n"));
    tarpan.ok(&format!("alloc signal -s HUP {id}"));
    for follower in &mut followers {
        follower.wait_for_output("hup\n");
        assert_eq!(follower.stdout(), "100\nhup\n");
    }
    followers[0].wait_for_output("grumble");

    tarpan.expect(&format!("alloc fs {id}"), 0, &["alloc/", "main/"]);
    tarpan.expect(&format!("alloc fs -stat -H {id} {log}"), 0, &[" 296 "]);
    assert_eq!(tarpan.ok(&format!("fs {id} {log}")), tarpan.ok(&format!("logs {id}")));
    tarpan.expect(&format!("alloc fs {id} nothing"), 1, &["nothing"]);
}

#[test]
fn a_task_is_shown_restarted_and_replaced() {
    let agent = Agent::start();
    let (tarpan, alloc) = (agent.console(Cli::Tarpan), start_talker(&agent));
    let (id, pid) = (&alloc.id, agent.task_pid(&alloc, "main"));
    tarpan.expect(
        &format!("alloc status -stats {id}"),
        0,
        &["Task \"main\" is \"running\"", "/32 MiB", "Memory Stats"],
    );
    tarpan.expect(&format!("alloc signal -s NOPE {id}"), 1, &["NOPE"]);
    tarpan.ok(&format!("alloc restart {id} main"));
    wait_until("the task runs anew", || !process::is_alive(pid) && agent.task_pid(&alloc, "main") != pid);
    tarpan.expect(&format!("alloc stop {id}"), 0, &["created"]);
    assert_eq!(agent.wait_for_alloc("talk", "complete").id, *id);
    agent.wait_for_alloc("talk", "running");
}

#[test]
fn exec_joins_input_output_and_exit_code() {
    let agent = Agent::start();
    let (tarpan, alloc) = (agent.console(Cli::Tarpan), start_talker(&agent));
    let ran = agent.tarpan(&["exec", &alloc.id, "sh", "-c", "echo out; echo err >&2; exit 7"]);
    assert_eq!((ran.status.code(), ran.stdout.as_str(), ran.stderr.as_str()), (Some(7), "out\n", "err\n"));
    let large = "0123456789abcde\n".repeat(64 * 1024);
    assert!(tarpan.pipe(&large, "exec -job talk cat").stdout == large);
    expect(tarpan.pipe("unread", "exec -i=false -job talk wc -c"), 0, &["0"]);
    tarpan.expect("exec -job talk no-such-program", 127, &["no-such-program"]);
    assert_eq!(tarpan.ok("action -job talk greet"), "hello\n");
    tarpan.expect("job action -job talk wave", 1, &["it has greet"]);
}

#[test]
fn exec_in_a_terminal_has_its_size_and_can_be_escaped() {
    needs!(Program("script"));
    let agent = Agent::start();
    start_talker(&agent);
    let (binary, address) = (env!("CARGO_BIN_EXE_tarpan"), &agent.address);
    agent.scratch.write("size", "until [ \"$(stty size)\" = '31 97' ]; do sleep 0.02; done; echo sized; sleep 600");
    let size = agent.scratch.join("size");
    let session = format!(
        "stty rows 31 cols 97; {binary} exec -address {address} -job talk sh {size:?}; echo left with $?; stty -a"
    );

    let (keys, mut keyboard) = std::io::pipe().unwrap();
    let screen = agent.scratch.join("screen");
    let mut terminal = Command::new("script");
    terminal.args(["-qfc", &session]).arg(&screen).current_dir(agent.scratch.path()).stdin(keys);
    let mut terminal = terminal.stdout(std::process::Stdio::null()).spawn().unwrap();
    let shown = || std::fs::read_to_string(&screen).unwrap_or_default();
    wait_until("the task sees the terminal's size", || shown().contains("sized"));
    std::io::Write::write_all(&mut keyboard, b"\r~.").unwrap();
    wait_until("the session has ended", || terminal.try_wait().unwrap().is_some());
    assert!(shown().contains("left with 1") && shown().contains(" icanon"), "{}", shown());
}
