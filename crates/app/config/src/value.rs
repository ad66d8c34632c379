//! Reads single values. Each error follows the name of the setting: "`ports.http` must be …".

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use tarpan_hcl1::SettingError;
use tarpan_model::time::Nanos;

pub(crate) fn text(text: &str) -> Result<String, SettingError> {
    Ok(text.to_owned())
}

pub(crate) fn boolean(text: &str) -> Result<bool, SettingError> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Ok(true),
        "false" | "f" | "0" => Ok(false),
        _ => Err(SettingError::expected("true or false", text)),
    }
}

/// Tools that hold every number as a float write 256 as `256.0`.
fn whole(text: &str) -> &str {
    text.trim().strip_suffix(".0").unwrap_or(text.trim())
}

pub(crate) fn unsigned<T: TryFrom<u64>>(text: &str) -> Result<T, SettingError> {
    let number: u64 = whole(text).parse().map_err(|_| SettingError::expected("a whole number, 0 or more", text))?;
    T::try_from(number).map_err(|_| SettingError::invalid(format!("is too large at {number}")))
}

pub(crate) fn port(text: &str) -> Result<u16, SettingError> {
    whole(text).parse().map_err(|_| SettingError::expected("a port up to 65535", text))
}

pub(crate) fn percent(text: &str) -> Result<f64, SettingError> {
    let number = text.trim().parse().ok().filter(|number| (0.0..=100.0).contains(number));
    number.ok_or_else(|| SettingError::expected("a number from 0 to 100", text))
}

pub(crate) fn nanos(text: &str) -> Result<Nanos, SettingError> {
    let length = text.trim().parse().ok().filter(|length| *length >= Nanos::ZERO);
    length.ok_or_else(|| SettingError::expected("a duration such as \"30s\" or \"1h30m\"", text))
}

pub(crate) fn duration(text: &str) -> Result<Duration, SettingError> {
    nanos(text).map(Nanos::to_std)
}

/// A size in bytes: `100GB` counts in thousands, `1MiB` in 1,024s.
pub(crate) fn bytes(text: &str) -> Result<u64, SettingError> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let size = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0).and_then(|number| {
        let unit = unit.trim().to_ascii_lowercase();
        let unit = unit.strip_suffix('b').unwrap_or(&unit);
        let (base, prefix) = unit.strip_suffix('i').map_or((1000_f64, unit), |prefix| (1024.0, prefix));
        let power = ["", "k", "m", "g", "t", "p"].iter().position(|known| *known == prefix)?;
        Some((number * base.powi(power as i32)) as u64)
    });
    size.ok_or_else(|| SettingError::expected("a size such as \"100MB\" or \"1GiB\"", text))
}

/// A path, made absolute, since tasks and the keeper have other working directories.
pub(crate) fn path(text: &str) -> Result<PathBuf, SettingError> {
    std::path::absolute(text).map_err(|error| SettingError::failed("is not a usable path", error))
}

/// The entries of `"a, b"`.
pub(crate) fn commas(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

/// The ports or cores of `"22,8500-8600"`, in order.
pub(crate) fn numbers(text: &str) -> Result<Vec<u16>, SettingError> {
    let mut all = BTreeSet::new();
    for entry in commas(text) {
        let (first, last) = entry.split_once('-').unwrap_or((entry, entry));
        match (first.trim().parse::<u16>(), last.trim().parse()) {
            (Ok(first), Ok(last)) if first <= last => all.extend(first..=last),
            _ => {
                return Err(SettingError::invalid(format!(
                    "must be numbers and ranges such as \"22,8500-8600\"; {entry:?} is neither"
                )));
            }
        }
    }
    Ok(all.into_iter().collect())
}

/// Overrides the default if a value is given.
pub(crate) fn set<T>(setting: &mut T, given: Option<T>) {
    if let Some(value) = given {
        *setting = value;
    }
}

/// For a setting whose 0 means that it is not set.
pub(crate) fn nonzero<T: Default + PartialEq>(given: Vec<T>) -> Option<T> {
    given.into_iter().rfind(|value| *value != T::default())
}

/// One of a few words, in any letter case.
pub(crate) fn choice<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&str) -> Result<T, SettingError> {
    move |text| {
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        found.map(|&(_, value)| value).ok_or_else(|| {
            let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
            SettingError::expected(format!("one of {}", names.join(", ")), text)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_ranges() {
        assert_eq!(
            ["100GB", "1M", "1.5 KiB", "7"].map(|text| bytes(text).unwrap()),
            [100_000_000_000, 1_000_000, 1536, 7]
        );
        assert!(bytes("1 ton").is_err());
        assert_eq!(numbers("80-82, 22,").unwrap(), [22, 80, 81, 82]);
        assert!(numbers("9-1").is_err() && numbers("70000").is_err());
    }
}
