//! The options that a caller passes with a file, and what it gets back besides the job.

use serde_json::json;
use tarpan_jobspec::{Options, VarFile, parse, read_text};

use crate::evaluate;

fn pairs(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

#[test]
fn the_submission_holds_what_is_needed_to_parse_again_and_no_other_environment() {
    let text = "variables {\na = 0\nb = 0\nc = 0\n}\njob \"j\" {\npriority = var.a + var.b + var.c\n}\n";
    let options = Options {
        vars: pairs(&[("a", "1")]),
        env: pairs(&[("NOMAD_VAR_b", "9"), ("TARPAN_VAR_b", "20"), ("NOMAD_VAR_unrelated", "x"), ("HOME", "/")]),
        var_files: vec![VarFile { name: "v.hcl".into(), text: "\u{feff}c = 300\r\n".into() }],
        ..Options::default()
    };
    let parsed = parse("j.hcl", text, &options).unwrap();
    assert_eq!(parsed.job["Priority"], 321);
    let expected =
        json!({"Source": text, "Format": "hcl2", "VariableFlags": {"a": "1", "b": "20"}, "Variables": "c = 300\n"});
    assert_eq!(serde_json::to_value(parsed.submission).unwrap(), expected);
}

#[test]
fn an_undeclared_variable_is_an_error_or_on_request_a_warning() {
    let text = "variables { image = 1 }\njob \"j\" {}";
    let mut options = Options { vars: pairs(&[("imag", "2")]), ..Options::default() };
    let message = "-var imag: the job declares no variable \"imag\"\n  hint: did you mean \"image\"?";
    assert_eq!(parse("j.hcl", text, &options).unwrap_err().to_string(), message);
    options.allow_undeclared = true;
    assert_eq!(parse("j.hcl", text, &options).unwrap().warnings[0].to_string(), message);
}

#[test]
fn extra_objects_are_values_and_never_text_to_evaluate() {
    let mut options = Options::default();
    options.objects.insert("values".into(), json!({"web": {"replicas": 2, "motd": "${file(\"x\")}"}}));
    assert_eq!(
        evaluate("", "[values.web.replicas + 1, values.web.motd]", &options).unwrap(),
        json!([3, "${file(\"x\")}"])
    );
    assert!(evaluate("", "values.web.replica", &options).unwrap_err().to_string().contains("\"replicas\"?"));
}

#[test]
fn by_default_no_function_sees_this_machine() {
    for call in [
        "file(\"Cargo.toml\")",
        "filebase64(\"a\")",
        "fileexists(\"a\")",
        "fileset(\".\", \"*\")",
        "abspath(\"a\")",
        "pathexpand(\"~\")",
    ] {
        let error = evaluate("", call, &Options::default()).unwrap_err().to_string();
        assert!(error.contains("turned off"), "{error}");
    }
}

#[test]
fn depends_on_appears_only_when_written() {
    let job = |text| parse("j.hcl", text, &Options::default()).unwrap().job;
    let two = job("job \"j\" {\ndepends_on { job = \"db\" }\ndepends_on { job = \"cache\" }\n}");
    assert_eq!(two["DependsOn"], json!([{"Job": "db"}, {"Job": "cache"}]));
    assert_eq!(job("job \"j\" {}").get("DependsOn"), None);
}

#[test]
fn json_takes_any_letter_case_needs_no_wrapper_and_keeps_unknown_keys() {
    let job =
        parse("j", r#"{"id": "a", "taskgroups": [{"COUNT": 2.0, "Cuont": 3}]}"#, &Options::default()).unwrap().job;
    assert_eq!(
        (&job["ID"], &job["TaskGroups"][0]["Count"], &job["TaskGroups"][0]["Cuont"]),
        (&json!("a"), &json!(2), &json!(3))
    );
}

#[test]
fn spaces_after_a_heredocs_markers_change_nothing() {
    assert_eq!(evaluate("", "<<EOT \t\na \nEOT  \n", &Options::default()).unwrap(), "a \n");
}

#[test]
fn utf16_is_read_and_other_encodings_are_named() {
    let bytes: Vec<u8> = "\u{feff}job \"é\" {}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read_text("j", &bytes).unwrap(), "job \"é\" {}");
    assert_eq!(
        read_text("j", b"\n\xe9").unwrap_err().to_string(),
        "j: line 2 is not valid UTF-8; save the file as UTF-8"
    );
}

#[test]
fn mistakes_of_nomads_parser_are_not_repeated() {
    assert_eq!(evaluate("", "\"{a:${X}}\"", &Options::default()).unwrap(), "{a:${X}}");
    assert_eq!(evaluate("", "reverse([1, 2])", &Options::default()).unwrap(), json!([2, 1]));
    let text = "job \"j\" {\ngroup \"g\" {\nsecret \"a\" {}\ntask \"t\" {\nsecret \"b\" {}\n}\n}\n}";
    let job = parse("j.hcl", text, &Options::default()).unwrap().job;
    let secrets = job["TaskGroups"][0]["Tasks"][0]["Secrets"].as_array().unwrap();
    assert_eq!(Vec::from_iter(secrets.iter().map(|secret| &secret["Name"])), ["b", "a"]);
}

#[test]
fn rsadecrypt_undoes_openssl() {
    // A throw-away key, and what `openssl pkeyutl -encrypt` made of "hello" with it.
    let (key, ciphertext) = include_str!("files/rsa.txt").trim().split_once('\n').unwrap();
    let decrypt = |text: &str| evaluate("", &format!("rsadecrypt(\"{text}\", \"{key}\")"), &Options::default());
    assert_eq!(decrypt(ciphertext).unwrap(), "hello");
    assert!(decrypt("AAAA").unwrap_err().to_string().contains("does not decrypt"));
}

/// These came with Nomad 2.1. The values are those that its manual describes.
#[test]
fn an_optional_field_that_is_missing_or_null_gets_its_default() {
    let declaration = r#"variable "sites" {
        type = list(object({
            name = string
            note = optional(string)
            port = optional(number, "80")
            tls  = optional(object({ on = optional(bool, true) }), {})
        }))
        default = [{ name = "a" }, { name = "b", note = 1, port = null, tls = { on = false } }]
    }"#;
    assert_eq!(
        evaluate(declaration, "var.sites", &Options::default()).unwrap(),
        json!([
            {"name": "a", "note": null, "port": 80, "tls": {"on": true}},
            {"name": "b", "note": "1", "port": 80, "tls": {"on": false}},
        ])
    );
    for (ty, cause) in [
        ("list(optional(string))", "a field of an object type"),
        ("object({ a = optional(number, \"x\") })", "a number is needed"),
        ("object({ a = optional() })", "optional takes a type"),
        ("object({ a = string })", "\"a\" is missing"),
    ] {
        let error = evaluate("", &format!("convert({{}}, {ty})"), &Options::default()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn values_with_no_type_in_common_stay_as_they_are() {
    let mixed = "[true ? { a = 1, b = [true] } : {}, convert([1, true], list(any)), coalesce(1, true)]";
    assert_eq!(evaluate("", mixed, &Options::default()).unwrap(), json!([{"a": 1, "b": [true]}, [1, true], 1]));
}

#[test]
fn a_mistake_in_hcls_json_syntax_is_shown_in_the_json() {
    for (job, place, cause) in [
        (r#""tpye": "batch""#, "2:1:", "did you mean \"type\""),
        (r#""a b": 1"#, "2:1:", "cannot be the name"),
        (r#""priority": "${1 +}""#, "2:13:", "expression"),
        (r#""priority": "high""#, "2:13:", "a number is needed"),
        (r#""region": "${var.x""#, "2:11:", "never closed"),
        (r#""type": "a", "type": "b""#, "2:14:", "set twice"),
        (r#""meta": {"a": "1", "a": "2"}"#, "2:20:", "set twice"),
        (r#""group": {"count": 1}"#, "2:20:", "a key for each of its labels"),
    ] {
        let text = format!("{{\"job\": {{\"j\": {{\n{job}\n}}}}}}");
        let error = parse("j.json", &text, &Options::default()).unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("j.json:{place}")) && error.contains(job) && error.contains(cause),
            "{error}"
        );
    }
    let text = r#"{"job": {"ID": {}}}"#;
    assert_eq!(parse("j", text, &Options::default()).unwrap().submission.format, "hcl2");
    assert!(tarpan_jobspec::parse_json("j", text).unwrap_err().to_string().contains("leave out -json"));
    assert_eq!(parse("j", r#"{"job": {"id": "a", "meta": {}}}"#, &Options::default()).unwrap().job["ID"], "a");
}

#[test]
fn a_json_variable_file_names_the_line_of_a_mistake() {
    for (text, cause) in [("{\"a\": 1,\n\"a\": 2}", "set twice"), ("{\n\"a\": \"x\"}", "a number is needed")] {
        let var_files = vec![VarFile { name: "v.json".into(), text: text.into() }];
        let error = evaluate("variables { a = 0 }", "1", &Options { var_files, ..Options::default() }).unwrap_err();
        assert!(error.to_string().starts_with("v.json:2:1:") && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_variable_file_reads_the_same_however_it_is_saved_or_the_cause_is_named() {
    let read = |bytes: &[u8]| {
        let var_files = vec![VarFile { name: "v".into(), text: read_text("v", bytes)? }];
        parse("j", "variables { a = \"\" }\njob \"j\" { region = var.a }", &Options { var_files, ..Options::default() })
    };
    for text in ["# é\na = <<E\nZoë\nE\n", "{\n\"a\": \"Zoë\\n\"\n}\n"] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [windows.into_bytes(), utf16, text.replace('\n', "\r").into(), text.trim_end().into()] {
            assert_eq!(read(&bytes).unwrap().job["Region"], "Zoë\n", "{bytes:?}");
        }
    }
    for (text, cause) in [
        ("// exported\n{\"a\": 1}", "has no comments"),
        ("{\n// exported\n\"a\": 1}", "has no comments"),
        ("\x1b[32ma = 1", "colour code"),
        ("```\na = 1\n```", "Markdown"),
    ] {
        let error = read(text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(read(b"\n").unwrap().warnings[0].to_string(), "v: this file is empty, so it sets no variable");
}
