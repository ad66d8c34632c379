//! An environment's limit on state: what counts, what is refused, and what always works.

use std::sync::Arc;

use serde_json::json;
use tarpan_model::{
    alloc::{AllocRecord, Allocation, ClientStatus, Observed},
    custom::ResourceKind,
    eval::Evaluation,
    id::{AllocId, EvalId, JobKey, LockId},
    job::{Dependency, Job, JobType, Parameterized, Periodic, Service, Task},
    job_record::Submission,
    keyring::Sealed,
    scheduling::SchedulerConfig,
    service::ServiceInstance,
    task_state::{TaskEvent, TaskState},
    time::Nanos,
};
use tarpan_state::{Change, Command, DEFAULT_STATE_LIMIT, Refusal, ScratchState, Snapshot, command::*, weight};

use crate::{cluster, job, key};

const KB: usize = 1 << 10;

fn large(id: &str, bytes: usize) -> Job {
    let entries = (0..bytes).step_by(100 * KB).map(|at| (format!("a{at}"), "x".repeat((bytes - at).min(100 * KB))));
    Job { meta: entries.collect(), ..job(id, 2) }
}

fn variable(namespace: &str, path: &str, bytes: usize) -> PutVariable {
    let target = VariableTarget { namespace: namespace.into(), path: path.into(), ..Default::default() };
    PutVariable { target, items: Sealed { data: vec![0; bytes].into(), ..Sealed::default() } }
}

fn resource(namespace: &str, name: &str, bytes: usize) -> PutResource {
    let target = ResourceTarget { namespace: namespace.into(), kind: "Site".into(), name: name.into(), cas: None };
    PutResource { target, object: [("spec".to_owned(), json!("x".repeat(bytes)))].into_iter().collect() }
}

fn kinds(namespace: &str) -> PutResourceKinds {
    PutResourceKinds {
        namespace: namespace.into(),
        kinds: vec![ResourceKind { kind: "Site".into(), ..Default::default() }],
    }
}

fn limit(cluster: &mut ScratchState, mb: u64) {
    cluster.run(PutEnvironment { max_state_mb: Some(mb), ..PutEnvironment::named("default") }).unwrap();
}

#[track_caller]
fn is_full<C: Command>(cluster: &mut ScratchState, command: C) {
    let refusal = cluster.run(command).err();
    assert!(matches!(refusal, Some(Refusal::Full { .. })), "{refusal:?}");
}

fn stop(id: &str, purge: bool) -> StopJob {
    StopJob { key: key(id), purge, ..StopJob::default() }
}

#[test]
fn the_totals_are_those_of_a_recount_after_any_commands_a_replay_and_a_restore() {
    for seed in 0..20 {
        let (mut cluster, mut rng) = (cluster(), fastrand::Rng::with_seed(seed));
        for _ in 0..150 {
            let (namespace, id, size) =
                (["default", "team"][rng.usize(..2)], ["a", "b", "c"][rng.usize(..3)], rng.usize(..5000));
            let key = JobKey::new(namespace, id);
            let parameterized_job = (id == "c").then(Parameterized::default);
            let job = Job { namespace: namespace.into(), parameterized_job, ..large(id, size) };
            let _ = match rng.u8(..14) {
                0 => cluster.run(PutEnvironment::named(namespace)).and_then(|_| cluster.run(kinds(namespace))),
                1..=3 => cluster.run(RegisterJob::new(job)).map(drop),
                4 => cluster.run(StopJob { key, purge: rng.bool(), ..StopJob::default() }).map(drop),
                5 => cluster.run(DispatchJob { key, ..DispatchJob::default() }).map(drop),
                6 => cluster
                    .run(TagVersion { key, version: None, name: size.to_string(), description: id.into() })
                    .map(drop),
                7 => cluster.run(variable(namespace, id, size)).map(drop),
                8 => cluster.run(DeleteVariable(variable(namespace, id, 0).target)),
                9 => cluster.run(resource(namespace, id, size)).map(drop),
                10 => cluster.run(DeleteResource(resource(namespace, id, 0).target)),
                11 => cluster.run(CollectJobs { from: JobKey::default(), retention: Retention::NONE }).map(drop),
                12 => cluster
                    .run(AdvanceTeardown(namespace.into()))
                    .and_then(|()| cluster.run(RemoveEnvironment(namespace.into()))),
                _ if size < 1000 => cluster.run(DestroyEnvironment { name: namespace.into(), force: true }).map(drop),
                _ => cluster
                    .run(ScaleJob { key, group: "app".into(), message: "x".repeat(size), ..ScaleJob::default() })
                    .map(drop),
            };
            check_totals(&cluster.view);
        }
        let mut replayed = Snapshot::default();
        cluster.log.iter().for_each(|entry| drop(replayed.replay(entry.clone()).unwrap()));
        check_totals(&replayed);
        check_totals(&restored(&cluster.view, &replayed, cluster.now, &mut rng).unwrap());
    }
}

