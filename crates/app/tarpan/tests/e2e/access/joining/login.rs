//! `login`: what it stores, and where that goes.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use tarpan_testkit::Scratch;

use super::{as_person, server, words};
use crate::harness::{Cli, expect};

#[test]
fn one_line_sets_up_a_command_line_whose_token_goes_to_no_other_address() {
    let (server, other, home) = (server(""), server(""), Scratch::new());
    let person = |line: &str| as_person(home.path(), &line.split(' ').collect::<Vec<_>>());
    let console = server.console(Cli::Tarpan);
    let line = words(&console.ok(&format!("login-command -name ada -type management -server {}", server.address)));
    let (token, file) = (line.last().unwrap(), home.join(".config/tarpan/login.json"));
    let line = line.join(" ");
    expect(person(&line.replace(&server.address, &other.address)), 1, &["invalid peer certificate"]);
    expect(person(&line.replace(token, "5ec2e700-0000-4000-8000-000000000000")), 1, &["ACL token not found"]);
    assert!(!file.exists());

    person(&line).success();
    assert_eq!(std::fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    expect(person("acl token self"), 0, &["Name = ada"]);
    expect(person(&format!("acl token self -address https://{}/", server.address)), 0, &["Name = ada"]);
    expect(person("acl token self -token 5ec2e700-0000-4000-8000-000000000000"), 1, &["ACL token not found"]);

    let elsewhere = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = elsewhere.local_addr().unwrap();
    let heard = std::thread::spawn(move || {
        let mut stream = elsewhere.accept().unwrap().0;
        let head: Vec<_> =
            BufReader::new(&stream).lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n[]").unwrap();
        head.join("\n")
    });
    person(&format!("operator api -address http://{address} /v1/jobs")).success();
    let heard = heard.join().unwrap();
    assert!(heard.starts_with("GET /v1/jobs") && !heard.contains(token), "{heard}");

    // A login outlasts a rotation, and by itself fetches the new CA.
    console.ok("operator ca rotate");
    person("login").success();
    console.ok("operator ca retire");
    person("job status").success();

    std::fs::write(&file, "{").unwrap();
    expect(person("job status"), 1, &["login.json", "tarpan logout"]);
    person(&line.replace("-fingerprint", "-tls-skip-verify -fingerprint")).failure();
    expect(person("logout"), 0, &["Logged out"]);
    assert!(!file.exists());
}
