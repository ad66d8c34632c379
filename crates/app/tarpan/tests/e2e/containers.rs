//! A public job file, unchanged, in Docker.

use std::io::{Read, Write};
use std::net::TcpStream;

use tarpan_testkit::docker::{StubImage, containers_under};
use tarpan_testkit::{WAIT_TIMEOUT, corpus_dir, needs, wait_for, wait_until};

use crate::harness::Agent;

fn ask_redis(address: &str, command: &str) -> Option<String> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).ok()?;
    stream.write_all(format!("{command}\r\nQUIT\r\n").as_bytes()).ok()?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).ok()?;
    answer.strip_suffix("\r\n+OK\r\n").map(String::from)
}

#[test]
fn redis_answers_at_the_catalogues_address_and_outlives_the_agent() {
    needs!(Docker, Corpus, Program("redis-server"));
    let _image = StubImage::redis("redis:7.0.7-alpine");
    let mut agent = Agent::setup().docker().start();
    let file = corpus_dir().join("hashicorp-education-learn-nomad-getting-started/jobs__pytechco-redis.nomad.hcl");
    agent.tarpan(&["job", "run", "-detach", file.to_str().unwrap()]).success();

    let address = agent.service_address("redis-svc");
    assert_eq!(wait_for("Redis answers", || ask_redis(&address, "PING")), "+PONG");
    assert_eq!(ask_redis(&address, "INCR visits").unwrap(), ":1");
    let alloc = agent.wait_for_alloc("pytechco-redis", "running");
    wait_until("its log shows", || agent.tarpan(&["alloc", "logs", &alloc.id]).success().contains("Ready to accept"));

    agent.kill();
    agent.restart();
    assert_eq!(agent.service_address("redis-svc"), address);
    assert_eq!(ask_redis(&address, "INCR visits").unwrap(), ":2");
    assert_eq!(containers_under(agent.scratch.path()).len(), 1);

    agent.tarpan(&["job", "stop", "-detach", "pytechco-redis"]).success();
    agent.wait_for_alloc("pytechco-redis", "complete");
    assert_eq!(ask_redis(&address, "PING"), None);
    wait_until("the container is gone", || containers_under(agent.scratch.path()).is_empty());
}
