//! The environment manager, with workers of the test's own. The server runs in this process and serves the real API.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use serde_json::json;
use tarpan_api::{Context, Role, Settings};
use tarpan_control::{AccessMode, Control, ControlSettings, EnvironmentWorker, ExtraWorkers, ScopedStore};
use tarpan_kit::{CancellationToken, Exit, WorkerResult};
use tarpan_link::Transport;
use tarpan_model::environment::Hold;
use tarpan_state::command::{PutEnvironment, SetHold};
use tarpan_store::Store;
use tarpan_testkit::wait_until;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use super::{running, wait_until_gone, web};
use crate::harness::{Agent, Cli};

/// Panics in the environment `broken`, and elsewhere waits.
#[derive(Clone, Default)]
struct Probe(Arc<Mutex<BTreeMap<String, Vec<Run>>>>);

struct Run {
    scope: Arc<ScopedStore>,
    has_ended: bool,
    /// An earlier run for the same name had not ended when this one began.
    overlapped: bool,
}

impl Probe {
    /// For each run so far, whether it has ended.
    fn runs(&self, name: &str) -> Vec<bool> {
        self.0.lock().unwrap().get(name).into_iter().flatten().map(|run| run.has_ended).collect()
    }

    /// Waits until it runs.
    fn scope(&self, name: &str) -> Arc<ScopedStore> {
        wait_until("the worker runs", || self.runs(name).last() == Some(&false));
        self.0.lock().unwrap()[name].last().unwrap().scope.clone()
    }
}

impl EnvironmentWorker for Probe {
    fn name(&self) -> String {
        "probe".into()
    }

    fn run(&self, scope: Arc<ScopedStore>, cancel: CancellationToken) -> BoxFuture<'static, WorkerResult> {
        let (Self(all), name) = (self.clone(), scope.environment().to_string());
        Box::pin(async move {
            assert_ne!(name, "broken", "on purpose");
            let place = {
                let mut all = all.lock().unwrap();
                let runs = all.entry(name.clone()).or_default();
                runs.push(Run { scope, has_ended: false, overlapped: runs.iter().any(|run| !run.has_ended) });
                runs.len() - 1
            };
            cancel.cancelled().await;
            // Slow to stop, so that whoever does not wait for it is found out.
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            all.lock().unwrap().get_mut(&name).unwrap()[place].has_ended = true;
            Ok(Exit::Stopped)
        })
    }
}

struct Server {
    /// Never started: it lends its ports, and the harness's ways to talk to them.
    agent: Agent,
    control: Control,
    probe: Probe,
    runtime: Runtime,
}

impl Server {
    fn start() -> Server {
        let (agent, runtime) = (Agent::setup().server_only().prepare(), Runtime::new().unwrap());
        let control = runtime.block_on(async {
            let ((store, writer), never) = (Store::in_memory(), CancellationToken::new);
            tokio::spawn(writer.run(never()));
            let mut settings = ControlSettings::default();
            settings.access.mode = AccessMode::Open;
            let control = Control::start(store.clone(), settings).await.unwrap();
            let role = Role::Server { control: control.clone(), store, link_address: agent.rpc_address.clone() };
            let api = Context::new(Settings::default(), role).unwrap();
            tokio::spawn(tarpan_api::serve(TcpListener::bind(&agent.address).await.unwrap(), api, never()));
            let (link, serving) = (TcpListener::bind(&agent.rpc_address).await.unwrap(), control.clone());
            tokio::spawn(async move {
                while let Ok((stream, _)) = link.accept().await {
                    let control = serving.clone();
                    tokio::spawn(async move { control.serve_node(Transport::new(stream), never()).await });
                }
            });
            control
        });
        Server { agent, control, probe: Probe::default(), runtime }
    }

    /// One term of leadership.
    fn lead(&self) -> (CancellationToken, JoinHandle<()>) {
        let (control, probe, cancel) = (self.control.clone(), self.probe.clone(), CancellationToken::new());
        (
            cancel.clone(),
            self.runtime.spawn(async move {
                let extra = ExtraWorkers { per_environment: vec![Arc::new(probe)], ..ExtraWorkers::default() };
                control.run_with(extra, cancel).await.unwrap()
            }),
        )
    }

    fn create(&self, name: &str) {
        self.agent.put(&format!("/v1/environment/{name}"), &json!({}));
    }
}

