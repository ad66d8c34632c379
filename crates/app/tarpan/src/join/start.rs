//! Starts the agent of a machine that has joined: as the packaged service if there is one, else in this process.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tarpan_cli::{Join, print_line};

use crate::agent::DataDir;

pub fn agent(join: &Join, data_dir: &Path) -> Result<()> {
    let by_hand = format!("tarpan agent -config {}", join.config_dir.display());
    let is_packaged = join.config_dir == Path::new(Join::PACKAGED_CONFIG) && has_service();
    if join.no_start {
        let start = if is_packaged { "systemctl enable --now tarpan" } else { &by_hand };
        return print_line(&format!("Start the agent with: {start}"));
    }
    if is_packaged {
        for verb in ["enable", "restart"] {
            let status = Command::new("systemctl").args([verb, "tarpan"]).status().context("cannot run systemctl")?;
            ensure!(status.success(), "`systemctl {verb} tarpan` failed; see `journalctl -u tarpan`");
        }
        return print_line("The service is started. Its log: journalctl -u tarpan");
    }
    if DataDir::is_in_use(data_dir) {
        return print_line(
            "The agent that is running takes up the certificate by itself. Restart it if its settings have changed",
        );
    }
    print_line(&format!("Starting the agent here. Next time: {by_hand}"))?;
    // A new program, so that the token is no longer among this process's arguments.
    let error = Command::new(std::env::current_exe()?).args(["agent", "-config"]).arg(&join.config_dir).exec();
    Err(error).context("cannot start the agent")
}

fn has_service() -> bool {
    let is_known =
        || Command::new("systemctl").args(["cat", "tarpan.service"]).output().is_ok_and(|it| it.status.success());
    Path::new("/run/systemd/system").is_dir() && is_known()
}
