//! A supervisor's options, and the builder that sets them in one chain.

use std::fmt;
use std::time::Duration;

use super::{Key, Supervisor, WorkerError};
use crate::Backoff;

type RankFn<K> = Box<dyn Fn(&K, &WorkerError) -> Option<u32> + Send + Sync>;

/// How a [`Supervisor`] restarts its workers and shuts them down. Pass it to [`Supervisor::with_options`].
#[must_use]
pub struct SupervisorOptions<K> {
    pub(super) backoff: Backoff,
    pub(super) stable_after: Duration,
    pub(super) grace: Duration,
    pub(super) rank: RankFn<K>,
}

impl<K> SupervisorOptions<K> {
    /// Sets the delays between restarts. The default is [`Backoff::default`].
    pub fn with_backoff(mut self, backoff: Backoff) -> Self {
        self.backoff = backoff;
        self
    }

    /// Sets how long a run must last for the backoff to start over. The default is 1 min.
    pub fn with_stable_after(mut self, run: Duration) -> Self {
        self.stable_after = run;
        self
    }

    /// Sets how long a shutdown waits for workers before it drops them. The default is 30 s.
    pub fn with_grace(mut self, grace: Duration) -> Self {
        self.grace = grace;
        self
    }

    /// Makes the errors for which `rank` returns a number fatal. By default none is.
    ///
    /// A fatal error, even of a worker that is being stopped, stops all workers. The one with the highest rank is
    /// returned by [`Supervisor::run`] and [`Supervisor::shutdown`]; of equals, the first.
    pub fn with_fatal(mut self, rank: impl Fn(&K, &WorkerError) -> Option<u32> + Send + Sync + 'static) -> Self {
        self.rank = Box::new(rank);
        self
    }
}

impl<K> Default for SupervisorOptions<K> {
    fn default() -> Self {
        Self {
            backoff: Backoff::default(),
            stable_after: Duration::from_secs(60),
            grace: Duration::from_secs(30),
            rank: Box::new(|_, _| None),
        }
    }
}

impl<K> fmt::Debug for SupervisorOptions<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SupervisorOptions")
            .field("backoff", &self.backoff)
            .field("stable_after", &self.stable_after)
            .field("grace", &self.grace)
            .finish_non_exhaustive()
    }
}

/// Sets [`SupervisorOptions`] and creates the supervisor in one chain. From [`Supervisor::builder`].
#[must_use]
pub struct Builder<K> {
    pub(super) name: String,
    pub(super) options: SupervisorOptions<K>,
}

impl<K: Key> Builder<K> {
    /// See [`SupervisorOptions::with_backoff`].
    pub fn backoff(self, backoff: Backoff) -> Self {
        Self { options: self.options.with_backoff(backoff), ..self }
    }

    /// See [`SupervisorOptions::with_stable_after`].
    pub fn stable_after(self, run: Duration) -> Self {
        Self { options: self.options.with_stable_after(run), ..self }
    }

    /// See [`SupervisorOptions::with_grace`].
    pub fn grace(self, grace: Duration) -> Self {
        Self { options: self.options.with_grace(grace), ..self }
    }

    /// See [`SupervisorOptions::with_fatal`].
    pub fn fatal(self, rank: impl Fn(&K, &WorkerError) -> Option<u32> + Send + Sync + 'static) -> Self {
        Self { options: self.options.with_fatal(rank), ..self }
    }

    /// A supervisor with no workers yet.
    pub fn build(self) -> Supervisor<K> {
        Supervisor::with_options(self.name, self.options)
    }
}

impl<K> fmt::Debug for Builder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("name", &self.name).finish_non_exhaustive()
    }
}
