//! When a periodic job launches next.
//!
//! Invariant: a launch is strictly later than the time asked about. On a daylight-saving day, a time of day that does
//! not exist is skipped and one that happens twice launches once. A schedule whose hour is `*` names no time of day,
//! and keeps its pace through both changes. Knows nothing of the clock.

use croner::Cron;
use croner::parser::CronParser;
use jiff::tz::{AmbiguousOffset, TimeZone};

use crate::job::Periodic;
use crate::time::Timestamp;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CronError {
    #[error("{spec:?} is not a cron expression: {reason}")]
    Spec { spec: String, reason: String },
    #[error("{0:?} is not a time zone; use a name such as \"Europe/Berlin\" or \"UTC\"")]
    Zone(String),
}

/// The first launch after `after` by any of the job's expressions, or `None` if there is none left.
/// Whether the schedule is enabled is the caller's concern.
pub fn next_launch(periodic: &Periodic, after: Timestamp) -> Result<Option<Timestamp>, CronError> {
    let zone = time_zone(&periodic.time_zone)?;
    let schedules = schedules(periodic).collect::<Result<Vec<_>, _>>()?;
    Ok(schedules.iter().filter_map(|schedule| schedule.next(after, &zone)).min())
}

/// Whether the job runs at certain times of the day, rather than at a pace.
pub fn names_times_of_day(periodic: &Periodic) -> bool {
    schedules(periodic).flatten().all(|schedule| !schedule.every_hour)
}

fn schedules(periodic: &Periodic) -> impl Iterator<Item = Result<Schedule, CronError>> {
    periodic.specs.iter().chain(Some(&periodic.spec).filter(|spec| !spec.is_empty())).map(|spec| Schedule::parse(spec))
}

/// The last launch after `after` that is no later than `until`.
pub fn last_launch(periodic: &Periodic, after: Timestamp, until: Timestamp) -> Option<Timestamp> {
    let due_after = |time| next_launch(periodic, time).ok().flatten().filter(|launch| *launch <= until);
    let (mut last, mut none_after) = (due_after(after)?, until.unix_seconds());
    // Halving, since there may have been millions.
    while last.unix_seconds() < none_after {
        let middle = last.unix_seconds().midpoint(none_after);
        match due_after(Timestamp::from_unix_seconds(middle)) {
            Some(later) => last = later,
            None => none_after = middle,
        }
    }
    Some(last)
}

/// The empty name is UTC.
pub fn time_zone(name: &str) -> Result<TimeZone, CronError> {
    let zone = if name.is_empty() { Some(TimeZone::UTC) } else { TimeZone::get(name).ok() };
    zone.filter(|zone| !zone.is_unknown()).ok_or_else(|| CronError::Zone(name.to_owned()))
}

/// One cron expression. Five fields start with the minute, a sixth is the year, and seven start with the second.
pub struct Schedule {
    cron: Cron,
    every_hour: bool,
}

const LONG_NAMES: &str = "JANUARY FEBRUARY MARCH APRIL JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER \
                          MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY";

impl Schedule {
    pub fn parse(spec: &str) -> Result<Self, CronError> {
        const LONGEST: usize = 1024;
        let refuse = |reason: &str| CronError::Spec { spec: format!("{spec:.100}"), reason: reason.to_owned() };
        if spec.len() > LONGEST || !spec.is_ascii() {
            return Err(refuse("it is too long, or holds characters other than ASCII"));
        }
        let text = match spec.trim() {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            other => other,
        };
        let text = LONG_NAMES.split(' ').fold(text.to_uppercase(), |text, name| text.replace(name, &name[..3]));
        let mut fields: Vec<_> = text.split_whitespace().map(|field| if field == "?" { "*" } else { field }).collect();
        match fields.len() {
            5 => fields = [&["0"], &fields[..], &["*"]].concat(),
            6 => fields.insert(0, "0"),
            7 => {}
            _ => return Err(refuse("write minute, hour, day, month and weekday, or a name such as @daily")),
        }
        let years = fields[6].replace("*/", "1970-2099/");
        fields[6] = &years;
        let cron = CronParser::builder().sloppy_ranges(true).build().parse(&fields.join(" "));
        Ok(Self { cron: cron.map_err(|error| refuse(&error.to_string()))?, every_hour: fields[2] == "*" })
    }

