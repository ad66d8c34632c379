//! Concurrency limits for slow work on artifacts. No environment can take all the turns.

use tarpan_kit::Turns;
use tarpan_model::id::Namespace;

pub(crate) struct ArtifactTurns {
    /// For unpacking an artifact and putting it in place, which holds a thread.
    pub unpacking: Turns<Namespace>,
    /// For unpacking with a window that takes hundreds of megabytes. It takes a turn at `unpacking` too.
    pub large_windows: Turns<Namespace>,
    pub cloning: Turns<Namespace>,
}

impl Default for ArtifactTurns {
    fn default() -> Self {
        Self { unpacking: Turns::new(64, 4), large_windows: Turns::new(2, 1), cloning: Turns::new(128, 8) }
    }
}
