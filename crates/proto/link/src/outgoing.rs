//! Encoded frames that wait to be written.
//!
//! Invariant: it holds no memory while it is empty. A channel holds over a kilobyte, and a server has one of these for
//! each of ten thousand nodes.
//!
//! Pieces of streams and large messages each have only a share of the room, and wait for it in a queue of their own. So
//! however many there are, few are ahead of a heartbeat.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};

use crate::LinkError;

/// With those that are being written.
const MAX_FRAMES: usize = 32;
const MAX_PIECES: usize = 16;
/// Of the frames that are larger than this, there is one at a time.
const LARGE_BYTES: usize = 256 << 10;

pub(crate) struct Outgoing {
    queue: Mutex<Batch>,
    room: Semaphore,
    room_for_pieces: Semaphore,
    room_for_large: Semaphore,
    writer: Notify,
    writes: AtomicU64,
}

#[derive(Default)]
struct Batch {
    frames: Vec<Vec<u8>>,
    room: Room,
}

/// What some frames take up.
#[derive(Default)]
pub(crate) struct Room {
    frames: u8,
    pieces: u8,
    large: u8,
}

impl Outgoing {
    pub(crate) fn new() -> Self {
        Self {
            queue: Mutex::default(),
            room: Semaphore::new(MAX_FRAMES),
            room_for_pieces: Semaphore::new(MAX_PIECES),
            room_for_large: Semaphore::new(1),
            writer: Notify::new(),
            writes: AtomicU64::new(0),
        }
    }

    /// Waits while there is no room. If it is cancelled, nothing was queued.
    pub(crate) fn push(&self, frame: Vec<u8>) -> impl Future<Output = Result<(), LinkError>> {
        self.push_as(frame, false)
    }

    /// The same for a frame of a stream.
    pub(crate) fn push_piece(&self, frame: Vec<u8>) -> impl Future<Output = Result<(), LinkError>> {
        self.push_as(frame, true)
    }

    async fn push_as(&self, frame: Vec<u8>, is_piece: bool) -> Result<(), LinkError> {
        let is_large = frame.len() > LARGE_BYTES;
        let closed = |_| LinkError::Closed;
        let piece = if is_piece { Some(self.room_for_pieces.acquire().await.map_err(closed)?) } else { None };
        let large = if is_large { Some(self.room_for_large.acquire().await.map_err(closed)?) } else { None };
        self.room.acquire().await.map_err(closed)?.forget();
        piece.into_iter().chain(large).for_each(SemaphorePermit::forget);
        let mut queue = self.queue.lock();
        queue.frames.push(frame);
        queue.room.frames += 1;
        queue.room.pieces += u8::from(is_piece);
        queue.room.large += u8::from(is_large);
        drop(queue);
        self.wake_writer();
        Ok(())
    }

    pub(crate) async fn large_written(&self) {
        // If it is closed, there is nothing to wait for.
        let _ = self.room_for_large.acquire().await;
    }

    pub(crate) fn wake_writer(&self) {
        self.writer.notify_one();
    }

    pub(crate) async fn woken(&self) {
        self.writer.notified().await;
    }

    /// Their room stays taken until they are [`written`](Self::written).
    pub(crate) fn take(&self) -> (Vec<Vec<u8>>, Room) {
        let Batch { frames, room } = std::mem::take(&mut *self.queue.lock());
        (frames, room)
    }

    pub(crate) fn written(&self, room: Room) {
        self.room.add_permits(room.frames.into());
        self.room_for_pieces.add_permits(room.pieces.into());
        self.room_for_large.add_permits(room.large.into());
    }

    pub(crate) fn note_progress(&self) {
        self.writes.fetch_add(1, Relaxed);
    }

    /// Changes for as long as the other end reads.
    pub(crate) fn progress(&self) -> u64 {
        self.writes.load(Relaxed)
    }

    pub(crate) fn close(&self) {
        [&self.room, &self.room_for_pieces, &self.room_for_large].into_iter().for_each(Semaphore::close);
        self.take();
    }
}

#[cfg(test)]
mod tests {
    use std::{
        pin::pin,
        task::{Context, Poll, Waker},
    };

    use super::*;

    #[test]
    fn a_sender_waits_until_frames_are_written_or_the_writer_is_gone() {
        let (outgoing, mut context) = (Outgoing::new(), Context::from_waker(Waker::noop()));
        for _ in 0..MAX_FRAMES {
            assert!(matches!(pin!(outgoing.push(vec![0])).poll(&mut context), Poll::Ready(Ok(()))));
        }
        let (mut next, mut last) = (pin!(outgoing.push(vec![1])), pin!(outgoing.push(vec![2])));
        assert_eq!(outgoing.take().0.len(), MAX_FRAMES);
        assert!(next.as_mut().poll(&mut context).is_pending() && last.as_mut().poll(&mut context).is_pending());
        outgoing.written(Room { frames: 1, ..Room::default() });
        assert!(matches!(next.poll(&mut context), Poll::Ready(Ok(()))));
        assert_eq!(outgoing.take().0, [[1]]);
        outgoing.close();
        assert!(matches!(last.poll(&mut context), Poll::Ready(Err(LinkError::Closed))));
    }

    #[test]
    fn a_small_message_passes_the_pieces_and_large_messages_that_wait() {
        let (outgoing, mut context) = (Outgoing::new(), Context::from_waker(Waker::noop()));
        let frame = |number: usize| vec![0; if number < 10 { LARGE_BYTES + 1 } else { 1 }];
        let mut waiting: Vec<_> =
            (0..100).map(|number| Box::pin(outgoing.push_as(frame(number), number >= 10))).collect();
        for _ in 0..2 {
            waiting.retain_mut(|push| push.as_mut().poll(&mut context).is_pending());
            assert!(pin!(outgoing.push(vec![1])).poll(&mut context).is_ready());
            let (frames, room) = outgoing.take();
            assert_eq!(frames.len(), 1 + MAX_PIECES + 1);
            outgoing.written(room);
        }
    }
}
