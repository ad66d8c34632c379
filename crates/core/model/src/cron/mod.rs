//! When a periodic job launches next.
//!
//! Invariant: a launch is strictly later than the time asked about. On a daylight-saving day, a time of day that does
//! not exist is skipped and one that happens twice launches once. A schedule whose hour is `*` names no time of day,
//! and keeps its pace through both changes. A search goes month by month, and ends with the last year that a
//! [`Timestamp`] can hold. Knows nothing of the clock.

mod fields;

use croner::parser::CronParser;
use croner::{CronComponent, CronPattern, Weekday};
use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};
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
    Ok(Timetable::parse(periodic)?.next(after))
}

/// Whether the job runs at certain times of the day, rather than at a pace.
pub fn names_times_of_day(periodic: &Periodic) -> bool {
    periodic.expressions().flat_map(Schedule::parse).all(|schedule| !schedule.every_hour)
}

/// All expressions of a job, in its time zone.
pub struct Timetable {
    schedules: Vec<Schedule>,
    zone: TimeZone,
}

impl Timetable {
    pub fn parse(periodic: &Periodic) -> Result<Self, CronError> {
        let zone = time_zone(&periodic.time_zone)?;
        Ok(Self { schedules: periodic.expressions().map(Schedule::parse).collect::<Result<_, _>>()?, zone })
    }

    pub fn next(&self, after: Timestamp) -> Option<Timestamp> {
        self.schedules.iter().fold(None, |first, schedule| {
            let until = first.unwrap_or(Timestamp(i64::MAX));
            schedule.next_until(after, until, &self.zone).or(first)
        })
    }

    pub fn most_per_minute(&self) -> u32 {
        self.schedules.iter().fold(0, |seconds, schedule| seconds | schedule.seconds).count_ones()
    }
}

/// The last launch after `after` that is no later than `until`.
pub fn last_launch(periodic: &Periodic, after: Timestamp, until: Timestamp) -> Option<Timestamp> {
    let Timetable { schedules, zone } = Timetable::parse(periodic).ok()?;
    let due_after = |time| schedules.iter().filter_map(|schedule| schedule.next_until(time, until, &zone)).min();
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
    pattern: CronPattern,
    // A bit for each value that matches.
    seconds: u64,
    minutes: u64,
    hours: u64,
    months: u64,
    every_hour: bool,
}

const LONG_NAMES: &str = "JANUARY FEBRUARY MARCH APRIL JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER \
                          MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY";

#[derive(Clone, Copy, PartialEq)]
enum Grammar {
    Nomad,
    /// Whatever the parser takes, such as a step that is longer than its field.
    Loose,
}

impl Schedule {
    /// For an expression that is being submitted.
    pub fn parse_strictly(spec: &str) -> Result<Self, CronError> {
        Self::read(spec, Grammar::Nomad)
    }

    /// For one that is stored. It keeps its schedule if it is older than the rules that would now refuse it.
    pub fn parse(spec: &str) -> Result<Self, CronError> {
        Self::parse_strictly(spec).or_else(|error| Self::read(spec, Grammar::Loose).map_err(|_| error))
    }

    fn read(spec: &str, grammar: Grammar) -> Result<Self, CronError> {
        const LONGEST: usize = 1024;
        const MOST_YEAR_RANGES: usize = 8;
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
        // The parser goes through a range year by year.
        if fields[6].split(',').filter(|part| part.contains(['-', '/', '*'])).count() > MOST_YEAR_RANGES {
            return Err(refuse(&format!("it has more than {MOST_YEAR_RANGES} ranges of years")));
        }
        let fields = fields::FIELDS.iter().zip(fields).map(|(field, text)| match grammar {
            Grammar::Nomad => field.normalize(text).map_err(|error| refuse(&error.to_string())),
            Grammar::Loose => Ok(text.to_owned()),
        });
        let mut fields = fields.collect::<Result<Vec<_>, _>>()?;
        fields[6] = fields[6].replace("*/", "1970-2099/");
        let cron = CronParser::builder().sloppy_ranges(true).build().parse(&fields.join(" "));
        let pattern = cron.map_err(|error| refuse(&error.to_string()))?.pattern;
        let bits = |field: &CronComponent| field.values().iter().fold(0, |bits, value| bits | 1 << value);
        let [seconds, minutes, hours, months] =
            [&pattern.seconds, &pattern.minutes, &pattern.hours, &pattern.months].map(bits);
        Ok(Self { pattern, seconds, minutes, hours, months, every_hour: fields[2] == "*" })
    }

    pub fn next(&self, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        self.next_until(after, Timestamp(i64::MAX), zone)
    }

