//! The agents, for the names `nomad` and `nomad-client`.
//!
//! Invariant: they are fetched only for a query. A client agent that has lost its servers answers from its last copy.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tarpan_control::{AgentFeed, AgentService, Control};
use tarpan_link::AgentDirectory;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};

use super::directory::Lookup;
use super::instances::ServiceInstances;

/// A client agent asks its server at most this often, and a query waits for the answer until then.
const MAX_AGE: Duration = Duration::from_secs(1);

struct Indexed {
    servers: Arc<ServiceInstances>,
    /// `None` if they are hidden.
    clients: Option<Arc<ServiceInstances>>,
}

pub(super) struct Agents {
    /// For the agent's own server.
    own: Option<(Control, Mutex<AgentFeed>)>,
    /// Asks the agent's node to fetch them.
    pub(super) wanted: Notify,
    asked_at: Mutex<Option<Instant>>,
    answered_at: watch::Sender<Option<Instant>>,
    known: Mutex<Option<Indexed>>,
}

impl Agents {
    pub(super) fn new(own: Option<Control>) -> Self {
        let (wanted, asked_at, known) = Default::default();
        let own = own.map(|control| (control, Mutex::default()));
        Self { own, wanted, asked_at, answered_at: watch::Sender::new(None), known }
    }

    /// `None` if they have not changed.
    pub(super) fn learn(&self, update: Option<AgentDirectory>) {
        if let Some(AgentDirectory { servers, clients }) = update {
            let index = |all: Vec<_>| Arc::new(ServiceInstances::of(all.iter()));
            *self.known.lock() = Some(Indexed { servers: index(servers), clients: clients.map(index) });
        }
        self.answered_at.send_replace(Some(Instant::now()));
    }

    async fn refresh(&self) {
        if let Some((control, feed)) = &self.own {
            return self.learn(feed.lock().next_update(control));
        }
        let asked_at = {
            let mut asked_at = self.asked_at.lock();
            asked_at.take_if(|last| last.elapsed() >= MAX_AGE);
            *asked_at.get_or_insert_with(|| {
                self.wanted.notify_one();
                Instant::now()
            })
        };
        let mut answers = self.answered_at.subscribe();
        drop(timeout_at(asked_at + MAX_AGE, answers.wait_for(|answered_at| *answered_at >= Some(asked_at))).await);
    }

    pub(super) async fn find(&self, service: AgentService) -> Lookup {
        self.refresh().await;
        match (&*self.known.lock(), service) {
            (None, _) => Lookup::NotLoaded,
            (Some(known), AgentService::Servers) => Lookup::Instances(known.servers.clone()),
            (Some(known), AgentService::Clients) => known.clients.clone().map_or(Lookup::Hidden, Lookup::Instances),
        }
    }
}
