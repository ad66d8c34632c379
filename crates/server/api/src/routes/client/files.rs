//! The logs and files of an allocation.

use std::{io, time::Duration};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tarpan_link::{Call, Origin, Output, Piece, Stream};
use tarpan_wire::{
    Base64, Time,
    fs::{FileInfo, Frame},
};
use tokio::time::timeout;

use super::{Answer, alloc, call, task, unexpected};
use crate::{
    error::{Error, Result},
    reply::{JSON, Reply, TEXT},
    request::Request,
};

const HEARTBEAT: Duration = Duration::from_secs(1);

pub async fn ls(request: Request) -> Result<Reply> {
    let (alloc, path) = (alloc(&request)?, request.params.text("path").unwrap_or("/").into());
    let (Answer::Files(files), _) = call(&request, alloc.node_id, Call::List { alloc: alloc.id, path }).await? else {
        return Err(unexpected());
    };
    Reply::json(&files.into_iter().map(describe).collect::<Vec<_>>())
}

pub async fn stat(request: Request) -> Result<Reply> {
    let (alloc, path) = (alloc(&request)?, request.params.required("path")?.into());
    let (Answer::File(file), _) = call(&request, alloc.node_id, Call::Stat { alloc: alloc.id, path }).await? else {
        return Err(unexpected());
    };
    Reply::json(&describe(file))
}

fn describe(file: tarpan_link::FileInfo) -> FileInfo {
    let kind = match file.mode >> 12 & 0o17 {
        0o04 => 'd',
        0o12 => 'L',
        0o01 => 'p',
        0o14 => 'S',
        0o02 | 0o06 => 'D',
        _ => '-',
    };
    let permissions =
        "rwxrwxrwx".chars().zip((0..9).rev()).map(|(c, bit)| if file.mode >> bit & 1 == 1 { c } else { '-' });
    let file_mode = std::iter::once(kind).chain(permissions).collect();
    FileInfo {
        content_type: file.content_type,
        name: file.name,
        is_dir: kind == 'd',
        size: file.size,
        file_mode,
        mod_time: Time(file.modified),
    }
}

fn start(request: &Request) -> Result<(Origin, u64)> {
    let origin = match request.params.text("origin") {
        None | Some("start") => Origin::Start,
        Some("end") => Origin::End,
        Some(other) => return Err(Error::invalid(format!("Invalid origin: {other:?} is not one of start, end"))),
    };
    Ok((origin, request.params.parsed("offset")?.unwrap_or(0)))
}

pub async fn logs(request: Request) -> Result<Reply> {
    let alloc = alloc(&request)?;
    let task = task(&alloc, request.params.required("task")?)?;
    let output = match request.params.required("type")? {
        "stdout" => Output::Stdout,
        "stderr" => Output::Stderr,
        other => return Err(Error::invalid(format!("Invalid type: {other:?} is not one of stdout, stderr"))),
    };
    let ((origin, offset), follow, plain) =
        (start(&request)?, request.params.flag("follow")?, request.params.flag("plain")?);
    let logs = Call::Logs { alloc: alloc.id, task, output, origin, offset, follow };
    relay(&request, call(&request, alloc.node_id, logs).await?.1, plain)
}

/// The bytes of a file, or of a part of it.
pub async fn read(request: Request) -> Result<Reply> {
    let limit = request.params.parsed::<i64>("limit")?.and_then(|limit| u64::try_from(limit).ok()).filter(|it| *it > 0);
    relay(&request, open(&request, limit, false).await?, true)
}

pub async fn follow(request: Request) -> Result<Reply> {
    let opened = open(&request, None, request.params.switch("follow")?.unwrap_or(true)).await;
    // Nomad's status for a missing file on this route, which its clients expect.
    let is_missing_file = |error: &Error| error.status == 404 && alloc(&request).is_ok();
    let stream = opened.map_err(|error| if is_missing_file(&error) { Error::invalid(error.message) } else { error })?;
    relay(&request, stream, false)
}

async fn open(request: &Request, limit: Option<u64>, follow: bool) -> Result<Stream> {
    let (alloc, path, (origin, offset)) = (alloc(request)?, request.params.required("path")?.into(), start(request)?);
    Ok(call(request, alloc.node_id, Call::Read { alloc: alloc.id, path, origin, offset, limit, follow }).await?.1)
}

/// Passes the node's chunks on as they are read. A failure on the way breaks the connection, so that the caller
/// notices.
fn relay(request: &Request, stream: Stream, plain: bool) -> Result<Reply> {
    let pieces = stream::unfold(stream, move |mut stream| async move {
        let piece = match plain {
            true => Ok(stream.receiver.recv().await),
            false => timeout(HEARTBEAT, stream.receiver.recv()).await,
        };
        let bytes = match piece {
            Err(_) => Ok(Bytes::from_static(b"{}")),
            Ok(None) => return None,
            Ok(Some(Piece::Chunk { data, .. })) if plain => Ok(data),
            Ok(Some(Piece::Chunk { file, offset, data })) => {
                let frame = Frame { data: Base64(data.into()), file, offset, ..Frame::default() };
                serde_json::to_vec(&frame).map(Bytes::from).map_err(io::Error::other)
            }
            Ok(Some(Piece::Failed(error))) => Err(io::Error::other(error)),
            Ok(Some(_)) => Err(io::Error::other(unexpected().message)),
        };
        Some((bytes, stream))
    });
    let body = Body::from_stream(pieces.take_until(request.tasks.cancel.clone().cancelled_owned()));
    Reply::stream(if plain { TEXT } else { JSON }, body)
}
