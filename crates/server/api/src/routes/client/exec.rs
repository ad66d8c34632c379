//! Runs a command in a task, with its input and output on a websocket.
//!
//! Invariant: the command ends when the websocket does, and input that it does not read never holds up its output.

use std::{sync::Arc, time::Duration};

use axum::extract::{
    FromRequestParts,
    ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code},
};
use futures_util::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use tarpan_link::{Call, CallError, Piece, Stream, StreamReceiver, StreamSender};
use tarpan_model::{alloc::Allocation, id::TaskName};
use tarpan_wire::{
    Base64,
    exec::{Chunk, ExecInput, ExecOutput, ExecResult},
};
use tokio::time::timeout;

use super::{alloc, call, task};
use crate::{
    Capability,
    access::token::{REVOKED, revoked},
    error::{Error, Result},
    reply::Reply,
    request::Request,
};

const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// What a close frame has room for.
const MAX_REASON_BYTES: usize = 123;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a session ended before its command did. The text goes into the close frame.
#[derive(Debug, thiserror::Error)]
enum SessionError {
    #[error("{}", .0.message)]
    Api(Error),
    #[error("the node went away")]
    NodeGone,
    #[error(transparent)]
    Node(CallError),
    #[error("{REVOKED}")]
    Revoked,
    #[error("bad frame: {0}")]
    BadFrame(serde_json::Error),
    #[error(transparent)]
    Encode(serde_json::Error),
    #[error(transparent)]
    WebSocket(#[from] axum::Error),
}

pub async fn exec(request: Request) -> Result<Reply> {
    let alloc = alloc(&request)?;
    let task = task(&alloc, request.params.required("task")?)?;
    let command = serde_json::from_str::<Vec<String>>(request.params.required("command")?).ok();
    let command = command.filter(|command| !command.is_empty());
    let command = command.ok_or_else(|| Error::invalid("Invalid command: write a JSON list of at least one string"))?;
    upgrade(request, alloc, task, command).await
}

/// Runs a command that the job names.
pub async fn action(request: Request) -> Result<Reply> {
    let id = request
        .params
        .parsed("allocID")?
        .or(request.params.parsed("alloc_id")?)
        .ok_or_else(|| Error::invalid("the parameter \"allocID\" is missing"))?;
    let alloc = request.snapshot()?.alloc(id).filter(|alloc| alloc.job_key == request.job_key()).cloned();
    let alloc = alloc.ok_or_else(|| Error::not_found("an allocation of this job with that id was"))?;
    let (task, name) = (task(&alloc, request.params.required("task")?)?, request.params.required("action")?);
    let actions = alloc.task_group().and_then(|group| group.task(&task)).map_or(&[][..], |task| &task.actions);
    let action = actions.iter().find(|action| action.name == name);
    let action = action.ok_or_else(|| Error::not_found(&format!("action {name:?} of task {task:?}")))?;
    let command = std::iter::once(&action.command).chain(&action.args).cloned().collect();
    upgrade(request, alloc, task, command).await
}

async fn upgrade(mut request: Request, alloc: Arc<Allocation>, task: TaskName, command: Vec<String>) -> Result<Reply> {
    request.audit.set_target(&format!("{}/{task}", alloc.id));
    if !alloc.task_group().and_then(|group| group.task(&task)).is_some_and(|task| task.driver.spec().has_own_root()) {
        request.require(Capability::AllocNodeExec, &alloc.job_key.namespace)?;
    }
    let start = Call::Exec { alloc: alloc.id, task, command, terminal: request.params.flag("tty")? };
    let upgrade = WebSocketUpgrade::from_request_parts(&mut request.head, &()).await;
    let upgrade = upgrade.map_err(|_| Error::invalid("this route takes only websocket requests"))?;
    let upgrade = upgrade.max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES);
    Reply::raw(upgrade.on_upgrade(move |socket| async move {
        request.tasks.clone().spawn(async move {
            let started = call(&request, alloc.node_id, start).await;
            session(socket, started.map(|(_, stream)| stream), revoked(request.revocation())).await;
        });
    }))
}

async fn session(socket: WebSocket, started: Result<Stream>, revocation: impl Future<Output = ()>) {
    let (mut sink, mut source) = socket.split();
    let outcome = match started {
        Err(error) => Err(SessionError::Api(error)),
        // Cancel-safe: whichever side ends first ends the session, and the other is not used again but to close.
        Ok(Stream { sender, receiver }) => tokio::select! {
            outcome = pass_output(receiver, &mut sink) => outcome,
            outcome = pass_input(&mut source, sender) => outcome,
            () = revocation => Err(SessionError::Revoked),
        },
    };
    let close = match outcome {
        Ok(()) => CloseFrame { code: close_code::NORMAL, reason: "".into() },
        Err(error) => {
            let text = error.to_string();
            CloseFrame { code: close_code::ERROR, reason: text[..text.floor_char_boundary(MAX_REASON_BYTES)].into() }
        }
    };
    // Hanging up on unread input would reset the connection, and the caller could lose the last output.
    let closing = async {
        drop(sink.send(Message::Close(Some(close))).await);
        while let Some(Ok(_)) = source.next().await {}
    };
    let _ = timeout(CLOSE_TIMEOUT, closing).await;
}

async fn pass_output(mut from: StreamReceiver, to: &mut SplitSink<WebSocket, Message>) -> Result<(), SessionError> {
    let chunk = |data: bytes::Bytes| Some(Chunk { data: Base64(data.into()), close: false });
    loop {
        let output = match from.recv().await.ok_or(SessionError::NodeGone)? {
            Piece::Stdout(data) => ExecOutput { stdout: chunk(data), ..ExecOutput::default() },
            Piece::Stderr(data) => ExecOutput { stderr: chunk(data), ..ExecOutput::default() },
            Piece::Exited { code } => {
                ExecOutput { exited: true, result: Some(ExecResult { exit_code: code }), ..ExecOutput::default() }
            }
            Piece::Failed(error) => return Err(SessionError::Node(error)),
            _ => return Err(SessionError::Api(super::unexpected())),
        };
        let text = serde_json::to_string(&output).map_err(SessionError::Encode)?;
        to.send(Message::text(text)).await?;
        if output.exited {
            return Ok(());
        }
    }
}

async fn pass_input(from: &mut SplitStream<WebSocket>, to: StreamSender) -> Result<(), SessionError> {
    while let Some(message) = from.next().await {
        let data = match message? {
            Message::Close(_) => break,
            Message::Ping(_) | Message::Pong(_) => continue,
            message @ (Message::Text(_) | Message::Binary(_)) => message.into_data(),
        };
        let ExecInput { stdin, tty_size } = tarpan_wire::decode(&data).map_err(SessionError::BadFrame)?;
        let Chunk { data, close } = stdin.unwrap_or_default();
        let resize = tty_size.map(|size| Piece::Resize { rows: size.height, columns: size.width });
        let input = data.0.chunks(Piece::MAX_DATA).map(|part| Piece::Stdin(part.to_vec().into()));
        let pieces: Vec<_> = resize.into_iter().chain(input).chain(close.then_some(Piece::StdinClosed)).collect();
        for piece in pieces {
            // If the command has ended, its last output is still on the way.
            drop(to.send(piece).await);
        }
    }
    Ok(())
}
