//! Prints the outcome of each record, and a summary.

use anyhow::Result;

use super::record::{Record, RecordKind};
use super::target::{RecordOutcome, RecordStatus};
use crate::command::SUCCESS;
use crate::output::{Page, Tone, counted};
use crate::progress::FAILED;

pub struct Report {
    dry_run: bool,
    statuses: Vec<(RecordKind, RecordStatus)>,
}

impl Report {
    pub fn new(dry_run: bool) -> Self {
        Self { dry_run, statuses: Vec::new() }
    }

    fn word(&self, status: RecordStatus) -> (Tone, &'static str) {
        match status {
            RecordStatus::Copied => (Tone::Good, if self.dry_run { "to copy" } else { "copied" }),
            RecordStatus::Replaced => (Tone::Good, if self.dry_run { "to replace" } else { "replaced" }),
            RecordStatus::Started => (Tone::Good, if self.dry_run { "to start" } else { "started" }),
            RecordStatus::Same => (Tone::Plain, "same"),
            RecordStatus::Kept => (Tone::Warning, "kept"),
            RecordStatus::Refused => (Tone::Bad, "refused"),
        }
    }

    pub fn add(&mut self, record: &Record, outcome: &RecordOutcome) -> Result<()> {
        self.statuses.push((record.kind, outcome.status));
        let (tone, word) = self.word(outcome.status);
        let place = record.namespace.as_ref().map(|namespace| format!(" in {namespace}")).unwrap_or_default();
        let mut page = Page::default();
        page.toned(tone, format!("{word:<10}  {} {}{place}", record.kind.noun(), record.name));
        page.indented(&" ".repeat(14), Page::default().paragraph(Tone::Plain, &outcome.notes.join("\n"))).show()
    }

    pub fn finish(self, left_out: &[String], start: bool) -> Result<u8> {
        let mut page = Page::default();
        for line in left_out {
            page.toned(Tone::Warning, format!("{:<10}  {line}", "left out"));
        }
        let count = |status| self.statuses.iter().filter(|(_, it)| *it == status).count();
        let sums = [
            RecordStatus::Copied,
            RecordStatus::Replaced,
            RecordStatus::Started,
            RecordStatus::Same,
            RecordStatus::Kept,
            RecordStatus::Refused,
        ]
        .into_iter()
        .filter(|status| count(*status) > 0 || matches!(status, RecordStatus::Copied | RecordStatus::Refused))
        .map(|status| format!("{} {}", count(status), self.word(status).1));
        let sum = format!("{}: {}", counted(self.statuses.len(), "record"), sums.collect::<Vec<_>>().join(", "));
        page.line("").toned(Tone::Bold, sum);
        if self.dry_run {
            page.line("This was a dry run: nothing was written.");
        } else if !start && self.statuses.contains(&(RecordKind::Job, RecordStatus::Copied)) {
            page.line(
                "The jobs that were copied are stopped. Start one with `tarpan job start JOB`, or all with -start.",
            );
        }
        page.show()?;
        Ok(if count(RecordStatus::Refused) > 0 { FAILED } else { SUCCESS })
    }
}
