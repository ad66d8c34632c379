//! The explanations of jobs that really are stuck.

use crate::harness::{Agent, SLEEPER, shell_task};

#[test]
fn each_stuck_job_is_told_its_own_cause() {
    let agent = Agent::start();
    let sleeper = shell_task("main", SLEEPER, "");
    let check = "network {\nport \"p\" {}\n}\nservice {\nname = \"s\"\nport = \"p\"\ncheck {\ntype = \"tcp\"\ninterval = \"1s\"\ntimeout = \"1s\"\n}\n}";
    let template = "template {\ndata = \"{{ with nomadVar \\\"nomad/jobs/template\\\" }}{{ .k }}{{ end }}\"\ndestination = \"local/x\"\n}";
    let crashes = format!("restart {{\nattempts = 1\ndelay = \"10ms\"\n}}\n{}", shell_task("main", "exit 3", ""));
    let cases = [
        (
            "constraint",
            "constraint {\nattribute = \"${meta.rack}\"\nvalue = \"r9\"\n}",
            sleeper.clone(),
            "`${meta.rack} = r9` excludes 1 of 1 node",
        ),
        ("resources", "", sleeper.replace("memory = 32", "memory = 99999"), "needs 99999 MB of memory"),
        ("no-nodes", "datacenters = [\"far\"]", sleeper.clone(), "far"),
        ("dependency", "depends_on {\njob = \"db\"\n}", sleeper.clone(), "\"db\", which does not exist"),
        ("check", "", format!("{check}\n{sleeper}"), "refused"),
        ("template", "", shell_task("main", SLEEPER, template), "nomad/jobs/template"),
        ("crash-loop", "", crashes.clone(), "exited with code 3"),
        ("reschedule-delay", "update {\nmax_parallel = 0\n}", crashes, "will be replaced in"),
        ("driver-failure", "", sleeper.replace("/bin/sh", "/no/such/program"), "/no/such/program"),
    ];
    for (code, in_job, in_group, _) in &cases {
        agent.run_job(&format!("job \"{code}\" {{\n{in_job}\ngroup \"main\" {{\n{in_group}\n}}\n}}"));
    }
    for (code, _, _, words) in cases {
        agent.wait_for_json(&format!("/v1/job/{code}/why"), words, |why| {
            let findings = why["Findings"].as_array().unwrap();
            findings
                .iter()
                .any(|finding| finding["Code"] == code && finding["Message"].as_str().unwrap().contains(words))
        });
    }

    agent.run_job(&format!(
        "job \"db\" {{\nupdate {{\nmin_healthy_time = \"10ms\"\n}}\ngroup \"main\" {{\n{sleeper}\n}}\n}}"
    ));
    let why = agent.wait_for_json("/v1/job/db/why", "nothing to wait for", |why| why["Settled"] == true);
    assert_eq!(why["Summary"], "Job \"db\" has 1 of 1 allocation running.");
}
