//! Notifies followers when a file or a directory is written to.
//!
//! All share one inotify instance, since a user may have only about a hundred. It exists only while there is a
//! follower.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tokio::io::unix::AsyncFd;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

#[derive(Default)]
pub(crate) struct FileWatch(Mutex<Weak<Inotify>>);

struct Inotify {
    shared: Arc<Shared>,
    _reader: AbortOnDropHandle<()>,
}

struct Shared {
    inotify: AsyncFd<OwnedFd>,
    watches: Mutex<HashMap<i32, watch::Sender<()>>>,
}

pub(crate) struct WatchedFile {
    running: Arc<Inotify>,
    descriptor: i32,
    changes: watch::Receiver<()>,
}

impl FileWatch {
    /// No change after this call is missed.
    pub fn follow(&self, located: &File) -> io::Result<WatchedFile> {
        let running = self.running()?;
        let flags = WatchFlags::MODIFY | WatchFlags::CREATE | WatchFlags::ATTRIB | WatchFlags::MOVE_SELF;
        let mut watches = running.shared.watches.lock();
        let descriptor = inotify::add_watch(&running.shared.inotify, super::beneath::handle_path(located), flags)?;
        let changes = watches.entry(descriptor).or_default().subscribe();
        drop(watches);
        Ok(WatchedFile { running, descriptor, changes })
    }

    fn running(&self) -> io::Result<Arc<Inotify>> {
        let mut current = self.0.lock();
        if let Some(running) = current.upgrade() {
            return Ok(running);
        }
        #[expect(deprecated, reason = "it is sound for a descriptor that it owns, and the other way is unsafe")]
        let inotify = AsyncFd::new(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?)?;
        let shared = Arc::new(Shared { inotify, watches: Mutex::default() });
        let running = Arc::new(Inotify { _reader: AbortOnDropHandle::new(tokio::spawn(read(shared.clone()))), shared });
        *current = Arc::downgrade(&running);
        Ok(running)
    }
}

async fn read(shared: Arc<Shared>) {
    while let Ok(mut ready) = shared.inotify.readable().await {
        ready.clear_ready();
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&shared.inotify, &mut buffer);
        while let Ok(event) = events.next() {
            let watches = shared.watches.lock();
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                watches.values().for_each(|watch| watch.send_replace(()));
            } else if let Some(watch) = watches.get(&event.wd()) {
                watch.send_replace(());
            }
        }
    }
}

impl WatchedFile {
    /// Cancel-safe. Returns at once if there has been a change since it last returned.
    pub async fn changed(&mut self) {
        // The sender stays in the table for as long as this receiver lives.
        let _ = self.changes.changed().await;
    }
}

impl Drop for WatchedFile {
    fn drop(&mut self) {
        let mut watches = self.running.shared.watches.lock();
        // Drop the receiver under the lock, so that of two concurrent drops, one sees that it is the last.
        self.changes = watch::channel(()).1;
        if watches.get(&self.descriptor).is_some_and(watch::Sender::is_closed) {
            watches.remove(&self.descriptor);
            let _ = inotify::remove_watch(&self.running.shared.inotify, self.descriptor);
        }
    }
}
