//! Turns bytes into text, and text into an HCL syntax tree.
//!
//! Invariant: no byte-order mark or CRLF gets past this module, and line numbers are those of the user's file.

mod hints;
mod repair;
pub mod tokens;

use std::ops::Range;

use hcl_edit::expr::Expression;
use hcl_edit::parser;
use hcl_edit::structure::Body;

use crate::diagnostic::{Diagnostic, Error, Location, RawError};
use crate::limits::{MAX_FILE, MAX_SYNTAX_PARTS};

/// Decodes a file as editors save it: UTF-8, or UTF-16 with a byte-order mark.
pub fn read_text(name: &str, bytes: &[u8]) -> Result<String, Error> {
    Ok(tarpan_text::decode(bytes).map_err(|error| Diagnostic::about(name, error.to_string()))?.into_owned())
}

/// Drops a byte-order mark and makes every line end a line feed.
pub fn clean(text: &str) -> String {
    let text = tarpan_text::strip_bom(text);
    text.replace(if text.contains('\n') { "\r\n" } else { "\r" }, "\n")
}

pub fn is_json(text: &str) -> bool {
    tarpan_text::strip_bom(text).trim_start().starts_with('{')
}

/// A named text, which spans refer to.
pub struct Source {
    pub name: String,
    pub text: String,
    original: Option<Box<Original>>,
}

/// The user's file, of which a [`Source`] is the translation.
struct Original {
    source: Source,
    /// From each offset of the translation on, the part of the file that it came from.
    marks: Vec<(usize, Range<usize>)>,
}

impl Source {
    pub fn new(name: &str, text: &str) -> Result<Self, Diagnostic> {
        if text.len() > MAX_FILE {
            return Err(Diagnostic::about(name, format!("this file is larger than {} MiB", MAX_FILE >> 20)));
        }
        Ok(Self::verbatim(name, clean(text)))
    }

    /// For text that is not parsed, and keeps its line ends.
    pub fn verbatim(name: &str, text: String) -> Self {
        Self { name: name.to_owned(), text, original: None }
    }

    /// Errors in `text` are shown in this source, at the last of the `marks` before them.
    pub fn translated(self, text: String, marks: Vec<(usize, Range<usize>)>) -> Self {
        Self { name: self.name.clone(), text, original: Some(Box::new(Original { source: self, marks })) }
    }

    pub fn is_translated(&self) -> bool {
        self.original.is_some()
    }

    pub fn parse_body(self) -> Result<(Self, Body), Diagnostic> {
        self.parse(parser::parse_body)
    }

    pub fn parse_expression(mut self) -> Result<(Self, Expression), Diagnostic> {
        self.text = self.text.trim().to_owned();
        self.parse(parser::parse_expr)
    }

    fn parse<T>(mut self, parse: fn(&str) -> Result<T, parser::Error>) -> Result<(Self, T), Diagnostic> {
        if max_syntax_parts(&self.text) > MAX_SYNTAX_PARTS {
            let message = format!("this file has more than {MAX_SYNTAX_PARTS} lines and punctuation marks");
            return Err(self.diagnose(
                RawError::new(None, message).hint("keep large data in a file of its own, and read it with file()"),
            ));
        }
        let unclosed = repair::heredocs(&mut self.text);
        // Each repair means parsing again, so large files get fewer.
        let mut repairs_left = (MAX_FILE / self.text.len().max(1)).min(64);
        loop {
            let error = match parse(&self.text) {
                Ok(tree) => return Ok((self, tree)),
                Err(error) => error,
            };
            let at = error.location().offset();
            let repeated_key = error.message().contains("redefined object key");
            if repeated_key && repairs_left > 0 && repair::repeated_key(&mut self.text, at) {
                repairs_left -= 1;
                continue;
            }
            return Err(self.diagnose(hints::error(&self.text, at, error.message(), unclosed)));
        }
    }

    pub fn diagnose(&self, error: RawError) -> Diagnostic {
        if let Some(Original { source, marks }) = self.original.as_deref() {
            let mark = |span: Range<usize>| marks[..marks.partition_point(|(at, _)| *at <= span.start)].last();
            let span = error.span.clone().and_then(mark).map(|(_, span)| span.clone());
            return source.diagnose(RawError { span, ..error });
        }
        let location = error.span.and_then(|span| {
            let (before, after) = self.text.split_at_checked(span.start)?;
            let left = before.rsplit('\n').next()?;
            let right = after.split('\n').next()?;
            Some(Box::new(Location {
                line: before.matches('\n').count() + 1,
                column: left.chars().count() + 1,
                width: right.get(..span.len()).unwrap_or(right).chars().count(),
                source_line: format!("{left}{right}"),
            }))
        });
        Diagnostic { file: self.name.clone(), message: error.message, hint: error.hint, location }
    }
}

/// An upper bound on the size of the tree, from the punctuation between its parts. That in strings counts too, since
/// only the parser knows where a string ends.
fn max_syntax_parts(text: &str) -> usize {
    text.bytes().filter(|byte| b",.{[(=?+-*/%<>!&|\n\"".contains(byte)).count()
}

pub fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '-'
}
