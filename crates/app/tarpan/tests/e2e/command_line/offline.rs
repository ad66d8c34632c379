//! What needs no agent. The agent here is never started, so its address refuses connections.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use serde_json::Value;
use tarpan_testkit::{ChildGuard, needs, run, wait_for};

use super::sleepers;
use crate::harness::{Agent, Cli, expect, shell_job};

#[test]
fn mistakes_say_what_to_do() {
    let agent = Agent::setup().prepare();
    let tarpan = agent.console(Cli::Tarpan);
    tarpan.expect("job status", 1, &[&agent.address, "tarpan agent -dev", "TARPAN_ADDR"]);
    tarpan.expect("job run -detatch x", 1, &["'-detach'", "tarpan job run -help"]);
    tarpan.expect("job stauts", 1, &["'status'"]);
    tarpan.expect("job run missing.hcl", 1, &["cannot read missing.hcl"]);
    tarpan.expect("job plan missing.hcl", 255, &["cannot read missing.hcl"]);
    tarpan.expect("job", 1, &["Usage: tarpan job <command>", "dispatch"]);
    tarpan.expect("job run -h", 0, &["-check-index=<index>", "-address=<url>"]);
    expect(run(tarpan.command("status").env("TARPAN_ADDR", "ftp://ours")), 1, &["ftp://ours"]);
}

#[test]
fn output_is_what_nomad_prints() {
    needs!(Program("nomad"));
    let agent = Agent::setup().prepare();
    agent.scratch.write("web.hcl", sleepers("web", 2));
    agent.scratch.write("web.vars", "v = \"from a file\"\n");
    for line in ["job run -output -var v=7 web.hcl", "run -output -var-file web.vars web.hcl"] {
        let [ours, theirs] = [Cli::Tarpan, Cli::Nomad].map(|cli| {
            let printed: Value = serde_json::from_str(&agent.console(cli).ok(line)).unwrap();
            let task = &printed["Job"]["TaskGroups"][0]["Tasks"][0];
            [printed["Job"]["ID"].clone(), task["Env"].clone(), task["Config"].clone()]
        });
        assert_eq!(ours, theirs);
        assert!(ours[1]["V"].is_string());
    }
}

#[test]
fn fmt_lists_writes_and_exits_as_nomad_does() {
    needs!(Program("nomad"));
    let agent = Agent::setup().prepare();
    let files = ["f/a.hcl", "f/b.nomad", "f/c.txt", "f/deep/d.hcl", "f/tidy.hcl", "cut/a.hcl", "cut/b.hcl"];
    for flags in [
        "f",
        "-recursive ./f",
        "-check f",
        "-check f/tidy.hcl",
        "-list=false f",
        "-write=false f/a.hcl",
        "-write=false -list=false f",
        "f/c.txt",
        "missing.hcl f/a.hcl",
        "cut",
        "-",
        "-check -",
    ] {
        let [ours, theirs] = [Cli::Tarpan, Cli::Nomad].map(|cli| {
            for (file, text) in files.into_iter().zip(["a=1\n", "b=1\n", "c=1\n", "d=1\n", "e = 1\n", "f = {", "g=1\n"])
            {
                agent.scratch.write(file, text);
            }
            let ran = agent.console(cli).pipe(if flags.ends_with('-') { "h=1\n" } else { "" }, &format!("fmt {flags}"));
            let contents = files.map(|file| std::fs::read_to_string(agent.scratch.join(file)).unwrap());
            (ran.status.code(), ran.stdout, ran.stderr.is_empty(), contents)
        });
        assert_eq!(ours, theirs, "fmt {flags}");
    }
}

