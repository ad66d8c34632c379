//! The placement run, with the state in one etcd member on the same machine.

use std::convert::identity;
use std::process::Command;

use anyhow::{Context, Result};
use tarpan_testkit::{ChildGuard, Scratch, find_program, free_port};

use super::{Sizes, place};
use crate::agent::{Agent, Subject};
use crate::fleet::{Cluster, Fleet};
use crate::report::Figure;

pub fn run(subject: &Subject, _: &Sizes) -> Result<Vec<Figure>> {
    let (scratch, url) = (Scratch::new(), || format!("http://127.0.0.1:{}", free_port()));
    let (clients, peers) = (url(), url());
    let mut etcd = Command::new(find_program("etcd").context("there is no `etcd`")?);
    etcd.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients, "--listen-peer-urls", &peers]);
    etcd.args(["--initial-advertise-peer-urls", &peers, "--initial-cluster", &format!("default={peers}")]);
    let _etcd = ChildGuard::spawn(etcd.current_dir(scratch.path()));

    let server = Agent::server(subject, &format!("server {{\n  etcd {{ endpoints = [{clients:?}] }}\n}}\n"))?;
    let cluster = Cluster { fleet: Fleet::join(subject, &server, 1000)?, server };
    Ok(vec![Figure::rate(
        "Placements on 1,000 nodes, on etcd",
        place::ALLOCS,
        place::time_to_fill(&cluster, identity)?,
    )])
}
