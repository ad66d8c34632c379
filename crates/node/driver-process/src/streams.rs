//! Carries the input and output of a command in a process task, over pipes or a terminal.
//!
//! Invariant: all that the command wrote is passed on before its exit, and a child that it left behind with the
//! streams open does not hold the exit up.

use std::io;
use std::os::fd::OwnedFd;

use bytes::Bytes;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use tarpan_driver_api::{DriverError, ExecInput, ExecOutput, ExecSession, ExitStatus, TerminalSize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

type Stream = AsyncFd<OwnedFd>;

/// The agent's ends.
pub struct Streams {
    stdin: Stream,
    stdout: Stream,
    /// A terminal has no separate stream for errors.
    stderr: Option<Stream>,
}

/// Returns the agent's ends and the command's.
pub fn open(terminal: Option<TerminalSize>) -> io::Result<(Streams, [OwnedFd; 3])> {
    let ours = |fd: OwnedFd| {
        rustix::io::ioctl_fionbio(&fd, true).map_err(io::Error::from).and_then(|()| tarpan_sys::register(fd))
    };
    if let Some(size) = terminal {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags)?;
        unlockpt(&master)?;
        resize(&master, size);
        let slave = ioctl_tiocgptpeer(&master, flags)?;
        let streams = Streams { stdin: ours(master.try_clone()?)?, stdout: ours(master)?, stderr: None };
        return Ok((streams, [slave.try_clone()?, slave.try_clone()?, slave]));
    }
    let pipe = || pipe_with(PipeFlags::CLOEXEC);
    let (stdin, stdout, stderr) = (pipe()?, pipe()?, pipe()?);
    let streams = Streams { stdin: ours(stdin.1)?, stdout: ours(stdout.0)?, stderr: Some(ours(stderr.0)?) };
    Ok((streams, [stdin.0, stdout.1, stderr.1]))
}

fn resize(terminal: &OwnedFd, size: TerminalSize) {
    let _ = tcsetwinsize(terminal, Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 });
}

impl Streams {
    /// `exit` gives the command's status, or why it did not start.
    pub fn into_session(
        self,
        exit: impl Future<Output = Result<ExitStatus, DriverError>> + Send + 'static,
    ) -> ExecSession {
        let Self { stdin, stdout, stderr } = self;
        ExecSession::run(|input, output| async move {
            let exited = CancellationToken::new();
            let (.., status) = tokio::join!(
                exited.run_until_cancelled(feed(stdin, input, stderr.is_none())),
                forward(Some(&stdout), ExecOutput::Stdout, &output, &exited),
                forward(stderr.as_ref(), ExecOutput::Stderr, &output, &exited),
                async {
                    let _on_exit = exited.drop_guard_ref();
                    exit.await
                },
            );
            match status {
                Ok(status) => status,
                Err(why) => {
                    let _ = output.send(ExecOutput::Stderr(format!("{why}\n").into())).await;
                    ExitStatus::Code(126)
                }
            }
        })
    }
}

async fn feed(stdin: Stream, mut input: mpsc::Receiver<ExecInput>, terminal: bool) {
    while let Some(message) = input.recv().await {
        let mut bytes = match message {
            ExecInput::Stdin(bytes) => bytes,
            ExecInput::CloseStdin if terminal => Bytes::from_static(b"\x04"),
            ExecInput::CloseStdin => return,
            ExecInput::Resize(size) => {
                resize(stdin.get_ref(), size);
                continue;
            }
        };
        while !bytes.is_empty() {
            let Ok(written) = stdin.async_io(Interest::WRITABLE, |fd| Ok(rustix::io::write(fd, &bytes)?)).await else {
                return;
            };
            bytes = bytes.slice(written..);
        }
    }
}

async fn forward(
    stream: Option<&Stream>,
    wrap: fn(Bytes) -> ExecOutput,
    output: &mpsc::Sender<ExecOutput>,
    exited: &CancellationToken,
) {
    let Some(stream) = stream else { return };
    let read = |fd: &OwnedFd| {
        let mut buffer = [0; 16384];
        let count = rustix::io::read(fd, &mut buffer)?;
        io::Result::Ok(Bytes::copy_from_slice(&buffer[..count]))
    };
    // After the exit, only what is in the pipe already is the command's; a pipe holds a megabyte at most.
    let mut reads_after_exit = 0..256;
    loop {
        let chunk = match exited.run_until_cancelled(stream.async_io(Interest::READABLE, read)).await {
            Some(chunk) => chunk,
            None if reads_after_exit.next().is_some() => read(stream.get_ref()),
            None => return,
        };
        match chunk {
            Ok(bytes) if !bytes.is_empty() => drop(output.send(wrap(bytes)).await),
            _ => return,
        }
    }
}
