//! A small file cannot cost much time, memory or stack.

use tarpan_jobspec::{Options, parse};

use crate::evaluate;

#[track_caller]
fn refused(prelude: &str, expression: &str, cause: &str) {
    let error = evaluate(prelude, expression, &Options::default()).expect_err(expression).to_string();
    assert!(error.contains(cause), "{error}");
}

fn chain(length: usize, first: &str, step: &str) -> String {
    let steps = (1..length).rev().map(|i| format!("l{i} = {}\n", step.replace('@', &format!("local.l{}", i - 1))));
    format!("locals {{\n{}l0 = {first}\n}}", steps.collect::<String>())
}

#[test]
fn values_cannot_grow_without_end() {
    refused(&chain(40, "\"abc\"", "\"${@}${@}\""), "1", "larger than 16 MiB");
    refused(&chain(40, "1", "[@, @]"), "1", "larger than 16 MiB");
    refused(&chain(100, "1", "[@]"), "1", "64 levels");
    let big = "locals {\nr = range(1000)\ns = format(\"%9999s\", \"\")\n}";
    for expression in [
        "setproduct(local.r, local.r, local.r, local.r)",
        "replace(local.s, \"\", local.s)",
        "regex_replace(local.s, \"\", local.s)",
        "indent(1e15, \"a\")",
        "join(local.s, local.r, local.r)",
        "formatlist(\"%9999s%9999[1]s\", local.r)",
    ] {
        refused(big, expression, "larger than 16 MiB");
    }
    refused("", "format(\"%999999999999999999999d\", 1)", "at most 10000");
    refused("", "range(1e9)", "at most 1024");
    refused("", "bcrypt(\"a\", 31)", "expands to more");
}

#[test]
fn loops_share_one_budget_that_try_cannot_hide() {
    let text = "locals {\nr = range(1000)\n}";
    refused(
        text,
        "try([for a in local.r : [for b in local.r : [for c in local.r : 1 if false]]], 0)",
        "expands to more",
    );
    let dynamic = |name: &str, inner: &str| {
        format!("dynamic \"{name}\" {{\nfor_each = range(1000)\nlabels = [\"x\"]\ncontent {{\n{inner}}}\n}}\n")
    };
    let text = format!("job \"j\" {{\n{}}}", dynamic("group", &dynamic("task", "")));
    let error = parse("test.hcl", &text, &Options::default()).unwrap_err().to_string();
    assert!(error.contains("expands to more"), "{error}");
}

#[test]
fn nesting_is_an_error_and_a_long_chain_is_fine() {
    for (open, close) in [("[", "]"), ("(", ")"), ("{a=", "}"), ("abs(", ")"), ("\"${", "}\""), ("-", ""), ("1+", "")] {
        refused("", &format!("{}x{}", open.repeat(5000), close.repeat(5000)), "at most");
    }
    let deep = format!("{}1{}{}", "abs(".repeat(55), "+1".repeat(120), ")".repeat(55));
    assert_eq!(evaluate("", &deep, &Options::default()).unwrap(), 121);
    refused("", &format!("[1]{}", "[*]".repeat(5000)), "64 steps");
    refused("", &format!("jsondecode(\"{}\")", "[".repeat(5000)), "recursion limit");
    refused("", &format!("yamldecode(\"{}\")", "[".repeat(5000)), "yamldecode");
    assert_eq!(evaluate(&chain(3000, "0", "@ + 1"), "local.l2999", &Options::default()).unwrap(), 2999);
}

