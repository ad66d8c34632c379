//! Turns for file work that may take long, of which no environment can hold all.

use tarpan_kit::Turns;
use tarpan_model::id::Namespace;

pub(crate) struct LongTurns {
    /// For unpacking an artifact and putting it in place, which holds a thread.
    pub unpacking: Turns<Namespace>,
    /// For unpacking with a window that takes hundreds of megabytes. It takes a turn at `unpacking` too.
    pub large_windows: Turns<Namespace>,
    pub cloning: Turns<Namespace>,
    /// For a call of the API, which may list a large directory. It takes one of the node's disk turns too.
    pub browsing: Turns<Namespace>,
}

impl Default for LongTurns {
    fn default() -> Self {
        Self {
            unpacking: Turns::new(64, 4),
            large_windows: Turns::new(2, 1),
            cloning: Turns::new(128, 8),
            browsing: Turns::new(2, 1),
        }
    }
}
