//! File operations that the server, the node and the command line share.
//!
//! | To do this | Use |
//! |---|---|
//! | Write a temporary file, sync it and rename it into place | [`AtomicFile`] |
//! | Create or sync a directory so that it survives a power cut | [`create_private_directory`], [`sync_directory`] |
//! | Frame a record with its length and CRC-32, or read one back | [`record::Framing`] |
//! | Read a key or PEM file, which may be binary | [`read_secret`] |
//! | Read a token, an id or another one-value text file | [`read_token`] |
//! | Read any other text file that a person may have edited | [`read_text`] |
//! | Run blocking work from async code, in place of `spawn_blocking` | [`run_blocking`] |
//!
//! Knows nothing of what the files hold.
#![forbid(unsafe_code)]

mod atomic;
mod blocking;
mod directory;
mod read;
pub mod record;

pub use atomic::{AtomicFile, Durability};
pub use blocking::run_blocking;
pub use directory::{create_private_directory, sync_directory};
pub use read::{read_secret, read_text, read_token};
