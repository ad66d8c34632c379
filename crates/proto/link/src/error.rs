//! Why a link, or a stream on it, stopped working.

use crate::{
    OverCap,
    size::{MAX_CONTAINERS, MAX_VALUES},
};

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("the connection is closed")]
    Closed,
    #[error("the connection failed")]
    Io(#[from] std::io::Error),
    #[error("the other end is not a Tarpan link; check that the address is a server's RPC port")]
    NotALink,
    #[error("the other end speaks link version {theirs} and this one {ours}; upgrade the older agent")]
    Version { ours: u8, theirs: u8 },
    #[error("a message cannot be encoded")]
    Encode(#[from] rmp_serde::encode::Error),
    #[error("a message cannot be read")]
    Decode(#[from] rmp_serde::decode::Error),
    #[error("a message of {0} bytes is more than the link carries")]
    TooLarge(usize),
    #[error("a message has more than {MAX_CONTAINERS} lists and maps, or {MAX_VALUES} values")]
    TooManyValues,
    #[error("the other end sent more on a stream than it was allowed to")]
    Overrun,
    #[error("too many streams are open on this connection")]
    TooManyStreams,
    #[error(transparent)]
    OverCap(#[from] OverCap),
}
