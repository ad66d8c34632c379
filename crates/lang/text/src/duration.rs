//! Durations in Go's notation, such as `1h30m` and `-250ms`, to and from nanoseconds.

use std::fmt;

const SECOND: i64 = 1_000_000_000;

/// Text that is not a duration.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration; write numbers with the units ns, us, ms, s, m or h, such as \"1h30m\"")]
pub struct NotADuration(pub String);

/// The nanoseconds in `text`. Only `0` may be written without a unit.
pub fn parse_duration(text: &str) -> Result<i64, NotADuration> {
    let (sign, body) = match text.strip_prefix('-') {
        Some(body) => (-1, body),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    };
    let total = if body == "0" { Some(0) } else { sum_of_parts(body) };
    total.map(|total| sign * total).ok_or_else(|| NotADuration(text.to_owned()))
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

/// Prints as Go does: 90 seconds are `1m30s`, and 90 minutes `1h30m0s`.
pub fn format_duration(nanoseconds: i64) -> impl fmt::Display {
    let sign = if nanoseconds < 0 { "-" } else { "" };
    let total = nanoseconds.unsigned_abs();
    let (minutes, rest) = (total / 60_000_000_000, (total % 60_000_000_000) as f64);
    fmt::from_fn(move |f| match total {
        0 => f.write_str("0s"),
        1..1_000 => write!(f, "{sign}{total}ns"),
        1_000..1_000_000 => write!(f, "{sign}{}µs", rest / 1e3),
        1_000_000..1_000_000_000 => write!(f, "{sign}{}ms", rest / 1e6),
        _ if minutes == 0 => write!(f, "{sign}{}s", rest / 1e9),
        _ if minutes < 60 => write!(f, "{sign}{minutes}m{}s", rest / 1e9),
        _ => write!(f, "{sign}{}h{}m{}s", minutes / 60, minutes % 60, rest / 1e9),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_and_print_as_in_job_files() {
        for (text, nanoseconds, printed) in [
            ("0", 0, "0s"),
            ("+7ns", 7, "7ns"),
            ("1.5us", 1_500, "1.5µs"),
            ("250ms", 250_000_000, "250ms"),
            ("1.5s", 1_500_000_000, "1.5s"),
            ("90s", 90 * SECOND, "1m30s"),
            ("1h30m", 5400 * SECOND, "1h30m0s"),
            ("-.5h", -1800 * SECOND, "-30m0s"),
        ] {
            assert_eq!(parse_duration(text), Ok(nanoseconds));
            assert_eq!(format_duration(nanoseconds).to_string(), printed);
        }
        for text in ["", "5", "1d", "s", ".s", "1.2.3s", "1h30", "9999999999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
