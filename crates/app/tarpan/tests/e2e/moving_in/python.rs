//! The python-nomad library against an agent.

use std::process::Command;

use tarpan_testkit::{needs, program, run};

use crate::harness::Agent;

#[test]
fn python_nomad_drives_a_job_through_its_life() {
    needs!(Program("python-nomad"));
    let agent = Agent::start();
    let script = agent.scratch.write("drive.py", include_str!("drive.py"));
    let printed = run(Command::new(program("python-nomad")).env_clear().arg(script).arg(&agent.address)).success();
    assert_eq!(printed, "all held\n");
    assert!(agent.list("/v1/jobs?namespace=*").is_empty());
}
