//! Ansible's Nomad modules against an agent.

use std::process::Command;

use tarpan_testkit::{ChildGuard, WAIT_TIMEOUT, needs, program, wait_for_within};

use crate::access::Guarded;
use crate::harness::Agent;

#[test]
fn ansibles_modules_manage_tokens_and_jobs() {
    needs!(Program("ansible-playbook"));
    let cluster = Guarded::spawn(Agent::setup().server_only());
    let (scratch, port) = (&cluster.agent.scratch, cluster.agent.address.rsplit(':').next().unwrap());
    let mut ansible = Command::new(program("ansible-playbook"));
    ansible.env_clear().env("HOME", scratch.path()).env("LC_ALL", "C.UTF-8").env("PATH", "/usr/bin:/bin");
    ansible.env("ANSIBLE_PIPELINING", "1").env("ANSIBLE_REMOTE_TMP", scratch.join("tmp")).current_dir(scratch.path());
    let playbook = scratch.write("play.yml", include_str!("ansible.yml"));
    let mut play = ChildGuard::spawn(ansible.arg(format!("-eapi_port={port}")).arg(playbook));
    // Each task starts a Python, which is slow on a busy machine.
    wait_for_within(5 * WAIT_TIMEOUT, "the play has ended", || play.exited());
    play.wait().success();
}
