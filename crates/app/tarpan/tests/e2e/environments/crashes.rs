//! Environments that come and go while their server is killed again and again.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use serde_json::json;
use tarpan_testkit::{process, wait_until};

use super::web;
use crate::harness::Agent;

const ENVIRONMENTS: usize = 200;
/// Each is destroyed when so many more have been filled.
const OVERLAP: usize = 10;
const KILLS: usize = 8;

#[test]
fn two_hundred_environments_and_random_kills_leave_nothing() {
    let mut agent = Agent::start();
    let mut job = agent.put("/v1/jobs/parse", &json!({"JobHCL": web("default", 1)}));
    job["TaskGroups"][0]["Services"] = json!([{"Name": "web"}]);
    let mut steps = Vec::new();
    for number in 0..ENVIRONMENTS + OVERLAP {
        if number < ENVIRONMENTS {
            steps.push(("PUT", format!("/v1/environment/e{number}"), String::new()));
            steps.push(("PUT", format!("/v1/var/a?namespace=e{number}"), json!({"Items": {"k": "v"}}).to_string()));
            steps.push(("PUT", format!("/v1/jobs?namespace=e{number}"), json!({"Job": job}).to_string()));
        }
        steps.extend(
            number.checked_sub(OVERLAP).map(|old| ("DELETE", format!("/v1/environment/e{old}"), String::new())),
        );
    }
    let tasks = |agent: &Agent| process::under(&agent.data_dir().join("alloc"));
    let mut rng = fastrand::Rng::with_seed(5);
    let mut kills = rng.choose_multiple(0..steps.len(), KILLS - 1);
    kills.push(steps.len() - 1);

    for (number, (method, path, body)) in steps.iter().enumerate() {
        let is_cut = kills.contains(&number);
        if is_cut {
            let mut stream = TcpStream::connect(&agent.address).unwrap();
            write!(stream, "{method} {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
            // Not a wait: it moves the kill around within the request.
            std::thread::sleep(Duration::from_micros(rng.u64(..5000)));
            agent.kill();
            agent.restart();
        }
        let answer = agent.request(method, path, body);
        assert!(
            answer.status == 200 || (is_cut && *method == "DELETE" && answer.status == 404),
            "{method} {path}: {answer:?}"
        );
        if number % 100 == 99 && number < steps.len() - OVERLAP {
            wait_until("tasks run", || !tasks(&agent).is_empty());
        }
    }

    let left =
        agent.wait_for_json("/v1/environments", "only default is left", |all| all.as_array().unwrap().len() == 1);
    assert_eq!(left[0]["Name"], "default");
    wait_until("no task is left", || tasks(&agent).is_empty());
    // Lists show only environments that exist, so a record that had outlived its own would show now.
    for number in 0..ENVIRONMENTS {
        agent.put(&format!("/v1/environment/e{number}"), &json!({}));
    }
    for list in ["jobs", "allocations", "evaluations", "deployments", "vars", "services"] {
        assert_eq!(agent.get(&format!("/v1/{list}?namespace=*")), json!([]), "{list}");
    }
    // A crew waits for its predecessor of the same name, so none of these would run if an old one were left.
    agent.wait_for_json("/v1/environments", "a fresh crew each", |all| {
        all.as_array().unwrap().iter().map(|one| one["Workers"].as_array().unwrap()).all(|workers| {
            !workers.is_empty() && workers.iter().all(|worker| worker["State"] == "running" && worker["Restarts"] == 0)
        })
    });
}
