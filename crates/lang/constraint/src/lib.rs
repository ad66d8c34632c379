//! Compiles the regular expressions of constraints and affinities, read as Go reads them.
//!
//! Invariant: admission and the scheduler compile a job's patterns with this code and against the same budget. Knows
//! nothing of nodes or of searching.

#![forbid(unsafe_code)]

use std::{collections::HashSet, convert::Infallible, ops::Range, sync::Arc};

use regex_automata::{hybrid::dfa::DFA, nfa::thompson};
use regex_syntax::{
    ast::{self, AssertionKind, Ast, ClassSetItem, Flag},
    hir::translate::Translator,
};

/// In bytes, of a pattern's text.
pub const LONGEST: usize = 64 << 10;
/// Of one pattern, compiled. What makes compiling slow and takes no room counts as bytes too.
const LARGEST: usize = 1 << 20;
const LARGEST_IN_JOB: usize = 2 << 20;
/// What the smallest pattern counts for.
const LEAST: usize = 2 << 10;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error("{0}")]
    Invalid(String),
    #[error("a regular expression is longer than {} KiB", LONGEST >> 10)]
    TooLong,
    #[error("a regular expression is larger than {} MiB when compiled", LARGEST >> 20)]
    TooLarge,
    #[error("the job's regular expressions are larger than {} MiB when compiled", LARGEST_IN_JOB >> 20)]
    TooMany,
}

#[derive(Debug)]
pub struct Pattern {
    automaton: Result<DFA, PatternError>,
    size: usize,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let mut size = LEAST + text.len().min(LONGEST) * 8;
        let automaton = compile(text, &mut size);
        Self { automaton, size }
    }

    /// `None` if it did not compile.
    pub fn automaton(&self) -> Option<&DFA> {
        self.automaton.as_ref().ok()
    }

    /// The bytes that it counts for in a budget or a cache.
    pub fn size(&self) -> usize {
        self.size
    }
}

/// Adds to `size` whether or not it succeeds.
fn compile(text: &str, size: &mut usize) -> Result<DFA, PatternError> {
    if text.len() > LONGEST {
        return Err(PatternError::TooLong);
    }
    let parse = |text: &str| ast::parse::Parser::new().parse(text).map_err(|why| invalid(why.kind()));
    let mut text = tarpan_template::translate_regex(text);
    let mut tree = parse(&text)?;
    let Ok(survey) = ast::visit(&tree, Survey::default());
    *size += survey.size.min(LARGEST);
    if *size > LARGEST {
        return Err(PatternError::TooLarge);
    }
    if !survey.word_boundaries.is_empty() {
        text = in_ascii(&text, &survey.word_boundaries);
        tree = parse(&text)?;
    }
    let hir = Translator::new().translate(&text, &tree).map_err(|why| invalid(why.kind()))?;
    let limited = thompson::Config::new().nfa_size_limit(Some(LARGEST));
    let Ok(nfa) = thompson::Compiler::new().configure(limited).build_from_hir(&hir) else {
        *size += LARGEST;
        return Err(PatternError::TooLarge);
    };
    *size += nfa.memory_usage();
    let config = DFA::config().cache_capacity(*size * 16).skip_cache_capacity_check(true);
    DFA::builder().configure(config).build_from_nfa(nfa).map_err(|why| invalid(&why))
}

fn invalid(why: &dyn std::fmt::Display) -> PatternError {
    PatternError::Invalid(why.to_string())
}

/// Turns Unicode off in these parts of a pattern, which are in order.
fn in_ascii(text: &str, parts: &[Range<usize>]) -> String {
    let (mut changed, mut done) = (String::new(), 0);
    for part in parts {
        changed.extend([&text[done..part.start], "(?-u:", &text[part.clone()], ")"]);
        done = part.end;
    }
    changed + &text[done..]
}

/// Reckons what spelling out a pattern's classes will cost, which the limit on its automaton would see too late.
#[derive(Default)]
struct Survey {
    size: usize,
    word_boundaries: Vec<Range<usize>>,
    ignores_case: bool,
    /// In all classes so far, which may be merged. They are sorted again for each that is added.
    ranges: usize,
    /// The class that is being read may hold most of Unicode.
    is_wide: bool,
}

impl Survey {
    /// Of the largest class that has a name, such as `\pL`.
    const RANGES_IN_NAMED_CLASS: usize = 800;
    /// Ignoring case looks at each character of a class.
    const FOLDING: usize = 128 << 10;

    fn add_named_class(&mut self) {
        self.size += Self::RANGES_IN_NAMED_CLASS * 8;
        self.ranges += Self::RANGES_IN_NAMED_CLASS;
        self.is_wide = true;
        self.end_class();
    }

    fn end_class(&mut self) {
        self.size += self.ranges / 8 + if self.ignores_case && self.is_wide { Self::FOLDING } else { 0 };
    }

