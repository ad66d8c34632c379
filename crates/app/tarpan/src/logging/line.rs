//! A log event in the layouts that `nomad monitor` prints, as text and as JSON.

use std::fmt::Debug;

use bytes::Bytes;
use serde_json::{Map, Value};
use tarpan_link::MonitorOptions;
use tarpan_model::time::Timestamp;
use tracing::field::{Field, Visit};
use tracing::{Event, Level};

/// For the message and for each field.
const MAX_TEXT_BYTES: usize = 8 << 10;

pub(super) struct Line {
    time: Timestamp,
    level: Level,
    module: String,
    /// `file:line`.
    caller: Option<String>,
    message: String,
    fields: Vec<(&'static str, Value)>,
}

impl Line {
    pub fn of(event: &Event<'_>) -> Self {
        let metadata = event.metadata();
        let mut line = Self {
            level: *metadata.level(),
            module: metadata.target().trim_start_matches("tarpan_").replace("::", "."),
            caller: metadata.file().zip(metadata.line()).map(|(file, line)| format!("{file}:{line}")),
            ..Self::warning(String::new())
        };
        event.record(&mut line);
        line
    }

    /// One from the monitor itself.
    pub fn warning(message: String) -> Self {
        let (time, module) = (Timestamp::now(), "monitor".to_owned());
        Self { time, level: Level::WARN, module, caller: None, message, fields: Vec::new() }
    }

    pub fn redact(&mut self, field: &str) {
        self.fields.iter_mut().filter(|(name, _)| *name == field).for_each(|(_, value)| *value = "<redacted>".into());
    }

    /// With its line end.
    pub fn render(&self, options: MonitorOptions) -> Bytes {
        let caller = self.caller.as_deref().filter(|_| options.include_location);
        (if options.json { self.json(caller) } else { self.text(caller) } + "\n").into()
    }

    fn json(&self, caller: Option<&str>) -> String {
        let mut object = Map::from_iter(caller.map(|caller| ("@caller".to_owned(), caller.into())));
        object.insert("@level".into(), self.level.as_str().to_lowercase().into());
        object.insert("@message".into(), self.message.clone().into());
        object.insert("@module".into(), self.module.clone().into());
        object.insert("@timestamp".into(), format!("{:.6}", self.time.to_jiff()).into());
        object.extend(self.fields.iter().map(|(name, value)| ((*name).to_owned(), value.clone())));
        Value::from(object).to_string()
    }

    fn text(&self, caller: Option<&str>) -> String {
        let (level, caller) = (format!("[{}]", self.level), caller.map(|it| format!("{it}: ")).unwrap_or_default());
        let mut text = format!("{:.3} {level:7} {caller}{}: ", self.time.to_jiff(), self.module);
        for c in self.message.chars() {
            if c.is_control() { text.extend(c.escape_default()) } else { text.push(c) }
        }
        if !self.fields.is_empty() {
            text.push(':');
        }
        let is_word = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic() && c != '"');
        for (name, value) in &self.fields {
            text += &match value {
                Value::String(word) if is_word(word) => format!(" {name}={word}"),
                Value::String(other) => format!(" {name}={other:?}"),
                other => format!(" {name}={other}"),
            };
        }
        text
    }
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        let kept = &value[..value.floor_char_boundary(MAX_TEXT_BYTES)];
        let text = if kept.len() < value.len() { format!("{kept}…") } else { kept.to_owned() };
        if field.name() == "message" { self.message = text } else { self.fields.push((field.name(), text.into())) }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_error(&mut self, field: &Field, value: &(dyn std::error::Error + 'static)) {
        self.record_str(field, &tarpan_text::error_chain(value));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.fields.push((field.name(), value.into()));
    }
}