#[test]
fn damaged_files_never_panic() {
    let original: Vec<char> = include_str!("files/language.nomad.hcl").chars().collect();
    let start = original.iter().collect::<String>().find("      run_time").unwrap();
    let segments =
        ["", "-", "0", "1e300", "9223372036854775807", "null", "\"", "é", "${", "}", "[]", "\n", "<<A\n", "~", "%"];
    let mut rng = fastrand::Rng::with_seed(1);
    let lines: Vec<String> = original[start..].split(|c| *c == '\n').map(String::from_iter).collect();
    let (mut accepted, mut refused) = (0, 0);
    for _ in 0..3000 {
        let mut line: Vec<char> = lines[rng.usize(..lines.len())].chars().collect();
        let at = rng.usize(..=line.len());
        line.splice(at..line.len().min(at + rng.usize(..3)), segments[rng.usize(..segments.len())].chars());
        match evaluate("", &String::from_iter(line), &Options::default()) {
            Ok(_) => accepted += 1,
            Err(error) => refused += usize::from(error.to_string().starts_with("test.hcl:")),
        }
    }
    assert_eq!(accepted + refused, 3000);
    assert!(accepted > 100 && refused > 100, "{accepted} accepted, {refused} refused");
}

#[test]
fn a_deadline_stops_every_evaluator_and_try_cannot_hide_it() {
    let options = Options { deadline: Some(std::time::Instant::now()), ..Options::default() };
    for (prelude, expression) in [("", "try(1, 2)"), ("variable \"a\" {\ndefault = 1\n}", "")] {
        let error = evaluate(prelude, expression, &options).unwrap_err().to_string();
        assert!(error.contains("takes too long"), "{error}");
    }
    // Each of a million matches reads the rest of the text.
    let options =
        Options { deadline: Some(std::time::Instant::now() + std::time::Duration::from_millis(300)), ..options };
    let endless = r#"try(regex_replace(indent(1e6, "\n"), ".*[^ ]| ", ""), 0)"#;
    assert!(evaluate("", endless, &options).unwrap_err().to_string().contains("takes too long"));
}

#[test]
fn an_evaluation_stops_where_it_is_cancelled() {
    let asked = std::cell::Cell::new(0);
    let options = Options { is_cancelled: &|| asked.replace(asked.get() + 1) >= 100, ..Options::default() };
    for expression in ["try([for n in range(1000) : n], 0)", r#"try(regex_replace(indent(1000, "\n"), " ", ""), 0)"#] {
        asked.set(0);
        assert!(evaluate("", expression, &options).unwrap_err().to_string().contains("was cancelled"));
        assert!(asked.get() < 110, "{asked:?}");
    }
}

#[test]
fn classes_in_a_regular_expression_are_ascii_as_in_go() {
    assert_eq!(evaluate("", r#"regex_replace("café{1", "\\W|{", "_")"#, &Options::default()).unwrap(), "caf__1");
}

#[test]
fn one_slow_search_ends_without_a_deadline() {
    let slow = r#"regex_replace(indent(1e6, "\n"), "[ -/]{5500}x", "")"#;
    assert!(evaluate("", slow, &Options::default()).unwrap_err().to_string().contains("too much work"));
}

#[test]
fn types_defaults_and_aliases_count_towards_a_values_size() {
    // Each step is an empty list, with a type twice as large as the one before.
    refused(&chain(40, "1", "slice(distinct([[@, @]]), 0, 0)"), "1", "larger than 16 MiB");
    let defaults = "convert([for n in range(1000) : {}], list(object({ a = optional(string, indent(1e5, \"\\n\")) })))";
    refused("", defaults, "larger than 16 MiB");
    let doubling: String = (1..40).map(|n| format!("- &a{n} [*a{0}, *a{0}]\\n", n - 1)).collect();
    refused("", &format!("yamldecode(\"- &a0 x\\n{doubling}\")"), "larger than 16 MiB");
}

#[test]
fn a_long_name_is_not_repeated_without_end() {
    let name = "g".repeat(1 << 20);
    let json = format!(r#"{{"job": {{"j": {{"group": {{"{name}": [{}]}}}}}}}}"#, ["{}"; 100].join(","));
    assert!(parse("j", &json, &Options::default()).unwrap_err().to_string().contains("more than 16 MiB"));
    let padded: String = (0..100).map(|n| format!("a{n} = 1\n")).collect();
    let error = tarpan_jobspec::format("j", &format!("{name} = 1\n{padded}")).unwrap_err().to_string();
    assert!(error.contains("more than 32 MiB"), "{error}");
}
