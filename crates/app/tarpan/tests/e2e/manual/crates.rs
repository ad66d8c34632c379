//! The layers and crates of the architecture page, against what Cargo sees.

use std::collections::{BTreeMap, BTreeSet};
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

/// Its folder below `crates`, such as `core/model`.
fn folder(path: &Value) -> String {
    path.as_str().unwrap().trim_end_matches("/Cargo.toml").rsplit_once("/crates/").unwrap().1.to_owned()
}

fn layer(folder: &str) -> &str {
    folder.split('/').next().unwrap()
}

/// Each crate's folder, with those of the crates that it uses outside its tests.
fn dependencies() -> BTreeMap<String, BTreeSet<String>> {
    let used_by = |package: &Value| {
        let all = package["dependencies"].as_array().unwrap().iter();
        all.filter(|used| used["path"].is_string() && used["kind"] != "dev").map(|used| folder(&used["path"])).collect()
    };
    packages().iter().map(|package| (folder(&package["manifest_path"]), used_by(package))).collect()
}

/// For each row of a section's table, the names in backticks in its first cell and in its second.
fn table(heading: &str) -> Vec<[Vec<String>; 2]> {
    let page = read("docs/architecture.md");
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let names = |cell: &str| cell.split('`').skip(1).step_by(2).map(str::to_owned).collect::<Vec<_>>();
    let rows = section.lines().filter_map(|row| {
        let mut cells = row.strip_prefix('|')?.split('|');
        Some([names(cells.next()?), names(cells.next()?)])
    });
    rows.filter(|[first, _]| !first.is_empty()).collect()
}

#[test]
fn the_page_lists_every_crate_and_no_other() {
    let listed: BTreeSet<_> = table("Crates").into_iter().flat_map(|[crates, _]| crates).collect();
    assert_eq!(listed, dependencies().into_keys().collect());
}

#[test]
fn a_crate_uses_only_the_layers_that_its_own_may() {
    let allowed: BTreeMap<_, _> = table("Layers").into_iter().map(|[name, others]| (name[0].clone(), others)).collect();
    let mut faults = Vec::new();
    for (own, all_used) in dependencies() {
        let may_use = |other: &str| other == layer(&own) || allowed[layer(&own)].iter().any(|name| name == other);
        faults.extend(all_used.iter().filter(|used| !may_use(layer(used))).map(|used| format!("{own} uses {used}")));
    }
    assert_eq!(faults, [""; 0]);
}

#[test]
fn the_command_line_links_no_agent_and_the_node_no_driver() {
    let dependencies = dependencies();
    let in_layers = |start: &str, layers: &[&str]| {
        let (mut reached, mut next) = (BTreeSet::new(), Vec::from_iter(&dependencies[start]));
        while let Some(folder) = next.pop() {
            if reached.insert(folder.as_str()) {
                next.extend(&dependencies[folder]);
            }
        }
        Vec::from_iter(reached.into_iter().filter(|folder| layers.contains(&layer(folder))))
    };
    assert_eq!(in_layers("app/cli", &["server", "node"]), [""; 0]);
    assert_eq!(in_layers("node/node", &["node"]), ["node/driver-api"]);
}

/// The workspace denies `unsafe`, and a crate can get past that only by allowing it.
#[test]
fn only_one_crate_has_unsafe_code() {
    let mut search = Command::new("grep");
    search.args(["-rlE", r"(allow|expect|warn)\([^)]*unsafe[_]code", "crates"]).current_dir(in_repository(""));
    let files = run(&mut search).success();
    assert!(files.lines().all(|file| file.starts_with("crates/os/sys/")), "{files}");
    for folder in dependencies().keys() {
        let manifest = read(&format!("crates/{folder}/Cargo.toml"));
        assert!(manifest.contains("[lints]\nworkspace = true"), "{folder} does not take the workspace's lints");
    }
}

#[test]
fn every_path_that_the_pages_for_contributors_name_exists() {
    let layers: Vec<_> = table("Layers").into_iter().map(|[name, _]| name[0].clone()).collect();
    let mut checked = 0;
    for page in ["docs/architecture.md", "CONTRIBUTING.md"] {
        let text = read(page);
        let prose: String = text.split("```").step_by(2).collect();
        // A name in capitals is for the reader to fill in.
        let quoted = prose.split('`').skip(1).step_by(2).filter(|path| path.contains('/') && !path.contains("NAME"));
        for path in quoted.filter(|path| layers.iter().any(|name| name == layer(path))) {
            assert!(in_repository("crates").join(path).exists(), "{page} names {path}");
            checked += 1;
        }
    }
    assert!(checked > 50, "only {checked} paths were found");
}

#[test]
fn only_the_binary_and_the_kit_are_public() {
    let packages = packages();
    let is_public = |package: &&Value| package["publish"].as_array().is_none_or(|registries| !registries.is_empty());
    let mut public: Vec<&str> = packages.iter().filter(is_public).map(short_name).collect();
    public.sort_unstable();
    assert_eq!(public, ["kit", "tarpan"]);
}
