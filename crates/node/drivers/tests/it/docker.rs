//! Containers on a real engine.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};
use tarpan_driver_api::{ExitStatus, Health, Port, Resources, Storage, TaskSpec};
use tarpan_driver_spec::DriverKind::{Docker, RawExec};
use tarpan_driver_spec::{Capabilities, Signal};
use tarpan_host::SizeCounter;
use tarpan_testkit::docker::docker;
use tarpan_testkit::{WAIT_TIMEOUT, free_port, http, needs, wait_for, wait_until_async};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use crate::exec::volume;
use crate::fixture::{Fixture, configure, log, log_files, logged, release, until};

pub fn port(label: &str, to: Option<u16>) -> Port {
    Port { label: label.into(), host_ip: [127, 0, 0, 1].into(), host_port: free_port(), to }
}

pub fn page(address: &str) -> String {
    wait_for("a page", || http::get(address, "/index.html").ok().filter(|response| response.status == 200)).body
}

fn inspect(task: &TaskSpec) -> Value {
    serde_json::from_str::<Value>(&docker(&["inspect", task.id.as_str()]).success()).unwrap()[0].take()
}

#[tokio::test]
async fn a_missing_engine_is_an_undetected_driver() {
    let fixture = Fixture::with(Docker, |settings| {
        settings.plugins.docker.endpoint = Some(format!("unix://{}/none.sock", settings.state_dir.display()));
    });
    let fingerprint = fixture.driver().fingerprint().await;
    assert_eq!(fingerprint.health, Health::Undetected);
    assert!(fingerprint.description.contains("none.sock") && fingerprint.details.is_empty());
}

#[tokio::test]
async fn a_container_serves_its_ports_and_stops_gracefully() {
    needs!(Docker);
    let fixture = Fixture::new(Docker);
    assert!(fixture.driver().fingerprint().await.details["version"].contains('.'));
    let mut task = fixture.script(
        "t",
        "httpd -p 80 -h /local; trap 'echo hup' HUP; trap 'exit 5' TERM; echo up; while :; do sleep 0.1; done",
    );
    fs::write(task.dirs.local().join("index.html"), "hello").unwrap();
    task.ports = vec![port("http", Some(80)), port("old", None), port("unused", None)];
    configure(&mut task, json!({"ports": ["http"], "port_map": [{"old": 80}]}));
    let started = fixture.start(&task).await;
    assert_eq!(fixture.start(&task).await, started);
    for port in &task.ports[..2] {
        assert_eq!(page(&format!("127.0.0.1:{}", port.host_port)), "hello");
    }
    let network = started.network.unwrap();
    assert_eq!((network.port_map.len(), network.auto_advertise), (2, false));
    assert_eq!(page(&format!("{}:{}", network.ip, network.port_map["http"])), "hello");
    assert!(fixture.driver().usage(&task.id).await.unwrap().rss_bytes > 0);

    logged(&task, "up").await;
    fixture.driver().signal(&task.id, Signal::HUP).await.unwrap();
    logged(&task, "hup").await;
    assert_eq!(fixture.driver().stop(&task.id, None, WAIT_TIMEOUT).await.unwrap().status, ExitStatus::Code(5));
    fixture.driver().destroy(&task.id).await.unwrap();
    docker(&["inspect", task.id.as_str()]).failure();
    assert_eq!(fs::read_dir(fixture.scratch.join("state/docker/tasks")).unwrap().count(), 0);
}

