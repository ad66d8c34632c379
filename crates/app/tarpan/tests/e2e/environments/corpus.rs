//! Real job files, submitted to a server. It has no node, so nothing of them runs.

use serde_json::{Value, json};
use tarpan_testkit::{corpus_dir, needs};

use crate::harness::Agent;

const LACKING: [&str; 7] = ["Vault", "Consul Connect", "CSI", "cni/*", "the driver", "devices", "another region"];

/// Files with a mistake of their own, each with the words that name it.
const MISTAKES: [(&str, &str); 4] = [
    ("GuyBarros-nomad_jobs/guacamole.", "docker config: unknown key \"env\""),
    ("GuyBarros-nomad_jobs/guactest.", "docker config: unknown key \"depends_on\""),
    ("immich__immich-backup.", "exec config: unknown key \"image\""),
    ("brucellino-nomad-jobs/hubot.", "driver is missing"),
];

#[test]
fn a_server_refuses_only_missing_features_and_real_mistakes() {
    needs!(Corpus);
    let server = Agent::setup().server_only().start();
    let folders = corpus_dir().read_dir().unwrap().flatten().filter_map(|folder| folder.path().read_dir().ok());
    let mut files: Vec<_> = folders.flatten().flatten().map(|file| file.path().display().to_string()).collect();
    files.retain(|file| file.ends_with(".nomad.hcl"));
    files.sort();
    assert!(files.len() > 100, "only {} job files", files.len());

    let (mut accepted, mut unexplained) = (0, Vec::new());
    for file in &files {
        let job = server.put("/v1/jobs/parse", &json!({"JobHCL": std::fs::read_to_string(file).unwrap()}));
        let named = |field: &str| job[field].as_str().filter(|name| !["", "default", "all"].contains(name));
        named("Namespace").map(|name| server.put(&format!("/v1/environment/{name}"), &json!({})));
        named("NodePool").map(|name| server.put(&format!("/v1/node/pool/{name}"), &json!({})));
        let answer = server.request("PUT", "/v1/jobs", &json!({"Job": job}).to_string());
        let name = file.trim_start_matches(&*corpus_dir().to_string_lossy()).trim_start_matches('/');
        let is_lacking =
            |feature: &&str| answer.body.lines().any(|line| line.contains("not support") && line.contains(feature));
        let lacking: Vec<_> = LACKING.into_iter().filter(is_lacking).collect();
        match MISTAKES.iter().find(|(known, words)| name.contains(known) && answer.body.contains(words)) {
            _ if answer.status == 200 => {
                accepted += 1;
                // Several files use one name, for jobs of different types.
                let (id, namespace) =
                    (tarpan_client::segment(job["ID"].as_str().unwrap()), named("Namespace").unwrap_or("default"));
                assert_ne!(server.delete(&format!("/v1/job/{id}?purge=true&namespace={namespace}")), Value::Null);
            }
            Some((_, words)) => println!("{name}: a mistake: {words}"),
            None if lacking.is_empty() => unexplained.push(format!("{name}: {}", answer.body)),
            None => println!("{name}: needs {}", lacking.join(", ")),
        }
    }
    println!("the server accepts {accepted} of {} job files", files.len());
    assert!(unexplained.is_empty(), "{}", unexplained.join("\n"));
}
