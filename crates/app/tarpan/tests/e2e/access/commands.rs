//! `acl` and `namespace`, which both command lines have.

use serde_json::Value;
use tarpan_testkit::{needs, run};

use super::{Guarded, ROOT, text};
use crate::harness::{Agent, Cli, Setup, expect};

/// The cluster has not been bootstrapped.
pub(super) fn manage(cluster: &Guarded, cli: Cli) {
    let says = |line: &str, code, texts: &[&str]| expect(cluster.cli(cli, line), code, texts);
    let json = |line: &str| serde_json::from_str::<Value>(&cluster.cli(cli, line).success()).unwrap();
    cluster.agent.scratch.write("secret", format!("{ROOT}\n"));
    cluster.agent.scratch.write("dev.hcl", "\u{feff}namespace \"dev\" {\r\n  policy = \"write\"\r\n}\r\n");
    says("acl bootstrap secret", 0, &[&format!("Secret ID = {ROOT}"), "Type = management"]);
    says("acl bootstrap", 1, &["already done"]);
    says("namespace apply -description=Playground dev", 0, &["dev"]);
    says("acl policy apply -description=Developers dev dev.hcl", 0, &["Successfully wrote"]);
    says("acl policy list", 0, &["dev Developers"]);
    says("acl policy info dev", 0, &["policy = \"write\""]);

    let role = text(&json("acl role create -json -name=team -policy=dev")["ID"]);
    says(&format!("acl role update -description=Ours {role}"), 0, &["Description = Ours", "Policies = dev"]);
    says("acl role info -by-name team", 0, &[&role]);
    says("acl role list", 0, &["team Ours dev"]);

    let token = json("acl token create -json -name=ci -role-name=team -ttl=1h");
    let (accessor, secret) = (text(&token["AccessorID"]), text(&token["SecretID"]));
    assert!(token["ExpirationTime"].is_string(), "{token}");
    says(&format!("acl token update -name=deploy {accessor}"), 0, &["Name = deploy", "team"]);
    says(&format!("acl token info {accessor}"), 0, &[&secret]);
    says("acl token list", 0, &[&format!("deploy client false {accessor} false")]);
    says(&format!("acl token self -token={secret}"), 0, &[&accessor]);
    expect(run(cluster.command(cli, "acl token self").env_remove("NOMAD_TOKEN")), 1, &["o token"]);
    says(&format!("acl policy self -token={secret}"), 0, &["dev"]);
    assert_eq!(json(&format!("namespace list -json -token={secret}")).as_array().unwrap().len(), 1);
    says(&format!("namespace status -token={secret} dev"), 0, &["Playground"]);
    says(&format!("namespace delete -token={secret} dev"), 1, &["Permission denied"]);
    says("node intro create -ttl=1m", 0, &["eyJ"]);

    says(&format!("acl token delete {accessor}"), 0, &["deleted"]);
    says(&format!("namespace list -token={secret}"), 1, &["ACL token not found"]);
    says(&format!("acl role delete {role}"), 0, &["deleted"]);
    says("acl policy delete dev", 0, &["deleted"]);
    says("acl policy list", 0, &["No policies found"]);
    says("namespace delete dev", 0, &["deleted"]);
}

#[test]
fn tarpan_manages_access() {
    manage(&Guarded::spawn(Agent::setup().server_only()), Cli::Tarpan);
}

#[test]
fn nomad_manages_access() {
    needs!(Program("nomad"));
    manage(&Guarded::spawn(Agent::setup().server_only()), Cli::Nomad);
}

/// No machine has this address, so the agent ends after its warnings and is never open.
#[test]
fn an_agent_warns_if_it_was_opened() {
    let warns = |setup: Setup| {
        let agent = setup.server_only().args(&["-bind=192.0.2.1"]).prepare();
        let printed = run(&mut agent.start_command()).failure();
        assert!(printed.contains("cannot listen"), "{printed}");
        printed.contains("THIS AGENT IS OPEN")
    };
    let setups = [Agent::setup(), Agent::setup().args(&["-acl-enabled"]), Agent::setup().closed()];
    assert_eq!(setups.map(warns), [true, false, false]);
    assert!(Agent::setup().server_only().start().process().output().contains("THIS AGENT IS OPEN"));
}
