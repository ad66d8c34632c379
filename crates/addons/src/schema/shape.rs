//! Refuses a schema that would take too much memory or stack to compile, and notes what its patterns cost.

use std::collections::{BTreeMap, HashMap};

use jsonschema::{Draft, PatternOptions};
use serde_json::{Value, json};

use super::{Violation, resolve};
use crate::budget::Budget;

/// The compiler recurses through references. This bounds the levels that it can pass on one way through them.
const MOST_LEVELS: usize = 300;
const LONGEST_POINTER: usize = 4096;
const LONGEST_PATTERN: usize = 16 << 10;
/// A pattern counts as the first of these that it compiles within.
const PATTERN_SIZES: [usize; 5] = [2 << 10, 16 << 10, 128 << 10, 1 << 20, 8 << 20];
const MATCH_CACHE_BYTES: usize = 64 << 10;
const MOST_BACKTRACKS: usize = 100_000;

#[derive(Debug, Clone, Copy)]
pub(super) struct Pattern {
    size: u64,
    backtracks: bool,
}

impl Pattern {
    /// In the worst case, in which each byte visits each state.
    pub fn steps(self, text: &str) -> u64 {
        let (length, each) = (text.len() as u64, self.size >> 10);
        let once = 1 + length * each / 2;
        if self.backtracks { once.saturating_mul(1 + length / 16) + MOST_BACKTRACKS as u64 / 20 } else { once }
    }
}

pub(super) type Patterns = HashMap<String, Pattern>;

pub(super) fn pattern_options() -> PatternOptions<jsonschema::FancyRegex> {
    let [.., largest] = PATTERN_SIZES;
    PatternOptions::fancy_regex().size_limit(largest).dfa_size_limit(MATCH_CACHE_BYTES).backtrack_limit(MOST_BACKTRACKS)
}

/// `None` if it is too large, or no pattern.
fn measure(pattern: &str) -> Option<Pattern> {
    let (schema, options) = (json!({"pattern": pattern}), || jsonschema::options().with_draft(Draft::Draft4));
    PATTERN_SIZES.into_iter().filter(|_| pattern.len() <= LONGEST_PATTERN).find_map(|size| {
        if options().with_pattern_options(PatternOptions::regex().size_limit(size)).build(&schema).is_ok() {
            return Some(Pattern { size: size as u64, backtracks: false });
        }
        // Each part between its lookarounds is compiled by itself.
        let size = (size * (1 + pattern.matches('(').count()), pattern_options().size_limit(size));
        let has_extras = pattern.contains("(?") || pattern.contains('\\');
        (has_extras && options().with_pattern_options(size.1).build(&schema).is_ok())
            .then_some(Pattern { size: size.0 as u64, backtracks: true })
    })
}

pub(super) fn check(root: &Value, budget: &mut Budget) -> Result<Patterns, Violation> {
    let mut survey = Survey { root, budget, patterns: Patterns::new(), targets: BTreeMap::from([("#", root)]) };
    survey.walk(root, "")?;
    let mut levels = 0;
    for target in survey.targets.values() {
        survey.budget.value(target)?;
        levels += deepest_reference(target).unwrap_or(0);
        if levels > MOST_LEVELS {
            let message = format!("what $ref leads to may lead on through {MOST_LEVELS} levels in all");
            return Err(Violation { pointer: String::new(), message });
        }
    }
    Ok(survey.patterns)
}

fn deepest_reference(part: &Value) -> Option<usize> {
    let below = match part {
        Value::Object(fields) if fields.get("$ref").is_some_and(Value::is_string) => Some(0),
        Value::Object(fields) => fields.values().filter_map(deepest_reference).max(),
        Value::Array(items) => items.iter().filter_map(deepest_reference).max(),
        _ => None,
    };
    below.map(|levels| levels + 1)
}

/// Looks at every part, since a reference can make a schema of any.
struct Survey<'a> {
    root: &'a Value,
    budget: &'a mut Budget,
    patterns: Patterns,
    targets: BTreeMap<&'a str, &'a Value>,
}

impl<'a> Survey<'a> {
    fn walk(&mut self, part: &'a Value, pointer: &str) -> Result<(), Violation> {
        let wrong = |at: &str, message: String| Err(Violation { pointer: format!("{pointer:.300}{at}"), message });
        if pointer.len() > LONGEST_POINTER {
            return wrong("", format!("the names that lead to a part may have {LONGEST_POINTER} bytes together"));
        }
        self.budget.bytes(pointer.len() as u64)?;
        if let Some(reference) = part["$ref"].as_str() {
            // The validator would read these two in another way than the estimate of its work does.
            let is_plain = !reference.contains('%') && !reference.split('/').rev().skip(1).any(|step| step == "enum");
            let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
            let Some(target) = target.filter(|_| is_plain && resolve(self.root, part).is_some()) else {
                return wrong("/$ref", "this $ref leads outside the file, nowhere, or back to itself".into());
            };
            self.targets.insert(reference, target);
        }
        let names = part["patternProperties"].as_object().into_iter().flat_map(|all| all.keys().map(String::as_str));
        for text in names.chain(part["pattern"].as_str()) {
            // What is no pattern fails the compilation, unless it is only data, such as a default.
            let pattern = self.patterns.get(text).copied().or_else(|| measure(text));
            let [.., largest] = PATTERN_SIZES;
            self.budget.bytes(pattern.map_or(largest as u64, |it| it.size + MATCH_CACHE_BYTES as u64))?;
            match pattern {
                Some(pattern) => drop(self.patterns.insert(text.to_owned(), pattern)),
                None if text.len() <= LONGEST_PATTERN => {}
                None => return wrong("", format!("a pattern may have {LONGEST_PATTERN} bytes")),
            }
        }
        match part {
            Value::Object(fields) => {
                fields.iter().try_for_each(|(name, it)| self.walk(it, &format!("{pointer}/{name}")))
            }
            Value::Array(items) => {
                items.iter().enumerate().try_for_each(|(at, it)| self.walk(it, &format!("{pointer}/{at}")))
            }
            _ => Ok(()),
        }
    }
}

/// Takes out what would give a part another draft or base, and so make its keywords and references mean something else.
pub(super) fn strip_identifiers(part: &mut Value) {
    match part {
        Value::Object(fields) => {
            fields.retain(|name, value| !(value.is_string() && ["$schema", "id", "$id"].contains(&name.as_str())));
            let inner = fields.iter_mut().filter(|(name, value)| !(*name == "enum" && value.is_array()));
            inner.for_each(|(_, value)| strip_identifiers(value));
        }
        Value::Array(items) => items.iter_mut().for_each(strip_identifiers),
        _ => {}
    }
}
