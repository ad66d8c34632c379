//! The routes of access control.
//!
//! Invariant: without a management token, a caller sees only its own token, roles and policies, and the policy that
//! anybody has without a token.

pub(super) mod one_time;
pub(super) mod policies;
pub(super) mod roles;
pub(super) mod tokens;

use tarpan_control::Control;

use crate::{
    error::{Error, Result},
    request::Request,
};

/// Fails if access control is off, with the message that Nomad's tools recognise.
pub(super) fn enabled(request: &Request) -> Result<&Control> {
    let control = request.control()?;
    if control.access().mode.is_guarded() { Ok(control) } else { Err(Error::invalid("ACL support disabled")) }
}
