//! The simulated cluster. It moves one small step at a time: a decider decides, an action is carried out, a plan is
//! made, a plan is committed, a node exchanges updates, its report arrives. Whatever is decided may be overtaken before
//! it is carried out.
//!
//! A decider is asked again only when what it watches changes or its time comes, so a missed wake-up shows.
//!
//! [`World::now`] is the true time, which nothing in the cluster can read: the leader and each node have a clock.

mod history;
mod leader;
mod links;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use tarpan_control::decide::{
    Action, Connectivity, Decider, DeciderFactory, DeciderSpec, Decision, HeartbeatTimeouts, Liveness, PauseDetector,
    QueuedEval, built_in,
};
use tarpan_model::{
    Index,
    alloc::AllocReport,
    clock::{Boot, ClockEstimate, Reading},
    cluster::{Format, SyncStatus},
    environment::Life,
    id::{Namespace, NodeId},
    node::{NodeInfo, NodeStatus},
    time::{Nanos, Timestamp},
};
use tarpan_scheduler::Scheduler;
use tarpan_state::{
    Command, Entry, Executed, Plan, Refusal, ScratchState, Snapshot, Topic,
    command::{BeginEpoch, ClockEvent, PutEnvironment, RemoveEnvironment, ReportAllocs, SetClock},
    execute,
};

use self::history::HistoryChecker;
use crate::{agent::Agent, deadline_checker::DeadlineChecker, invariants, transcript::Transcript};

/// How long a node may be out of touch before it counts as silent.
pub const GRACE: Nanos = Nanos::seconds(10);
const TIMEOUTS: HeartbeatTimeouts = HeartbeatTimeouts { heartbeat: Nanos::seconds(2), silence: GRACE, failover: GRACE };
/// More steps than this at one instant mean that something goes round in circles.
const MOST_STEPS: usize = 100_000;

/// What the leader knows of the nodes' connections.
struct NodeRegistry {
    liveness: Liveness,
    active_time: Nanos,
    connectivity: Connectivity,
}

struct LivenessDecider(Arc<Mutex<NodeRegistry>>);

