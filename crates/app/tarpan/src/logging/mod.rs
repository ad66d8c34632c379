//! Sends the agent's log to standard error, and to whoever monitors it.
//!
//! Invariant: an event that neither wants is dropped at its call site, and a monitor changes nothing on standard error.

mod line;
mod monitors;

use std::sync::OnceLock;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use tarpan_config::LogConfig;
use tarpan_link::MonitorOptions;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

/// A process has one log, so it has one of each of these. The lock keeps two updates of the filter in order.
static FILTER: OnceLock<Mutex<reload::Handle<Targets, Registry>>> = OnceLock::new();
static STDERR_LEVEL: Mutex<LevelFilter> = Mutex::new(LevelFilter::OFF);

fn filter(level: LevelFilter) -> Targets {
    // Libraries log only warnings and errors: their debug lines may hold whole requests, with secrets.
    Targets::new().with_target("tarpan", level).with_default(level.min(LevelFilter::WARN))
}

fn stderr_level() -> LevelFilter {
    *STDERR_LEVEL.lock()
}

pub fn start(config: &LogConfig, default_level: LevelFilter) {
    *STDERR_LEVEL.lock() = config.level.unwrap_or(default_level);
    let (filter, handle) = reload::Layer::new(filter(stderr_level()));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr.with_filter(|event| *event.level() <= stderr_level()))
        .with_file(config.include_location)
        .with_line_number(config.include_location)
        // Reporting a failed write would panic once the terminal is gone.
        .log_internal_errors(false);
    let lines = if config.json { lines.json().flatten_event(true).boxed() } else { lines.with_target(false).boxed() };
    tracing_subscriber::registry().with(filter).with(lines).with(monitors::ToMonitors).init();
    FILTER.get_or_init(|| Mutex::new(handle));
    if config.json {
        // The usual report has several lines, and none is JSON.
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    }
}

pub fn set_level(level: LevelFilter) {
    *STDERR_LEVEL.lock() = level;
    update_filter();
}

/// Lets through what standard error or any monitor wants.
fn update_filter() {
    if let Some(handle) = FILTER.get() {
        let handle = handle.lock();
        // This fails only if the log is gone, and it lasts as long as the process.
        let _ = handle.reload(filter(stderr_level().max(monitors::level())));
    }
}

/// The log, for the API.
#[derive(Debug)]
pub struct ProcessLog;

impl tarpan_api::LogSource for ProcessLog {
    fn level(&self) -> String {
        stderr_level().to_string().to_uppercase()
    }

    fn follow(&self, options: MonitorOptions) -> Option<BoxStream<'static, Bytes>> {
        monitors::follow(options)
    }
}
