//! Caches the compiled regular expressions of constraints and affinities, and searches with them.
//!
//! Invariant: a search pays for each state that it works out, so it can end at any byte.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use regex_automata::{
    Input,
    hybrid::dfa::{Cache, DFA},
};
use tarpan_constraint::{LONGEST, Pattern};
use tarpan_model::id::Namespace;

use crate::meter::Meter;

const LARGEST_IN_CACHE: usize = 16 << 20;

/// The steps are paid afterwards, since the limit on a pattern's size bounds them.
pub(crate) fn compile(text: &str, meter: &Meter<'_>) -> Arc<Pattern> {
    let pattern = Pattern::new(text);
    meter.spend_on_cache(pattern.size() / 2);
    Arc::new(pattern)
}

/// Compiled patterns, since compiling one costs more than a whole small plan. When it is full, the environment that has
/// the most in it loses its own.
#[derive(Debug, Default)]
pub(crate) struct Patterns {
    by_environment: HashMap<Namespace, EnvironmentPatterns>,
    size: usize,
}

#[derive(Debug, Default)]
struct EnvironmentPatterns {
    patterns: HashMap<String, Arc<Pattern>>,
    size: usize,
}

impl Patterns {
    pub fn compiled(&mut self, text: &str, environment: &Namespace, meter: &Meter<'_>) -> Arc<Pattern> {
        if let Some(known) = self.by_environment.get(environment).and_then(|own| own.patterns.get(text)) {
            return known.clone();
        }
        let pattern = compile(text, meter);
        if text.len() <= LONGEST {
            let own = self.by_environment.entry(environment.clone()).or_default();
            own.patterns.insert(text.to_owned(), pattern.clone());
            own.size += pattern.size();
            self.size += pattern.size();
        }
        while self.size > LARGEST_IN_CACHE
            && let Some((name, own)) = self.by_environment.iter().max_by_key(|(_, own)| own.size)
        {
            meter.spend_on_cache(self.by_environment.len());
            self.size -= own.size;
            self.by_environment.remove(&name.clone());
        }
        pattern
    }
}

/// A pattern with the states that its searches have worked out. It lasts for one pass.
#[derive(Debug)]
pub(crate) struct Matcher {
    pattern: Arc<Pattern>,
    states: RefCell<Option<Cache>>,
}

impl Matcher {
    pub fn new(pattern: Arc<Pattern>) -> Self {
        Self { pattern, states: RefCell::default() }
    }

    pub fn is_match(&self, text: &str, meter: &Meter<'_>) -> bool {
        let Some(automaton) = self.pattern.automaton() else { return false };
        let mut states = self.states.borrow_mut();
        let states = states.get_or_insert_with(|| automaton.create_cache());
        search(automaton, states, text, meter).unwrap_or(false)
    }
}

fn search(automaton: &DFA, states: &mut Cache, text: &str, meter: &Meter<'_>) -> Option<bool> {
    let new_state = 8 + automaton.byte_classes().alphabet_len() + automaton.get_nfa().states().len() / 4;
    meter.spend(4 + text.len() / 8).then_some(())?;
    let known = states.memory_usage();
    let mut state = automaton.start_state_forward(states, &Input::new(text)).ok()?;
    for byte in text.bytes() {
        if state.is_tagged() {
            return Some(state.is_match());
        }
        let next = automaton.next_state_untagged(states, state, byte);
        state = match next.is_unknown() {
            true if !meter.spend_on_cache(new_state) => return None,
            true => automaton.next_state(states, state, byte).ok()?,
            false => next,
        };
    }
    let is_match = state.is_match() || automaton.next_eoi_state(states, state).ok()?.is_match();
    // The first state and the last may have been new too.
    if states.memory_usage() != known {
        meter.spend_on_cache(new_state);
    }
    Some(is_match)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::meter::{Effort, MOST_STEPS, PassAborted};

    fn meter() -> Meter<'static> {
        Meter::new(Effort::Full(&|| false), MOST_STEPS)
    }

    fn matches(pattern: &str, text: &str, meter: &Meter<'_>) -> bool {
        Matcher::new(Arc::new(Pattern::new(pattern))).is_match(text, meter)
    }

    #[test]
    fn a_pattern_matches_somewhere_and_its_short_classes_are_ascii() {
        for (pattern, text, holds) in [
            ("", "", true),
            ("b+", "abbc", true),
            ("^b", "ab", false),
            ("b$", "ab", true),
            ("a$", "ab", false),
            ("(?i)^É.$", "éü", true),
            (r"^\w+$", "é", false),
            (r"^\pL+$", "é", true),
            (r"\d", "٣", false),
            (r"\bweb\b", "éweb-1", true),
            (r"\Beb", "web", true),
            (r"\bweb\b", "webs", false),
        ] {
            assert_eq!(matches(pattern, text, &meter()), holds, "{pattern} in {text}");
        }
    }

    #[test]
    fn a_slow_search_ends_with_the_turn() {
        let (meter, mut rng) = (Meter::new(Effort::Turn, MOST_STEPS), fastrand::Rng::with_seed(1));
        let text: String = (0..100_000).map(|_| if rng.bool() { 'a' } else { 'b' }).collect();
        matches("a[ab]{9000}c", &text, &meter);
        assert_eq!(meter.approve(()), Err(PassAborted::TurnOver));
    }

    #[test]
    fn an_environment_that_fills_the_cache_loses_only_its_own_patterns() {
        let (mut cache, meter) = (Patterns::default(), meter());
        let modest = cache.compiled("^web", &"modest".into(), &meter);
        for number in 0..80 {
            cache.compiled(&format!("){number}{}", "a".repeat(60_000)), &"greedy".into(), &meter);
            assert!(cache.size <= LARGEST_IN_CACHE);
        }
        assert!(cache.by_environment["greedy"].patterns.len() < 80);
        assert!(Arc::ptr_eq(&modest, &cache.compiled("^web", &"modest".into(), &meter)));
    }
}
