//! Parses job files through the public API.

mod against_nomad;
mod bounds;
mod errors;
mod inputs;

use serde_json::Value;
use tarpan_jobspec::{Error, Options, parse};

/// The value of an expression in a task's `config`.
fn evaluate(prelude: &str, expression: &str, options: &Options) -> Result<Value, Error> {
    let text = format!("{prelude}\njob \"j\" {{\ntask \"t\" {{\nconfig {{\nx = [{expression}]\n}}\n}}\n}}\n");
    Ok(parse("test.hcl", &text, options)?.job["TaskGroups"][0]["Tasks"][0]["Config"]["x"][0].clone())
}
