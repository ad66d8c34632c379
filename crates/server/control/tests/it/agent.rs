//! A model of a node: it runs what it is sent, judges health as a real one does, and reports.
//!
//! A task does what its `image` says: `crash` fails after a second, `sick` runs and never gets healthy, and any other
//! works. Batch work ends after the time in `takes`.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use tarpan_model::{
    alloc::{AllocRecord, AllocReport, Allocation, ClientStatus, DesiredStatus, HealthVerdict, Observed},
    cluster::Membership,
    id::AllocId,
    node::NodeInfo,
    task_state::{Exit, TaskEvent, TaskEventType, TaskPhase, TaskState},
    time::{Nanos, Timestamp},
};
use tarpan_state::{
    HistoryMismatch, Snapshot,
    command::{AdoptAllocs, FinishAdoption, JoinNode, RegisterNode},
};

pub struct Agent {
    pub info: Arc<NodeInfo>,
    pub connected: bool,
    /// Something has happened that it has not looked at.
    pub has_updates: bool,
    /// How long a message takes, each way.
    pub lag: Nanos,
    /// How far its wall clock is ahead. As on a real node, that shows in the times that it reports and nowhere else.
    pub skew: Nanos,
    pub membership: Membership,
    /// Why its last hello was rejected.
    pub refused: Option<HistoryMismatch>,
    pub accepted: bool,
    /// What it has yet to say of what it runs, and the message that ends that.
    pub inventory: Option<(Vec<AdoptAllocs>, FinishAdoption)>,
    /// What the servers have sent, and when it arrives.
    on_the_way: VecDeque<(Timestamp, Snapshot)>,
    /// On this connection.
    received: Option<Snapshot>,
    runs: BTreeMap<AllocId, Run>,
}

struct Run {
    alloc: Arc<Allocation>,
    started: Timestamp,
    /// When and how it ends, if it does.
    end: Option<(Timestamp, ClientStatus)>,
    /// When it joined its deployment.
    judged_from: Timestamp,
    sent: Option<AllocReport>,
}

impl Agent {
    pub fn new(info: NodeInfo) -> Self {
        Self {
            info: info.into(),
            connected: true,
            has_updates: true,
            lag: Nanos::ZERO,
            skew: Nanos::ZERO,
            membership: Membership::New,
            refused: None,
            accepted: false,
            inventory: None,
            on_the_way: VecDeque::new(),
            received: None,
            runs: BTreeMap::new(),
        }
    }

    /// On a new connection a node reports everything again. What was on its way on the old one is lost.
    pub fn forget_reports(&mut self) {
        self.runs.values_mut().for_each(|run| run.sent = None);
        self.on_the_way.clear();
        self.has_updates = true;
    }

    pub fn registration(&self) -> RegisterNode {
        RegisterNode { info: self.info.clone(), secret_digest: Default::default() }
    }

    pub fn hello(&self) -> JoinNode {
        JoinNode { registration: self.registration(), membership: self.membership, accepted: self.accepted }
    }

    /// A server has named the point that its state is at.
    pub fn saw(&mut self, view: &Snapshot) {
        self.membership = Membership::Saw(view.position().unwrap());
    }

    /// Sends its inventory, and relies on nothing that it was sent before.
    pub fn begin_inventory(&mut self, now: Timestamp) {
        let message = |run: &Run| {
            let AllocReport { observed, health, .. } = run.report(now, self.skew);
            let allocs = vec![AllocRecord { observed, health, ..run.alloc.record.clone() }];
            AdoptAllocs { node: self.info.id, job: run.alloc.job.clone(), allocs }
        };
        let end = FinishAdoption { node: self.info.id, held: self.runs.keys().copied().collect() };
        (self.inventory, self.received) = (Some((self.runs.values().map(message).collect(), end)), None);
    }

    /// Forgets the allocations whose end the servers have stored.
    pub fn collect(&mut self, view: &Snapshot, now: Timestamp) {
        let is_stored =
            |run: &Run| view.alloc(run.alloc.id).is_some_and(|it| it.observed == run.report(now, self.skew).observed);
        self.runs.retain(|_, run| run.ended(now).is_none() || !is_stored(run));
        // A real node does not start what the same connection has brought before.
        (self.received, self.has_updates) = (None, true);
        self.on_the_way.clear();
    }

    pub fn crash(&mut self, id: AllocId, now: Timestamp) {
        self.runs.get_mut(&id).into_iter().for_each(|run| run.end_by(now, ClientStatus::Failed));
        self.has_updates = true;
    }

    /// The machine goes down, and every task with it.
    pub fn lose_power(&mut self, now: Timestamp) {
        self.runs.values_mut().for_each(|run| run.end_by(now, ClientStatus::Failed));
    }

    pub fn running(&self, now: Timestamp) -> impl Iterator<Item = AllocId> {
        self.runs.values().filter(move |run| run.ended(now).is_none()).map(|run| run.alloc.id)
    }

    /// When something next happens by itself.
    pub fn next_event(&self, now: Timestamp) -> Option<Timestamp> {
        let times = self.runs.values().flat_map(|run| [run.end.map(|end| end.0), run.verdict().map(|it| it.time)]);
        times.flatten().chain(self.on_the_way.iter().map(|(time, _)| *time)).filter(|time| *time > now).min()
    }

