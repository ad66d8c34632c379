//! Filters give jq's answers. A line of a table is `FILTER => [OUTPUTS]`, or `FILTER => error`.

use std::process::Command;

use tarpan_testkit::{needs, program, run};

use super::program::{Program, ProgramError};

const INPUT: &str = r#"{"name":"web-1","n":6,"big":1798779726771934825,"version":1.10,"none":null,
    "l":[3,1,2],"o":{"b":1,"a":{"x":[]}},"items":[{"id":"a","up":true,"tags":["x","y"]},
    {"id":"b","up":false,"tags":[]},{"id":"c","up":true,"tags":["y"]}]}"#;
/// What every jq since 1.6 answers.
const ANY_JQ: &str = include_str!("tests/any_jq.txt");
/// What jq 1.8 answers, where older ones differ.
const JQ_1_8: &str = include_str!("tests/jq_1_8.txt");
/// These are about jq's own command line and build.
const LEFT_OUT: &str = "builtins get_jq_origin get_prog_origin get_search_list have_decnum have_literal_numbers \
                        input_filename input_line_number lgamma_r modulemeta scalars_or_empty";

fn rows(table: &str) -> Vec<(&str, &str)> {
    table.lines().map(|line| line.rsplit_once(" => ").unwrap()).collect()
}

fn answer(filter: &str) -> String {
    match Program::compile(filter).and_then(|program| program.run(INPUT)) {
        Ok(outputs) => format!("[{}]", outputs.join(",")),
        Err(ProgramError::Failed(_)) => "error".to_owned(),
        Err(other) => other.to_string(),
    }
}

fn jq(arguments: &[&str]) -> String {
    run(Command::new(program("jq")).env_clear().args(arguments)).success()
}

fn assert_answers(rows: &[(&str, &str)], answers: Vec<String>) {
    assert_eq!(answers.len(), rows.len());
    let wrong = rows.iter().zip(answers).filter(|((_, expected), answer)| expected != answer);
    let wrong: Vec<_> =
        wrong.map(|((filter, expected), answer)| format!("{filter}\n  {expected}\n  {answer}")).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn filters_give_the_answers_of_the_tables() {
    let rows = [rows(ANY_JQ), rows(JQ_1_8)].concat();
    assert_answers(&rows, rows.iter().map(|(filter, _)| answer(filter)).collect());
}

#[test]
fn the_real_jq_gives_the_answers_of_the_tables() {
    needs!(Program("jq"));
    let mut all = rows(ANY_JQ);
    if jq(&["--version"]).starts_with("jq-1.8") {
        all.extend(rows(JQ_1_8));
    }
    for rows in all.chunks(50) {
        let each: Vec<_> =
            rows.iter().map(|(filter, _)| format!("(try ([{filter}] | tojson) catch \"error\")")).collect();
        let output = jq(&["-nr", "--argjson", "input", INPUT, &format!("$input | {}", each.join(", "))]);
        assert_answers(rows, output.lines().map(str::to_owned).collect());
    }
}

#[test]
fn each_builtin_of_the_real_jq_is_defined_or_refused_by_name() {
    needs!(Program("jq"));
    let builtins = jq(&["-nr", r#"builtins[] | select(startswith("_") | not)"#]);
    let calls = builtins.lines().map(|line| match line.split_once('/').unwrap() {
        (name, "0") => name.to_owned(),
        (name, arity) => format!("{name}({})", vec!["."; arity.parse().unwrap()].join("; ")),
    });
    let Err(ProgramError::Undefined(mut names)) = Program::compile(&Vec::from_iter(calls).join(" | ")) else {
        panic!("`builtins` is defined, or a call does not parse")
    };
    names.retain(|name| !LEFT_OUT.split_whitespace().any(|known| known == name));
    assert_eq!(names, [""; 0]);
}

/// jq 1.6 has these, and 1.8 has dropped them.
#[test]
fn older_builtins_still_work() {
    assert_eq!(answer("[.items[0] | leaf_paths]"), r#"[[["id"],["up"],["tags",0],["tags",1]]]"#);
    assert_eq!(answer("[.l | recurse_down], (2 | pow10)"), "[[[3,1,2],3,1,2],100]");
}
