//! Steps a lazy DFA through a text. A known transition is cheap; working out a new one may visit the whole pattern.

use std::collections::HashSet;
use std::ops::Range;

use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::NFA;
use regex_automata::{Anchored, Input, MatchKind};

use super::{PatternError, invalid};
use crate::budget::{Budget, OverBudget};

const CACHE_BYTES: usize = 1 << 20;
const SEARCH_COST: usize = 32;
const BYTE_COST: usize = 4;
/// For a byte that follows a match, which takes a lookup in [`Scanner::known`].
const BYTE_AFTER_MATCH_COST: usize = 16;
/// At least the memory of one more state's row of transitions.
const TRANSITION_COST: usize = 1024;

pub(super) struct Scanner {
    dfa: DFA,
    cache: Cache,
    transition_cost: usize,
    /// The transitions that the cache has from matching states. The DFA tells that only of other states.
    known: HashSet<(LazyStateID, u8)>,
    /// How often the cache had been cleared when `known` last was.
    clears: usize,
}

impl Scanner {
    pub(super) fn new(nfa: NFA, kind: MatchKind) -> Result<Self, PatternError> {
        let transition_cost = TRANSITION_COST + nfa.memory_usage() / 2;
        // With no byte to quit at and no limit on clearing its cache, this DFA never fails.
        let config = DFA::config().match_kind(kind).cache_capacity(CACHE_BYTES).skip_cache_capacity_check(true);
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa).map_err(invalid)?;
        Ok(Self { cache: dfa.create_cache(), dfa, transition_cost, known: HashSet::new(), clears: 0 })
    }

    /// The end of the first match at or after `from`. With `earliest`, of any match.
    pub(super) fn find_end(
        &mut self,
        text: &str,
        from: usize,
        earliest: bool,
        budget: &mut Budget,
    ) -> Result<Option<usize>, OverBudget> {
        let start = self.dfa.start_state_forward(&mut self.cache, &Input::new(text).range(from..));
        let bytes = text.as_bytes()[from..].iter().copied().map(Some).chain([None]);
        let is_enough = |length| earliest && text.is_char_boundary(from + length);
        let length = self.scan(start.map_err(|_| OverBudget)?, bytes, is_enough, budget)?;
        Ok(length.map(|length| from + length))
    }

    /// The start of the longest match within `range` that ends where it does.
    pub(super) fn find_start(
        &mut self,
        text: &str,
        range: Range<usize>,
        budget: &mut Budget,
    ) -> Result<Option<usize>, OverBudget> {
        let input = Input::new(text).range(range.clone()).anchored(Anchored::Yes);
        let start = self.dfa.start_state_reverse(&mut self.cache, &input);
        let (before, within) = text.as_bytes()[..range.end].split_at(range.start);
        let bytes = within.iter().rev().copied().map(Some).chain([before.last().copied()]);
        let length = self.scan(start.map_err(|_| OverBudget)?, bytes, |_| false, budget)?;
        Ok(length.map(|length| range.end - length))
    }

    /// How many bytes had been read at the last match. A match shows one byte late, and `None` is the text's edge.
    fn scan(
        &mut self,
        mut state: LazyStateID,
        bytes: impl Iterator<Item = Option<u8>>,
        is_enough: impl Fn(usize) -> bool,
        budget: &mut Budget,
    ) -> Result<Option<usize>, OverBudget> {
        budget.spend(SEARCH_COST)?;
        let mut matched = None;
        for (length, byte) in bytes.enumerate() {
            state = match byte {
                Some(byte) => self.step(state, byte, budget)?,
                // Worked out once for each state, which has been charged for.
                None => self.dfa.next_eoi_state(&mut self.cache, state).map_err(|_| OverBudget)?,
            };
            if state.is_match() {
                matched = Some(length);
            }
            if state.is_dead() || (state.is_match() && is_enough(length)) {
                break;
            }
        }
        Ok(matched)
    }

    fn step(&mut self, state: LazyStateID, byte: u8, budget: &mut Budget) -> Result<LazyStateID, OverBudget> {
        if state.is_tagged() {
            if std::mem::replace(&mut self.clears, self.cache.clear_count()) != self.clears {
                self.known.clear();
            }
            let is_new = self.known.insert((state, self.dfa.byte_classes().get(byte)));
            budget.spend(if is_new { self.transition_cost } else { BYTE_AFTER_MATCH_COST })?;
        } else {
            let next = self.dfa.next_state_untagged(&self.cache, state, byte);
            if !next.is_unknown() {
                return budget.spend(BYTE_COST).map(|()| next);
            }
            budget.spend(self.transition_cost)?;
        }
        self.dfa.next_state(&mut self.cache, state, byte).map_err(|_| OverBudget)
    }
}
