//! What happens to the leader: restarts, failovers, pauses and its clock.

use super::*;

impl World {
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
        self.lead_from(self.follower.clone(), Some(ClockEstimate::of(time, uptime, uptime)));
    }

    /// The leader's state no longer comes from the one that the nodes have seen. They dial again within two seconds.
    pub fn lead_from_other_state(&mut self, view: Snapshot) {
        (self.follower, self.view) = (view.clone(), view.clone());
        self.deadline_checker.note_other_state();
        self.lead_from(view, None);
        // The state itself may blame them.
        for node in self.view.nodes().filter(|node| node.status != NodeStatus::Ready) {
            self.deadline_checker.note_cut(node.id(), self.now - Nanos::hours(1));
        }
        self.unregistered = self.agents.keys().copied().collect();
        let back_by = self.active_time() + GRACE;
        self.registry.lock().liveness.absent = self.view.nodes().map(|node| (node.id(), back_by)).collect();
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

    /// Puts the leader's wall clock `skew` ahead of the true time. Nothing is notified.
    pub fn set_clock(&mut self, skew: Nanos) {
        self.machine.skew = skew;
    }

    /// The leader does not run for a while. If that is long, the nodes hang up, and are back a little after it.
    pub fn pause_leader(&mut self, length: Nanos) {
        let last_heard = self.active_time();
        self.move_time(self.now + length);
        self.active_time();
        self.deadline_checker.note_pause(self.now, length);
        if length >= GRACE {
            self.in_transit.clear();
            for (number, agent) in (1..).zip(self.agents.values().filter(|agent| agent.connected)) {
                self.registry.lock().liveness.absent.entry(agent.info.id).or_insert(last_heard + GRACE);
                self.redials.insert(agent.info.id, self.now + Nanos::seconds(number % 3 + 1));
            }
            self.workers[0].awake = true;
        }
    }

    pub(super) fn active_time(&mut self) -> Nanos {
        self.pause_detector.observe(self.reading().uptime)
    }

    pub(super) fn is_clock_recorded(&self) -> bool {
        self.view.clock().anchor.step_to(&self.reading()) == Some(Nanos::ZERO)
            && self.pause_detector.unrecorded.is_zero()
    }

    /// What the leader does at each tick, and each worker before it reads the time.
    pub(super) fn check_clock(&mut self) {
        self.active_time();
        if !self.is_clock_recorded() {
            let event = ClockEvent::Check { away: std::mem::take(&mut self.pause_detector.unrecorded) };
            self.submit(SetClock { reading: self.reading(), event }).unwrap();
        }
    }

    pub(super) fn is_linked(&self, agent: &Agent) -> bool {
        agent.connected && !self.redials.contains_key(&agent.info.id)
    }

    pub(super) fn lead_from(&mut self, view: Snapshot, estimate: Option<ClockEstimate>) {
        let last_entry = self.view.last_entry_time();
        (self.view, self.scheduler, self.plan) = (view, Scheduler::default(), None);
        self.in_transit.clear();
        self.redials.retain(|id, _| self.agents[id].refused.is_some() || self.unregistered.contains(id));
        self.pause_detector = PauseDetector::new(TIMEOUTS, self.reading().uptime);
        self.deadline_checker.note_takeover();
        self.submit(SetClock {
            reading: self.reading(),
            event: ClockEvent::Takeover { last_entry, estimate, grace: GRACE },
        })
        .unwrap();
        std::mem::swap(&mut self.ids, &mut self.epochs);
        self.submit(BeginEpoch { format: Format::CURRENT }).unwrap();
        std::mem::swap(&mut self.ids, &mut self.epochs);
        let (back_by, mut liveness) = (self.active_time() + GRACE, Liveness::new(TIMEOUTS));
        let away = self.agents.values().filter(|agent| !self.is_linked(agent));
        liveness.absent = away.map(|agent| (agent.info.id, back_by)).collect();
        self.registry.lock().liveness = liveness;
        self.agents.values_mut().for_each(Agent::forget_reports);
        self.workers = vec![Worker::new(None, Box::new(LivenessDecider(self.registry.clone())))];
        self.start_workers(None);
        for namespace in self.view.environments().map(|row| row.name.clone()).collect::<Vec<_>>() {
            self.start_workers(Some(&namespace));
        }
    }
}
