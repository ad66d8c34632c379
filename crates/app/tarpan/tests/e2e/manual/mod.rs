//! Holds the manual to the product, and the crates to the manual.

mod crates;
mod getting_started;
mod production;

use std::fs;
use std::path::{Path, PathBuf};

use tarpan_testkit::{Scratch, run};

use crate::harness::tarpan;

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../..").join(path)
}

fn read(path: &str) -> String {
    fs::read_to_string(in_repository(path)).expect(path)
}

/// The paths of the README and of every page.
fn pages() -> Vec<String> {
    let names = fs::read_dir(in_repository("docs")).unwrap().map(|entry| entry.unwrap().file_name());
    let paths = names.map(|name| format!("docs/{}", name.display())).filter(|path| path.ends_with(".md"));
    paths.chain(["README.md".to_owned()]).collect()
}

/// The language and the text of each fenced block.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("\n```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
}

#[test]
fn every_job_file_is_valid() {
    let (scratch, mut count) = (Scratch::new(), 0);
    for path in pages() {
        let page = read(&path);
        // A block with `# …` shows only a part of a job.
        let is_job = |text: &str| text.lines().any(|line| line.starts_with("job \"")) && !text.contains("# …");
        for (_, job) in blocks(&page).filter(|&(language, text)| language == "hcl" && is_job(text)) {
            count += 1;
            scratch.write(format!("{path}-{count}.nomad.hcl"), format!("{job}\n"));
        }
    }
    assert!(count >= 3, "only {count} job files were found");
    let verdicts = run(tarpan().args(["job", "validate"]).arg(scratch.path())).success();
    assert!(verdicts.contains(&format!("{count} would run (0 with warnings)")), "{verdicts}");
}
