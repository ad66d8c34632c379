//! Turns for file work that may take long, of which no environment can hold all.

use tarpan_kit::Turns;
use tarpan_model::id::Namespace;

pub(crate) struct LongTurns {
    /// For unpacking an artifact and putting it in place, which holds a thread.
    pub unpacking: Turns<Namespace>,
    pub cloning: Turns<Namespace>,
    /// For a call of the API, which may list a large directory. It takes one of the node's disk turns too.
    pub browsing: Turns<Namespace>,
}

impl Default for LongTurns {
    fn default() -> Self {
        Self { unpacking: Turns::new(64, 4), cloning: Turns::new(128, 8), browsing: Turns::new(2, 1) }
    }
}
