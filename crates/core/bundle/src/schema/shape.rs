//! Refuses a schema that would take too much memory or stack to compile, and notes what its patterns cost.

use std::collections::{BTreeMap, HashMap};

use jsonschema::{Draft, PatternOptions, Validator, error::ValidationErrorKind};
use serde_json::{Value, json};

use super::{SchemaError, SchemaErrorKind, depth, resolve};
use crate::budget::{Budget, OverBudget};

pub(super) const MAX_POINTER_BYTES: usize = 4096;
pub(super) const MAX_PATTERN_BYTES: usize = 16 << 10;
/// A pattern counts as the first of these that it compiles within.
const PATTERN_SIZES: [usize; 5] = [2 << 10, 16 << 10, 128 << 10, 1 << 20, 8 << 20];
const MATCH_CACHE_BYTES: usize = 64 << 10;
const MAX_BACKTRACKS: usize = 100_000;
/// Enough for an ordinary pattern and a short text.
const FEW_BACKTRACKS: usize = 1000;
const BACKTRACKS_PER_STEP: usize = 20;

pub(super) struct Pattern {
    size: u64,
    backtracks: bool,
    /// Searches like the pattern, but gives up after [`FEW_BACKTRACKS`].
    trial: Option<Validator>,
}

impl Pattern {
    /// For the worst case, in which each byte visits each state. The validator has one limit on backtracking for all
    /// texts, so a short text is first tried with a low limit, and is charged for the high one only if that fails.
    pub fn charge(&self, text: &str, budget: &mut Budget) -> Result<(), OverBudget> {
        let (length, each) = (text.len() as u64, self.size >> 10);
        let once = 1 + length * each / 2;
        if !self.backtracks {
            return budget.charge_steps(once);
        }
        let [few, many] = [FEW_BACKTRACKS, MAX_BACKTRACKS]
            .map(|backtracks| once.saturating_mul(1 + length / 16) + (backtracks / BACKTRACKS_PER_STEP) as u64);
        let Some(trial) = self.trial.as_ref().filter(|_| few < many / 2) else { return budget.charge_steps(many) };
        budget.charge_steps(few)?;
        let text = Value::from(text);
        let ends =
            trial.validate(&text).err().is_none_or(|it| matches!(it.kind(), ValidationErrorKind::Pattern { .. }));
        budget.charge_steps(if ends { few } else { many })
    }

    fn bytes(&self) -> u64 {
        (self.size + MATCH_CACHE_BYTES as u64) * (1 + u64::from(self.trial.is_some()))
    }
}

pub(super) type Patterns = HashMap<String, Pattern>;

pub(super) fn pattern_options() -> PatternOptions<jsonschema::FancyRegex> {
    let [.., largest] = PATTERN_SIZES;
    PatternOptions::fancy_regex().size_limit(largest).dfa_size_limit(MATCH_CACHE_BYTES).backtrack_limit(MAX_BACKTRACKS)
}

/// `None` if it is too large or invalid.
fn measure(pattern: &str) -> Option<Pattern> {
    let (schema, options) = (json!({"pattern": pattern}), || jsonschema::options().with_draft(Draft::Draft4));
    PATTERN_SIZES.into_iter().filter(|_| pattern.len() <= MAX_PATTERN_BYTES).find_map(|size| {
        if options().with_pattern_options(PatternOptions::regex().size_limit(size)).build(&schema).is_ok() {
            return Some(Pattern { size: size as u64, backtracks: false, trial: None });
        }
        // Each part between its lookarounds is compiled by itself.
        let (parts, limits) = (1 + pattern.matches('(').count(), || pattern_options().size_limit(size));
        let has_extras = pattern.contains("(?") || pattern.contains('\\');
        (has_extras && options().with_pattern_options(limits()).build(&schema).is_ok()).then(|| {
            // The alternative, which matches nothing, rules out a shortcut that `patternProperties` does not take.
            let tried = json!({"pattern": format!("(?:{pattern})|$a")});
            let trial = options().with_pattern_options(limits().backtrack_limit(FEW_BACKTRACKS)).build(&tried).ok();
            Pattern { size: (size * parts) as u64, backtracks: true, trial }
        })
    })
}

pub(super) fn check(root: &Value, budget: &mut Budget) -> Result<Patterns, SchemaError> {
    let mut walker = SchemaWalker { root, budget, patterns: Patterns::new(), targets: BTreeMap::from([("#", root)]) };
    walker.walk(root, "")?;
    walker.targets.values().try_for_each(|target| walker.budget.charge_value(target))?;
    depth::check(&walker.targets)?;
    Ok(walker.patterns)
}

/// Visits every nested value, since a reference can turn any of them into a schema.
struct SchemaWalker<'a> {
    root: &'a Value,
    budget: &'a mut Budget,
    patterns: Patterns,
    targets: BTreeMap<&'a str, &'a Value>,
}

impl<'a> SchemaWalker<'a> {
    fn walk(&mut self, part: &'a Value, pointer: &str) -> Result<(), SchemaError> {
        let invalid = |at: &str, kind| Err(SchemaError { pointer: format!("{pointer:.300}{at}"), kind });
        if pointer.len() > MAX_POINTER_BYTES {
            return invalid("", SchemaErrorKind::PointerTooLong);
        }
        self.budget.charge_bytes(pointer.len() as u64)?;
        if let Some(reference) = part["$ref"].as_str() {
            // The validator would read these two in another way than the estimate of its work does.
            let is_plain = !reference.contains('%') && !reference.split('/').rev().skip(1).any(|step| step == "enum");
            let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
            let Some(target) = target.filter(|_| is_plain && resolve(self.root, part).is_some()) else {
                return invalid("/$ref", SchemaErrorKind::BadReference);
            };
            self.targets.insert(reference, target);
        }
        let names = part["patternProperties"].as_object().into_iter().flat_map(|all| all.keys().map(String::as_str));
        for text in names.chain(part["pattern"].as_str()) {
            // An invalid pattern fails the compilation, unless it is only data, such as a default.
            let pattern = self.patterns.remove(text).or_else(|| measure(text));
            let [.., largest] = PATTERN_SIZES;
            self.budget.charge_bytes(pattern.as_ref().map_or(largest as u64, Pattern::bytes))?;
            match pattern {
                Some(pattern) => drop(self.patterns.insert(text.to_owned(), pattern)),
                None if text.len() <= MAX_PATTERN_BYTES => {}
                None => return invalid("", SchemaErrorKind::PatternTooLong),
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

/// Removes the keywords that would give a subschema another draft or base, and so make its keywords and references mean
/// something else.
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
