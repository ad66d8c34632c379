//! The same files through this parser and through Nomad's.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tarpan_jobspec::{Files, LocalFiles, Options, VarFile, parse, to_output};
use tarpan_testkit::{Scratch, corpus_dir, needs, nomad};

/// Every place where the two differ in a value, in a key or in the order of keys.
fn differences(path: &str, ours: &Value, theirs: &Value) -> Vec<String> {
    match (ours, theirs) {
        (Value::Object(a), Value::Object(b)) if a.keys().eq(b.keys()) => {
            a.iter().flat_map(|(key, value)| differences(&format!("{path}.{key}"), value, &b[key])).collect()
        }
        (Value::Object(a), Value::Object(b)) => {
            vec![format!("{path}: keys {:?}, Nomad {:?}", Vec::from_iter(a.keys()), Vec::from_iter(b.keys()))]
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            a.iter().zip(b).enumerate().flat_map(|(i, (a, b))| differences(&format!("{path}[{i}]"), a, b)).collect()
        }
        _ if ours == theirs => Vec::new(),
        _ => vec![format!("{path}: {ours}, Nomad {theirs}")],
    }
}

#[test]
fn real_job_files_give_what_nomad_gives_however_they_are_saved() {
    needs!(Corpus);
    let pattern = corpus_dir().join("*/*.nomad.hcl");
    let files: Vec<_> = glob::glob(&pattern.to_string_lossy()).unwrap().map(Result::unwrap).collect();
    assert!(files.len() > 100, "only {} job files", files.len());
    let mut failures = Vec::new();
    for file in &files {
        let name = file.to_string_lossy();
        let text = fs::read_to_string(file).unwrap();
        let json = fs::read_to_string(name.replace(".nomad.hcl", ".json")).unwrap();
        let expected: Value = serde_json::from_str(&json).unwrap();
        let from_windows = format!("\u{feff}{}", text.replace("\r\n", "\n").replace('\n', "\r\n"));
        for text in [&text, &from_windows, &json] {
            match parse(&name, text, &Options::default()) {
                Ok(parsed) => failures.extend(differences(&name, &parsed.job, &expected["Job"])),
                Err(error) => failures.push(error.to_string()),
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// This machine's files, seen from another working folder.
struct From<'a>(&'a Path);

impl Files for From<'_> {
    fn read(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        LocalFiles.read(&self.0.join(path), limit)
    }

    fn matching(&self, folder: &Path, pattern: &str, limit: usize) -> io::Result<Vec<PathBuf>> {
        LocalFiles.matching(&self.0.join(folder), pattern, limit)
    }

    fn working_folder(&self) -> io::Result<PathBuf> {
        self.0.canonicalize()
    }

    fn home(&self) -> io::Result<PathBuf> {
        LocalFiles.home()
    }
}

fn compare(scratch: &Scratch, text: &str, options: &Options) {
    let mut command = nomad::command();
    command.current_dir(scratch.path()).args(["job", "run", "-output"]).envs(options.env.clone());
    command.args(options.vars.iter().map(|(name, value)| format!("-var={name}={value}")));
    for file in &options.var_files {
        command.arg("-var-file").arg(scratch.write(&file.name, &file.text));
    }
    let output = command.arg(scratch.write("job.hcl", text)).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let printed = String::from_utf8(output.stdout).unwrap();

    let job = parse("job.hcl", text, options).unwrap_or_else(|error| panic!("{error}")).job;
    let found = differences("", &job, &serde_json::from_str::<Value>(&printed).unwrap()["Job"]);
    assert!(found.is_empty(), "{}", found.join("\n"));
    assert_eq!(to_output(&job), printed);
    assert_eq!(to_output(&parse("job.json", &printed, &Options::default()).unwrap().job), printed);
}

#[test]
fn every_block_and_argument() {
    needs!(Program("nomad"));
    // Nomad repeats a task's own `secret` blocks, so that one is left out of the comparison.
    let text = include_str!("files/every_block.nomad.hcl").replace("secret \"of_task\" {}", "");
    compare(&Scratch::new(), &text, &Options::default());
}

#[test]
fn every_function_and_expression() {
    needs!(Program("nomad"));
    let scratch = Scratch::new();
    fs::create_dir_all(scratch.join("data/deep")).unwrap();
    scratch.write("data/a.txt", "é ${not} evaluated\r\n");
    scratch.write("data/deep/b.csv", "");
    let pair = |name: &str, value: &str| (name.to_owned(), value.to_owned());
    let file = |name: &str, text: &str| VarFile { name: name.into(), text: text.into() };
    let options = Options {
        vars: vec![pair("from_flag", "[flag]"), pair("short", "[\"b\"]")],
        env: vec![pair("NOMAD_VAR_from_env", "2"), pair("NOMAD_VAR_from_flag", "loses"), pair("NOMAD_VAR_other", "1")],
        var_files: vec![
            file("a.hcl", "from_file = { a = \"1\" }\nfrom_json = [\"loses\"]"),
            file("b.json", r#"{"from_json": ["bb", "a", "a"]}"#),
        ],
        files: &From(scratch.path()),
        ..Options::default()
    };
    compare(&scratch, include_str!("files/language.nomad.hcl"), &options);
}

#[test]
fn values_are_unified_and_yaml_is_decoded_as_in_nomad() {
    needs!(Program("nomad"));
    let expressions = include_str!("files/values.txt").lines().zip(1..).filter(|(line, _)| !line.starts_with('#'));
    let meta: String = expressions
        .map(|(expression, line)| format!("line{line} = try(jsonencode({expression}), \"fails\")\n"))
        .collect();
    compare(&Scratch::new(), &format!("job \"j\" {{\nmeta {{\n{meta}}}\n}}\n"), &Options::default());
}

#[test]
fn a_job_and_its_variables_in_hcls_json_syntax() {
    needs!(Program("nomad"));
    let values = r#"{"//": "A comment.", "file": {"//": "${a} $${b}", "n": [1.10, 12345678901234567890123, null]}}"#;
    let options = Options {
        vars: vec![("count".into(), "2".into())],
        var_files: vec![VarFile { name: "values.json".into(), text: values.into() }],
        ..Options::default()
    };
    compare(&Scratch::new(), include_str!("files/json_syntax.nomad.json"), &options);
}

/// Formats the texts with both, and gives the first line of each that differs.
fn compare_formats(texts: &[String]) {
    let scratch = Scratch::new();
    let files: Vec<_> = texts.iter().zip(0..).map(|(text, n)| scratch.write(format!("{n}.hcl"), text)).collect();
    let output = nomad::command().arg("fmt").current_dir(scratch.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    for (text, file) in texts.iter().zip(files) {
        let ours = tarpan_jobspec::format("job.hcl", text).unwrap_or_else(|error| panic!("{error}"));
        let theirs = fs::read_to_string(file).unwrap();
        ours.split('\n').zip(theirs.split('\n')).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
        assert_eq!(ours, theirs);
    }
}

/// As it is, as Windows saves it, with no indentation, and with far too many blanks.
fn ways_to_lay_out(text: &str) -> [String; 4] {
    let text = text.replace("\r\n", "\n");
    let flat =
        text.split_inclusive('\n').map(|line| line.trim_start_matches([' ', '\t']).replace(" = ", "=")).collect();
    [format!("\u{feff}{}", text.replace('\n', "\r\n")), flat, text.replace(' ', " \t ") + " \t", text]
}

#[test]
fn every_token_is_formatted_as_by_nomad() {
    needs!(Program("nomad"));
    let texts = [
        include_str!("files/unformatted.txt"),
        include_str!("files/language.nomad.hcl"),
        include_str!("files/every_block.nomad.hcl"),
        "a=1 /* last */",
    ];
    compare_formats(&texts.map(ways_to_lay_out).concat());
}

#[test]
fn real_job_files_are_formatted_as_by_nomad() {
    needs!(Corpus, Program("nomad"));
    let files = glob::glob(&corpus_dir().join("*/*.nomad.hcl").to_string_lossy()).unwrap();
    let texts: Vec<_> = files.flat_map(|file| ways_to_lay_out(&fs::read_to_string(file.unwrap()).unwrap())).collect();
    assert!(texts.len() > 400, "only {} texts", texts.len());
    compare_formats(&texts);
}
