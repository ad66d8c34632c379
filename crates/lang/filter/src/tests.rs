//! The filter language, on one record.

use serde_json::json;

use super::{Filter, FilterError};

fn apply(text: &str) -> Result<bool, FilterError> {
    let record = json!({
        "ID": "web", "ParentID": "", "Priority": 50, "Stop": false, "Periodic": null, "Time": 1798182845105842188_i64,
        "Datacenters": ["dc1", "*"], "Meta": {"team": "a\"b", "a/b": "c"},
        "TaskGroups": [{"Name": "g", "Count": 1, "Tasks": [{"Config": {"args": []}}]}, {"Name": "h", "Count": 2}],
    });
    Filter::parse(text)?.matches(&record, &["NodeID"])
}

#[test]
fn expressions_hold_or_not() {
    for (text, expected) in [
        ("ID == web", true),
        ("ID==`web`", true),
        (r#"ID != "w\u0065b""#, false),
        (r#""/TaskGroups/1/Name" == h and "/Meta/a~1b" == c"#, true),
        (r#"TaskGroups.0.Name == g and TaskGroups["1"].Count == 2"#, true),
        (r#"Meta["team"] == "a\"b""#, true),
        (r#"Priority == "50" and Priority != 50.5 and Stop == 0"#, true),
        ("Time == 1798182845105842189", false),
        (r#"ParentID == "" and Periodic is not nil"#, false),
        ("Periodic is nil and Meta is not empty and ParentID is empty", true),
        (r#"Meta.x == "" or Meta.x is not empty or a in Meta.x or Periodic.Enabled == true"#, false),
        (r#"Meta.x != a and a not in Meta.x and Meta.x not matches "a""#, true),
        (r#"NodeID == "" and NodeID is empty"#, true),
        (r#"we in ID and "*" in Datacenters and Meta contains team and Datacenters not contains dc"#, true),
        (r#"ID matches "^w.b$""#, true),
        ("not ID == web or ID == big and Stop == false", false),
        ("ID == web or ID == big and Stop == true", true),
        ("(ID == web or ID == big) and not not Stop == true", false),
        ("any TaskGroups as g { g.Name == h }", true),
        ("all TaskGroups as g { g.Name == h }", false),
        ("all TaskGroups as i, g { g.Count == 1 or i == 1 }", true),
        ("any TaskGroups as _, g { any g.Tasks as t { any t.Config as key { key == args } } }", true),
        ("any Meta as k, v { k == team and v contains b }", true),
        ("all Periodic as x { x == 1 }", true),
    ] {
        assert_eq!(apply(text), Ok(expected), "{text}");
    }
}

#[test]
fn errors_and_exceeded_limits_are_named() {
    let loops = format!("{}ID == x{}", "any Datacenters as d { ".repeat(30), " }".repeat(30));
    for (text, expected) in [
        ("Priority > 3", "expected `==`, `!=`, `is`, `in`, `contains` or `matches` at column 10"),
        ("ID == \"web", "expected a string that ends at column 7"),
        ("(ID == web", "expected `)` at column 11"),
        ("ID == web web", "expected `and`, `or` or the end at column 11"),
        ("id == web", "no field \"id\""),
        ("\"ID\" == web", "a field's name must stand there"),
        ("Priority == high", "Priority is a number, so it cannot equal \"high\""),
        ("TaskGroups.Name == g", "go through a list with `any`"),
        ("ID matches `(`", "unclosed group"),
        (&"(".repeat(8000), "nests deeper than 32"),
        (&"x".repeat(9000), "longer than"),
        (&loops, "too many steps"),
    ] {
        let error = apply(text).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn random_token_sequences_never_panic() {
    let words =
        ["ID", "Meta", ".", "[", "]", "\"", "`", "\\", "é", "(", ")", "{", "}", "==", "in", "not", "any", "as", " "];
    let mut rng = fastrand::Rng::with_seed(1);
    let texts = (0..5000).map(|_| (0..rng.usize(..9)).map(|_| words[rng.usize(..words.len())]).collect::<String>());
    let accepted = texts.filter(|text| apply(text).is_ok()).count();
    assert!(accepted < 100, "{accepted}");
}

#[test]
fn reading_a_long_text_counts_for_many_steps() {
    let filter = || Filter::parse("any List as a { any List as b { Text == x } }").unwrap();
    let record = |length| json!({"List": vec![0; 100], "Text": "a".repeat(length)});
    assert_eq!(filter().matches(&record(10), &[]), Ok(false));
    assert!(filter().matches(&record(100_000), &[]).unwrap_err().to_string().contains("too many steps"));
}

#[test]
fn a_search_pays_for_its_pattern_and_steps_cannot_be_saved_up_for_it() {
    let (short, long) = (json!({"Text": "a"}), json!({"Text": "a".repeat(100_000)}));
    assert_eq!(Filter::parse(r"Text matches `^\w+-(web|db)$`").unwrap().matches(&long, &[]), Ok(false));
    let filter = Filter::parse("Text matches `[a-z]{3000}[^a-z]`").unwrap();
    assert!((0..5000).all(|_| filter.matches(&short, &[]) == Ok(false)));
    assert!(filter.matches(&long, &[]).unwrap_err().to_string().contains("too many steps"));
}

#[test]
fn one_search_is_bounded_by_itself_and_an_empty_text_is_not_free() {
    let refusal = |text: &str, record| Filter::parse(text).unwrap().matches(&record, &[]).unwrap_err().to_string();
    assert!(refusal("Text matches `[a-z]{3000}[^a-z]`", json!({"Text": "a".repeat(30_000)})).contains("over 250000"));
    let loops = "any List as a { any List as b { Text matches `[a-z]{9000}` } }";
    for text in [json!(""), json!(null)] {
        assert!(refusal(loops, json!({"List": vec![0; 200], "Text": text})).contains("too many steps"));
    }
}
