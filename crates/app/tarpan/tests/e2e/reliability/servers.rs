//! Several servers on one etcd, as their users see them.

use std::slice::from_ref;
use std::time::{Duration, Instant};

use serde_json::json;
use tarpan_testkit::{ChildGuard, Etcd, Scratch, Signal, http, needs, process, run, wait_for, wait_until};

use super::{items, leader_of, node_of, on_etcd, try_get, write_until_acknowledged};
use crate::addons::Folder;
use crate::harness::{Agent, Cli, SLEEPER, shell_job, shell_task};

/// A loaded machine must depose nobody.
const STEADY: &str = "lease = \"30s\"";

fn member_names(server: &Agent) -> Vec<String> {
    let members = server.get("/v1/agent/members")["Members"].take();
    members.as_array().unwrap().iter().map(|member| member["Name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn any_server_takes_any_request_and_tells_the_truth_about_the_others() {
    needs!(Program("etcd"), Program("nomad"));
    let etcd = Etcd::start();
    let setup = on_etcd(from_ref(&etcd), STEADY);
    let twin = setup.clone().server_only().config("name = \"twin\"\nserver { bootstrap_expect = 3 }");
    let (mut leader, other) = (twin.clone().start(), twin.start());
    // Its node has only this follower to dial.
    let follower = setup.start();
    assert!(leader.process().output().contains("stored plain in etcd"));

    wait_until("all know all", || [&leader, &other, &follower].iter().all(|it| member_names(it).len() == 3));
    assert_eq!(follower.get("/v1/status/leader"), *leader.rpc_address);
    assert_eq!(follower.list("/v1/status/peers").len(), 3);
    assert_eq!(follower.get("/v1/agent/self")["stats"]["nomad"]["leader"], "false");
    assert_eq!(follower.get("/v1/agent/health?type=server")["server"]["ok"], true);
    let figures = |server: &Agent| server.request("GET", "/v1/metrics?format=prometheus", "").body;
    let (leaders, own) = (figures(&leader), figures(&follower));
    assert!(leaders.contains("\ntarpan_leader 1\n") && leaders.contains("\ntarpan_nodes{"), "{leaders}");
    assert!(own.contains("\ntarpan_leader 0\n") && !own.contains("tarpan_nodes"), "{own}");
    for cli in [Cli::Tarpan, Cli::Nomad] {
        let table = other.console(cli).ok("server members");
        let leading: Vec<&str> = table.lines().filter(|line| line.contains("true")).collect();
        let port = leader.rpc_address.rsplit(':').next().unwrap();
        assert!(table.matches("alive").count() == 3 && leading.len() == 1 && leading[0].contains(port), "{table}");
    }

    for n in 0..20 {
        follower.put("/v1/var/a", &json!({"Items": {"value": n.to_string()}}));
        assert_eq!(other.get("/v1/var/a")["Items"]["value"], n.to_string());
    }
    follower.run_job(&shell_job("web", "service", &format!("echo started; {SLEEPER}")));
    let alloc = other.wait_for_alloc("web", "running");
    let pid = follower.task_pid(&alloc, "main");
    other.console(Cli::Tarpan).spawn(&format!("alloc logs -f {}", alloc.id)).wait_for_output("started");
    assert_eq!(other.console(Cli::Tarpan).ok(&format!("alloc exec {} /bin/echo inside", alloc.id)), "inside\n");
    assert!(follower.get("/v1/client/stats")["Memory"]["Total"].is_u64());

    // Only the follower itself can have answered these.
    other.wait_for_json("/v1/allocations?stale", "the allocation", |all| all[0]["ClientStatus"] == "running");
    leader.process().signal(Signal::STOP);
    assert_eq!(other.get("/v1/var/a?stale")["Items"]["value"], "19");
    leader.process().signal(Signal::CONT);

    // It gives its lease back, so the others do not wait for that to end.
    leader.stop(Signal::TERM).success();
    write_until_acknowledged(&other, "a", "later");
    wait_until("it is no member", || member_names(&other).len() == 2);
    wait_until("the node has moved", || try_get(&follower.address, "/v1/client/stats").is_some());
    assert_eq!(follower.wait_for_alloc("web", "running").id, alloc.id);
    assert!(process::is_alive(pid));
}

#[test]
fn add_ons_are_applied_through_a_follower_and_converge_under_the_next_leader() {
    needs!(Program("etcd"));
    let etcd = Etcd::start();
    let setup = on_etcd(from_ref(&etcd), STEADY).server_only().config("server { addons { enabled = true } }");
    let (mut leader, follower) = (setup.clone().start(), setup.start());
    let folder = Folder::new("webEnabled: true");
    folder.hook("modules/web/hooks/1-first", "onStartup: 1", "set_config /web/kept 1");
    folder.hook("modules/web/hooks/2-second", "onStartup: 2", "gate start; note started");
    follower.tarpan(&["addon", "apply", "-detach", folder.path()]).success();
    follower.wait_for_json("/v1/var/at/start", "the hook runs", |_| true);
    follower.tarpan(&["addon", "config", "-detach", "web.edited=2"]).success();
    assert_eq!(follower.get("/v1/addons")["Modules"][0]["Name"], "web");
    assert!(!follower.data_dir().join("addons").exists(), "only the leader runs hooks");

    leader.stop(Signal::TERM).success();
    write_until_acknowledged(&follower, "open/start", "now");
    follower.wait_for_json("/v1/addons", "the converge has ended", |status| status["State"] == "ready");
    assert_eq!(follower.get("/v1/var/started")["Items"]["a"], "b");
    assert_eq!(follower.get("/v1/addons/values")["web"], json!({"kept": 1, "edited": 2}));
}

#[test]
fn a_deployment_outlives_its_leader_and_tasks_outlive_etcd() {
    needs!(Program("etcd"));
    let mut etcd = Etcd::start();
    let mut servers = [(); 3].map(|()| on_etcd(from_ref(&etcd), "").server_only().start());
    let node = node_of(&servers).start();
    let update = "update {\nmax_parallel = 1\nmin_healthy_time = \"10ms\"\nhealth_check = \"manual\"\n}";
    let job = |version: &str| {
        let task = shell_task("main", SLEEPER, &format!("env {{ VERSION = \"{version}\" }}"));
        format!("job \"web\" {{\ngroup \"main\" {{\ncount = 2\n{update}\n{task}\n}}\n}}")
    };
    // A deployment goes on only as far as this lets it.
    let finish = |server: &Agent| {
        wait_until("the deployment has succeeded", || {
            let Some(deployment) = try_get(&server.address, "/v1/job/web/deployment") else { return false };
            let id = deployment["ID"].as_str().unwrap_or_default();
            let allocs = try_get(&server.address, &format!("/v1/deployment/allocations/{id}")).unwrap_or_default();
            let running = allocs.as_array().into_iter().flatten().filter(|alloc| alloc["ClientStatus"] == "running");
            let body = json!({"HealthyAllocationIDs": running.map(|alloc| &alloc["ID"]).collect::<Vec<_>>()});
            let path = format!("/v1/deployment/allocation-health/{id}");
            let _ = http::request("PUT", &server.address, &path, &body.to_string());
            deployment["Status"] == "successful"
        });
    };
    servers[0].run_job(&job("1"));
    finish(&servers[0]);
    servers[0].run_job(&job("2"));
    let is_halfway = |it: &serde_json::Value| it["JobVersion"] == 1 && it["TaskGroups"]["main"]["PlacedAllocs"] == 1;
    servers[0].wait_for_json("/v1/job/web/deployment", "one of two is placed", is_halfway);

    let killed = leader_of(&servers);
    servers[killed].kill();
    let survivor = (killed + 1) % 3;
    finish(&servers[survivor]);
    let allocs = servers[survivor].wait_for_allocs("web", "running", 2);
    assert!(allocs.iter().all(|alloc| alloc.stub["JobVersion"] == 1));
    let pids: Vec<u32> = allocs.iter().map(|alloc| node.task_pid(alloc, "main")).collect();
    servers[killed].restart();
    write_until_acknowledged(&servers[0], "a", "kept");
    for server in &servers {
        server.wait_for_json("/v1/var/a?stale", "the variable", |_| true);
    }

    etcd.kill();
    for server in &servers {
        wait_until("it knows", || server.request("GET", "/v1/agent/health", "").body.contains("etcd cannot be used"));
        for (method, path) in [("PUT", "/v1/var/a"), ("GET", "/v1/var/a"), ("GET", "/v1/status/leader")] {
            let answer = server.request(method, path, &items("refused"));
            assert!(answer.status == 503 && answer.body.contains("No cluster leader: etcd cannot"), "{answer:?}");
        }
        let stale = server.request("GET", "/v1/var/a?stale=", "");
        assert!(stale.body.contains("kept") && stale.header("X-Nomad-Knownleader") == Some("false"), "{stale:?}");
    }
    etcd.spawn();
    write_until_acknowledged(&servers[0], "b", "again");
    let stats = format!("/v1/client/stats?node_id={}", node.node_id());
    wait_until("the node is back", || try_get(&servers[0].address, &stats).is_some());
    assert_eq!(servers[0].get("/v1/var/a")["Items"]["value"], "kept");
    assert!(servers[0].allocs("web").len() == 4 && pids.into_iter().all(process::is_alive));
}

#[test]
fn keys_are_wrapped_and_a_server_without_the_key_file_or_with_other_data_does_not_start() {
    needs!(Program("etcd"));
    let (etcd, keys) = (Etcd::start(), Scratch::new());
    let with_key = |secret: &str| {
        let setup = on_etcd(from_ref(&etcd), STEADY).server_only();
        setup.config(&format!("server {{ key_file = {:?} }}", keys.write(secret, secret.repeat(8))))
    };
    let mut first = with_key("right").start();
    write_until_acknowledged(&first, "a", "secret");
    assert!(!first.process().output().contains("stored plain"));
    let refusal = |agent: &Agent| run(&mut agent.start_command()).failure();
    assert!(refusal(&with_key("wrong").prepare()).contains("another key file"));
    assert!(refusal(&on_etcd(from_ref(&etcd), STEADY).server_only().prepare()).contains("set server.key_file"));
    with_key("right").start().wait_for_json("/v1/var/a?stale", "the secret", |it| it["Items"]["value"] == "secret");

    first.stop(Signal::TERM).success();
    first.scratch.write("config/2-test.hcl", "");
    assert!(refusal(&first).contains("there is no `server.etcd` block"));
    let single = with_key("right").prepare();
    single.scratch.write("data/server/FORMAT", "tarpan store 1\n");
    assert!(refusal(&single).contains("holds the state of a single server"));
}

#[test]
fn a_server_with_the_leaders_address_or_id_says_so() {
    needs!(Program("etcd"));
    let etcd = Etcd::start();
    let setup = on_etcd(from_ref(&etcd), STEADY).server_only();
    let leader = setup.clone().start();
    let same_address = setup.clone().config(&format!("advertise {{ rpc = {:?} }}", leader.rpc_address)).prepare();
    let copy = setup.prepare();
    copy.scratch.write("data/server/server-id", std::fs::read(leader.data_dir().join("server/server-id")).unwrap());
    for (server, path, cause) in [
        (&same_address, "/v1/agent/health", "advertises that address too"),
        (&copy, "/v1/jobs", "it has this server's id"),
    ] {
        let _running = ChildGuard::spawn(&mut server.start_command());
        let is_told = |answer: http::Response| answer.status >= 500 && answer.body.contains(cause);
        wait_until(cause, || http::get(&server.address, path).is_ok_and(is_told));
    }
}

#[test]
#[ignore = "it asserts a time, so it needs a quiet machine"]
fn writes_work_again_within_the_lease_and_two_seconds() {
    needs!(Program("etcd"));
    let etcd = Etcd::start();
    let mut servers = [(); 3].map(|()| on_etcd(from_ref(&etcd), "").server_only().start());
    let mut gaps: Vec<Duration> = (0..10)
        .map(|_| {
            let leader = leader_of(&servers);
            write_until_acknowledged(&servers[leader], "a", "before");
            let killed_at = Instant::now();
            servers[leader].kill();
            write_until_acknowledged(&servers[(leader + 1) % 3], "a", "after");
            let gap = killed_at.elapsed();
            servers[leader].restart();
            wait_for("it is a member", || (member_names(&servers[leader]).len() == 3).then_some(gap))
        })
        .collect();
    gaps.sort();
    println!("from kill -9 of the leader to the next acknowledged write: {gaps:.2?}");
    assert!(gaps[9] <= Duration::from_secs(3 + 2));
}
