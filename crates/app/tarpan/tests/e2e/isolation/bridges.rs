//! Tasks on the allocations' bridge and on the engine's default one, in a network of the test's own.

use tarpan_testkit::{in_own_network, ip, needs, wait_for, wait_until};

use super::*;

const HOST: &str = "192.0.2.1";

fn on_a_network(setup: Setup) -> Setup {
    for change in ["link add near type veth peer name far", "link set near up", "link set far up"] {
        ip(change);
    }
    ip(&format!("address add {HOST}/32 dev near"));
    setup.config("client { network_interface = \"near\" }")
}

fn unpublished(server: &Tenant) -> String {
    format!("{}:9090", server.service(&format!("{}-own", server.name)).0)
}

#[test]
fn a_task_reaches_only_the_published_ports_of_another_environment() {
    needs!(Root, Docker, Cni, Program("dockerd"), Program("nft"), Program("ip"));
    in_own_network(|| {
        let engine = DockerEngine::with_bridge();
        let mut agent = on_a_network(with_bridges(&engine, 228)).start();
        let groups = [
            ("shop", "boxed", web_container("boxed", "")),
            ("shop", "bridged", web_container("bridged", BRIDGE_MODE)),
            ("shop", "plain", web_process()),
            ("blog", "boxed", idle_container("")),
            ("blog", "bridged", idle_container(BRIDGE_MODE)),
        ];
        let [boxed, bridged, plain, strangers @ ..] =
            groups.each_ref().map(|(environment, name, group)| Tenant::submit(&agent, environment, name, group));
        let published = [&boxed, &bridged, &plain].map(|it| format!("{HOST}:{}", it.service(it.name).1));
        let v6 = boxed.shell("ip -6 address show eth0 | grep -o 'fd00[0-9a-f:]*'");
        let private = [unpublished(&boxed), unpublished(&bridged), format!("[{}]:9090", v6.trim())];
        let of_host = [HOST, "172.29.228.1", "172.29.232.1", "[fd00:7a::1]"].map(|host| format!("{host}:9090"));
        let closed = [&private[..], &of_host].concat();
        for address in private[..2].iter().chain(&of_host[..3]) {
            wait_until("the host reaches it", || {
                tarpan_testkit::http::get(address, "/m").is_ok_and(|it| it.body.contains(MARKER))
            });
        }
        strangers.iter().for_each(|stranger| stranger.reaches(&published, &closed));
        boxed.reaches(&[&private[..], &published[1..]].concat(), &of_host);
        bridged.reaches(&private[..2], &[]);

        // Over the link-local addresses that every interface has.
        let local = boxed.shell("ip -6 address show eth0 | grep -o 'fe80[0-9a-f:]*'");
        let ask = format!("printf 'GET /m HTTP/1.0\\r\\n\\r\\n' | timeout 2 nc {}%eth0 9090", local.trim());
        assert!(boxed.shell(&ask).contains(MARKER), "{ask}");
        assert!(!strangers[0].shell(&ask).contains(MARKER));

        // What an agent finds that follows a release without isolation.
        agent.kill();
        own_tables()
            .iter()
            .for_each(|table| drop(run(Command::new(program("nft")).arg(format!("delete {table}"))).success()));
        for line in ip("-brief link show type veth").lines() {
            ip(&format!("link set {} alias none", line.split('@').next().unwrap()));
        }
        agent.restart();
        wait_until("all four are adopted", || ip("link show type veth").matches("alias tarpan").count() == 4);
        let stranger = Tenant::submit(&agent, "blog", "late", &idle_container(""));
        stranger.reaches(&published, &closed);

        for (environment, name) in
            groups.iter().map(|(environment, name, _)| (*environment, *name)).chain([("blog", "late")])
        {
            agent.delete(&format!("/v1/job/{name}?namespace={environment}"));
        }
        wait_until("the table goes with the last task", || own_tables().is_empty());
    });
}

