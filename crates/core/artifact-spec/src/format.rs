//! The kinds of archives and compressed files.

use crate::SourceError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Zip,
    Tar(Option<Compression>),
    Single(Compression),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Bzip2,
    Xz,
    Zstd,
}

impl Format {
    /// The format that a name's extension stands for, and the name without it.
    pub(crate) fn of_name(name: &str) -> Option<(Self, &str)> {
        use Compression::{Bzip2, Gzip, Xz, Zstd};
        let (stem, extension) = name.rsplit_once('.')?;
        let compression = match extension {
            "zip" => return Some((Self::Zip, stem)),
            "tar" => return Some((Self::Tar(None), stem)),
            "gz" | "tgz" => Gzip,
            "bz2" | "tbz2" => Bzip2,
            "xz" | "txz" => Xz,
            "zst" | "tzst" => Zstd,
            _ => return None,
        };
        match stem.strip_suffix(".tar").or(extension.starts_with('t').then_some(stem)) {
            Some(stem) => Some((Self::Tar(Some(compression)), stem)),
            None => Some((Self::Single(compression), stem)),
        }
    }

    /// How a file is unpacked, given the option `archive`. Its booleans are spelt as Go's are.
    pub(crate) fn choose(option: Option<&str>, name: &str) -> Result<Option<Self>, SourceError> {
        match option {
            None | Some("true" | "True" | "TRUE" | "t" | "T" | "1") => Ok(Self::of_name(name).map(|(it, _)| it)),
            Some("false" | "False" | "FALSE" | "f" | "F" | "0" | "-") => Ok(None),
            Some(kind) => match Self::of_name(&format!(".{kind}")) {
                Some((format, "")) => Ok(Some(format)),
                _ => Err(SourceError::Archive(kind.to_owned())),
            },
        }
    }

    pub fn holds_many(self) -> bool {
        !matches!(self, Self::Single(_))
    }

    /// The compression of the file as a whole.
    pub fn compression(self) -> Option<Compression> {
        match self {
            Self::Zip => None,
            Self::Tar(compression) => compression,
            Self::Single(compression) => Some(compression),
        }
    }
}
