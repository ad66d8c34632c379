//! Quarantines the jobs whose planning crashed this server, before it plans anything again.

use tarpan_crash::{Suspect, Suspects, Work};
use tarpan_state::command::QuarantineJob;
use tarpan_store::{Store, SubmitError};

pub(crate) async fn quarantine_suspects(store: &Store, suspects: &Suspects) -> Result<(), SubmitError> {
    for Suspect { work, cause } in suspects.list() {
        let Work::Planning { eval, index } = work else { continue };
        let reason = format!("planning evaluation {eval} brought a server down ({cause})");
        if let Some(job) = store.submit(QuarantineJob { eval, index, reason: reason.clone() }).await?.output {
            tracing::error!(job = %job.id, environment = %job.namespace, "a job is put in quarantine: {reason}");
        }
        suspects.dismiss(work);
    }
    Ok(())
}
