//! What a server caps for a node, also for one of an older version, which applies no caps itself.

use std::collections::BTreeMap;

use serde_json::json;
use tarpan_driver_spec::DriverKind;
use tarpan_link::{Answer, Dialer, Down, Inbox, Incoming, Outbox, Query, Up};
use tarpan_model::alloc::{AllocReport, ClientStatus, Observed};
use tarpan_model::id::{AllocId, NodeId};
use tarpan_model::node::{DriverInfo, NodeInfo};
use tarpan_model::resources::Amount;
use tarpan_model::service::ServiceInstance;
use tarpan_testkit::{WAIT_TIMEOUT, wait_for, wait_until};
use tokio::runtime::Runtime;

use super::templates::submit;
use super::{assert_others_are_served, capped};
use crate::harness::Agent;

/// One connection of a node that runs nothing.
struct Link {
    outbox: Outbox<Up>,
    inbox: Inbox<Down>,
    runtime: Runtime,
}

impl Link {
    fn open(server: &Agent) -> Self {
        let info = NodeInfo {
            id: NodeId::from_u128(1),
            name: "old".into(),
            datacenter: "dc1".into(),
            pool: "default".into(),
            attributes: [("driver.raw_exec".into(), "1".into())].into(),
            drivers: [(DriverKind::RawExec, DriverInfo { detected: true, healthy: true, ..Default::default() })].into(),
            total: Amount { cpu: 8000, memory_mb: 8000, disk_mb: 8000 },
            ..NodeInfo::default()
        };
        let runtime = Runtime::new().unwrap();
        let dial = async { tarpan_link::connect(Dialer::remote(server.rpc_address.clone(), None).dial().await?).await };
        let (outbox, inbox, pump) = runtime.block_on(dial).unwrap();
        runtime.spawn(pump.run());
        let secret = vec![7_u8; 16].into();
        let hello = Up::Hello { info: info.into(), secret, join_token: None, membership: Default::default() };
        let mut link = Self { outbox, inbox, runtime };
        link.send([hello]);
        link.until(|message| matches!(message, Down::Welcome { .. }).then_some(()));
        link
    }

    /// In the background, since the server answers meanwhile.
    fn send(&self, messages: impl IntoIterator<Item = Up>) {
        let (outbox, messages) = (self.outbox.clone(), Vec::from_iter(messages));
        self.runtime.spawn(async move {
            for message in messages {
                outbox.send(message).await.unwrap();
            }
        });
    }

    #[track_caller]
    fn until<T>(&mut self, mut wanted: impl FnMut(Down) -> Option<T>) -> T {
        loop {
            let received = self.runtime.block_on(self.inbox.recv_within(WAIT_TIMEOUT));
            if let Incoming::Message(message) = received.unwrap().expect("the link stays open")
                && let Some(found) = wanted(message)
            {
                return found;
            }
        }
    }

    /// Gives the answers in order.
    #[track_caller]
    fn ask(&mut self, first_id: u64, queries: impl IntoIterator<Item = (AllocId, Query)>) -> Vec<Answer> {
        let watch = |(id, (alloc, query))| Up::Watch { id, alloc, task: "main".into(), query };
        let (watches, mut answers) = (Vec::from_iter((first_id..).zip(queries).map(watch)), BTreeMap::new());
        let count = watches.len();
        self.send(watches);
        self.until(|message| {
            if let Down::Answer { id, answer } = message {
                answers.insert(id, answer);
            }
            (answers.len() == count).then_some(())
        });
        answers.into_values().collect()
    }
}

/// A server, its one node, and the `count` allocations of a job there.
fn cluster(count: usize) -> (Agent, Link, Vec<AllocId>) {
    let server = capped().server_only().config("server { heartbeat_grace = \"5m\" }").start();
    let link = Link::open(&server);
    submit(&server, "job", count, json!({}));
    wait_until("it is placed", || server.allocs("job").len() == count);
    let allocs = server.allocs("job").iter().map(|alloc| alloc.id.parse().unwrap()).collect();
    (server, link, allocs)
}

#[track_caller]
fn assert_refused(answer: &Answer, reason: &str) {
    assert!(matches!(answer, Answer::Refused(why) if why.contains(reason)), "{:.200}", format!("{answer:?}"));
}