#[test]
fn a_task_resolves_no_service_of_another_environment_even_under_its_address() {
    needs!(Root, Docker, Cni, Program("dockerd"), Program("nft"), Program("ip"), Program("dig"));
    in_own_network(|| {
        let engine = DockerEngine::with_bridge();
        let caps = "plugin \"docker\" {\nconfig {\nallow_caps = [\"all\"]\n}\n}";
        let agent = with_bridges(&engine, 229).config(caps).start();
        let secret = "198.51.100.77";
        let service = format!("service {{\nname = \"db\"\naddress = {secret:?}\nport = \"1\"\n}}");
        let group = format!("network {{\n{BRIDGE_MODE}\n}}\n{}", container("exec sleep 600", "", &service));
        let owner = Tenant::submit(&agent, "shop", "db", &group);
        let group =
            format!("network {{\n{BRIDGE_MODE}\n}}\n{}", container("exec sleep 600", "cap_add = [\"net_admin\"]", ""));
        let stranger = Tenant::submit(&agent, "blog", "web", &group);
        let ask = "timeout 2 nslookup -type=a db.service.shop.tarpan 172.29.229.1 2>&1";
        wait_until("its own environment is told", || owner.shell(ask).contains(secret));
        let answer = stranger.shell(ask);
        assert!(answer.contains("REFUSED") && !answer.contains(secret), "{answer}");

        let address = owner.shell("ip -4 address show eth0 | grep -o '172[0-9.]*/24'");
        let pose = format!("ip -4 address flush eth0 && ip address add {} dev eth0 && echo posing", address.trim());
        let answer = stranger.shell(&format!("{pose}; {ask}"));
        assert!(answer.contains("posing") && !answer.contains(secret), "{answer}");

        // As a task on the host's network asks.
        let port = agent.dns_port().to_string();
        let dig = |name| run(Command::new(program("dig")).args(["-r", "@127.0.0.1", "-p", &port, name])).success();
        assert!(dig("db.service.shop.tarpan").contains("REFUSED") && dig("db.service.tarpan").contains("NXDOMAIN"));
    });
}

#[test]
fn a_container_is_closed_from_its_first_moment() {
    needs!(Root, Docker, Cni, Program("dockerd"), Program("nft"), Program("ip"));
    in_own_network(|| {
        let (engine, folder) = (DockerEngine::with_bridge(), Scratch::new());
        // Holds back the table that would name the new container.
        let script = format!(
            "rules=$(cat); case $rules in *'meta oif >'*) ;; *) while [ -e {:?} ]; do sleep 0.05; done ;; esac
            echo \"$rules\" | {:?} \"$@\"",
            folder.join("hold"),
            program("nft")
        );
        let agent = with_nft(with_bridges(&engine, 230), &folder, &script).start();
        let stranger = Tenant::submit(&agent, "blog", "web", &idle_container(""));
        stranger.running();
        folder.write("hold", "");
        let server = Tenant::submit(&agent, "shop", "db", &container(&serve("", &["9090"]), "", ""));
        let address = ["172.29.232.3:9090".to_owned()];
        wait_for("it serves", || {
            tarpan_testkit::http::get(&address[0], "/m").ok().filter(|it| it.body.contains(MARKER))
        });
        stranger.reaches(&[], &address);
        fs::remove_file(folder.join("hold")).unwrap();
        server.running();
    });
}

#[test]
fn without_a_working_nft_a_node_runs_the_bridged_tasks_of_one_environment() {
    needs!(Root, Docker, Cni, Program("dockerd"), Program("ip"));
    in_own_network(|| {
        let (engine, folder) = (DockerEngine::with_bridge(), Scratch::new());
        let mut agent = with_nft(with_bridges(&engine, 231), &folder, "echo no such family >&2; exit 1").start();
        for (name, mode) in [("boxed", ""), ("bridged", BRIDGE_MODE)] {
            Tenant::submit(&agent, "shop", name, &idle_container(mode)).running();
        }
        for (name, mode) in [("boxed", ""), ("bridged", BRIDGE_MODE)] {
            let told = "cannot keep them apart: nft failed: no such family";
            Tenant::submit(&agent, "blog", name, &idle_container(mode))
                .wait_for_alloc("it is refused", |alloc| alloc["TaskStates"].to_string().contains(told));
        }
        agent.process().wait_for_output("cannot isolate bridged tasks");
    });
}

