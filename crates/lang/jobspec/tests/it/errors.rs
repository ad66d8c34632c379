//! The error messages for invalid files.

use expect_test::expect;
use tarpan_jobspec::{Options, parse};

fn error(text: &str) -> tarpan_jobspec::Error {
    parse("web.hcl", text, &Options::default()).expect_err(text)
}

#[test]
fn each_mistake_shows_its_file_line_source_and_a_hint() {
    let text = "job \"web\" {\n  datacenter = [\"a\"]\n  group \"g\" {\n    count = \"two\"\n  }\n}\n";
    expect![[r#"
        web.hcl:2:3: the job block has no "datacenter"
            2 |   datacenter = ["a"]
              |   ^^^^^^^^^^
          hint: did you mean "datacenters"?
        web.hcl:4:13: count: a number is needed, not "two"
            4 |     count = "two"
              |             ^^^^^"#]]
    .assert_eq(&error(text).to_string());
}

/// The line, message and hint for each body.
fn summary(wrap: fn(&str) -> String, bodies: &[&str]) -> String {
    let line = |body: &&str| {
        let found = error(&wrap(body)).diagnostics.remove(0);
        let line = found.location.map_or(0, |location| location.line);
        format!("{line}: {}\n   {}\n", found.message, found.hint.as_deref().unwrap_or("-"))
    };
    bodies.iter().map(line).collect()
}

fn in_task(body: &str) -> String {
    format!("job \"j\" {{\n  task \"t\" {{\n    {body}\n  }}\n}}\n")
}

#[test]
fn hcl1_syntax_gets_its_hcl2_spelling() {
    let habits = [
        "resources { cpu = 1 memory = 2 }",
        "resources { cpu = 1, memory = 2 }",
        "resources { cpu = 1\n}",
        "resources { network { mbits = 1 } }",
        "\"driver\" = \"docker\"",
        "env {\n\"a.b\" = 1\n}",
        "meta {\na.b = 1\n}",
        "driver = \"docker\",",
        "config {\nlogging = {\nconfig {\n}\n}\n}",
        "user = \"a\"\nuser = \"b\"",
        "user = \"${X:-2}\"",
        "user = \"${meta.3d_printer}\"",
        "user = 'a'",
        "user = “a”",
        "template {\nwait = { min = \"1s\" }\n}",
        "{{ range .tasks }}",
        "user: \"a\"",
        "user = \"a\\.b\"",
    ];
    expect![[r#"
        3: a block on one line holds a single argument, and closes on that line
           start a new line after the {, and put each argument or block on a line of its own
        3: a block on one line holds a single argument, and closes on that line
           start a new line after the {, and put each argument or block on a line of its own
        3: a block on one line holds a single argument, and closes on that line
           start a new line after the {, and put each argument or block on a line of its own
        3: a block on one line holds a single argument, and closes on that line
           start a new line after the {, and put each argument or block on a line of its own
        3: the name of an argument or a block cannot be quoted
           write driver without quotes
        4: an argument's name cannot be quoted or dotted in a block
           make the block an object by adding =, as in: meta = { "a.b" = … }
        4: an argument's name cannot be quoted or dotted in a block
           make the block an object by adding =, as in: meta = { "a.b" = … }
        3: arguments and blocks end at the end of their line
           remove the comma or semicolon, and put each argument on a line of its own
        5: a block cannot be inside an object
           write config = { … }, or drop the = before the enclosing { to make that a block
        4: this argument is set twice
           HCL2 allows each argument once in a block; remove one of the two
        3: shell syntax inside ${…} is not an HCL expression
           double the dollar sign to pass it on to the shell: $${X:-2}
        3: a name inside ${…} cannot start with a digit
           double the dollar sign to leave it for run time: $${meta.3d_printer}
        3: strings take double quotes
           write "a"
        3: typographic quotes are not quotes in HCL
           type them again as plain " characters
        4: wait is a block, not an argument
           write wait { … } without the =
        3: template text is not HCL
           put it in a template block's data, or render this file with its templating tool first
        3: an argument is set with =
           write user = …
        3: this backslash starts no escape sequence
           write \\ for a backslash, and $${ for a literal ${
    "#]]
    .assert_eq(&summary(in_task, &habits));
}

#[test]
fn mistakes_in_a_task() {
    let mistakes = [
        "user = \"a\n    driver = \"b\"",
        "user = <<EOT\na",
        "env {",
        "}",
        "image = \"a\"",
        "count = 1",
        "user {}",
        "env {}\nenv {}",
        "action {}",
        "logs \"a\" {}",
        "lifecycle {}",
        "kill_timeout = \"1d\"",
        "user = uper(\"a\")",
        "user = upper()",
        "user = NOMAD_DC + 1",
        "user = meta[upper(\"a\")]",
        "user = 1 / 0",
        "user = file(\"a\")",
        "env = { a.b = 1 }",
        "dynamic \"env\" {\nfor_each = 1\ncontent {}\n}",
    ];
    expect![[r#"
        4: expected newline or eof
           look for a missing quote after "a
        3: this heredoc never ends
           put its marker alone on a line after the text
        5: the file ends too early
           look for a missing }, ] or quote
        5: this } closes nothing
           remove it, or add the { that is missing above
        3: the task block has no "image"
           a driver's settings belong in the config block
        3: the task block has no "count"
           count belongs in: group, region, device
        3: user is an argument, not a block
           write user = …
        4: the task block takes env only once
           merge the two
        3: the action block needs one label
           write: action "name" {
        3: the logs block takes no label here
           write: logs {
        3: the lifecycle block needs the argument "hook"
           -
        3: kill_timeout: "1d" is not a duration; write numbers with the units ns, us, ms, s, m or h, such as "1h30m"
           -
        3: there is no function "uper"
           did you mean "upper"?
        3: upper: the number of arguments must be 1, not 0
           -
        3: a number is needed, not "${NOMAD_DC}"
           that name gets its value only at run time, so it cannot be computed with here
        3: this name is not defined in the file, so it cannot be indexed here
           to build a run-time name, write it as text: format("$${meta.%s}", var.key)
        3: division by zero
           -
        3: file: cannot read a: file functions are turned off here; use a variable
           -
        3: a key with dots is ambiguous
           write "a.b" for the text itself, or (a.b) for its value
        4: a list or a map is needed, not a number
           -
    "#]]
    .assert_eq(&summary(in_task, &mistakes));
}

#[test]
fn mistakes_outside_the_job() {
    let mistakes = [
        "variable \"a\" {}",
        "variable \"a\" { type = \"string\" }",
        "variable \"a\" { defualt = 1 }",
        "variable \"a\" { default = NOMAD_DC }",
        "variable \"a\" {\ntype = list(number)\ndefault = [\"x\"]\n}",
        "variable \"a\" {\ndefault = 1\nvalidation {\ncondition = var.a > 1\nerror_message = \"Too small.\"\n}\n}",
        "variables { image = 1 }\nlocals { a = var.imag }",
        "locals {\na = try(local.b, 1)\nb = local.a\n}",
        "local {}",
        "job \"other\" {}",
    ];
    expect![[r#"
        1: variable "a" has no value
           pass -var a=VALUE or a -var-file, set NOMAD_VAR_a, or give it a default
        1: this is not a type
           HCL2 types have no quotes: write string
        1: there is no argument "defualt" here
           did you mean "default"?
        1: "NOMAD_DC" cannot be used in a variable's value
           put text in quotes, write $${…} for a run-time name, and use locals to compute
        3: element 0: a number is needed, not "x"
           -
        4: wrong value for variable "a": Too small.
           -
        2: "imag" is not defined here
           did you mean "image"?
        3: local.a depends on itself
           -
        1: a "local" block cannot be at the top of a job file
           did you mean "locals"?
        2: a file holds only one job
           move this job to its own file
    "#]]
    .assert_eq(&summary(|prelude| format!("{prelude}\njob \"j\" {{}}\n"), &mistakes));
}

#[test]
fn mistakes_in_json() {
    let mistakes =
        ["{\n\"ID\": \"a\",\n}", r#"{"ID": "a", "TaskGroups": [{"Count": "2"}]}"#, r#"{"jobs": {"a": {}}}"#, ""];
    expect![[r#"
        3: this is not a JSON object: trailing comma
           -
        0: TaskGroups[0].Count: must be a whole number
           -
        0: this JSON is not a job: it has no "ID"
           `job run -output` prints the form that is expected
        0: there is no job in this file
           a job starts with: job "name" {
    "#]]
    .assert_eq(&summary(str::to_owned, &mistakes));
}

#[test]
fn stray_characters_in_pasted_text_are_named() {
    for (text, cause) in [
        ("variable\u{a0}\"a\" { type = string }", "invisible character here, U+00A0"),
        ("\u{1b}[32mjob \"a\" {}", "colour code"),
        ("```json\n{}\n```", "Markdown fences"),
        ("// exported\n{\n\"ID\": \"a\"}", "JSON, which has no comments"),
    ] {
        assert!(error(text).to_string().contains(cause), "{}", error(text));
    }
}
