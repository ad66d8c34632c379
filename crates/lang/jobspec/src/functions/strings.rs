//! Functions on strings. Lengths and positions count grapheme clusters.

use std::collections::BTreeSet;

use tarpan_template::{Budget, Cursor, Pattern};
use unicode_segmentation::UnicodeSegmentation;

use super::{Args, CallResult, Function, VARIADIC, function};
use crate::limits::{BASE_COST, check_size};
use crate::value::Value;

pub static FUNCTIONS: &[Function] = &[
    function("chomp", 1..=1, |a| Ok(a.text(0)?.trim_end_matches(['\r', '\n']).into())),
    function("indent", 2..=2, |a| {
        let spaces = a.count(0)?;
        check_size(spaces)?;
        replace(&a.text(1)?, "\n", &format!("\n{}", " ".repeat(spaces)))
    }),
    function("join", 2..=VARIADIC, |a| {
        let separator = a.text(0)?;
        let (mut texts, mut size) = (Vec::new(), 0);
        for position in 1..a.values.len() {
            for item in a.items(position)? {
                size += separator.len() + item.size();
                check_size(size)?;
                texts.push(item.to_text()?);
            }
        }
        Ok(texts.join(&*separator).into())
    }),
    function("lower", 1..=1, |a| Ok(map_case(&a.text(0)?, char::to_lowercase).into())),
    function("regex_replace", 3..=3, regex_replace)
        .with_extra_cost(|args| 8192 + args.first().map_or(0, Value::size) * 4),
    function("replace", 3..=3, |a| replace(&a.text(0)?, &a.text(1)?, &a.text(2)?)),
    function("split", 2..=2, |a| {
        let (separator, text) = (a.text(0)?, a.text(1)?);
        let parts = text.split(&*separator).filter(|part| !part.is_empty() || !separator.is_empty());
        check_size(parts.clone().count().saturating_mul(BASE_COST))?;
        Ok(Value::texts(parts))
    }),
    function("strlen", 1..=1, |a| Ok(a.text(0)?.graphemes(true).count().into())),
    function("strrev", 1..=1, reverse),
    function("substr", 3..=3, |a| {
        let (text, offset) = (a.text(0)?, a.int(1)?);
        let from_end = || text.graphemes(true).count().saturating_sub(offset.unsigned_abs() as usize);
        let start = usize::try_from(offset).unwrap_or_else(|_| from_end());
        let length = usize::try_from(a.int(2)?).unwrap_or(usize::MAX);
        Ok(text.graphemes(true).skip(start).take(length).collect::<String>().into())
    }),
    function("title", 1..=1, |a| {
        let mut in_word = false;
        let title = |c: char| {
            let starts_word = !in_word;
            in_word = c.is_alphanumeric() || c == '_' || !(c.is_ascii() || c.is_whitespace());
            if starts_word { one_letter(c, c.to_uppercase()) } else { c }
        };
        Ok(a.text(0)?.chars().map(title).collect::<String>().into())
    }),
    function("trim", 2..=2, |a| {
        let unwanted: BTreeSet<char> = a.text(1)?.chars().collect();
        Ok(a.text(0)?.trim_matches(|c| unwanted.contains(&c)).into())
    }),
    function("trimprefix", 2..=2, |a| {
        let text = a.text(0)?;
        Ok(text.strip_prefix(&*a.text(1)?).unwrap_or(&text).into())
    }),
    function("trimspace", 1..=1, |a| Ok(a.text(0)?.trim().into())),
    function("trimsuffix", 2..=2, |a| {
        let text = a.text(0)?;
        Ok(text.strip_suffix(&*a.text(1)?).unwrap_or(&text).into())
    }),
    function("upper", 1..=1, |a| Ok(map_case(&a.text(0)?, char::to_uppercase).into())),
];

pub(super) fn reverse(a: &Args) -> CallResult {
    Ok(a.text(0)?.graphemes(true).rev().collect::<String>().into())
}

/// A letter whose other case is several letters, such as `ß`, stays as it is.
fn one_letter(c: char, mut mapped: impl ExactSizeIterator<Item = char>) -> char {
    if mapped.len() == 1 { mapped.next().unwrap_or(c) } else { c }
}

fn map_case<I: ExactSizeIterator<Item = char>>(text: &str, case: fn(char) -> I) -> String {
    text.chars().map(|c| one_letter(c, case(c))).collect()
}

fn replace(text: &str, from: &str, to: &str) -> CallResult {
    check_size(text.matches(from).count().saturating_mul(to.len()))?;
    Ok(text.replace(from, to).into())
}

fn regex_replace(a: &Args) -> CallResult {
    let (text, replacement) = (a.text(0)?, a.text(2)?);
    let budget = &mut Budget::default();
    let mut pattern = Pattern::new(&a.text(1)?, budget)?;
    let references = replacement.matches('$').count();
    let (mut out, mut copied, mut size, mut cursor) = (String::new(), 0, 0_usize, Cursor::default());
    while let Some(found) = pattern.find_next(&text, &mut cursor, budget)? {
        a.deadline.check()?;
        size = size.saturating_add(references.saturating_mul(found.len())).saturating_add(replacement.len());
        check_size(size)?;
        out.push_str(&text[std::mem::replace(&mut copied, found.end)..found.start]);
        pattern.expand(&text, found, &replacement, &mut out, budget)?;
    }
    Ok((out + &text[copied..]).into())
}
