//! The pages about the whole cluster, and what holds for every page.

use serde_json::json;
use tarpan_client::segment;
use tarpan_testkit::{ChildGuard, wait_until};

use super::browser::{Browser, ENTER};
use crate::harness::{Agent, Cli, shell_job};

pub fn the_overview_follows_the_cluster(agent: &Agent, browser: &Browser) {
    browser.open(agent, "/ui/");
    browser.shows(&format!("{} 1 alloc", agent.name));
    agent.run_job(&shell_job("huge", "service", "true").replace("memory = 32", "memory = 999999"));
    browser.shows("huge blocked");
    agent.delete("/v1/job/huge?purge=true");
    browser.shows("Nothing needs attention");

    let more = ["simulate-nodes", "-count", "60", "-dc", "far"];
    let _nodes = ChildGuard::spawn(&mut agent.command(Cli::Tarpan, &more));
    browser.shows("far 60 nodes");
    let squares =
        "[...document.querySelectorAll('.heat path')].map(it => it.getAttribute('d')).join().match(/z/g).length";
    assert_eq!(browser.eval(squares), 61);
    browser.click("Nodes");
    browser.shows("1–50 of 61");
    browser.fill("input[type=search]", &agent.name);
    wait_until("one node is listed", || browser.eval("document.querySelectorAll('tbody tr').length") == 1);
}

pub fn hostile_names_stay_text(agent: &Agent, browser: &Browser) {
    const NAME: &str = "<img/src=x>'&amp;/a@b?c#d%2F";
    const MARKUP: &str = "<script>document.title=1</script><b id=made>";
    let task = json!({
        "Name": "t", "Driver": "raw_exec",
        "Config": { "command": "/bin/sh", "args": ["-c", "echo \"$0\"; exec sleep 600", MARKUP] },
        "Resources": { "CPU": 10, "MemoryMB": 32 },
    });
    let group = json!({ "Name": "<i>g", "Services": [{ "Name": "odd", "Tags": [MARKUP] }], "Tasks": [task] });
    agent.put("/v1/jobs", &json!({ "Job": { "ID": NAME, "TaskGroups": [group] } }));
    let alloc = agent.wait_for_alloc(&segment(NAME).to_string(), "running");

    let stays_text = |text: &str| {
        browser.shows(text);
        assert_eq!(browser.eval("document.querySelectorAll('body :is(img, script, #made, td i)').length"), 0);
    };
    browser.open(agent, "/ui/");
    stays_text(NAME);
    browser.click("Services");
    stays_text(MARKUP);
    browser.click("Jobs");
    browser.click_on("td a[href*='%3Cimg']");
    stays_text("<i>g t · raw_exec");
    assert_eq!(browser.eval("document.title"), format!("{NAME} · Tarpan"));
    browser.click(&alloc.id[..8]);
    stays_text(MARKUP);
    browser.click_on(".crumbs a:last-child");
    browser.confirm("Stop");
    browser.confirm("Purge");
    browser.shows("web default");
    browser.stops_showing(&format!("{NAME} default"));
    assert_eq!(agent.list("/v1/jobs").len(), 1);

    // The policy is in force: the browser itself refuses markup from a string.
    let refusal =
        browser.eval("(() => { try { document.body.innerHTML = 'x' } catch (error) { return error.name } })()");
    assert_eq!(refusal, "TypeError");
    browser.forget_errors();
}

pub fn the_keyboard_and_a_phone_will_do(agent: &Agent, browser: &Browser) {
    browser.set_width(375);
    browser.open(agent, "/ui/");
    browser.shows("Needs attention");
    browser.press("body", "/");
    browser.press("dialog input", "we");
    browser.shows("job web default");
    browser.press("dialog input", ENTER);
    browser.shows("Deployment of version");
    assert_eq!(browser.eval("document.activeElement.id"), "main");

    let background = || browser.eval("getComputedStyle(document.body).backgroundColor");
    let light = background();
    browser.press("button[aria-label='Dark theme']", ENTER);
    wait_until("the page is dark", || background() != light);

    let alloc = &agent.wait_for_alloc("web", "running").id;
    let fits = |page: &str| {
        wait_until(&format!("{page} fits"), || {
            browser.eval("document.documentElement.scrollWidth <= innerWidth") == true
        });
    };
    for (link, text) in
        [("Allocations", &alloc[..8]), ("Nodes", "ready"), ("Services", "front"), ("Overview", "Cluster")]
    {
        browser.click(link);
        browser.shows(text);
        fits(link);
    }
    for (path, text) in [
        ("jobs", "web"),
        ("jobs/web@default", "Deployment of version"),
        ("jobs/run", "Job file"),
        (&format!("allocations/{alloc}"), "Started"),
        (&format!("nodes/{}", agent.node_id()), &alloc[..8]),
        ("environments", "default"),
        ("environments/default", "scheduling"),
    ] {
        browser.open(agent, &format!("/ui/{path}"));
        browser.shows(text);
        fits(path);
    }
    browser.set_width(1280);
}

pub fn a_node_is_drained(agent: &Agent, browser: &Browser) {
    // As Nomad's command line links to it.
    browser.open(agent, &format!("/ui/clients/{}", agent.node_id()));
    browser.click("Drain");
    browser.click_on("option[value='-1']");
    browser.click("Drain");
    browser.shows("Mark eligible");
    assert_eq!(agent.get(&format!("/v1/node/{}", agent.node_id()))["LastDrain"]["Status"], "complete");
    browser.confirm("Mark eligible");
    browser.shows(&format!("{} ready", agent.name));
}

pub fn a_page_outlives_its_agent(agent: &mut Agent, browser: &Browser) {
    browser.click("Jobs");
    browser.shows("web default");
    agent.kill();
    browser.shows("Not up to date");
    assert!(browser.text().contains("web default"));
    agent.restart();
    agent.run_job(&shell_job("after", "batch", "true"));
    browser.shows("after default complete");
    assert!(!browser.text().contains("Not up to date"));
}
