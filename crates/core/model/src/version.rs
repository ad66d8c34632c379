//! Version numbers, and the ranges that the `version` and `semver` operators test them against.
//!
//! Invariant: admission and the scheduler read a range with the same code, so one that is accepted can be tested.

use std::{cmp::Ordering, str::FromStr};

/// The two operators read the same versions and differ over pre-releases.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// Has `~>`. A pre-release is inside a range only if the bound is a pre-release of the same release.
    Version,
    /// Semantic Versioning 2.0: a pre-release comes just before its release.
    Semver,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum VersionError {
    #[error("{0:?} is not a version; write one such as \"1.4\" or \"2.0.1-beta.2\"")]
    NotAVersion(String),
    #[error("{0:?} is not a version range; write comparisons with commas between them, such as \">= 1.2, < 2.0\"")]
    NotARange(String),
    #[error("the semver operator has no \"~>\"; write both bounds, or use the version operator")]
    PessimisticSemver,
}

/// Such as `1.4`, `v2.0.1-beta.2` or `5.15.0+build7`. Missing numbers count as zero, and what follows `+` is ignored.
#[derive(Debug, Clone)]
pub struct Version {
    /// Without the zeros at the end, so that a comparison reads no more than the shorter side.
    numbers: Vec<u64>,
    /// How many numbers were written.
    length: usize,
    pre_release: Vec<Identifier>,
}

/// Numbers come before words.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Identifier {
    Number(u64),
    Word(String),
}

impl Version {
    fn number(&self, position: usize) -> u64 {
        self.numbers.get(position).copied().unwrap_or(0)
    }

    fn compare_releases(&self, other: &Self) -> Ordering {
        self.numbers.cmp(&other.numbers)
    }

    fn compare(&self, other: &Self) -> Ordering {
        self.compare_releases(other)
            .then(other.is_pre_release().cmp(&self.is_pre_release()))
            .then_with(|| self.pre_release.cmp(&other.pre_release))
    }

    fn is_pre_release(&self) -> bool {
        !self.pre_release.is_empty()
    }

    fn read(text: &str) -> Option<Self> {
        let text = text.strip_prefix('v').unwrap_or(text);
        let (text, build) = text.split_once('+').unwrap_or((text, "0"));
        identifiers(build)?;
        let (numbers, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let mut numbers: Vec<u64> = numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let length = numbers.len();
        numbers.truncate(numbers.iter().rposition(|number| *number != 0).map_or(0, |last| last + 1));
        Some(Self {
            numbers,
            length,
            pre_release: if rest.is_empty() {
                Vec::new()
            } else {
                identifiers(rest.strip_prefix('-').unwrap_or(rest))?
            },
        })
    }
}

fn identifiers(text: &str) -> Option<Vec<Identifier>> {
    let read = |part: &str| {
        let valid = !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '~'));
        valid.then(|| part.parse().map_or_else(|_| Identifier::Word(part.to_owned()), Identifier::Number))
    };
    text.split('.').map(read).collect()
}

impl FromStr for Version {
    type Err = VersionError;

    fn from_str(text: &str) -> Result<Self, VersionError> {
        Self::read(text).ok_or_else(|| VersionError::NotAVersion(text.to_owned()))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    /// `~>`: at least the bound, and only its last number may grow.
    Pessimistic,
}

/// A sign comes before those that it starts with.
const SIGNS: [(&str, Comparison); 7] = [
    ("~>", Comparison::Pessimistic),
    (">=", Comparison::GreaterOrEqual),
    ("<=", Comparison::LessOrEqual),
    ("!=", Comparison::NotEqual),
    (">", Comparison::Greater),
    ("<", Comparison::Less),
    ("=", Comparison::Equal),
];

/// Comparisons that must all hold, such as `>= 1.2, < 2.0`.
#[derive(Debug, Clone)]
pub struct VersionRange {
    dialect: Dialect,
    bounds: Vec<(Comparison, Version)>,
}

impl VersionRange {
    pub fn parse(text: &str, dialect: Dialect) -> Result<Self, VersionError> {
        let read = |part: &str| {
            let part = part.trim();
            let signed = SIGNS.iter().find_map(|(sign, comparison)| Some((*comparison, part.strip_prefix(sign)?)));
            let (comparison, bound) = signed.unwrap_or((Comparison::Equal, part));
            if comparison == Comparison::Pessimistic && dialect == Dialect::Semver {
                return Err(VersionError::PessimisticSemver);
            }
            let bound = Version::read(bound.trim_start()).ok_or_else(|| VersionError::NotARange(text.to_owned()))?;
            Ok((comparison, bound))
        };
        Ok(Self { dialect, bounds: text.split(',').map(read).collect::<Result<_, _>>()? })
    }

