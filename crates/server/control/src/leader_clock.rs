//! Where the leader's workers get the time.
//!
//! Invariant: no worker is given a time before the state has accounted for all that has happened to the clock until
//! then: a step of the wall clock, or a period in which this server did not run.

use std::sync::Arc;

use parking_lot::Mutex;
use tarpan_kit::{CancellationToken, Exit, WorkerResult};
use tarpan_model::{
    clock::{Reading, uptime},
    time::{Nanos, Timestamp},
};
use tarpan_state::command::{ClockEvent, SetClock};
use tarpan_store::{Store, SubmitError};
use tokio::time::sleep;

use crate::decide::{HeartbeatTimeouts, PauseDetector};

pub(crate) struct LeaderClock {
    store: Store,
    timeouts: HeartbeatTimeouts,
    pause_detector: Mutex<PauseDetector>,
    /// Held while the state is brought up to date, so that deadlines are extended once for each pause.
    recording: tokio::sync::Mutex<()>,
}

impl LeaderClock {
    pub(crate) fn new(store: Store, timeouts: HeartbeatTimeouts) -> Self {
        let pause_detector = Mutex::new(PauseDetector::new(timeouts, uptime()));
        Self { store, timeouts, pause_detector, recording: Default::default() }
    }

    /// The time in which the silence of nodes is measured.
    pub(crate) fn active_time(&self) -> Nanos {
        self.pause_detector.lock().observe(uptime())
    }

    /// Comes before any decision of a term. `last_entry` is the time of the last entry of the terms before.
    pub(crate) async fn take_over(&self, last_entry: Timestamp) -> Result<(), SubmitError> {
        let event = ClockEvent::Takeover {
            last_entry,
            estimate: self.store.take_clock_estimate(),
            grace: self.timeouts.failover,
        };
        self.set_clock(Reading::now(), event).await?;
        *self.pause_detector.lock() = PauseDetector::new(self.timeouts, uptime());
        Ok(())
    }

    /// A reading that any snapshot taken from now on can turn into its time.
    pub(crate) async fn read(&self) -> Result<Reading, SubmitError> {
        loop {
            match self.check() {
                (reading, None) => return Ok(reading),
                // Boxed, so that an idle worker's future stays small.
                (_, Some(_)) => Box::pin(self.record()).await?,
            }
        }
    }

    /// With the paused time, if there is anything to record.
    fn check(&self) -> (Reading, Option<Nanos>) {
        let (reading, mut pause_detector) = (Reading::now(), self.pause_detector.lock());
        pause_detector.observe(reading.uptime);
        let away = pause_detector.unrecorded;
        drop(pause_detector);
        let is_in_step = self.store.snapshot().clock().anchor.step_to(&reading) == Some(Nanos::ZERO);
        (reading, (!is_in_step || !away.is_zero()).then_some(away))
    }

    async fn record(&self) -> Result<(), SubmitError> {
        let _alone = self.recording.lock().await;
        let (reading, Some(away)) = self.check() else { return Ok(()) };
        self.set_clock(reading, ClockEvent::Check { away }).await?;
        if !away.is_zero() {
            tracing::warn!(%away, "this server did not run for a while; that time counts against nobody");
        }
        let mut pause_detector = self.pause_detector.lock();
        pause_detector.unrecorded = pause_detector.unrecorded - away;
        Ok(())
    }

    async fn set_clock(&self, reading: Reading, event: ClockEvent) -> Result<(), SubmitError> {
        let step = self.store.submit(SetClock { reading, event }).await?.output;
        if !step.is_zero() {
            tracing::warn!(%step, "the wall clock differs from that of the stored times; deadlines were moved with it");
        }
        Ok(())
    }

    /// Feeds the pause detector and checks the clock, until it is cancelled.
    pub(crate) async fn run(self: Arc<Self>, cancel: CancellationToken) -> WorkerResult {
        let tick = self.pause_detector.lock().tick().to_std();
        // On its own, since waiting for a slow disk is not a pause.
        let observe = async {
            loop {
                self.active_time();
                sleep(tick).await;
            }
        };
        let follow = async {
            let mut announced = None;
            loop {
                let servers = self.store.cluster().map(|cluster| cluster.borrow().clone());
                let members_digest =
                    servers.filter(|cluster| cluster.servers.len() > 1).map(|cluster| cluster.members_digest);
                let written = match self.read().await {
                    Ok(reading) if members_digest.is_some() && members_digest != announced => {
                        self.set_clock(reading, ClockEvent::Announcement).await.map(|()| announced = members_digest)
                    }
                    outcome => outcome.map(drop),
                };
                if let Err(error) = written {
                    tracing::debug!(error = &error as &dyn std::error::Error, "cannot store the time; trying again");
                }
                sleep(tick).await;
            }
        };
        // Cancel-safe: what has not been recorded is found again.
        tokio::select! {
            () = cancel.cancelled() => Ok(Exit::Stopped),
            never = observe => never,
            never = follow => never,
        }
    }
}
