//! The simulated cluster. It moves one small step at a time: a decider decides, an action is carried out, a plan is made,
//! a plan is committed, a node exchanges news, its report arrives.
//! Whatever is decided may be overtaken before it is carried out.
//!
//! A decider is asked again only when what it watches changes or its time comes, so a missed wake-up shows.
//!
//! [`World::now`] is the true time, which nothing in the cluster can read: the leader and each node have a clock.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use tarpan_control::decide::{
    Action, Attendance, Decider, Decision, Drainer, Hearing, Launcher, Liveness, Patience, Queue, Recoverer,
    RolloutWatcher, Turn, Undertaker,
};
use tarpan_model::{
    Index,
    alloc::AllocReport,
    clock::{Boot, Reading, Sighting},
    cluster::{Format, Standing},
    environment::Life,
    id::{Namespace, NodeId},
    node::{NodeInfo, NodeStatus},
    time::{Nanos, Timestamp},
};
use tarpan_scheduler::Scheduler;
use tarpan_state::{
    Command, Entry, Plan, Refusal, Sandbox, Snapshot, Topic,
    command::{BeginEpoch, Occasion, PutEnvironment, RemoveEnvironment, ReportAllocs, SetClock},
    execute,
};

use crate::{agent::Agent, history::Past, invariants, stopwatch::Stopwatch, transcript::Transcript};

/// How long a node may be out of touch before it counts as silent.
pub const GRACE: Nanos = Nanos::seconds(10);
const PATIENCE: Patience = Patience { heartbeat: Nanos::seconds(2), silence: GRACE, failover: GRACE };
/// More steps than this at one instant mean that something goes round in circles.
const MOST_STEPS: usize = 100_000;

/// What the leader knows of the nodes' connections.
struct Roster {
    liveness: Liveness,
    attended: Nanos,
    hearing: Hearing,
}

struct Absences(Arc<Mutex<Roster>>);

impl Decider for Absences {
    fn decide(&mut self, view: &Snapshot, now: Timestamp) -> Decision {
        let Roster { liveness, attended, hearing } = &mut *self.0.lock();
        liveness.decide(view, now, *attended, || *hearing)
    }
}

/// The leader's machine.
struct Machine {
    boot: Boot,
    /// In true time.
    booted_at: Timestamp,
    /// How far its wall clock is ahead.
    skew: Nanos,
}

struct Worker {
    /// `None` if it is the whole cluster's.
    environment: Option<Namespace>,
    decider: Box<dyn Decider>,
    /// Its last decision, and the index of the state behind it.
    last: (Index, Decision),
    awake: bool,
    /// When its timer ends, in true time.
    wake_at: Option<Timestamp>,
    to_do: VecDeque<Action>,
}

impl Worker {
    fn new(environment: Option<&Namespace>, decider: impl Decider) -> Self {
        Self {
            environment: environment.cloned(),
            decider: Box::new(decider),
            last: Default::default(),
            awake: true,
            wake_at: None,
            to_do: VecDeque::new(),
        }
    }
}

/// A plan on its way to the writer.
struct InFlight {
    worker: usize,
    eval: Turn,
    made_at: Index,
    plan: Plan,
}

#[derive(Debug, Clone, Copy)]
enum Step {
    CommitPlan,
    Work(usize),
    Exchange(NodeId),
    Deliver(NodeId),
    /// A node that was given up at the very moment when it came back registers again.
    Heartbeat(NodeId),
    /// The workers of a dead environment stop, and its record goes.
    Bury,
    /// The leader notices that its clock was set, or that it was paused.
    CheckClock,
    /// A node that has hung up, or was turned away, has dialled again.
    Redial(NodeId),
    /// The next message of a node's inventory arrives.
    Inventory(NodeId),
}

