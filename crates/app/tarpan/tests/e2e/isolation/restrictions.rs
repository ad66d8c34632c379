//! A namespace's `capabilities` and `node_pool_config`. The commands of the state are tested with that crate.

use serde_json::json;
use tarpan_testkit::needs;

use super::*;
use crate::addons::Folder;
use crate::harness::{Cli, shell_job};

const SPEC: &str = r#"
name = "shop"
capabilities {
  disabled_task_drivers  = ["raw_exec"]
  disabled_network_modes = ["host"]
}
node_pool_config {
  default = "apps"
  allowed = ["batch-*"]
}
"#;

fn restricted(cli: Cli) -> Agent {
    let agent = Agent::setup().server_only().closed().config("server { addons { enabled = true } }").start();
    for pool in ["apps", "batch-1", "gpu"] {
        agent.put("/v1/node/pools", &json!({"Name": pool}));
    }
    agent.scratch.write("shop.hcl", SPEC);
    agent.console(cli).ok("namespace apply shop.hcl");
    agent
}

fn docker_job(in_job: &str, config: &str) -> String {
    let task = format!("task \"main\" {{\ndriver = \"docker\"\nconfig {{\nimage = \"x\"\n{config}\n}}\n}}");
    format!("job \"web\" {{\n{in_job}\ngroup \"main\" {{\n{task}\n}}\n}}")
}

#[test]
fn both_command_lines_set_them_and_are_refused_by_them() {
    needs!(Program("nomad"));
    for cli in [Cli::Tarpan, Cli::Nomad] {
        let agent = restricted(cli);
        let console = agent.console(cli);
        console.ok("namespace apply -description=Sells shop");
        agent.tarpan(&["env", "update", "shop", "-memory=1000"]).success();
        console.expect("namespace status shop", 0, &["raw_exec", "host"]);
        for (job, what) in [
            (shell_job("web", "service", "true"), "the driver \"raw_exec\""),
            (shell_job("web", "service", "true").replace("raw_exec", "exec"), "the network mode \"host\""),
            (docker_job("", "network_mode = \"host\""), "the network mode \"host\""),
            (docker_job("node_pool = \"gpu\"", ""), "node pool \"gpu\""),
            (docker_job("node_pool = \"all\"", ""), "node pool \"all\""),
        ] {
            // Tarpan's own `job validate` asks no server.
            for verb in &["run -detach", "plan", "validate"][..if cli == Cli::Nomad { 3 } else { 2 }] {
                let ran = console.pipe(&job, &format!("job {verb} -namespace=shop -"));
                let said = (ran.stdout + &ran.stderr).replace('\n', " ");
                assert!(!ran.status.success() && said.contains(what), "{cli:?} {verb}: {said}");
            }
        }
        for (in_job, pool) in [("", "apps"), ("node_pool = \"batch-1\"", "batch-1")] {
            console.pipe(&docker_job(in_job, ""), "job run -detach -namespace=shop -").success();
            assert_eq!(agent.get("/v1/job/web?namespace=shop")["NodePool"], pool);
        }
    }
}

#[test]
fn they_survive_a_restart_and_a_round_trip_and_a_tenant_cannot_lift_them() {
    let mut agent = restricted(Cli::Tarpan);
    let before = agent.get("/v1/namespace/shop");
    agent.kill();
    agent.restart();
    let console = agent.console(Cli::Tarpan);
    console.pipe(&console.ok("namespace inspect shop"), "namespace apply -json -").success();

    agent.put("/v1/acl/policy/shop", &json!({"Name": "shop", "Rules": "namespace \"shop\" { policy = \"write\" }"}));
    let token = agent.put("/v1/acl/token", &json!({"Type": "client", "Policies": ["shop"]}))["SecretID"].clone();
    let as_tenant = format!("-address=http://{} -token={}", agent.address, token.as_str().unwrap());
    for verb in ["namespace apply", "namespace delete", "env destroy -yes"] {
        console.expect(&format!("{verb} {as_tenant} shop"), 1, &["Permission denied"]);
    }
    let after = agent.get("/v1/namespace/shop");
    for part in ["Capabilities", "NodePoolConfiguration"] {
        assert!(after[part].is_object() && after[part] == before[part], "{after}");
    }
}

#[test]
fn the_jobs_of_add_ons_keep_them_too() {
    let (agent, folder) = (restricted(Cli::Tarpan), Folder::new("webEnabled: true"));
    let apply = || agent.tarpan(&["addon", "apply", "-namespace=shop", folder.path()]);
    folder.file("modules/web/templates/web.nomad.hcl", &docker_job("", ""));
    apply().success();
    assert_eq!(agent.get("/v1/job/web?namespace=shop")["NodePool"], "apps");
    folder.file("modules/web/templates/web.nomad.hcl", &shell_job("web", "service", "true"));
    assert!(apply().exits(1).contains("the driver \"raw_exec\""));

    let task = json!({"Name": "main", "Driver": "raw_exec", "Config": {"command": "true"}});
    let job = json!({"kind": "Job", "ID": "own", "TaskGroups": [{"Name": "main", "Tasks": [task]}]});
    let write = format!("echo '{}' >$KUBERNETES_PATCH_PATH", json!({"operation": "Create", "object": job}));
    folder.file("modules/web/templates/web.nomad.hcl", &docker_job("", ""));
    folder.hook("modules/web/hooks/h", "onStartup: 1", &write);
    assert!(apply().exits(1).contains("the driver \"raw_exec\""));
}
