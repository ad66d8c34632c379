//! Relays a command that runs inside a task. The command is killed when its caller disconnects.

use tarpan_driver_api::{ExecInput, ExecOutput, TerminalSize};
use tarpan_link::{CallError, Piece, Reply, Stream};

use super::failed;
use crate::task::RunHandle;

/// Used until the caller sends its terminal size.
const FIRST_SIZE: TerminalSize = TerminalSize { rows: 24, columns: 80 };

pub(super) async fn relay(
    task: RunHandle,
    command: Vec<String>,
    terminal: bool,
    stream: Stream,
) -> Result<(), CallError> {
    let started = task.exec(command, terminal.then_some(FIRST_SIZE)).await;
    let mut session = started.map_err(|error| CallError::Invalid(error.to_string()))?;
    let Stream { sender, mut receiver } = stream;
    sender.reply(Ok(Reply::Done)).await.map_err(failed)?;

    let input = session.input.clone();
    let feeding = async {
        while let Some(piece) = receiver.recv().await {
            let item = match piece {
                Piece::Stdin(data) => ExecInput::Stdin(data),
                Piece::StdinClosed => ExecInput::CloseStdin,
                Piece::Resize { rows, columns } => ExecInput::Resize(TerminalSize { rows, columns }),
                _ => continue,
            };
            // A command that has stopped reading may still have output.
            let _ = input.send(item).await;
        }
    };
    let draining = async {
        while let Some(output) = session.next().await {
            let piece = match output {
                ExecOutput::Stdout(data) => Piece::Stdout(data),
                ExecOutput::Stderr(data) => Piece::Stderr(data),
                ExecOutput::Exited(status) => Piece::Exited { code: status.code().unwrap_or(-1) },
            };
            sender.send(piece).await.map_err(failed)?;
        }
        Ok(())
    };
    // The call ends when either side does, so dropping the other arm loses nothing.
    tokio::select! {
        () = feeding => Ok(()),
        drained = draining => drained,
    }
}
