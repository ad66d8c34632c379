//! `var`.

use serde_json::json;
use tarpan_testkit::{Signal, process, wait_for, wait_until};

use crate::harness::{Agent, Cli, expect};

#[test]
fn a_variable_is_replaced_only_on_purpose() {
    let agent = Agent::setup().server_only().start();
    let tarpan = agent.console(Cli::Tarpan);
    agent.scratch.write("cert.pem", "two\nlines\n");
    tarpan.pipe("piped", r"var put app/db user=hunter2 cert=@cert.pem in=- at=\@x").success();
    let items = || agent.get("/v1/var/app/db")["Items"].clone();
    assert_eq!(items(), json!({"user": "hunter2", "cert": "two\nlines\n", "in": "piped", "at": "@x"}));
    assert_eq!(tarpan.ok("var get -item cert app/db"), "two\nlines\n");

    let refused = tarpan.run("var put app/db user=other");
    assert!(!refused.stderr.contains("hunter2"));
    expect(refused, 1, &["Check-and-Set conflict", "-force"]);
    for syntax in ["hcl", "json"] {
        let printed = tarpan.ok(&format!("var get -out {syntax} app/db"));
        tarpan.pipe(&printed, &format!("var put - user={syntax}")).success();
        assert_eq!((&items()["user"], &items()["cert"]), (&json!(syntax), &json!("two\nlines\n")));
        expect(tarpan.pipe(&printed, "var put -"), 1, &["conflict"]);
    }
    tarpan.ok("var put -force app/db only=this");
    assert_eq!(items(), json!({"only": "this"}));

    tarpan.ok("var init");
    tarpan.ok("var put @spec.nv.hcl");
    assert_eq!(tarpan.ok("var list -out terse"), "app/db\nnomad/jobs/example\n");
    tarpan.expect("var purge -check-index 1 app/db", 1, &["conflict"]);
    tarpan.expect("var purge x/../app/db", 1, &[".."]);
    tarpan.ok("var purge app/db");
    tarpan.expect("var get app/db", 1, &["Variable not found"]);
}

#[test]
fn import_takes_what_it_can_and_names_the_rest() {
    let agent = Agent::setup().server_only().start();
    let tarpan = agent.console(Cli::Tarpan);
    tarpan.ok("var put app/db host=old kept=yes");
    let keys = ["app/db/host", "app/db/port", "app/web/nginx.conf", "example.com/ip", "top"];
    let export = json!(keys.map(|key| json!({"key": key, "flags": 0, "value": "bmV3"}))).to_string();
    let report =
        ["Imported 2 keys into 2 variables", "Could not import 3 keys", "app/db/host", "example.com/ip", "top"];
    expect(tarpan.pipe(&export, "var import"), 1, &report);
    assert_eq!(agent.get("/v1/var/app/db")["Items"], json!({"host": "old", "kept": "yes", "port": "new"}));
    expect(tarpan.pipe(&export, "var import -force"), 1, &["Imported 3 keys"]);
    assert_eq!(tarpan.ok("var get -item host app/db"), "new");
}

const HOLD: &str = "var lock -ttl 10s -delay 10s jobs/leader echo $$ >pid; exec sleep 600";

#[test]
fn a_lock_lets_one_command_run_at_a_time() {
    let agent = Agent::setup().server_only().start();
    let tarpan = agent.console(Cli::Tarpan);
    tarpan.ok("var put jobs/leader kept=yes");
    let mut first = tarpan.spawn(HOLD);
    wait_until("the first command runs", || agent.scratch.join("pid").exists());
    tarpan.expect("var lock -early-return jobs/leader false", 0, &["not run"]);
    let mut second = tarpan.spawn("var lock -verbose -backoff 1h jobs/leader touch second; exit 4");
    second.wait_for_output("Waiting for the lock");
    assert!(!agent.scratch.join("second").exists());

    first.signal(Signal::TERM);
    first.wait().exits(143);
    second.wait().exits(4);
    let variable = agent.get("/v1/var/jobs/leader");
    assert_eq!((&variable["Items"]["kept"], &variable["Lock"]), (&json!("yes"), &json!(null)));
}

#[test]
fn a_command_does_not_outlive_its_lock() {
    let mut agent = Agent::setup().server_only().start();
    let mut holder = agent.console(Cli::Tarpan).spawn(&HOLD.replace("lock ", "lock -max-retry 0 "));
    let pid =
        wait_for("the command runs", || std::fs::read_to_string(agent.scratch.join("pid")).ok()?.trim().parse().ok());
    agent.kill();
    expect(holder.wait(), 1, &["the lock was lost"]);
    assert!(!process::is_alive(pid));
}