pub struct World {
    pub view: Snapshot,
    pub now: Timestamp,
    pub agents: BTreeMap<NodeId, Agent>,
    pub transcript: Transcript,
    /// What has been committed and not yet taken out.
    pub log: Vec<Entry>,
    /// Chooses among the steps that are possible. Without it they go in a fixed order.
    pub chance: Option<fastrand::Rng>,
    /// Knows only what it has read from the encoded log.
    pub follower: Snapshot,
    pub past: Past,
    /// Apart from `ids`, so that a new term changes no other id.
    pub epochs: fastrand::Rng,
    ids: fastrand::Rng,
    scheduler: Scheduler,
    plan: Option<InFlight>,
    /// The first watches the absent nodes.
    workers: Vec<Worker>,
    roster: Arc<Mutex<Roster>>,
    machine: Machine,
    attendance: Attendance,
    /// How many servers share the log, or zero for one on its own.
    pub servers: usize,
    /// When each node that has hung up on a paused leader is back.
    redials: BTreeMap<NodeId, Timestamp>,
    pub stopwatch: Stopwatch,
    /// The nodes that have not said hello since the leader took another state.
    unjudged: BTreeSet<NodeId>,
    /// What nodes have sent and the leader has not read, and when it arrives. It is lost with the connection.
    in_transit: BTreeMap<NodeId, VecDeque<(Timestamp, Vec<AllocReport>)>>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let Sandbox { view, now, rng: ids, log } = Sandbox::new(Timestamp::from_unix_seconds(1_767_225_600), seed);
        let mut follower = Snapshot::default();
        log.iter().for_each(|entry| invariants::check_entry(&mut follower, entry, &view));
        let mut world = Self {
            follower,
            view,
            now,
            agents: BTreeMap::new(),
            transcript: Transcript::starting_at(now),
            log,
            chance: None,
            past: Past::default(),
            epochs: fastrand::Rng::with_seed(!seed),
            ids,
            scheduler: Scheduler::default(),
            plan: None,
            workers: Vec::new(),
            roster: Arc::new(Mutex::new(Roster {
                liveness: Liveness::new(PATIENCE),
                attended: Nanos::ZERO,
                hearing: Hearing::default(),
            })),
            machine: Machine { boot: Boot(1), booted_at: now, skew: Nanos::ZERO },
            attendance: Attendance::new(PATIENCE, Nanos::ZERO),
            servers: 0,
            redials: BTreeMap::new(),
            unjudged: BTreeSet::new(),
            stopwatch: Stopwatch::default(),
            in_transit: BTreeMap::new(),
        };
        world.restart_leader();
        world
    }

    /// A new leader knows only what is stored. All that the old one had decided and not yet done is lost.
    pub fn restart_leader(&mut self) {
        let mut view = Snapshot::default();
        view.load(self.view.index(), invariants::through_the_wire(&self.view.rows().collect::<Vec<_>>())).unwrap();
        self.lead_from(view, None);
    }

    /// Like [`Self::restart_leader`], but another server takes over, with what it has read from the log. Its
    /// clock is `skew` ahead of the true time.
    pub fn fail_over(&mut self, skew: Nanos) {
        let (time, uptime) = (self.leaders_time(), Nanos::hours(1));
        self.machine = Machine { boot: Boot(self.machine.boot.0 + 1), booted_at: self.now - uptime, skew };
        self.lead_from(self.follower.clone(), Some(Sighting::of(time, uptime, uptime)));
    }

    /// The leader's state no longer comes from the one that the nodes have seen. They dial again within two seconds.
    pub fn lead_from_other_state(&mut self, view: Snapshot) {
        (self.follower, self.view) = (view.clone(), view.clone());
        self.stopwatch.note_other_state();
        self.lead_from(view, None);
        self.unjudged = self.agents.keys().copied().collect();
        let back_by = self.attended() + GRACE;
        self.roster.lock().liveness.absent = self.view.nodes().map(|node| (node.id(), back_by)).collect();
        for (number, agent) in (0..).zip(self.agents.values().filter(|agent| agent.connected)) {
            self.redials.insert(agent.info.id, self.now + Nanos::seconds(number % 3));
        }
    }

    pub fn reading(&self) -> Reading {
        let Machine { boot, booted_at, skew } = self.machine;
        Reading { boot, uptime: self.now - booted_at, wall: self.now + skew }
    }

    /// The present, as the stored times count it.
    pub fn leaders_time(&self) -> Timestamp {
        self.view.clock().anchor.time(&self.reading())
    }

    /// Puts the leader's wall clock `skew` ahead of the true time. Nobody is told.
    pub fn set_clock(&mut self, skew: Nanos) {
        self.machine.skew = skew;
    }

    /// The leader does not run for a while. If that is long, the nodes hang up, and are back a little after it.
    pub fn pause_leader(&mut self, length: Nanos) {
        let last_heard = self.attended();
        self.move_time(self.now + length);
        self.attended();
        self.stopwatch.note_pause(self.now, length);
        if length >= GRACE {
            self.in_transit.clear();
            for (number, agent) in (1..).zip(self.agents.values().filter(|agent| agent.connected)) {
                self.roster.lock().liveness.absent.entry(agent.info.id).or_insert(last_heard + GRACE);
                self.redials.insert(agent.info.id, self.now + Nanos::seconds(number % 3 + 1));
            }
            self.workers[0].awake = true;
        }
    }

    fn attended(&mut self) -> Nanos {
        self.attendance.attend(self.reading().uptime)
    }

    fn is_clock_recorded(&self) -> bool {
        self.view.clock().anchor.step_to(&self.reading()) == Some(Nanos::ZERO) && self.attendance.unrecorded.is_zero()
    }

    /// What the leader does at each tick, and each worker before it reads the time.
    fn check_clock(&mut self) {
        self.attended();
        if !self.is_clock_recorded() {
            let occasion = Occasion::Check { away: std::mem::take(&mut self.attendance.unrecorded) };
            self.submit(SetClock { reading: self.reading(), occasion }).unwrap();
        }
    }

    fn is_linked(&self, agent: &Agent) -> bool {
        agent.connected && !self.redials.contains_key(&agent.info.id)
    }

    fn lead_from(&mut self, view: Snapshot, sighting: Option<Sighting>) {
        let last_entry = self.view.last_entry_time();
        (self.view, self.scheduler, self.plan) = (view, Scheduler::default(), None);
        self.in_transit.clear();
        self.redials.retain(|id, _| self.agents[id].refused.is_some() || self.unjudged.contains(id));
        self.attendance = Attendance::new(PATIENCE, self.reading().uptime);
        self.stopwatch.note_takeover();
        self.submit(SetClock {
            reading: self.reading(),
            occasion: Occasion::Takeover { last_entry, sighting, grace: GRACE },
        })
        .unwrap();
        std::mem::swap(&mut self.ids, &mut self.epochs);
        self.submit(BeginEpoch { format: Format::CURRENT }).unwrap();
        std::mem::swap(&mut self.ids, &mut self.epochs);
        let (back_by, mut liveness) = (self.attended() + GRACE, Liveness::new(PATIENCE));
        let away = self.agents.values().filter(|agent| !self.is_linked(agent));
        liveness.absent = away.map(|agent| (agent.info.id, back_by)).collect();
        self.roster.lock().liveness = liveness;
        self.agents.values_mut().for_each(Agent::forget_reports);
        self.workers = vec![
            Worker::new(None, Absences(self.roster.clone())),
            Worker::new(None, Drainer),
            Worker::new(None, Recoverer::default()),
        ];
        for namespace in self.view.environments().map(|row| row.name.clone()).collect::<Vec<_>>() {
            self.start_workers(&namespace);
        }
    }

    fn start_workers(&mut self, name: &Namespace) {
        self.workers.extend([
            Worker::new(Some(name), Queue::new(name.clone())),
            Worker::new(Some(name), RolloutWatcher::new(name.clone())),
            Worker::new(Some(name), Launcher::new(name.clone())),
            Worker::new(Some(name), Undertaker::new(name.clone())),
        ]);
    }

    pub fn put_environment(&mut self, command: PutEnvironment) -> Result<(), Refusal> {
        if self.view.environment(&command.name).is_none() {
            self.start_workers(&command.name);
        }
        self.submit(command).map(drop)
    }

    /// Adds a node, changes what one says about itself, or brings one back.
    pub fn connect(&mut self, info: NodeInfo) {
        let agent = self.agents.entry(info.id).or_insert_with(|| Agent::new(info.clone()));
        (agent.info, agent.connected) = (info.into(), true);
        agent.forget_reports();
        self.roster.lock().liveness.absent.remove(&agent.info.id);
        self.redials.remove(&agent.info.id);
        self.stopwatch.note_return(agent.info.id, self.now);
        let (id, hello) = (agent.info.id, agent.hello());
        self.unjudged.remove(&id);
        let joined = self.submit(hello).unwrap();
        let back_by = self.attended() + GRACE;
        let agent = self.agents.get_mut(&id).unwrap();
        (agent.refused, agent.accepted, agent.inventory) = (joined.err(), false, None);
        match joined {
            Ok(Standing::Awaited) => agent.begin_inventory(self.now),
            Ok(_) => {}
            Err(_) => {
                self.roster.lock().liveness.absent.insert(id, back_by);
                self.redials.insert(id, self.now + Nanos::seconds(2));
                self.workers[0].awake = true;
                return;
            }
        }
        agent.saw(&self.view);
    }

    fn take_inventory(&mut self, node: NodeId) {
        let inventory = &mut self.agents.get_mut(&node).unwrap().inventory;
        let Some(allocs) = inventory.as_mut().and_then(|(messages, _)| messages.pop()) else {
            let (_, end) = inventory.take().unwrap();
            return self.submit(end).unwrap();
        };
        let environment = allocs.job.namespace.clone();
        let is_new = self.view.environment(&environment).is_none();
        self.submit(allocs).unwrap();
        if is_new && self.view.environment(&environment).is_some() {
            self.start_workers(&environment);
        }
    }

    pub fn cut_off(&mut self, node: NodeId) {
        if std::mem::take(&mut self.agents.get_mut(&node).unwrap().connected) {
            let back_by = self.attended() + GRACE;
            self.roster.lock().liveness.absent.insert(node, back_by);
            self.redials.remove(&node);
            self.stopwatch.note_cut(node, self.now);
            self.workers[0].awake = true;
            self.in_transit.remove(&node);
        }
    }

    pub fn submit<C: Command>(&mut self, command: C) -> Result<C::Output, Refusal> {
        let executed = execute(&self.view, command, self.leaders_time(), &mut self.ids)?;
        let Some((view, entry, touched)) = executed.change else { return Ok(executed.output) };
        self.transcript.record(&self.view, &view, &entry, self.now);
        self.stopwatch.check(&self.view, &view, &entry, self.now);
        self.past.check(&self.view, &entry);
        invariants::check_commit(&self.view, &view, &touched);
        invariants::check_entry(&mut self.follower, &entry, &view);
        for topic in touched.iter() {
            self.workers.iter_mut().for_each(|worker| worker.awake |= worker.last.1.watch.contains(topic));
            if let Topic::NodeWork(node) = topic {
                self.agents.get_mut(node).unwrap().has_news = true;
            }
        }
        self.view = view;
        self.log.push(entry);
        Ok(executed.output)
    }

    fn possible_steps(&self) -> impl Iterator<Item = Step> {
        let can_work = |(at, worker): &(usize, &Worker)| match (worker.to_do.front(), &self.plan) {
            (_, Some(plan)) if plan.worker == *at => false,
            (Some(Action::Evaluate(_)), plan) => plan.is_none(),
            (Some(_), _) => true,
            (None, _) => worker.awake || worker.wake_at.is_some_and(|time| time <= self.now),
        };
        let is_ready = |id| self.view.node(id).is_some_and(|node| node.status == NodeStatus::Ready);
        let given_up = self.agents.values().filter(move |agent| self.is_linked(agent) && !is_ready(agent.info.id));
        let busy = self
            .agents
            .values()
            .filter(|agent| self.is_linked(agent) && agent.has_news && self.is_member(agent.info.id));
        let awaited = self.agents.values().filter(|agent| self.is_linked(agent) && agent.inventory.is_some());
        (self.plan.iter().map(|_| Step::CommitPlan))
            .chain(self.workers.iter().enumerate().filter(can_work).map(|(at, _)| Step::Work(at)))
            .chain(
                self.in_transit
                    .iter()
                    .filter(|(_, queue)| queue[0].0 <= self.now)
                    .map(|(node, _)| Step::Deliver(*node)),
            )
            .chain(busy.map(|agent| Step::Exchange(agent.info.id)))
            .chain(awaited.map(|agent| Step::Inventory(agent.info.id)))
            .chain(given_up.map(|agent| Step::Heartbeat(agent.info.id)))
            .chain(self.dead_environment().map(|_| Step::Bury))
            .chain((!self.is_clock_recorded()).then_some(Step::CheckClock))
            .chain(self.redials.iter().filter(|(_, time)| **time <= self.now).map(|(node, _)| Step::Redial(*node)))
    }

    /// Returns whether there was a step to take.
    pub fn step(&mut self) -> bool {
        let step = if self.chance.is_some() {
            let steps: Vec<_> = self.possible_steps().collect();
            self.chance.as_mut().and_then(|chance| chance.choice(steps))
        } else {
            self.possible_steps().next()
        };
        match step {
            None => return false,
            Some(Step::CommitPlan) => self.commit_plan(),
            Some(Step::Work(at)) => self.work(at),
            Some(Step::Exchange(node)) => {
                let agent = self.agents.get_mut(&node).unwrap();
                let reports = (self.now + agent.lag, agent.exchange(&self.view, self.now));
                self.in_transit.entry(node).or_default().push_back(reports);
            }
            Some(Step::Deliver(node)) => self.deliver(node),
            Some(Step::Heartbeat(node)) => self.submit(self.agents[&node].registration()).unwrap(),
            Some(Step::Inventory(node)) => self.take_inventory(node),
            Some(Step::CheckClock) => self.check_clock(),
            Some(Step::Redial(node)) => self.connect(NodeInfo::clone(&self.agents[&node].info)),
            Some(Step::Bury) => {
                let name = self.dead_environment();
                self.workers.retain(|worker| worker.environment != name);
                self.submit(RemoveEnvironment(name.unwrap())).unwrap();
            }
        }
        true
    }

    /// A node's reports arrive in order, some time after they were sent, and now and then twice.
    fn deliver(&mut self, node: NodeId) {
        let queue = self.in_transit.get_mut(&node).unwrap();
        let again = self.chance.as_mut().is_some_and(|chance| chance.u8(..8) == 0);
        let (_, reports) = if again { queue[0].clone() } else { queue.pop_front().unwrap() };
        if queue.is_empty() {
            self.in_transit.remove(&node);
        }
        self.submit(ReportAllocs { node, reports }).unwrap();
        self.agents.get_mut(&node).unwrap().saw(&self.view);
    }

    /// Once no plan is on its way, since a plan names its worker by position.
    fn dead_environment(&self) -> Option<Namespace> {
        let dead = self.view.environments().find(|environment| environment.life == Life::Dead);
        dead.filter(|_| self.plan.is_none()).map(|environment| environment.name.clone())
    }

    fn work(&mut self, at: usize) {
        if self.workers[at].to_do.front().is_none_or(|action| matches!(action, Action::Evaluate(_))) {
            self.check_clock();
        }
        if at == 0 {
            let nodes = self.agents.values().filter(|agent| self.is_linked(agent)).count();
            let (attended, hearing) = (self.attended(), Hearing { nodes, own_node: false, servers: self.servers });
            let mut roster = self.roster.lock();
            (roster.attended, roster.hearing) = (attended, hearing);
        }
        let now = self.leaders_time();
        let worker = &mut self.workers[at];
        let Some(action) = worker.to_do.pop_front() else {
            let this = (self.view.index(), worker.decider.decide(&self.view, now));
            worker.wake_at = this.1.wake_at.map(|time| self.now + (time - now));
            worker.awake = !this.1.actions.is_empty();
            assert!(!worker.awake || this != worker.last, "a decider repeats what had no effect: {:?}", this.1);
            assert!(this.1.wake_at.is_none_or(|time| time > now), "a decider spins: {:?}", this.1);
            worker.to_do.extend(this.1.actions.iter().cloned());
            worker.last = this;
            return;
        };
        // A refusal means that somebody else got there first.
        match action {
            Action::Evaluate(evals) => {
                let Some((id, rest)) = evals.split_first() else { return };
                worker.to_do.push_front(Action::Evaluate(rest.to_vec()));
                self.make_plan(at, *id);
            }
            Action::Transitions(command) => drop(self.submit(command)),
            Action::Promote(command) => drop(self.submit(command)),
            Action::Fail(command) => drop(self.submit(command)),
            Action::FinishDrain(command) => drop(self.submit(command)),
            Action::Launch(command) => drop(self.submit(command)),
            Action::Silent(command) => drop(self.submit(command)),
            Action::Spare(command) => drop(self.submit(command)),
            Action::Teardown(command) => drop(self.submit(command)),
            Action::Settle(command) => drop(self.submit(command)),
            Action::EndGathering(command) => drop(self.submit(command)),
        }
    }

    fn make_plan(&mut self, worker: usize, turn: Turn) {
        let Some(eval) = turn.evaluation(&self.view) else { return };
        let (now, mut same_ids) = (self.leaders_time(), self.ids.clone());
        let plan = self.scheduler.plan(&self.view, eval, now, &mut self.ids);
        if self.chance.is_some() {
            let from_scratch = Scheduler::default().plan(&self.view, eval, now, &mut same_ids);
            assert!(plan == from_scratch, "a plan depends on what the scheduler has cached");
        }
        self.plan =
            (!plan.changes_nothing()).then_some(InFlight { worker, eval: turn, made_at: self.view.index(), plan });
    }

    fn commit_plan(&mut self) {
        let Some(InFlight { worker, eval, made_at, plan }) = self.plan.take() else { return };
        match self.submit(plan) {
            Ok(()) => {}
            Err(Refusal::Stale(_)) if made_at < self.view.index() => {
                self.workers[worker].to_do.push_front(Action::Evaluate(vec![eval]))
            }
            Err(refusal) => panic!("a plan is refused: {refusal}"),
        }
    }

    /// Takes steps until there is none.
    pub fn settle(&mut self) {
        assert!((0..MOST_STEPS).any(|_| !self.step()), "the cluster does not come to rest");
    }

    /// Moves the clock to the next thing that happens by itself, but not past `end`.
    pub fn tick(&mut self, end: Timestamp) {
        // A node that is turned away goes on dialling, however slow the leader's workers are.
        let due = self.redials.iter().filter(|(id, time)| **time <= self.now && self.agents[*id].refused.is_some());
        for id in due.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.connect(NodeInfo::clone(&self.agents[&id].info));
        }
        let of_workers = self
            .workers
            .iter()
            .filter_map(|worker| worker.wake_at)
            .chain(self.redials.values().copied())
            .filter(|time| *time > self.now);
        let of_agents = self.agents.values().filter_map(|agent| agent.next_event(self.now));
        let of_links = self.in_transit.values().map(|queue| queue[0].0).filter(|time| *time > self.now);
        self.jump_to(of_workers.chain(of_agents).chain(of_links).fold(end, Timestamp::min));
    }

    /// Moves the clock while the leader runs and nothing is decided.
    pub fn jump_to(&mut self, time: Timestamp) {
        self.check_clock();
        self.attendance.skip(time - self.now);
        if time - self.now >= PATIENCE.heartbeat {
            let beating = self.agents.values().filter(|agent| self.is_linked(agent) && self.is_member(agent.info.id));
            for id in beating.map(|agent| agent.info.id).collect::<Vec<_>>() {
                self.agents.get_mut(&id).unwrap().saw(&self.view);
            }
        }
        self.move_time(time);
    }

    /// The leader is down for a while, and is started again.
    pub fn restart_after(&mut self, downtime: Nanos) {
        self.move_time(self.now + downtime);
        self.restart_leader();
    }

    fn move_time(&mut self, time: Timestamp) {
        for agent in self.agents.values_mut() {
            agent.has_news |= agent.next_event(self.now).is_some_and(|event| event <= time);
        }
        self.now = time;
    }

    pub fn advance(&mut self, length: Nanos) {
        let end = self.now + length;
        self.settle();
        while self.now < end {
            self.tick(end);
            self.settle();
        }
    }
}
