//! The web pages, in a real browser.

mod browser;
mod cluster;
mod jobs;
mod overview_routes;
mod tenants;
mod trouble;

use tarpan_testkit::needs;

use crate::access::Guarded;
use crate::harness::Agent;
use crate::operations::agent_in_trouble;
use browser::Browser;

/// One test, since a browser is slow to start. Later cases use the jobs of earlier ones.
#[test]
fn an_operator_works_in_the_browser() {
    needs!(Program("chromium"), Program("chromedriver"));
    let (mut agent, browser) = (Agent::start(), Browser::start());
    for case in [
        jobs::a_file_is_planned_and_then_run,
        jobs::a_deployment_is_promoted_failed_and_reverted,
        jobs::an_allocation_shows_its_logs_and_use,
        cluster::the_overview_follows_the_cluster,
        cluster::hostile_names_stay_text,
        cluster::the_keyboard_and_a_phone_will_do,
        jobs::a_job_is_scaled_stopped_and_started,
        cluster::a_node_is_drained,
    ] {
        case(&agent, &browser);
        browser.assert_no_errors();
    }
    cluster::a_page_outlives_its_agent(&mut agent, &browser);

    let cluster = Guarded::server();
    for case in [tenants::a_token_shows_and_does_what_it_may, tenants::an_environment_shows_its_quota_and_workers] {
        case(&cluster, &browser);
        browser.assert_no_errors();
    }

    tenants::a_link_signs_the_owner_in(&browser);

    let agent = agent_in_trouble();
    for case in
        [trouble::a_failing_hook_shows_in_its_module_and_queue, trouble::a_service_shows_the_registry_that_lacks_it]
    {
        case(&agent, &browser);
        browser.assert_no_errors();
    }
}

#[test]
fn the_pages_are_served_unless_turned_off() {
    let agent = Agent::setup().server_only().start();
    let root = agent.request("GET", "/", "");
    assert_eq!((root.status, root.header("Location")), (307, Some("/ui/")));
    let page = agent.request("GET", "/ui/jobs/web@default", "");
    assert!(page.body.contains("<title>Tarpan</title>"));
    assert!(page.header("Content-Security-Policy").unwrap().starts_with("default-src 'none'"));

    let client = Agent::setup().client_of(&agent).config("ui { enabled = false }").start();
    assert_eq!([client.request("GET", "/", "").status, client.request("GET", "/ui/", "").status], [404, 404]);
}