#[tokio::test]
async fn each_key_reaches_the_container() {
    needs!(Docker);
    let fixture = Fixture::with(Docker, |settings| {
        let plugin = &mut settings.plugins.docker;
        (plugin.volumes_enabled, plugin.allow_caps, plugin.extra_labels) =
            (true, Capabilities::ALL, vec!["job*".into()]);
        plugin.allow_privileged = true;
    });
    let script = "hostname; pwd; id -u; id -G; ulimit -n; echo $A; cat /proc/sys/net/core/somaxconn /sys/class/net/eth0/address
                  cat /own/a /outside/b /mounted/a /volume/b; grep db /etc/hosts; grep -v options /etc/resolv.conf | sort
                  grep CapBnd /proc/self/status; touch /scratch/x /run/x /named/x; ls /dev/nothing; touch /tmp/x || touch /volume/x || echo sealed";
    let mut task = fixture.script("t", "");
    fixture.scratch.write("allocation/t/local/conf/a", "a\n");
    let outside = fixture.scratch.write("outside/b", "b\n").parent().unwrap().to_owned();
    task.env.insert("A".into(), "x y".into());
    task.user = Some("0".into());
    task.labels = [("job_name".into(), "web".into()), ("namespace".into(), "default".into())].into();
    task.mounts = vec![volume(&outside, "volume", true)];
    task.resources = Resources { cpu_mhz: 500, core_mhz: 1000, cores: vec![0], memory_mb: 64, memory_max_mb: 0 };
    configure(
        &mut task,
        json!({
            "entrypoint": ["sh"], "command": "-c", "args": [script], "hostname": "box", "work_dir": "/tmp", "group_add": ["77"],
            "ulimit": [{"nofile": "500:600"}], "sysctl": [{"net.core.somaxconn": "321"}], "mac_address": "02:42:ac:11:ff:01",
            "volumes": ["local/conf:/own:ro", format!("{}:/outside", outside.display())], "tmpfs": ["/run:size=1m"],
            "mount": [{"type": "bind", "source": "local/conf", "target": "/mounted"}, {"type": "volume", "target": "/named"}],
            "mounts": [{"type": "tmpfs", "target": "/scratch", "tmpfs_options": {"size": 100000}}],
            "extra_hosts": ["db:192.0.2.9"], "dns_servers": ["192.0.2.1"], "dns_search_domains": ["lan"],
            "cap_drop": ["all"], "cap_add": ["net_raw"], "readonly_rootfs": true, "init": true, "interactive": true,
            "devices": [{"host_path": "/dev/null", "container_path": "/dev/nothing"}], "labels": [{"team": "a"}],
        }),
    );
    configure(
        &mut task,
        json!({
            "shm_size": 1048576, "pids_limit": 50, "memory_hard_limit": 128, "cpu_hard_limit": true, "runtime": "runc",
            "security_opt": ["no-new-privileges"], "logging": [{"type": "local", "config": [{"max-file": "3"}]}], "ipc_mode": "private",
        }),
    );
    assert_eq!(
        fixture.run(&task).await,
        "box\n/tmp\n0\n0 77\n500\nx y\n321\n02:42:ac:11:ff:01\na\nb\na\nb\n192.0.2.9\tdb\nnameserver 192.0.2.1\nsearch lan\n\
         CapBnd:\t0000000000002000\n/dev/nothing\nsealed\n"
    );
    let container = inspect(&task);
    let expected = json!({
        "Memory": 128 << 20, "MemoryReservation": 64 << 20, "CpuShares": 500, "CpuQuota": 50000, "CpusetCpus": "0", "Init": true,
        "ShmSize": 1048576, "PidsLimit": 50, "SecurityOpt": ["no-new-privileges"], "LogConfig": {"Type": "local", "Config": {"max-file": "3"}},
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&container["HostConfig"][key], value, "{key}");
    }
    let labels = ["team", "com.hashicorp.nomad.job_name", "com.hashicorp.nomad.namespace"];
    assert_eq!(labels.map(|label| container["Config"]["Labels"][label].as_str()), [Some("a"), Some("web"), None]);
}

