//! Copies log events to those who follow them.
//!
//! Invariant: logging never waits for a monitor. One that falls behind loses lines, and is told how many.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use tarpan_link::{LogLevel, MonitorOptions};
use tokio::sync::mpsc::{self, error::TrySendError};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

use super::line::Line;

const MAX_MONITORS: usize = 16;
const QUEUED_LINES: usize = 512;
/// It logs what hooks print, which only a management token may read.
const HOOK_OUTPUT: &str = "tarpan_addons::log";
/// The errors that it logs quote what a hook printed last, and an environment's values.
const ADDON_TASKS: &str = "tarpan_addons::engine";

static MONITORS: Mutex<Vec<Monitor>> = Mutex::new(Vec::new());

struct Monitor {
    options: MonitorOptions,
    lines: mpsc::Sender<Bytes>,
    dropped: Arc<AtomicU64>,
}

impl Monitor {
    fn level(&self) -> LevelFilter {
        match self.options.level {
            LogLevel::Off => LevelFilter::OFF,
            LogLevel::Error => LevelFilter::ERROR,
            LogLevel::Warn => LevelFilter::WARN,
            LogLevel::Info => LevelFilter::INFO,
            LogLevel::Debug => LevelFilter::DEBUG,
            LogLevel::Trace => LevelFilter::TRACE,
        }
    }

    fn offer(&self, line: &Line) {
        match self.lines.try_reserve() {
            Ok(place) => place.send(line.render(self.options)),
            Err(TrySendError::Full(())) => _ = self.dropped.fetch_add(1, Relaxed),
            Err(TrySendError::Closed(())) => {}
        }
    }
}

/// The most that any monitor wants.
pub(super) fn level() -> LevelFilter {
    MONITORS.lock().iter().map(Monitor::level).max().unwrap_or(LevelFilter::OFF)
}

pub(super) struct ToMonitors;

impl<S: Subscriber> Layer<S> for ToMonitors {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let metadata = event.metadata();
        if *metadata.level() > level() || metadata.target() == HOOK_OUTPUT {
            return;
        }
        let mut line = Line::of(event);
        if metadata.target() == ADDON_TASKS {
            line.redact("error");
        }
        MONITORS.lock().iter().filter(|it| *metadata.level() <= it.level()).for_each(|it| it.offer(&line));
    }
}

/// Dropping it ends the monitor.
struct Reader {
    options: MonitorOptions,
    lines: mpsc::Receiver<Bytes>,
    dropped: Arc<AtomicU64>,
}

impl Reader {
    async fn next(&mut self) -> Option<Bytes> {
        match self.dropped.swap(0, Relaxed) {
            0 => self.lines.recv().await,
            count => {
                Some(Line::warning(format!("Monitor dropped {count} logs: it is read too slowly")).render(self.options))
            }
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.lines.close();
        MONITORS.lock().retain(|monitor| !monitor.lines.is_closed());
        super::update_filter();
    }
}

/// `None` if there are too many monitors already.
pub(super) fn follow(options: MonitorOptions) -> Option<BoxStream<'static, Bytes>> {
    let ((sender, lines), dropped) = (mpsc::channel(QUEUED_LINES), Arc::<AtomicU64>::default());
    {
        let mut monitors = MONITORS.lock();
        if monitors.len() >= MAX_MONITORS {
            return None;
        }
        monitors.push(Monitor { options, lines: sender, dropped: dropped.clone() });
    }
    super::update_filter();
    let reader = Reader { options, lines, dropped };
    Some(stream::unfold(reader, |mut reader| async { Some((reader.next().await?, reader)) }).boxed())
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tracing_subscriber::prelude::*;

    use super::*;

    fn waiting(monitor: &mut BoxStream<'static, Bytes>) -> Vec<String> {
        let lines = std::iter::from_fn(|| monitor.next().now_or_never()?);
        lines.map(|line| str::from_utf8(&line).unwrap().split_once(' ').unwrap().1.to_owned()).collect()
    }

    /// One test, since the monitors are the process's.
    #[test]
    fn monitors_get_their_level_are_bounded_and_leave_nothing_behind() {
        let _log = tracing_subscriber::registry().with(ToMonitors).set_default();
        let at = |level| follow(MonitorOptions { level, json: false, include_location: false });
        let (mut debug, mut warn) = (at(LogLevel::Debug).unwrap(), at(LogLevel::Warn).unwrap());
        tracing::debug!(target: "tarpan_node::gc", path = "a b", count = 2, "two\nlines");
        tracing::debug!(target: "tarpan_addons::log", line = "hunter2", "add-ons");
        tracing::error!(target: "tarpan", "{}", "x".repeat(100_000));
        let seen = waiting(&mut debug);
        assert_eq!(seen[0], "[DEBUG] node.gc: two\\nlines: path=\"a b\" count=2\n");
        assert!(seen.len() == 2 && seen[1].len() < 10_000, "{}", seen.len());
        assert_eq!(waiting(&mut warn), seen[1..]);

        tracing::warn!(target: "tarpan_addons::engine", task = "run", error = ?"exit 1: hunter2", "failed");
        assert_eq!(waiting(&mut debug), ["[WARN]  addons.engine: failed: task=run error=<redacted>\n"]);

        (0..QUEUED_LINES + 7).for_each(|_| tracing::info!("more"));
        let seen = waiting(&mut debug);
        assert!(seen.len() == QUEUED_LINES + 1 && seen.iter().any(|line| line.contains("dropped 7 logs")));

        let more: Vec<_> = std::iter::from_fn(|| at(LogLevel::Error)).take(100).collect();
        assert_eq!((more.len(), level()), (MAX_MONITORS - 2, LevelFilter::DEBUG));
        drop((debug, warn, more));
        assert!(MONITORS.lock().is_empty());
        assert_eq!(level(), LevelFilter::OFF);
    }
}
