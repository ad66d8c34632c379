//! Restarts the tasks whose templates have changed, when it is the allocation's turn.

use super::AllocProvision;
use crate::provision::AllocCx;
use crate::restarts;

#[derive(Default)]
pub(super) struct TemplateRestarts;

impl AllocProvision for TemplateRestarts {
    async fn follow(&self, cx: &AllocCx) {
        restarts::follow(cx).await;
    }
}
