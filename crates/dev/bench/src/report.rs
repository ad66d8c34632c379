//! Prints the results as a Markdown table, row by row as they come.

use std::time::Duration;

use crate::agent::Subject;

/// One measurement. Lower is better, except for a rate.
pub struct Figure {
    label: String,
    value: f64,
    unit: Unit,
}

enum Unit {
    Seconds,
    Bytes,
    Times,
    PerSecond,
    Percent,
    Count,
}

impl Figure {
    pub fn time(label: impl Into<String>, time: Duration) -> Figure {
        Figure { label: label.into(), value: time.as_secs_f64(), unit: Unit::Seconds }
    }

    pub fn bytes(label: impl Into<String>, value: f64) -> Figure {
        Figure { label: label.into(), value, unit: Unit::Bytes }
    }

    pub fn times(label: impl Into<String>, value: f64) -> Figure {
        Figure { label: label.into(), value, unit: Unit::Times }
    }

    pub fn rate(label: impl Into<String>, count: u32, time: Duration) -> Figure {
        Figure { label: label.into(), value: f64::from(count) / time.as_secs_f64(), unit: Unit::PerSecond }
    }

    pub fn share(label: impl Into<String>, share: f64) -> Figure {
        Figure { label: label.into(), value: share * 100.0, unit: Unit::Percent }
    }

    pub fn count(label: impl Into<String>, count: usize) -> Figure {
        Figure { label: label.into(), value: count as f64, unit: Unit::Count }
    }

    /// How many times better than `other` it is, if that can be said.
    fn advantage_over(&self, other: &Figure) -> Option<f64> {
        let ratio =
            if matches!(self.unit, Unit::PerSecond) { self.value / other.value } else { other.value / self.value };
        (self.value > 0.0 && other.value > 0.0).then_some(ratio)
    }

    fn show(&self) -> String {
        const MIB: f64 = 1024.0 * 1024.0;
        match self.unit {
            Unit::Seconds if self.value < 0.001 => format!("{:.0} µs", self.value * 1e6),
            Unit::Seconds if self.value < 1.0 => format!("{:.1} ms", self.value * 1e3),
            Unit::Seconds => format!("{:.2} s", self.value),
            Unit::Bytes if self.value < MIB => format!("{:.0} KiB", self.value / 1024.0),
            Unit::Bytes => format!("{:.1} MiB", self.value / MIB),
            Unit::Times => format!("{:.2}×", self.value),
            Unit::PerSecond => format!("{:.0}/s", self.value),
            Unit::Percent => format!("{:.2}%", self.value),
            Unit::Count => format!("{:.0}", self.value),
        }
    }
}

pub fn heading(subjects: &[Subject]) {
    for subject in subjects {
        println!("{}", tarpan_testkit::run(subject.command().arg("version")).stdout.lines().next().unwrap_or_default());
    }
    let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model =
        cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": ")).map_or("", |(_, name)| name);
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    println!("{cores} cores {model}, load {} at the start\n", load.split(' ').next().unwrap_or_default());

    let mut columns: Vec<String> = subjects.iter().map(Subject::to_string).collect();
    if columns.len() > 1 {
        columns.push("Ratio".into());
    }
    println!("{}", row("", &columns));
    println!("{}", row(&"-".repeat(64), &vec![format!("{}:", "-".repeat(9)); columns.len()]));
}

/// `results` has the same figures for each subject that was measured, Tarpan's first.
pub fn rows(results: &[Vec<Figure>], subjects: usize) {
    for (position, first) in results.first().into_iter().flatten().enumerate() {
        let figures: Vec<&Figure> = results.iter().filter_map(|figures| figures.get(position)).collect();
        let mut cells = cells(&figures);
        cells.resize(2 * subjects - 1, String::new());
        println!("{}", row(&first.label, &cells));
    }
}

/// The ratios of the figures that are a speed or a cost.
pub fn ratios(results: &[Vec<Figure>]) -> Vec<(String, f64)> {
    let [tarpan, nomad] = results else { return Vec::new() };
    let pairs = tarpan.iter().zip(nomad).filter(|(ours, _)| !matches!(ours.unit, Unit::Times | Unit::Count));
    pairs.filter_map(|(ours, theirs)| Some((ours.label.clone(), ours.advantage_over(theirs)?))).collect()
}

fn cells(figures: &[&Figure]) -> Vec<String> {
    let ratio = match figures {
        [tarpan, nomad] => Some(tarpan.advantage_over(nomad).map_or("-".into(), |ratio| format!("{ratio:.1}"))),
        _ => None,
    };
    figures.iter().map(|figure| figure.show()).chain(ratio).collect()
}

fn row(label: &str, cells: &[String]) -> String {
    cells.iter().fold(format!("| {label:<64} |"), |row, cell| format!("{row} {cell:>10} |"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_says_how_many_times_better_we_are() {
        let rate = |count| Figure::rate("", count, Duration::from_secs(2));
        assert_eq!(cells(&[&rate(5000), &rate(100)]), ["2500/s", "50/s", "50.0"]);
        let time = |millis| Figure::time("", Duration::from_millis(millis));
        assert_eq!(cells(&[&time(50), &time(1500)]), ["50.0 ms", "1.50 s", "30.0"]);
        assert_eq!(cells(&[&Figure::bytes("", -2048.0), &Figure::bytes("", 3145728.0)]), ["-2 KiB", "3.0 MiB", "-"]);
    }
}
