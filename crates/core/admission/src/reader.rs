//! Takes typed values out of one block of a normalised job, and reports problems at that block.
//!
//! Invariant: a key that is set and that nobody took is refused by name. A value that cannot be read is reported and
//! reads as absent, so that reading goes on.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde_json::Value;
use tarpan_jobspec::BlockSchema;
use tarpan_model::job::Object;
use tarpan_model::time::Nanos;
use tarpan_model::{Labels, UnknownWord};
use tarpan_text::nearest;

use crate::report::{ProblemKind, Report};

/// The most blocks of one kind in one block.
const MAX_BLOCKS: usize = 1000;
const MAX_PER_JOB: usize = 2000;
/// A step is about the work of reading one byte.
const MAX_STEPS: usize = 64_000_000;
/// The work of making a string, in steps.
pub const STEPS_PER_NAME: usize = 32;
/// A hint compares each letter of a name with each letter of every other.
const MAX_HINTS: usize = 10;
const MAX_HINTED_NAME_BYTES: usize = 64;

pub struct Reader<'r> {
    at: String,
    schema: BlockSchema,
    unread: Object,
    report: &'r Report,
}

/// Whether it is a value that API clients send for "not set".
pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.values().all(is_empty),
    }
}

/// `; did you mean "x"?`, or nothing.
pub fn hint<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, known.into_iter().take(MAX_BLOCKS))
        .map_or_else(String::new, |near| format!("; did you mean {near:?}?"))
}

fn object(value: Value) -> Object {
    match value {
        Value::Object(entries) => entries,
        _ => Object::new(),
    }
}

fn list(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items,
        _ => Vec::new(),
    }
}

fn string(value: Value) -> String {
    match value {
        Value::String(text) => text,
        _ => String::new(),
    }
}

impl<'r> Reader<'r> {
    pub fn job<T>(job: Value, report: &'r Report, read: impl FnOnce(&mut Self) -> T) -> T {
        Self { at: String::new(), schema: BlockSchema::job(), unread: object(job), report }.run(read)
    }

    fn run<T>(mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let value = read(&mut self);
        for key in self.unread.iter().filter(|(_, value)| !is_empty(value)).map(|(key, _)| key) {
            if self.schema.keys().any(|known| known == key) {
                self.unsupported(self.name(key));
            } else {
                self.invalid(format!("there is no field {key:?}{}", self.hint(key, self.schema.keys())));
            }
        }
        value
    }

    /// For reports about a part of the job that has been read.
    pub fn at(&self, place: String) -> Self {
        Self { at: place, schema: self.schema, unread: Object::new(), report: self.report }
    }

