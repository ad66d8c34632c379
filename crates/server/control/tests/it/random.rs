//! Scenarios made up from a seed: jobs of every type are changed while nodes fail, drain and return, and steps race.
//!
//! `scripts/simulate` runs as many as wanted.

use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use fastrand::Rng;
use parking_lot::Mutex;
use tarpan_model::{
    alloc::{ClientStatus, DesiredStatus},
    deployment::DeploymentStatus,
    environment::Life,
    eval::EvalStatus,
    job::JobType,
    time::Nanos,
};
use tarpan_state::Change;

use crate::{
    invariants,
    script::Scenario,
    sketch,
    transcript::{alloc_name, job_name},
};

const USUAL_SEEDS: u64 = 40;
const MOST_FAILURES: usize = 20;
const ORDERS: usize = 60;
const NODES: [&str; 5] = ["a", "b", "c", "d", "e"];
const SKEWS: [&str; 8] = ["0s", "0s", "0s", "30s", "-30s", "2h", "-2h", "8760h"];
const JOBS: [(&str, JobType); 6] = [
    ("web", JobType::Service),
    ("api", JobType::Service),
    ("prod:web", JobType::Service),
    ("crunch", JobType::Batch),
    ("logs", JobType::System),
    ("patch", JobType::SysBatch),
];

#[test]
fn no_scenario_breaks_an_invariant_and_all_end_at_rest() {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().expect(name));
    let (first, wanted) = (setting("TARPAN_SIM_FIRST").unwrap_or(0), setting("TARPAN_SIM_SEEDS"));
    let count = wanted.unwrap_or(USUAL_SEEDS);
    let (next, commits, failed) = (AtomicU64::new(0), AtomicU64::new(0), Mutex::new(Vec::new()));
    let tell_stories = || {
        while let number = next.fetch_add(1, Relaxed)
            && number < count
            && failed.lock().len() < MOST_FAILURES
        {
            let (seed, mut scenario) = (first + number, RandomScenario::new(first + number));
            let passed = catch_unwind(AssertUnwindSafe(|| scenario.run())).is_ok();
            commits.fetch_add(scenario.scenario.world.view.index(), Relaxed);
            if count == 1 {
                println!("{}", scenario.scenario.world.transcript.text);
            }
            if !passed {
                println!("seed {seed} failed; `scripts/simulate 1 {seed}` prints its scenario");
                failed.lock().push(seed);
            } else if number % 500 == 499 {
                println!("{} seeds", number + 1);
            }
        }
    };
    // Among the other tests it keeps to one core.
    let threads = wanted.and_then(|_| std::thread::available_parallelism().ok()).map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(tell_stories))));
    assert!(failed.lock().is_empty(), "these seeds failed: {:?}", failed.lock());
    println!("{count} seeds passed, with {} commits", commits.into_inner());
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let [first, second] = [7, 7].map(|seed| {
        let mut scenario = RandomScenario::new(seed);
        scenario.run();
        scenario.scenario.world.transcript.text
    });
    assert_eq!(first, second);
}

struct RandomScenario {
    scenario: Scenario,
    rng: Rng,
    /// A few of [`JOBS`], so that much happens to each.
    jobs: Vec<(&'static str, JobType)>,
    images: u32,
}

impl RandomScenario {
    fn new(seed: u64) -> Self {
        let (mut scenario, mut rng) = (Scenario::new(seed), Rng::with_seed(seed));
        scenario.world.chance = Some(rng.fork());
        scenario.world.servers = if rng.bool() { 3 } else { 0 };
        let count = rng.usize(1..=4);
        let jobs = rng.choose_multiple(JOBS, count);
        Self { scenario, rng, jobs, images: 0 }
    }

    fn run(&mut self) {
        for name in NODES {
            let order = self.node_order(name);
            self.give(&order);
        }
        for (job, kind) in self.jobs.clone() {
            let order = self.first_run(job, kind);
            self.give(&order);
        }
        if self.rng.bool() {
            self.give("run tick type=batch takes=10s mem=10 cron=*/10_*_*_*_*");
        }
        self.give("wait 15s");
        for _ in 0..ORDERS {
            let order = self.any_order();
            self.give(&order);
            self.pass_some_time();
        }
        self.end_the_faults();
        self.check_at_rest();
        self.mend_the_jobs();
        self.check_at_rest();
        self.check_complete();
    }

