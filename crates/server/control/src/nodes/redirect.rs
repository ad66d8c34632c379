//! Redirects a node that has dialled a follower to the leader.

use std::time::Duration;

use tarpan_kit::CancellationToken;
use tarpan_link::{Down, Incoming, LinkError, Transport, Up};
use tokio::time::timeout;

use crate::{Leadership, control::ControlState};

/// Less than a node waits for its greeting.
const WAIT_FOR_LEADER: Duration = Duration::from_secs(3);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// On the leader, gives the connection back with the term that it is good for. Elsewhere, answers it and hangs up.
pub(super) async fn redirect(control: &ControlState, transport: Transport) -> Option<(Transport, CancellationToken)> {
    let answer = match control.find_leader(WAIT_FOR_LEADER).await {
        Ok(Leadership::Here(term)) => return Some((transport, term)),
        Ok(Leadership::Elsewhere(leader)) => Down::Elsewhere { address: leader.server.link_address },
        Err(error) => Down::Refused { reason: error.to_string(), is_stranger: false },
    };
    // If this fails, the node dials again.
    let _ = timeout(ANSWER_TIMEOUT, send_and_close(control, transport, answer)).await;
    None
}

async fn send_and_close(control: &ControlState, transport: Transport, answer: Down) -> Result<(), LinkError> {
    let (outbox, mut inbox, writer) = tarpan_link::accept(transport).await?;
    // Hanging up with its hello unread would reset the connection, and lose the answer.
    if let Incoming::Message(Up::Hello { info, secret, .. }) = inbox.recv().await? {
        control.takeover.note(&control.store, info.id, &secret);
    }
    outbox.send(answer).await?;
    writer.finish().await
}