    /// What a job file calls `key`.
    pub fn name<'k>(&self, key: &'k str) -> &'k str {
        self.schema.name_of(key)
    }

    pub fn invalid(&self, message: impl Display) {
        self.report.add(ProblemKind::Invalid, &self.at, message);
    }

    pub fn require(&self, holds: bool, message: impl Display) {
        if !holds {
            self.invalid(message);
        }
    }

    pub fn unsupported(&self, what: impl Display) {
        self.report.add(ProblemKind::Unsupported, &self.at, format_args!("Tarpan does not support {what}"));
    }

    pub fn warn(&self, message: impl Display) {
        self.report.add(ProblemKind::Warning, &self.at, message);
    }

    /// Counts `more` of something that is costly to check, and refuses a job that has too many in all.
    pub fn within_limit(&self, what: &'static str, more: usize) -> bool {
        let within = self.report.count(what, more) <= MAX_PER_JOB;
        if !within {
            self.report.add(ProblemKind::Invalid, "", format_args!("the job has more than {MAX_PER_JOB} {what}"));
        }
        within
    }

    /// Counts work that grows faster than the job's text, before it is done, and refuses a job that takes too much.
    pub fn charge_steps(&self, steps: usize) -> bool {
        let within = self.report.count("steps", steps) <= MAX_STEPS;
        if !within {
            let message = format_args!(
                "checking the job takes more than {} million steps; it has too many names, ports or meta for its tasks",
                MAX_STEPS / 1_000_000
            );
            self.report.add(ProblemKind::Invalid, "", message);
        }
        within
    }

    /// A [`hint`], for the first few mistakes of a job.
    pub fn hint<'a>(&self, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
        if name.len() > MAX_HINTED_NAME_BYTES || self.report.count("hints", 1) > MAX_HINTS {
            return String::new();
        }
        hint(name, known)
    }

    /// Compiles a regular expression as the scheduler will, out of the job's budget.
    pub fn check_pattern(&self, pattern: &str) -> Result<(), tarpan_constraint::PatternError> {
        self.report.patterns.borrow_mut().check(pattern)
    }

    /// Reports a problem of the job as a whole.
    pub fn invalid_job(&self, message: impl Display) {
        self.report.add(ProblemKind::Invalid, "", message);
    }

    /// Reports each name that occurs twice.
    pub fn unique<N: Ord + Display>(&self, what: &str, names: impl IntoIterator<Item = N>) {
        let mut seen = std::collections::BTreeSet::new();
        for name in names {
            if let Some(name) = seen.replace(name) {
                self.invalid(format_args!("{what} \"{name}\" is there twice"));
            }
        }
    }

    pub fn peek(&self, key: &str) -> &Value {
        self.unread.get(key).unwrap_or(&Value::Null)
    }

    pub fn take(&mut self, key: &str) -> Value {
        self.unread.get_mut(key).map(Value::take).unwrap_or_default()
    }

    pub fn put_back(&mut self, key: &str, value: Value) {
        self.unread.insert(key.to_owned(), value);
    }

    /// Drops keys that a server sets, or that say nothing new.
    pub fn discard(&mut self, keys: &[&str]) {
        keys.iter().for_each(|key| drop(self.take(key)));
    }

    pub fn no_effect(&mut self, key: &str, why: &str) {
        if !is_empty(&self.take(key)) {
            self.warn(format_args!("{} has no effect: {why}", self.name(key)));
        }
    }

    /// Refuses a block even if it is empty.
    pub fn refuse(&mut self, key: &str, feature: &str) {
        let value = self.take(key);
        if value.is_object() || !is_empty(&value) {
            self.unsupported(format_args!("{feature} (the {} block)", self.name(key)));
        }
    }

    pub fn text(&mut self, key: &str) -> String {
        string(self.take(key))
    }

    pub fn text_or(&mut self, key: &str, default: &str) -> String {
        Some(self.text(key)).filter(|text| !text.is_empty()).unwrap_or_else(|| default.to_owned())
    }

    pub fn required(&mut self, key: &str) -> String {
        let text = self.text(key);
        self.require(!text.is_empty(), format_args!("{} is missing", self.name(key)));
        text
    }

    /// Text of any type that parses. The empty text is absent.
    pub fn parsed<T: FromStr<Err: Display>>(&mut self, key: &str) -> Option<T> {
        let text = Some(self.text(key)).filter(|text| !text.is_empty())?;
        text.parse().map_err(|why| self.invalid(format_args!("{}: {why}", self.name(key)))).ok()
    }

    /// One of an enum's words. The empty text is absent.
    pub fn word<T: FromStr<Err = UnknownWord>>(&mut self, key: &str) -> Option<T> {
        let text = Some(self.text(key)).filter(|text| !text.is_empty())?;
        let refuse = |why: UnknownWord| {
            self.invalid(format_args!("{}: {why}{}", self.name(key), self.hint(&text, why.expected.iter().copied())));
        };
        text.parse().map_err(refuse).ok()
    }

    pub fn flag(&mut self, key: &str) -> bool {
        self.flag_or(key, false)
    }

    pub fn flag_or(&mut self, key: &str, default: bool) -> bool {
        self.take(key).as_bool().unwrap_or(default)
    }

    pub fn number<T: TryFrom<i64> + PartialOrd + Display>(&mut self, key: &str, range: RangeInclusive<T>) -> Option<T> {
        let written = self.take(key).as_i64()?;
        let number = T::try_from(written).ok().filter(|number| range.contains(number));
        let (name, (least, most)) = (self.name(key), range.into_inner());
        self.require(number.is_some(), format_args!("{name} must be from {least} to {most}, not {written}"));
        number
    }

    pub fn count(&mut self, key: &str) -> Option<u32> {
        self.number(key, 0..=i32::MAX as u32)
    }

    /// A length of time that is not negative.
    pub fn duration(&mut self, key: &str) -> Option<Nanos> {
        let length = Nanos(self.take(key).as_i64()?);
        self.require(length.0 >= 0, format_args!("{} cannot be negative", self.name(key)));
        Some(length).filter(|length| length.0 >= 0)
    }

    pub fn texts(&mut self, key: &str) -> Vec<String> {
        list(self.take(key)).into_iter().map(string).collect()
    }

    pub fn labels(&mut self, key: &str) -> Labels {
        self.object(key).into_iter().map(|(name, value)| (name, string(value))).collect()
    }

    pub fn object(&mut self, key: &str) -> Object {
        object(self.take(key))
    }

    fn inner(&self, key: &str, which: &str, value: Value) -> Self {
        let name = if key == "ReservedPorts" { "port" } else { self.name(key) };
        let at = format!("{}{}{name}{which}", self.at, if self.at.is_empty() { "" } else { ", " });
        Self { at, schema: self.schema.inner(key).unwrap_or(self.schema), unread: object(value), report: self.report }
    }

    pub fn block<T>(&mut self, key: &str, read: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let value = self.take(key);
        value.is_object().then(|| self.inner(key, "", value).run(read))
    }

    /// Reads an absent block as an empty one.
    pub fn block_or_empty<T>(&mut self, key: &str, read: impl FnOnce(&mut Self) -> T) -> T {
        let value = self.take(key);
        self.inner(key, "", value).run(read)
    }

    /// A list of blocks, or a map of them by name.
    pub fn blocks<T>(&mut self, key: &str, mut read: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let values = match self.take(key) {
            Value::Object(by_name) => Vec::from_iter(by_name.into_iter().map(|(name, mut value)| {
                value["Name"] = name.into();
                value
            })),
            other => list(other),
        };
        let total = values.len();
        self.require(total <= MAX_BLOCKS, format_args!("there are more than {MAX_BLOCKS} {} blocks", self.name(key)));
        let read_one = |(position, value): (usize, Value)| {
            let named =
                ["Name", "Label", "DestPath"].iter().filter_map(|key| value[key].as_str()).find(|n| !n.is_empty());
            let which = match named {
                Some(name) => format!(" {:?}", format!("{name:.128}")),
                None if total > 1 => format!(" {}", position + 1),
                None => String::new(),
            };
            self.inner(key, &which, value).run(&mut read)
        };
        values
            .into_iter()
            .take(MAX_BLOCKS)
            .take_while(|_| self.report.should_continue())
            .enumerate()
            .map(read_one)
            .collect()
    }

    /// Reads part of each block in a list, and leaves the rest for [`Self::blocks`].
    pub fn preview<T>(&mut self, key: &str, inner_key: &str, mut read: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let mut values = list(self.take(key));
        let read_one = |value: &mut Value| {
            let which = format!(" {:?}", format!("{:.128}", value["Name"].as_str().unwrap_or_default()));
            let mut reader = self.inner(key, &which, value[inner_key].take());
            reader.schema = reader.schema.inner(inner_key).unwrap_or(reader.schema);
            let found = read(&mut reader);
            value[inner_key] = reader.unread.into();
            found
        };
        let found = values.iter_mut().take(MAX_BLOCKS).map(read_one).collect();
        self.put_back(key, values.into());
        found
    }
}
