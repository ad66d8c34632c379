//! What a git artifact can use of the agent's credentials and of the host's files.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use tarpan_testkit::{ChildGuard, Scratch, free_port, http, needs, program};

use super::*;

/// Serves `linked.git`, whose submodule is a path of the host, and `closed/r.git`, which needs a password.
fn serve_repositories(scratch: &Scratch) -> (ChildGuard, String) {
    let script = format!(
        r#"publish() {{ git add -A; git -c user.name=a -c user.email=a@b.test commit -qm 1
            git clone -q --bare . ../www/$1; git -C ../www/$1 update-server-info; }}
        git init -q private; cd private; printf {MARKER} >file; publish closed/r.git
        git clone -q --bare . ../a@b:c; cd ..
        git init -q linked; cd linked; git -c protocol.file.allow=always submodule -q add "$PWD/../private" sub
        publish linked.git"#
    );
    run(Command::new("sh").args(["-ec", &script]).current_dir(scratch.path())).success();
    let (address, config) = (format!("127.0.0.1:{}", free_port()), scratch.write("httpd.conf", "/closed:me:word\n"));
    let mut httpd = Command::new(program("busybox"));
    httpd.args(["httpd", "-f", "-p", &address, "-c"]).arg(config).arg("-h").arg(scratch.join("www"));
    let server = ChildGuard::spawn(&mut httpd);
    wait_for("the server", || http::get(&address, "/").ok());
    (server, address)
}

/// The source is in a variable, so that admission leaves it to the node to judge.
fn fetch(agent: &Agent, name: &str, source: &str) -> Outcome {
    let artifact = json!({
        "Meta": {"source": source},
        "Artifacts": [{"GetterSource": "${NOMAD_META_source}", "RelativeDest": "local/r"}],
    });
    attempt(
        agent,
        "other",
        name,
        task("main", "raw_exec", "cat local/r/file local/r/sub/file 2>/dev/null", artifact, json!({})),
    )
}

#[test]
fn git_has_the_jobs_password_and_not_the_agents() {
    needs!(Program("git"), Program("busybox"));
    let scratch = Scratch::new();
    let (_server, address) = serve_repositories(&scratch);
    scratch.write("home/.netrc", "machine 127.0.0.1 login me password word\n");
    scratch.write("home/.gitconfig", "[credential]\nhelper = \"!f() { echo username=me; echo password=word; }; f\"\n");
    let agent = Agent::setup().variable("HOME", scratch.join("home").to_str().unwrap()).start();
    fetch(&agent, "borrowed", &format!("git::http://{address}/closed/r.git")).assert_refused("git failed");
    let own = fetch(&agent, "own", &format!("git::http://me:word@{address}/closed/r.git"));
    assert_eq!(own.output, MARKER, "{own:?}");
}

#[test]
fn git_reads_no_repository_of_the_host() {
    needs!(Program("git"), Program("busybox"));
    let scratch = Scratch::new();
    let (_server, address) = serve_repositories(&scratch);
    let (agent, dir) = (Agent::start(), scratch.path().display());
    for (name, source, refusal) in [
        ("url", format!("git::file://{dir}/private"), "the source is not an http"),
        ("path", format!("git::{dir}/private"), "the source is not an http"),
        ("like-ssh", format!("git::{dir}/a@b:c"), "transport 'file' not allowed"),
        ("submodule", format!("git::http://{address}/linked.git"), "transport 'file' not allowed"),
    ] {
        fetch(&agent, name, &source).assert_refused(refusal);
    }
}

#[test]
fn ssh_has_the_jobs_key_and_not_the_agents() {
    needs!(Program("git"));
    let scratch = Scratch::new();
    let (said, bin) = (scratch.join("said"), scratch.join("bin"));
    let stand_in = scratch.write("bin/ssh", format!("#!/bin/sh\necho \"$* $SSH_AUTH_SOCK\" >{said:?}; exit 1\n"));
    fs::set_permissions(stand_in, Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", bin.display(), std::env::var("PATH").unwrap());
    let agent = Agent::setup().variable("PATH", &path).variable("SSH_AUTH_SOCK", MARKER).start();
    for (name, query, keys) in [("none", "", "PubkeyAuthentication=no"), ("own", "?sshkey=a2V5", "/key ")] {
        fetch(&agent, name, &format!("git::ssh://git@127.0.0.1:{}/r.git{query}", free_port()))
            .assert_refused("git failed");
        let said = fs::read_to_string(&said).unwrap();
        let wanted = ["-F /dev/null", "IdentityAgent=none", "IdentitiesOnly=yes", keys];
        assert!(wanted.iter().all(|option| said.contains(option)) && !said.contains(MARKER), "{said}");
    }
}
