//! Finds the values of a YAML or JSON text that would not arrive as they were typed, such as `1.10` or `no`.
//!
//! Invariant: a message names the line, the key and the cure, but never the value, which may be a secret. The text must
//! have been read without error before; nothing here changes how it is read.

use std::{collections::HashSet, fmt};

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use crate::document::{self, DocumentError, Location};

const MAX_REPORTED: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    #[error("as a number it would lose its last zeros, as 1.10 becomes 1.1; put it in quotes, or leave them out")]
    TrailingZero,
    #[error("as a number it would lose its first zeros, as 010 becomes 10; put it in quotes, or leave them out")]
    LeadingZero,
    #[error("it reads as a number with an exponent, as 12e3 is 12000; put it in quotes, or write the number out")]
    Exponent,
    #[error("it has more digits than a number keeps; put it in quotes")]
    TooManyDigits,
    #[error("it has more decimal places than a number keeps; put it in quotes, or round it")]
    TooManyPlaces,
    #[error("as a number it would be spelt another way, as 0x1F becomes 31; put it in quotes, or write plain decimals")]
    Spelling,
    #[error("YAML reads yes, no, on, off, y and n as true or false; put it in quotes, or write true or false")]
    Word,
    #[error("YAML drops a word that starts with ! or &; put the value in quotes")]
    Marker,
    #[error("it has a no-break or zero-width space, which YAML takes for text; use a plain space, or quotes")]
    InvisibleSpace,
    #[error("a comment starts with #; this one has become part of the key after it")]
    Comment,
    #[error("this key is given twice")]
    DuplicateKey,
}

impl Reason {
    /// Whether a schema's `type` leaves no doubt about what was meant.
    pub(crate) fn is_settled_by(self, declared: &str) -> bool {
        match self {
            Self::TrailingZero | Self::Exponent | Self::Spelling => matches!(declared, "number" | "integer"),
            Self::TooManyDigits | Self::TooManyPlaces => declared == "number",
            Self::Word => declared == "boolean",
            // It may be meant as octal.
            Self::LeadingZero => false,
            Self::Marker | Self::InvisibleSpace | Self::Comment | Self::DuplicateKey => false,
        }
    }
}

#[derive(Debug)]
pub struct Ambiguity {
    at: Location,
    path: String,
    reason: Reason,
}

/// The first few of one text, a line each.
#[derive(Debug, thiserror::Error)]
pub struct Ambiguities(Vec<Ambiguity>);

impl fmt::Display for Ambiguities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.0.iter().map(|Ambiguity { at, path, reason }| format!("{at}: {path:.300}: {reason}"));
        f.write_str(&Vec::from_iter(lines).join("\n"))
    }
}

/// Says whether a reason does not count at a path. The number counts the text's lists and mappings at the top, from 0.
pub(crate) type IsSettled<'a> = &'a dyn Fn(usize, &[String], Reason) -> bool;

pub fn check(file: &str, bytes: &[u8]) -> Result<(), DocumentError> {
    check_unsettled(file, bytes, &|_, _, _| false)
}

/// For what a hook has written. A computed fraction, as from `printf %.2f` or `bc`, is taken as its number: whether it
/// ends in a zero depends on the day's data, so a refusal would fail a correct hook now and then.
pub fn check_computed(file: &str, bytes: &[u8]) -> Result<(), DocumentError> {
    check_unsettled(file, bytes, &|_, _, reason| matches!(reason, Reason::TrailingZero | Reason::TooManyPlaces))
}

pub(crate) fn check_unsettled(file: &str, bytes: &[u8], is_settled: IsSettled<'_>) -> Result<(), DocumentError> {
    let text = document::text(bytes).map_err(|source| DocumentError::Encoding { file: file.into(), source })?;
    let mut walk = Walk { file, is_settled, roots: 0, open: Vec::new(), path: Vec::new(), found: Vec::new() };
    if serde_json::Deserializer::from_str(&text).into_iter::<serde::de::IgnoredAny>().all(|value| value.is_ok()) {
        walk.json(&text);
    } else {
        walk.yaml(&text);
    }
    if walk.found.is_empty() { Ok(()) } else { Err(Ambiguities(walk.found).into()) }
}

