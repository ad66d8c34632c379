//! A client for Consul's HTTP API. Use it in place of any `reqwest` client that talks to Consul.
//!
//! [`Client::get`] and [`Client::put`] make JSON calls, such as those of the catalog. [`Client::read_keys`] makes one
//! blocking query of the KV store. Errors keep their cause as `source`, so print them with their chain.
//!
//! Invariant: a request goes only to the configured address, below `/v1`: no proxy, no redirect, and no path that a
//! name can escape from. No error holds a URL or the token. Knows nothing of retries, or of what is stored in Consul.
#![forbid(unsafe_code)]

mod client;
mod error;
mod kv;
#[cfg(test)]
mod tests;

pub use client::{Client, ClientSettings};
pub use error::{CallError, SetupError};
pub use kv::KeyValues;
