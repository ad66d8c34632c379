//! Functions on regular expressions.

use std::ops::Range;

use super::strings::limit;
use super::{Call, Function, exact};
use crate::error::Fallible;
use crate::pattern::{Cursor, PatternError};
use crate::state::check_size;
use crate::value::{ELEMENT_SIZE, Value};

pub(super) static FUNCTIONS: &[Function] = &[
    exact("regexMatch ~mustRegexMatch", 2, |c| {
        Ok(c.run.pattern(&c.text(0)?)?.borrow_mut().is_match(&c.text(1)?, c.run.budget)?.into())
    }),
    exact("~regexMatch", 2, |c| match c.run.pattern(&c.text(0)?) {
        Err(PatternError::Invalid(_) | PatternError::TooLarge) => Ok(false.into()),
        pattern => Ok(pattern?.borrow_mut().is_match(&c.text(1)?, c.run.budget)?.into()),
    }),
    exact("~regexFind ~mustRegexFind", 2, |c| {
        let text = c.text(1)?;
        Ok(find_all(c, &text, 1)?.pop().map_or("", |found| &text[found]).into())
    }),
    exact("~regexFindAll ~mustRegexFindAll", 3, |c| {
        let (text, most) = (c.text(1)?, limit(c.int(2)?));
        Ok(Value::list(find_all(c, &text, most)?.into_iter().map(|found| &text[found])))
    }),
    exact("~regexSplit ~mustRegexSplit", 3, |c| {
        let (text, most, mut start) = (c.text(1)?, limit(c.int(2)?), 0);
        let (mut parts, mut last_cut) = (Vec::new(), None);
        // An empty match at either end cuts nothing off.
        for cut in find_all(c, &text, most)?.into_iter().filter(|cut| cut.end > 0).take(most.saturating_sub(1)) {
            last_cut = Some(cut.start);
            parts.push(&text[std::mem::replace(&mut start, cut.end)..cut.start]);
        }
        if most > 0 && last_cut != Some(text.len()) {
            parts.push(&text[start..]);
        }
        Ok(Value::list(parts))
    }),
    exact("regexReplaceAll", 3, |c| replace(c, &c.text(2)?, &c.text(1)?)),
    exact("~regexReplaceAll ~mustRegexReplaceAll", 3, |c| replace(c, &c.text(1)?, &c.text(2)?)),
    exact("~regexReplaceAllLiteral ~mustRegexReplaceAllLiteral", 3, |c| {
        replace(c, &c.text(1)?, &c.text(2)?.replace('$', "$$"))
    }),
    exact("~regexQuoteMeta", 1, |c| {
        let escape = |c| r"\.+*?()|[]{}^$".contains(c).then_some('\\').into_iter().chain([c]);
        Ok(c.text(0)?.chars().flat_map(escape).collect::<String>().into())
    }),
];

/// The first `most` matches of argument 1 in `text`.
fn find_all(c: &mut Call<'_, '_>, text: &str, most: usize) -> Fallible<Vec<Range<usize>>> {
    let (pattern, mut cursor, mut all) = (c.run.pattern(&c.text(0)?)?, Cursor::default(), Vec::new());
    while all.len() < most
        && let Some(found) = pattern.borrow_mut().find_next(text, &mut cursor, c.run.budget)?
    {
        check_size(all.len() * ELEMENT_SIZE)?;
        all.push(found);
    }
    Ok(all)
}

fn replace(c: &mut Call<'_, '_>, text: &str, with: &str) -> Fallible<Value> {
    let (pattern, references) = (c.run.pattern(&c.text(0)?)?, with.matches('$').count());
    let (mut pattern, mut cursor) = (pattern.borrow_mut(), Cursor::default());
    let (mut out, mut copied) = (String::new(), 0);
    while let Some(found) = pattern.find_next(text, &mut cursor, c.run.budget)? {
        let expanded = references.saturating_mul(found.len());
        check_size(out.len().saturating_add(expanded))?;
        c.run.spend(expanded)?;
        out += &text[std::mem::replace(&mut copied, found.end)..found.start];
        pattern.expand(text, found, with, &mut out, c.run.budget)?;
    }
    Ok((out + &text[copied..]).into())
}
