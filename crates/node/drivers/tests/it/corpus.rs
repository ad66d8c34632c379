//! The configs of real job files read, apart from their authors' mistakes.

use std::fs;

use serde_json::Value;
use tarpan_driver_spec::{ConfigError, DriverKind};
use tarpan_testkit::{corpus_dir, needs};

/// Keys that these drivers lack in Nomad too.
const MISTAKES: [&str; 4] = ["env", "config", "depends_on", "image"];

#[test]
fn real_configs_read() {
    needs!(Corpus);
    let folders = fs::read_dir(corpus_dir()).unwrap().flatten().flat_map(|folder| fs::read_dir(folder.path()));
    let files = folders.flatten().flatten().map(|file| file.path());
    let (mut read, mut errors) = (0, Vec::new());
    for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "json")) {
        let job: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        let groups = job["Job"]["TaskGroups"].as_array().into_iter().flatten();
        for task in groups.flat_map(|group| group["Tasks"].as_array()).flatten() {
            let driver = task["Driver"].as_str().and_then(|name| name.parse::<DriverKind>().ok());
            let (Some(driver), Some(config)) = (driver, task["Config"].as_object()) else { continue };
            read += 1;
            for error in driver.check_config(config).err().into_iter().flat_map(|errors| errors.0) {
                if !matches!(&error, ConfigError::Unknown { key, .. } if MISTAKES.contains(&key.as_str())) {
                    errors.push(format!("{}: {error}", file.display()));
                }
            }
        }
    }
    assert!(read > 0 && errors.is_empty(), "read {read}:\n{}", errors.join("\n"));
}
