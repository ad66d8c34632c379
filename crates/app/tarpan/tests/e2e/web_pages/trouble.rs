//! The pages of add-ons and of registry sync, while neither goes well.

use super::browser::Browser;
use crate::harness::Agent;

pub fn a_failing_hook_shows_in_its_module_and_queue(agent: &Agent, browser: &Browser) {
    browser.open(agent, "/ui/addons");
    browser.shows("web failing");
    browser.shows("no luck");
    browser.shows("next try");
    browser.shows("web · hooks/h");
}

pub fn a_service_shows_the_registry_that_lacks_it(agent: &Agent, browser: &Browser) {
    browser.open(agent, "/ui/services");
    browser.shows("outside: behind");
    browser.shows("outside consul behind 1 service");
    browser.shows("Connection refused");
    browser.click("front");
    browser.shows("outside behind 1");
}
