//! `ui ID`, and the `-ui` of other commands.

use std::os::unix::fs::PermissionsExt;

use tarpan_testkit::{needs, program, run, wait_until};

use super::sleepers;
use crate::harness::{Agent, Cli, expect};

#[test]
fn a_command_opens_the_page_of_its_record() {
    needs!(Program("busybox"));
    let agent = Agent::start();
    let tarpan = agent.console(Cli::Tarpan);
    let script = format!("#!/bin/sh\nexec {} wget -S -O- \"$1\" 2>\"$SENT\"\n", program("busybox").display());
    let browser = agent.scratch.write("browser", script);
    std::fs::set_permissions(&browser, PermissionsExt::from_mode(0o755)).unwrap();
    let opens = |line: &str, page: &str| {
        run(tarpan.command(line).env("BROWSER", &browser).env("SENT", line)).success();
        let redirect = format!("Location: http://{}/ui/{page}\n", agent.address);
        let sent = || std::fs::read_to_string(agent.scratch.join(line));
        wait_until(&format!("{line} opens {page}"), || sent().is_ok_and(|sent| sent.contains(&redirect)));
    };
    agent.scratch.write("web.hcl", sleepers("web", 1));
    opens("job run -ui -policy-override web.hcl", "jobs/web@default");
    let (alloc, node) = (agent.wait_for_alloc("web", "running").id, agent.node_id());
    let deployment = agent.get("/v1/job/web/deployment")["ID"].as_str().unwrap().to_owned();
    opens("job status -ui", "jobs");
    opens("status -ui we", "jobs/web@default");
    opens(&format!("deployment status -ui -monitor -wait 1s {deployment}"), "jobs/web@default");
    opens(&format!("alloc status -ui {}", &alloc[..8]), &format!("allocations/{alloc}"));
    opens("node status -ui -self", &format!("nodes/{node}"));
    assert_eq!(
        tarpan.ok(&format!("ui -authenticate -show-url {node}")),
        format!("http://{}/ui/nodes/{node}\n", agent.address)
    );
    tarpan.expect("ui nothing", 1, &["Unable to locate"]);

    let mut headless = tarpan.command("job status -ui web");
    headless.env_remove("BROWSER").env_remove("DISPLAY").env_remove("WAYLAND_DISPLAY");
    expect(run(&mut headless), 0, &["there is no browser", "ID = web"]);
    tarpan.expect(&format!("deployment unblock {deployment}"), 1, &["can't unblock terminal deployment"]);
    tarpan.ok("job stop -global -detach web");
}
