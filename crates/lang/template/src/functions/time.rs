//! Times and durations, in Go's notations. The local zone is UTC, so every node renders alike.

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp, ZonedDateTime};

use super::call::loose_int;
use super::{Call, Function, between, exact};
use crate::error::Fallible;
use crate::value::{Record, Value};

const RFC3339: &str = "2006-01-02T15:04:05Z07:00";
/// Go's zero time, in seconds since 1970.
const YEAR_ONE: i64 = -62_135_596_800;

pub(super) static FUNCTIONS: &[Function] = &[
    between("timestamp", 0, 1, |c| match &*c.text_or_empty(0)? {
        "unix" => Ok(now(c).timestamp().as_second().to_string().into()),
        layout => Ok(format(&now(c), if c.args.is_empty() { RFC3339 } else { layout }).into()),
    })
    .slow(),
    exact("~now", 0, |c| Ok(now(c).into())),
    exact("~date", 2, |c| Ok(format(&time(c, 1)?, &c.text(0)?).into())).slow(),
    exact("~dateInZone ~date_in_zone", 3, |c| Ok(format(&in_zone(c, 1)?, &c.text(0)?).into())).slow(),
    exact("~htmlDate", 1, |c| Ok(format(&time(c, 0)?, "2006-01-02").into())),
    exact("~htmlDateInZone", 2, |c| Ok(format(&in_zone(c, 0)?, "2006-01-02").into())),
    exact("~dateModify ~date_modify ~mustDateModify ~must_date_modify", 2, |c| {
        let shift = parse_duration(&c.text(0)?).ok_or("argument 1 is not a duration such as -1.5h")?;
        Ok(time(c, 1)?.checked_add(shift).map_err(|_| "the time is out of range")?.into())
    }),
    exact("~toDate ~mustToDate", 2, |c| {
        Ok(parse(&c.text(0)?, &c.text(1)?).ok_or("the text does not match the layout")?.into())
    })
    .slow(),
    exact("~unixEpoch", 1, |c| Ok(time(c, 0)?.timestamp().as_second().to_string().into())),
    exact("~ago", 1, |c| Ok(duration(now(c).duration_since(&time(c, 0)?).as_secs()).into())),
    exact("~duration", 1, |c| Ok(duration(loose_int(c.arg(0)?)).into())),
    exact("~durationRound", 1, |c| {
        let seconds = match c.arg(0)? {
            Value::Time(then) => now(c).duration_since(then).as_secs(),
            Value::Int(nanoseconds) => nanoseconds / 1_000_000_000,
            _ => parse_duration(&c.text(0)?).unwrap_or_default().as_secs(),
        };
        let units = [(31_536_000, "y"), (2_592_000, "mo"), (86_400, "d"), (3600, "h"), (60, "m"), (1, "s")];
        let unit = units.into_iter().find(|(size, _)| seconds.unsigned_abs() > *size);
        Ok(unit.map_or("0s".into(), |(size, name)| format!("{}{name}", seconds.unsigned_abs() / size)).into())
    }),
];

fn now(c: &Call<'_, '_>) -> ZonedDateTime {
    c.run.sources.now().to_zoned_datetime(TimeZone::UTC)
}

fn time(c: &Call<'_, '_>, index: usize) -> Fallible<ZonedDateTime> {
    let instant = match c.arg(index)? {
        value if let Some(at) = value.time() => at.timestamp(),
        Value::Int(second) => Timestamp::from_second(*second).map_err(|_| "the time is out of range")?,
        _ => return Err(c.wrong_type(index, "a time")),
    };
    Ok(instant.to_zoned_datetime(TimeZone::UTC))
}

fn in_zone(c: &Call<'_, '_>, index: usize) -> Fallible<ZonedDateTime> {
    let (at, zone) = (time(c, index)?, c.text(index + 1)?);
    if zone == "Local" { Ok(at) } else { at.in_tz(&zone).map_err(|_| format!("there is no time zone {zone:?}").into()) }
}

pub(crate) fn method(at: &ZonedDateTime, name: &str, c: &mut Call<'_, '_>) -> Fallible<Option<Value>> {
    Ok(Some(match name {
        "Time" => at.clone().into(),
        "UTC" | "Local" => at.with_time_zone(TimeZone::UTC).into(),
        "String" => show(at).into(),
        "Format" => {
            c.run.spend(c.bytes(0)?.len() * 16)?;
            format(at, &c.text(0)?).into()
        }
        "Unix" => at.timestamp().as_second().into(),
        "UnixMilli" => at.timestamp().as_millisecond().into(),
        "UnixNano" => i64::try_from(at.timestamp().as_nanosecond()).map_err(|_| "the time is out of range")?.into(),
        "Year" => i64::from(at.year()).into(),
        "Month" => named(at.month(), &format(at, "January")),
        "Weekday" => named(at.weekday().to_sunday_zero_offset(), &format(at, "Monday")),
        "YearDay" => i64::from(at.day_of_year()).into(),
        "Day" => i64::from(at.day()).into(),
        "Hour" => i64::from(at.hour()).into(),
        "Minute" => i64::from(at.minute()).into(),
        "Second" => i64::from(at.second()).into(),
        "Nanosecond" => i64::from(at.subsec_nanosecond()).into(),
        "UnixMicro" => at.timestamp().as_microsecond().into(),
        "IsZero" => (at.timestamp().as_second() == YEAR_ONE).into(),
        "Add" => at.checked_add(SignedDuration::from_nanos(c.int(0)?)).map_err(|_| "the time is out of range")?.into(),
        "AddDate" => add_date(at, [c.int(0)?, c.int(1)?, c.int(2)?]).ok_or("the time is out of range")?.into(),
        "Equal" => (at.timestamp() == time(c, 0)?.timestamp()).into(),
        "Compare" => (at.timestamp().cmp(&time(c, 0)?.timestamp()) as i64).into(),
        "Before" => (*at < time(c, 0)?).into(),
        "After" => (*at > time(c, 0)?).into(),
        _ => return Ok(None),
    }))
}

