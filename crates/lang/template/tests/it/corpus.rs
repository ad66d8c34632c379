//! The templates of real job files parse.

use std::path::Path;

use serde_json::Value;
use tarpan_template::{Delimiters, ErrorKind, Template};
use tarpan_testkit::{corpus_dir, needs};

fn templates(json: &Value) -> Vec<&Value> {
    match json {
        Value::Object(_) if json["EmbeddedTmpl"].as_str().is_some_and(|text| !text.is_empty()) => vec![json],
        Value::Object(members) => members.values().flat_map(templates).collect(),
        Value::Array(items) => items.iter().flat_map(templates).collect(),
        _ => Vec::new(),
    }
}

fn check(path: &Path) -> usize {
    if path.is_dir() {
        return path.read_dir().unwrap().map(|entry| check(&entry.unwrap().path())).sum();
    }
    if path.extension().is_none_or(|extension| extension != "json") {
        return 0;
    }
    let job = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let found = templates(&job);
    for template in &found {
        let [text, left, right] =
            ["EmbeddedTmpl", "LeftDelim", "RightDelim"].map(|name| template[name].as_str().unwrap_or(""));
        if let Err(error) = Template::parse(text, Delimiters::new(left, right)) {
            // This kind is reported only for a template that is otherwise sound.
            assert!(
                error.kind == ErrorKind::Unsupported && error.message.contains("Vault"),
                "{}: {error}",
                path.display()
            );
        }
    }
    found.len()
}

#[test]
fn every_inline_template_parses() {
    needs!(Corpus);
    assert!(check(&corpus_dir()) > 0);
}
