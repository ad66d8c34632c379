//! The turns that environments take for large messages, across all of a server's nodes.

use tarpan_kit::Turns;
use tarpan_model::id::Namespace;

pub(crate) struct LinkTurns {
    /// For working out answers, which holds a thread.
    pub answering: Turns<Namespace>,
    /// From before a large message is built until it is written, so that a thousand nodes do not mean a thousand
    /// copies.
    pub sending: Turns<Namespace>,
    /// The same for the large jobs of a node that has just connected. It reports nothing until it has them all, so they
    /// must not wait behind an environment's answers.
    pub connecting: Turns<Namespace>,
}

impl Default for LinkTurns {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            answering: Turns::new(cores.max(3), cores / 2),
            sending: Turns::new(32, 8),
            connecting: Turns::new(16, 8),
        }
    }
}