    fn give(&mut self, order: &str) {
        let world = &mut self.scenario.world;
        world.transcript.say(world.now, &format!("> {order}"));
        self.scenario.give(order);
        let world = &mut self.scenario.world;
        world.log.clear();
        invariants::check_replay(&world.follower, &world.view);
        world.deadline_checker.check_due(&world.view, world.leaders_time(), world.now);
        invariants::check_schedules(&world.view, world.leaders_time());
    }

    /// Often the next order finds the last one half carried out.
    fn pass_some_time(&mut self) {
        let world = &mut self.scenario.world;
        match self.rng.u8(..10) {
            0..3 => {}
            3..8 => world.advance(Nanos::seconds(self.rng.i64(0..20))),
            _ => world.advance(Nanos::seconds(self.rng.i64(20..400))),
        }
        if self.rng.bool() {
            world.tick(world.now + Nanos::seconds(15));
        }
        for _ in 0..self.rng.u8(..12) {
            world.step();
        }
    }

    fn one_of(&mut self, options: &[&'static str]) -> &'static str {
        options[self.rng.usize(..options.len())]
    }

    /// A node's size never changes, since shrinking would overcommit it through no fault of the scheduler.
    fn node_order(&mut self, name: &str) -> String {
        let memory = 1000 + 500 * (name.as_bytes()[0] % 3) as u32;
        format!("nodes {name} mem={memory} dynamic_ports=4 rack={}", self.one_of(&["r1", "r1", "r2", "r3"]))
    }

    /// Canaries and `disconnect` blocks are where the corners are, so many jobs have them from the start.
    fn first_run(&mut self, job: &str, kind: JobType) -> String {
        let count = if kind.is_per_node() { "" } else { self.one_of(&["count=2", "count=3", "count=4"]) };
        let canary = match kind {
            JobType::Service => self.one_of(&["", "canary=1", "canary=2 auto_promote auto_revert"]),
            JobType::System => self.one_of(&["", "canary=30", "canary=60 auto_promote auto_revert"]),
            JobType::Batch | JobType::SysBatch => self.one_of(&["", "takes=10m"]),
        };
        let disconnect =
            self.one_of(&["", "lost_after=3m", "lost_after=1h", "lost_after=1h reconcile=keep_replacement"]);
        format!("run {job} type={kind} {count} {canary} {disconnect} {}", self.one_of(&["", "", "", "port=admin:80"]))
    }

    fn any_order(&mut self) -> String {
        let (job, kind) = self.jobs[self.rng.usize(..self.jobs.len())];
        let node = self.one_of(&NODES);
        let alloc = format!("{job}[{}]", if kind.is_per_node() { 0 } else { self.rng.u8(..3) });
        let environment = sketch::key(job).namespace;
        match self.rng.u8(..148) {
            0..28 => format!("run {job} type={kind} {}", self.changes(kind)),
            28..32 => format!("scale {job} {}", self.rng.u8(..if kind.is_per_node() { 2 } else { 6 })),
            32..36 => format!("{} {job}", self.one_of(&["stop", "purge"])),
            36..38 => format!("revert {job} {}", self.rng.u8(..4)),
            38..50 => format!("{} {job}", self.one_of(&["promote", "promote", "pause", "resume", "fail", "force"])),
            50..60 => format!("{} {alloc}", self.one_of(&["crash", "crash", "crash", "move", "halt"])),
            60..80 => format!(
                "{} {node}",
                if self.scenario.world.agents[&sketch::node(node, "").id].connected { "cut" } else { "mend" }
            ),
            80..85 => format!("drain {node} {}", self.one_of(&["", "within=30s", "within=-1s"])),
            85..90 => format!("undrain {node}"),
            90..93 => format!("{} {node}", self.one_of(&["close", "open", "forget"])),
            93..95 => self.node_order(node),
            95..98 => {
                format!("quota {environment} {}", self.one_of(&["0 0", "900 0", "0 3", "2000 5", "0 0 400", "0 0 0"]))
            }
            98..103 => format!("{} {environment}", self.one_of(&["suspend", "wake", "wake"])),
            103..105 => format!("destroy prod {}", self.one_of(&["", "force"])),
            105..106 => format!("expire prod {}", self.one_of(&["20s", "5m"])),
            106..108 => format!("unplug {node}"),
            108..114 => format!("slow {node} {}", self.one_of(&["by=0s", "by=1s", "by=4s", "by=25s"])),
            114..117 => format!("failover {}", self.one_of(&SKEWS)),
            117..122 => format!("freeze {}", self.one_of(&["4s", "20s", "20s", "3m", "15m"])),
            122..127 => format!("step {}", self.one_of(&SKEWS)),
            127..129 => format!("skew {node} by={}", self.one_of(&SKEWS)),
            129..133 => "save".into(),
            133..137 => self.one_of(&["restore", "restore", "restore offline", "rollback"]).into(),
            137..139 => self.one_of(&["accept", "accept", "elsewhere 20s", "elsewhere 10m"]).into(),
            139..140 => format!("release {job}"),
            140..143 => format!("tidy {node}"),
            _ => self
                .one_of(&["collect", "collect", "sweep", "restart", "restart 20s", "set preemption", "set spread"])
                .into(),
        }
    }

    fn changes(&mut self, kind: JobType) -> String {
        let mut words = vec![self.one_of(&["group=app", "group=app", "group=app", "group=db"]).to_owned()];
        if self.rng.u8(..3) > 0 {
            self.images += 1;
            words.push(format!("image={}{}", self.one_of(&["good", "good", "good", "crash", "sick"]), self.images));
        }
        let mut options = vec![
            "mem=100",
            "mem=400",
            "mem=900",
            "priority=20",
            "priority=80",
            "sticky",
            "cores=1",
            "kill_timeout=9s",
            "lost_after=2m",
            "lost_after=1h",
            "lost_after=0s",
            "replace=false",
            "replace=true",
            "reconcile=keep_original",
            "reconcile=keep_replacement",
            "reconcile=longest_running",
            "stop_on_client_after=30s",
            "constraint=rack,=,r1",
            "constraint=distinct_hosts",
            "constraint=rack,distinct_property,2",
            "spread=rack",
            "affinity=50,rack,=,r2",
            "port=http",
        ];
        if !kind.is_batch() {
            options.extend([
                "max_parallel=0",
                "max_parallel=1",
                "max_parallel=2",
                "canary=0",
                "auto_revert",
                "auto_revert",
            ]);
            options.extend(["auto_promote", "auto_promote=false", "progress_deadline=0s", "progress_deadline=6m"]);
            options.extend(if kind.is_per_node() {
                ["canary=30"; 4]
            } else {
                ["canary=1", "canary=1", "canary=2", "canary=4"]
            });
        }
        if !kind.is_per_node() {
            options.extend([
                "attempts=0",
                "attempts=2",
                "count=0",
                "count=2",
                "count=3",
                "count=3",
                "count=4",
                "count=5",
            ]);
        }
        let count = self.rng.usize(..6);
        words.extend(self.rng.choose_multiple(options, count).into_iter().map(str::to_owned));
        words.join(" ")
    }

    /// The nodes come back or are written off, and the operator lets each deployment go as far as it can.
    fn end_the_faults(&mut self) {
        for name in NODES {
            let is_away = !self.scenario.world.agents[&sketch::node(name, "").id].connected;
            let verbs: &[_] = if is_away && self.rng.u8(..4) == 0 { &["unplug", "forget"] } else { &["mend"] };
            verbs.iter().for_each(|verb| self.give(&format!("{verb} {name}")));
            self.give(&format!("slow {name} by=0s"));
        }
        self.settle_the_recovery();
        self.give("purge tick");
        self.give("wake default");
        self.give("wake prod");
        self.give("expire prod 0s");
        self.let_deployments_finish();
    }

    /// The operator decides what is theirs to decide. Surplus allocations must go by themselves.
    fn settle_the_recovery(&mut self) {
        ["wait 5s", "accept", "wait 30s"].into_iter().for_each(|order| self.give(order));
        let held = self.scenario.world.view.recovering_jobs().filter(|entry| entry.hold().is_some());
        for job in held.map(|entry| job_name(&entry.job().unwrap().key())).collect::<Vec<_>>() {
            self.give(&format!("release {job}"));
        }
    }

    fn let_deployments_finish(&mut self) {
        for _ in 0..3 {
            self.give("wait 12m");
            let active = self.scenario.world.view.deployments().filter(|deployment| deployment.is_active());
            let verbs = active.map(|it| (if it.paused { "resume" } else { "promote" }, job_name(&it.job_key)));
            for (verb, job) in verbs.collect::<Vec<_>>() {
                self.give(&format!("{verb} {job}"));
            }
        }
        self.give("wait 12m");
    }

    /// Every job gets a version that works, and the cluster gets room for all of them.
    fn mend_the_jobs(&mut self) {
        for number in 0..12 {
            self.give(&format!("nodes spare{number} mem=20000 cpu=20000 rack=r1"));
        }
        self.give("quota default 0 0 0");
        self.give("quota prod 0 0 0");
        for (job, kind) in self.jobs.clone() {
            self.scenario.forget_words(job);
            let more = if kind == JobType::Service { "count=3 canary=1 max_parallel=2" } else { "" };
            self.give(&format!("run {job} type={kind} image=final mem=10 {more}"));
        }
        self.let_deployments_finish();
    }

    fn check_at_rest(&mut self) {
        let world = &self.scenario.world;
        let (view, mut names) = (world.view.clone(), BTreeSet::new());
        for alloc in view.allocs().filter(|alloc| !alloc.status().is_terminal()) {
            let (name, job) = (alloc_name(alloc), view.job(&alloc.job_key));
            // One whose replacement never gets healthy stays.
            if view.job_entry(&alloc.job_key).and_then(|it| it.record()).is_some_and(|it| it.is_surplus(alloc.id)) {
                continue;
            }
            assert!(alloc.is_live() && alloc.status() == ClientStatus::Running, "{name} is {}", alloc.status());
            assert!(job.is_some_and(|job| !job.stop && job.group(&alloc.group).is_some()), "{name} is not wanted");
            assert!(alloc.lineage().disconnected_at.is_none() && alloc.transition.migrate.is_none(), "{name} lingers");
            let node = alloc.job.kind.is_per_node().then_some(alloc.node_id);
            assert!(names.insert((&alloc.job_key, &alloc.group, alloc.index, node, alloc.canary)), "{name} runs twice");
        }
        assert!(view.environments().all(|environment| environment.life == Life::Alive), "a teardown does not end");
        assert!(
            view.allocs().all(|alloc| view.environment(&alloc.job_key.namespace).is_some()),
            "a teardown left records"
        );
        let running: BTreeSet<_> = world.agents.values().flat_map(|agent| agent.running(world.now)).collect();
        assert_eq!(running, view.allocs().filter(|alloc| alloc.is_live()).map(|alloc| alloc.id).collect());
        for eval in view.evals().filter(|eval| eval.status == EvalStatus::Pending) {
            assert!(eval.wait_until > Some(world.leaders_time()), "an evaluation of {} is left pending", eval.job_key);
        }

        // No wake-up was missed, and no garbage mattered: collecting it and looking at every job again changes nothing.
        self.scenario.give("collect");
        self.give("wait 0s");
        for (job, _) in self.jobs.clone() {
            self.scenario.give(&format!("evaluate {job}"));
        }
        self.scenario.world.settle();
        for change in self.scenario.world.log.iter().flat_map(|entry| &entry.changes) {
            match change {
                Change::PutAlloc(alloc) => panic!("{} had been overlooked", alloc_name(alloc)),
                Change::PutDeployment(row) => panic!("the deployment of {} had been overlooked", row.job_key),
                _ => {}
            }
        }
    }

    fn check_complete(&self) {
        let view = &self.scenario.world.view;
        assert_eq!(view.draining_nodes().map(|node| &node.info.name).next(), None, "a drain does not end");
        for (job, entry) in view.all_jobs().filter(|(job, _)| job.parent().is_none()) {
            let name = job_name(&job.key());
            assert_eq!(entry.record().unwrap().recovery, None, "{name} has not recovered");
            assert!(entry.open_evals().next().is_none(), "{name} has an open evaluation");
            let status = entry.latest_deployment().map(|deployment| deployment.status());
            assert!(job.kind.is_batch() || status == Some(DeploymentStatus::Successful), "{name} is {status:?}");
            let done = if job.kind.is_batch() { ClientStatus::Complete } else { ClientStatus::Running };
            let wanted = entry.allocs().filter(|it| it.desired == DesiredStatus::Run && it.status() == done);
            let nodes: Vec<_> =
                wanted.filter(|it| it.job_revision == job.job_modify_index).map(|it| it.node_id).collect();
            if job.kind.is_per_node() {
                let mut open = view.nodes().filter(|node| node.is_schedulable());
                assert!(open.all(|node| nodes.contains(&node.id())), "{name} misses a node");
            } else {
                assert_eq!(nodes.len(), job.task_groups[0].count as usize, "{name} has the wrong count");
            }
        }
    }
}
