//! A command that runs in a task, over a websocket.
//!
//! The two directions are separate values, so that a full pipe in one cannot stall the other.

use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use reqwest::Upgraded;
use tarpan_wire::exec::{ExecInput, ExecOutput};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Message, Role};

use crate::{Error, Request, Result, Stream};

const SWITCHING_PROTOCOLS: u16 = 101;

impl Request<ExecOutput> {
    /// Starts the command.
    pub async fn connect(self) -> Result<(ExecSender, ExecReceiver)> {
        let request = self.header("Connection", "Upgrade").header("Upgrade", "websocket");
        let request = request.header("Sec-WebSocket-Version", "13").header("Sec-WebSocket-Key", &generate_key());
        let answer = request.open().await?;
        if answer.status() != SWITCHING_PROTOCOLS {
            return Err(answer.into_error().await);
        }
        let Stream { response, address, path } = answer;
        let socket = response.upgrade().await.map_err(|error| Error::http(&address, error))?;
        let (sink, stream) = WebSocketStream::from_raw_socket(socket, Role::Client, None).await.split();
        Ok((ExecSender { sink, address: address.clone() }, ExecReceiver { stream, address, path }))
    }
}

pub struct ExecSender {
    sink: SplitSink<WebSocketStream<Upgraded>, Message>,
    address: String,
}

impl ExecSender {
    pub async fn send(&mut self, input: &ExecInput) -> Result<()> {
        let text = serde_json::to_string(input).map_err(|error| Error::Encode(error.into()))?;
        self.sink.send(Message::text(text)).await.map_err(|error| Error::transport(&self.address, error))
    }
}

pub struct ExecReceiver {
    stream: SplitStream<WebSocketStream<Upgraded>>,
    address: String,
    path: String,
}

impl ExecReceiver {
    /// The caller stops at the message that says `exited`, so an end before that is an error. Cancel-safe.
    pub async fn next(&mut self) -> Result<ExecOutput> {
        loop {
            let message = self.stream.next().await.transpose();
            match message.map_err(|error| Error::transport(&self.address, error))? {
                Some(message @ (Message::Text(_) | Message::Binary(_))) => {
                    return tarpan_wire::decode(&message.into_data())
                        .map_err(|error| Error::Answer { path: self.path.clone(), source: error.into() });
                }
                Some(Message::Close(Some(close))) if !close.reason.is_empty() => {
                    return Err(Error::Exec(close.reason.to_string()));
                }
                Some(Message::Close(_)) | None => {
                    return Err(Error::Exec("the connection closed before the command ended".into()));
                }
                Some(Message::Ping(_) | Message::Pong(_) | Message::Frame(_)) => {}
            }
        }
    }
}
