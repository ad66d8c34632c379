//! Reads an artifact's `source` and `options`: `[getter::]address[//subdirectory][?options]`.
//!
//! Invariant: admission and the node use this one definition, so what is accepted works and what works is accepted.
//! No error repeats a password or a key. Knows nothing of I/O.

mod bucket;
mod checksum;
mod error;
mod format;
mod git;
mod options;
mod source;
#[cfg(test)]
mod tests;

pub use bucket::{AwsKeys, Endpoint, Object, S3Options, Service, aws_origin, is_region};
pub use checksum::{Algorithm, Digest};
pub use error::SourceError;
pub use format::{Compression, Format};
pub use git::Repository;
pub use source::{Checksum, Download, Location, Source, redacted};

/// Whether a path stays below the directory that it is joined to, and has only one spelling.
pub fn is_plain_path(path: &str) -> bool {
    path.split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains('\0'))
}
