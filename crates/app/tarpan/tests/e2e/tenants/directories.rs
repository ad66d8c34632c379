//! Who may enter an allocation's directories.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use tarpan_testkit::needs;

use super::*;

/// Reads the task's secret, and writes in each of its directories.
const USE_ALL: &str = "set -e; cat $NOMAD_SECRETS_DIR/key; for dir in $NOMAD_SECRETS_DIR $NOMAD_TASK_DIR $NOMAD_ALLOC_DIR/data; \
    do touch $dir/$NOMAD_TASK_NAME; done";

fn user_task(name: &str, driver: &str, user: &str) -> Value {
    let mut keys = with_secret();
    keys["User"] = user.into();
    task(name, driver, &format!("{USE_ALL}; {STAY}"), keys, json!({}))
}

#[track_caller]
pub(super) fn assert_kept_out(agent: &Agent, alloc: &Alloc, task: &str, uid: u32) {
    let dir = agent.alloc_dir(alloc).join(task);
    let dir = dir.display();
    let said = as_user(
        uid,
        &format!(
            "cat {dir}/secrets/key; for sub in secrets local tmp .; do touch {dir}/$sub/planted && echo planted; done"
        ),
    );
    assert_eq!(said.stdout, "", "user {uid} in the directory of {task}");
}

#[test]
fn no_user_of_the_machine_reads_a_secret_or_plants_a_file() {
    needs!(Root, Docker);
    let agent = Agent::setup().docker().start();
    let users = [("raw_exec", ""), ("raw_exec", "4001"), ("exec", ""), ("docker", ""), ("docker", "4002")];
    for (number, (driver, user)) in users.into_iter().enumerate() {
        let alloc = serve(&agent, "prod", &format!("job{number}"), json!({"Tasks": [user_task("main", driver, user)]}));
        for uid in [4002, 65534] {
            assert_kept_out(&agent, &alloc, "main", uid);
            as_user(uid, &format!("touch {}/alloc/data/planted", agent.alloc_dir(&alloc).display())).failure();
        }
    }
}

#[test]
fn tasks_of_several_users_share_only_the_shared_directory() {
    needs!(Root, Docker);
    let agent = Agent::setup().docker().start();
    let users = [
        ("a", "raw_exec", "4001"),
        ("b", "raw_exec", "4002"),
        ("c", "raw_exec", ""),
        ("d", "exec", ""),
        ("e", "docker", "4003"),
    ];
    let tasks = users.map(|(name, driver, user)| user_task(name, driver, user));
    let alloc = serve(&agent, "prod", "mixed", json!({"Tasks": tasks}));
    for task in ["b", "c", "d", "e"] {
        assert_kept_out(&agent, &alloc, task, 4001);
    }
    assert_kept_out(&agent, &alloc, "a", 4002);
    assert_eq!(fs::read_dir(agent.alloc_dir(&alloc).join("alloc/data")).unwrap().count(), users.len());
}

#[test]
fn an_agent_that_is_not_root_keeps_others_out_too() {
    needs!(Root);
    let agent = Agent::setup().unprivileged().start();
    let alloc = serve(
        &agent,
        "prod",
        "own",
        json!({"Tasks": [user_task("main", "raw_exec", ""), user_task("named", "raw_exec", "nobody")]}),
    );
    assert_kept_out(&agent, &alloc, "main", 4001);
}

/// A sticky group whose `exec` task adds a line to a file that only it may open, in each of its lasting directories.
pub(super) fn counter(version: &str) -> Value {
    let script = format!(
        "set -e; umask 77; for dir in /local/own /alloc/data/own; do mkdir -p $dir; echo {version} >>$dir/file; cat $dir/file; done; {STAY}"
    );
    json!({"EphemeralDisk": {"Sticky": true}, "Update": {"MaxParallel": 0}, "Tasks": [task("main", "exec", &script, with_secret(), json!({}))]})
}

#[test]
fn directories_as_an_earlier_release_made_them_are_closed_and_change_hands() {
    needs!(Root);
    let mut agent = Agent::start();
    let sticky = serve(&agent, "prod", "sticky", counter("one"));
    let guest = serve(&agent, "prod", "guest", json!({"Tasks": [user_task("main", "raw_exec", "4001")]}));
    let uid = agent.alloc_dir(&sticky).join("main/local/own").metadata().unwrap().uid();
    agent.kill();
    for alloc in [&sticky, &guest] {
        let top = agent.alloc_dir(alloc);
        let _ = rustix::fs::removexattr(&top, "system.posix_acl_access");
        for (dir, mode) in [(top.join("main"), 0o777), (top, 0o755)] {
            chown(&dir, Some(0), Some(0)).unwrap();
            fs::set_permissions(dir, Permissions::from_mode(mode)).unwrap();
        }
    }
    let own = ["main/local/own", "alloc/data/own"].map(|dir| agent.alloc_dir(&sticky).join(dir));
    run(Command::new("chown").args(["-R", "65534:65534"]).args(own)).success();

    agent.restart();
    for alloc in [&sticky, &guest] {
        tarpan_testkit::wait_until("it is closed", || agent.alloc_dir(alloc).metadata().unwrap().mode() & 7 == 0);
        assert_kept_out(&agent, alloc, "main", 65534);
    }
    assert_eq!(as_user(4001, &format!("cat {}/main/secrets/key", agent.alloc_dir(&guest).display())).success(), MARKER);
    let next = serve(&agent, "prod", "sticky", counter("two"));
    assert_eq!(output(&agent, &next, "main"), "one\ntwo\none\ntwo\nready\n");
    assert_eq!(agent.alloc_dir(&next).join("main/local/own/file").metadata().unwrap().uid(), uid);
}
