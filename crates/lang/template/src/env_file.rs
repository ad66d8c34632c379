//! Reads the `NAME=value` lines of a template with `env = true`.
//!
//! A value is one line, made of bare, single-quoted and double-quoted stretches. Nothing is expanded.

use std::collections::BTreeMap;
use std::str::Chars;

use tarpan_text::DecodeError;

/// A line that is no assignment. The message leaves the line's text out, since it may hold a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct EnvFileError {
    pub line: usize,
    pub problem: &'static str,
}

/// The variables that `content` sets. Of two with one name, the later wins. Lines end in LF, CRLF or CR.
pub fn parse_env_file(content: &[u8]) -> Result<BTreeMap<String, String>, EnvFileError> {
    let text = tarpan_text::decode(content).map_err(|error| match error {
        DecodeError::InvalidUtf8 { line } => EnvFileError { line, problem: "the text is not UTF-8" },
        DecodeError::InvalidUtf16 => EnvFileError { line: 1, problem: "the text is not valid UTF-16" },
    })?;
    let mut variables = BTreeMap::new();
    for (index, line) in text.lines().flat_map(|line| line.split('\r')).enumerate() {
        variables.extend(assignment(line).map_err(|problem| EnvFileError { line: index + 1, problem })?);
    }
    Ok(variables)
}

fn assignment(line: &str) -> Result<Option<(String, String)>, &'static str> {
    let line = line.trim();
    if line.is_empty() || line.starts_with('#') {
        return Ok(None);
    }
    let (name, text) =
        line.split_once('=').ok_or("expected NAME=value; pipe a value of several lines through toJSON")?;
    let name = name.trim_end();
    let name = name.strip_prefix("export ").unwrap_or(name).trim_start();
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    if !starts_well || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_./".contains(c)) {
        return Err("a name starts with a letter or _, and goes on with letters, digits, _, . or /");
    }
    let value = value(text.trim_start())?;
    if value.contains('\0') { Err("a value cannot hold a NUL character") } else { Ok(Some((name.to_owned(), value))) }
}

fn value(text: &str) -> Result<String, &'static str> {
    let (mut value, mut chars, mut quote) = (String::new(), text.chars(), None);
    // Bare spaces before a comment are not part of the value.
    let mut kept = 0;
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, '#') => {
                value.truncate(kept);
                break;
            }
            (None, '"' | '\'') => {
                quote = Some(c);
                continue;
            }
            (None, ' ' | '\t') => {
                value.push(c);
                continue;
            }
            (Some(open), _) if open == c => {
                quote = None;
                continue;
            }
            (Some('"'), '\\') => {
                value.push(escape(&mut chars).ok_or("unknown escape; inside double quotes use JSON's")?)
            }
            _ => value.push(c),
        }
        kept = value.len();
    }
    if quote.is_some() { Err("a quote is never closed; pipe the value through toJSON") } else { Ok(value) }
}

fn escape(chars: &mut Chars<'_>) -> Option<char> {
    let unit = |chars: &mut Chars<'_>| {
        u16::try_from((0..4).try_fold(0, |sum, _| Some(sum * 16 + chars.next()?.to_digit(16)?))?).ok()
    };
    Some(match chars.next()? {
        c @ ('"' | '\\' | '/') => c,
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'u' => match unit(chars)? {
            high @ 0xd800..0xdc00 => {
                *chars = chars.as_str().strip_prefix("\\u")?.chars();
                char::decode_utf16([high, unit(chars)?]).next()?.ok()?
            }
            single => char::from_u32(single.into())?,
        },
        _ => return None,
    })
}
