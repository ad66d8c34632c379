//! Single values as people read them: times, sizes, ids, and text with its control characters escaped.

use std::borrow::Cow;
use std::fmt::Display;

use tarpan_model::time::{Nanos, Timestamp};

/// It moves the cursor, starts an escape sequence, or reorders the text around it.
pub(crate) fn is_terminal_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text with every terminal control character escaped.
pub(crate) fn escape_controls(text: &str) -> Cow<'_, str> {
    if !text.contains(is_terminal_control) {
        return text.into();
    }
    let mut spelled = String::new();
    for c in text.chars() {
        if is_terminal_control(c) { spelled.extend(c.escape_default()) } else { spelled.push(c) }
    }
    spelled.into()
}

/// A UUID: whole if `verbose`, else its first eight digits.
pub(crate) fn id(id: &dyn Display, verbose: bool) -> String {
    id.to_string().chars().take(if verbose { usize::MAX } else { 8 }).collect()
}

/// Empty if there is none.
pub(crate) fn optional_id(value: Option<impl Display>, verbose: bool) -> String {
    value.map(|value| id(&value, verbose)).unwrap_or_default()
}

/// RFC 3339 in the local time zone, to the second.
pub(crate) fn time(time: Timestamp) -> String {
    if time.0 <= 0 {
        return "N/A".into();
    }
    let local = time.to_jiff().to_zoned_datetime(jiff::tz::TimeZone::system());
    local.strftime(if local.offset().is_zero() { "%Y-%m-%dT%H:%M:%SZ" } else { "%Y-%m-%dT%H:%M:%S%:z" }).to_string()
}

pub(crate) fn optional_time(value: Option<tarpan_wire::Time>) -> String {
    time(value.unwrap_or_default().0)
}

/// The time itself if `verbose`, else how long ago it was.
pub(crate) fn when(then: Timestamp, verbose: bool) -> String {
    if verbose { time(then) } else { ago(Timestamp::now() - then) }
}

/// The two largest units: `3h12m ago`, `5s from now`.
pub(crate) fn ago(passed: Nanos) -> String {
    let mut left = passed.0.unsigned_abs() / 1_000_000_000;
    let direction = if passed.0 < 0 && left > 0 { "from now" } else { "ago" };
    let parts = [(86_400, 'd'), (3_600, 'h'), (60, 'm'), (1, 's')].map(|(seconds, unit)| {
        let count = left / seconds;
        left %= seconds;
        (count, unit)
    });
    let largest = parts.iter().skip_while(|(count, _)| *count == 0).take(2).filter(|(count, _)| *count > 0);
    let length: String = largest.map(|(count, unit)| format!("{count}{unit}")).collect();
    format!("{} {direction}", if length.is_empty() { "0s" } else { &length })
}

pub(crate) fn bytes(count: u64) -> String {
    let (mut size, mut unit) = (count as f64, "B");
    for larger in ["KiB", "MiB", "GiB", "TiB", "PiB"] {
        if size >= 1024.0 {
            (size, unit) = (size / 1024.0, larger);
        }
    }
    if size < 9.95 && unit != "B" { format!("{size:.1} {unit}") } else { format!("{size:.0} {unit}") }
}

pub(crate) fn mebibytes(count: u64) -> String {
    bytes(count.saturating_mul(1 << 20))
}

pub(crate) fn address(host: &str, port: u16) -> String {
    match port {
        0 => host.to_owned(),
        _ if host.contains(':') => format!("[{host}]:{port}"),
        _ => format!("{host}:{port}"),
    }
}

/// `1 node`, `2 nodes`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `a, b, c`.
pub(crate) fn listed(names: impl IntoIterator<Item = impl Display>) -> String {
    names.into_iter().map(|name| name.to_string()).collect::<Vec<_>>().join(", ")
}

/// A word as a shell needs it.
pub(crate) fn shell_quoted(word: &str) -> Cow<'_, str> {
    if !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,@+".contains(c)) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''")).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_read_as_in_nomad() {
        let passed = [0, 59, 60, 3_725, 86_401, -90].map(|seconds| ago(Nanos::seconds(seconds)));
        assert_eq!(passed, ["0s ago", "59s ago", "1m ago", "1h2m ago", "1d ago", "1m30s from now"]);
        assert_eq!([0, 1023, 4096, 300 << 20].map(bytes), ["0 B", "1023 B", "4.0 KiB", "300 MiB"]);
        assert_eq!(time(Timestamp(0)), "N/A");
        assert_eq!(["a=b", "it's", ""].map(shell_quoted), ["a=b", r"'it'\''s'", "''"]);
    }

    #[test]
    fn no_escape_gets_through() {
        assert_eq!(escape_controls("é \x1b]0;x\x07 \u{9b}2J \u{202e}\r"), r"é \u{1b}]0;x\u{7} \u{9b}2J \u{202e}\r");
    }
}
