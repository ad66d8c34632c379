//! Keeps messages small, on both ends.
//!
//! Invariant: whatever a tenant can make many of travels in parts, so no job can make a message too large to send.

use std::io;

use rmp::Marker;
use serde::Serialize;
use tarpan_model::alloc::Observed;

use crate::LinkError;

/// A list of allocations, jobs or reports is cut here. One that is larger travels alone.
pub const PART_BYTES: usize = 1 << 20;
/// What is left of each event's message and check's output in a report that is too large.
const SHORT_TEXT_BYTES: usize = 128;
/// In a message from a node. An empty map is one byte, but may decode to a record of a kilobyte.
pub(crate) const MAX_CONTAINERS: usize = 400_000;
pub(crate) const MAX_VALUES: usize = 4_000_000;

pub fn encoded_size(value: &impl Serialize) -> usize {
    struct Counter(usize);

    impl io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut counter = Counter(0);
    // What cannot be encoded fails when it is sent.
    let _ = rmp_serde::encode::write_named(&mut counter, value);
    counter.0
}

/// Cuts a list into parts of at most [`PART_BYTES`], in order. An item that is larger is first given to `shrink`.
pub fn in_parts<T: Serialize>(items: impl IntoIterator<Item = T>, shrink: impl Fn(&mut T)) -> Vec<Vec<T>> {
    let (mut parts, mut part, mut bytes) = (Vec::new(), Vec::new(), 0);
    for mut item in items {
        let size = encoded_size(&item);
        if size > PART_BYTES {
            shrink(&mut item);
        }
        if bytes + size > PART_BYTES && !part.is_empty() {
            parts.push(std::mem::take(&mut part));
            bytes = 0;
        }
        bytes += size;
        part.push(item);
    }
    if !part.is_empty() {
        parts.push(part);
    }
    parts
}

/// Cuts the texts that tasks have supplied.
pub fn shorten_texts(observed: &mut Observed) {
    let messages = observed.tasks.iter_mut().flat_map(|task| &mut task.events).map(|event| &mut event.message);
    let withdrawn = observed.dependencies.iter_mut().flat_map(|dependencies| &mut dependencies.withdrawn);
    let checks = observed.services.iter_mut().chain(withdrawn).flat_map(|service| &mut service.checks);
    for text in messages.chain(checks.map(|check| &mut check.output)) {
        text.truncate(text.floor_char_boundary(SHORT_TEXT_BYTES));
    }
}

/// Refuses MessagePack that would take much memory to decode. Whether it is well formed is left to the decoder.
pub(crate) fn check_counts(mut body: &[u8]) -> Result<(), LinkError> {
    if body.len() <= MAX_CONTAINERS {
        return Ok(());
    }
    let (mut containers, mut values) = (0, 0);
    while let Some((first, rest)) = body.split_first() {
        let marker = Marker::from_u8(*first);
        let with_length = |width: usize| {
            let length = rest.iter().take(width).fold(0_usize, |length, byte| length << 8 | usize::from(*byte));
            length.saturating_add(width)
        };
        let (is_container, skipped) = match marker {
            Marker::FixArray(_) | Marker::FixMap(_) => (true, 0),
            Marker::Array16 | Marker::Map16 => (true, 2),
            Marker::Array32 | Marker::Map32 => (true, 4),
            Marker::FixPos(_) | Marker::FixNeg(_) | Marker::Null | Marker::True | Marker::False | Marker::Reserved => {
                (false, 0)
            }
            Marker::U8 | Marker::I8 => (false, 1),
            Marker::U16 | Marker::I16 | Marker::FixExt1 => (false, 2),
            Marker::U32 | Marker::I32 | Marker::F32 => (false, 4),
            Marker::U64 | Marker::I64 | Marker::F64 => (false, 8),
            Marker::FixExt2 => (false, 3),
            Marker::FixExt4 => (false, 5),
            Marker::FixExt8 => (false, 9),
            Marker::FixExt16 => (false, 17),
            Marker::FixStr(length) => (false, length.into()),
            Marker::Str8 | Marker::Bin8 => (false, with_length(1)),
            Marker::Str16 | Marker::Bin16 => (false, with_length(2)),
            Marker::Str32 | Marker::Bin32 => (false, with_length(4)),
            Marker::Ext8 => (false, with_length(1) + 1),
            Marker::Ext16 => (false, with_length(2) + 1),
            Marker::Ext32 => (false, with_length(4).saturating_add(1)),
        };
        containers += usize::from(is_container);
        values += 1;
        if containers > MAX_CONTAINERS || values > MAX_VALUES {
            return Err(LinkError::TooManyValues);
        }
        body = rest.get(skipped..).unwrap_or_default();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_cut_by_size_and_a_large_item_travels_alone() {
        let items = [3, 3, 3, 3, 20, 1].map(|tenths| "x".repeat(PART_BYTES / 10 * tenths));
        let parts = in_parts(items, |large| large.truncate(PART_BYTES / 10 * 5));
        let tenths = |part: &Vec<String>| part.iter().map(|item| item.len() / (PART_BYTES / 10)).collect::<Vec<_>>();
        assert_eq!(parts.iter().map(tenths).collect::<Vec<_>>(), [vec![3, 3, 3], vec![3], vec![5], vec![1]]);
    }

    #[test]
    fn values_are_counted_but_not_the_bytes_of_texts() {
        let check = |bytes: Result<Vec<u8>, _>| check_counts(&bytes.unwrap()).is_ok();
        // Each byte of it looks like a map.
        let data = bytes::Bytes::from(vec![0x80; 2 * MAX_CONTAINERS]);
        let lists = |count| (&data, 1.5, u64::MAX, "text", vec![[0_u8; 0]; count]);
        assert!(check(rmp_serde::to_vec(&lists(MAX_CONTAINERS - 2))));
        assert!(!check(rmp_serde::to_vec(&lists(MAX_CONTAINERS - 1))));
        assert!(check_counts(&vec![0; MAX_VALUES + 1]).is_err());
    }
}
