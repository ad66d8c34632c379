//! Reads typed values from the JSON that HCL gives: blocks are lists of objects, and scalars convert freely.
//!
//! Invariant: a key that nobody asks for is an error, and one pass reports every mistake.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde_json::Value;

/// Past this many mistakes unknown keys are no longer named, since the hint for each takes time.
const MAX_UNKNOWN_KEYS: usize = 100;

/// One mistake in a config.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error("unknown key {key:?}{hint}")]
    Unknown { key: String, hint: String },
    #[error("key {key:?} is required")]
    Missing { key: String },
    #[error("key {key:?} {problem}")]
    Invalid { key: String, problem: String },
    #[error("key {key:?} is not supported: {reason}")]
    Unsupported { key: String, reason: &'static str },
}

/// Every mistake in a config; never empty.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConfigErrors(pub Vec<ConfigError>);

impl fmt::Display for ConfigErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))
    }
}

impl std::error::Error for ConfigErrors {}

/// What a value should have been, as it reads after "must be".
pub(crate) struct Expected(String);

impl Expected {
    pub fn new(what: impl Into<String>) -> Self {
        Self(what.into())
    }
}

/// Whether a value that holds `${…}` is still to be replaced.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unresolved {
    Tolerated,
    Literal,
}

pub(crate) fn is_unresolved(text: &str) -> bool {
    text.contains("${")
}

/// ` (did you mean "x"?)` for the nearest of `known`, or nothing when none is near.
pub(crate) fn hint<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    tarpan_text::nearest(name, known).map_or_else(String::new, |meant| format!(" (did you mean {meant:?}?)"))
}

/// The keys of one block that are yet to be read.
pub(crate) struct Reader<'a> {
    prefix: String,
    unread: BTreeMap<&'a str, Vec<&'a Value>>,
    known: Vec<&'static str>,
    unresolved: Unresolved,
    errors: Vec<ConfigError>,
    warnings: Vec<String>,
}

impl<'a> Reader<'a> {
    /// Gives what `read` makes of a block, and warnings about its settings that have no effect.
    pub fn run<T>(
        entries: impl IntoIterator<Item = (&'a String, &'a Value)>,
        unresolved: Unresolved,
        read: impl FnOnce(&mut Self) -> T,
    ) -> Result<(T, Vec<String>), ConfigErrors> {
        let mut reader = Self::new(String::new(), entries, unresolved);
        let value = read(&mut reader);
        reader.refuse_unread();
        if reader.errors.is_empty() { Ok((value, reader.warnings)) } else { Err(ConfigErrors(reader.errors)) }
    }

    fn new(prefix: String, entries: impl IntoIterator<Item = (&'a String, &'a Value)>, unresolved: Unresolved) -> Self {
        let mut unread = BTreeMap::<_, Vec<_>>::new();
        for (key, value) in entries.into_iter().filter(|(_, value)| !value.is_null()) {
            unread.entry(key.as_str()).or_default().push(value);
        }
        Self { prefix, unread, known: Vec::new(), unresolved, errors: Vec::new(), warnings: Vec::new() }
    }

    fn refuse_unread(&mut self) {
        for key in std::mem::take(&mut self.unread).into_keys().take(MAX_UNKNOWN_KEYS.saturating_sub(self.errors.len()))
        {
            let hint = hint(key, self.known.iter().copied());
            self.errors.push(ConfigError::Unknown { key: self.path(key), hint });
        }
    }

