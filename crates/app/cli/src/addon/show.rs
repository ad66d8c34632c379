//! Prints modules, queues and logs.

use std::time::Duration;

use anyhow::Result;
use tarpan_client::Client;
use tarpan_wire::addon::{LogLine, Module, Queue, State, Status};

use crate::command::SUCCESS;
use crate::output::{self, Page, Table, Tone};

pub(super) const NO_ADDONS: &str = "This environment has no add-ons. `tarpan addon apply DIR` gives it some.";
pub(super) const OFF: &str = "Add-ons are stored, but the server runs none: its `addons` block is not enabled.";

/// A sentence for each, with the module that it is about.
pub(super) fn failures(status: &Status) -> Vec<(Option<&str>, String)> {
    let global = (!status.error.is_empty()).then(|| (None, format!("global: {}", status.error)));
    let failing = status.modules.iter().filter(|module| !module.error.is_empty());
    global
        .into_iter()
        .chain(failing.map(|it| (Some(it.name.as_str()), format!("module {}: {}", it.name, it.error))))
        .collect()
}

pub(super) fn modules(status: &Status) -> Result<u8> {
    let mut table = Table::new(&["Module", "Order", "State", "Hooks", "Jobs", "Detail"]);
    for Module { name, order, state, reason, failures, retry_time, hooks, jobs, .. } in &status.modules {
        let retry = retry_time.map(|time| format!(", next try {}", output::when(time, false))).unwrap_or_default();
        let detail = if *failures > 0 {
            format!("failed {}{retry}", output::counted(*failures as usize, "time"))
        } else {
            reason.clone()
        };
        table.row(&[name, order, &state.as_str(), &hooks.len(), &output::listed(jobs), &detail]);
    }
    let if_empty = match status.state {
        State::None => NO_ADDONS,
        State::Off => OFF,
        State::Removing => "The add-ons are being removed",
        _ => "No modules are loaded",
    };
    let mut page = Page::default();
    page.table_or(&table, if_empty);
    for (_, text) in failures(status) {
        page.gap().paragraph(Tone::Bad, &text);
    }
    page.finish()
}

pub(super) fn queues(queues: &[Queue]) -> Result<u8> {
    let mut table = Table::new(&["Queue", "Length", "Task", "Module", "Hook", "Contexts", "State", "Failures"]);
    for Queue { name, length, tasks } in queues {
        if tasks.is_empty() {
            table.row(&[name, length, &"", &"", &"", &"", &"", &""]);
        }
        for task in tasks {
            table.row(&[
                name,
                length,
                &task.kind,
                &task.module,
                &task.hook,
                &task.contexts,
                &task.state,
                &task.failures,
            ]);
        }
    }
    Page::default().table_or(&table, "No add-ons are running in this environment").finish()
}

pub(super) async fn logs(client: &Client, module: Option<&str>, follow: bool) -> Result<u8> {
    let mut after = 0;
    loop {
        let request = client.get("/v1/addons/logs").optional("module", module).param("after", after);
        let mut page = Page::default();
        for LogLine { number, time, module, hook, text } in request.answering::<Vec<LogLine>>().read().await? {
            let owner = if module.is_empty() { "global" } else { &module };
            page.line(format!("{} {}: {text}", output::time(time), format!("{owner} {hook}").trim_end()));
            after = number;
        }
        page.show()?;
        if !follow {
            return Ok(SUCCESS);
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
