//! Limits the size of an answer that is built in memory, while it is being built.

use std::io;

use serde::Serialize;

use crate::error::{Error, Result};

/// The most that one answer can be charged to the budget of unread answers.
const MAX_BYTES: usize = 128 << 20;

pub(crate) fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_BYTES {
        let mib = MAX_BYTES >> 20;
        return Err(Error::invalid(format!(
            "the answer is larger than {mib} MiB; ask for less, by prefix or per_page"
        )));
    }
    Ok(())
}

pub(crate) fn json(value: &impl Serialize) -> Result<Vec<u8>> {
    write(|serializer| value.serialize(serializer))
}

/// Serializes one item at a time.
pub(crate) fn json_array(items: impl Iterator<Item = impl Serialize>) -> Result<Vec<u8>> {
    write(|serializer| serde::Serializer::collect_seq(serializer, items))
}

fn write(with: impl FnOnce(&mut serde_json::Serializer<LimitedBuffer>) -> serde_json::Result<()>) -> Result<Vec<u8>> {
    let mut serializer = serde_json::Serializer::new(LimitedBuffer(Vec::with_capacity(128)));
    match with(&mut serializer) {
        Err(error) if error.is_io() => check_size(usize::MAX)?,
        outcome => outcome?,
    }
    Ok(serializer.into_inner().0)
}

struct LimitedBuffer(Vec<u8>);

impl io::Write for LimitedBuffer {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.0.len() + bytes.len() > MAX_BYTES {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_answer_is_abandoned_as_soon_as_it_is_too_large() {
        let item = serde_json::value::to_raw_value(&"x".repeat(1 << 20)).unwrap();
        let mut items = std::iter::repeat_n(&item, 200);
        assert!(super::json_array(&mut items).unwrap_err().message.contains("larger than 128 MiB"));
        assert_eq!(items.len(), 200 - 128);
    }
}