    pub fn next(&self, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        /// A schedule that only ever names skipped times is given up on after this many of them.
        const MOST_SKIPPED: usize = 10_000;
        let after = jiff::Timestamp::from_second(after.unix_seconds()).ok()?;
        let launch = if self.every_hour {
            self.cron.find_next_occurrence(&after.to_zoned_datetime(zone.clone()), false).ok()?.timestamp()
        } else {
            let next = |wall: &_| self.cron.find_next_occurrence(wall, false).ok();
            std::iter::successors(next(&zone.to_datetime(after)), next).take(MOST_SKIPPED).find_map(|wall| {
                let instants = zone.to_ambiguous_timestamp(wall);
                let exists = !matches!(instants.offset(), AmbiguousOffset::Gap { .. });
                instants.earlier().ok().filter(|first| exists && *first > after)
            })?
        };
        i64::try_from(launch.as_nanosecond()).ok().map(Timestamp)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launches(specs: &[&str], zone: &str, after: &str, count: usize) -> Vec<String> {
        let specs = specs.iter().map(ToString::to_string).collect();
        let periodic = Periodic { specs, time_zone: zone.into(), ..Periodic::default() };
        let start = Timestamp::from(after.parse::<jiff::Timestamp>().unwrap());
        let all = std::iter::successors(Some(start), |after| next_launch(&periodic, *after).unwrap());
        all.skip(1).take(count).map(|launch| launch.to_string()).collect()
    }

    #[test]
    fn the_last_launch_is_the_one_that_stepping_through_them_all_would_end_on() {
        let periodic = Periodic { specs: vec!["*/7 3-5 * * *".into()], ..Periodic::default() };
        let (start, mut rng) = (Timestamp::from_unix_seconds(1_767_225_600), fastrand::Rng::with_seed(1));
        for _ in 0..20 {
            let until = start + crate::time::Nanos::millis(rng.i64(0..200_000_000));
            let all = std::iter::successors(Some(start), |after| next_launch(&periodic, *after).unwrap());
            assert_eq!(last_launch(&periodic, start, until), all.skip(1).take_while(|time| *time <= until).last());
        }
    }

    /// The answers are those of Nomad 1.11.
    #[test]
    fn fields_mean_what_they_mean_in_nomad() {
        for (spec, expected) in [
            ("0 0 1 1 * 2030", "2030-01-01T00:00:00Z"),
            ("5 4 3 2 1 * 2031", "2031-01-02T03:04:05Z"),
            ("0 0 13 * 5", "2027-01-01T00:00:00Z"),
            ("0 0 * * 7", "2026-12-27T00:00:00Z"),
            ("0 0 * * Sunday", "2026-12-27T00:00:00Z"),
            ("0 0 1 JANUARY *", "2027-01-01T00:00:00Z"),
            ("0 0 L * *", "2026-12-31T00:00:00Z"),
            ("0 0 15W * *", "2027-01-15T00:00:00Z"),
            ("0 0 * * 5L", "2027-01-29T00:00:00Z"),
            ("0 0 * * 5#3", "2027-01-15T00:00:00Z"),
            ("5/15 * * * *", "2026-12-25T07:35:00Z"),
            ("@hourly", "2026-12-25T08:00:00Z"),
            ("@weekly", "2026-12-27T00:00:00Z"),
            ("0 0 ? * MON-FRI", "2026-12-28T00:00:00Z"),
            ("0 0 */2 * 1", "2026-12-27T00:00:00Z"),
            ("0 0 * * 5-7", "2026-12-26T00:00:00Z"),
            ("0 0 1 1 * */5", "2030-01-01T00:00:00Z"),
            ("*/5 * * * * *", "2026-12-25T07:30:00Z"),
            ("0 0 30 2 *", ""),
            ("0 0 1 1 * 2001", ""),
        ] {
            assert_eq!(launches(&[spec], "", "2026-12-25T07:29:45.5Z", 1).concat(), expected, "{spec}");
        }
        for spec in ["", "@reboot", "* * * *", "60 * * * *", "*/0 * * * *", "é * * * *"] {
            assert!(Schedule::parse(spec).is_err(), "{spec}");
        }
        assert!(time_zone("Mars/Olympus").is_err());
    }

    #[test]
    fn the_earliest_of_several_expressions_wins() {
        let found = launches(&["0 12 * * *", "0 6 * * *"], "Asia/Tokyo", "2027-01-01T00:00:00Z", 2);
        assert_eq!(found, ["2027-01-01T03:00:00Z", "2027-01-01T21:00:00Z"]);
    }

    #[test]
    fn a_time_that_does_not_exist_is_skipped() {
        let found = launches(&["30 2 * * *"], "America/New_York", "2027-03-13T00:00:00Z", 2);
        assert_eq!(found, ["2027-03-13T07:30:00Z", "2027-03-15T06:30:00Z"]);
        assert!(launches(&["30 2 * 3 0#2"], "America/New_York", "2027-01-01T00:00:00Z", 1).is_empty());
    }

    #[test]
    fn a_time_that_happens_twice_launches_once() {
        let found = launches(&["30 1 * * *"], "America/New_York", "2027-11-07T00:00:00Z", 2);
        assert_eq!(found, ["2027-11-07T05:30:00Z", "2027-11-08T06:30:00Z"]);
        let during_second_pass = launches(&["30 1 * * *"], "America/New_York", "2027-11-07T06:10:00Z", 1);
        assert_eq!(during_second_pass, ["2027-11-08T06:30:00Z"]);
    }

    #[test]
    fn an_hourly_job_keeps_its_pace() {
        let autumn = launches(&["30 * * * *"], "America/New_York", "2027-11-07T05:00:00Z", 3);
        assert_eq!(autumn, ["2027-11-07T05:30:00Z", "2027-11-07T06:30:00Z", "2027-11-07T07:30:00Z"]);
        let spring = launches(&["30 * * * *"], "America/New_York", "2027-03-14T06:00:00Z", 2);
        assert_eq!(spring, ["2027-03-14T06:30:00Z", "2027-03-14T07:30:00Z"]);
    }
}
