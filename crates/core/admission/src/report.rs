//! Collects a job's problems and warnings. A report is bounded, however many the job has.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;

const MAX_PROBLEMS: usize = 100;
const MAX_MESSAGE_CHARS: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProblemKind {
    /// A mistake in the job.
    Invalid,
    /// A feature that Tarpan lacks.
    Unsupported,
    /// The job is still admitted.
    Warning,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    pub kind: ProblemKind,
    /// Such as `group "web", task "server"`; empty for the job itself.
    pub at: String,
    pub message: String,
}

impl Problem {
    pub(crate) fn invalid(at: &str, message: String) -> Self {
        Self { kind: ProblemKind::Invalid, at: at.to_owned(), message }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.at.is_empty() { f.write_str(&self.message) } else { write!(f, "{}: {}", self.at, self.message) }
    }
}

/// Why a job cannot run.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AdmissionError {
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

impl fmt::Display for AdmissionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let [only] = self.problems.as_slice() {
            return only.fmt(f);
        }
        write!(f, "the job has {} problems:", self.problems.len())?;
        self.problems.iter().try_for_each(|problem| write!(f, "\n  * {problem}"))
    }
}

impl std::error::Error for AdmissionError {}

#[derive(Default)]
pub(crate) struct Report {
    found: RefCell<AdmissionError>,
    counts: RefCell<BTreeMap<&'static str, usize>>,
    is_cancelled: Option<Box<dyn Fn() -> bool>>,
    pub patterns: RefCell<tarpan_constraint::PatternBudget>,
}

impl Report {
    pub fn until(is_cancelled: impl Fn() -> bool + 'static) -> Self {
        Self { is_cancelled: Some(Box::new(is_cancelled)), ..Self::default() }
    }

    /// False once cancelled. That is reported as a problem, so a job that was only partly read is never admitted.
    pub fn should_continue(&self) -> bool {
        let is_cancelled = self.is_cancelled.as_ref().is_some_and(|is_cancelled| is_cancelled());
        if is_cancelled {
            self.add(ProblemKind::Invalid, "", "the check was cancelled");
        }
        !is_cancelled
    }

    pub fn add(&self, kind: ProblemKind, at: &str, message: impl fmt::Display) {
        let AdmissionError { problems, warnings } = &mut *self.found.borrow_mut();
        let list = if kind == ProblemKind::Warning { warnings } else { problems };
        if list.len() < MAX_PROBLEMS {
            let problem =
                Problem { kind, at: at.to_owned(), message: format!("{:.MAX_MESSAGE_CHARS$}", message.to_string()) };
            if !list.contains(&problem) {
                list.push(problem);
            }
        }
    }

    /// Counts `more` of something across the whole job, and gives the total so far.
    pub fn count(&self, what: &'static str, more: usize) -> usize {
        *self.counts.borrow_mut().entry(what).and_modify(|total| *total = total.saturating_add(more)).or_insert(more)
    }

    pub fn has_problems(&self) -> bool {
        !self.found.borrow().problems.is_empty()
    }

    pub fn finish(self) -> AdmissionError {
        self.found.into_inner()
    }
}
