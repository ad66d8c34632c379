//! Records every frame in one network namespace.

use std::net::UdpSocket;
use std::sync::mpsc::{Receiver, channel};

use rustix::net::sockopt::{Timeout, set_socket_recv_buffer_size_force, set_socket_timeout};
use rustix::net::{AddressFamily, RecvFlags, SocketType, eth, recv, socket};
use tarpan_testkit::WAIT_TIMEOUT;

const END: &[u8] = b"the end of the capture";

pub struct Capture {
    ender: UdpSocket,
    frames: Receiver<Vec<u8>>,
}

impl Capture {
    /// In this thread's namespace, which must be the test's own.
    pub fn start() -> Capture {
        let tap = socket(AddressFamily::PACKET, SocketType::RAW, Some(eth::ALL)).unwrap();
        set_socket_recv_buffer_size_force(&tap, 64 << 20).unwrap();
        // So that the thread ends after a test that has failed.
        set_socket_timeout(&tap, Timeout::Recv, Some(WAIT_TIMEOUT)).unwrap();
        let (sender, frames) = channel();
        std::thread::spawn(move || {
            let (mut all, mut frame) = (Vec::new(), vec![0; 1 << 17]);
            loop {
                match recv(&tap, &mut frame[..], RecvFlags::empty()) {
                    Ok((length, _)) if frame[..length].ends_with(END) => return drop(sender.send(all)),
                    Ok((length, _)) => all.extend(&frame[..length]),
                    Err(rustix::io::Errno::INTR) => {}
                    Err(_) => return,
                }
            }
        });
        Capture { ender: UdpSocket::bind("127.0.0.1:0").unwrap(), frames }
    }

    /// All that has passed, with what is not text replaced.
    pub fn finish(self) -> String {
        self.ender.send_to(END, self.ender.local_addr().unwrap()).unwrap();
        String::from_utf8_lossy(&self.frames.recv().expect("the capture has lasted")).into_owned()
    }
}