/// A value from a command line: JSON if it reads as that and stays as typed, and text otherwise.
pub fn read_argument(name: &str, text: &str) -> Result<Value, DocumentError> {
    match serde_json::from_str(text) {
        Ok(Value::Number(_)) if in_number(text).is_some() => Ok(text.into()),
        Ok(value) => check(name, text.as_bytes()).map(|()| value),
        Err(_) => Ok(text.into()),
    }
}

enum Collection {
    /// With the number of its items so far.
    List(usize),
    Mapping {
        keys: HashSet<String>,
        has_key: bool,
    },
}

struct Walk<'a> {
    file: &'a str,
    is_settled: IsSettled<'a>,
    roots: usize,
    open: Vec<Collection>,
    /// The current key or position in each that is open.
    path: Vec<String>,
    found: Vec<Ambiguity>,
}

impl Walk<'_> {
    fn yaml(&mut self, text: &str) {
        for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
            let (line, tag) = (span.start.line() as u64, event.tag());
            let by_tag =
                tag.filter(|tag| !tag.is_yaml_core_schema() && tag.suffix() != "binary").map(|_| Reason::Marker);
            match &event {
                Event::Scalar { value, style, .. } if self.wants_key() => {
                    self.key(value, line);
                    if let (ScalarStyle::Plain { .. }, Some(reason)) = (style, in_key(value)) {
                        self.report(reason, line);
                    }
                }
                Event::Alias { anchor_id, .. } if self.wants_key() => self.key(&format!("*{anchor_id}"), line),
                Event::Scalar { value, style: ScalarStyle::Plain { .. }, anchor_id, .. } if tag.is_none() => {
                    let is_bare_anchor = *anchor_id != 0 && matches!(&**value, "" | "~");
                    self.value(if is_bare_anchor { Some(Reason::Marker) } else { in_yaml(value) }, line);
                }
                Event::Scalar { .. } | Event::Alias { .. } => self.value(by_tag, line),
                Event::SequenceStart { .. } => self.start(false, line),
                Event::MappingStart { .. } => self.start(true, line),
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.end(),
                _ => {}
            }
        }
    }

    /// serde_json shows neither a number's text nor a repeated key, so this splits the valid text into its tokens.
    fn json(&mut self, mut rest: &str) {
        let mut line = 1;
        while let Some(first) = rest.chars().next() {
            let mut length = first.len_utf8();
            match first {
                '{' | '[' => self.start(first == '{', line),
                '}' | ']' => self.end(),
                '\n' => line += 1,
                '"' => {
                    let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
                    let Some(Ok(string)) = strings.next() else { return };
                    length = strings.byte_offset();
                    if self.wants_key() { self.key(&string, line) } else { self.value(None, line) }
                }
                '-' | '0'..='9' | 'a'..='z' => {
                    length =
                        rest.find(|c: char| !c.is_ascii_alphanumeric() && !"+-.".contains(c)).unwrap_or(rest.len());
                    self.value(in_json(&rest[..length]), line);
                }
                _ => {}
            }
            rest = &rest[length..];
        }
    }

    fn wants_key(&self) -> bool {
        matches!(self.open.last(), Some(Collection::Mapping { has_key: false, .. }))
    }

    fn key(&mut self, key: &str, line: u64) {
        let (Some(Collection::Mapping { keys, has_key }), Some(step)) = (self.open.last_mut(), self.path.last_mut())
        else {
            return;
        };
        (*has_key, *step) = (true, key.to_owned());
        if !keys.insert(key.to_owned()) && key != "<<" {
            self.report(Reason::DuplicateKey, line);
        }
    }

    fn value(&mut self, reason: Option<Reason>, line: u64) {
        match (self.open.last_mut(), self.path.last_mut()) {
            (Some(Collection::List(count)), Some(step)) => (*step, *count) = (count.to_string(), *count + 1),
            (Some(Collection::Mapping { has_key, .. }), _) => *has_key = false,
            _ => {}
        }
        if let Some(reason) = reason {
            self.report(reason, line);
        }
    }

    fn start(&mut self, is_mapping: bool, line: u64) {
        self.value(None, line);
        self.open.push(if is_mapping {
            Collection::Mapping { keys: HashSet::new(), has_key: false }
        } else {
            Collection::List(0)
        });
        self.path.push(String::new());
    }

    fn end(&mut self) {
        self.open.pop();
        self.path.pop();
        self.roots += usize::from(self.open.is_empty());
    }

    fn report(&mut self, reason: Reason, line: u64) {
        if self.found.len() < MAX_REPORTED && !(self.is_settled)(self.roots, &self.path, reason) {
            self.found.push(Ambiguity {
                at: Location { file: self.file.into(), line },
                path: self.path.join("."),
                reason,
            });
        }
    }
}

