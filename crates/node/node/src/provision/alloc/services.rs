//! Runs the checks of the allocation's services. The services themselves are derived from its state, on each change.

use super::AllocProvision;
use crate::provision::AllocCx;
use crate::services::{self, CheckTurns};

/// It is always wanted, since an update in place can add a service.
#[derive(Default)]
pub(super) struct Services {
    turns: CheckTurns,
}

impl AllocProvision for Services {
    async fn follow(&self, cx: &AllocCx) {
        services::check(cx, &self.turns).await;
    }
}
