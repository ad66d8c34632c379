//! Checks a download against the `checksum` option: `type:hex`, or hex alone, whose length tells the type.

use std::io;

use md5::{Digest, Md5};
use ring::digest::{self, Context};

use super::refuse;

pub(super) struct Checksum {
    expected: Vec<u8>,
    hasher: Hasher,
}

enum Hasher {
    Md5(Md5),
    Sha(Box<Context>),
}

impl Checksum {
    pub fn parse(text: &str) -> io::Result<Self> {
        let (named, digits) = text.split_once(':').unwrap_or(("", text));
        let expected = hex::decode(digits.trim()).unwrap_or_default();
        let sha = |algorithm| Hasher::Sha(Box::new(Context::new(algorithm)));
        let hasher = match (named.to_lowercase().as_str(), expected.len()) {
            ("" | "md5", 16) => Hasher::Md5(Md5::new()),
            ("" | "sha1", 20) => sha(&digest::SHA1_FOR_LEGACY_USE_ONLY),
            ("" | "sha256", 32) => sha(&digest::SHA256),
            ("" | "sha512", 64) => sha(&digest::SHA512),
            _ => return refuse(format!("{text:?} is not an md5, sha1, sha256 or sha512 checksum")),
        };
        Ok(Self { expected, hasher })
    }

    /// Finds a file's sum in the output of `sha256sum` or the like, in its GNU or BSD form.
    pub fn from_list(list: &str, file: &str) -> io::Result<Self> {
        let found = list.lines().find_map(|line| {
            let (digits, name) = match line.split_whitespace().collect::<Vec<_>>()[..] {
                [digits] => (digits, file),
                [digits, name] => (digits, name.trim_start_matches('*')),
                [_, name, "=", digits] => (digits, name.trim_matches(['(', ')'])),
                _ => return None,
            };
            (name.rsplit('/').next() == Some(file)).then_some(digits)
        });
        found.map_or_else(|| refuse(format!("the checksum file has no line for {file}")), Self::parse)
    }

    pub fn update(&mut self, data: &[u8]) {
        match &mut self.hasher {
            Hasher::Md5(hasher) => hasher.update(data),
            Hasher::Sha(hasher) => hasher.update(data),
        }
    }

    pub fn verify(self) -> io::Result<()> {
        let found = match self.hasher {
            Hasher::Md5(hasher) => hasher.finalize().to_vec(),
            Hasher::Sha(hasher) => hasher.finish().as_ref().to_vec(),
        };
        if found == self.expected {
            return Ok(());
        }
        refuse(format!("its checksum is {}, not {}", hex::encode(found), hex::encode(self.expected)))
    }
}