    fn next_until(&self, after: Timestamp, until: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let after = jiff::Timestamp::from_second(after.unix_seconds()).ok()?;
        let until = until.to_jiff();
        // A year further than UTC's, for any zone.
        let mut search =
            Search { schedule: self, last_year: TimeZone::UTC.to_datetime(until).year() + 1, days: [None; _] };
        let mut launch = search.instant_from(after + SignedDuration::from_secs(1), zone);
        // Once the clocks have gone back, times of day come again that the search has left behind.
        if self.every_hour
            && let Some(change) = zone.following(after).next().map(|change| change.timestamp())
            && launch.is_none_or(|launch| launch > change)
        {
            launch = launch.into_iter().chain(search.instant_from(change, zone)).min();
        }
        launch.filter(|launch| *launch <= until).map(Timestamp::from)
    }

    fn time_from(&self, from: Time) -> Option<Time> {
        let mut hour = first_bit(self.hours, from.hour())?;
        if hour == from.hour() {
            let in_minute = first_bit(self.minutes, from.minute()).filter(|minute| *minute == from.minute());
            if let Some((minute, second)) = in_minute.zip(first_bit(self.seconds, from.second())) {
                return Time::new(hour, minute, second, 0).ok();
            }
            if let Some(minute) = first_bit(self.minutes, from.minute() + 1) {
                return Time::new(hour, minute, first_bit(self.seconds, 0)?, 0).ok();
            }
            hour = first_bit(self.hours, hour + 1)?;
        }
        Time::new(hour, first_bit(self.minutes, 0)?, first_bit(self.seconds, 0)?, 0).ok()
    }
}

/// The lowest bit that is set, from `least` on.
fn first_bit(bits: u64, least: i8) -> Option<i8> {
    Some(bits >> least << least).filter(|rest| *rest != 0).map(|rest| rest.trailing_zeros() as i8)
}

/// Our own, because the parser's goes day by day up to the year 5000 for a date that never comes.
struct Search<'s> {
    schedule: &'s Schedule,
    last_year: i16,
    /// The days that match in a month, which follow from its length and its first weekday.
    days: [Option<u64>; 4 * 7],
}

