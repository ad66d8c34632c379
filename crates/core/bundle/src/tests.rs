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
        (VALUES, b"```yaml\nweb: {}\n```", "1: remove the ``` lines around the text"),
        (VALUES, b"// note\nweb: {}", "1: a comment starts with #"),
        (VALUES, b"a:\xc2\xa01\nweb: {}", "1: use a plain space for the no-break space"),
        (SCHEMA, b"type: Object", "1: bad schema: `type` must be object, array, string, integer, number or boolean"),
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
fn values_may_have_any_line_ends() {
    for end in ["\n", "\r\n", "\r"] {
        let text = "# note\nweb:\n  script: |\n    a\n    b\n  v: '1.10'\n".replace('\n', end);
        let bundle = read(&[(VALUES, text.as_bytes())]).unwrap();
        bundle.check_for_mistakes().unwrap();
        let values = bundle.values_without_hooks(&bundle.modules[0], &json!({}));
        assert_eq!(values["web"], json!({"script": "a\nb\n", "v": "1.10"}));
    }
}

#[test]
fn values_may_be_saved_as_utf16() {
    let content: Vec<u8> = "\u{feff}web:\r\n  n: 3\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let bundle = read(&[(VALUES, &content)]).unwrap();
    assert_eq!(bundle.values_without_hooks(&bundle.modules[0], &json!({}))["web"], json!({"n": 3}));
}

fn mistake(files: &[(&str, &str)]) -> Option<String> {
    let files: Vec<_> = files.iter().map(|(path, text)| (*path, text.as_bytes())).collect();
    read(&files).unwrap().check_for_mistakes().err().map(|error| error_chain(&error))
}

#[test]
fn what_would_be_changed_or_ignored_is_refused() {
    const ALL: &str = "modules/values.yaml";
    const CRD: &str = "kind: CustomResourceDefinition\nspec:\n  names: {kind: A}\n  versions:\n  - name: v1\n    \
                       schema: {openAPIV3Schema: {properties: {v: {default: 1.10}}}}";
    for (path, text, expected) in [
        (ALL, "web:\n  version: 1.10\n  commit: 1234e56", ":2: web.version: as a number it would lose its last zeros"),
        (ALL, "web:\n  version: 1.10\n  commit: 1234e56", ":3: web.commit: it reads as a number with an exponent"),
        (
            ALL,
            "webEnabled: true\nworkerenabled: true",
            r#":2: no module has the key "workerenabled"; did you mean workerEnabled?"#,
        ),
        (ALL, "wbe: {}", r#":1: no module has the key "wbe"; did you mean web?"#),
        (ALL, "replicas: 1", r#":1: no module has the key "replicas"; there are global, web, worker"#),
        (VALUES, "web: {country: no}", ":1: web.country: YAML reads yes, no"),
        (VALUES, "web: {}\nwebEnabled: true", ":2: webEnabled is not read"),
        (SCHEMA, "properties: {v: {enum: [a, 1.20]}}", ":1: properties.v.enum.1: as a number"),
        (
            CONFIG_SCHEMA,
            "properties: {mode: {type: integer, default: 0644}}",
            ":1: properties.mode.default: as a number",
        ),
        (
            "modules/web/crds/a.yaml",
            CRD,
            ":6: spec.versions.0.schema.openAPIV3Schema.properties.v.default: as a number",
        ),
        ("modules/values.yml", "", ": no file of this name is read; call it modules/values.yaml"),
        ("modules/web/Values.yaml", "", ": no file of this name is read; call it modules/web/values.yaml"),
        ("modules/web/openapi/config_values.yml", "", ": no file of this name is read"),
        ("modules/web/templates/a.nomad", "", ": no file of this name is read"),
        ("global-hooks/values.yaml", "", ": no file of this name is read; call it modules/values.yaml"),
    ] {
        let message =
            mistake(&[("modules/web/README", ""), ("modules/worker/README", ""), (path, text)]).unwrap_or_default();
        assert!(message.contains(&format!("{path}{expected}")), "{text}: {message}");
    }
}

#[test]
fn a_declared_type_settles_a_spelling() {
    let schema = "properties:\n  default: {type: number, minimum: 0.0, default: 1.0, nullable: true}\n  \
                  tls: {type: array, items: {type: boolean}, default: [on]}\n  version: {type: string}";
    let files = |values| [("modules/values.yaml", "webEnabled: yes"), (SCHEMA, schema), (VALUES, values)];
    assert_eq!(mistake(&files("web: {default: 0.50, tls: [off]}")), None);
    assert!(mistake(&files("web: {version: 1.10}")).unwrap().contains("put it in quotes"));
}

#[test]
fn a_script_that_is_not_executable_is_named_however_it_was_saved() {
    let marked = "\u{feff}#!/bin/sh\r\n";
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in [&b"#!/bin/sh\n"[..], marked.as_bytes(), &utf16] {
        for path in ["modules/web/hooks/a", "modules/web/enabled", "global-hooks/a", "global-hooks/hooks/a"] {
            let bundle = read(&[(path, content), ("modules/web/hooks/lib/b", content)]).unwrap();
            assert_eq!(bundle.warnings(), [format!("{path}: it is not executable, so it never runs")]);
        }
    }
}