/// Whether one stands where a plain space would be part of the syntax.
fn has_invisible_space(text: &str) -> bool {
    const SPACES: [char; 3] = ['\u{a0}', '\u{200b}', '\u{202f}'];
    let mut parts = text.strip_prefix('-').unwrap_or(text).split(':');
    text.ends_with(SPACES) || parts.any(|part| part.starts_with(SPACES))
}

/// For a key without quotes.
fn in_key(text: &str) -> Option<Reason> {
    if (text.starts_with("//") || text.starts_with("/*")) && text.ends_with('"') {
        return Some(Reason::Comment);
    }
    has_invisible_space(text).then_some(Reason::InvisibleSpace)
}

/// For a scalar without quotes.
fn in_yaml(text: &str) -> Option<Reason> {
    if has_invisible_space(text) {
        return Some(Reason::InvisibleSpace);
    }
    if ["y", "n", "yes", "no", "on", "off"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Some(Reason::Word);
    }
    let may_be_number = text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c));
    let reason = may_be_number.then(|| in_number(text)).flatten()?;
    serde_saphyr::from_str::<Value>(text).is_ok_and(|value| value.is_number()).then_some(reason)
}

/// Programs write JSON, and some print a whole float as `2.0`, or a large one as `1e21`.
fn in_json(token: &str) -> Option<Reason> {
    let number: f64 = token.parse().ok()?;
    if matches!(token, "-0" | "-0.0") || is_scientific(token, number) {
        return None;
    }
    in_number(token.strip_suffix(".0").unwrap_or(token))
}

/// Whether it has the number's shortest digits, with one of them before the point, and an exponent.
fn is_scientific(text: &str, number: f64) -> bool {
    text.split_once(['e', 'E']).is_some_and(|(digits, _)| format!("{number:e}").split('e').next() == Some(digits))
}

