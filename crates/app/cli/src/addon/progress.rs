//! Follows a converge to its end.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tarpan_client::Client;
use tarpan_kit::Backoff;
use tarpan_wire::addon::{ModuleState, State, Status};

use super::{ADDONS, show};
use crate::output::{self, Page, Tone};

/// How long an agent that restarts, or a change of leader, is waited for.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// With a module, the failures of others are only warnings.
pub(super) async fn follow(client: &Client, module: Option<&str>) -> Result<()> {
    let (mut shown, mut answered) = (HashMap::new(), Instant::now());
    let mut pauses = Backoff::new(Duration::from_millis(10), Duration::from_millis(200));
    let status = loop {
        match client.get(ADDONS).answering::<Status>().read().await {
            Err(error) if error.is_transient() && answered.elapsed() < RECONNECT_TIMEOUT => {}
            answer => {
                let (status, mut page) = (answer?, Page::default());
                answered = Instant::now();
                for it in status.modules.iter().filter(|it| it.state != ModuleState::Waiting || !it.reason.is_empty()) {
                    if shown.insert(it.name.clone(), it.state) != Some(it.state) {
                        let reason = if it.reason.is_empty() { String::new() } else { format!(" ({})", it.reason) };
                        page.line(format!("module {}: {}{reason}", it.name, it.state.as_str()));
                    }
                }
                page.show()?;
                if !matches!(status.state, State::Converging | State::Removing) {
                    break status;
                }
            }
        }
        tokio::time::sleep(pauses.next_delay()).await;
    };
    let failures = show::failures(&status);
    let is_relevant = |(name, _): &(Option<&str>, String)| module.is_none() || name.is_none() || *name == module;
    let text = failures.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>().join("\n");
    match status.state {
        State::Failing if failures.iter().any(is_relevant) => {
            bail!("{text}\nSee `tarpan addon list` and `tarpan addon logs`.")
        }
        State::Failing => output::warn(&text),
        State::Off => bail!("{}", show::OFF),
        State::None => output::print_line("Done. This environment has no add-ons.")?,
        _ => Page::default().toned(Tone::Good, "Converged.").show()?,
    }
    Ok(())
}
