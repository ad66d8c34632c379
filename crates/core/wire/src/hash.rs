//! The `Hash` of a record, by which a tool sees that its content has changed. It covers no secret.

use ring::digest::{SHA256, digest};
use serde::Serialize;

use crate::Base64;

pub(crate) fn of(content: &impl Serialize) -> Base64 {
    let json = serde_json::to_vec(content).expect("a record's keys are strings");
    Base64(digest(&SHA256, &json).as_ref().to_vec())
}
