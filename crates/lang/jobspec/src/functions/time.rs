//! Functions on RFC 3339 timestamps. None of them reads the clock.

use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};
use tarpan_text::parse_duration;

use super::{Args, CallResult, Function, function};
use crate::error::{FunctionError, ValueError};

pub static FUNCTIONS: &[Function] = &[
    function("formatdate", 2..=2, formatdate),
    function("timeadd", 2..=2, |a| {
        let shift = SignedDuration::from_nanos(parse_duration(&a.text(1)?).map_err(ValueError::from)?);
        let time = parse(&a.text(0)?)?.checked_add(shift)?;
        let utc = time.offset().is_zero();
        Ok(time.strftime(if utc { "%Y-%m-%dT%H:%M:%SZ" } else { "%Y-%m-%dT%H:%M:%S%:z" }).to_string().into())
    }),
];

fn parse(text: &str) -> Result<ZonedDateTime, FunctionError> {
    let zoned = || {
        let offset = Pieces::parse(text).ok()?.to_numeric_offset()?;
        Some(text.parse::<Timestamp>().ok()?.to_zoned_datetime(TimeZone::fixed(offset)))
    };
    zoned().ok_or_else(|| format!("\"{text:.80}\" is not a timestamp such as \"2030-01-02T15:04:05Z\"").into())
}

fn formatdate(a: &Args) -> CallResult {
    let (pattern, time) = (a.text(0)?, parse(&a.text(1)?)?);
    let mut out = String::new();
    let mut chars = pattern.chars().peekable();
    let mut quoted = false;
    while let Some(c) = chars.next() {
        if c == '\'' && chars.next_if_eq(&'\'').is_none() {
            quoted = !quoted;
        } else if quoted || !c.is_ascii_alphabetic() {
            out.push(c);
        } else {
            let mut verb = String::from(c);
            verb.extend(std::iter::from_fn(|| chars.next_if_eq(&c)));
            out.push_str(&time.strftime(conversion(&verb, time.offset().is_zero())?).to_string());
        }
    }
    if quoted { Err("a ' is never closed".into()) } else { Ok(out.into()) }
}

fn conversion(verb: &str, utc: bool) -> Result<&'static str, FunctionError> {
    Ok(match verb {
        "YYYY" => "%Y",
        "YY" => "%y",
        "MMMM" => "%B",
        "MMM" => "%b",
        "MM" => "%m",
        "M" => "%-m",
        "DD" => "%d",
        "D" => "%-d",
        "EEEE" => "%A",
        "EEE" => "%a",
        "hh" => "%H",
        "h" => "%-H",
        "HH" => "%I",
        "H" => "%-I",
        "AA" => "%p",
        "aa" => "%P",
        "mm" => "%M",
        "m" => "%-M",
        "ss" => "%S",
        "s" => "%-S",
        "Z" if utc => "Z",
        "ZZZ" if utc => "UTC",
        "ZZZZZ" | "Z" => "%:z",
        "ZZZZ" | "ZZZ" => "%z",
        _ => return Err(format!("\"{verb:.20}\" is no part of a date; put text between ' marks").into()),
    })
}
