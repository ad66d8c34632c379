//! The grammar of each field of a cron expression, which is Nomad's.
//!
//! The parser behind [`Schedule`](super::Schedule) takes more forms, and reads a few otherwise. So each field is checked
//! here, and handed on in a form that has one meaning: `*`, or a list of `FIRST-LAST/STEP` and special days.

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FieldError {
    #[error("the {field} field takes {first} to {last}, not {entry:?}")]
    Value { field: &'static str, first: u16, last: u16, entry: String },
    #[error(
        "a step in the {field} field is from 1 to {most}, since it starts over each time the field does: {entry:?}"
    )]
    Step { field: &'static str, most: u16, entry: String },
    #[error("the range {0:?} runs backwards; write it as two ranges with a comma between them")]
    Backwards(String),
}

pub struct Field {
    name: &'static str,
    first: u16,
    last: u16,
    longest_step: u16,
    /// Of the values from the first on.
    names: &'static [&'static str],
}

const MONTHS: &[&str] = &["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"];
const WEEKDAYS: &[&str] = &["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];
const DAY: &str = "day";
const WEEKDAY: &str = "weekday";

pub const FIELDS: [Field; 7] = [
    Field { name: "second", first: 0, last: 59, longest_step: 59, names: &[] },
    Field { name: "minute", first: 0, last: 59, longest_step: 59, names: &[] },
    Field { name: "hour", first: 0, last: 23, longest_step: 23, names: &[] },
    Field { name: DAY, first: 1, last: 31, longest_step: 31, names: &[] },
    Field { name: "month", first: 1, last: 12, longest_step: 12, names: MONTHS },
    Field { name: WEEKDAY, first: 0, last: 6, longest_step: 6, names: WEEKDAYS },
    Field { name: "year", first: 1970, last: 2099, longest_step: 59, names: &[] },
];

impl Field {
    /// `text` is in capitals, with names cut to three letters.
    pub fn normalize(&self, text: &str) -> Result<String, FieldError> {
        let entries = text.split(',').filter(|entry| !entry.is_empty()).map(|entry| self.entry(entry));
        let entries = entries.collect::<Result<Vec<_>, _>>()?;
        if entries.is_empty() {
            return Err(self.wrong_value(text));
        }
        Ok(if entries.iter().any(|entry| entry == "*") { "*".to_owned() } else { entries.join(",") })
    }

    fn entry(&self, entry: &str) -> Result<String, FieldError> {
        if matches!(entry, "*" | "?") {
            return Ok("*".to_owned());
        }
        if let Some(day) = self.special_day(entry) {
            return Ok(day);
        }
        let value = |text| self.value(text).ok_or_else(|| self.wrong_value(entry));
        let (range, step) = entry.split_once('/').map_or((entry, None), |(range, step)| (range, Some(step)));
        let (first, last) = match (range.split_once('-'), step) {
            (None, None) => return Ok(value(range)?.to_string()),
            (None, Some(_)) if range == "*" => (self.first, self.last),
            (None, Some(_)) => (value(range)?, self.last),
            (Some((first, last)), _) => (value(first)?, value(last)?),
        };
        // Sunday also ends a week, and `0-7` is a whole one.
        let is_seven = |text| number(text) == Some(7);
        let is_whole_week = range.split_once('-').is_some_and(|(first, last)| !is_seven(first) && is_seven(last));
        let last = if self.name == WEEKDAY && last == 0 && (first > 0 || is_whole_week) { 7 } else { last };
        if first > last {
            return Err(FieldError::Backwards(entry.to_owned()));
        }
        let step = step.map_or(Some(1), number).filter(|step| (1..=self.longest_step).contains(step));
        let too_long = || FieldError::Step { field: self.name, most: self.longest_step, entry: entry.to_owned() };
        Ok(format!("{first}-{last}/{}", step.ok_or_else(too_long)?))
    }

    /// `L`, `LW` and `15W` among days, and `5L` and `5#2` among weekdays.
    fn special_day(&self, entry: &str) -> Option<String> {
        match (self.name, entry.split_once('#')) {
            (DAY, _) if matches!(entry, "L" | "LW") => Some(entry.to_owned()),
            (DAY, _) => Some(format!("{}W", self.value(entry.strip_suffix('W')?)?)),
            (WEEKDAY, Some((day, nth @ ("1" | "2" | "3" | "4" | "5")))) => Some(format!("{}#{nth}", self.value(day)?)),
            (WEEKDAY, _) => Some(format!("{}L", self.value(entry.strip_suffix('L')?)?)),
            _ => None,
        }
    }

    fn value(&self, text: &str) -> Option<u16> {
        let named = self.names.iter().zip(self.first..).find(|(name, _)| **name == text).map(|(_, value)| value);
        let value = named.or_else(|| number(text))?;
        let value = if self.name == WEEKDAY && value == 7 { 0 } else { value };
        (self.first..=self.last).contains(&value).then_some(value)
    }

    fn wrong_value(&self, entry: &str) -> FieldError {
        FieldError::Value { field: self.name, first: self.first, last: self.last, entry: entry.to_owned() }
    }
}

fn number(text: &str) -> Option<u16> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}