    /// Takes in what the servers want, as far as it has arrived, and returns the reports that they have not had.
    pub fn exchange(&mut self, view: &Snapshot, now: Timestamp) -> Vec<AllocReport> {
        self.has_updates = false;
        if self
            .on_the_way
            .back()
            .map(|(_, sent)| sent)
            .or(self.received.as_ref())
            .is_none_or(|it| it.index() < view.index())
        {
            self.on_the_way.push_back((now + self.lag, view.clone()));
            self.saw(view);
        }
        while let Some((_, arrived)) = self.on_the_way.pop_front_if(|(time, _)| *time <= now) {
            self.received = Some(arrived);
        }
        let Some(received) = self.received.clone() else { return Vec::new() };
        self.follow(received, now);
        let new_report = |run: &mut Run| {
            let report = Some(run.report(now, self.skew));
            report.filter(|report| run.sent.replace(report.clone()).as_ref() != Some(report))
        };
        self.runs.values_mut().filter_map(new_report).collect()
    }

    /// Runs what the state says, and nothing else.
    pub fn follow(&mut self, view: Snapshot, now: Timestamp) {
        self.runs.retain(|id, _| view.alloc(*id).is_some());
        for alloc in view.allocs_on(self.info.id) {
            if alloc.status().is_terminal() && !self.runs.contains_key(&alloc.id) {
                continue;
            }
            let run = self.runs.entry(alloc.id).or_insert_with(|| Run::start(alloc, now));
            if run.alloc.deployment_id != alloc.deployment_id {
                run.judged_from = now;
            }
            if alloc.status() == ClientStatus::Unknown && run.alloc.status() != ClientStatus::Unknown {
                run.sent = None;
            }
            run.alloc = alloc.clone();
            if alloc.desired != DesiredStatus::Run {
                run.end_by(now, ClientStatus::Complete);
            }
        }
    }
}

impl Run {
    fn start(alloc: &Arc<Allocation>, now: Timestamp) -> Self {
        let mut run = Self { alloc: alloc.clone(), started: now, end: None, judged_from: now, sent: None };
        if run.setting("image").starts_with("crash") {
            run.end = Some((now + Nanos::seconds(1), ClientStatus::Failed));
        } else if alloc.job.kind.is_batch() {
            run.end = Some((now + run.takes(), ClientStatus::Complete));
        }
        run
    }

    fn takes(&self) -> Nanos {
        self.setting("takes").parse().unwrap_or(Nanos::minutes(1))
    }

    fn setting(&self, name: &str) -> &str {
        self.alloc.task_group().and_then(|group| group.tasks[0].env.get(name)).map_or("", |value| value)
    }

    fn ended(&self, now: Timestamp) -> Option<(Timestamp, ClientStatus)> {
        self.end.filter(|(time, _)| *time <= now)
    }

    fn end_by(&mut self, now: Timestamp, status: ClientStatus) {
        self.end = self.ended(now).or(Some((now, status)));
    }

    /// The verdict that it has had or will get.
    fn verdict(&self) -> Option<HealthVerdict> {
        let group = self.alloc.task_group()?;
        let (wait, deadline) = match self.alloc.deployment_id {
            Some(_) => group.update.as_ref().map(|it| (it.min_healthy_time, it.healthy_deadline))?,
            None => group.migrate.as_ref().map(|it| (it.min_healthy_time, it.healthy_deadline))?,
        };
        let healthy = !self.setting("image").starts_with("sick");
        let time = self.judged_from + if healthy { wait } else { deadline };
        match self.ended(time) {
            None => Some(HealthVerdict { healthy, time }),
            Some((time, ClientStatus::Failed)) => Some(HealthVerdict { healthy: false, time }),
            Some(_) => None,
        }
    }

    fn report(&self, now: Timestamp, skew: Nanos) -> AllocReport {
        let ended = self.ended(now);
        let status = ended.map_or(ClientStatus::Running, |(_, status)| status);
        let has_succeeded =
            self.alloc.job.kind.is_batch() && ended == Some((self.started + self.takes(), ClientStatus::Complete));
        let exit = Some(Exit { code: Some(0), ..Exit::default() });
        let success = TaskEvent { kind: TaskEventType::Terminated, exit, ..TaskEvent::default() };
        let task = TaskState {
            events: has_succeeded.then_some(success).into_iter().collect(),
            name: "main".into(),
            failed: status == ClientStatus::Failed,
            started_at: Some(self.started + skew),
            finished_at: ended.map(|(time, _)| time + skew),
            phase: if ended.is_some() { TaskPhase::Dead } else { TaskPhase::Running },
            ..TaskState::default()
        };
        AllocReport {
            id: self.alloc.id,
            observed: Observed { status, tasks: vec![task], ..Observed::default() },
            health: self
                .verdict()
                .filter(|verdict| verdict.time <= now)
                .map(|it| HealthVerdict { time: it.time + skew, ..it }),
            deployment_id: self.alloc.deployment_id,
        }
    }
}
