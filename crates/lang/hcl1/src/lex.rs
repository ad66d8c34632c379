//! Splits text into tokens.

use crate::tree::{Error, Location};

#[derive(Debug, PartialEq)]
pub(crate) enum Token<'a> {
    /// A name, a number, `true`, `false` or `null`.
    Word(&'a str),
    String(String),
    /// One of `{ } [ ] = : ,`.
    Punctuation(char),
    End,
}

impl Token<'_> {
    pub(crate) fn describe(&self) -> String {
        match self {
            Token::Word(word) => format!("`{word}`"),
            // Its text is never shown, since it may be a secret.
            Token::String(_) => "a string".into(),
            Token::Punctuation(punctuation) => format!("`{punctuation}`"),
            Token::End => "the end of the file".into(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum LexError {
    #[error("a string takes straight double quotes (\"), not {0}")]
    WrongQuote(char),
    #[error("unexpected {0:?}; text with such characters needs double quotes")]
    Unexpected(char),
    #[error("this is a Markdown fence; remove the lines with ```")]
    MarkdownFence,
    #[error("this is a terminal's colour code; save the text without colours")]
    ColourCode,
    #[error("this string is never closed with \"")]
    UnclosedString,
    #[error(r"this string has an unknown escape; write a backslash as \\")]
    UnknownEscape,
    #[error("a heredoc begins with <<WORD at the end of a line")]
    BadHeredocMarker,
    #[error("this heredoc is never closed with a line that says {0}")]
    UnclosedHeredoc(String),
}

pub(crate) struct Lexer<'a> {
    rest: &'a str,
    line: usize,
    source: Location,
    /// Known from the first token on.
    json: Option<bool>,
}

impl<'a> Lexer<'a> {
    /// `text` has only `\n` for line ends.
    pub(crate) fn new(source: Location, text: &'a str) -> Lexer<'a> {
        Lexer { rest: text, line: 1, source, json: None }
    }

    pub(crate) fn next(&mut self) -> Result<(Token<'a>, Location), Error> {
        self.skip_whitespace()?;
        self.json.get_or_insert(self.rest.starts_with('{'));
        let location = self.source.at(self.line);
        let token = match self.rest.chars().next() {
            None => Ok(Token::End),
            Some(punctuation @ ('{' | '}' | '[' | ']' | '=' | ':' | ',')) => {
                self.take(1);
                Ok(Token::Punctuation(punctuation))
            }
            Some('"') => self.string().map(Token::String),
            Some('<') if self.rest.starts_with("<<") => self.heredoc().map(Token::String),
            Some(first) if is_word(first) => Ok(Token::Word(self.take_while(is_word))),
            Some(quote @ ('\'' | '“' | '”' | '‘' | '’')) => Err(LexError::WrongQuote(quote)),
            Some('`') if self.rest.starts_with("```") => Err(LexError::MarkdownFence),
            Some('\x1b') => Err(LexError::ColourCode),
            Some(other) => Err(LexError::Unexpected(other)),
        };
        token.map_err(|error| location.error(error.to_string())).map(|token| (token, location))
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest;
        self.line += taken.matches('\n').count();
        taken
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()))
    }

    fn take_char(&mut self) -> Option<char> {
        let first = self.rest.chars().next()?;
        self.take(first.len_utf8());
        Some(first)
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.rest.starts_with(text);
        if found {
            self.take(text.len());
        }
        found
    }

    fn skip_whitespace(&mut self) -> Result<(), Error> {
        loop {
            // A byte-order mark may be in the middle too, where files were joined.
            self.take_while(|c| c.is_whitespace() || c == '\u{feff}');
            if self.eat("#") || self.eat("//") {
                self.take_while(|c| c != '\n');
            } else if self.eat("/*") {
                let end = self
                    .rest
                    .find("*/")
                    .ok_or_else(|| self.source.at(self.line).error("this comment is never closed with */"))?;
                self.take(end + 2);
            } else {
                return Ok(());
            }
        }
    }

    fn string(&mut self) -> Result<String, LexError> {
        self.take(1);
        let mut text = String::new();
        // Inside `${…}`, HCL keeps quotes and line ends as they are.
        let mut braces = 0_usize;
        loop {
            let next = self.take_char().filter(|&c| c != '\n' || braces > 0);
            match next.ok_or(LexError::UnclosedString)? {
                '"' if braces == 0 => return Ok(text),
                '\\' if braces == 0 => text.push(self.escape()?),
                other => {
                    match other {
                        '{' if braces > 0 || (self.json == Some(false) && text.ends_with('$')) => braces += 1,
                        '}' => braces = braces.saturating_sub(1),
                        _ => {}
                    }
                    text.push(other);
                }
            }
        }
    }

    fn escape(&mut self) -> Result<char, LexError> {
        let escaped = match self.take_char() {
            Some(same @ ('"' | '\\' | '/')) => Some(same),
            Some('n') => Some('\n'),
            Some('r') => Some('\r'),
            Some('t') => Some('\t'),
            Some('a') => Some('\x07'),
            Some('b') => Some('\x08'),
            Some('v') => Some('\x0b'),
            Some('f') => Some('\x0c'),
            Some('x') => self.digits(2, 16).and_then(char::from_u32),
            Some('u') => self.utf16(),
            Some('U') => self.digits(8, 16).and_then(char::from_u32),
            Some(first @ '0'..='3') => {
                self.digits(2, 8).and_then(|rest| char::from_u32(first.to_digit(8)? * 64 + rest))
            }
            _ => None,
        };
        escaped.ok_or(LexError::UnknownEscape)
    }

    fn digits(&mut self, count: usize, radix: u32) -> Option<u32> {
        let number = u32::from_str_radix(self.rest.get(..count)?, radix).ok()?;
        self.take(count);
        Some(number)
    }

    fn utf16(&mut self) -> Option<char> {
        let first = self.digits(4, 16)?;
        char::from_u32(first).or_else(|| {
            let second = self.eat("\\u").then(|| self.digits(4, 16))??;
            char::decode_utf16([first as u16, second as u16]).next()?.ok()
        })
    }

    fn heredoc(&mut self) -> Result<String, LexError> {
        self.take(2);
        let indented = self.eat("-");
        let marker = self.take_while(|c| c != '\n').trim_end();
        if marker.is_empty() || !marker.chars().all(is_word) {
            return Err(LexError::BadHeredocMarker);
        }
        let mut lines = Vec::new();
        while self.eat("\n") {
            let line = self.take_while(|c| c != '\n');
            if line.trim() != marker {
                lines.push(line);
                continue;
            }
            // `<<-` removes the closing marker's indentation, if every line has it.
            let indent = line.strip_suffix(line.trim_start()).unwrap_or_default();
            let shared = indented && lines.iter().all(|line| line.is_empty() || line.starts_with(indent));
            let indent = if shared { indent } else { "" };
            return Ok(lines.iter().flat_map(|line| [line.strip_prefix(indent).unwrap_or(line), "\n"]).collect());
        }
        Err(LexError::UnclosedHeredoc(marker.to_owned()))
    }
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '-' | '.' | '+')
}
