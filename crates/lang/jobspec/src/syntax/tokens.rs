//! Splits HCL into tokens, comments and line ends included, for code that rewrites text and needs no tree.
//!
//! Invariant: nothing but blanks lies between two tokens. It checks only that strings and `${…}` end: the rest is the
//! parser's job.

use std::ops::Range;

use super::is_name_char;
use crate::diagnostic::RawError;

/// Strings and `${…}` inside each other. The parser allows fewer.
const MAX_NESTING: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Name,
    Number,
    /// An operator, a bracket or another punctuation mark.
    Symbol,
    Newline,
    /// One that runs to the end of its line holds that line end.
    Comment,
    OpenQuote,
    CloseQuote,
    OpenHeredoc,
    CloseHeredoc,
    /// Text in a string or a heredoc.
    Literal,
    /// `${` or `%{`.
    OpenTemplate,
    CloseTemplate,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub kind: Kind,
    pub span: Range<usize>,
}

#[derive(Clone, Copy)]
enum Mode<'t> {
    /// With the number of open braces, or `None` outside any `${…}`.
    Code(Option<usize>),
    Quoted,
    Heredoc {
        marker: &'t str,
    },
    /// A template with nothing around it.
    Bare,
}

pub struct Tokens<'t> {
    text: &'t str,
    at: usize,
    mode: Mode<'t>,
    outer: Vec<Mode<'t>>,
}

impl<'t> Tokens<'t> {
    pub fn of_file(text: &'t str) -> Self {
        Self { text, at: 0, mode: Mode::Code(None), outer: Vec::new() }
    }

    pub fn of_template(text: &'t str) -> Self {
        Self { mode: Mode::Bare, ..Self::of_file(text) }
    }

    /// Whether the next token is inside a string or a `${…}` that began in the text.
    pub fn is_nested(&self) -> bool {
        !self.outer.is_empty()
    }

    /// `None` at the end of the text.
    pub fn read(&mut self) -> Result<Option<Token>, RawError> {
        if matches!(self.mode, Mode::Code(_)) {
            self.at = self.text.len() - self.text[self.at..].trim_start_matches([' ', '\t']).len();
        }
        let (rest, here) = (&self.text[self.at..], Some(self.at..self.at));
        if self.outer.len() > MAX_NESTING {
            return Err(RawError::new(here, format!("strings may nest at most {MAX_NESTING} levels deep")));
        }
        let (kind, length) = match self.mode {
            _ if rest.is_empty() && self.outer.is_empty() => return Ok(None),
            _ if rest.is_empty() => return Err(RawError::new(here, "a string, a ${ or a %{ is never closed")),
            Mode::Code(braces) => self.code(rest, braces),
            Mode::Quoted if rest.starts_with('\n') => {
                return Err(RawError::new(here, "a quoted string must end on the line where it starts"));
            }
            Mode::Quoted | Mode::Heredoc { .. } | Mode::Bare => self.template(rest),
        };
        self.at += length;
        Ok(Some(Token { kind, span: self.at - length..self.at }))
    }

    fn enter(&mut self, mode: Mode<'t>, kind: Kind, length: usize) -> (Kind, usize) {
        self.outer.push(std::mem::replace(&mut self.mode, mode));
        (kind, length)
    }

    fn leave(&mut self, kind: Kind, length: usize) -> (Kind, usize) {
        self.mode = self.outer.pop().unwrap_or(self.mode);
        (kind, length)
    }

    fn code(&mut self, rest: &'t str, braces: Option<usize>) -> (Kind, usize) {
        const LONG_SYMBOLS: [&str; 9] = ["...", "==", "!=", "<=", ">=", "&&", "||", "=>", "::"];
        if let Some((marker, length)) = heredoc_opening(rest) {
            return self.enter(Mode::Heredoc { marker }, Kind::OpenHeredoc, length);
        }
        match rest.as_bytes() {
            [b'\n', ..] => (Kind::Newline, 1),
            [b'\r', b'\n', ..] => (Kind::Newline, 2),
            [b'#', ..] | [b'/', b'/', ..] => (Kind::Comment, rest.find('\n').map_or(rest.len(), |end| end + 1)),
            [b'/', b'*', ..] => (Kind::Comment, rest[2..].find("*/").map_or(rest.len(), |end| end + 4)),
            [b'"', ..] => self.enter(Mode::Quoted, Kind::OpenQuote, 1),
            [b'}', ..] if braces == Some(0) => self.leave(Kind::CloseTemplate, 1),
            [b'~', b'}', ..] if braces == Some(0) => self.leave(Kind::CloseTemplate, 2),
            [brace @ (b'{' | b'}'), ..] => {
                self.mode = Mode::Code(braces.map(|open| if *brace == b'{' { open + 1 } else { open - 1 }));
                (Kind::Symbol, 1)
            }
            [b'0'..=b'9', ..] => (Kind::Number, number_length(rest.as_bytes())),
            // Letters may have marks after them, which are not alphanumeric.
            [b'a'..=b'z' | b'A'..=b'Z' | b'_' | 0x80.., ..] => {
                (Kind::Name, rest.find(|c: char| c.is_ascii() && !is_name_char(c)).unwrap_or(rest.len()))
            }
            _ => (Kind::Symbol, LONG_SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol)).map_or(1, str::len)),
        }
    }

    fn template(&mut self, rest: &'t str) -> (Kind, usize) {
        let is_quoted = matches!(self.mode, Mode::Quoted);
        if let Mode::Heredoc { marker } = self.mode
            && self.text[..self.at].ends_with('\n')
            && let Some(line) = rest.lines().next().filter(|line| line.trim() == marker)
        {
            return self.leave(Kind::CloseHeredoc, line.len());
        }
        let (bytes, mut length) = (rest.as_bytes(), 0);
        loop {
            length += match (&bytes[length..], length) {
                ([b'$' | b'%', b'{', b'~', ..], 0) => return self.enter(Mode::Code(Some(0)), Kind::OpenTemplate, 3),
                ([b'$' | b'%', b'{', ..], 0) => return self.enter(Mode::Code(Some(0)), Kind::OpenTemplate, 2),
                ([b'"', ..], 0) if is_quoted => return self.leave(Kind::CloseQuote, 1),
                ([] | [b'$' | b'%', b'{', ..], _) => return (Kind::Literal, length),
                ([b'"' | b'\n', ..], _) if is_quoted => return (Kind::Literal, length),
                ([b'\n', ..], _) => return (Kind::Literal, length + 1),
                ([b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..], _) => 3,
                ([b'\\', b'\\' | b'"', ..], _) if is_quoted => 2,
                _ => 1,
            };
        }
    }
}

/// The marker, and the length up to and with the line end.
fn heredoc_opening(text: &str) -> Option<(&str, usize)> {
    let after = text.strip_prefix("<<")?;
    let after = after.strip_prefix('-').unwrap_or(after);
    let (marker, after) = after.split_at(after.find(|c| !is_name_char(c))?);
    let after = after.trim_start_matches([' ', '\t', '\r']).strip_prefix('\n')?;
    (!marker.is_empty()).then_some((marker, text.len() - after.len()))
}

fn number_length(bytes: &[u8]) -> usize {
    let mut length = 1;
    loop {
        length += match &bytes[length..] {
            [b'0'..=b'9', ..] => 1,
            [b'.' | b'e' | b'E', b'0'..=b'9', ..] => 2,
            [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => 3,
            _ => return length,
        };
    }
}