    fn path(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    fn take_all(&mut self, key: &'static str) -> Vec<&'a Value> {
        self.known.push(key);
        self.unread.remove(key).unwrap_or_default()
    }

    pub fn invalid(&mut self, key: &str, problem: impl Into<String>) {
        self.errors.push(ConfigError::Invalid { key: self.path(key), problem: problem.into() });
    }

    fn scalar(&mut self, key: &str, value: &Value) -> Option<String> {
        let found = match value {
            Value::String(text) if text.contains('\0') => "text with a NUL character",
            Value::String(text) => return Some(text.clone()),
            Value::Number(number) => return Some(number.to_string()),
            Value::Bool(flag) => return Some(flag.to_string()),
            Value::Null => "null",
            Value::Array(items) if items.first().is_some_and(Value::is_object) => "a block",
            Value::Array(_) => "a list",
            Value::Object(_) => "a block",
        };
        self.invalid(key, format!("has {found} where a string, number or boolean belongs"));
        None
    }

    pub fn convert<T>(&mut self, key: &str, text: &str, parse: impl FnOnce(&str) -> Result<T, Expected>) -> Option<T> {
        if self.unresolved == Unresolved::Tolerated && is_unresolved(text) {
            return None;
        }
        parse(text).map_err(|Expected(expected)| self.invalid(key, format!("must be {expected}, not {text:?}"))).ok()
    }

    /// An empty string reads as absent.
    pub fn text(&mut self, key: &'static str) -> Option<String> {
        let value = self.take_all(key).pop()?;
        self.scalar(key, value).filter(|text| !text.is_empty())
    }

    pub fn required(&mut self, key: &'static str) -> String {
        let errors = self.errors.len();
        let text = self.text(key);
        if text.is_none() && self.errors.len() == errors {
            self.errors.push(ConfigError::Missing { key: self.path(key) });
        }
        text.unwrap_or_default()
    }

    pub fn parsed<T>(&mut self, key: &'static str, parse: impl FnOnce(&str) -> Result<T, Expected>) -> Option<T> {
        let text = self.text(key)?;
        self.convert(key, &text, parse)
    }

    pub fn boolean(&mut self, key: &'static str) -> Option<bool> {
        self.parsed(key, |text| match text {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err(Expected::new("true or false")),
        })
    }

    pub fn flag(&mut self, key: &'static str) -> bool {
        self.boolean(key).unwrap_or(false)
    }

    pub fn integer(&mut self, key: &'static str, min: i64, max: i64) -> Option<i64> {
        self.parsed(key, |text| {
            let number = text.strip_suffix(".0").unwrap_or(text).parse().ok();
            number.filter(|n| (min..=max).contains(n)).ok_or_else(|| match max {
                i64::MAX => Expected::new(format!("a whole number of at least {min}")),
                _ => Expected::new(format!("a whole number from {min} to {max}")),
            })
        })
    }

    /// Reads more than Go's syntax, such as `10min`, which stored jobs may have.
    pub fn duration(&mut self, key: &'static str) -> Option<Duration> {
        self.parsed(key, |text| {
            let duration = text.parse::<jiff::SignedDuration>().ok().and_then(|it| Duration::try_from(it).ok());
            duration.ok_or_else(|| Expected::new("a duration such as \"5m\""))
        })
    }

    pub fn choice(&mut self, key: &'static str, choices: &[&str]) -> Option<String> {
        self.parsed(key, |text| match choices.contains(&text) {
            true => Ok(text.to_owned()),
            false => Err(Expected::new(format!("one of {}", choices.join(", ")))),
        })
    }

    pub fn optional_list(&mut self, key: &'static str) -> Option<Vec<String>> {
        match self.take_all(key).pop()? {
            Value::Array(items) => Some(items.iter().filter_map(|item| self.scalar(key, item)).collect()),
            _ => {
                self.invalid(key, "must be a list, such as [\"a\", \"b\"]");
                None
            }
        }
    }

    pub fn list(&mut self, key: &'static str) -> Vec<String> {
        self.optional_list(key).unwrap_or_default()
    }

    pub fn parsed_list<T>(&mut self, key: &'static str, parse: impl Fn(&str) -> Result<T, Expected>) -> Vec<T> {
        self.list(key).iter().filter_map(|text| self.convert(key, text, &parse)).collect()
    }

    fn objects(&mut self, key: &'static str) -> Vec<&'a serde_json::Map<String, Value>> {
        let values = self.take_all(key).into_iter();
        let items = values.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        items.map(Value::as_object).collect::<Option<_>>().unwrap_or_else(|| {
            self.invalid(key, "must be a block");
            Vec::new()
        })
    }

    /// Free keys with scalar values, merged over repeated blocks.
    pub fn map(&mut self, key: &'static str) -> BTreeMap<String, String> {
        let entries = self.objects(key).into_iter().flatten();
        entries
            .filter_map(|(name, value)| Some((name.clone(), self.scalar(&format!("{key}.{name}"), value)?)))
            .collect()
    }

    fn nested<T>(
        &mut self,
        key: &str,
        entries: impl IntoIterator<Item = (&'a String, &'a Value)>,
        read: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let mut inner = Self::new(format!("{}.", self.path(key)), entries, self.unresolved);
        inner.errors = std::mem::take(&mut self.errors);
        let value = read(&mut inner);
        inner.refuse_unread();
        self.errors = inner.errors;
        self.warnings.append(&mut inner.warnings);
        value
    }

    /// A block that is given once; repeats are merged.
    pub fn block<T>(&mut self, key: &'static str, read: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let objects = self.objects(key);
        (!objects.is_empty()).then(|| self.nested(key, objects.into_iter().flatten(), read))
    }

    pub fn blocks<T>(&mut self, key: &'static str, read: impl Fn(&mut Self) -> T) -> Vec<T> {
        self.objects(key).into_iter().map(|object| self.nested(key, object, &read)).collect()
    }

    pub fn unsupported(&mut self, key: &'static str, reason: &'static str) {
        if !self.take_all(key).is_empty() {
            self.errors.push(ConfigError::Unsupported { key: self.path(key), reason });
        }
    }

    pub fn no_effect(&mut self, key: &'static str, reason: &str) {
        if !self.take_all(key).is_empty() {
            self.warnings.push(format!("{} has no effect: {reason}", self.path(key)));
        }
    }
}
