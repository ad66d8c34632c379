//! Measures Tarpan and the real Nomad in turn, through the HTTP API, and prints figures and ratios.
//!
//! Invariant: both get the same configuration and the same requests, and each measurement a fresh durable agent. They
//! differ only in how their simulated nodes are made.

mod agent;
mod chart;
mod fleet;
mod jobs;
mod load;
mod report;
mod scenario;
mod starts;
mod usage;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::{PossibleValue, PossibleValuesParser};

use agent::Subject;
use scenario::Sizes;

#[derive(Parser)]
#[command(about = "Measures Tarpan beside Nomad")]
struct Args {
    /// The scenarios to run [default: all]
    #[arg(value_parser = PossibleValuesParser::new(scenario::ALL.iter().map(|one| PossibleValue::new(one.name).help(one.about))))]
    scenarios: Vec<String>,
    /// The tarpan binary [default: the one beside this program]
    #[arg(long, value_name = "PATH")]
    tarpan: Option<PathBuf>,
    /// Measure only Tarpan
    #[arg(long)]
    without_nomad: bool,
    /// Draw the ratios into this SVG file
    #[arg(long, value_name = "PATH", conflicts_with = "without_nomad")]
    chart: Option<PathBuf>,
    #[command(flatten)]
    sizes: Sizes,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let binary = match args.tarpan {
        Some(path) => std::path::absolute(path)?,
        None => std::env::current_exe()?.with_file_name("tarpan"),
    };
    ensure!(binary.is_file(), "there is no {binary:?}; build it, or name it with --tarpan");
    let mut subjects = vec![Subject::Tarpan(binary)];
    if !args.without_nomad {
        ensure!(
            tarpan_testkit::find_program("nomad").is_some(),
            "there is no `nomad`; install it, or pass --without-nomad"
        );
        subjects.push(Subject::Nomad);
    }
    agent::handle_interrupt()?;

    report::heading(&subjects);
    let chosen = |name: &str| args.scenarios.is_empty() || args.scenarios.iter().any(|wanted| wanted == name);
    let mut ratios = Vec::new();
    for scenario in scenario::ALL.iter().filter(|one| chosen(one.name)) {
        let measure =
            |subject| (scenario.run)(subject, &args.sizes).with_context(|| format!("{} on {subject}", scenario.name));
        let measured = subjects.iter().take(if scenario.beside_nomad { 2 } else { 1 }).map(measure);
        let results = measured.collect::<Result<Vec<_>>>()?;
        report::rows(&results, subjects.len());
        ratios.extend(report::ratios(&results));
    }
    if let Some(path) = &args.chart {
        std::fs::write(path, chart::draw(&ratios)).with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(())
}
