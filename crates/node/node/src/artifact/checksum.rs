//! Checks a download against its checksum.

use std::io::{self, BufRead, BufReader, Read};

use md5::{Digest as _, Md5};
use ring::digest::{self, Context};
use tarpan_artifact_spec::{Algorithm, Digest};

use super::refuse;

pub(super) fn verify(content: impl Read, expected: &Digest) -> io::Result<()> {
    let found = match expected.algorithm {
        Algorithm::Md5 => feed(content, Md5::new(), |hasher, bytes| hasher.update(bytes))?.finalize().to_vec(),
        Algorithm::Sha1 => sha(content, &digest::SHA1_FOR_LEGACY_USE_ONLY)?,
        Algorithm::Sha256 => sha(content, &digest::SHA256)?,
        Algorithm::Sha512 => sha(content, &digest::SHA512)?,
    };
    if found == expected.bytes {
        return Ok(());
    }
    refuse(format!("its checksum is {}, not {}", hex::encode(found), hex::encode(&expected.bytes)))
}

fn sha(content: impl Read, algorithm: &'static digest::Algorithm) -> io::Result<Vec<u8>> {
    Ok(feed(content, Context::new(algorithm), Context::update)?.finish().as_ref().to_vec())
}

fn feed<H>(content: impl Read, mut hasher: H, update: impl Fn(&mut H, &[u8])) -> io::Result<H> {
    let mut content = BufReader::with_capacity(64 << 10, content);
    while let bytes @ [_, ..] = content.fill_buf()? {
        update(&mut hasher, bytes);
        let count = bytes.len();
        content.consume(count);
    }
    Ok(hasher)
}
