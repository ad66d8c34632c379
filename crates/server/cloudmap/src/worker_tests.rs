//! The sync workers under a real leader, against the strict fake of Cloud Map, on a paused clock.

use std::sync::Arc;
use std::time::Duration;

use tarpan_control::{Control, ControlSettings, ExtraWorkers};
use tarpan_discovery::registry::backend::Backend;
use tarpan_discovery::registry::{CloudMapSettings, Registries, RegistrySettings, Target};
use tarpan_kit::CancellationToken;
use tarpan_model::alloc::{AllocReport, ClientStatus, Observed};
use tarpan_model::cluster::{Format, Membership, Position};
use tarpan_model::id::Namespace;
use tarpan_model::job::{Job, TaskGroup};
use tarpan_model::node::NodeInfo;
use tarpan_model::resources::Amount;
use tarpan_model::service::{CheckResult, CheckStatus, ServiceInstance};
use tarpan_state::command::{DestroyEnvironment, JoinNode, PutEnvironment, RegisterJob, RegisterNode, ReportAllocs};
use tarpan_store::Store;
use tarpan_wire::registry as wire;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::CloudMap;
use super::fake::{Fake, NAMESPACE};

const RESYNC: Duration = Duration::from_secs(300);

struct Cluster {
    store: Store,
    control: Control,
    registries: Registries,
    term: Option<(CancellationToken, JoinHandle<()>)>,
}

impl Cluster {
    async fn new() -> Self {
        let (store, writer) = Store::in_memory();
        tokio::spawn(writer.run(CancellationToken::new()));
        let control = Control::start(store.clone(), ControlSettings::default()).await.unwrap();
        let total = Amount { cpu: 4000, memory_mb: 4000, disk_mb: 100_000 };
        let info =
            Arc::new(NodeInfo { datacenter: "dc1".into(), pool: "default".into(), total, ..NodeInfo::default() });
        store.submit(RegisterNode { info, secret_digest: Default::default() }).await.unwrap();
        store.submit(PutEnvironment::named("staging")).await.unwrap();
        Self { store, control, registries: Registries::default(), term: None }
    }

    async fn stop(&mut self) {
        if let Some((cancel, leader)) = self.term.take() {
            cancel.cancel();
            leader.await.unwrap();
        }
    }

    /// Starts a server that remembers nothing but the state.
    async fn restart(&mut self, fakes: &[&Arc<Fake>], environments: &str) {
        self.stop().await;
        let registry = |(number, fake): (usize, &&Arc<Fake>)| {
            let (target, environments) = (Target::CloudMap(CloudMapSettings::default()), vec![environments.into()]);
            let settings =
                RegistrySettings { name: format!("aws{number}"), target, environments, agents: false, resync: RESYNC };
            let backend: Arc<dyn Backend> = Arc::new(CloudMap::new(Arc::<Fake>::clone(fake), NAMESPACE, RESYNC));
            (settings, backend)
        };
        self.lead(Registries::new(fakes.iter().enumerate().map(registry)));
    }

    fn lead(&mut self, registries: Registries) {
        self.registries = registries;
        let (control, workers, cancel) = (self.control.clone(), self.registries.workers(), CancellationToken::new());
        let (ended, extra) = (cancel.clone(), ExtraWorkers { per_environment: workers, ..ExtraWorkers::default() });
        self.term = Some((cancel, tokio::spawn(async move { control.run_with(extra, ended).await.unwrap() })));
    }

