//! Semantic versions, and ranges of them.

use std::cmp::Ordering;

use super::{Call, Function, exact};
use crate::error::Fallible;
use crate::state::STEP_COST;
use crate::value::{Record, VERSION, Value};

pub(super) static FUNCTIONS: &[Function] = &[
    exact("~semver", 1, |c| Ok(Version::exact(&c.text(0)?)?.record().into())),
    exact("~semverCompare", 2, |c| {
        c.run.spend(c.bytes(0)?.len() * STEP_COST)?;
        Ok(satisfies(&Version::exact(&c.text(1)?)?, &c.text(0)?)?.into())
    }),
];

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
        if text.split(['-', '+']).next().is_some_and(|core| core.contains(['x', 'X', '*'])) {
            return Err("the text is not a semantic version".into());
        }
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
        let text = self.text();
        Record { encoded: Some(text.as_str().into()), ..Record::new(VERSION, fields).shown_as(&text) }
    }

    fn text(&self) -> String {
        let mut text = self.numbers.iter().map(u64::to_string).collect::<Vec<_>>().join(".");
        for (mark, part) in [("-", self.prerelease), ("+", self.metadata)] {
            text.extend([mark, part].into_iter().filter(|_| !part.is_empty()));
        }
        text
    }

    /// The release after it, counted at this position. A prerelease's next patch is its own release.
    fn next(mut self, position: usize) -> Self {
        if position < 2 || self.prerelease.is_empty() {
            self.numbers[position] = self.numbers[position].saturating_add(1);
            self.numbers[position + 1..].fill(0);
        }
        Self { prerelease: "", metadata: "", ..self }
    }
}

pub(crate) fn method(record: &Record, name: &str, c: &mut Call<'_, '_>) -> Fallible<Option<Value>> {
    let own = String::from_utf8_lossy(record.text.as_deref().unwrap_or_default());
    let version = Version::exact(&own)?;
    c.run.spend(4 * STEP_COST)?;
    let order = || match c.arg(0)? {
        Value::Record(other) if other.name == VERSION => Ok(version.against(&Version::exact(&c.text(0)?)?)),
        _ => Err(c.wrong_type(0, "a version from sprig_semver")),
    };
    let changed = |version: Version<'_>| Fallible::Ok(Version::exact(&version.text())?.record().into());
    Ok(Some(match name {
        "Compare" => (order()? as i64).into(),
        "Equal" => order()?.is_eq().into(),
        "LessThan" => order()?.is_lt().into(),
        "LessThanEqual" => order()?.is_le().into(),
        "GreaterThan" => order()?.is_gt().into(),
        "GreaterThanEqual" => order()?.is_ge().into(),
        "IncMajor" => changed(version.next(0))?,
        "IncMinor" => changed(version.next(1))?,
        "IncPatch" => changed(version.next(2))?,
        "SetPrerelease" => changed(Version { prerelease: &c.text(0)?, ..version })?,
        "SetMetadata" => changed(Version { metadata: &c.text(0)?, ..version })?,
        _ => return Ok(None),
    }))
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
            let excludes_one = operator == "!=" && bound.numbers.len() == 3;
            all &= version.prerelease.is_empty() || !bound.prerelease.is_empty() || excludes_one;
            all &= match operator {
                "" | "=" => order.is_eq(),
                "!=" => order.is_ne(),
                ">" => order.is_gt(),
                "<" => order.is_lt(),
                ">=" | "=>" => order.is_ge(),
                "<=" | "=<" => order.is_le(),
                "~" | "~>" => order.is_ge() && (shares(2) || bound.numbers == [0, 0, 0]),
                "^" => order.is_ge() && shares(bound.numbers.iter().take_while(|n| **n == 0).count() + 1),
                _ => return Err(format!("{operator:?} is no operator of a version range").into()),
            };
        }
        any |= all;
    }
    Ok(any)
}
