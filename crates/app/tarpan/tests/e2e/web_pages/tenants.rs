//! Signing in to a cluster with access control, and the pages of environments.

use serde_json::json;
use tarpan_testkit::wait_until;

use super::browser::{Browser, ENTER};
use crate::access::{Guarded, ROOT};
use crate::harness::{Agent, shell_job};

fn sign_in(browser: &Browser, secret: &str) {
    browser.fill("input[name=token]", &format!("{secret}{ENTER}"));
}

pub fn a_token_shows_and_does_what_it_may(cluster: &Guarded, browser: &Browser) {
    cluster.put("/v1/environment/shop", &json!({ "Quota": { "MemoryMB": 1024 } }));
    for (namespace, name) in [("shop", "till"), ("default", "payroll")] {
        let job = cluster.put("/v1/jobs/parse", &json!({ "JobHCL": shell_job(name, "service", "true") }));
        cluster.put(&format!("/v1/jobs?namespace={namespace}"), &json!({ "Job": job }));
    }
    let token = cluster.token("clerk", "namespace \"shop\" { policy = \"read\" }");

    browser.open(&cluster.agent, "/ui/jobs");
    browser.shows("Paste the secret");
    sign_in(browser, "00000000-0000-4000-8000-000000000000");
    browser.shows("ACL token not found");
    sign_in(browser, &token);
    browser.shows("till shop");
    browser.shows("Sign out clerk");
    assert!(!browser.text().contains("payroll"));
    assert_eq!(browser.eval("[location.pathname + location.search, localStorage.length]"), json!(["/ui/jobs", 0]));

    browser.click("till");
    browser.click("Stop");
    browser.click("Stop");
    browser.shows("Permission denied");
    browser.click("Cancel");
    browser.click("Overview");
    browser.shows("till shop blocked");
    browser.click("Nodes");
    browser.shows("Your token does not open this page");

    // What is on the screen goes with the token.
    browser.click("Jobs");
    browser.shows("till shop");
    cluster.revoke(&token);
    browser.stops_showing("till shop");
    browser.click_on("button[aria-label='Sign out']");
    wait_until("the secret is gone", || browser.eval("sessionStorage.length") == 0);
    sign_in(browser, ROOT);
    browser.shows("payroll default");
}

pub fn an_environment_shows_its_quota_and_workers(cluster: &Guarded, browser: &Browser) {
    browser.click("Environments");
    browser.click("shop");
    browser.shows("0 MiB of 1 GiB");
    browser.shows("deployments running 0");
    browser.confirm("Suspend");
    browser.shows("shop suspended");
    assert!(cluster.get(ROOT, "/v1/environment/shop")["Suspended"] == true);
    browser.confirm("Resume");
    browser.shows("shop alive");
}

pub fn a_link_signs_the_owner_in(browser: &Browser) {
    let agent = Agent::setup().closed().server_only().start();
    agent.run_job(&shell_job("payroll", "service", "true"));
    let link = agent.tarpan(&["ui", "-show-url"]).success();
    let path = link.trim().strip_prefix(&format!("http://{}", agent.address)).unwrap();
    browser.open(&agent, path);
    browser.shows("Sign out tarpan ui");
    browser.shows("payroll");
    assert_eq!(browser.eval("location.hash"), "");
    browser.assert_no_errors();

    browser.open(&agent, &path.replace("/ui/#", "/ui/jobs?"));
    browser.shows("the link has been used");
    browser.forget_errors();

    // A dev agent knows its user's browser.
    let agent = Agent::setup().closed().args(&["-dev"]).start();
    browser.open(&agent, "/ui/nodes");
    browser.shows(&agent.name);
    browser.forget_errors();
}
