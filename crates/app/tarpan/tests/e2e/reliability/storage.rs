//! One server on a disk that fills up, fails to sync or is damaged, and one that is killed while it writes.

use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use serde_json::json;
use tarpan_testkit::{ChildGuard, Signal, http, needs, run, wait_until};

use super::{items, number_from_env, write_until_acknowledged};
use crate::harness::{Agent, Cli, SLEEPER, shell_job};

fn paths(agent: &Agent) -> Vec<String> {
    agent.list("/v1/vars").iter().map(|variable| variable["Path"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_full_disk_refuses_the_write_and_loses_nothing() {
    needs!(Root, Program("mount"));
    let mut agent = Agent::setup().server_only().prepare();
    let disk = agent.data_dir().join("server");
    std::fs::create_dir_all(&disk).unwrap();
    let mount =
        |options: &str| run(Command::new("mount").args(["-t", "tmpfs", "-o", options, "tmpfs"]).arg(&disk)).success();
    mount("size=256k");
    agent.restart();
    let (mut acknowledged, large) = (Vec::new(), items(&"x".repeat(30_000)));
    let refusal = loop {
        let path = format!("{:02}", acknowledged.len());
        match agent.request("PUT", &format!("/v1/var/{path}"), &large) {
            answer if answer.status == 200 && acknowledged.len() < 20 => acknowledged.push(path),
            answer => break answer,
        }
    };
    assert!(refusal.status == 503 && refusal.body.contains("did not happen"), "{refusal:?}");
    assert!(refusal.body.contains("No space left") && acknowledged.len() > 3, "{refusal:?}");
    assert_eq!(paths(&agent), acknowledged);

    // It starts on the full disk, and needs no restart once there is room.
    agent.kill();
    agent.restart();
    assert_eq!(paths(&agent), acknowledged);
    assert_eq!(agent.request("PUT", "/v1/var/refused", &large).status, 503);
    mount("remount,size=1m");
    assert_eq!(agent.request("PUT", "/v1/var/room", &large).status, 200);
    agent.kill();
    agent.restart();
    acknowledged.push("room".into());
    assert_eq!(paths(&agent), acknowledged);
}

/// Makes the agent's calls of these kinds fail, until it is given to [`stop_failing`].
fn fail(agent: &mut Agent, calls: &str, more: &str) -> ChildGuard {
    let flags =
        format!("-f -o /dev/null -e trace={calls} -e inject={calls}:error=EIO{more} -p {}", agent.process().pid());
    let mut failing = ChildGuard::spawn(Command::new("strace").args(flags.split(' ')));
    failing.wait_for_output("attached");
    failing
}

fn stop_failing(mut failing: ChildGuard) {
    failing.signal(Signal::TERM);
    failing.wait();
}

#[test]
fn a_failed_sync_refuses_the_write_and_loses_nothing() {
    needs!(Root, Program("strace"));
    let mut agent = Agent::setup().server_only().start();
    write_until_acknowledged(&agent, "before", "kept");
    let failing = fail(&mut agent, "fdatasync", ":when=1");
    let refusal = agent.request("PUT", "/v1/var/refused", &items("lost"));
    assert!(refusal.status == 503 && refusal.body.contains("Input/output error"), "{refusal:?}");
    assert!(refusal.body.contains("did not happen"), "{refusal:?}");
    assert_eq!(paths(&agent), ["before"]);

    stop_failing(failing);
    agent.put("/v1/var/later", &json!({"Items": {"value": "kept"}}));
    agent.kill();
    agent.restart();
    assert_eq!(paths(&agent), ["before", "later"]);
}

#[test]
fn a_write_that_the_disk_will_not_give_back_is_not_said_to_be_undone() {
    needs!(Root, Program("strace"));
    let mut agent = Agent::setup().server_only().start();
    let failing = fail(&mut agent, "fdatasync,ftruncate", "");
    let [unclear, refused] =
        ["unclear", "refused"].map(|it| agent.request("PUT", &format!("/v1/var/{it}"), &items("")));
    stop_failing(failing);
    agent.kill();
    agent.restart();
    assert_eq!(paths(&agent), ["unclear"]);
    assert!(unclear.status == 503 && unclear.body.contains("may or may not have been stored"), "{unclear:?}");
    assert!(refused.status == 503 && refused.body.contains("did not happen"), "{refused:?}");
}

#[test]
fn a_restore_that_the_disk_will_not_give_back_undoes_no_later_write() {
    needs!(Root, Program("strace"));
    let mut agent = Agent::setup().server_only().start();
    agent.tarpan(&["operator", "snapshot", "save", "empty"]).success();
    write_until_acknowledged(&agent, "before", "kept");
    // The new state is in place by the time that its first segment is synced.
    let failing = fail(&mut agent, "fdatasync,?unlink,unlinkat", "");
    let told = agent.tarpan(&["operator", "snapshot", "restore", "empty"]).failure();
    stop_failing(failing);
    write_until_acknowledged(&agent, "later", "kept");
    agent.kill();
    agent.restart();
    assert_eq!(paths(&agent), ["before", "later"]);
    assert!(told.contains("may or may not have been stored"), "{told}");
}

#[test]
fn a_log_that_has_lost_its_end_stops_the_server() {
    let mut agent = Agent::setup().server_only().start();
    let log = agent.data_dir().join("server/log-00000000000000000001");
    write_until_acknowledged(&agent, "a", "kept");
    let first = std::fs::read(&log).unwrap().len();
    write_until_acknowledged(&agent, "b", "acknowledged");
    agent.kill();
    let whole = std::fs::read(&log).unwrap();
    for end in [whole.len() - 1, 0, first] {
        std::fs::write(&log, &whole[..end]).unwrap();
        let mut server = ChildGuard::spawn(&mut agent.start_command());
        wait_until("it has ended or serves", || server.exited().is_some() || server.output().contains("is serving"));
        assert!(server.output().contains(&format!("{} has lost its end", log.display())), "{}", server.output());
        assert_eq!(std::fs::read(&log).unwrap(), whole[..end]);
    }
    std::fs::remove_file(log.with_file_name("LAST-INDEX")).unwrap();
    agent.restart();
    assert_eq!(paths(&agent), ["a"]);
}

#[test]
fn a_node_stays_connected_while_its_reports_wait_for_a_slow_disk() {
    needs!(Root, Program("strace"));
    let impatient = "server {\nmin_heartbeat_ttl = \"500ms\"\nheartbeat_grace = \"3s\"\n}";
    let mut agent = Agent::setup().server_only().config(impatient).start();
    let args = ["simulate-nodes", "-address", &format!("http://{}", agent.address), "-count", "1"];
    let mut node = ChildGuard::spawn(&mut agent.command(Cli::Tarpan, &args));
    node.wait_for_output("connected");
    let job = agent.put("/v1/jobs/parse", &json!({"JobHCL": shell_job("web", "batch", SLEEPER)}));

    let flags = "-f -o /dev/null -e trace=fdatasync -e inject=fdatasync:delay_enter=5s -p";
    let mut slow =
        ChildGuard::spawn(Command::new("strace").args(flags.split(' ')).arg(agent.process().pid().to_string()));
    slow.wait_for_output("attached");
    agent.put("/v1/jobs", &json!({"Job": job}));
    let status = || agent.get("/v1/job/web/allocations")[0]["ClientStatus"].clone();
    wait_until("the allocation is placed", || !status().is_null());
    wait_until("its report is stored", || status() != "pending");
    assert!(!node.output().contains("lost their connection"), "{}", node.output());
}

#[test]
fn a_directory_that_is_in_use_damaged_or_newer_stops_the_server_by_name() {
    let mut agent = Agent::setup().server_only().start();
    write_until_acknowledged(&agent, "a", "kept");
    let directory = agent.data_dir().join("server");
    let second = Agent::setup().server_only().config(&format!("server {{ data_dir = {directory:?} }}")).prepare();
    assert!(run(&mut second.start_command()).failure().contains("another agent is using"));
    agent.kill();

    for (name, cause) in [("log-00000000000000000001", "is damaged"), ("FORMAT", "has format 3")] {
        let file = directory.join(name);
        let whole = std::fs::read(&file).unwrap();
        let mut changed = whole.clone();
        changed[whole.len() - 2] ^= b'2' ^ b'3';
        std::fs::write(&file, &changed).unwrap();
        let output = run(&mut agent.start_command()).failure();
        assert!(output.contains(&format!("{} {cause}", file.display())), "{output}");
        assert_eq!(std::fs::read(&file).unwrap(), changed);
        std::fs::write(&file, whole).unwrap();
    }
    agent.restart();
    assert_eq!(paths(&agent), ["a"]);
}

/// `TARPAN_KILLS` sets the number of kills. The values are large, so that some kills meet the saving of a state.
#[test]
fn no_acknowledged_write_is_lost_to_kill_9() {
    const WRITERS: usize = 4;
    let mut agent = Agent::setup().server_only().start();
    let address = agent.address.clone();
    let (acknowledged, sent) = ([const { AtomicU64::new(0) }; WRITERS], [const { AtomicU64::new(0) }; WRITERS]);
    let total = AtomicU64::new(0);
    let write_until_killed = |writer: usize| {
        loop {
            let serial = sent[writer].fetch_add(1, SeqCst) + 1;
            let body =
                json!({"Items": {"serial": serial.to_string(), "ballast": "x".repeat(fastrand::usize(..60_000))}});
            let Ok(answer) = http::request("PUT", &address, &format!("/v1/var/{writer}"), &body.to_string()) else {
                return;
            };
            assert_eq!(answer.status, 200, "{}", answer.body);
            acknowledged[writer].store(serial, SeqCst);
            total.fetch_add(1, SeqCst);
        }
    };
    let kills = number_from_env("TARPAN_KILLS").unwrap_or(8);
    for kill in 1..=kills {
        std::thread::scope(|scope| {
            for writer in 0..WRITERS {
                scope.spawn(move || write_until_killed(writer));
            }
            let enough = total.load(SeqCst) + fastrand::u64(10..70);
            wait_until("writes are flowing", || total.load(SeqCst) >= enough);
            agent.kill();
        });
        agent.restart();
        for writer in 0..WRITERS {
            let found = super::try_get(&address, &format!("/v1/var/{writer}"));
            let serial = found.map_or(0, |it| it["Items"]["serial"].as_str().unwrap().parse().unwrap());
            let possible = acknowledged[writer].load(SeqCst)..=sent[writer].load(SeqCst);
            assert!(possible.contains(&serial), "after kill {kill}, writer {writer} finds {serial}, not {possible:?}");
        }
    }
    println!("{kills} kills, {} acknowledged writes, none lost", total.load(SeqCst));
}