#[tokio::test]
async fn guards_are_on_by_default() {
    needs!(Docker);
    let fixture = Fixture::new(Docker);
    let outside = fixture.scratch.write("outside/file", "").parent().unwrap().to_owned();
    let local = fixture.script("t", "").dirs.local();
    symlink(&outside, local.join("link")).unwrap();
    symlink(outside.join("not-yet"), local.join("dangling")).unwrap();
    fixture.script("sibling", "");
    let socket = format!("unix://{}/socket", outside.display());
    let volume = |source: &str| (json!({"volumes": [format!("{source}:/x")]}), "volumes { enabled = true }");
    for (keys, advice) in [
        (json!({"privileged": true}), "allow_privileged"),
        (json!({"pid_mode": "host"}), "allow_privileged"),
        (json!({"uts_mode": "host"}), "allow_privileged"),
        (json!({"userns_mode": "host"}), "allow_privileged"),
        (json!({"cgroupns": "host"}), "allow_privileged"),
        (json!({"ipc_mode": format!("container:other/t-{}-0", fixture.alloc_id)}), "allow_privileged"),
        (json!({"security_opt": ["seccomp=unconfined"]}), "allow_privileged"),
        (json!({"security_opt": ["no-new-privileges", "label=disable"]}), "allow_privileged"),
        (json!({"sysctl": [{"vm.swappiness": "60"}]}), "allow_privileged"),
        (json!({"sysctl": [{"net.core.somaxconn": "4096"}], "network_mode": "host"}), "allow_privileged"),
        (json!({"mac_address": "02:42:ac:11:ff:02"}), "allow_privileged"),
        (json!({"network_mode": fixture.alloc_id}), "allow_networks"),
        (json!({"devices": [{"host_path": "/dev/null"}]}), "allow_devices"),
        (json!({"logging": [{"type": "plugin"}]}), "allow_log_drivers"),
        (json!({"logging": [{"type": "syslog", "config": [{"syslog-address": socket}]}]}), "allow_log_drivers"),
        (json!({"volume_driver": "other"}), "enabled = true"),
        (json!({"labels": [{"tarpan.node_id": "x"}]}), "only the node"),
        (json!({"labels": [{"com.hashicorp.nomad.alloc_id": "x"}]}), "only the node"),
        (json!({"image": "tarpan.invalid/x:1"}), "a name of the node's"),
        (json!({"cap_add": ["sys_admin"]}), "allow_caps"),
        (json!({"runtime": "other"}), "allow_runtimes"),
        (json!({"ports": ["nope"]}), "\"nope\""),
        (json!({"image": "../containers/x"}), "not the name of an image"),
        (json!({"mount": [{"type": "bind", "source": "local/link", "target": "/x"}]}), "leads outside"),
        (json!({"mount": [{"source": "name", "target": "/x"}]}), "enabled = true"),
        (json!({"volumes": ["name:/x"], "volume_driver": "local"}), "named volume"),
        volume(outside.to_str().unwrap()),
        volume("../../outside"),
        volume(".."),
        volume("../sibling"),
        volume("local/link/new"),
        volume("local/dangling"),
        volume("local/new/../../../../outside"),
    ] {
        let mut task = fixture.script("t", "true");
        configure(&mut task, keys.clone());
        let refusal = fixture.refusal(&task).await;
        assert!(refusal.contains(advice), "{keys}: {refusal}");
    }
    let task = fixture.script("swapped", "true");
    fs::remove_dir(task.dirs.local()).unwrap();
    symlink(&outside, task.dirs.local()).unwrap();
    assert!(fixture.refusal(&task).await.contains("leads outside"));
    assert_eq!(fixture.driver().list().await.unwrap(), []);

    needs!(Root);
    let mut task = fixture.script("inside", "cat /a /b");
    fixture.scratch.write("allocation/inside/local/a", "a");
    fixture.scratch.write("allocation/alloc/b", "b");
    configure(&mut task, json!({"volumes": ["local/a:/a", "../alloc/b:/b"]}));
    assert_eq!(fixture.run(&task).await, "ab");
}