impl Search<'_> {
    fn instant_from(&mut self, from: jiff::Timestamp, zone: &TimeZone) -> Option<jiff::Timestamp> {
        /// A schedule that only ever names skipped times is given up on after this many changes of the clocks.
        const MOST_SKIPPED: usize = 50;
        let mut wall = zone.to_datetime(from);
        for _ in 0..MOST_SKIPPED {
            wall = self.wall_from(wall)?;
            // The whole hour that is skipped or repeated is passed over in one step.
            let ahead = match zone.to_ambiguous_timestamp(wall).offset() {
                AmbiguousOffset::Unambiguous { offset } => return offset.to_timestamp(wall).ok(),
                AmbiguousOffset::Gap { after, .. } => after,
                AmbiguousOffset::Fold { before, .. } if before.to_timestamp(wall).ok()? >= from => {
                    return before.to_timestamp(wall).ok();
                }
                AmbiguousOffset::Fold { after, .. } if self.schedule.every_hour => {
                    return after.to_timestamp(wall).ok();
                }
                AmbiguousOffset::Fold { before, .. } => before,
            };
            wall = ahead.to_datetime(zone.following(ahead.to_timestamp(wall).ok()?).next()?.timestamp());
        }
        None
    }

    fn wall_from(&mut self, from: DateTime) -> Option<DateTime> {
        let mut date = self.date_from(from.date())?;
        if date == from.date() {
            match self.schedule.time_from(from.time()) {
                Some(time) => return Some(date.to_datetime(time)),
                None => date = self.date_from(date.tomorrow().ok()?)?,
            }
        }
        Some(date.to_datetime(self.schedule.time_from(Time::MIN)?))
    }

    fn date_from(&mut self, from: Date) -> Option<Date> {
        let Schedule { pattern, months, .. } = self.schedule;
        for year in (from.year()..=self.last_year).filter(|year| pattern.year_match((*year).into()).unwrap_or(false)) {
            let first_month = if year == from.year() { from.month() } else { 1 };
            for month in (first_month..=12).filter(|month| months >> month & 1 == 1) {
                let first_day = if (year, month) == (from.year(), from.month()) { from.day() } else { 1 };
                if let Some(day) = first_bit(self.days_in(Date::new(year, month, 1).ok()?), first_day) {
                    return Date::new(year, month, day).ok();
                }
            }
        }
        None
    }

    fn days_in(&mut self, month: Date) -> u64 {
        let (length, first) = (month.days_in_month() as u32, month.weekday().to_sunday_zero_offset() as u32);
        let matches = |day: &u32| {
            let weekday = Weekday::from_days_from_sunday(first + day - 1);
            self.schedule.pattern.day_match(month.year().into(), month.month() as u32, *day, weekday).unwrap_or(false)
        };
        let known = &mut self.days[((length - 28) * 7 + first) as usize];
        *known.get_or_insert_with(|| (1..=length).filter(matches).fold(0, |days, day| days | 1 << day))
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
    fn what_is_refused_today_keeps_its_schedule_once_it_is_stored() {
        for (spec, expected) in [
            ("*/90 * * * *", "2027-01-01T01:00:00Z"),
            ("0 0 */45 * *", "2027-02-01T00:00:00Z"),
            ("0 0 13 * +5", "2027-08-13T00:00:00Z"),
            ("0 0 1 1 * 2100", "2100-01-01T00:00:00Z"),
        ] {
            assert!(Schedule::parse_strictly(spec).is_err(), "{spec}");
            assert_eq!(launches(&[spec], "", "2027-01-01T00:00:00Z", 1), [expected]);
        }
    }

    /// Nomad 1.11 leaves Sunday out of the first three, reads the next two as every day, and `01` as Sunday.
    #[test]
    fn weekdays_mean_what_they_say() {
        for (weekdays, days) in [
            ("SAT-SUN", "02 03"),
            ("6-7", "02 03"),
            ("6-0", "02 03"),
            ("0-0", "03 10"),
            ("7-7", "03 10"),
            ("01", "04 11"),
            ("0-7", "02 03"),
            ("SUN-7", "02 03"),
            ("0-7/2", "02 03"),
        ] {
            let found = launches(&[&format!("0 0 * * {weekdays}")], "", "2027-01-01T00:00:00Z", 2);
            assert_eq!(found.iter().map(|time| &time[8..10]).collect::<Vec<_>>().join(" "), days, "{weekdays}");
        }
    }

    /// Steps through the times that the parser's own search gives.
    fn next_by_days(schedule: &Schedule, after: jiff::Timestamp, zone: &TimeZone) -> Option<jiff::Timestamp> {
        let cron = croner::Cron { pattern: schedule.pattern.clone() };
        if schedule.every_hour {
            return Some(cron.find_next_occurrence(&after.to_zoned_datetime(zone.clone()), false).ok()?.timestamp());
        }
        let next = |wall: &_| cron.find_next_occurrence(wall, false).ok();
        std::iter::successors(next(&zone.to_datetime(after)), next).find_map(|wall| {
            let instants = zone.to_ambiguous_timestamp(wall);
            let exists = !matches!(instants.offset(), AmbiguousOffset::Gap { .. });
            instants.earlier().ok().filter(|first| exists && *first > after)
        })
    }

    #[test]
    fn the_search_by_months_agrees_with_one_by_days_around_changes_of_the_clocks() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let fields = [
                "0 0 59 */20 7,8",
                "* 0 30 59 */15 10-12",
                "* * 0 1 2 1-3 23 */5",
                "* * * 1 29 L LW 15W 8-14 */7",
                "* * * 2 3,10,11 */2",
                "* * * 0 1-5 5L 0#2",
                "* * * 2028-2040/3",
            ];
            let mut pick = |choices: &'static str| rng.choice(choices.split(' ').collect::<Vec<_>>()).unwrap();
            let spec = fields.map(&mut pick).join(" ");
            let name = pick("Europe/Berlin America/New_York America/Havana Australia/Lord_Howe Africa/Casablanca");
            let (schedule, zone) = (Schedule::parse(&spec).unwrap(), time_zone(name).unwrap());
            let change = zone.following("2027-01-01T00:00:00Z".parse().unwrap()).nth(rng.usize(..4)).unwrap();
            let after = change.timestamp() + SignedDuration::from_secs(rng.i64(-16..16) * 450 + rng.i64(-1..=1));
            let expected = next_by_days(&schedule, after, &zone).map(Timestamp::from);
            assert_eq!(schedule.next(after.into(), &zone), expected, "{spec} in {name} after {after}");
        }
    }

    #[test]
    fn a_schedule_that_never_comes_is_given_up_on() {
        for spec in ["0 0 30 2 *", "* * * 31 2,4,6,9,11 * *", "* * 2 * 3 0#2 *", "0 0 1 1 * 4000"] {
            assert!(launches(&[spec; 100], "America/New_York", "2027-01-01T00:00:00Z", 1).is_empty(), "{spec}");
        }
        assert!(Schedule::parse(&format!("* * * * * {}", ["1-5000"; 9].join(","))).is_err());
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