#[test]
fn the_agent_does_not_fetch_for_a_job_what_the_job_cannot_reach() {
    needs!(Root, Docker, Cni, Program("dockerd"), Program("nft"), Program("ip"));
    in_own_network(|| {
        let engine = DockerEngine::with_bridge();
        let agent = with_bridges(&engine, 227).start();
        let server = Tenant::submit(&agent, "shop", "db", &web_container("db", ""));
        let address = unpublished(&server);
        server.reaches(std::slice::from_ref(&address), &[]);
        let fetching = container("exec sleep 600", "", &format!("artifact {{\nsource = \"http://{address}/m\"\n}}"));
        assert!(Tenant::submit(&agent, "shop", "copy", &fetching).shell("cat /local/m").contains(MARKER));
        let told = "is a task of another environment";
        let thief = Tenant::submit(&agent, "blog", "copy", &fetching);
        thief.wait_for_alloc("it has tried", |it| {
            it["ClientStatus"] == "running" || it["TaskStates"].to_string().contains(told)
        });
        assert!(
            !agent.get("/v1/job/copy/allocations?namespace=blog")[0]["ClientStatus"].eq("running"),
            "it has the marker"
        );

        let check = "check {\ntype = \"http\"\npath = \"/m\"\ninterval = \"1s\"\ntimeout = \"1s\"\n}";
        let service = format!(
            "service {{\nname = \"probe\"\naddress = {:?}\nport = \"9090\"\n{check}\n}}",
            server.service("db-own").0
        );
        let alloc = Tenant::submit(&agent, "blog", "probe", &container("exec sleep 600", "", &service)).running();
        agent.wait_for_json(&format!("/v1/client/allocation/{alloc}/checks?namespace=blog"), "it fails", |it| {
            it.to_string().contains(told)
        });
    });
}

#[test]
fn a_bridged_job_neither_takes_over_a_port_of_the_node_nor_has_the_agent_ask_there() {
    needs!(Root, Docker, Cni, Program("dockerd"), Program("nft"), Program("ip"));
    in_own_network(|| {
        let engine = DockerEngine::with_bridge();
        let agent = with_bridges(&engine, 219).start();
        let fails_with = |name: &str, group: &str, told: &str| {
            let tenant = Tenant::submit(&agent, "blog", name, group);
            let is_running = |it: &serde_json::Value| it["ClientStatus"] == "running";
            tenant.wait_for_alloc("it has tried", |it| is_running(it) || it["TaskStates"].to_string().contains(told));
            assert!(!is_running(&agent.get(&format!("/v1/job/{name}/allocations?namespace=blog"))[0]), "{name} runs");
        };
        let api = agent.address.rsplit(':').next().unwrap();
        let taking = idle_container(&format!("{BRIDGE_MODE}\nport \"api\" {{ static = {api} }}"));
        fails_with("taker", &taking, "a program of the host is using that port");

        let host = Tenant::submit(&agent, "shop", "plain", &web_process());
        host.running();
        let serves = || tarpan_testkit::http::get("127.0.0.1:9090", "/m").is_ok_and(|it| it.body.contains(MARKER));
        tarpan_testkit::wait_until("the host's listener serves", serves);
        let fetching = |address: &str| {
            container("exec sleep 600", "", &format!("artifact {{\nsource = \"http://{address}/m\"\n}}"))
        };
        let told = "is a port of the node that no job publishes";
        fails_with("thief", &fetching("localhost:9090"), told);
        let (ip, port) = host.service("plain");
        assert!(
            Tenant::submit(&agent, "blog", "copy", &fetching(&format!("{ip}:{port}")))
                .shell("cat /local/m")
                .contains(MARKER)
        );

        let check = "check {\ntype = \"http\"\npath = \"/m\"\ninterval = \"1s\"\ntimeout = \"5s\"\n}";
        let service = format!("service {{\nname = \"probe\"\naddress = \"127.0.0.1\"\nport = \"9090\"\n{check}\n}}");
        let checks = |alloc: String| format!("/v1/client/allocation/{alloc}/checks?namespace=blog");
        let probing = Tenant::submit(&agent, "blog", "probe", &container("exec sleep 600", "", &service)).running();
        agent.wait_for_json(&checks(probing), "it fails", |it| it.to_string().contains(told));
        // A job's own published ports are checked as ever.
        for (name, mode) in [("engine", ""), ("group", BRIDGE_MODE)] {
            let group =
                web_container(name, mode).replacen("port = \"http\"\n}", &format!("port = \"http\"\n{check}\n}}"), 1);
            let alloc = Tenant::submit(&agent, "blog", name, &group).running();
            agent.wait_for_json(&checks(alloc), "it passes", |it| it.to_string().contains("success"));
        }
    });
}

#[test]
fn an_operator_opens_a_port_of_the_node() {
    needs!(Root, Docker, Cni, Program("dockerd"), Program("nft"), Program("ip"));
    in_own_network(|| {
        let engine = DockerEngine::with_bridge();
        let agent =
            with_bridges(&engine, 226).config("client { bridge_network_allowed_host_ports = \"9091\" }").start();
        Tenant::submit(&agent, "shop", "plain", &web_process()).running();
        let at = |port| [format!("172.29.232.1:{port}")];
        Tenant::submit(&agent, "blog", "web", &idle_container("")).reaches(&at(9091), &at(9090));
    });
}
