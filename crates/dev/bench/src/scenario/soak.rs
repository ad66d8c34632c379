//! Runs generations of real batch jobs, each of which is collected before the next, and compares the parts of the
//! run. The log is trimmed at intervals, so each figure is the highest in its part.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::Sizes;
use crate::agent::{Agent, Subject, entries, poll};
use crate::jobs::sleepers;
use crate::load::{Submission, block_on, register_all};
use crate::report::Figure;
use crate::usage::{disk, open_files, pss};

const PARTS: u32 = 4;
const JOBS: u32 = 200;
const FAST_GC_CONFIG: &str = r#"
server {
  job_gc_interval         = "200ms"
  job_gc_threshold        = "200ms"
  eval_gc_threshold       = "200ms"
  batch_eval_gc_threshold = "200ms"
}
"#;

pub fn run(subject: &Subject, sizes: &Sizes) -> Result<Vec<Figure>> {
    let agent = Agent::with(subject, true, FAST_GC_CONFIG)?;
    let mut figures = Vec::new();
    for generations in (0..PARTS).map(|part| part * sizes.generations + 1..=(part + 1) * sizes.generations) {
        let when = format!("generations {} to {} of {JOBS} batch jobs", generations.start(), generations.end());
        let (mut memory, mut bytes, mut files) = (0.0f64, 0.0f64, 0);
        for generation in generations {
            run_and_collect(&agent, generation)?;
            (memory, bytes, files) = (memory.max(pss(&agent)), bytes.max(disk(&agent)), files.max(open_files(&agent)));
        }
        figures.push(Figure::bytes(format!("Memory, {when}"), memory));
        figures.push(Figure::bytes(format!("Disk, {when}"), bytes));
        figures.push(Figure::count(format!("Open files, {when}"), files));
    }
    Ok(figures)
}

fn run_and_collect(agent: &Agent, generation: u32) -> Result<()> {
    let batch = |n| {
        let mut job = sleepers(&format!("batch-{generation}-{n}"), 1, "exit 0");
        job["Type"] = "batch".into();
        job["TaskGroups"][0]["Update"] = json!(null);
        // So that the log is trimmed several times in each part.
        job["Meta"] = json!({ "ballast": "x".repeat(8192) });
        Submission::of(&job)
    };
    let jobs: Vec<_> = (0..JOBS).map(batch).collect();
    block_on(register_all(&agent.address, 8, &jobs))?;
    poll("the collection of a generation", Duration::from_millis(100), || {
        let on_node = std::fs::read_dir(agent.folder().join("data/alloc"))?.count();
        Ok((on_node == 0 && entries(&agent.get("/v1/jobs?prefix=batch-")?).is_empty()).then_some(()))
    })
}