#[tokio::test]
async fn logs_resume_after_the_agent_was_away() {
    needs!(Docker);
    let mut fixture = Fixture::new(Docker);
    let script = format!(
        "seq 1 3000; echo e1 >&2; {}; seq 3001 6000; touch local/done; {}; seq 6001 9000; printf e2 >&2; exit 9",
        until("a"),
        until("b")
    );
    let mut task = fixture.script("t", &script);
    task.logs.max_file_bytes = 10_000;
    let started = fixture.start(&task).await;
    logged(&task, "\n3000\n").await;
    fixture.restart_agent();
    release(&task, "a");
    wait_until_async("more output", async || task.dirs.local().join("done").exists()).await;
    assert_eq!(fixture.driver().recover(&task.id).await.unwrap(), Some(started));
    logged(&task, "\n6000\n").await;
    fixture.restart_agent();
    release(&task, "b");
    wait_until_async("the exit", async || inspect(&task)["State"]["Running"] == false).await;
    assert_eq!(fixture.wait(&task).await.status, ExitStatus::Code(9));
    assert!(log(&task, "stdout").lines().eq((1..=9000).map(|n| n.to_string())));
    assert_eq!((log(&task, "stderr").as_str(), log_files(&task, "stdout").len()), ("e1\ne2", 5));
}

#[tokio::test]
async fn long_lines_terminals_and_unreadable_logs_end_well() {
    needs!(Docker);
    let fixture = Fixture::new(Docker);
    let long = "head -c 40000 /dev/zero | tr '\\0' x; echo";
    assert!(fixture.run(&fixture.script("long", long)).await == "x".repeat(40_000) + "\n");
    let mut task = fixture.script("tty", &format!("tty; {long}; printf last"));
    configure(&mut task, json!({"tty": true}));
    assert!(fixture.run(&task).await == format!("/dev/pts/0\r\n{}\r\nlast", "x".repeat(40_000)));
    let mut task = fixture.script("none", "echo lost");
    configure(&mut task, json!({"logging": [{"type": "none"}]}));
    assert_eq!(fixture.run(&task).await, "");
}

#[tokio::test]
async fn a_line_without_end_from_a_terminal_is_not_kept_in_memory() {
    needs!(Docker);
    let fixture = Fixture::new(Docker);
    let mut task = fixture.script("t", "head -c 100000 /dev/zero | tr '\\0' x; exec sleep 600");
    configure(&mut task, json!({"tty": true}));
    fixture.start(&task).await;
    logged(&task, &"x".repeat(80_000)).await;
}

#[tokio::test]
async fn a_container_has_a_limit_on_processes_and_its_storage_is_found() {
    needs!(Docker, Root);
    let fixture = Fixture::with(Docker, |settings| {
        // Below this many on the machine, nothing is counted.
        (settings.container_processes.task, settings.processes.environment) = (77, 1);
        settings.plugins.docker.volumes_enabled = true;
    });
    fixture.driver().fingerprint().await;
    let write = "head -c 3000000 /dev/zero >/big; head -c 2000000 /dev/zero >/data/big; \
        exec 3>/data/gone; rm /data/gone; head -c 1000000 /dev/zero >&3; \
        exec 4>/gone; rm /gone; head -c 1000000 /dev/zero >&4";
    let mut task = fixture.script("t", &format!("{write}; sleep 600 & sleep 600 & echo done; wait"));
    configure(&mut task, json!({"mount": [{"type": "volume", "target": "/data"}]}));
    fixture.start(&task).await;
    logged(&task, "done").await;
    assert_eq!(inspect(&task)["HostConfig"]["PidsLimit"], 77);
    let count = fixture.drivers.count_processes().await[&task.id];
    assert_eq!((count.processes, count.is_limited, count.is_container), (3, true, true));
    let device = fixture.driver().storage_dir().unwrap().metadata().unwrap().dev();
    assert_eq!(fixture.driver().storage(&task.id, device + 1).await.unwrap(), Storage::default());
    let storage = fixture.driver().storage(&task.id, device).await.unwrap();
    let mut count = SizeCounter::new(storage.dirs);
    while !count.is_done() {
        count = count.advance().await.unwrap();
    }
    assert_eq!((count.so_far().bytes + storage.bytes) / 1_000_000, 7);
}

