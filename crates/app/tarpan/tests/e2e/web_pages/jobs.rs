//! The life of the job `web`, steered from its pages.

use tarpan_testkit::wait_until;

use super::browser::Browser;
use crate::harness::{Agent, shell_task};

fn web(greeting: &str) -> String {
    let script = format!(
        "echo {greeting}; echo oops >&2; until [ -e local/go ]; do sleep 0.1; done; echo later; exec sleep 600"
    );
    format!(
        r#"job "web" {{
group "main" {{
update {{
canary = 1
min_healthy_time = "1ms"
}}
network {{
port "http" {{}}
}}
service {{
name = "front"
port = "http"
}}
{}
}}
}}"#,
        shell_task("main", &script, "")
    )
}

pub fn a_file_is_planned_and_then_run(agent: &Agent, browser: &Browser) {
    browser.open(agent, "/");
    browser.shows("Nothing needs attention");
    browser.click("Run a job");
    browser.fill("textarea.editor", "job \"web\" { grup {} }");
    browser.click("Plan");
    browser.shows("Failed to parse job");

    browser.eval(&format!(
        "(it => (it.value = {}, it.dispatchEvent(new Event('input'))))(document.querySelector('textarea.editor'))",
        serde_json::Value::from(web("first"))
    ));
    browser.click("Plan");
    browser.shows("main 1 to create");
    assert!(agent.list("/v1/jobs").is_empty());
    browser.click("Run");
    browser.shows("Deployment completed successfully");
    assert_eq!(browser.eval("location.pathname"), "/ui/jobs/web@default");
    assert_eq!(agent.get("/v1/job/web/submission")["Source"], web("first"));
}

pub fn a_deployment_is_promoted_failed_and_reverted(agent: &Agent, browser: &Browser) {
    // A plan that another change has overtaken is not run.
    browser.click("Edit");
    browser.click("Plan");
    browser.shows("The definition is the same");
    agent.run_job(&web("second"));
    browser.click("Run");
    wait_until("the refusal shows", || !browser.eval("document.querySelector('[role=alert] .bad')").is_null());
    assert_eq!(agent.get("/v1/job/web")["Version"], 1);

    browser.open(agent, "/ui/jobs/web@default");
    browser.shows("wait to be promoted");
    browser.confirm("Promote");
    browser.shows("Deployment completed successfully");

    agent.run_job(&web("third"));
    browser.shows("Deployment of version 2");
    browser.confirm("Fail");
    browser.shows("an operator marked it as failed");
    browser.confirm("Revert to version 1");
    browser.shows("Deployment of version 3");
    assert!(agent.get("/v1/job/web").to_string().contains("echo second"));
    browser.shows("Deployment completed successfully");

    browser.click("Versions");
    browser.shows("exec sleep 600 → echo third");
    browser.click("History");
    browser.shows("job-register");
    browser.click("Definition");
    browser.shows("job \"web\" {");
}

pub fn an_allocation_shows_its_logs_and_use(agent: &Agent, browser: &Browser) {
    let alloc = agent.wait_for_alloc("web", "running");
    browser.open(agent, "/ui/services");
    browser.shows("front default healthy 1/1");
    browser.click("front");
    browser.click(&alloc.id[..8]);
    browser.shows("Started");
    browser.shows("second");
    assert!(!browser.text().contains("later"));
    std::fs::write(agent.alloc_dir(&alloc).join("main/local/go"), "").unwrap();
    browser.shows("second later");
    browser.click_on("option[value=stderr]");
    browser.shows("oops");
    browser.shows("MiB of 32 MiB reserved");
    assert_eq!(browser.eval("document.querySelectorAll('.plot .curve[d^=M]').length"), 2);
}

pub fn a_job_is_scaled_stopped_and_started(agent: &Agent, browser: &Browser) {
    browser.open(agent, "/ui/jobs/web@default");
    browser.click("Scale");
    browser.fill("dialog input", "999999");
    browser.click("Scale");
    browser.shows("job_max_count is 50000");
    browser.fill("dialog input", "2");
    browser.click("Scale");
    browser.shows("has 2 of 2 allocations running");

    browser.click("Stop");
    browser.click("Cancel");
    assert_eq!(agent.get("/v1/job/web")["Stop"], false);
    browser.confirm("Stop");
    browser.shows("is stopped");
    agent.wait_for_allocs("web", "running", 0);
    browser.confirm("Start");
    agent.wait_for_allocs("web", "running", 2);
}
