//! One connection to the keeper, as the keeper sees it.
//!
//! Invariant: a peer never blocks the keeper. One that floods it, or stops reading, is dropped.

use std::io::{self, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::process::Pid;

use super::poll::Watched;
use super::protocol::{Message, encode};

const BUFFER_LIMIT: usize = 32 << 20;

pub struct Peer {
    socket: Watched<UnixStream>,
    received: Vec<u8>,
    unsent: Vec<u8>,
    waiting_to_write: bool,
    /// The descriptors that came last.
    pub descriptors: Vec<OwnedFd>,
    /// The command that this connection runs, and the number of the call that asked for it.
    pub command: Option<(Pid, u64)>,
}

impl Peer {
    pub fn new(socket: Watched<UnixStream>) -> Self {
        let (received, unsent) = (Vec::new(), Vec::new());
        Self { socket, received, unsent, waiting_to_write: false, descriptors: Vec::new(), command: None }
    }

    /// The whole lines that have arrived. An error ends the connection.
    pub fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Vec<u8>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let count =
            match recvmsg(&self.socket.fd, &mut [IoSliceMut::new(buffer)], &mut control, RecvFlags::CMSG_CLOEXEC) {
                Err(Errno::AGAIN | Errno::INTR) => return Ok(Vec::new()),
                result => result?.bytes,
            };
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                self.descriptors = descriptors.collect();
            }
        }
        if count == 0 || self.received.len() > BUFFER_LIMIT {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        let chunk = &buffer[..count];
        let (lines, rest) = chunk.split_at(chunk.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1));
        let whole = if lines.is_empty() { Vec::new() } else { [&std::mem::take(&mut self.received), lines].concat() };
        self.received.extend_from_slice(rest);
        Ok(whole)
    }

    /// If this fails, the socket is shut down, and the next read ends the connection.
    pub fn send(&mut self, message: &Message) {
        self.unsent.extend(encode(message).unwrap_or_default());
        self.flush();
    }

    pub fn flush(&mut self) {
        if self.try_flush().is_err() || self.unsent.len() > BUFFER_LIMIT {
            self.unsent = Vec::new();
            let _ = self.socket.fd.shutdown(std::net::Shutdown::Both);
        }
    }

    fn try_flush(&mut self) -> io::Result<()> {
        while !self.unsent.is_empty() {
            match self.socket.fd.write(&self.unsent) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                written => drop(self.unsent.drain(..written?)),
            }
        }
        if self.waiting_to_write == self.unsent.is_empty() {
            self.waiting_to_write = !self.waiting_to_write;
            self.socket.wake_when_writable(self.waiting_to_write)?;
        }
        Ok(())
    }
}