#[test]
fn lookups_are_refused_to_the_allocation_or_environment_that_has_too_many() {
    let (_server, mut link, allocs) = cluster(4);
    let lookups = |alloc: usize, count| vec![(allocs[alloc], Query::Variable { path: "absent".into() }); count];
    let mut granted = |first_id, queries, reason| {
        let mut answers = link.ask(first_id, queries);
        assert_refused(&answers.pop().unwrap(), reason);
        assert!(answers.iter().all(|answer| *answer == Answer::Variables(Vec::new())));
    };
    granted(0, lookups(0, 16_385), "the allocation would have more than 16384 template lookups");
    granted(20_000, lookups(1, 16_385), "the allocation would have more than 16384 template lookups");
    granted(40_000, lookups(2, 385), "environment default would have more than 32768 template lookups on this node");
    granted(60_000, lookups(3, 129), "environment default would have more than");
}

#[test]
fn services_that_outgrow_a_message_do_not_close_the_link() {
    let (server, mut link, allocs) = cluster(9);
    for (sequence, id) in (1..).zip(allocs.clone()) {
        let service = ServiceInstance { name: "big".into(), tags: vec![" ".repeat(8 << 20)], ..Default::default() };
        let observed = Observed { status: ClientStatus::Running, services: vec![service], ..Observed::default() };
        link.send([Up::Reports { sequence, reports: vec![AllocReport { id, observed, ..AllocReport::default() }] }]);
        link.until(|message| matches!(message, Down::Stored { .. }).then_some(()));
    }
    let service = |alloc: usize, name: &str| (allocs[alloc], Query::Service { name: name.into() });
    let answers = link.ask(0, [service(0, "big"), service(1, "other")]);
    assert_refused(&answers[0], "more than 48 MiB of data for templates");
    assert_eq!(answers[1], Answer::Instances(Vec::new()));

    // A new connection is sent all allocations again, with what they have reported.
    drop(link);
    let mut sent = 0;
    Link::open(&server).until(|message| {
        let Down::Work(work) = message else { return None };
        sent += work.allocs.len();
        work.complete.then_some(())
    });
    assert_eq!(sent, 9);
}

#[test]
fn large_jobs_are_sent_one_at_a_time_after_the_others() {
    let (server, link, _) = cluster(1);
    let template = json!({"DestPath": "local/large", "EmbeddedTmpl": "x".repeat(1 << 20)});
    for name in ["a", "b", "c"] {
        submit(&server, name, 1, json!({"Templates": [template]}));
        wait_until("it is placed", || server.allocs(name).len() == 1);
    }
    drop(link);
    let mut large_jobs = Vec::new();
    Link::open(&server).until(|message| {
        let Down::Work(work) = message else { return None };
        large_jobs.push(work.jobs.iter().filter(|job| job.id != "job").count());
        work.complete.then_some(())
    });
    assert_eq!(large_jobs, [0, 1, 1, 1]);
}

#[test]
fn an_environments_jobs_take_only_so_much_of_a_nodes_memory() {
    let server = capped().server_only().start();
    let _node = capped().client_of(&server).start();
    let task = json!({"Name": "main", "Driver": "raw_exec", "Config": {"command": "/bin/sleep", "args": ["600"]},
        "Resources": {"CPU": 10, "MemoryMB": 16}});
    let mut idle = json!({"Name": "idle", "Count": 0, "Tasks": [task]});
    idle["Tasks"][0]["Templates"] = json!([{"DestPath": "local/large", "EmbeddedTmpl": "x".repeat(4_000_000)}]);
    let groups = json!([{"Name": "main", "Tasks": [task], "EphemeralDisk": {"SizeMB": 110}}, idle]);
    let failed = (0..70).find_map(|number| {
        let name = format!("large-{number}");
        server.put("/v1/jobs", &json!({"Job": {"ID": name, "TaskGroups": groups}}));
        let started = || server.allocs(&name).into_iter().find(|alloc| alloc.stub["ClientStatus"] != "pending");
        Some((number, wait_for("it starts or fails", started))).filter(|(_, it)| it.stub["ClientStatus"] == "failed")
    });
    let (number, alloc) = failed.unwrap();
    let events = alloc.stub["TaskStates"].to_string();
    assert!(number > 60 && events.contains("more than 256 MiB of the node's memory"), "{number}: {events}");
    assert_others_are_served(&server);
    server.wait_for_alloc("large-0", "running");
}
