//! The sandbox that an `exec` task runs in.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::json;
use tarpan_driver_api::{Dns, Mount, Propagation, TaskId};
use tarpan_driver_spec::DriverKind::Exec;
use tarpan_host::mount_secrets;
use tarpan_testkit::{mounts_under, needs, process};

use crate::fixture::{Fixture, configure, logged, release, until};

pub fn volume(host: &Path, task_path: &str, read_only: bool) -> Mount {
    fs::create_dir_all(host).unwrap();
    let propagation = Propagation::Private;
    Mount { host_path: host.into(), task_path: task_path.into(), read_only, propagation, selinux_label: None }
}

#[tokio::test]
async fn a_task_sees_its_own_files_and_processes_as_nobody() {
    needs!(Root);
    let fixture = Fixture::new(Exec);
    let script = format!(
        "echo $$ $(id -u) $(pwd); echo /proc/[0-9]*; cat /secrets/key; echo a >/alloc/a; echo b >/local/b; echo c >$TMPDIR/c
         [ -e {} ] || echo hidden; grep -E 'CapEff|NoNewPrivs' /proc/self/status; head -c 1 /dev/urandom >/dev/null",
        fixture.scratch.path().display()
    );
    let task = fixture.script("t", &script);
    mount_secrets(&task.dirs.secrets(), 1).unwrap();
    fs::write(task.dirs.secrets().join("key"), "secret\n").unwrap();
    assert_eq!(
        fixture.run(&task).await,
        "1 65534 /\n/proc/1\nsecret\nhidden\nCapEff:\t0000000000000400\nNoNewPrivs:\t1\n"
    );
    assert!(task.dirs.shared().join("a").exists() && task.dirs.local().join("b").exists());
    assert!(task.dirs.task.join("tmp/c").exists());
    assert_eq!(mounts_under(fixture.scratch.path()), [task.dirs.secrets()]);
    assert_eq!(fs::read_dir(task.dirs.task.join("usr")).unwrap().count(), 0, "nothing is copied");
}

#[tokio::test]
async fn even_root_cannot_change_the_host() {
    needs!(Root);
    let fixture = Fixture::with(Exec, |settings| {
        settings.plugins.exec.allow_users = vec!["root".into()];
        settings.plugins.exec.allow_caps = Some(tarpan_driver_spec::Capabilities::ALL);
    });
    let script =
        "for file in /usr/bin/env /etc/passwd /proc/sys/kernel/hostname /ro; do [ -w $file ] && echo $file; done
                  mknod /local/zero c 1 5; head -c 1 /local/zero; echo kept >/rw/file; grep CapBnd /proc/self/status";
    let mut task = fixture.script("t", script);
    task.user = Some("root".into());
    task.mounts =
        vec![volume(&fixture.scratch.join("ro"), "/ro", true), volume(&fixture.scratch.join("rw"), "rw", false)];
    configure(&mut task, json!({"cap_add": ["mknod"]}));
    assert_eq!(fixture.run(&task).await, "CapBnd:\t00000000a80405fb\n");
    assert_eq!(fs::read(fixture.scratch.join("rw/file")).unwrap(), b"kept\n");
}

#[tokio::test]
async fn volumes_and_own_files_fit_into_the_hosts_directories_run_after_run() {
    needs!(Root);
    let fixture = Fixture::new(Exec);
    let mut task = fixture.script(
        "t",
        "cat /etc/tarpan-volume/file /etc/own.conf; head -c 5 /etc/passwd; grep 192 /etc/resolv.conf | head -1",
    );
    fixture.scratch.write("volume/file", "volume\n");
    fixture.scratch.write("allocation/t/etc/own.conf", "own\n");
    task.mounts = vec![volume(&fixture.scratch.join("volume"), "/etc/tarpan-volume", true)];
    task.dns = Some(Dns { servers: vec!["192.0.2.1".into()], ..Dns::default() });
    let once = "volume\nown\nroot:nameserver 192.0.2.1\n";
    assert_eq!(fixture.run(&task).await, once);
    task.id = TaskId::new(&fixture.alloc_id, "t", 1);
    assert_eq!(fixture.run(&task).await, once.repeat(2));
    assert!(!Path::new("/etc/tarpan-volume").exists());
}

