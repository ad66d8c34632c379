//! Reads the HCL1 and JSON of agent configuration and policies.
//!
//! Both syntaxes give the same tree of [`Item`]s, each of which knows its file and line. A [`Block`] reads settings
//! out of the tree, and refuses what its reader did not ask for.
//!
//! Invariant: no input causes a panic, and every error says where. Knows nothing of what the settings mean.

mod block;
mod lex;
mod parse;
mod setting_error;
mod tree;

pub use block::Block;
pub use parse::{parse, parse_bytes};
pub use setting_error::SettingError;
pub use tree::{Error, Item, Location, Value};
