//! The table of crates in the architecture page, against what Cargo sees.

use std::process::Command;

use serde_json::Value;
use tarpan_testkit::run;

use super::{in_repository, read};

fn packages() -> Vec<Value> {
    let mut metadata = Command::new(env!("CARGO"));
    metadata.args(["metadata", "--format-version=1", "--no-deps", "--offline"]).current_dir(in_repository(""));
    let metadata: Value = serde_json::from_str(&run(&mut metadata).success()).unwrap();
    metadata["packages"].as_array().unwrap().clone()
}

fn short_name(package: &Value) -> &str {
    let name = package["name"].as_str().unwrap();
    name.strip_prefix("tarpan-").unwrap_or(name)
}

#[test]
fn dependencies_point_down_the_table() {
    let (page, packages) = (read("docs/architecture.md"), packages());
    let section = page.split("\n## ").find(|section| section.starts_with("Crates")).unwrap();
    let cells = section.lines().filter_map(|row| row.strip_prefix('|')?.split('|').next());
    let table: Vec<&str> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    assert_eq!((table.first(), table.last()), (Some(&"tarpan"), Some(&"kit")));
    for name in &table {
        assert!(packages.iter().any(|package| short_name(package) == *name), "there is no crate `{name}`");
    }

    let place = |package| table.iter().position(|name| *name == short_name(package));
    let mut faults = Vec::new();
    for package in &packages {
        // The crates outside the table serve tests and benchmarks. They may use any, and only tests may use them.
        let Some(own) = place(package) else {
            let name = short_name(package);
            assert!(section.contains(&format!("`{name}`")), "the page does not tell of `{name}`");
            continue;
        };
        for used in package["dependencies"].as_array().unwrap().iter().filter(|used| used["path"].is_string()) {
            if !place(used).map_or(used["kind"] == "dev", |other| other > own) {
                faults.push(format!("`{}` uses `{}`, which is not below it", short_name(package), short_name(used)));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn only_the_binary_and_the_kit_are_public() {
    let packages = packages();
    let is_public = |package: &&Value| package["publish"].as_array().is_none_or(|registries| !registries.is_empty());
    let mut public: Vec<&str> = packages.iter().filter(is_public).map(short_name).collect();
    public.sort_unstable();
    assert_eq!(public, ["kit", "tarpan"]);
}
