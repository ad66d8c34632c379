//! The latest lines that an environment's hooks printed, and the outcomes of its tasks.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tarpan_bundle::Owner;
use tarpan_model::{id::Namespace, time::Timestamp};
use tarpan_wire::addon::LogLine;

const KEPT_LINES: usize = 1000;
const MAX_LINE_CHARS: usize = 2000;

pub struct HookLog {
    namespace: Namespace,
    lines: Mutex<VecDeque<LogLine>>,
}

impl HookLog {
    pub fn new(namespace: Namespace) -> Self {
        Self { namespace, lines: Mutex::default() }
    }

    pub fn write(&self, owner: &Owner, hook: &str, text: &str) {
        let (mut lines, time) = (self.lines.lock(), Timestamp::now());
        for text in text.lines().skip(text.lines().count().saturating_sub(KEPT_LINES)) {
            let text = format!("{text:.MAX_LINE_CHARS$}");
            tracing::debug!(environment = %self.namespace, module = %owner, hook, line = ?text, "add-ons");
            // Counted from the time in microseconds, so that numbers go on rising after a restart.
            let number = lines.back().map_or(time.0.unsigned_abs() / 1000, |last| last.number + 1);
            if lines.len() == KEPT_LINES {
                lines.pop_front();
            }
            lines.push_back(LogLine { number, time, module: owner.label().to_owned(), hook: hook.to_owned(), text });
        }
    }

    pub fn after(&self, number: u64) -> Vec<LogLine> {
        self.lines.lock().iter().filter(|line| line.number > number).cloned().collect()
    }
}
