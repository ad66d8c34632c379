//! Commands whose exit codes scripts depend on.

use super::batch::{NO_RETRY, NOWHERE, job};
use super::session::Session;
use crate::harness::shell_task;

fn service(name: &str, script: &str) -> String {
    let update = "update {\nmin_healthy_time = \"500ms\"\nhealthy_deadline = \"30s\"\nprogress_deadline = \"0s\"\n}";
    format!("job \"{name}\" {{\n{update}\ngroup \"main\" {{\n{NO_RETRY}\n{}\n}}\n}}\n", shell_task("main", script, ""))
}

pub fn all(session: &mut Session) {
    session.scratch.write("good.hcl", service("good", "exec sleep 600"));
    session.scratch.write("never.hcl", service("never", "true").replace("/bin/sh", "/nonexistent"));
    session.scratch.write("failing.hcl", job("failing", "", NO_RETRY, "exit 3"));
    session.scratch.write("nowhere.hcl", job("nowhere", NOWHERE, "", "true"));
    session.scratch.write("broken.hcl", "job \"broken\" {");
    for file in ["good", "never", "failing", "nowhere", "broken"] {
        // The second time, the job is unchanged.
        for verb in ["validate", "plan", "run", "plan", "run"] {
            session.command(&format!("job {verb} {file}.hcl"));
        }
    }
    let alloc = session.wait_for_allocs("good", "running", 1).remove(0);
    for line in [
        "job status good",
        "job status none",
        "job run -check-index 1 good.hcl",
        "job revert -detach good 7",
        "job promote good",
        "job dispatch good",
        "job periodic force good",
        "job scale -detach good main -1",
        "deployment status 00000000",
        "eval status 00000000",
        "node status",
        "node status 00000000",
        "service info none",
        "var get none",
        "var put a b=c",
        "var put a b=d",
        "var purge none",
        "namespace status none",
        "namespace delete default",
        "node pool info none",
        "status none",
        &format!("alloc exec -i=false {alloc} /bin/false"),
        &format!("alloc fs {alloc} none"),
        &format!("alloc logs {alloc} none"),
        &format!("alloc restart {alloc} none"),
        "job stop -detach none",
        "job stop -detach good",
    ] {
        session.command(line);
    }
}