    fn note_flags(&mut self, flags: Option<&ast::Flags>) {
        self.ignores_case |= flags.and_then(|flags| flags.flag_state(Flag::CaseInsensitive)) == Some(true);
    }
}

impl ast::Visitor for Survey {
    type Output = Self;
    type Err = Infallible;

    fn finish(self) -> Result<Self, Infallible> {
        Ok(self)
    }

    fn visit_pre(&mut self, tree: &Ast) -> Result<(), Infallible> {
        use AssertionKind::{EndLine, EndText, StartLine, StartText};
        self.is_wide = false;
        match tree {
            Ast::Flags(set) => self.note_flags(Some(&set.flags)),
            Ast::Group(group) => self.note_flags(group.flags()),
            Ast::ClassUnicode(_) | Ast::ClassPerl(_) => self.add_named_class(),
            Ast::Assertion(it) if !matches!(it.kind, StartLine | EndLine | StartText | EndText) => {
                self.word_boundaries.push(it.span.start.offset..it.span.end.offset);
            }
            _ => {}
        }
        Ok(())
    }

    fn visit_post(&mut self, tree: &Ast) -> Result<(), Infallible> {
        if matches!(tree, Ast::ClassBracketed(_)) {
            self.end_class();
        }
        Ok(())
    }

    fn visit_class_set_item_post(&mut self, item: &ClassSetItem) -> Result<(), Infallible> {
        self.ranges += 1;
        self.size += self.ranges / 8;
        match item {
            ClassSetItem::Unicode(_) | ClassSetItem::Perl(_) => self.add_named_class(),
            ClassSetItem::Range(range) => self.is_wide |= !range.end.c.is_ascii(),
            ClassSetItem::Ascii(class) => self.is_wide |= class.negated,
            ClassSetItem::Bracketed(class) => {
                self.end_class();
                self.is_wide |= class.negated;
            }
            ClassSetItem::Empty(_) | ClassSetItem::Literal(_) | ClassSetItem::Union(_) => {}
        }
        Ok(())
    }

    fn visit_class_set_binary_op_post(&mut self, _: &ast::ClassSetBinaryOp) -> Result<(), Infallible> {
        self.end_class();
        Ok(())
    }
}

/// What the patterns of one job have taken so far. One that is written twice counts once.
#[derive(Debug, Default)]
pub struct PatternBudget {
    seen: HashSet<String>,
    size: usize,
}

impl PatternBudget {
    /// Counts one more of the job's patterns, and says what is wrong with it.
    pub fn check(&mut self, text: &str) -> Result<(), PatternError> {
        if self.seen.contains(text) {
            return Ok(());
        }
        self.take(text, || Arc::new(Pattern::new(text))).map(drop)
    }

    /// Nothing more is compiled once the budget is used up.
    pub fn take(&mut self, text: &str, compile: impl FnOnce() -> Arc<Pattern>) -> Result<Arc<Pattern>, PatternError> {
        if self.size > LARGEST_IN_JOB {
            return Err(PatternError::TooMany);
        }
        let pattern = compile();
        if self.seen.insert(text.to_owned()) {
            self.size += pattern.size;
        }
        match &pattern.automaton {
            Err(why) => Err(why.clone()),
            Ok(_) if self.size > LARGEST_IN_JOB => Err(PatternError::TooMany),
            Ok(_) => Ok(pattern),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_slow_to_compile_is_past_a_limit() {
        let check = |text: &str| PatternBudget::default().check(text);
        assert_eq!(check(&"a".repeat(LONGEST + 1)), Err(PatternError::TooLong));
        let scattered: String = (0..15_000).filter_map(|number| char::from_u32(0x4e00 + 2 * number)).collect();
        for text in ["(a{1000}){1000}", &r"\pL".repeat(200), &r"(?i)[\W_]".repeat(20), &format!("[{scattered}]")] {
            assert_eq!(check(text), Err(PatternError::TooLarge), "{text:.40}");
        }
        let alternatives: String = scattered.chars().take(6000).map(|c| format!("[a{c}]|")).collect();
        assert_eq!(check(&alternatives), Err(PatternError::TooLarge));
        let hosts: Vec<_> = (0..500).map(|number| format!(r"web-{number}\.example\.com")).collect();
        assert_eq!(check(&hosts.join("|")), Ok(()));
        assert_eq!(check(r"(?i)^[\w-]+\.\pL{2,8}$"), Ok(()));
    }

    #[test]
    fn a_job_has_one_budget_in_which_a_repeated_pattern_counts_once() {
        let mut budget = PatternBudget::default();
        assert!((0..2000).all(|_| budget.check(r"\w{20}").is_ok()));
        let accepted = (0..1000).take_while(|number| budget.check(&format!(r"\w{{20}}{number}")).is_ok()).count();
        assert!((300..1000).contains(&accepted), "{accepted}");
        assert_eq!(budget.check("a"), Err(PatternError::TooMany));
    }
}
