//! Encodes a job once for all the nodes that it is sent to.
//!
//! Invariant: a node cannot tell such a frame from one that was encoded whole, and what is kept is bounded.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tarpan_model::job::Job;

use crate::{
    Down, LinkError, Work,
    connection::{Frame, encode, seal},
};

const KEPT_BYTES: usize = 8 << 20;

/// The jobs that a server has sent lately.
#[derive(Default)]
pub struct EncodedJobs(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    /// The `Weak` keeps another job from being given the address.
    by_address: HashMap<usize, (Weak<Job>, Bytes)>,
    /// Of some of those in `by_address`.
    weights: HashMap<usize, u64>,
    bytes: usize,
}

impl EncodedJobs {
    pub(crate) fn frame(&self, mut work: Work) -> Result<Vec<u8>, LinkError> {
        let jobs =
            std::mem::take(&mut work.jobs).iter().map(|job| self.bytes_of(job)).collect::<Result<Vec<_>, _>>()?;
        let mut frame = encode(&Frame::Message(Down::Work(work)))?;
        // The jobs come last, so this byte is their empty array.
        frame.pop();
        rmp::encode::write_array_len(&mut frame, jobs.len() as u32).map_err(rmp_serde::encode::Error::from)?;
        frame.reserve_exact(jobs.iter().map(Bytes::len).sum());
        jobs.iter().for_each(|job| frame.extend_from_slice(job));
        seal(frame)
    }

    /// The bytes that a job takes in a message.
    pub fn size_of(&self, job: &Arc<Job>) -> usize {
        self.bytes_of(job).map_or(usize::MAX, |bytes| bytes.len())
    }

    /// The memory that a job takes, which `estimate` computes once for as long as the job is kept.
    pub fn weight_of(&self, job: &Arc<Job>, estimate: impl FnOnce(&Job) -> u64) -> u64 {
        let address = Arc::as_ptr(job).addr();
        if let Some(weight) = self.0.lock().weights.get(&address) {
            return *weight;
        }
        let (weight, mut kept) = (estimate(job), self.0.lock());
        if kept.by_address.contains_key(&address) {
            kept.weights.insert(address, weight);
        }
        weight
    }

    fn bytes_of(&self, job: &Arc<Job>) -> Result<Bytes, LinkError> {
        let address = Arc::as_ptr(job).addr();
        if let Some((_, bytes)) = self.0.lock().by_address.get(&address) {
            return Ok(bytes.clone());
        }
        let mut bytes = Vec::new();
        rmp_serde::encode::write_named(&mut bytes, job)?;
        let (weight, bytes) = (bytes.capacity() + size_of::<Job>(), Bytes::from(bytes));
        let mut kept = self.0.lock();
        if kept.bytes + weight > KEPT_BYTES {
            *kept = Kept::default();
        }
        kept.bytes += weight;
        kept.by_address.insert(address, (Arc::downgrade(job), bytes.clone()));
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use tarpan_model::{alloc::AllocRecord, id::AllocId};

    use super::*;

    fn job(id: impl ToString) -> Arc<Job> {
        Arc::new(Job { id: id.to_string().into(), ..Job::default() })
    }

    fn assert_same_as_whole(encoded: &EncodedJobs, jobs: &[Arc<Job>]) {
        let (allocs, removed) = (vec![AllocRecord::default()], vec![AllocId::from_u128(1)]);
        let work = Work { allocs, removed, complete: true, position: None, jobs: jobs.to_vec() };
        assert!(encoded.frame(work.clone()).unwrap() == encode(&Frame::Message(Down::Work(work))).unwrap());
    }

    #[test]
    fn a_frame_is_the_same_as_one_encoded_whole() {
        let (encoded, jobs) = (EncodedJobs::default(), (0..20).map(job).collect::<Vec<_>>());
        for count in [0, 1, 15, 16, 20, 1] {
            assert_same_as_whole(&encoded, &jobs[..count]);
        }
    }

    #[test]
    fn a_job_that_is_gone_is_not_taken_for_the_next_one() {
        let encoded = EncodedJobs::default();
        (0..100).for_each(|number| assert_same_as_whole(&encoded, &[job(number)]));
    }

    #[test]
    fn what_is_kept_is_bounded() {
        let (encoded, long) = (EncodedJobs::default(), "x".repeat(1 << 20));
        for _ in 0..20 {
            assert_same_as_whole(&encoded, &[job(&long)]);
            assert!(encoded.0.lock().by_address.values().map(|(_, bytes)| bytes.len()).sum::<usize>() <= KEPT_BYTES);
        }
    }
}