#[test]
fn a_worker_that_panics_in_a_loop_is_felt_in_no_other_environment() {
    let server = Server::start();
    server.lead();
    let (agent, _node) = (&server.agent, Agent::setup().client_of(&server.agent).start());
    ["broken", "shop"].into_iter().for_each(|name| server.create(name));
    let restarts = |name: &str| -> Vec<u64> {
        let workers = agent.get(&format!("/v1/environment/{name}"))["Workers"].take();
        workers.as_array().unwrap().iter().filter_map(|it| it["Restarts"].as_u64().filter(|count| *count > 0)).collect()
    };
    wait_until("a first restart", || !restarts("broken").is_empty());

    // A deployment that misses its deadlines fails, and the command with it.
    agent.console(Cli::Tarpan).pipe(&web("shop", 2), "job run -").success();
    assert_eq!(agent.get("/v1/job/web/deployment?namespace=shop")["Status"], "successful");
    running(agent, "shop", 2);
    wait_until("more restarts", || matches!(restarts("broken")[..], [count] if count >= 3));
    assert_eq!((restarts("shop"), server.probe.runs("shop")), (vec![], vec![false]));
    let status = agent.console(Cli::Tarpan).ok("env status broken");
    let words: Vec<_> = status.lines().find(|line| line.starts_with("probe")).unwrap().split_whitespace().collect();
    assert!(
        words[2].parse::<u64>().unwrap() >= 3 && words[3] == "panicked:" && status.contains("on purpose"),
        "{status}"
    );

    // Nor does it keep its own environment from ending.
    agent.console(Cli::Tarpan).ok("env destroy -yes broken");
}

#[test]
fn workers_run_while_an_environment_is_dying_and_the_end_of_a_term_is_not_the_end_of_a_wait() {
    let server = Server::start();
    let (Server { agent, probe, runtime, .. }, (end, term)) = (&server, server.lead());
    server.create("shop");
    agent.put("/v1/var/a?namespace=shop", &json!({"Items": {"k": "v"}}));
    let hold = |hold| SetHold { environment: "shop".into(), worker: "probe".into(), hold };
    let first = probe.scope("shop");
    assert!(runtime.block_on(first.submit(PutEnvironment::named("elsewhere"))).is_err());
    runtime.block_on(first.submit(hold(Some(Hold { what: "a lease".into(), before_jobs: false })))).unwrap();
    assert_eq!(agent.delete("/v1/environment/shop")["Life"], "dying");
    assert_eq!(agent.get("/v1/environment/shop")["Progress"], "waiting for the removal of a lease");
    assert_eq!(probe.runs("shop"), [false]);

    probe.scope("default");
    end.cancel();
    runtime.block_on(term).unwrap();
    assert_eq!([probe.runs("shop"), probe.runs("default")], [[true], [true]]);
    assert!(runtime.block_on(first.submit(hold(None))).is_err(), "a handle outlived its worker");
    let shop = agent.get("/v1/environment/shop");
    assert_eq!([&shop["Life"], &shop["Workers"]], [&json!("dying"), &json!([])]);
    agent.get("/v1/var/a?namespace=shop");

    server.lead();
    runtime.block_on(probe.scope("shop").submit(hold(None))).unwrap();
    wait_until_gone(agent, "shop");
    assert_eq!(probe.runs("shop"), [true, true]);
}

#[test]
fn a_name_that_comes_and_goes_never_has_two_crews_and_leaves_none() {
    let server = Server::start();
    server.lead();
    let names: Vec<_> = (0..200).map(|number| format!("e{number}")).collect();
    names.iter().for_each(|name| server.create(name));
    for before in 0..10 {
        server.create("again");
        wait_until("a new crew", || server.probe.runs("again").len() > before);
        // Nomad's way takes the record at once, so the next one comes while the old crew is still stopping.
        server.agent.delete("/v1/namespace/again");
    }
    names.iter().for_each(|name| drop(server.agent.delete(&format!("/v1/environment/{name}"))));
    for name in names.iter().map(String::as_str).chain(["again"]) {
        wait_until_gone(&server.agent, name);
        wait_until("its workers end", || {
            server.control.workers(&name.into()).is_empty() && !server.probe.runs(name).contains(&false)
        });
    }
    assert_eq!(server.probe.runs("again").len(), 10);
    assert!(!server.probe.0.lock().unwrap().values().flatten().any(|run| run.overlapped));
}