fn check_totals(view: &Snapshot) {
    for name in ["default", "team"] {
        let own = view.rows().filter(|row| row.environment().is_some_and(|own| *own == name));
        let current = view.jobs(&name.into(), "").filter_map(|(_, entry)| entry.current().cloned()).collect::<Vec<_>>();
        let twice = current.into_iter().filter(|it| it.tag.is_some() && !it.job.stop).map(Change::PutJobVersion);
        assert_eq!(view.state_size(name).bytes, own.chain(twice).map(|row| row.weight()).sum::<u64>());
    }
}

#[test]
fn nothing_that_a_user_can_write_grows_a_full_environment() {
    let mut cluster = cluster();
    let periodic = Some(Periodic { enabled: true, ..Periodic::default() });
    let tick = cluster.run(RegisterJob::new(Job { kind: JobType::Batch, periodic, ..job("tick", 1) })).unwrap().job;
    cluster.run(RegisterJob::new(Job { parameterized_job: Some(Parameterized::default()), ..job("each", 1) })).unwrap();
    for size in [500 * KB, 600 * KB] {
        cluster.run(RegisterJob::new(large("web", size))).unwrap();
    }
    cluster.run(kinds("default")).unwrap();
    limit(&mut cluster, 1);

    let said = cluster.run(variable("default", "a", 1)).unwrap_err().to_string();
    assert!(said.contains("store 1.1 MiB of state, and its limit is 1.0 MiB; purge jobs"), "{said}");
    is_full(&mut cluster, RegisterJob::new(job("new", 1)));
    is_full(&mut cluster, Scoped { environment: "default".into(), command: RegisterJob::new(job("new", 1)) });
    is_full(&mut cluster, RevertJob { key: key("web"), version: 0, ..RevertJob::default() });
    is_full(&mut cluster, TagVersion { key: key("web"), version: None, name: "a".into(), description: "x".repeat(99) });
    is_full(&mut cluster, ScaleJob { key: key("web"), group: "app".into(), ..ScaleJob::default() });
    is_full(&mut cluster, DispatchJob { key: key("each"), ..DispatchJob::default() });
    is_full(&mut cluster, ForceLaunch(key("tick")));
    is_full(&mut cluster, resource("default", "a", 1));
    is_full(&mut cluster, CommitHook(vec![HookWrite::PutResource(resource("default", "a", 1))]));
    is_full(&mut cluster, PutBundle { namespace: "default".into(), files: Default::default(), config_index: 0 });
    let jobs = vec![(job("new", 1), String::new())];
    is_full(&mut cluster, Install { namespace: "default".into(), module: "m".into(), jobs });
    cluster.now = cluster.now + Nanos::minutes(1);
    let launch = LaunchOnSchedule { key: key("tick"), revision: tick.job_modify_index, time: cluster.now };
    assert!(cluster.run(launch).unwrap().is_none());

    let bytes = cluster.view.state_size("default").bytes;
    for _ in 0..100 {
        cluster.run(EvaluateJob { key: key("web"), force_reschedule: false }).unwrap();
    }
    assert_eq!(cluster.view.state_size("default").bytes, bytes);
    cluster.run(PutEnvironment::named("team")).unwrap();
    cluster.run(variable("team", "a", 1)).unwrap();
}