    /// Makes the one allocation of `environment/job` report these services, each `service port` with a `!` after a
    /// failing one.
    async fn offer(&self, job: &str, services: &[impl AsRef<str>]) {
        let (namespace, id) = job.split_once('/').unwrap();
        let job = Job {
            namespace: namespace.into(),
            id: id.into(),
            datacenters: vec!["*".into()],
            node_pool: "default".into(),
            task_groups: vec![TaskGroup { name: "app".into(), count: 1, ..TaskGroup::default() }],
            ..Job::default()
        };
        let key = job.key();
        let alloc = || self.store.snapshot().allocs().find(|it| it.job_key == key).cloned();
        if alloc().is_none() {
            self.store.submit(RegisterJob::new(job)).await.unwrap();
            within(5, "a placement", || alloc().is_some()).await;
        }
        let alloc = alloc().unwrap();
        let instance = |text: &str| {
            let (name, port) = text.trim_end_matches('!').split_once(' ').unwrap();
            let status = if text.ends_with('!') { CheckStatus::Critical } else { CheckStatus::Passing };
            ServiceInstance {
                id: format!("{}-{name}-{port}", alloc.id),
                name: name.into(),
                address: "10.0.0.1".into(),
                port: port.parse().unwrap(),
                checks: vec![CheckResult { status, ..CheckResult::default() }],
                ..ServiceInstance::default()
            }
        };
        let services = services.iter().map(|text| instance(text.as_ref())).collect();
        let observed = Observed { status: ClientStatus::Running, services, ..Observed::default() };
        let reports = vec![AllocReport { id: alloc.id, observed, health: None, deployment_id: None }];
        self.store.submit(ReportAllocs { node: alloc.node_id, reports }).await.unwrap();
    }

    fn status(&self) -> Vec<wire::Registry> {
        self.registries.status(&|_| true)
    }

    async fn settle(&self, fake: &Fake, seconds: u64, expected: &[impl AsRef<str>]) {
        let is_equal = || fake.state().contents().iter().map(String::as_str).eq(expected.iter().map(AsRef::as_ref));
        within(seconds, "agreement", || fake.state().is_idle() && self.status()[0].in_sync && is_equal()).await;
    }

    fn is_held(&self, environment: &str) -> bool {
        !self.store.snapshot().environment(environment).unwrap().holds.is_empty()
    }
}

async fn within(seconds: u64, what: &str, mut holds: impl FnMut() -> bool) {
    for _ in 0..100 {
        sleep(Duration::from_millis(seconds * 10)).await;
        if holds() {
            return;
        }
    }
    panic!("no {what} within {seconds} s");
}

const NOTHING: &[&str] = &[];

#[tokio::test(start_paused = true)]
async fn a_server_that_was_rolled_back_leaves_the_registry_alone() {
    let (mut cluster, fake) = (Cluster::new().await, Fake::new(|_| {}));
    cluster.restart(&[&fake], "*").await;
    cluster.offer("default/web", &["web 1"]).await;
    cluster.settle(&fake, 30, &["web 1"]).await;

    let view = cluster.store.snapshot();
    let info = Arc::new(NodeInfo { format: Format::CURRENT, ..NodeInfo::clone(&view.nodes().next().unwrap().info) });
    let dial = |index| JoinNode {
        registration: RegisterNode { info: info.clone(), secret_digest: Default::default() },
        membership: Membership::Saw(Position { index, ..view.position().unwrap() }),
        accepted: false,
    };
    assert!(cluster.store.submit(dial(1 << 40)).await.unwrap().output.is_err());
    // What the old state remembers is not what the registry has.
    cluster.offer("default/web", &["web 2"]).await;
    cluster.restart(&[&fake], "*").await;
    sleep(RESYNC * 2).await;
    assert_eq!(fake.state().contents(), ["web 1"]);

    assert!(cluster.store.submit(dial(view.index())).await.unwrap().output.is_ok());
    cluster.settle(&fake, 60, &["web 2"]).await;
}

