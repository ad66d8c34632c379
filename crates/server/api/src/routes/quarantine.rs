//! Lists what is in quarantine in an agent's health. The agent stays healthy, since it serves everything else.

use tarpan_state::Snapshot;
use tarpan_wire::agent::Health;

use crate::Settings;

const MAX_NAMED: usize = 10;

pub(super) fn add_to(health: &mut Health, settings: &Settings, state: Option<&Snapshot>) {
    if let Some((server, state)) = health.server.as_mut().zip(state) {
        for (key, quarantine) in state.quarantined_jobs().take(MAX_NAMED) {
            // Health needs no token, and a job's name is private to its environment.
            let job = match settings.access_control {
                true => "a job".to_owned(),
                false => format!("job {:?} of environment {:?}", key.id, key.namespace),
            };
            server.note(format!("{job} is in quarantine: {}", quarantine.reason));
        }
    }
    if let Some((client, node)) = health.client.as_mut().zip(settings.node_health.as_ref()) {
        for id in node.0().quarantined.into_iter().take(MAX_NAMED) {
            client.note(format!("allocation {id} is in quarantine: it brought the agent down"));
        }
    }
}