#[test]
fn a_full_environment_can_still_stop_lock_shrink_and_make_room() {
    let mut cluster = cluster();
    cluster.run(RegisterJob::new(large("web", 1000 * KB))).unwrap();
    cluster.run(RegisterJob::new(job("small", 2))).unwrap();
    cluster.run(variable("default", "a", 60 * KB)).unwrap();
    limit(&mut cluster, 1);
    assert_eq!(cluster.view.nearly_full_environments().count(), 1);

    let scale = |count| ScaleJob { key: key("small"), group: "app".into(), count: Some(count), ..ScaleJob::default() };
    is_full(&mut cluster, scale(3));
    cluster.run(scale(1)).unwrap();
    let PutVariable { mut target, items } = variable("default", "a", 59 * KB);
    cluster.run(PutVariable { target: target.clone(), items: items.clone() }).unwrap();
    let (id, ttl) = (LockId::from_u128(1), Nanos::minutes(1));
    cluster.run(AcquireLock { target: target.clone(), items, keep_items: true, id, ttl, delay: ttl }).unwrap();
    target.lock = Some(id);
    cluster.run(RenewLock(target.clone())).unwrap();
    cluster.run(ReleaseLock(target)).unwrap();

    // Its copy of the job would go past the reserve, so it takes the place of the history.
    cluster.run(stop("web", false)).unwrap();
    assert!(cluster.view.job(&key("web")).unwrap().stop && !cluster.view.state_size("default").is_past_reserve());
    cluster.run(stop("web", true)).unwrap();
    cluster.run(RegisterJob::new(large("next", 500 * KB))).unwrap();
    assert_eq!(cluster.view.nearly_full_environments().count(), 0);
}

#[test]
fn stopping_tagged_jobs_takes_no_room_that_tagging_them_has_not() {
    let mut cluster = cluster();
    limit(&mut cluster, 4);
    let tag = |id: &str| TagVersion { key: key(id), version: None, name: "good".into(), description: String::new() };
    let ids: Vec<_> = (0..30).map(|at| format!("job-{at}")).collect();
    let stored: Vec<_> = (ids.iter())
        .take_while(|id| cluster.run(RegisterJob::new(large(id, 300 * KB))).and_then(|_| cluster.run(tag(id))).is_ok())
        .collect();
    assert_eq!(stored.len(), 6);
    for id in stored {
        cluster.run(stop(id, false)).unwrap();
        assert!(cluster.view.job_entry(&key(id)).unwrap().version(0).unwrap().tag.is_some());
    }
    assert!(!cluster.view.state_size("default").is_full());
    check_totals(&cluster.view);
}

#[test]
fn the_leaders_limit_holds_for_each_environment_that_has_none_of_its_own() {
    let mut cluster = cluster();
    cluster.run(RegisterJob::new(large("web", 1000 * KB))).unwrap();
    cluster.run(Bootstrap { scheduler: SchedulerConfig { state_limit: 1000, ..Default::default() } }).unwrap();
    cluster.run(SetSchedulerConfig { config: SchedulerConfig::default(), cas: None }).unwrap();
    assert_eq!(cluster.view.nearly_full_environments().count(), 1);
    is_full(&mut cluster, variable("default", "a", 1));
    limit(&mut cluster, 2);
    cluster.run(variable("default", "a", 1)).unwrap();
}

#[test]
fn the_default_admits_200_000_jobs_and_a_million_allocations_together() {
    let mut web = large("shop-frontend", 20);
    web.task_groups[0].services = vec![Service { tags: vec!["public".into(); 2], ..Service::default() }];
    let config = json!({"image": "registry.example/shop/frontend:1.2.3", "args": ["-port", "80"], "ports": ["http"]});
    let env = (0..5).map(|at| (format!("SETTING_{at}"), "a value of this length".into())).collect();
    let (config, templates) = (config.as_object().unwrap().clone(), vec![Default::default()]);
    web.task_groups[0].tasks = vec![Task { config, env, templates, ..Task::default() }];
    let mut cluster = cluster();
    let submission = Some(Submission { source: "x".repeat(2 * KB), ..Submission::default() });
    let job = cluster.run(RegisterJob { submission, ..RegisterJob::new(web) }).unwrap().job;

    let event = TaskEvent { message: "Task received by client".into(), ..TaskEvent::default() };
    let tasks = vec![TaskState { events: vec![event; 4], ..TaskState::default() }];
    let instance = ServiceInstance { id: "x".repeat(80), checks: vec![Default::default()], ..Default::default() };
    let observed = Observed { status: ClientStatus::Running, tasks, services: vec![instance], ..Observed::default() };
    let record = AllocRecord { group: "app".into(), observed, metrics: Some(Arc::default()), ..AllocRecord::default() };
    let (job, alloc) = (cluster.view.state_size("default").bytes, weight::of_alloc(&Allocation { job, record }));
    println!("a job weighs {job}, and an allocation {alloc}");
    assert!(200_000 * job + 1_000_000 * alloc < DEFAULT_STATE_LIMIT / 8 * 7, "{job} and {alloc}");
}

