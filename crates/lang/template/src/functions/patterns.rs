//! Functions on regular expressions and version ranges.

use std::cmp::Ordering;
use std::iter::once;
use std::ops::Range;

use super::strings::limit;
use super::{Call, Function, exact};
use crate::error::Fallible;
use crate::pattern::{Cursor, PatternError};
use crate::state::{STEP_COST, check_size};
use crate::value::{ELEMENT_SIZE, Record, Value};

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
        let cuts = find_all(c, &text, most.saturating_sub(1))?.into_iter().chain(once(text.len()..text.len()));
        Ok(Value::list(cuts.take(most).map(|cut| &text[std::mem::replace(&mut start, cut.end)..cut.start])))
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
    exact("~semver", 1, |c| Ok(Version::exact(&c.text(0)?)?.record().into())),
    exact("~semverCompare", 2, |c| {
        c.run.spend(c.bytes(0)?.len() * STEP_COST)?;
        Ok(satisfies(&Version::exact(&c.text(1)?)?, &c.text(0)?)?.into())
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

struct Version<'a> {
    /// Those that were written, up to the first wildcard.
    numbers: Vec<u64>,
    prerelease: &'a str,
    metadata: &'a str,
    original: &'a str,
}

impl<'a> Version<'a> {
    fn parse(original: &'a str) -> Fallible<Self> {
        if original.len() > 256 {
            return Err("the text is too long for a version".into());
        }
        let (rest, metadata) = original.split_once('+').unwrap_or((original, ""));
        let (core, prerelease) = rest.split_once('-').unwrap_or((rest, ""));
        let parts = core.trim_start_matches('v').splitn(3, '.').take_while(|part| !["x", "X", "*"].contains(part));
        let numbers =
            parts.map(str::parse).collect::<Result<_, _>>().map_err(|_| "the text is not a semantic version")?;
        Ok(Self { numbers, prerelease, metadata, original })
    }

    fn exact(text: &'a str) -> Fallible<Self> {
        let mut version = Self::parse(text)?;
        version.numbers.resize(3, 0);
        Ok(version)
    }

    /// Compares as far as `bound` is written out.
    fn against(&self, bound: &Self) -> Ordering {
        let rank = |text: &'a str| {
            let parts = text.split('.').map(|part| part.parse::<u64>().map_err(|_| part));
            (text.is_empty(), parts.collect::<Vec<_>>())
        };
        let numbers = self.numbers.iter().take(bound.numbers.len()).cmp(&bound.numbers);
        if bound.numbers.len() < 3 {
            numbers
        } else {
            numbers.then_with(|| rank(self.prerelease).cmp(&rank(bound.prerelease)))
        }
    }

    fn record(&self) -> Record {
        let mut fields: Vec<_> =
            ["Major", "Minor", "Patch"].into_iter().zip(self.numbers.iter().map(|n| (*n).into())).collect();
        fields.extend(
            [("Prerelease", self.prerelease), ("Metadata", self.metadata), ("Original", self.original)]
                .map(|(name, text)| (name, text.into())),
        );
        let mut text = self.numbers.iter().map(u64::to_string).collect::<Vec<_>>().join(".");
        for (mark, part) in [("-", self.prerelease), ("+", self.metadata)] {
            text.extend([mark, part].into_iter().filter(|_| !part.is_empty()));
        }
        Record::new("version", fields).shown_as(&text)
    }
}

fn satisfies(version: &Version<'_>, ranges: &str) -> Fallible<bool> {
    let mut any = false;
    for range in ranges.split("||") {
        let range = range.split_once(" - ").map_or(range.to_owned(), |(from, to)| format!(">={from} <={to}"));
        let (mut words, mut all) = (range.split([' ', ',']).filter(|word| !word.is_empty()), true);
        while let Some(word) = words.next() {
            let (operator, bound) = word.split_at(word.find(|c| !"=!<>~^".contains(c)).unwrap_or(word.len()));
            let bound = Version::parse(if bound.is_empty() { words.next().unwrap_or_default() } else { bound })?;
            let order = version.against(&bound);
            let shares = |count: usize| version.numbers.iter().zip(&bound.numbers).take(count).all(|(a, b)| a == b);
            all &= version.prerelease.is_empty() || !bound.prerelease.is_empty();
            all &= match operator {
                "" | "=" => order.is_eq(),
                "!=" => order.is_ne(),
                ">" => order.is_gt(),
                "<" => order.is_lt(),
                ">=" | "=>" => order.is_ge(),
                "<=" | "=<" => order.is_le(),
                "~" | "~>" => order.is_ge() && shares(2),
                "^" => order.is_ge() && shares(bound.numbers.iter().take_while(|n| **n == 0).count() + 1),
                _ => return Err(format!("{operator:?} is no operator of a version range").into()),
            };
        }
        any |= all;
    }
    Ok(any)
}