impl Decider for LivenessDecider {
    fn decide(&mut self, view: &Snapshot, now: Timestamp) -> Decision {
        let NodeRegistry { liveness, active_time, connectivity } = &mut *self.0.lock();
        liveness.decide(view, now, *active_time, || *connectivity)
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
    fn new(environment: Option<&Namespace>, decider: Box<dyn Decider>) -> Self {
        Self {
            environment: environment.cloned(),
            decider,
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
    eval: QueuedEval,
    made_at: Index,
    plan: Plan,
}

#[derive(Debug, Clone, Copy)]
enum SimulationStep {
    CommitPlan,
    Work(usize),
    Exchange(NodeId),
    Deliver(NodeId),
    /// A node that was given up at the very moment when it came back registers again.
    Heartbeat(NodeId),
    /// The workers of a dead environment stop, and its record goes.
    RemoveDeadEnvironment,
    /// The leader notices that its clock was set, or that it was paused.
    CheckClock,
    /// A node that has hung up, or was rejected, has dialled again.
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
    past: HistoryChecker,
    /// Apart from `ids`, so that a new term changes no other id.
    epochs: fastrand::Rng,
    ids: fastrand::Rng,
    scheduler: Scheduler,
    plan: Option<InFlight>,
    deciders: Vec<DeciderSpec>,
    /// The first watches the absent nodes.
    workers: Vec<Worker>,
    registry: Arc<Mutex<NodeRegistry>>,
    machine: Machine,
    pause_detector: PauseDetector,
    /// How many servers share the log, or zero for one on its own.
    pub servers: usize,
    /// When each node that has hung up on a paused leader is back.
    redials: BTreeMap<NodeId, Timestamp>,
    pub deadline_checker: DeadlineChecker,
    /// The nodes that have not said hello since the leader took another state.
    unregistered: BTreeSet<NodeId>,
    /// What nodes have sent and the leader has not read, and when it arrives. It is lost with the connection.
    in_transit: BTreeMap<NodeId, VecDeque<(Timestamp, Vec<AllocReport>)>>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let ScratchState { view, now, rng: ids, log } =
            ScratchState::new(Timestamp::from_unix_seconds(1_767_225_600), seed);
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
            past: HistoryChecker::default(),
            epochs: fastrand::Rng::with_seed(!seed),
            ids,
            scheduler: Scheduler::default(),
            plan: None,
            deciders: built_in(),
            workers: Vec::new(),
            registry: Arc::new(Mutex::new(NodeRegistry {
                liveness: Liveness::new(TIMEOUTS),
                active_time: Nanos::ZERO,
                connectivity: Connectivity::default(),
            })),
            machine: Machine { boot: Boot(1), booted_at: now, skew: Nanos::ZERO },
            pause_detector: PauseDetector::new(TIMEOUTS, Nanos::ZERO),
            servers: 0,
            redials: BTreeMap::new(),
            unregistered: BTreeSet::new(),
            deadline_checker: DeadlineChecker::default(),
            in_transit: BTreeMap::new(),
        };
        world.restart_leader();
        world
    }

    /// Those of an environment or, with `None`, those of the cluster.
    fn start_workers(&mut self, environment: Option<&Namespace>) {
        for spec in &self.deciders {
            let decider = match (&spec.factory, environment) {
                (DeciderFactory::Cluster(new), None) => new(),
                (DeciderFactory::EachEnvironment(new), Some(name)) => new(name.clone()),
                (DeciderFactory::Cluster(_), Some(_)) | (DeciderFactory::EachEnvironment(_), None) => continue,
            };
            self.workers.push(Worker::new(environment, decider));
        }
    }

    /// Restarts the leader with one more decider.
    pub fn add_decider(&mut self, spec: DeciderSpec) {
        self.deciders.push(spec);
        self.restart_leader();
    }

    pub fn put_environment(&mut self, command: PutEnvironment) -> Result<(), Refusal> {
        if self.view.environment(&command.name).is_none() {
            self.start_workers(Some(&command.name));
        }
        self.submit(command).map(drop)
    }

    pub fn submit<C: Command>(&mut self, command: C) -> Result<C::Output, Refusal> {
        let executed = execute(&self.view, command, self.leaders_time(), &mut self.ids)?;
        Ok(self.commit(executed))
    }

    fn commit<T>(&mut self, executed: Executed<T>) -> T {
        let Some((view, entry, touched)) = executed.change else { return executed.output };
        self.transcript.record(&self.view, &view, &entry, self.now);
        self.deadline_checker.check(&self.view, &view, &entry, self.now);
        self.past.check(&self.view, &entry);
        invariants::check_commit(&self.view, &view, &touched);
        invariants::check_entry(&mut self.follower, &entry, &view);
        for topic in touched.iter() {
            self.workers.iter_mut().for_each(|worker| worker.awake |= worker.last.1.watch.contains(topic));
            if let Topic::NodeWork(node) = topic {
                self.agents.get_mut(node).unwrap().has_updates = true;
            }
        }
        self.view = view;
        self.log.push(entry);
        executed.output
    }

    fn possible_steps(&self) -> impl Iterator<Item = SimulationStep> {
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
            .filter(|agent| self.is_linked(agent) && agent.has_updates && self.is_member(agent.info.id));
        let awaited = self.agents.values().filter(|agent| self.is_linked(agent) && agent.inventory.is_some());
        (self.plan.iter().map(|_| SimulationStep::CommitPlan))
            .chain(self.workers.iter().enumerate().filter(can_work).map(|(at, _)| SimulationStep::Work(at)))
            .chain(
                self.in_transit
                    .iter()
                    .filter(|(_, queue)| queue[0].0 <= self.now)
                    .map(|(node, _)| SimulationStep::Deliver(*node)),
            )
            .chain(busy.map(|agent| SimulationStep::Exchange(agent.info.id)))
            .chain(awaited.map(|agent| SimulationStep::Inventory(agent.info.id)))
            .chain(given_up.map(|agent| SimulationStep::Heartbeat(agent.info.id)))
            .chain(self.dead_environment().map(|_| SimulationStep::RemoveDeadEnvironment))
            .chain((!self.is_clock_recorded()).then_some(SimulationStep::CheckClock))
            .chain(
                self.redials
                    .iter()
                    .filter(|(_, time)| **time <= self.now)
                    .map(|(node, _)| SimulationStep::Redial(*node)),
            )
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
            Some(SimulationStep::CommitPlan) => self.commit_plan(),
            Some(SimulationStep::Work(at)) => self.work(at),
            Some(SimulationStep::Exchange(node)) => {
                let agent = self.agents.get_mut(&node).unwrap();
                let reports = (self.now + agent.lag, agent.exchange(&self.view, self.now));
                self.in_transit.entry(node).or_default().push_back(reports);
            }
            Some(SimulationStep::Deliver(node)) => self.deliver(node),
            Some(SimulationStep::Heartbeat(node)) => self.submit(self.agents[&node].registration()).unwrap(),
            Some(SimulationStep::Inventory(node)) => self.take_inventory(node),
            Some(SimulationStep::CheckClock) => self.check_clock(),
            Some(SimulationStep::Redial(node)) => self.connect(NodeInfo::clone(&self.agents[&node].info)),
            Some(SimulationStep::RemoveDeadEnvironment) => {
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
            let (active_time, connectivity) =
                (self.active_time(), Connectivity { nodes, own_node: false, servers: self.servers });
            let mut registry = self.registry.lock();
            (registry.active_time, registry.connectivity) = (active_time, connectivity);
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
            Action::Submit(command) => {
                if let Ok(executed) = command.execute(&self.view, now, &mut self.ids) {
                    self.commit(executed);
                }
            }
        }
    }

    fn make_plan(&mut self, worker: usize, turn: QueuedEval) {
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
        // A node that has yet to be let in goes on dialling, however slow the leader's workers are.
        let is_outside = |id: &NodeId| self.agents[id].refused.is_some() || self.unregistered.contains(id);
        let due = self.redials.iter().filter(|(id, time)| **time <= self.now && is_outside(id));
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
        self.pause_detector.skip(time - self.now);
        if time - self.now >= TIMEOUTS.heartbeat {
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
            agent.has_updates |= agent.next_event(self.now).is_some_and(|event| event <= time);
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
