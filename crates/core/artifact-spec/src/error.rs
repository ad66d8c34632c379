//! Why an artifact can never be fetched.

use crate::Algorithm;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SourceError {
    /// Reads after "Tarpan does not support".
    #[error("{0} artifacts; it fetches over http, https and git, and from S3 and GCS")]
    Unsupported(String),
    #[error("the source is not an http, https, git, S3 or GCS address")]
    NoAddress,
    #[error("the source is not a URL: {0}")]
    Url(url::ParseError),
    #[error("{getter} takes the options {known}, not {name}")]
    UnknownOption { getter: &'static str, known: &'static str, name: String },
    #[error("{0:?} is no kind of archive that Tarpan unpacks")]
    Archive(String),
    #[error("a checksum starts with md5:, sha1:, sha256:, sha512: or file:")]
    Algorithm,
    #[error("a checksum of type {} has {} hexadecimal digits", .0.name(), 2 * .0.bytes())]
    Digits(Algorithm),
    #[error("{0}")]
    Invalid(&'static str),
}
