//! Errors and warnings: a [`RawError`] has a span of the text, and a [`Diagnostic`] is ready to be shown.

use std::fmt;
use std::ops::Range;

/// Why a job file could not be read. Holds at least one diagnostic.
#[derive(Clone, Debug)]
pub struct Error {
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub file: String,
    pub message: String,
    pub hint: Option<String>,
    pub location: Option<Box<Location>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// Counted from 1.
    pub line: usize,
    /// Counted from 1, in characters.
    pub column: usize,
    /// How many characters of the line are underlined.
    pub width: usize,
    pub source_line: String,
}

impl Diagnostic {
    pub(crate) fn about(file: &str, message: impl Into<String>) -> Self {
        Self { file: file.to_owned(), message: message.into(), hint: None, location: None }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const CONTEXT: usize = 100;
        match self.location.as_deref() {
            None => write!(f, "{}: {}", self.file, self.message)?,
            Some(Location { line, column, width, source_line }) => {
                let skipped = column.saturating_sub(CONTEXT);
                let visible = |c: char| if c.is_control() { ' ' } else { c };
                let shown: String = source_line.chars().skip(skipped).take(2 * CONTEXT).map(visible).collect();
                let indent = " ".repeat(column.saturating_sub(skipped + 1));
                let marks = "^".repeat((*width).clamp(1, CONTEXT));
                writeln!(f, "{}:{line}:{column}: {}", self.file, self.message)?;
                write!(f, "{line:>5} | {shown}\n{:>5} | {indent}{marks}", "")?;
            }
        }
        self.hint.iter().try_for_each(|hint| write!(f, "\n  hint: {hint}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all: Vec<_> = self.diagnostics.iter().map(Diagnostic::to_string).collect();
        f.write_str(&all.join("\n"))
    }
}

impl std::error::Error for Error {}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self { diagnostics: vec![diagnostic] }
    }
}

pub type Span = Option<Range<usize>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RawError {
    pub span: Span,
    pub message: String,
    pub hint: Option<String>,
    pub kind: RawErrorKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RawErrorKind {
    /// A mistake in the file, which `try` and `can` may catch.
    Recoverable,
    /// A limit was exceeded; evaluation stops.
    Limit,
    /// The local with this index has to be evaluated first.
    NeedsLocal(usize),
}

impl RawError {
    pub fn new(span: Span, message: impl Into<String>) -> Self {
        Self { span, message: message.into(), hint: None, kind: RawErrorKind::Recoverable }
    }

    /// Its message is `error` with all its causes.
    pub fn of(span: Span, error: &dyn std::error::Error) -> Self {
        Self::new(span, tarpan_text::error_chain(error))
    }

    pub fn limit(span: Span, message: impl Into<String>) -> Self {
        Self { kind: RawErrorKind::Limit, ..Self::new(span, message) }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn or_hint(self, hint: impl Into<String>) -> Self {
        if self.hint.is_some() { self } else { self.hint(hint) }
    }

    /// Adds a hint if one of `known` is close to `name`.
    pub fn suggest<'a>(self, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        match tarpan_text::nearest(name, known) {
            Some(near) => self.hint(format!("did you mean \"{near}\"?")),
            None => self,
        }
    }
}
