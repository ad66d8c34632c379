//! Points and lengths of time in whole nanoseconds, as Nomad's JSON has them. Arithmetic saturates.

use std::{fmt, ops, str::FromStr, time::Duration, time::SystemTime};

use serde::{Deserialize, Serialize};

const SECOND: i64 = 1_000_000_000;

/// Nanoseconds since the Unix epoch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// The wall clock, which can be set at any moment: see [`crate::clock`]. For shells only: a decision is handed its
    /// time.
    pub fn now() -> Self {
        Self(SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| Nanos::from(since).0))
    }

    pub const fn from_unix_seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(SECOND))
    }

    pub const fn unix_seconds(self) -> i64 {
        self.0.div_euclid(SECOND)
    }

    pub fn to_jiff(self) -> jiff::Timestamp {
        jiff::Timestamp::from_nanosecond(self.0.into()).unwrap_or_default()
    }
}

impl From<jiff::Timestamp> for Timestamp {
    fn from(time: jiff::Timestamp) -> Self {
        Self(time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }
}

/// RFC 3339, in UTC.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_jiff().fmt(f)
    }
}

impl ops::Add<Nanos> for Timestamp {
    type Output = Self;

    fn add(self, length: Nanos) -> Self {
        Self(self.0.saturating_add(length.0))
    }
}

impl ops::Sub<Nanos> for Timestamp {
    type Output = Self;

    fn sub(self, length: Nanos) -> Self {
        Self(self.0.saturating_sub(length.0))
    }
}

impl ops::Sub for Timestamp {
    type Output = Nanos;

    fn sub(self, earlier: Self) -> Nanos {
        Nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A length of time, which may be negative. It prints and parses as job files write it: `1h30m`, `250ms`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Nanos(pub i64);

impl Nanos {
    pub const ZERO: Self = Self(0);

    pub const fn millis(count: i64) -> Self {
        Self(count.saturating_mul(1_000_000))
    }

    pub const fn seconds(count: i64) -> Self {
        Self(count.saturating_mul(SECOND))
    }

    pub const fn minutes(count: i64) -> Self {
        Self(count.saturating_mul(60 * SECOND))
    }

    pub const fn hours(count: i64) -> Self {
        Self(count.saturating_mul(3600 * SECOND))
    }

    pub const fn is_zero(self) -> bool {
        self.0 == 0
    }

    /// A negative length becomes zero.
    pub const fn to_std(self) -> Duration {
        Duration::from_nanos(if self.0 < 0 { 0 } else { self.0 as u64 })
    }
}

impl From<Duration> for Nanos {
    fn from(length: Duration) -> Self {
        Self(i64::try_from(length.as_nanos()).unwrap_or(i64::MAX))
    }
}

impl ops::Add for Nanos {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl ops::Sub for Nanos {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl fmt::Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.0 < 0 { "-" } else { "" };
        let total = self.0.unsigned_abs();
        let (minutes, rest) = (total / 60_000_000_000, (total % 60_000_000_000) as f64);
        match total {
            0 => f.write_str("0s"),
            1..1_000 => write!(f, "{sign}{total}ns"),
            1_000..1_000_000 => write!(f, "{sign}{}µs", rest / 1e3),
            1_000_000..1_000_000_000 => write!(f, "{sign}{}ms", rest / 1e6),
            _ if minutes == 0 => write!(f, "{sign}{}s", rest / 1e9),
            _ if minutes < 60 => write!(f, "{sign}{minutes}m{}s", rest / 1e9),
            _ => write!(f, "{sign}{}h{}m{}s", minutes / 60, minutes % 60, rest / 1e9),
        }
    }
}

/// Text that is not a length of time.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration; write numbers with the units ns, us, ms, s, m or h, such as \"1h30m\"")]
pub struct NotADuration(pub String);

impl FromStr for Nanos {
    type Err = NotADuration;

    fn from_str(text: &str) -> Result<Self, NotADuration> {
        let (sign, body) = match text.strip_prefix('-') {
            Some(body) => (-1, body),
            None => (1, text.strip_prefix('+').unwrap_or(text)),
        };
        let total = if body == "0" { Some(0) } else { sum_of_parts(body) };
        total.map(|total| Self(sign * total)).ok_or_else(|| NotADuration(text.to_owned()))
    }
}

fn sum_of_parts(mut rest: &str) -> Option<i64> {
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0i64;
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !numeric(c))?);
        let (unit, after) = after.split_at(after.find(numeric).unwrap_or(after.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => 60 * SECOND,
            "h" => 3600 * SECOND,
            _ => return None,
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let whole: i64 = format!("0{whole}").parse().ok()?;
        let fraction: f64 = format!("0.{fraction}").parse().ok()?;
        total = total.checked_add(whole.checked_mul(unit)?)?.checked_add((fraction * unit as f64).round() as i64)?;
        if after.is_empty() {
            return Some(total);
        }
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_and_print_as_in_job_files() {
        for (text, nanos, printed) in [
            ("0", 0, "0s"),
            ("250ms", 250_000_000, "250ms"),
            ("1.5s", 1_500_000_000, "1.5s"),
            ("90s", 90 * SECOND, "1m30s"),
            ("1h30m", 5400 * SECOND, "1h30m0s"),
            ("-.5h", -1800 * SECOND, "-30m0s"),
        ] {
            assert_eq!(text.parse(), Ok(Nanos(nanos)));
            assert_eq!(Nanos(nanos).to_string(), printed);
        }
        for text in ["", "5", "1d", "s", ".s", "1.2.3s", "1h30", "9999999999h"] {
            assert!(text.parse::<Nanos>().is_err(), "{text}");
        }
    }
}
