//! Tasks on hosts that are set up in other ways. Each test has an `/etc`, a `/run` and a network of its own.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use tarpan_driver_api::{Dns, NetworkSpec, TaskId};
use tarpan_driver_spec::DriverKind::{Exec, RawExec};
use tarpan_testkit::{needs, on_own_host, program, run, wait_until_async};

use crate::docker::{page, port};
use crate::fixture::{Fixture, log, logged, release, until};
use crate::network::with_busybox;

fn block_on(test: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test);
}

/// In one step, as resolver managers do.
fn replace(path: &str, text: &str) {
    fs::write(format!("{path}.new"), text).unwrap();
    fs::rename(format!("{path}.new"), path).unwrap();
}

#[test]
fn an_exec_task_has_the_resolver_that_it_was_given() {
    needs!(Root, Program("unshare"), Program("ip"));
    const HOSTS: &str = "hosts: files resolve [!UNAVAIL=return] dns\n";
    const OF_HOST: &str = "nameserver 127.0.0.7\n";
    const GIVEN: &str = "nameserver 127.0.0.8\nhosts: files dns\n";
    const SHOW: &str = "cat /etc/resolv.conf; grep ^hosts /etc/nsswitch.conf";
    let test = async {
        replace("/etc/nsswitch.conf", &format!("passwd: files\n{HOSTS}"));
        let fixture = Fixture::new(Exec);
        let targets = ["/run/NetworkManager/resolv.conf", "../run/systemd/resolve/stub-resolv.conf", "resolv.conf"];
        for (number, target) in targets.into_iter().enumerate() {
            let file = format!("/etc/{target}").replace("/etc//", "/");
            let _ = fs::remove_file("/etc/resolv.conf");
            fs::create_dir_all(file.rsplit_once('/').unwrap().0).unwrap();
            replace(&file, OF_HOST);
            if target != "resolv.conf" {
                symlink(target, "/etc/resolv.conf").unwrap();
            }
            let mut plain = fixture.script(&format!("plain{number}"), SHOW);
            assert_eq!(fixture.run(&plain).await, format!("{OF_HOST}{HOSTS}"), "{target}");
            plain.id = TaskId::new(&fixture.alloc_id, &plain.name, 1);
            assert_eq!(fixture.run(&plain).await, format!("{OF_HOST}{HOSTS}").repeat(2), "{target}");

            let own = fixture.script(&format!("own{number}"), SHOW);
            fixture.scratch.write(own.dirs.task.join("etc/resolv.conf"), "nameserver 127.0.0.8\n");
            assert_eq!(fixture.run(&own).await, GIVEN, "{target}");

            let mut given = fixture.script(&format!("given{number}"), &format!("{SHOW}; {}; {SHOW}", until("go")));
            given.dns = Some(Dns { servers: vec!["127.0.0.8".into()], ..Dns::default() });
            fixture.start(&given).await;
            logged(&given, "hosts").await;
            replace("/etc/resolv.conf", OF_HOST);
            release(&given, "go");
            assert_eq!(fixture.run(&given).await, GIVEN.repeat(2), "{target}");
        }
    };
    on_own_host(|| block_on(test));
}

#[test]
fn a_networks_rules_come_back_after_a_flush() {
    needs!(Root, Cni, Program("unshare"), Program("ip"), Program("nft"), Program("iptables"), Program("busybox"));
    let sh = |script: &str| {
        let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap());
        run(Command::new("sh").args(["-ec", script]).env("PATH", path)).success()
    };
    let flush = || sh("nft flush ruleset; for t in nat filter; do iptables -t $t -F; done; iptables -P FORWARD DROP");
    let rules = || sh("iptables -t nat -S; iptables -S");
    let test = async {
        let mut fixture = Fixture::new(RawExec);
        let networks = fixture.drivers.networks();
        // Another machine, which has no route to the bridge.
        let machine = NetworkSpec { alloc_id: "machine".into(), isolated: true, ..Default::default() };
        let machine = networks.create(&machine).await.unwrap();
        let (ip, namespace) = (program("ip").display().to_string(), machine.namespace.display().to_string());
        sh(&format!(
            "{ip} link add cable type veth peer name eth0 netns {namespace}
             {ip} address add 198.18.0.1/30 dev cable; {ip} link set cable up
             nsenter --net={namespace} sh -ec '{ip} address add 198.18.0.2/30 dev eth0; {ip} link set eth0 up'"
        ));
        let mut mapped = port("http", Some(80));
        mapped.host_ip = [198, 18, 0, 1].into();
        let address = format!("198.18.0.1:{}", mapped.host_port);
        let spec = NetworkSpec { alloc_id: fixture.alloc_id.clone(), ports: vec![mapped], ..Default::default() };
        let network = networks.create(&spec).await.unwrap();
        let tasks = [("outside", machine, address.as_str()), ("inside", network.clone(), "198.18.0.2")];
        let tasks = tasks.map(|(name, network, other)| {
            let fetch = format!("until busybox timeout 2 busybox wget -Y off -qO- http://{other}; do sleep 0.05; done");
            let script = format!("echo {name} >index.html; busybox httpd -p 80; {}; {fetch}; sleep 600", until("go"));
            let mut task = with_busybox(&fixture, RawExec, name, &script);
            task.network = Some(network);
            task
        });
        for task in &tasks {
            fixture.start(task).await;
        }
        assert_eq!(page(&address), "inside\n");

        flush();
        assert!(tarpan_testkit::http::get(&address, "/index.html").is_err());
        fixture.restart_agent();
        let drivers = fixture.drivers.clone();
        let repairs = tokio::spawn(async move { drivers.networks().keep_rules_in_place().await });
        tasks.iter().for_each(|task| release(task, "go"));
        let have_met = || log(&tasks[0], "stdout") == "inside\n" && log(&tasks[1], "stdout") == "outside\n";
        wait_until_async("each to reach the other", async || have_met()).await;
        assert_eq!(page(&address), "inside\n");
        repairs.abort();

        // What is still there is not added twice.
        let whole = rules();
        sh("iptables -F TARPAN-ADMIN");
        let drivers = fixture.drivers.clone();
        let repairs = tokio::spawn(async move { drivers.networks().keep_rules_in_place().await });
        wait_until_async("the same rules", async || rules() == whole).await;
        repairs.abort();

        fixture.kill(&tasks[1]).await;
        fixture.drivers.networks().destroy(&fixture.alloc_id).await.unwrap();
        assert!(!rules().contains(&fixture.alloc_id) && !rules().contains(&network.ip.to_string()), "{}", rules());
        // Nor does a flush keep a network from being removed.
        fixture.drivers.networks().create(&spec).await.unwrap();
        flush();
        fixture.drivers.networks().destroy(&fixture.alloc_id).await.unwrap();
    };
    on_own_host(|| block_on(test));
}