    pub fn contains(&self, version: &Version) -> bool {
        self.bounds.iter().all(|(comparison, bound)| {
            let order = version.compare(bound);
            let ordered = self.dialect == Dialect::Semver
                || !version.is_pre_release()
                || (bound.is_pre_release() && version.compare_releases(bound).is_eq());
            match comparison {
                Comparison::Equal => order.is_eq(),
                Comparison::NotEqual => order.is_ne(),
                Comparison::Less => ordered && order.is_lt(),
                Comparison::LessOrEqual => ordered && order.is_le(),
                Comparison::Greater => ordered && order.is_gt(),
                Comparison::GreaterOrEqual => ordered && order.is_ge(),
                Comparison::Pessimistic => {
                    let mut fixed = 0..bound.length.saturating_sub(1);
                    ordered
                        && order.is_ge()
                        && version.is_pre_release() == bound.is_pre_release()
                        && fixed.all(|at| version.number(at) == bound.number(at))
                }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contains(range: &str, dialect: Dialect, version: &str) -> bool {
        VersionRange::parse(range, dialect).unwrap().contains(&version.parse().unwrap())
    }

    #[test]
    fn the_dialects_differ_only_over_pre_releases() {
        for (range, version, by_version, by_semver) in [
            ("1.2", "v1.2.0+build5", true, true),
            ("!= 1.2", "1.2.0.0", false, false),
            (">= 1.2, <2", "1.10.3", true, true),
            (">= 1.2, <2", "2.0", false, false),
            ("> 17.3", "17.03.1", true, true),
            (">= 0.6.1", "1.3.0-beta1", false, true),
            ("< 1.3.0", "1.3.0rc1", false, true),
            (">= 1.3.0-beta.2", "1.3.0-beta.11", true, true),
            (">= 1.3.0-beta", "1.3.0-7", false, false),
            (">= 1.3.0-beta", "1.4.0-beta", false, true),
            (">= 1.3.0-beta", "1.3.0", true, true),
            ("> 4.19", "5.15.0-91-generic", false, true),
        ] {
            assert_eq!(contains(range, Dialect::Version, version), by_version, "{version} version {range}");
            assert_eq!(contains(range, Dialect::Semver, version), by_semver, "{version} semver {range}");
        }
    }

    #[test]
    fn a_pessimistic_bound_lets_only_its_last_number_grow() {
        for (range, version, inside) in [
            ("~> 1.2", "1.9.4", true),
            ("~> 1.2", "2.0", false),
            ("~> 1.2", "1.1", false),
            ("~> 1.0.0", "1.1", false),
            ("~> 1.2.3", "1.2.9", true),
            ("~> 1.2.3", "1.3.0", false),
            ("~> 1.2.3-a", "1.2.3", false),
        ] {
            assert_eq!(contains(range, Dialect::Version, version), inside, "{version} {range}");
        }
    }

    #[test]
    fn what_is_no_range_is_refused() {
        for text in ["", ">=", "1.2,", "=> 1", "^1.2", "1..2", "1.x", "1.2 3", "1-", "1+", "99999999999999999999"] {
            let error = VersionRange::parse(text, Dialect::Version).unwrap_err();
            assert_eq!(error, VersionError::NotARange(text.to_owned()));
        }
        assert_eq!(VersionRange::parse("~> 1.2", Dialect::Semver).unwrap_err(), VersionError::PessimisticSemver);
    }
}
