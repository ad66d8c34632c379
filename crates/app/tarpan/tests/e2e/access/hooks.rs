//! The token that an add-on's hook is given.

use serde_json::json;

use super::{Guarded, everything_in};
use crate::addons::Folder;
use crate::harness::{Agent, Cli};

#[test]
fn only_management_uploads_and_a_hooks_token_opens_only_its_own_environment() {
    let cluster = Guarded::start(Agent::setup().server_only().config("server { addons { enabled = true } }"));
    cluster.put("/v1/environment/team", &json!({}));
    let folder = Folder::new("webEnabled: true");
    let body = "tarpan var put own a=b
        tarpan var put -namespace default other a=b 2>&1 | grep 'Permission denied'
        tarpan addon config 2>&1 | grep 'Permission denied'";
    folder.hook("modules/web/hooks/h", "onStartup: 1", body);
    let apply =
        |token: &str| cluster.cli(Cli::Tarpan, &format!("addon apply -namespace=team {token}{}", folder.path()));
    let member = cluster.token("member", &everything_in("team"));
    assert!(apply(&format!("-token={member} ")).failure().contains("Permission denied"));
    apply("").success();
    assert_eq!(cluster.get(super::ROOT, "/v1/var/own?namespace=team")["Items"], json!({"a": "b"}));
}
