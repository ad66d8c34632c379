//! Task templates in the Go dialect of Nomad's `template` block.
//!
//! Invariant: nothing here does I/O, and no template can panic, or use unbounded time, memory or stack.
//! [`Template::parse`] finds what is wrong without any data; [`Template::render`] asks [`Sources`] for the rest.

mod budget;
mod encode;
mod env_file;
mod error;
mod exec;
mod functions;
mod literal;
mod methods;
mod parse;
mod pattern;
mod printf;
pub mod sockaddr;
mod sources;
mod state;
mod syntax;
mod value;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use budget::{Budget, OverBudget};
pub use env_file::{EnvFileError, parse_env_file};
pub use error::{Error, ErrorKind};
pub use pattern::{Cursor, Pattern, PatternError, translate as translate_regex};
pub use sources::{
    Answer, Data, Dependency, Health, Instance, Interface, Node, ServiceSummary, Sources, Variable, VariableMeta,
};

/// What opens and closes an action.
#[derive(Clone, Copy, Debug)]
pub struct Delimiters<'a> {
    left: &'a str,
    right: &'a str,
}

impl<'a> Delimiters<'a> {
    /// An empty string stands for the usual `{{` or `}}`.
    pub fn new(left: &'a str, right: &'a str) -> Self {
        Self { left: if left.is_empty() { "{{" } else { left }, right: if right.is_empty() { "}}" } else { right } }
    }
}

impl Default for Delimiters<'_> {
    fn default() -> Self {
        Self::new("", "")
    }
}

/// A parsed template. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Template {
    program: Arc<syntax::Program>,
    error_on_missing_key: bool,
}

/// What one render gave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rendering {
    pub output: Output,
    /// Everything that was asked for, there or not. The output can change only when one of these does.
    pub used: BTreeSet<Dependency>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    /// The file's content: bytes, because a template may decode binary data.
    Ready(Vec<u8>),
    /// These have not been fetched yet, or must exist and do not. Never empty.
    Waiting(BTreeSet<Dependency>),
}

impl Template {
    /// Checks syntax, variables, and the names and argument counts of functions.
    pub fn parse(text: &str, delimiters: Delimiters<'_>) -> Result<Self, Error> {
        Self::parse_within(text, delimiters, &mut Budget::default())
    }

    pub fn parse_within(text: &str, delimiters: Delimiters<'_>, budget: &mut Budget) -> Result<Self, Error> {
        Ok(Self { program: Arc::new(parse::parse(text, delimiters, budget)?), error_on_missing_key: false })
    }

    /// Makes `.name` an error where a map has no such key.
    #[must_use]
    pub fn error_on_missing_key(mut self, strict: bool) -> Self {
        self.error_on_missing_key = strict;
        self
    }

    /// Whether the text mentions `function`, reached or not.
    pub fn calls(&self, function: &str) -> bool {
        self.program.functions.contains(function)
    }

    /// A call whose literal argument makes it fail once it is reached: everywhere if the kind is
    /// [`ErrorKind::Unsupported`], and otherwise on most nodes. It does not fail the parse, since a task that never
    /// reaches it may be running already.
    pub fn foreseen_failure(&self) -> Option<&Error> {
        self.program.foreseen.as_ref()
    }

    /// Runs the template over a JSON value, outside any task: functions that read the cluster fail.
    pub fn render_json(&self, dot: &serde_json::Value) -> Result<Vec<u8>, Error> {
        let budget = &mut Budget::default();
        let mut run = state::RenderState::new(&self.program, &sources::NoCluster, self.error_on_missing_key, budget);
        let text = exec::render(&mut run, &self.program.main, encode::json::from_tree(dot, true));
        text.map_err(|error| error.locate(&self.program.source))
    }

    /// Runs the template. It goes on past missing data, so that one pass finds as many dependencies as it can.
    pub fn render(&self, sources: &dyn Sources) -> Result<Rendering, Error> {
        self.render_within(sources, &mut Budget::default())
    }

    pub fn render_within(&self, sources: &dyn Sources, budget: &mut Budget) -> Result<Rendering, Error> {
        let mut run = state::RenderState::new(&self.program, sources, self.error_on_missing_key, budget);
        let text = exec::render(&mut run, &self.program.main, value::Value::Nil);
        let (used, missing) = (std::mem::take(&mut run.used), std::mem::take(&mut run.missing));
        let output = match text {
            Err(error) if missing.is_empty() || error.is_independent_of_missing_data() => {
                return Err(error.locate(&self.program.source));
            }
            Ok(text) if missing.is_empty() => Output::Ready(text),
            // Any other failure may be caused by the empty value that stood in for missing data.
            Ok(_) | Err(_) => Output::Waiting(missing),
        };
        Ok(Rendering { output, used })
    }
}