/// A number that prints as its name.
fn named(number: i8, name: &str) -> Value {
    Record { encoded: Some(i64::from(number).into()), ..Record::new("date part", []).shown_as(name) }.into()
}

/// As in Go, days past the end of a month run into the next one.
fn add_date(at: &ZonedDateTime, [years, months, days]: [i64; 3]) -> Option<ZonedDateTime> {
    let months = Span::new().try_months(years.checked_mul(12)?.checked_add(months)?).ok()?;
    let days = Span::new().try_days(days.checked_add(i64::from(at.day()) - 1)?).ok()?;
    at.first_of_month().ok()?.checked_add(months).ok()?.checked_add(days).ok()
}

pub(crate) fn show(at: &ZonedDateTime) -> String {
    // A bare offset has no name, and Go repeats it in the name's place.
    let zone = if at.offset().is_zero() || at.time_zone().iana_name().is_some() { "MST" } else { "-0700" };
    format(at, &format!("2006-01-02 15:04:05.999999999 -0700 {zone}"))
}

pub(crate) fn rfc3339(at: &ZonedDateTime) -> String {
    format(at, "2006-01-02T15:04:05.999999999Z07:00")
}

/// The parts of Go's reference time, longest first, with their `strftime` spellings.
#[rustfmt::skip]
const LAYOUT: [(&str, &str); 33] = [
    ("January", "%B"), ("Jan", "%b"), ("Monday", "%A"), ("Mon", "%a"), ("MST", "%Z"), ("PM", "%p"), ("pm", "%P"),
    ("Z07:00:00", "%::z"), ("Z07:00", "%:z"), ("Z0700", "%z"), ("Z07", "%:::z"),
    ("-07:00:00", "%::z"), ("-07:00", "%:z"), ("-0700", "%z"), ("-07", "%:::z"),
    ("__2", "%_j"), ("_2006", "_%Y"), ("2006", "%Y"), ("002", "%j"), ("01", "%m"), ("02", "%d"), ("03", "%I"), ("04", "%M"),
    ("05", "%S"), ("06", "%y"), ("15", "%H"), ("_2", "%e"),
    ("1", "%-m"), ("2", "%-d"), ("3", "%-I"), ("4", "%-M"), ("5", "%-S"), ("%", "%%"),
];

/// With `zulu`, a `Z07:00` in the layout stands for a plain `Z`.
fn strftime(layout: &str, zulu: bool, is_read: bool) -> String {
    let (mut out, mut rest) = (String::new(), layout);
    while let Some(first) = rest.chars().next() {
        if let Some((length, spelt)) = fraction(rest) {
            out += &spelt;
            rest = &rest[length..];
            continue;
        }
        let plain = &rest[..first.len_utf8()];
        let (go, spelt) = LAYOUT.into_iter().find(|(go, _)| rest.starts_with(go)).unwrap_or((plain, plain));
        out += if zulu && first == 'Z' { "Z" } else { spelt };
        // When reading, Go takes a fraction after the seconds even if the layout has none.
        if is_read && go == "05" && fraction(&rest[2..]).is_none() {
            out += "%.f";
        }
        rest = &rest[go.len()..];
    }
    out
}

fn format(at: &ZonedDateTime, layout: &str) -> String {
    jiff::fmt::strtime::format(strftime(layout, at.offset().is_zero(), false), at).unwrap_or_else(|_| layout.to_owned())
}

/// The length and the `strftime` spelling of a leading `.000` or `.999`, with any number of digits.
fn fraction(layout: &str) -> Option<(usize, String)> {
    let (mark, rest) = layout.split_at_checked(1).filter(|(mark, _)| [".", ","].contains(mark))?;
    let digits = &rest[..rest.bytes().take(10).take_while(u8::is_ascii_digit).count()];
    match digits.len() {
        count @ 1..=9 if digits.bytes().all(|digit| digit == b'0') => Some((1 + count, format!("{mark}%{count}f"))),
        count @ 1..=9 if mark == "." && digits.bytes().all(|digit| digit == b'9') => Some((1 + count, "%.f".into())),
        _ => None,
    }
}

/// What the layout leaves out is the start of its range.
fn parse(layout: &str, text: &str) -> Option<ZonedDateTime> {
    let parts = jiff::fmt::strtime::parse(strftime(layout, text.ends_with('Z'), true), text).ok()?;
    let partial = || Date::new(parts.year().unwrap_or(0), parts.month().unwrap_or(1), parts.day().unwrap_or(1));
    let date = parts.to_date().or_else(|_| partial()).ok()?;
    let time = if parts.hour().is_some() { parts.to_time().ok()? } else { Time::midnight() };
    date.to_datetime(time).to_zoned_datetime(parts.offset().map_or(TimeZone::UTC, TimeZone::fixed)).ok()
}

fn parse_duration(text: &str) -> Option<SignedDuration> {
    tarpan_text::parse_duration(text).ok().map(SignedDuration::from_nanos)
}

fn duration(seconds: i64) -> String {
    tarpan_text::format_duration(seconds.saturating_mul(1_000_000_000)).to_string()
}