#[tokio::test]
async fn an_environments_containers_share_a_limit_on_processes() {
    needs!(Docker, Root);
    let fixture = Fixture::with(Docker, |settings| {
        (settings.container_processes.task, settings.container_processes.environment) = (30, 40);
        settings.processes.environment = 1;
    });
    let fork = "until [ -e /local/go ]; do sleep 0.1; done; (for n in $(seq 100); do sleep 600 & done) 2>/dev/null";
    let mut tasks =
        ["a", "b", "c", "theirs"].map(|name| fixture.script(name, &format!("{fork}; echo done; exec sleep 600")));
    tasks[3].environment = "other".into();
    let mut groups = Vec::new();
    for task in &mut tasks {
        task.resources.cpu_mhz = 500;
        let pid = fixture.start(task).await.pid.unwrap();
        groups.push(parent_groups(pid));
        // While stopped, it forks no further process.
        fixture.driver().signal(&task.id, "SIGSTOP".parse().unwrap()).await.unwrap();
        fs::write(task.dirs.local().join("go"), "").unwrap();
    }
    for task in [0, 1, 3].map(|at| &tasks[at]) {
        fixture.driver().signal(&task.id, "SIGCONT".parse().unwrap()).await.unwrap();
        logged(task, "done").await;
    }
    let counts = fixture.drivers.count_processes().await;
    let [a, b, c, theirs] = tasks.each_ref().map(|task| counts[&task.id].processes);
    assert!(a == 29 && theirs == 29 && (37..40).contains(&(a + b + c)), "{a} {b} {c} {theirs}");

    let weight = |groups: &[PathBuf]| {
        let mut files = groups.iter().flat_map(|group| ["cpu.shares", "cpu.weight"].map(|file| group.join(file)));
        files.find_map(|file| fs::read_to_string(file).ok()).unwrap().trim().parse::<u64>().unwrap()
    };
    assert_eq!(weight(&groups[0]), 3 * weight(&groups[3]));
    fixture.driver().destroy(&tasks[0].id).await.unwrap();
    assert_eq!(weight(&groups[0]), 2 * weight(&groups[3]));
    for task in &tasks[1..] {
        fixture.driver().destroy(&task.id).await.unwrap();
    }
    assert!(!groups.concat().iter().any(|group| group.exists()), "{groups:?}");
}

/// The groups above a container's own, in each hierarchy.
fn parent_groups(pid: u32) -> Vec<PathBuf> {
    let table = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let group = |line: &str| {
        let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { return None };
        let own = PathBuf::from(format!("/sys/fs/cgroup/{}{path}", controllers.trim_start_matches("name=")));
        Some(own.parent()?.to_owned()).filter(|_| own.exists() && path != "/")
    };
    table.lines().filter_map(group).collect()
}

#[tokio::test]
async fn only_memory_kills_are_reported_as_oom() {
    needs!(Docker);
    let fixture = Fixture::new(Docker);
    let mut task = fixture
        .script("hog", "sleep 0.2; dd if=/dev/zero of=/dev/null bs=60M count=1; status=$?; sleep 0.2; exit $status");
    task.resources.memory_mb = 20;
    fixture.start(&task).await;
    let exit = fixture.wait(&task).await;
    assert_eq!((exit.status.code(), exit.oom_killed), (Some(137), true));
    let task = fixture.script("deaf", "exec sleep 600");
    fixture.start(&task).await;
    let exit = fixture.driver().stop(&task.id, None, Duration::from_millis(50)).await.unwrap();
    assert_eq!((exit.status.code(), exit.oom_killed), (Some(137), false));
}

