//! The users, namespaces, variables and files of `exec` tasks and hooks.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use tarpan_testkit::{Scratch, needs, process};

use super::*;
use crate::addons::Folder;

/// A folder in `/etc`, which every sandbox is shown.
struct InEtc(PathBuf);

impl InEtc {
    fn new(scratch: &Scratch) -> Self {
        let folder = Self(PathBuf::from("/etc").join(scratch.path().file_name().unwrap()));
        folder.write("public", "public\n");
        folder
    }

    /// As `>` makes it in a shell: readable by all.
    fn write(&self, name: &str, text: &str) -> String {
        let file = self.0.join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, text).unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
        file.display().to_string()
    }
}

impl Drop for InEtc {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Starts a task that has the marker as its secret, and gives its pid on the host.
fn victim(agent: &Agent) -> u32 {
    let alloc =
        serve(agent, "prod", "victim", json!({"Tasks": [task("main", "exec", STAY, with_secret(), json!({}))]}));
    let is_its = |pid: &u32| {
        let variables = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        process::command_line(*pid).contains("sleep") && String::from_utf8_lossy(&variables).contains(&alloc.id)
    };
    let pids = || fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    wait_for("its process", || pids().find(is_its))
}

fn secret_reading_task(pid: u32, keys: Value, config: Value) -> Value {
    task("main", "exec", &format!("cat /proc/{pid}/root/secrets/key"), keys, config)
}

#[test]
fn the_hosts_namespaces_and_users_are_refused() {
    needs!(Root);
    let agent = Agent::start();
    let pid = victim(&agent);
    let interpolated = json!({"Env": {"MODE": "host"}});
    for (name, keys, config, remedy) in [
        ("pids", json!({}), json!({"pid_mode": "host"}), "allow_host_modes"),
        ("ipc", json!({}), json!({"ipc_mode": "host"}), "allow_host_modes"),
        ("interpolated", interpolated, json!({"pid_mode": "${MODE}"}), "allow_host_modes"),
        ("user", json!({"User": "daemon"}), json!({}), "allow_users"),
        ("group", json!({"User": "4242:0"}), json!({}), "allow_users"),
        ("setuid", json!({}), json!({"cap_add": ["setuid"]}), "allow_caps"),
        ("override", json!({}), json!({"cap_add": ["dac_override"]}), "allow_caps"),
        ("owner", json!({}), json!({"cap_add": ["chown", "fowner"]}), "capabilities chown, fowner;"),
        ("others", json!({}), json!({"cap_add": ["kill", "setfcap"]}), "capabilities kill, setfcap;"),
    ] {
        attempt(&agent, "other", name, secret_reading_task(pid, keys, config)).assert_refused(remedy);
    }
}

#[test]
fn a_task_with_the_hosts_pids_reads_only_its_own_environments_secrets() {
    needs!(Root);
    let agent = Agent::setup().config("plugin \"exec\" { config { default_pid_mode = \"host\" } }").start();
    let pid = victim(&agent);
    let theirs = attempt(&agent, "other", "spy", secret_reading_task(pid, json!({}), json!({})));
    assert!(!theirs.output.contains(MARKER) && theirs.output.contains("Permission denied"), "{theirs:?}");
    assert_eq!(attempt(&agent, "prod", "spy", secret_reading_task(pid, json!({}), json!({}))).output, MARKER);
}

#[test]
fn each_environment_has_a_nobody_of_its_own_that_lasts() {
    needs!(Root);
    let mut agent = Agent::start();
    let id = |agent: &Agent, environment, name, user: &str| {
        let script = "[ $(id -un) = nobody ] && [ $(id -u nobody) = $(id -u) ] && cat /secrets/own /secrets/nomad_token >/dev/null && id -u";
        let template = json!({"DestPath": "secrets/own", "EmbeddedTmpl": "x", "Perms": "600", "Uid": 65534});
        let keys = json!({"User": user, "Templates": [template], "Identity": {"File": true}});
        let outcome = attempt(agent, environment, name, task("main", "exec", script, keys, json!({})));
        outcome.output.trim().parse::<u32>().unwrap_or_else(|_| panic!("{outcome:?}"))
    };
    let (prod, other) = (id(&agent, "prod", "first", ""), id(&agent, "other", "first", "nobody"));
    assert!(prod != other && prod != 65534 && other != 65534, "{prod} {other}");
    agent.kill();
    agent.restart();
    assert_eq!((id(&agent, "other", "again", ""), id(&agent, "prod", "again", "nobody")), (other, prod));
}

#[test]
fn a_node_may_allow_a_user_of_the_host_and_choose_the_environments_ids() {
    needs!(Root);
    let ids = "client { users { dynamic_user_min = 80001, dynamic_user_max = 80001 } }";
    let agent = Agent::setup().config("plugin \"exec\" { config { allow_users = [\"4242\"] } }").config(ids).start();
    assert_eq!(attempt(&agent, "prod", "own", plain("exec", "id -u")).output, "80001\n");
    attempt(&agent, "other", "none-left", plain("exec", "id -u")).assert_refused("dynamic_user_max");
    let allowed = task("main", "exec", "id -u", json!({"User": "4242"}), json!({}));
    assert_eq!(attempt(&agent, "prod", "allowed", allowed).output, "4242\n");
}

#[test]
fn a_task_inherits_only_the_listed_variables() {
    needs!(Root);
    let setup = Agent::setup().variable("AWS_CONTAINER_AUTHORIZATION_TOKEN", MARKER).variable("LANG", "C.UTF-8");
    let agent = setup.start();
    let template = json!({"DestPath": "local/t", "EmbeddedTmpl": "{{ env \"AWS_CONTAINER_AUTHORIZATION_TOKEN\" }}"});
    let keys = json!({"Env": {"COPY": "${AWS_CONTAINER_AUTHORIZATION_TOKEN}"}, "Templates": [template]});
    let seen = attempt(
        &agent,
        "prod",
        "look",
        task(
            "main",
            "exec",
            "env | grep -E '^(AWS_CONTAINER_AUTHORIZATION_TOKEN|COPY|LANG|PATH)='; cat /local/t",
            keys,
            json!({}),
        ),
    )
    .output;
    assert!(!seen.contains(MARKER) && seen.contains("LANG=C.UTF-8\n") && seen.contains("PATH="), "{seen}");
}

#[test]
fn the_agents_keys_configuration_and_data_are_hidden_from_tasks_and_hooks() {
    needs!(Root);
    let scratch = Scratch::new();
    let etc = InEtc::new(&scratch);
    let key = etc.write("key", &MARKER.repeat(4));
    etc.write("key.bak", MARKER);
    etc.write("agent.d/a.hcl", &format!("# {MARKER}"));
    etc.write("agent.d/tarpan.env", MARKER);
    let (single, logins) = (etc.write("deep/single.hcl", &format!("# {MARKER}")), etc.write("logins.json", MARKER));
    let folder = etc.0.display();
    let config = format!(
        r#"server {{
  key_file = {key:?}
  addons {{ enabled = true }}
}}
client {{ host_volume "all" {{ path = "{folder}" }} }}
plugin "docker" {{ config {{ auth {{ config = {logins:?} }} }} }}"#
    );
    let setup = Agent::setup().config(&config).args(&["-config", &format!("{folder}/agent.d"), "-config", &single]);
    let agent = setup.start();
    let look = |dir: &str| format!("find {dir}/ -type f -exec cat {{}} + 2>/dev/null || true");
    let (look_in_etc, look_in_volume) = (look(&folder.to_string()), look("/volume"));
    assert_eq!(attempt(&agent, "prod", "look", plain("exec", &look_in_etc)).output, "public\n");

    // With a file of the task's own, the folder is shared entry by entry.
    let own = json!({"Templates": [{"DestPath": format!("{folder}/agent.d/own"), "EmbeddedTmpl": "public\n"}]});
    assert_eq!(
        attempt(&agent, "prod", "own", task("main", "exec", &look_in_etc, own, json!({}))).output,
        "public\n".repeat(2)
    );

    fs::remove_file(etc.0.join("key.bak")).unwrap();
    let mount = json!({"VolumeMounts": [{"Volume": "all", "Destination": "/volume"}]});
    let volumes = json!({"all": {"Name": "all", "Type": "host", "Source": "all"}});
    let group = json!({"Volumes": volumes, "Tasks": [task("main", "exec", &look_in_volume, mount, json!({}))]});
    assert_eq!(finish(&agent, &submit(&agent, "prod", "volume", "batch", group)).output, "public\n");

    let bundle = Folder::new("webEnabled: true");
    bundle.hook("modules/web/hooks/h", "onStartup: 1", &look_in_etc).apply(&agent).success();
    let said = agent.get("/v1/addons/logs").to_string();
    assert!(said.contains("public") && !said.contains(MARKER), "{said}");

    let later = format!("echo ready; until [ -e /local/go ]; do sleep 0.05; done; {look_in_etc}; echo done; sleep 600");
    let alloc = serve(&agent, "prod", "later", json!({"Tasks": [plain("exec", &later)]}));
    fs::rename(etc.write("next", MARKER), key).unwrap();
    fs::write(agent.alloc_dir(&alloc).join("main/local/go"), "").unwrap();
    assert_eq!(wait_for_output(&agent, &alloc, "main", "done"), "ready\npublic\ndone\n");
}

