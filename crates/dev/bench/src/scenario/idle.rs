//! The memory of a server and node that run no task.

use std::fs::File;

use anyhow::{Context, Result};
use rustix::fs::{Advice, fadvise};

use super::Sizes;
use crate::agent::{Agent, Subject};
use crate::report::Figure;
use crate::usage::settled_pss;

pub fn run(subject: &Subject, _: &Sizes) -> Result<Vec<Figure>> {
    drop_from_page_cache(subject)?;
    Ok(vec![Figure::bytes("Idle server and node (PSS)", settled_pss(&Agent::start(subject)?))])
}

/// As after a boot. How much of a cached program the kernel maps depends on how its file was written.
fn drop_from_page_cache(subject: &Subject) -> Result<()> {
    let program = File::open(match subject {
        Subject::Tarpan(binary) => binary.clone(),
        Subject::Nomad => tarpan_testkit::find_program("nomad").context("there is no `nomad`")?,
    })?;
    program.sync_all()?;
    Ok(fadvise(&program, 0, None, Advice::DontNeed)?)
}
