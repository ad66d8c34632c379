//! Prints what becomes of each record, and the sum.

use anyhow::Result;

use super::record::{Kind, Record};
use super::target::{Outcome, Verdict};
use crate::command::SUCCESS;
use crate::output::{Page, Tone, counted};
use crate::progress::FAILED;

pub struct Report {
    dry_run: bool,
    verdicts: Vec<(Kind, Verdict)>,
}

impl Report {
    pub fn new(dry_run: bool) -> Self {
        Self { dry_run, verdicts: Vec::new() }
    }

    fn word(&self, verdict: Verdict) -> (Tone, &'static str) {
        match verdict {
            Verdict::Copied => (Tone::Good, if self.dry_run { "to copy" } else { "copied" }),
            Verdict::Replaced => (Tone::Good, if self.dry_run { "to replace" } else { "replaced" }),
            Verdict::Started => (Tone::Good, if self.dry_run { "to start" } else { "started" }),
            Verdict::Same => (Tone::Plain, "same"),
            Verdict::Kept => (Tone::Warning, "kept"),
            Verdict::Refused => (Tone::Bad, "refused"),
        }
    }

    pub fn add(&mut self, record: &Record, outcome: &Outcome) -> Result<()> {
        self.verdicts.push((record.kind, outcome.verdict));
        let (tone, word) = self.word(outcome.verdict);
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
        let count = |verdict| self.verdicts.iter().filter(|(_, it)| *it == verdict).count();
        let sums =
            [Verdict::Copied, Verdict::Replaced, Verdict::Started, Verdict::Same, Verdict::Kept, Verdict::Refused]
                .into_iter()
                .filter(|verdict| count(*verdict) > 0 || matches!(verdict, Verdict::Copied | Verdict::Refused))
                .map(|verdict| format!("{} {}", count(verdict), self.word(verdict).1));
        let sum = format!("{}: {}", counted(self.verdicts.len(), "record"), sums.collect::<Vec<_>>().join(", "));
        page.line("").toned(Tone::Bold, sum);
        if self.dry_run {
            page.line("This was a dry run: nothing was written.");
        } else if !start && self.verdicts.contains(&(Kind::Job, Verdict::Copied)) {
            page.line(
                "The jobs that were copied are stopped. Start one with `tarpan job start JOB`, or all with -start.",
            );
        }
        page.show()?;
        Ok(if count(Verdict::Refused) > 0 { FAILED } else { SUCCESS })
    }
}
