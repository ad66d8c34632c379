//! Regular expressions, in Go's dialect, that charge a [`Budget`] for what they do.
//!
//! Invariant: a search is charged byte by byte, so it ends with its budget. What cannot be interrupted, which is
//! compiling and finding the groups of one match, is charged beforehand for its worst case.

mod dialect;
mod scanner;

use std::ops::Range;

use regex_automata::nfa::thompson::pikevm::{self, PikeVM};
use regex_automata::nfa::thompson::{self, NFA, WhichCaptures};
use regex_automata::{Anchored, Input, MatchKind};
use regex_syntax::ast::{self, Ast, ClassSet, ClassSetBinaryOp, ClassSetItem, Flag};
use regex_syntax::hir::Hir;
use regex_syntax::hir::translate::Translator;

pub use self::dialect::translate;
use self::scanner::Scanner;
use crate::budget::{Budget, OverBudget};

const MAX_COMPILED_BYTES: usize = 512 << 10;
/// For each byte of a pattern's text.
const PARSE_COST: usize = 512;
/// For a class such as `\pL`, which may have hundreds of ranges.
const UNICODE_CLASS_COST: usize = 32 << 10;
/// For any pattern, however small.
const COMPILE_COST: usize = 192 << 10;
/// For each byte of a compiled pattern.
const COMPILED_BYTE_COST: usize = 4;
const ALL_CHARACTERS: usize = 0x11_0000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error("bad regular expression: {0}")]
    Invalid(String),
    #[error("the regular expression compiles to more than {} KiB", MAX_COMPILED_BYTES >> 10)]
    TooLarge,
    #[error(transparent)]
    OverBudget(#[from] OverBudget),
}

pub struct Pattern {
    forward: Scanner,
    /// Finds where a match starts, from its end.
    reverse: Scanner,
    groups: PikeVM,
    /// Made on first use, since it grows with states times groups.
    groups_cache: Option<pikevm::Cache>,
}

/// How far the search for all matches in one text has come.
#[derive(Default)]
pub struct Cursor {
    last_end: Option<usize>,
}

impl Pattern {
    pub fn new(text: &str, budget: &mut Budget) -> Result<Self, PatternError> {
        let tree = parse(text, budget)?;
        let forward = compile(&tree, NFA::config(), budget)?;
        let reverse = compile(&tree, NFA::config().reverse(true).which_captures(WhichCaptures::None), budget)?;
        Ok(Self {
            groups: PikeVM::new_from_nfa(forward.clone()).map_err(invalid)?,
            groups_cache: None,
            forward: Scanner::new(forward, MatchKind::LeftmostFirst)?,
            reverse: Scanner::new(reverse, MatchKind::All)?,
        })
    }

    pub fn is_match(&mut self, text: &str, budget: &mut Budget) -> Result<bool, OverBudget> {
        Ok(self.find_end(text, 0, true, budget)?.is_some())
    }

    /// The next match that does not overlap the last. As in Go, an empty one right after a match does not count.
    pub fn find_next(
        &mut self,
        text: &str,
        cursor: &mut Cursor,
        budget: &mut Budget,
    ) -> Result<Option<Range<usize>>, OverBudget> {
        let mut from = cursor.last_end.unwrap_or(0);
        let mut end = self.find_end(text, from, false, budget)?;
        if end.is_some() && end == cursor.last_end {
            from += 1;
            end = self.find_end(text, from, false, budget)?;
        }
        let Some(end) = end else { return Ok(None) };
        cursor.last_end = Some(end);
        Ok(Some(self.reverse.find_start(text, from..end, budget)?.unwrap_or(end)..end))
    }

    fn find_end(
        &mut self,
        text: &str,
        mut from: usize,
        earliest: bool,
        budget: &mut Budget,
    ) -> Result<Option<usize>, OverBudget> {
        while from <= text.len() {
            match self.forward.find_end(text, from, earliest, budget)? {
                // An empty match can lie inside a character.
                Some(end) if !text.is_char_boundary(end) => from = end + 1,
                end => return Ok(end),
            }
        }
        Ok(None)
    }

