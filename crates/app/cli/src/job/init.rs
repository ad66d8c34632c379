//! `job init`: a job file to start from. It runs on any Linux machine, with neither root nor Docker.

use anyhow::Result;

use crate::{input, output};

const EXAMPLE: &str = include_str!("example.nomad.hcl");

/// Write an example job file that runs as it is
#[derive(clap::Args)]
pub(crate) struct Init {
    /// Leave out the comments
    #[arg(long)]
    short: bool,
    #[arg(default_value = "example.nomad.hcl")]
    file: String,
}

impl Init {
    pub fn run(self) -> Result<u8> {
        let lines = EXAMPLE.split_inclusive('\n').filter(|line| !self.short || !line.trim_start().starts_with('#'));
        input::write_example(&self.file, lines.collect::<String>().trim_start())?;
        output::done(&format!("Example job file written to {}", self.file))
    }
}