#[tokio::test]
async fn a_link_left_in_the_directory_leads_no_mount_point_out() {
    needs!(Root);
    let fixture = Fixture::new(Exec);
    let outside = fixture.scratch.join("outside");
    fs::create_dir(&outside).unwrap();
    let mut task = fixture.script("t", "true");
    symlink(&outside, task.dirs.task.join("data")).unwrap();
    task.mounts = vec![volume(&fixture.scratch.join("volume"), "/data/made", false)];
    assert!(fixture.try_start(&task).await.unwrap_err().to_string().contains("/data/made"));
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
}

#[tokio::test]
async fn later_mounts_reach_a_volume_only_if_it_asks() {
    needs!(Root);
    let fixture = Fixture::new(Exec);
    let shared = fixture.scratch.join("shared");
    let mut task = fixture.script("t", &format!("{}; echo /*/later/file", until("go")));
    task.mounts = vec![
        volume(&shared, "/private", false),
        Mount { propagation: Propagation::HostToTask, ..volume(&shared, "/follows", false) },
    ];
    mount_secrets(&shared, 1).unwrap();
    rustix::mount::mount_change(&shared, rustix::mount::MountPropagationFlags::SHARED).unwrap();
    fs::create_dir(shared.join("later")).unwrap();
    fixture.start(&task).await;
    mount_secrets(&shared.join("later"), 1).unwrap();
    fs::write(shared.join("later/file"), "").unwrap();
    release(&task, "go");
    assert_eq!(fixture.run(&task).await, "/follows/later/file\n");
}

#[tokio::test]
async fn capabilities_and_namespaces_follow_the_config() {
    needs!(Root);
    let fixture = Fixture::with(Exec, |settings| settings.plugins.exec.allow_host_modes = true);
    let mut task =
        fixture.script("t", "grep CapEff /proc/self/status; readlink /proc/self/ns/pid /proc/self/ns/ipc; pwd");
    configure(&mut task, json!({"cap_add": ["net_raw"]}));
    assert!(fixture.refusal(&task).await.contains("net_raw"));
    task.mounts =
        vec![Mount { propagation: Propagation::Bidirectional, ..volume(&fixture.scratch.join("v"), "/v", false) }];
    configure(&mut task, json!({"cap_add": []}));
    assert!(fixture.refusal(&task).await.contains("sys_admin"));
    task.mounts.clear();
    configure(
        &mut task,
        json!({"cap_add": ["sys_chroot"], "cap_drop": ["all"], "pid_mode": "host", "work_dir": "/local"}),
    );
    let output = fixture.run(&task).await;
    let ours = |kind| fs::read_link(format!("/proc/self/ns/{kind}")).unwrap().display().to_string();
    assert!(output.starts_with("CapEff:\t0000000000040000\n") && output.ends_with("/local\n"), "{output}");
    assert!(output.contains(&ours("pid")) && !output.contains(&ours("ipc")), "{output}");
}

#[tokio::test]
async fn a_task_outlives_its_keeper() {
    needs!(Root);
    let fixture = Fixture::new(Exec);
    let task = fixture.script("t", &format!("{}; echo still; exec sleep 600", until("go")));
    let started = fixture.start(&task).await;
    process::signal(fixture.keeper().unwrap(), tarpan_testkit::Signal::KILL);
    assert_eq!(fixture.driver().recover(&task.id).await.unwrap().as_ref(), Some(&started));
    release(&task, "go");
    logged(&task, "still").await;
    fixture.kill(&task).await;
    assert!(!process::is_alive(started.pid.unwrap()));
}
