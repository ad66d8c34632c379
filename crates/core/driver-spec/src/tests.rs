//! Configs as people write them, right and wrong.

use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::reader::{Reader, Unresolved};

fn mistakes(driver: DriverKind, config: Value) -> String {
    driver.check_config(config.as_object().unwrap()).unwrap_err().to_string()
}

fn docker(config: Value) -> DockerConfig {
    match DriverKind::Docker.parse_config(config.as_object().unwrap()).unwrap() {
        DriverConfig::Docker(docker) => *docker,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_duration_is_read_as_people_write_it() {
    for text in ["90m", "1h30m", "1.5h", "90min", "1h 30m", "PT90M"] {
        let config = docker(json!({"image": "a", "image_pull_timeout": text}));
        assert_eq!(config.image_pull_timeout, Some(Duration::from_secs(5400)), "{text}");
    }
    assert!(mistakes(DriverKind::Docker, json!({"image": "a", "image_pull_timeout": "-5m"})).contains("a duration"));
}

#[test]
fn each_driver_is_stored_under_its_name() {
    for kind in DriverKind::ALL {
        assert_eq!(json!(kind), kind.name());
        assert_eq!(kind.name().parse(), Ok(kind));
    }
}

/// A description that claimed more isolation than the runtime gives would be trusted by the access checks.
#[test]
fn each_description_is_true_of_its_runtime() {
    for spec in DriverKind::ALL.map(DriverKind::spec) {
        let read = Reader::run([], Unresolved::Literal, |reader| {
            assert_eq!((spec.read_config)(reader).runtime(), spec.runtime, "{}", spec.name);
        });
        // An empty config may lack required keys.
        drop(read);
        let (root, user, networking, can_mount) = match spec.runtime {
            Runtime::Host => (Root::Host, DefaultUser::Agent, Networking::Namespace, false),
            Runtime::Sandbox => (Root::TaskDir, DefaultUser::Environment, Networking::Namespace, true),
            Runtime::Docker => (Root::Image, DefaultUser::Image, Networking::Container, true),
        };
        assert_eq!((spec.root, spec.default_user, spec.networking), (root, user, networking), "{}", spec.name);
        assert!(can_mount || !spec.takes_mounts, "{}", spec.name);
        assert!(
            !spec.has_own_root() || spec.agent_env != AgentEnv::All,
            "{} would leak the agent's secrets",
            spec.name
        );
    }
}

#[test]
fn every_mistake_is_named() {
    assert_eq!(
        mistakes(DriverKind::RawExec, json!({"comand": "x", "args": "a b", "cgroup_v2_override": "x"})),
        "key \"cgroup_v2_override\" is not supported: every task runs in a cgroup of its own; \
         key \"command\" is required; key \"args\" must be a list, such as [\"a\", \"b\"]; \
         unknown key \"comand\" (did you mean \"command\"?)"
    );
    assert_eq!(
        mistakes(DriverKind::Docker, json!({"image": "a", "mount": [{"target": "/a", "read_only": true}]})),
        "unknown key \"mount.read_only\" (did you mean \"readonly\"?)"
    );
    assert_eq!(
        mistakes(DriverKind::Exec, json!({"command": "a", "cap_add": ["net_admn"]})),
        "key \"cap_add\" must be a list of Linux capabilities (did you mean \"net_admin\"?), not \"net_admn\""
    );
    assert!("dokcer".parse::<DriverKind>().unwrap_err().to_string().contains("did you mean \"docker\""));
}

#[test]
fn blocks_and_loose_scalars_read() {
    let config = docker(json!({
        "image": "redis:7", "args": ["--port", 6379, true], "privileged": "true", "shm_size": "1024",
        "port_map": [{"db": 6379}, {"ui": "80"}], "labels": {"a": 1}, "ulimit": [{"nofile": "10:20", "nproc": 5}],
        "logging": [{"type": "journald", "config": [{"tag": "x"}]}], "image_pull_timeout": "1m30s",
        "mounts": [{"type": "tmpfs", "target": "/t", "tmpfs_options": {"size": 100}}], "hostname": null,
    }));
    assert_eq!(config.args, ["--port", "6379", "true"]);
    assert!(config.privileged);
    assert_eq!(config.shm_size, Some(1024));
    assert_eq!(config.port_map, [("db".to_owned(), 6379), ("ui".to_owned(), 80)].into());
    assert_eq!(config.labels["a"], "1");
    assert_eq!(config.ulimit.iter().map(|u| (u.soft, u.hard)).collect::<Vec<_>>(), [(10, 20), (5, 5)]);
    assert_eq!(config.logging.unwrap().config["tag"], "x");
    assert_eq!(config.image_pull_timeout, Some(Duration::from_secs(90)));
    assert_eq!(config.mounts[0].kind, MountKind::Tmpfs { size: Some(100), mode: None });
}

#[test]
fn unresolved_values_pass_at_submission_only() {
    let config = json!({"image": "${A}", "privileged": "${B}", "volumes": ["${C}"], "ports": ["${D}", "web"]});
    let config = config.as_object().unwrap();
    assert!(DriverKind::Docker.container_network(config).unwrap().port_labels().eq(["web"]));
    assert_eq!(DriverKind::Docker.parse_config(config).unwrap_err().0.len(), 2);
}

#[test]
fn capabilities_stay_within_what_is_allowed() {
    let grant = |allowed: Capabilities, add: Value, drop: Value| {
        let config = docker(json!({"image": "a", "cap_add": add, "cap_drop": drop}));
        allowed.grant(config.cap_add, config.cap_drop).map(Capabilities::names).map_err(Capabilities::names)
    };
    let usual = Capabilities::usual();
    assert_eq!(usual.bits(), 0xa004_05fb);
    assert_eq!(Capabilities::HARMLESS.names(), ["net_bind_service", "sys_chroot"]);
    assert_eq!(grant(usual, json!(["CAP_NET_RAW", "chown"]), json!([])), Err(vec!["net_raw"]));
    assert_eq!(grant(usual, json!(["chown"]), json!(["ALL"])), Ok(vec!["chown"]));
    assert_eq!(grant(Capabilities::NET_BIND_SERVICE, json!([]), json!([])), Ok(vec!["net_bind_service"]));
    assert_eq!(grant(Capabilities::ALL, json!(["all"]), json!(["bpf"])).unwrap().len(), 40);
}

#[test]
fn plugin_settings_layer_and_warn() {
    let mut plugins = Plugins::default();
    assert!(!plugins.raw_exec.enabled && !plugins.docker.allow_privileged && !plugins.docker.volumes_enabled);
    let mut apply = |runtime, config: Value| plugins.apply(runtime, config.as_object().unwrap());
    let warnings =
        apply(Runtime::Docker, json!({"volumes": [{"enabled": true}], "gc": [{"image": false, "container": true}]}))
            .unwrap();
    assert!(matches!(&warnings[..], [warning] if warning.starts_with("gc.container has no effect")));
    apply(Runtime::Docker, json!({"pids_limit": 5})).unwrap();
    apply(Runtime::Host, json!({"denied_host_uids": "0, 10-15"})).unwrap();
    apply(Runtime::Host, json!({"enabled": true, "enabeld": true})).unwrap_err();
    assert!(plugins.docker.volumes_enabled && !plugins.docker.gc_images && !plugins.raw_exec.enabled);
    assert_eq!(plugins.raw_exec.denied.uids, [0..=0, 10..=15]);
}

#[test]
fn signals_read_in_any_spelling() {
    for text in ["SIGHUP", "sighup", "HUP"] {
        assert_eq!(text.parse(), Ok(Signal::HUP));
    }
    assert!("SIGFOO".parse::<Signal>().is_err());
}
