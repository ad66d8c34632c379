//! `nomad.json` pairs templates with what Nomad 1.11.3 rendered, or with `null` where it failed the task.

use tarpan_template::ErrorKind;

#[test]
fn output_equals_nomads() {
    let cases: Vec<(String, Option<String>)> = serde_json::from_str(include_str!("nomad.json")).unwrap();
    let differs = |(text, expected): &(String, Option<String>)| match (crate::fake_cluster::render(text), expected) {
        (Ok(ours), Some(theirs)) if ours == *theirs => None,
        (Err(error), None) if error.kind == ErrorKind::Render => None,
        (ours, _) => Some(format!("{text:.80}\n  Nomad: {expected:?}\n  here:    {ours:?}")),
    };
    let differences: Vec<_> = cases.iter().filter_map(differs).collect();
    assert!(cases.len() > 60 && differences.is_empty(), "{}", differences.join("\n"));
}
