//! Writes and runs scripts for `nft`, and says whether this agent may.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use tarpan_host::{safe_name, tool};
use tokio::process::Command;

/// Set to `off`, the agent leaves the machine's firewall alone.
pub const SWITCH_VARIABLE: &str = "TARPAN_FIREWALL";

/// Each message includes its cause.
#[derive(Debug, thiserror::Error)]
pub enum FirewallError {
    #[error("the program nft is missing; install the package nftables")]
    Missing,
    #[error("nft failed: {0}")]
    Run(io::Error),
    /// With the first lines that `nft` printed.
    #[error("nft failed: {0}")]
    Rejected(String),
    #[error("the machine's network interfaces cannot be read or changed: {0}")]
    Interfaces(io::Error),
}

pub fn is_enabled() -> bool {
    tarpan_host::is_root() && !std::env::var(SWITCH_VARIABLE).is_ok_and(|value| value.eq_ignore_ascii_case("off"))
}

pub fn find() -> Option<PathBuf> {
    tool::find("nft")
}

/// Distinguishes the agent that has this directory from others on the machine, and stays the same across its restarts.
pub fn agent_id(dir: &Path) -> u32 {
    // A path is never a plain name, so this ends in a hash.
    let name = safe_name(&std::path::absolute(dir).unwrap_or_else(|_| dir.into()).to_string_lossy());
    u32::from_str_radix(&name[name.len().saturating_sub(8)..], 16).unwrap_or(0)
}

/// The start of a script that replaces a table, whether or not it exists.
pub fn removal(family: &str, table: &str) -> String {
    format!("table {family} {table} {{}}\ndelete table {family} {table}\n")
}

/// The kernel takes all of the script at once, or none of it.
pub async fn run(script: &str) -> Result<(), FirewallError> {
    let mut command = Command::new(find().ok_or(FirewallError::Missing)?);
    let output = tool::run(command.args(["-f", "-"]), script.as_bytes()).await;
    let output = output.map_err(FirewallError::Run)?;
    if output.status.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    Err(FirewallError::Rejected(complaint.lines().take(2).map(str::trim).collect::<Vec<_>>().join(": ")))
}

pub fn braced(items: impl IntoIterator<Item = impl Display>) -> String {
    format!("{{ {} }}", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
}

pub fn set(name: &str, kind: &str, items: impl Iterator<Item = String>) -> String {
    let items: Vec<_> = items.collect();
    let elements = if items.is_empty() { String::new() } else { format!("elements = {};", braced(items)) };
    format!("set {name} {{ type {kind}; {elements} }}\n")
}

pub fn chain(name: &str, rules: impl IntoIterator<Item = impl Display>) -> String {
    format!("chain {name} {{\n{}}}\n", rules.into_iter().map(|rule| format!("  {rule}\n")).collect::<String>())
}

pub fn hook(hook: &str, kind: &str, priority: i32, rules: impl IntoIterator<Item = impl Display>) -> String {
    let head = format!("type {kind} hook {hook} priority {priority}; policy accept;");
    let rules = rules.into_iter().map(|rule| rule.to_string());
    chain(&format!("{hook}_{kind}_{}", priority.unsigned_abs()), [head].into_iter().chain(rules))
}