#[tokio::test]
async fn another_nodes_container_is_left_alone() {
    needs!(Docker);
    let (ours, theirs) = (Fixture::new(Docker), Fixture::new(Docker));
    let task = theirs.script("t", "exec sleep 600");
    theirs.start(&task).await;
    assert_eq!(ours.driver().list().await.unwrap(), []);
    assert_eq!(ours.driver().recover(&task.id).await.unwrap(), None);
    ours.try_start(&task).await.unwrap_err();
    ours.driver().signal(&task.id, Signal::KILL).await.unwrap_err();
    ours.driver().destroy(&task.id).await.unwrap();
    assert_eq!(inspect(&task)["State"]["Running"], true);

    docker(&["rm", "--force", task.id.as_str()]).success();
    assert!(!theirs.wait(&task).await.status.success());
}

#[tokio::test]
async fn a_network_of_the_engines_gives_the_address_to_advertise() {
    needs!(Docker);
    let fixture =
        Fixture::with(Docker, |settings| settings.plugins.docker.allow_networks = vec![settings.node_id.clone()]);
    docker(&["network", "create", "--internal", &fixture.alloc_id]).success();
    let mut task = fixture.script("t", "exec sleep 600");
    configure(&mut task, json!({"network_mode": fixture.alloc_id, "network_aliases": ["db"]}));
    let started = fixture.try_start(&task).await;
    let endpoint = started.is_ok().then(|| inspect(&task)["NetworkSettings"]["Networks"][&fixture.alloc_id].take());
    fixture.driver().destroy(&task.id).await.unwrap();
    docker(&["network", "rm", &fixture.alloc_id]).success();
    let (network, endpoint) = (started.unwrap().network.unwrap(), endpoint.unwrap());
    assert!(
        network.auto_advertise && endpoint["IPAddress"] == network.ip.to_string() && endpoint["Aliases"][0] == "db"
    );
}

/// Relays a socket of the test's to the engine, until the set is shut down.
fn relay(socket: &std::path::Path) -> JoinSet<()> {
    let engine = std::env::var("DOCKER_HOST").unwrap_or("/var/run/docker.sock".into()).replace("unix://", "");
    let _ = fs::remove_file(socket);
    let listener = UnixListener::bind(socket).unwrap();
    let mut relay = JoinSet::new();
    relay.spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((mut near, _)) = listener.accept().await {
            let mut far = UnixStream::connect(&engine).await.unwrap();
            connections.spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    relay
}

#[tokio::test]
async fn an_unreachable_engine_is_waited_for() {
    needs!(Docker);
    let mut fixture = Fixture::new(Docker);
    let socket = fixture.scratch.join("engine.sock");
    let mut relayed = fixture.settings.clone();
    relayed.plugins.docker.endpoint = Some(format!("unix://{}", socket.display()));
    fixture.drivers = crate::fixture::open(relayed);
    let mut connection = relay(&socket);
    assert_eq!(fixture.driver().fingerprint().await.health, Health::Healthy);
    let task = fixture.script("t", &format!("echo one; {}; echo two; exit 3", until("go")));
    fixture.start(&task).await;
    logged(&task, "one").await;
    connection.shutdown().await;
    wait_until_async("the loss to show", async || fixture.driver().fingerprint().await.health == Health::Unhealthy)
        .await;
    release(&task, "go");
    wait_until_async("the exit", async || inspect(&task)["State"]["Running"] == false).await;
    let _connection = relay(&socket);
    assert_eq!(fixture.wait(&task).await.status, ExitStatus::Code(3));
    assert_eq!(log(&task, "stdout"), "one\ntwo\n");
}

#[tokio::test]
async fn a_seccomp_profile_is_read_from_its_file() {
    needs!(Docker);
    let mut fixture = Fixture::with(Docker, |settings| settings.plugins.docker.allow_privileged = true);
    let rule = json!({"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"});
    let profile = format!("{:#}", json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}));
    let outside = format!("seccomp={}", fixture.scratch.write("outside.json", &profile).display());
    let task = |fixture: &Fixture, name: &str, option: &str| {
        let mut task = fixture.script(name, "mkdir /tmp/new 2>/dev/null && echo made || echo denied");
        fs::write(task.dirs.local().join("profile.json"), &profile).unwrap();
        fs::write(task.dirs.local().join("text"), "not a profile").unwrap();
        configure(&mut task, json!({"network_mode": "none", "security_opt": [option]}));
        task
    };
    assert_eq!(fixture.run(&task(&fixture, "own", "seccomp:local/profile.json")).await, "denied\n");
    assert_eq!(fixture.run(&task(&fixture, "inline", &format!("seccomp={profile}"))).await, "denied\n");
    assert_eq!(fixture.run(&task(&fixture, "none", "seccomp=unconfined")).await, "made\n");
    for (option, why) in [
        ("seccomp=local/missing", "profile \"local/missing\": No such file"),
        ("seccomp=local/text", "it is not JSON"),
        ("seccomp=local", "not a regular file"),
        (&outside, "volumes { enabled = true }"),
    ] {
        let error = fixture.try_start(&task(&fixture, "bad", option)).await.unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
    fixture.settings.plugins.docker.volumes_enabled = true;
    fixture.restart_agent();
    assert_eq!(fixture.run(&task(&fixture, "hosts", &outside)).await, "denied\n");
}

