//! Checksums: `type:hex`, or hex alone, whose length tells the type.

use crate::SourceError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Algorithm {
    Md5,
    Sha1,
    Sha256,
    Sha512,
}

impl Algorithm {
    const ALL: [Self; 4] = [Self::Md5, Self::Sha1, Self::Sha256, Self::Sha512];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Md5 => "md5",
            Self::Sha1 => "sha1",
            Self::Sha256 => "sha256",
            Self::Sha512 => "sha512",
        }
    }

    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::Md5 => 16,
            Self::Sha1 => 20,
            Self::Sha256 => 32,
            Self::Sha512 => 64,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Digest {
    pub algorithm: Algorithm,
    pub bytes: Vec<u8>,
}

impl Digest {
    pub(crate) fn parse(text: &str) -> Result<Self, SourceError> {
        let (named, digits) = text.split_once(':').unwrap_or(("", text));
        let bytes = hex::decode(digits.trim()).unwrap_or_default();
        let is_meant = |algorithm: &Algorithm| match named {
            "" => algorithm.bytes() == bytes.len(),
            name => algorithm.name().eq_ignore_ascii_case(name),
        };
        match Algorithm::ALL.into_iter().find(is_meant) {
            Some(algorithm) if algorithm.bytes() == bytes.len() => Ok(Self { algorithm, bytes }),
            Some(algorithm) => Err(SourceError::Digits(algorithm)),
            None => Err(SourceError::Algorithm),
        }
    }

    /// Finds a file's sum in the output of `sha256sum` or the like, in its GNU or BSD form.
    pub fn from_list(list: &str, file: &str) -> Option<Self> {
        list.lines().map(str::trim).find_map(|line| {
            let bsd = line.rsplit_once(") = ").and_then(|(front, digits)| Some((digits, front.split_once('(')?.1)));
            let (digits, name) = bsd.or_else(|| line.split_once([' ', '\t'])).unwrap_or((line, file));
            let name = name.trim_start().trim_start_matches('*');
            Self::parse(digits).ok().filter(|_| name.rsplit('/').next() == Some(file))
        })
    }
}
