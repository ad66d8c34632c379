//! What the API keeps out.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;
use tarpan_testkit::WAIT_TIMEOUT;

use super::{OpenRequest, job, refused, server};

#[test]
fn a_web_page_cannot_register_a_job() {
    let agent = server();
    let post = |host: &str, more: &str| {
        let body = job("a").to_string();
        let head = format!("POST /v1/jobs HTTP/1.1\r\nHost: {host}\r\nContent-Type: text/plain\r\n{more}");
        OpenRequest::send(&agent, &format!("{head}Content-Length: {}\r\n\r\n{body}", body.len())).status()
    };
    assert_eq!(post(&agent.address, "Origin: https://page.test\r\n"), 403);
    assert_eq!(post(&agent.address, "Sec-Fetch-Site: cross-site\r\n"), 403);
    assert_eq!(post("page.test", "Origin: http://page.test\r\n"), 403);
    assert!(agent.list("/v1/jobs").is_empty());
    assert_eq!(post(&agent.address, &format!("Origin: http://{}\r\n", agent.address)), 200);
}

/// A page whose name points at this machine may choose any method.
#[test]
fn a_web_page_cannot_reach_the_api_through_the_links_port() {
    let agent = server();
    for first in '!'..='~' {
        let mut stream = TcpStream::connect(&agent.rpc_address).unwrap();
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        let request = format!("{first}PUT /v1/environment/page HTTP/1.0\r\nHost: page.test\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        // The agent hangs up on what it has not read, which may be a reset.
        drop(stream.read_to_end(&mut Vec::new()));
    }
    assert_eq!(agent.request("GET", "/v1/environment/page", "").status, 404);
}

#[test]
fn what_is_past_a_limit_is_refused_and_the_agent_goes_on() {
    let agent = server();
    assert_eq!(OpenRequest::send(&agent, "PUT /v1/jobs HTTP/1.1\r\nContent-Length: 999999999\r\n\r\n").status(), 413);
    refused(&agent, "PUT", "/v1/jobs", &"[".repeat(100_000), 400, "recursion limit");
    refused(&agent, "GET", &format!("/v1/jobs?filter={}", "(".repeat(5000)), "", 400, "nests deeper");
    refused(&agent, "PUT", "/v1/var/big", &json!({"Items": {"k": "v".repeat(70_000)}}).to_string(), 400, "65536");

    let mut long = job("long");
    long["Submission"] = json!({"Source": "#".repeat(2 << 20), "Format": "hcl2"});
    assert!(agent.put("/v1/jobs", &long)["Warnings"].as_str().unwrap().contains("job_max_source_size"));
    refused(&agent, "GET", "/v1/job/long/submission", "", 404, "job source not found");
}

#[test]
fn a_parsed_job_cannot_read_the_servers_files() {
    let agent = server();
    agent.scratch.write("private.txt", "private words");
    let source = format!("job \"a\" {{\nmeta {{\nk = file({:?})\n}}\n}}", agent.scratch.join("private.txt"));
    let response = agent.request("PUT", "/v1/jobs/parse", &json!({"JobHCL": source}).to_string());
    assert!(response.status == 400 && !response.body.contains("private words"), "{response:?}");
}