#[test]
fn validate_sums_up_a_folder() {
    let agent = Agent::setup().prepare();
    let tarpan = agent.console(Cli::Tarpan);
    agent.scratch.write("jobs/good.nomad", shell_job("good", "batch", "true"));
    agent.scratch.write("jobs/deep/typo.hcl", shell_job("typo", "batch", "true").replace("command", "comand"));
    agent.scratch.write("jobs/deep/cut.nomad.hcl", "job \"cut\" {");
    agent.scratch.write("jobs/values.hcl", "v = 1\n");
    tarpan.expect("validate jobs/good.nomad", 0, &["Job validation successful"]);
    tarpan.expect("validate jobs/deep/typo.hcl", 1, &["comand", "command"]);
    tarpan.expect("validate jobs", 1, &["ok jobs/good.nomad", "3 job files: 1 would run", "2 would be refused"]);
    expect(
        tarpan.pipe(&format!("\u{feff}{}", sleepers("a", 1).replace('\n', "\r\n")), "validate -"),
        0,
        &["successful"],
    );
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let agent = Agent::setup().prepare();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ended = agent.console(Cli::Tarpan).command("job -help").stdout(writer).output().unwrap();
    assert_eq!((ended.status.code(), ended.stderr.as_slice()), (Some(141), &b""[..]));
}

#[test]
fn what_needs_no_agent_needs_none_of_its_settings() {
    let agent = Agent::setup().prepare();
    let secure = |line: &str| {
        let mut command = agent.console(Cli::Tarpan).command(line);
        command.env("NOMAD_ADDR", format!("https://{}", agent.address)).env("NOMAD_CACERT", "nomad-agent-ca.pem");
        run(command.env("NOMAD_CLIENT_CERT", "west-cli-nomad.pem").env("NOMAD_CLIENT_KEY", "west-cli-nomad-key.pem"))
    };
    expect(secure("job status"), 1, &["cannot use \"nomad-agent-ca.pem\" for TLS", "No such file"]);
    expect(secure("operator api -dryrun /v1/jobs"), 1, &["nomad-agent-ca.pem"]);
    for line in
        ["job init", "job validate example.nomad.hcl", "run -output example.nomad.hcl", "var init", "node pool init"]
    {
        secure(line).success();
    }
    secure("tls ca create").success();
    secure("tls cert create -cli -region west").success();
    expect(secure("job status"), 1, &["no agent answers"]);
}

#[test]
fn certificates_are_shown_as_nomad_shows_them() {
    needs!(Program("nomad"));
    let agent = Agent::setup().prepare();
    let [tarpan, nomad] = [Cli::Tarpan, Cli::Nomad].map(|cli| agent.console(cli));
    nomad.ok("tls ca create -name-constraint -domain west -additional-domain example");
    nomad.ok("tls cert create -server -domain west -additional-ipaddress ::1");
    for line in ["tls ca info west-agent-ca.pem", "tls cert info global-server-west.pem"] {
        assert_eq!(tarpan.ok(line), nomad.ok(line));
    }
    tarpan.expect("tls ca info global-server-west.pem", 1, &["is not an authority's certificate"]);
    tarpan.expect("tls cert info west-agent-ca-key.pem", 1, &["no PEM certificate"]);
}

/// The method and the target of the first request that a line sends.
fn first_request(agent: &Agent, cli: Cli, line: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let mut command = agent.console(cli).command(line);
    let _child = ChildGuard::spawn(command.env("NOMAD_ADDR", format!("http://{}", listener.local_addr().unwrap())));
    let (stream, _) = wait_for("the request", || listener.accept().ok());
    BufReader::new(stream).lines().next().unwrap().unwrap()
}

#[test]
fn requests_are_those_that_nomad_sends() {
    needs!(Program("nomad"));
    let agent = Agent::setup().prepare();
    for line in ["node config -update-servers a:1 b", "service delete web _nomad-task-1"] {
        assert_eq!(first_request(&agent, Cli::Tarpan, line), first_request(&agent, Cli::Nomad, line));
    }
    agent.console(Cli::Tarpan).expect("node config -update-servers", 1, &["takes addresses"]);
}