#[test]
fn json_counts_by_its_memory_and_not_by_its_text() {
    let weight = tarpan_model::weight::of(&json!(vec![0; 1000]));
    assert!((1000..1100).contains(&(weight / size_of::<serde_json::Value>() as u64)), "{weight}");
}

/// A job of `team` that has ended, with so many evaluations.
fn with_evaluations(count: u128) -> ScratchState {
    let mut cluster = cluster();
    cluster.run(PutEnvironment::named("team")).unwrap();
    let job = Job { namespace: "team".into(), kind: JobType::Batch, ..job("old", 1) };
    let registered = cluster.run(RegisterJob::new(job)).unwrap();
    let ended = |id| Evaluation {
        status: tarpan_model::eval::EvalStatus::Complete,
        ..Evaluation::new(EvalId::from_u128(id), &registered.job, Default::default())
    };
    let evals = (0..count).map(|id| Change::PutEval(Arc::new(ended(id))));
    let mut alloc = Allocation::new(AllocId::MIN, registered.job.clone(), "app".into(), 0);
    alloc.observed.status = ClientStatus::Complete;
    let rows = evals.chain([Change::DeleteEval(registered.eval.unwrap()), Change::PutAlloc(Arc::new(alloc))]);
    cluster.view.load(cluster.view.index(), rows.collect()).unwrap();
    cluster
}

#[test]
fn no_command_deletes_all_of_a_large_job_at_once() {
    let mut cluster = with_evaluations(25_000);
    let mut deleting = cluster.clone();
    let mut next = Some(JobKey::default());
    while let Some(from) = next {
        next = cluster.run(CollectJobs { from, retention: Retention::NONE }).unwrap();
        assert!(cluster.view.job(&JobKey::new("team", "old")).is_none());
    }
    assert_eq!(cluster.view.state_size("team").bytes, 0);

    deleting.run(DeleteEnvironment("team".into())).unwrap();
    assert!(deleting.view.evals().len() > 0 && !deleting.view.is_active("team"));
    assert!(cluster.log.iter().all(|entry| entry.changes.len() < 10_010));
}

#[test]
fn a_job_is_depended_on_for_as_long_as_a_running_version_names_it() {
    let mut cluster = cluster();
    let after = |id, on: &str| Job { depends_on: vec![Dependency { job: on.into() }], ..job(id, 1) };
    for job in [after("a", "db"), after("b", "db"), after("a", "cache")] {
        cluster.run(RegisterJob::new(job)).unwrap();
    }
    assert!(cluster.view.is_depended_on(&key("db")));
    cluster.run(stop("b", false)).unwrap();
    assert_eq!(["db", "cache"].map(|id| cluster.view.is_depended_on(&key(id))), [false, true]);
}

#[test]
fn an_environment_has_only_so_many_jobs_that_each_new_node_concerns() {
    let mut cluster = cluster();
    let system = |at: u32| RegisterJob::new(Job { kind: JobType::System, ..job(&at.to_string(), 1) });
    (0..2000).chain([7]).for_each(|at| drop(cluster.run(system(at)).unwrap()));
    assert!(cluster.run(system(2000)).unwrap_err().to_string().contains("2000 system"));
    cluster.run(stop("7", false)).unwrap();
    cluster.run(system(2000)).unwrap();
}