/// The part of the CPUs that a process gets if every task of the machine is busy.
fn cpu_share(pid: u32) -> f64 {
    let table = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let path_in = |wanted: &str| {
        let mut rows = table.lines().map(|line| line.splitn(3, ':').collect::<Vec<_>>());
        rows.find(|row| row[1].split(',').any(|controller| controller == wanted)).map(|row| row[2].to_owned())
    };
    let (root, file, path) = match path_in("cpu") {
        Some(path) => ("/sys/fs/cgroup/cpu", "cpu.shares", path),
        None => ("/sys/fs/cgroup", "cpu.weight", path_in("").unwrap()),
    };
    let weight = |group: PathBuf| fs::read_to_string(group.join(file)).ok()?.trim().parse::<f64>().ok();
    let own = PathBuf::from(format!("{root}{path}"));
    let levels = own.ancestors().take_while(|group| *group != std::path::Path::new(root));
    let share = |group: &std::path::Path| {
        let siblings = fs::read_dir(group.parent().unwrap()).unwrap().flatten();
        weight(group.into()).unwrap() / siblings.filter_map(|sibling| weight(sibling.path())).sum::<f64>()
    };
    levels.map(share).product()
}

#[tokio::test]
async fn a_container_and_a_process_share_cpus_by_their_own_weights() {
    needs!(Docker, Root);
    let fixture = Fixture::new(Docker);
    for (container_mhz, process_mhz) in [(4000, 400), (800, 8000)] {
        let mut tasks = [Docker, RawExec].map(|kind| fixture.script_for(kind, kind.name(), "exec sleep 600"));
        (tasks[0].resources.cpu_mhz, tasks[1].resources.cpu_mhz) = (container_mhz, process_mhz);
        let mut pids = Vec::new();
        for task in &tasks {
            pids.push(fixture.drivers.get(task.driver).start(task, &|_| {}).await.unwrap().pid.unwrap());
        }
        let wanted = container_mhz as f64 / process_mhz as f64;
        // The tasks of other tests come and go.
        let is_fair = || (0.85..1.15).contains(&(cpu_share(pids[0]) / cpu_share(pids[1]) / wanted));
        wait_until_async("shares in proportion", async || is_fair()).await;
        for task in &tasks {
            fixture.drivers.get(task.driver).destroy(&task.id).await.unwrap();
        }
    }
}
