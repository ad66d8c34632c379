//! The answers of the routes of tokens, policies and roles, to the requests that Go's client and Terraform send.

use serde_json::{Value, json};
use tarpan_testkit::{needs, nomad, run};

use super::super::{ROOT, text};
use super::{Side, on_both};

/// These differ between any two clusters, so only their being filled is compared.
const UNIQUE: &str = "AccessorID SecretID OneTimeSecretID ID Hash CreateTime ExpirationTime ExpiresAt Index CreateIndex \
    ModifyIndex";

/// Notes each value that Nomad fills and Tarpan does not have. Go's clients read `null` and `[]` alike.
fn compare(at: &str, nomad: &Value, tarpan: &Value, faults: &mut Vec<String>) {
    let is_filled = |value: &Value| ![json!(null), json!(""), json!(0)].contains(value);
    let is_same = match (nomad, tarpan) {
        (Value::Object(fields), Value::Object(own)) => {
            for (name, value) in fields {
                let at = format!("{at}.{name}");
                match own.get(name) {
                    Some(own)
                        if UNIQUE.split_whitespace().any(|it| it == name) && is_filled(value) && is_filled(own) => {}
                    Some(own) => compare(&at, value, own, faults),
                    None if value.is_null() => {}
                    None => faults.push(format!("{at} is missing")),
                }
            }
            true
        }
        (Value::Array(items), Value::Array(own)) => {
            items.iter().zip(own).for_each(|(item, own)| compare(at, item, own, faults));
            items.len() == own.len()
        }
        (Value::Null, Value::Array(own)) => own.is_empty(),
        _ => nomad == tarpan,
    };
    if !is_same {
        faults.push(format!("{at} is {tarpan}, and in Nomad {nomad}"));
    }
}

/// Each answer, with a name for it.
fn answers(side: &Side<'_>) -> Vec<(String, Value)> {
    let mut answers = Vec::new();
    let mut ask = |token: &str, method: &str, path: &str, body: Value| {
        let (status, answer) = side.ask(token, method, &format!("/acl/{path}"), &body.to_string());
        let answer = serde_json::from_str::<Value>(&answer).unwrap_or_default();
        answers.push((format!("{}: {method} {path}", answers.len()), json!({"Status": status, "Body": answer})));
        answer
    };
    let indexed = |mut body: Value| {
        (body["CreateIndex"], body["ModifyIndex"]) = (0.into(), 0.into());
        body
    };
    let none = || Value::Null;
    ask("", "GET", "token/self", none());
    ask(ROOT, "GET", "token/self", none());

    let attached = json!({"Namespace": "default", "JobID": "web", "Group": "g", "Task": ""});
    for (name, rules, job) in [("anonymous", "", none()), ("nodes", "node { policy = \"read\" }", attached)] {
        let policy = indexed(json!({"Name": name, "Description": "", "Rules": rules, "JobACL": job}));
        ask(ROOT, "PUT", &format!("policy/{name}"), policy);
        ask(ROOT, "GET", &format!("policy/{name}"), none());
    }
    let role = |id: &str, description: &str| {
        indexed(json!({"ID": id, "Name": "team", "Description": description, "Policies": [{"Name": "nodes"}]}))
    };
    let first = ask(ROOT, "PUT", "role", role("", ""));
    let id = text(&first["ID"]);
    let second = ask(ROOT, "PUT", &format!("role/{id}"), role(&id, "ours"));
    assert_ne!(first["Hash"], second["Hash"]);
    assert_eq!(ask(ROOT, "GET", &format!("role/{id}"), none())["Hash"], second["Hash"]);

    let token = |changes: Value| {
        let mut token = indexed(json!({
            "AccessorID": "", "SecretID": "", "Name": "", "Type": "client", "Policies": ["nodes"], "Roles": [],
            "Global": false, "CreateTime": "0001-01-01T00:00:00Z", "ExpirationTime": null, "ExpirationTTL": "",
        }));
        token.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        token
    };
    ask(ROOT, "PUT", "token", token(json!({"Type": "management", "Policies": [], "ExpirationTTL": "1h0m0s"})));
    let first = ask(ROOT, "PUT", "token", token(json!({"Global": true, "ExpirationTTL": "0s"})));
    ask(ROOT, "GET", "tokens", none());
    let (accessor, secret) = (&first["AccessorID"], text(&first["SecretID"]));
    let path = format!("token/{}", text(accessor));
    let changes = json!({"AccessorID": accessor, "Global": true, "Name": "ci", "Roles": [{"ID": id, "Name": ""}]});
    assert_ne!(ask(ROOT, "PUT", &path, token(changes))["Hash"], first["Hash"]);
    ask(ROOT, "PUT", &path, token(json!({"AccessorID": accessor, "Global": false})));
    for caller in [ROOT, &secret] {
        for path in [&path, "policies", "policy/self", "policy/anonymous", "policy/none", "roles", "role/name/team"] {
            ask(caller, "GET", path, none());
        }
    }

    let once = ask(&secret, "PUT", "token/onetime", none())["OneTimeToken"]["OneTimeSecretID"].take();
    let link =
        run(nomad::cli(side.address).env("NOMAD_TOKEN", ROOT).args(["ui", "-authenticate", "-show-url"])).success();
    for (once, secret) in [(once, &*secret), (link.trim().split_once("ott=").unwrap().1.into(), ROOT)] {
        let mut exchange = || ask("", "PUT", "token/onetime/exchange", json!({"OneTimeSecretID": once}));
        assert_eq!([exchange(), exchange()].map(|it| it["Token"]["SecretID"].clone()), [secret.into(), none()]);
    }

    for path in [&path, &format!("role/{id}"), "policy/nodes"] {
        ask(ROOT, "DELETE", path, none());
        ask(ROOT, "GET", path, none());
    }
    answers
}

#[test]
fn tokens_policies_and_roles_have_nomads_fields_and_values() {
    needs!(Program("nomad"));
    let [of_nomad, of_tarpan] = on_both(answers);
    let mut faults = Vec::new();
    for ((name, nomad), (_, tarpan)) in of_nomad.iter().zip(&of_tarpan) {
        compare(name, nomad, tarpan, &mut faults);
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
