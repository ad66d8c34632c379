//! What a module's author reads about a bundle that is refused: the place, and each cause once.

use serde_json::{Value, json};
use tarpan_text::error_chain;
use tarpan_wire::{Base64, addon::File};

use crate::Bundle;

const VALUES: &str = "modules/web/values.yaml";
const SCHEMA: &str = "modules/web/openapi/values.yaml";
const CONFIG_SCHEMA: &str = "modules/web/openapi/config-values.yaml";
const INTEGER: &str = "properties:\n  n: {type: integer}";

fn read(files: &[(&str, &[u8])]) -> Result<Bundle, crate::BundleError> {
    let file = |(path, content): &(&str, &[u8])| File {
        path: (*path).into(),
        content: Base64(content.to_vec()),
        executable: false,
    };
    crate::files_from_upload(files.iter().map(file).collect()).and_then(Bundle::read)
}

#[test]
fn a_refused_file_is_named_with_its_line() {
    for (path, content, expected) in [
        (VALUES, &b"\xff"[..], "it is not UTF-8 text"),
        (VALUES, b"- 1", "1: it must hold a mapping of names to values"),
        (VALUES, b"a: 1\n---\nb: 2", "3: it may hold only one document"),
        (
            SCHEMA,
            b"properties:\n  a:\n    $ref: x",
            "3: bad schema: this $ref leads outside the file, nowhere, or back to itself",
        ),
        ("modules/web/crds/a.yaml", b"kind: CustomResourceDefinition\nspec: {}", "2: spec: missing field `names`"),
    ] {
        let message = error_chain(&read(&[(path, content)]).err().unwrap());
        assert_eq!(message.strip_prefix(&format!("{path}:")).map(str::trim_start), Some(expected));
    }
}

#[test]
fn a_syntax_error_quotes_nothing_of_its_file() {
    let message = error_chain(&read(&[(VALUES, b"password: hunter2\nb: [\n")]).err().unwrap());
    assert!(message.starts_with(VALUES) && !message.contains("hunter2"), "{message}");
}

#[test]
fn an_invalid_value_names_the_layer_that_set_it() {
    let check = |schema, defaults: &str, config: Value| {
        let bundle = read(&[(schema, INTEGER.as_bytes()), (VALUES, defaults.as_bytes())]).unwrap();
        error_chain(&bundle.check(&config).unwrap_err())
    };
    let wrong = r#"web.n: value is not of type "integer""#;
    assert_eq!(check(SCHEMA, "web:\n  n: x", json!({})), format!("{VALUES}:2: {wrong}"));
    assert_eq!(check(SCHEMA, "web: {n: 1}", json!({"web": {"n": "x"}})), format!("the stored configuration: {wrong}"));
    assert_eq!(
        check(CONFIG_SCHEMA, "", json!({"web": {"n": "x"}})),
        format!("the stored configuration: {wrong} (see {CONFIG_SCHEMA})")
    );
    assert_eq!(
        check(SCHEMA, "", json!({"webEnabled": 1})),
        "the stored configuration: webEnabled must be true or false"
    );
}

#[test]
fn values_may_be_saved_as_utf16() {
    let content: Vec<u8> = "\u{feff}web:\r\n  n: 3\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let bundle = read(&[(VALUES, &content)]).unwrap();
    assert_eq!(bundle.values_without_hooks(&bundle.modules[0], &json!({}))["web"], json!({"n": 3}));
}
