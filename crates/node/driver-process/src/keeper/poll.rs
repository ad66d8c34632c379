//! The keeper's single epoll set.
//!
//! Invariant: a descriptor leaves the set before it is closed. Closing alone is not enough while a child has a copy.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;

/// Numbers a task or a connection. Never reused, so a late event finds nothing.
pub type Key = u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Listener,
    Children,
    Peer,
    Launch,
    Stdout,
    Stderr,
    Adopted,
}

const SOURCES: [Source; 7] =
    [Source::Listener, Source::Children, Source::Peer, Source::Launch, Source::Stdout, Source::Stderr, Source::Adopted];

#[derive(Clone)]
pub struct Poll(Rc<OwnedFd>);

impl Poll {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Rc::new(epoll::create(CreateFlags::CLOEXEC)?)))
    }

    pub fn watch<T: AsFd>(&self, fd: T, source: Source, key: Key) -> io::Result<Watched<T>> {
        let data = EventData::new_u64(key << 3 | source as u64);
        epoll::add(&self.0, &fd, data, EventFlags::IN)?;
        Ok(Watched { fd, data, poll: self.clone() })
    }

    pub fn wait(&self, timeout: Option<Duration>) -> io::Result<Vec<(Source, Key)>> {
        let mut events = [MaybeUninit::uninit(); 64];
        let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
        let ready = match epoll::wait(&self.0, &mut events, timeout.as_ref()) {
            Err(Errno::INTR) => return Ok(Vec::new()),
            result => result?.0,
        };
        let tokens = ready.iter().map(|event| event.data.u64());
        Ok(tokens.filter_map(|token| Some((*SOURCES.get(token as usize & 7)?, token >> 3))).collect())
    }
}

pub struct Watched<T: AsFd> {
    pub fd: T,
    data: EventData,
    poll: Poll,
}

impl<T: AsFd> Watched<T> {
    pub fn wake_when_writable(&self, writable: bool) -> io::Result<()> {
        let flags = if writable { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
        Ok(epoll::modify(&self.poll.0, &self.fd, self.data, flags)?)
    }
}

impl<T: AsFd> Drop for Watched<T> {
    fn drop(&mut self) {
        let _ = epoll::delete(&self.poll.0, &self.fd);
    }
}
