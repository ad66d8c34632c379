//! Regular expressions, with jq's flags and the shape of its matches.

use std::{cell::RefCell, collections::HashMap};

use jaq_core::ValT;
use regex::{Regex, RegexBuilder};

use super::value::{Error, Fallible, Json};

const MAX_COMPILED: usize = 32;

thread_local! {
    /// By pattern and flags, since a filter uses the same few for each input.
    static COMPILED: RefCell<HashMap<(String, String), Regex>> = RefCell::default();
}

fn compile(pattern: &str, flags: &str) -> Fallible<Regex> {
    if let Some(flag) = flags.chars().find(|flag| !"gimnpsx".contains(*flag)) {
        return Err(Error::str(format!("{flag} is not a supported flag of a regular expression")));
    }
    COMPILED.with_borrow_mut(|compiled| {
        let key = (pattern.to_owned(), flags.to_owned());
        if let Some(regex) = compiled.get(&key) {
            return Ok(regex.clone());
        }
        let regex = RegexBuilder::new(pattern)
            .case_insensitive(flags.contains('i'))
            .ignore_whitespace(flags.contains('x'))
            .dot_matches_new_line(flags.contains(['m', 'p']))
            .build()
            .map_err(Error::str)?;
        if compiled.len() == MAX_COMPILED {
            compiled.clear();
        }
        compiled.insert(key, regex.clone());
        Ok(regex)
    })
}

fn object<const N: usize>(fields: [(&str, Json); N]) -> Fallible {
    Json::from_map(fields.map(|(name, value)| (name.to_owned().into(), value)))
}

/// The array of matches. Offsets and lengths count characters.
pub fn matches(text: &str, pattern: &str, flags: &str) -> Fallible {
    let (regex, mut all) = (compile(pattern, flags)?, Vec::new());
    let (mut from, mut counted, mut offset) = (0, 0, 0);
    while from <= text.len()
        && let Some(groups) = regex.captures_at(text, from)
        && let Some(whole) = groups.get(0)
    {
        offset += text[counted..whole.start()].chars().count();
        counted = whole.start();
        from = whole.end();
        if whole.is_empty() {
            from += text[from..].chars().next().map_or(1, char::len_utf8);
            if flags.contains('n') {
                continue;
            }
        }
        let describe = |part: regex::Match<'_>, last: (&str, Json)| {
            object([
                ("offset", (offset + text[counted..part.start()].chars().count()).into()),
                ("length", part.as_str().chars().count().into()),
                ("string", part.as_str().to_owned().into()),
                last,
            ])
        };
        let captures = groups.iter().zip(regex.capture_names()).skip(1).map(|(group, name)| {
            let name = ("name", name.map(|name| name.to_owned().into()).unwrap_or_default());
            match group {
                Some(group) => describe(group, name),
                None => object([
                    ("offset", (-1_isize).into()),
                    ("string", Json::default()),
                    ("length", 0_usize.into()),
                    name,
                ]),
            }
        });
        all.push(describe(whole, ("captures", captures.collect::<Fallible>()?))?);
        if !flags.contains('g') {
            break;
        }
    }
    Ok(all.into_iter().collect())
}
