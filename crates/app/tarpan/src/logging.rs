//! Sends the agent's log to standard error.

use std::sync::OnceLock;

use tarpan_config::LogConfig;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

/// A process has one log, so it has one of these.
static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

fn filter(level: LevelFilter) -> Targets {
    // Libraries log only warnings and errors: their debug lines may hold whole requests, with secrets.
    Targets::new().with_target("tarpan", level).with_default(level.min(LevelFilter::WARN))
}

pub fn start(config: &LogConfig, default_level: LevelFilter) {
    let (filter, handle) = reload::Layer::new(filter(config.level.unwrap_or(default_level)));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_file(config.include_location)
        .with_line_number(config.include_location)
        // Reporting a failed write would panic once the terminal is gone.
        .log_internal_errors(false);
    let lines = if config.json { lines.json().flatten_event(true).boxed() } else { lines.with_target(false).boxed() };
    tracing_subscriber::registry().with(filter).with(lines).init();
    FILTER.get_or_init(|| handle);
    if config.json {
        // The usual report has several lines, and none is JSON.
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    }
}

pub fn set_level(level: LevelFilter) {
    if let Some(handle) = FILTER.get() {
        // This fails only if the log is gone, and it lasts as long as the process.
        let _ = handle.reload(filter(level));
    }
}
