//! The files of `var put`, `namespace apply` and `node pool apply` mean what they mean to Nomad's command line.

use serde_json::json;
use tarpan_testkit::needs;

use crate::harness::{Agent, Cli};

const VARIABLE: &str = r#"path = "app/db"
items {
  password = "a$${b}c"
  plain    = "${x} %{ if } %%{y}"
  open     = "$\u007b\"\\"
  empty    = ""
  run      = <<EOT
cd ${HOME}
EOT
}
"#;

#[test]
fn a_variable_is_stored_as_typed_and_reads_back_the_same() {
    needs!(Program("nomad"));
    let agent = Agent::setup().server_only().start();
    agent.scratch.write("typed.nv.hcl", VARIABLE);
    let expected = json!({
        "password": "a$${b}c", "plain": "${x} %{ if } %%{y}", "open": "${\"\\", "empty": "", "run": "cd ${HOME}\n",
    });
    for cli in [Cli::Tarpan, Cli::Nomad] {
        agent.console(cli).ok("var put -force @typed.nv.hcl");
        assert_eq!(agent.get("/v1/var/app/db")["Items"], expected, "{cli:?}");
        agent.scratch.write("printed.nv.hcl", agent.console(Cli::Tarpan).ok("var get -out hcl app/db"));
        agent.delete("/v1/var/app/db");
        agent.console(cli).ok("var put -force @printed.nv.hcl");
        assert_eq!(agent.get("/v1/var/app/db")["Items"], expected, "{cli:?}, from what was printed");
    }

    agent.put("/v1/var/app/db", &json!({"Items": {"password": "a$${b}c\"\n"}}));
    agent.scratch.write("theirs.nv.hcl", agent.console(Cli::Nomad).ok("var get -out hcl app/db"));
    agent.console(Cli::Tarpan).ok("var put copy @theirs.nv.hcl");
    assert_eq!(agent.get("/v1/var/copy")["Items"]["password"], "a$${b}c\"\n");
}

#[test]
fn a_namespace_is_taken_as_typed_and_a_pool_has_escapes() {
    needs!(Program("nomad"));
    let agent = Agent::setup().server_only().start();
    let settings = "description = \"a$${b} %%{c}\"\nmeta {\n  key = \"$${x}\"\n}\n";
    agent.scratch.write("namespace.hcl", format!("name = \"team\"\n{settings}"));
    agent.scratch.write("pool.hcl", format!("node_pool \"team\" {{\n{settings}}}\n"));
    agent.scratch.write("variable.hcl", "node_pool \"team\" {\n  description = \"${var.a}\"\n}\n");
    let stored = |path: &str| {
        let record = agent.get(path);
        agent.delete(path);
        json!([record["Description"], record["Meta"]["key"]])
    };
    for cli in [Cli::Tarpan, Cli::Nomad] {
        agent.console(cli).ok("namespace apply namespace.hcl");
        assert_eq!(stored("/v1/namespace/team"), json!(["a$${b} %%{c}", "$${x}"]), "{cli:?}");
        agent.console(cli).ok("node pool apply pool.hcl");
        assert_eq!(stored("/v1/node/pool/team"), json!(["a${b} %{c}", "${x}"]), "{cli:?}");
        agent.console(cli).expect("node pool apply variable.hcl", 1, &["variable.hcl:2"]);
    }

    // What the API answers is a file too.
    let tarpan = agent.console(Cli::Tarpan);
    tarpan.ok("namespace apply namespace.hcl");
    tarpan.ok("node pool apply pool.hcl");
    tarpan.pipe(&tarpan.ok("namespace inspect team"), "namespace apply -json -").success();
    tarpan.pipe(&tarpan.ok("node pool info -json team"), "node pool apply -json -").success();
    assert_eq!(stored("/v1/node/pool/team"), json!(["a${b} %{c}", "${x}"]));
}

#[test]
fn a_job_file_begins_from_one_of_the_clusters_templates() {
    needs!(Program("nomad"));
    let agent = Agent::setup().server_only().start();
    agent.console(Cli::Tarpan).expect("job init -list-templates", 1, &["No variables in nomad/job-templates"]);
    agent.put("/v1/var/nomad/job-templates/web", &json!({"Items": {"template": "job \"web\" {}\n"}}));
    for cli in [Cli::Tarpan, Cli::Nomad] {
        agent.console(cli).expect("job init -list-templates", 0, &["-template=<template>", "\n web\n"]);
        agent.console(cli).ok(&format!("job init -template web {cli:?}.hcl"));
        assert_eq!(std::fs::read_to_string(agent.scratch.join(format!("{cli:?}.hcl"))).unwrap(), "job \"web\" {}\n");
        agent.console(cli).expect("job init -template other", 1, &[]);
    }
}
