//! Every command, with its outcome and exit code. Where a scenario takes a `Cli`, Nomad's own must pass it too.

mod allocs;
mod jobs;
mod offline;
mod pages;
mod records;
mod spec_files;
mod tree;
mod variables;

use crate::harness::{SLEEPER, shell_task};

/// A service of `count` sleepers that deploys at once. A new `-var v=` replaces them.
fn sleepers(name: &str, count: u32) -> String {
    let task = shell_task("main", SLEEPER, "env { V = var.v }");
    format!(
        r#"variable "v" {{ default = "1" }}
job "{name}" {{
  update {{
    max_parallel     = 9
    min_healthy_time = "10ms"
  }}
  group "main" {{
    count = {count}
    scaling {{
      min = 0
      max = 5
    }}
    {task}
  }}
}}"#
    )
}