#[tokio::test(start_paused = true)]
async fn under_seeded_faults_600_services_converge() {
    fastrand::seed(6);
    let (mut cluster, mut rng) = (Cluster::new().await, fastrand::Rng::with_seed(6));
    let fake = Fake::new(|state| (state.faults, state.invisible_for) = (Some(rng.fork()), Duration::from_secs(5)));
    cluster.restart(&[&fake], "*").await;
    let mut all = Vec::new();
    // Each round comes while the one before is still being written, and the server is replaced in the middle.
    for round in 0..3 {
        all.clear();
        for job in 0..6 {
            let failing = |rng: &mut fastrand::Rng| if round == 1 && rng.bool() { "!" } else { "" };
            let services = (0..100).map(|n| format!("s{job}-{n} {}{}", 1 + rng.u8(..4) / 3, failing(&mut rng)));
            let services: Vec<_> = services.collect();
            cluster.offer(&format!("{}/job{job}", ["default", "staging"][job % 2]), &services).await;
            all.extend(services);
        }
        sleep(Duration::from_secs(60)).await;
        if round == 1 {
            cluster.restart(&[&fake], "*").await;
        }
    }
    all.sort();
    sleep(RESYNC).await;
    cluster.settle(&fake, 1800, &all).await;
    assert_eq!((cluster.status()[0].services.len(), fake.state().services.len()), (600, 600));
    assert!(fake.state().duplicates > 0 && cluster.status()[0].services.iter().any(|it| !it.last_error.is_empty()));

    fake.state().calls.clear();
    sleep(RESYNC + Duration::from_secs(120)).await;
    let state = fake.state();
    assert!(state.count("ListInstances") >= 600);
    assert_eq!(state.writes(), NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_registry_that_is_down_delays_no_other_and_gets_only_the_newest_state() {
    let (mut cluster, up, down) =
        (Cluster::new().await, Fake::new(|_| {}), Fake::new(|state| state.refused = Some("")));
    cluster.restart(&[&up, &down], "default").await;
    cluster.offer("staging/other", &["unserved 1"]).await;
    cluster.offer("default/web", &["web 1"]).await;
    sleep(Duration::from_secs(1)).await;
    cluster.offer("default/web", &["web 2"]).await;
    cluster.settle(&up, 30, &["web 2"]).await;
    let [good, bad] = <[_; 2]>::try_from(cluster.status()).unwrap();
    assert_eq!(good.services[0].last_error, "", "being superseded is no error");
    assert_eq!((bad.in_sync, bad.services[0].in_sync, bad.last_resync), (false, false, None));
    assert_eq!(
        [&bad.error, &bad.services[0].last_error],
        ["cannot read the namespace in Cloud Map: AccessDeniedException"; 2]
    );

    down.state().refused = None;
    within(60, "recovery", || cluster.status()[1].in_sync).await;
    let state = down.state();
    assert_eq!((state.contents(), state.count("Register")), (vec!["web 2".to_owned()], 1));
    assert!(!cluster.is_held("staging"));
}

#[tokio::test(start_paused = true)]
async fn a_restart_writes_nothing_but_removes_what_lost_its_owner_meanwhile() {
    let (mut cluster, fake) = (Cluster::new().await, Fake::new(|_| {}));
    cluster.restart(&[&fake], "*").await;
    for (job, service) in [("default/kept", "web 1"), ("default/stops", "web 2"), ("staging/web", "web 3")] {
        cluster.offer(job, &[service]).await;
    }
    cluster.settle(&fake, 30, &["web 1", "web 2", "web 3"]).await;
    fake.state().calls.clear();
    cluster.restart(&[&fake], "*").await;
    cluster.settle(&fake, 30, &["web 1", "web 2", "web 3"]).await;
    assert_eq!(fake.state().writes(), NOTHING);

    cluster.stop().await;
    cluster.offer("default/stops", NOTHING).await;
    let ours = cluster.store.snapshot().cluster_id().unwrap().to_string();
    for (owner, port) in [(ours.as_str(), "4"), ("theirs", "5")] {
        let markers = [("tarpan-cluster", owner), ("tarpan-environment", "gone"), ("AWS_INSTANCE_PORT", port)];
        fake.state().insert_instance("old", port, &markers);
    }
    cluster.restart(&[&fake], "default").await;
    cluster.settle(&fake, 60, &["old 5", "web 1"]).await;
    within(30, "release of the environment that is no longer served", || !cluster.is_held("staging")).await;
}

#[tokio::test(start_paused = true)]
async fn a_server_that_leads_again_relies_on_nothing_that_it_read_in_its_last_term() {
    let (mut cluster, fake) = (Cluster::new().await, Fake::new(|_| {}));
    cluster.restart(&[&fake], "*").await;
    cluster.offer("default/web", &["web 1"]).await;
    cluster.settle(&fake, 30, &["web 1"]).await;
    let first = cluster.registries.clone();
    cluster.restart(&[&fake], "*").await;
    cluster.offer("default/web", &["web 2"]).await;
    cluster.settle(&fake, 30, &["web 2"]).await;
    // Until the first server's own writes are no longer recent.
    sleep(Duration::from_secs(90)).await;
    cluster.stop().await;
    fake.state().calls.clear();
    cluster.lead(first);
    assert!(!cluster.status()[0].in_sync, "it has not looked yet");
    cluster.settle(&fake, 30, &["web 2"]).await;
    assert_eq!(fake.state().writes(), NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_state_that_is_not_loaded_removes_nothing() {
    let (mut cluster, fake) = (Cluster::new().await, Fake::new(|_| {}));
    cluster.restart(&[&fake], "*").await;
    cluster.offer("default/web", &["web 1"]).await;
    cluster.settle(&fake, 30, &["web 1"]).await;
    cluster.stop().await;
    for worker in cluster.registries.workers() {
        let scope = Arc::new(tarpan_control::ScopedStore::open(Store::in_memory().0, "default".into()));
        assert!(worker.run(scope, CancellationToken::new()).await.unwrap_err().to_string().contains("not loaded"));
    }
    assert_eq!(fake.state().count("Deregister"), 0);
}

#[tokio::test(start_paused = true)]
async fn an_environments_jobs_are_stopped_only_once_its_entries_are_gone_even_across_a_restart() {
    let (mut cluster, fake) = (Cluster::new().await, Fake::new(|_| {}));
    cluster.restart(&[&fake], "*").await;
    cluster.offer("staging/web", &["web 1"]).await;
    cluster.settle(&fake, 30, &["web 1"]).await;
    cluster.stop().await;
    cluster.store.submit(DestroyEnvironment { name: "staging".into(), force: false }).await.unwrap();
    fake.state().refused = Some("");
    cluster.restart(&[&fake], "*").await;
    let is_running = || cluster.store.snapshot().allocs().any(|alloc| alloc.is_live());
    sleep(Duration::from_secs(100)).await;
    assert!(is_running() && cluster.is_held("staging"));

    fake.state().refused = None;
    within(100, "stop", || !is_running()).await;
    assert_eq!(fake.state().contents(), NOTHING);
    assert!(!cluster.is_held("staging"));
}

#[tokio::test(start_paused = true)]
async fn with_access_control_a_node_is_fed_only_the_environments_that_it_works_for() {
    let mut cluster = Cluster::new().await;
    cluster.restart(&[], "*").await;
    let node = cluster.store.snapshot().nodes().next().unwrap().id();
    let [mut open, mut guarded] = [false, true].map(|guarded| tarpan_control::DirectoryFeed::new(guarded, Some(node)));
    let news = |feed: &mut tarpan_control::DirectoryFeed| {
        let environments = feed.next_update(&cluster.store.snapshot()).unwrap_or_default().environments.into_iter();
        let line = |(name, changes): (Namespace, Option<tarpan_link::ServiceChanges>)| {
            let counts = changes.into_iter().flatten().map(|(name, healthy)| (name, healthy.map(|all| all.len())));
            format!("{name} {:?}", counts.collect::<Vec<_>>())
        };
        environments.map(line).collect::<Vec<_>>().join(", ")
    };
    cluster.offer("staging/web", &["db 1", "web 1", "web 2!"]).await;
    assert_eq!(news(&mut open), r#"default [], staging [("db", Some(1)), ("web", Some(1))]"#);
    assert_eq!(news(&mut guarded), r#"staging [("db", Some(1)), ("web", Some(1))]"#);
    assert_eq!(news(&mut guarded), "");
    cluster.offer("staging/web", &["web 1!"]).await;
    assert_eq!(news(&mut guarded), r#"staging [("db", None), ("web", Some(0))]"#);
}
