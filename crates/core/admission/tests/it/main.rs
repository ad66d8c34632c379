//! Jobs go in as a user writes them, and are admitted as on a server.

mod against_nomad;
mod corpus;
mod cost;
mod defaults;
mod diffs;
mod refusals;

use serde_json::Value;
use tarpan_admission::{AdmissionError, AdmissionSettings, Admitted, admit};
use tarpan_jobspec::{Options, parse};

/// A job with one group and one task. `parts` is what to add to the job, the group and the task, divided by `|`;
/// a `;` starts a new line. The task runs `raw_exec` unless its part names a driver.
fn written(parts: &str) -> Value {
    let text = parts.replace(';', "\n").replace("{ ", "{\n").replace(" }", "\n}");
    let mut parts = text.split('|');
    let [job, group, task] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let driver = if task.contains("driver =") { "" } else { "driver = \"raw_exec\"\nconfig { command = \"x\" }" };
    let text = format!("job \"j\" {{\n{job}\ngroup \"g\" {{\n{group}\ntask \"t\" {{\n{driver}\n{task}\n}}\n}}\n}}\n");
    parse("test.hcl", &text, &Options::default()).unwrap_or_else(|error| panic!("{error}")).job
}

fn admit_default(written: Value) -> Result<Admitted, AdmissionError> {
    admit(written, &AdmissionSettings { region: Some("global".into()), ..AdmissionSettings::default() })
}

fn admitted(parts: &str) -> Admitted {
    admit_default(written(parts)).unwrap_or_else(|refusal| panic!("{refusal}"))
}
