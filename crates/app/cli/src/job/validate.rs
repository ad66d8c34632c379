//! `job validate`: whether job files would be accepted, decided here with the servers' own rules.
//!
//! Invariant: it contacts no agent, and one bad file does not hide the results of the others.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tarpan_client::Client;

use super::JobOptions;
use crate::command::SUCCESS;
use crate::output::{self, Page, Tone};
use crate::progress::FAILED;

/// Check job files, without a server
///
/// Finds whatever can be known to fail, but for what only a cluster knows, such as its namespaces and nodes. A folder
/// stands for all job files in it and below it. Exits with 1 if any would be refused.
#[derive(clap::Args)]
pub(crate) struct Validate {
    #[command(flatten)]
    options: JobOptions,
    /// Job files, folders, or - for standard input
    #[arg(required = true)]
    path: Vec<String>,
}

impl Validate {
    pub fn run(self, client: &Client) -> Result<u8> {
        if let [only] = self.path.as_slice()
            && !Path::new(only).is_dir()
        {
            super::run::show_warnings(&self.check(only, client)?.join("\n"));
            return Page::default().toned(Tone::Good, "Job validation successful").finish();
        }
        let mut files = Vec::new();
        for path in &self.path {
            if Path::new(path).is_dir() { collect(Path::new(path), &mut files)? } else { files.push(path.clone()) }
        }
        ensure!(!files.is_empty(), "there is no job file there");
        let (mut refused, mut warned) = (0, 0);
        for file in &files {
            let (tone, result, notes) = match self.check(file, client) {
                Ok(warnings) if warnings.is_empty() => (Tone::Good, "ok     ", String::new()),
                Ok(warnings) => {
                    warned += 1;
                    (Tone::Warning, "warning", warnings.join("\n"))
                }
                Err(error) => {
                    refused += 1;
                    (Tone::Bad, "refused", format!("{error:#}"))
                }
            };
            let mut page = Page::default();
            page.toned(tone, format!("{result}  {file}"));
            page.indented("         ", Page::default().paragraph(Tone::Plain, &notes)).show()?;
        }
        let (all, valid) = (output::counted(files.len(), "job file"), files.len() - refused);
        let sum = format!("{all}: {valid} would run ({warned} with warnings), {refused} would be refused");
        Page::default().line("").toned(Tone::Bold, sum).show()?;
        Ok(if refused > 0 { FAILED } else { SUCCESS })
    }

    /// Returns the warnings about a job that would be accepted.
    fn check(&self, path: &str, client: &Client) -> Result<Vec<String>> {
        let (file, mut warnings) = self.options.read(path)?;
        let context =
            tarpan_admission::AdmissionSettings { region: client.region().map(str::to_owned), ..Default::default() };
        match tarpan_admission::admit(file.job, &context) {
            Ok(admitted) => warnings.extend(admitted.warnings.iter().map(|warning| format!("* {warning}"))),
            Err(refusal) => {
                let problems: String = refusal.problems.iter().map(|problem| format!("\n* {problem}")).collect();
                bail!("Job validation errors:{problems}");
            }
        }
        Ok(warnings)
    }
}

/// In order of name. Hidden folders and links to folders are not entered.
fn collect(folder: &Path, files: &mut Vec<String>) -> Result<()> {
    let entries = folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut entries = entries.with_context(|| format!("cannot list {}", folder.display()))?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(std::fs::DirEntry::file_name);
    for entry in entries {
        let path = entry.path().to_string_lossy().into_owned();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            collect(&entry.path(), files)?;
        } else if entry.path().is_file() && is_job_file(&path) {
            files.push(path);
        }
    }
    Ok(())
}

/// Other `.hcl` files than jobs lie beside them: variables, policies and agents' configuration.
fn is_job_file(path: &str) -> bool {
    let opens_job =
        |line: &str| line.trim_start().strip_prefix("job").is_some_and(|rest| rest.starts_with([' ', '\t', '"']));
    [".nomad", ".nomad.hcl"].iter().any(|ending| path.ends_with(ending))
        || (path.ends_with(".hcl") && crate::input::text(path).ok().is_none_or(|text| text.lines().any(opens_job)))
}
