//! The differences on purpose, read from the manual's table.

use super::compare::Difference;

const MANUAL: &str = include_str!("../../../../../../docs/compatibility.md");
const HEADING: &str = "\n## Answers that differ\n";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    LeftOut,
    Filled,
    OtherValue,
    /// The request is answered with another status.
    OtherStatus,
    /// A topic and a type of event.
    NotSent,
}

struct Entry {
    /// Names of fields within each other, perhaps after a part of a route; or a request, or one of Nomad's statuses.
    place: &'static str,
    kind: Kind,
    is_used: bool,
}

impl Entry {
    fn covers(&self, difference: &Difference) -> bool {
        let Difference { step, path, nomad, tarpan } = difference;
        if path == &["status"] {
            let is_blamed_on_caller = nomad.contains(self.place) && tarpan.iter().all(|status| status.starts_with('4'));
            return self.kind == Kind::OtherStatus && (is_blamed_on_caller || self.names_step(step));
        }
        let kind = match (nomad.is_empty(), tarpan.is_empty()) {
            (_, true) => Kind::LeftOut,
            (true, _) => Kind::Filled,
            _ => Kind::OtherValue,
        };
        let names: Vec<_> = path.iter().filter(|name| !name.starts_with('[')).map(String::as_str).collect();
        let (route, field) = self.place.split_once(' ').unwrap_or(("", self.place));
        self.kind == kind && step.contains(route) && format!(".{}.", names.join(".")).contains(&format!(".{field}."))
    }

    /// `:name` stands for any segment.
    fn names_step(&self, step: &str) -> bool {
        let (wanted, found) = (self.place.split('/'), step.replacen("/v1", "", 1));
        wanted.clone().count() == found.split('/').count()
            && wanted.zip(found.split('/')).all(|(wanted, found)| wanted.starts_with(':') || wanted == found)
    }
}

pub struct Listed(Vec<Entry>);

impl Listed {
    pub fn in_manual() -> Listed {
        let section = MANUAL.split_once(HEADING).map_or("", |(_, rest)| rest.split("\n## ").next().unwrap());
        let mut entries = Vec::new();
        for row in section.lines().filter(|line| line.starts_with("| `")) {
            let cells: Vec<_> = row.split('|').map(str::trim).collect();
            let kind = match cells[2] {
                "Left out" => Kind::LeftOut,
                "Filled" => Kind::Filled,
                "Other value" => Kind::OtherValue,
                "Other status" => Kind::OtherStatus,
                "Not sent" => Kind::NotSent,
                other => panic!("{other:?} is no kind of difference"),
            };
            assert!(!cells[3].is_empty(), "no reason is given in {row}");
            entries.extend(cells[1].split('`').skip(1).step_by(2).map(|place| Entry { place, kind, is_used: false }));
        }
        Listed(entries)
    }

    pub fn covers(&mut self, difference: &Difference) -> bool {
        self.0.iter_mut().find(|entry| entry.covers(difference)).map(|entry| entry.is_used = true).is_some()
    }

    pub fn unused(&self) -> Vec<&'static str> {
        self.0.iter().filter(|entry| !entry.is_used && entry.kind != Kind::NotSent).map(|entry| entry.place).collect()
    }

    pub fn events_not_sent(&self) -> Vec<&'static str> {
        self.0.iter().filter(|entry| entry.kind == Kind::NotSent).map(|entry| entry.place).collect()
    }
}