    /// Appends `replacement` to `out`, with the groups of the match `found` in place of `$1` and `${name}`.
    pub fn expand(
        &mut self,
        text: &str,
        found: Range<usize>,
        replacement: &str,
        out: &mut String,
        budget: &mut Budget,
    ) -> Result<(), OverBudget> {
        // Each `${` may be read to the end in search of its `}`.
        budget.spend(replacement.len().saturating_mul(2 + replacement.matches("${").count()))?;
        if !replacement.contains('$') {
            out.push_str(replacement);
            return Ok(());
        }
        let nfa = self.groups.get_nfa();
        let slots = nfa.states().len().saturating_mul(nfa.group_info().slot_len());
        if self.groups_cache.is_none() {
            budget.spend(slots.saturating_mul(2 * size_of::<usize>()))?;
        }
        budget.spend((found.len() + 1).saturating_mul(slots / 2 + nfa.memory_usage() / 16))?;
        let cache = self.groups_cache.get_or_insert_with(|| self.groups.create_cache());
        let mut groups = self.groups.create_captures();
        self.groups.search(cache, &Input::new(text).range(found).anchored(Anchored::Yes), &mut groups);
        groups.interpolate_string_into(text, replacement, out);
        Ok(())
    }
}

fn invalid(error: impl ToString) -> PatternError {
    PatternError::Invalid(error.to_string())
}

fn parse(text: &str, budget: &mut Budget) -> Result<Hir, PatternError> {
    budget.spend(text.len().saturating_mul(PARSE_COST))?;
    let text = translate(text);
    let tree = ast::parse::Parser::new().parse(&text).map_err(|error| invalid(error.kind()))?;
    ast::visit(&tree, ClassCharges { budget, ignores_case: false })?;
    Translator::new().translate(&text, &tree).map_err(|error| invalid(error.kind()))
}

fn compile(tree: &Hir, config: thompson::Config, budget: &mut Budget) -> Result<NFA, PatternError> {
    budget.spend(COMPILE_COST / 2)?;
    let built = NFA::compiler().configure(config.nfa_size_limit(Some(MAX_COMPILED_BYTES))).build_from_hir(tree);
    budget.spend(built.as_ref().map_or(MAX_COMPILED_BYTES, NFA::memory_usage) * COMPILED_BYTE_COST)?;
    built.map_err(|error| if error.size_limit().is_some() { PatternError::TooLarge } else { invalid(error) })
}

/// Charges for a pattern's classes before they are built. Ignoring case takes a step for each character of a class.
struct ClassCharges<'a> {
    budget: &'a mut Budget,
    /// From the first flag that mentions case.
    ignores_case: bool,
}

impl ClassCharges<'_> {
    fn fold(&mut self, characters: usize) -> Result<(), OverBudget> {
        self.budget.spend(if self.ignores_case { 2 * characters } else { 0 })
    }

    fn unicode_class(&mut self) -> Result<(), OverBudget> {
        self.budget.spend(UNICODE_CLASS_COST)?;
        self.fold(ALL_CHARACTERS)
    }
}

impl ast::Visitor for ClassCharges<'_> {
    type Output = ();
    type Err = OverBudget;

    fn finish(self) -> Result<(), OverBudget> {
        Ok(())
    }

    fn visit_pre(&mut self, tree: &Ast) -> Result<(), OverBudget> {
        let flags = match tree {
            Ast::ClassUnicode(_) | Ast::ClassPerl(_) => return self.unicode_class(),
            Ast::Flags(set) => Some(&set.flags),
            Ast::Group(group) => group.flags(),
            _ => None,
        };
        self.ignores_case |= flags.is_some_and(|flags| flags.flag_state(Flag::CaseInsensitive).is_some());
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), OverBudget> {
        match item {
            ClassSetItem::Range(range) => self.fold((range.end.c as usize).abs_diff(range.start.c as usize)),
            ClassSetItem::Unicode(_) | ClassSetItem::Perl(_) => self.unicode_class(),
            ClassSetItem::Ascii(class) if class.negated => self.fold(ALL_CHARACTERS),
            ClassSetItem::Bracketed(class) if class.negated || !is_ascii(&class.kind) => self.fold(ALL_CHARACTERS),
            _ => Ok(()),
        }
    }

    fn visit_class_set_binary_op_pre(&mut self, _: &ClassSetBinaryOp) -> Result<(), OverBudget> {
        self.unicode_class()
    }
}

/// Whether it is a plain list of ASCII characters, as `\w` and `\d` are translated.
fn is_ascii(class: &ClassSet) -> bool {
    let is_plain = |item: &ClassSetItem| match item {
        ClassSetItem::Literal(literal) => literal.c.is_ascii(),
        ClassSetItem::Range(range) => range.end.c.is_ascii(),
        _ => false,
    };
    match class {
        ClassSet::Item(ClassSetItem::Union(union)) => union.items.iter().all(is_plain),
        ClassSet::Item(item) => is_plain(item),
        ClassSet::BinaryOp(_) => false,
    }
}

#[cfg(test)]
mod tests;