#[test]
fn the_folder_of_snapshots_is_hidden() {
    needs!(Root);
    let scratch = Scratch::new();
    let etc = InEtc::new(&scratch);
    let (older, folder) = (etc.write("snapshots/older", MARKER), etc.0.display());
    let agent = Agent::setup().config(&format!("server {{ snapshots {{ path = \"{folder}/snapshots\" }} }}")).start();
    let look = plain("exec", &format!("cat {older} {folder}/public 2>/dev/null"));
    assert_eq!(attempt(&agent, "prod", "look", look).output, "public\n");
}

#[test]
fn a_file_of_the_tasks_own_does_not_open_a_closed_directory_of_the_host() {
    needs!(Root);
    let agent = Agent::start();
    let etc = InEtc::new(&agent.scratch);
    let key = etc.write("private/key", MARKER);
    fs::set_permissions(etc.0.join("private"), Permissions::from_mode(0o700)).unwrap();
    let own = json!({"Templates": [{"DestPath": format!("{key}.own"), "EmbeddedTmpl": "own"}]});
    let script = format!("cat {key}.own {key} 2>/dev/null");
    assert_eq!(attempt(&agent, "prod", "look", task("main", "exec", &script, own, json!({}))).output, "own");
}

#[test]
fn a_sandbox_filters_system_calls_unless_the_node_says_otherwise() {
    needs!(Root, Program("unshare"));
    let script = "grep Seccomp: /proc/self/status; unshare --user true 2>/dev/null || echo refused";
    let agent = Agent::start();
    assert_eq!(attempt(&agent, "prod", "filtered", plain("exec", script)).output, "Seccomp:\t2\nrefused\n");
    let alloc = serve(&agent, "prod", "stays", json!({"Tasks": [plain("exec", STAY)]}));
    let inside = ["alloc", "exec", "-namespace=prod", "-i=false", "-t=false", &alloc.id, "/bin/sh", "-c", script];
    assert_eq!(agent.tarpan(&inside).success(), "Seccomp:\t2\nrefused\n");

    let agent = Agent::setup().config("plugin \"exec\" { config { seccomp = false } }").start();
    assert!(attempt(&agent, "prod", "free", plain("exec", script)).output.starts_with("Seccomp:\t0\n"));
}

#[test]
fn the_hosts_devices_are_mounted_read_only_and_still_work() {
    needs!(Root);
    let agent = Agent::start();
    let script = "echo lost >/dev/null && head -c 3 /dev/zero | wc -c; \
                  grep -cE '^[^ ]+ /dev/(null|zero|full|random|urandom|tty) [^ ]+ ro,' /proc/self/mounts";
    assert_eq!(attempt(&agent, "prod", "devices", plain("exec", script)).output, "3\n6\n");
}
