//! Real job files: which are admitted, and why not the rest.

use serde_json::Value;
use tarpan_admission::ProblemKind;
use tarpan_template::{Delimiters, Template};
use tarpan_testkit::{corpus_dir, needs};

use crate::admit_default;

/// Each file's name, with its job.
pub fn jobs() -> Vec<(String, Value)> {
    let folder = corpus_dir();
    let read = |path: std::path::PathBuf| {
        let name = path.strip_prefix(&folder).unwrap().to_string_lossy().replace(".nomad.hcl", "");
        let text = std::fs::read_to_string(&path).unwrap();
        (name, tarpan_jobspec::parse("job", &text, &Default::default()).unwrap().job)
    };
    let jobs: Vec<_> =
        glob::glob(&folder.join("*/*.nomad.hcl").to_string_lossy()).unwrap().flatten().map(read).collect();
    assert!(jobs.len() > 100, "only {} job files", jobs.len());
    jobs
}

const UNSUPPORTED: [&str; 7] = ["Vault", "Consul Connect", "CSI", "cni/*", "the driver", "devices", "another region"];

/// Files with a mistake of their own, each with the words that name it.
const MISTAKES: &[(&str, &str)] = &[
    ("GuyBarros-nomad_jobs/guacamole", "docker config: unknown key \"env\""),
    ("GuyBarros-nomad_jobs/guactest", "docker config: unknown key \"depends_on\""),
    ("Securitybits-io-homelab/jobs__hashilab-apps__immich__immich-backup", "exec config: unknown key \"image\""),
    ("brucellino-nomad-jobs/hubot", "driver is missing"),
];

#[test]
fn only_missing_features_and_real_mistakes_are_refused() {
    needs!(Corpus);
    let jobs = jobs();
    let (mut admitted, mut unexplained, mut mistakes_seen) = (0, Vec::new(), 0);
    for (name, job) in &jobs {
        let Err(refusal) = admit_default(job.clone()) else {
            admitted += 1;
            continue;
        };
        let unsupported = refusal.problems.iter().filter(|problem| problem.kind == ProblemKind::Unsupported);
        let lacking =
            UNSUPPORTED.iter().filter(|feature| unsupported.clone().any(|problem| problem.message.contains(**feature)));
        let lacking: Vec<_> = lacking.copied().collect();
        let mistake = MISTAKES.iter().find(|(file, words)| file == name && refusal.to_string().contains(words));
        mistakes_seen += usize::from(mistake.is_some());
        match mistake {
            Some((_, words)) => println!("{name}: a mistake: {words}"),
            None if lacking.is_empty() => unexplained.push(format!("{name}: {refusal}")),
            None => println!("{name}: needs {}", lacking.join(", ")),
        }
    }
    println!("{admitted} of {} job files are admitted", jobs.len());
    assert!(unexplained.is_empty(), "{}", unexplained.join("\n"));
    assert_eq!(mistakes_seen, MISTAKES.len(), "a known mistake is no longer refused");
}

#[test]
fn admitting_again_changes_nothing() {
    needs!(Corpus);
    for (name, job) in jobs() {
        if let Ok(first) = admit_default(job) {
            let again =
                admit_default(serde_json::to_value(&first.job).unwrap()).unwrap_or_else(|why| panic!("{name}: {why}"));
            assert_eq!(again.job, first.job, "{name}");
        }
    }
}

#[test]
fn every_inline_template_parses() {
    needs!(Corpus);
    let mut count = 0;
    for (name, job) in jobs() {
        let list = |value: &Value, key: &str| value[key].as_array().cloned().unwrap_or_default();
        for template in
            list(&job, "TaskGroups").iter().flat_map(|g| list(g, "Tasks")).flat_map(|t| list(&t, "Templates"))
        {
            let text = |key| template[key].as_str().unwrap_or_default();
            let parsed = Template::parse(text("EmbeddedTmpl"), Delimiters::new(text("LeftDelim"), text("RightDelim")));
            // A call to Vault or Connect is understood, and refused by name.
            if let Err(error) = parsed {
                assert_eq!(error.kind, tarpan_template::ErrorKind::Unsupported, "{name}: {error}");
            }
            count += 1;
        }
    }
    assert!(count > 100, "only {count} templates");
}