/// Why the number that `text` is read as prints in another way.
fn in_number(text: &str) -> Option<Reason> {
    let prints_alike = |printed: String| printed == text;
    let is_whole = text
        .parse::<i128>()
        .is_ok_and(|it| (i64::MIN.into()..=u64::MAX.into()).contains(&it) && prints_alike(it.to_string()));
    let number = text.parse::<f64>().ok();
    // With a sign in its exponent, it is no hexadecimal id.
    let has_signed_exponent = text.get(1..).is_some_and(|rest| rest.contains(['+', '-']));
    if is_whole
        || number.is_some_and(|it| {
            (it != 0.0 && prints_alike(it.to_string())) || (has_signed_exponent && is_scientific(text, it))
        })
    {
        return None;
    }
    let unsigned = text.trim_start_matches(['+', '-']);
    Some(match unsigned.as_bytes() {
        [b'0', b'0'..=b'9', ..] => Reason::LeadingZero,
        _ if number.is_none() => Reason::Spelling,
        _ if text.contains(['e', 'E']) => Reason::Exponent,
        [.., b'0'] if text.contains('.') => Reason::TrailingZero,
        digits if digits.len() <= f64::DIGITS as usize => Reason::Spelling,
        _ if text.contains('.') => Reason::TooManyPlaces,
        _ => Reason::TooManyDigits,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Reason::*, *};
    use crate::document::Document;

    fn found(text: &str) -> Vec<(u64, String, Reason)> {
        match check("f", text.as_bytes()) {
            Ok(()) => Vec::new(),
            Err(DocumentError::Ambiguous(all)) => {
                all.0.into_iter().map(|it| (it.at.line, it.path, it.reason)).collect()
            }
            Err(other) => panic!("{other}"),
        }
    }

    #[test]
    fn yaml_that_would_change_is_refused_with_its_cause() {
        for (reason, values) in [
            (TrailingZero, "1.10 1.0 -0.50"),
            (LeadingZero, "010 08 0755 -007 00.5"),
            (Exponent, "1234e56 1e3 12E3 1.0e+3"),
            (TooManyPlaces, "0.1234567890123456789"),
            (Spelling, "0x1F 0o17 0b11 1_000 +1 .5 1. -0"),
            (Word, "no on Off YES y N"),
            (Marker, "!hunter2 &hunter2"),
            (InvisibleSpace, "c:\u{a0}1 -\u{a0}c 3\u{a0} \u{200b}c"),
        ] {
            for value in values.split(' ') {
                assert_eq!(found(&format!("a:\n  b:\n  - x\n  - {value}\n")), [(4, "a.b.1".into(), reason)], "{value}");
                let quoted = format!("a: '{value}'");
                assert_eq!(
                    (found(&quoted), &Document::mapping("f", quoted.as_bytes()).unwrap().value["a"]),
                    (vec![], &json!(value))
                );
            }
        }
        assert_eq!(found("a:\n\u{a0} b: 1"), [(2, "\u{a0} b".into(), InvisibleSpace)]);
        assert_eq!(found("{\n// note\n\"a\": 1\n}"), [(2, "// note \"a\"".into(), Comment)]);
        assert_eq!(found("1: a\n'1': b"), [(2, "1".into(), DuplicateKey)]);
    }

    #[test]
    fn other_yaml_arrives_as_typed() {
        let text =
            "12:30 12:30:45 2024-01-02 2024-01-02T03:04:05Z 1.2.3 10.0.0.1 1,5 1-2 1234e56f none a\u{a0}b 5m 50%";
        let json = "0 -7 1.1 0.25 1e-7 9007199254740993 18446744073709551615 -9223372036854775808 true null";
        let cases =
            text.split(' ').map(|it| (it, json!(it))).chain(json.split(' ').map(|it| (it, it.parse().unwrap())));
        for (value, expected) in
            cases.chain([("!!str 1.10", json!("1.10")), ("{1.10: a, no: b}", json!({"1.10": "a", "no": "b"}))])
        {
            let text = format!("a: {value}");
            assert_eq!(
                (found(&text), &Document::mapping("f", text.as_bytes()).unwrap().value["a"]),
                (vec![], &expected)
            );
        }
        assert_eq!(found("a: &a {x: 1}\nb:\n  <<: *a\n  x: 2\nc: *a\nd: no"), [(6, "d".into(), Word)]);
    }

    #[test]
    fn json_may_have_what_programs_print() {
        assert_eq!(
            found(
                r#"[2.0, 0.0, -0, 1e21, 1e-07, 1.5E+300, 0.30000000000000004, true, null, "1.10 \" 1.10"] {"a": {"a": 1}}"#
            ),
            []
        );
        let text = "{\"a\": [{}, 1.10],\n\"b\": 1234e56, \"c\": 123456789012345678901234}\n{\"é\": 1, \"\\u00e9\": 2}";
        let expected = [(1, "a.1", TrailingZero), (2, "b", Exponent), (2, "c", TooManyDigits), (3, "é", DuplicateKey)];
        assert_eq!(found(text), expected.map(|(line, path, reason)| (line, path.to_owned(), reason)));
    }

    #[test]
    fn an_argument_is_text_unless_it_stays_as_typed() {
        for text in
            ["1.10", "1.0", "1234e56", "1e999", "010", "0x1F", "1_000", "no", "12:30", "123456789012345678901234", ""]
        {
            assert_eq!(read_argument("a", text).unwrap(), json!(text));
        }
        for (text, expected) in [("3", json!(3)), ("1.5", json!(1.5)), ("\"3\"", json!("3")), ("[true]", json!([true]))]
        {
            assert_eq!(read_argument("a", text).unwrap(), expected);
        }
        assert!(read_argument("a", "[1.10]").is_err());
    }
}
