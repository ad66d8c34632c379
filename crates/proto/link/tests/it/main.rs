//! Both ends of a link over an in-memory pipe.

use std::time::Duration;

use bytes::Bytes;
use tarpan_link::{
    Answer, Call, Cap, Down, Encoded, Incoming, LinkError, Outbox, Piece, Stream, Transport, Up, accept, connect,
};
use tarpan_model::id::AllocId;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::mpsc,
    task::JoinSet,
};

struct Pair {
    server: Outbox<Down>,
    at_node: mpsc::Receiver<Incoming<Down>>,
    tasks: JoinSet<()>,
}

impl Pair {
    async fn new() -> Self {
        let (a, b) = tokio::io::duplex(4096);
        let (server, node) = tokio::join!(accept(Transport::new(a)), connect(Transport::new(b)));
        let ((server, mut server_inbox, server_pump), (_, mut node_inbox, node_pump)) =
            (server.unwrap(), node.unwrap());
        let (sender, at_node) = mpsc::channel(8);
        let mut tasks = JoinSet::new();
        tasks.spawn(async { drop(tokio::join!(server_pump.run(), node_pump.run())) });
        tasks.spawn(async move { while server_inbox.recv().await.is_ok() {} });
        tasks.spawn(async move {
            while let Ok(incoming) = node_inbox.recv().await {
                sender.send(incoming).await.unwrap();
            }
        });
        Self { server, at_node, tasks }
    }

    async fn call(&mut self) -> (Stream, Stream) {
        let at_server = self.server.call(Call::HostStats, None).await.unwrap();
        let Some(Incoming::Call(Call::HostStats, at_node)) = self.at_node.recv().await else { panic!("no call") };
        (at_server, at_node)
    }
}

fn numbered(number: u32) -> Piece {
    Piece::Stdout(Bytes::copy_from_slice(&number.to_be_bytes()))
}

#[tokio::test]
async fn a_stalled_stream_holds_up_nothing_else_and_loses_nothing() {
    let mut pair = Pair::new().await;
    let (mut stalled, flooding) = pair.call().await;
    pair.tasks.spawn(async move {
        for number in 0..500 {
            flooding.sender.send(numbered(number)).await.unwrap();
        }
        // Both halves must go for the stream to end, and a block takes only the fields that it names.
        drop(flooding);
    });

    let (mut other, answering) = pair.call().await;
    answering.sender.send(numbered(7)).await.unwrap();
    assert_eq!(other.receiver.recv().await, Some(numbered(7)));
    pair.server.send(Down::Heartbeat).await.unwrap();
    assert!(matches!(pair.at_node.recv().await, Some(Incoming::Message(Down::Heartbeat))));

    for number in 0..500 {
        assert_eq!(stalled.receiver.recv().await, Some(numbered(number)));
    }
    assert_eq!(stalled.receiver.recv().await, None);
}

#[tokio::test]
async fn dropping_a_stream_or_the_connection_ends_the_other_side() {
    let mut pair = Pair::new().await;
    let (at_server, at_node) = pair.call().await;
    drop(at_server);
    at_node.sender.ended().await;
    assert!(matches!(at_node.sender.send(numbered(1)).await, Err(LinkError::Closed)));

    let (mut at_server, _at_node) = pair.call().await;
    pair.tasks.shutdown().await;
    assert!(at_server.reply().await.unwrap_err().to_string().contains("went away"));
}

async fn first_error_on(bytes: &[u8]) -> LinkError {
    let (mut peer, ours) = tokio::io::duplex(1 << 20);
    peer.write_all(bytes).await.unwrap();
    peer.shutdown().await.unwrap();
    match accept(Transport::new(ours)).await {
        Ok((_, mut inbox, _)) => loop {
            match inbox.recv().await {
                Ok(Incoming::<Up>::Message(_) | Incoming::Call(..)) => {}
                Err(error) => return error,
            }
        },
        Err(error) => error,
    }
}

#[tokio::test]
async fn a_peer_that_is_no_link_is_recognised() {
    assert!(matches!(first_error_on(b"GET / HTTP/1.1\r\n").await, LinkError::NotALink));
    assert!(matches!(first_error_on(b"TRPN\x09").await, LinkError::Version { ours: 1, theirs: 9 }));
    assert!(matches!(first_error_on(b"TRPN\x01\xff\xff\xff\xff").await, LinkError::TooLarge(_)));
    assert!(matches!(first_error_on(b"TRPN\x01\0\0\0\x02\xc1\xc1").await, LinkError::Decode(_)));
}

#[tokio::test]
async fn a_message_that_would_take_much_memory_to_decode_is_refused() {
    let reports = |count: u32| {
        let reports = Up::Reports { sequence: 1, reports: Vec::new() };
        let mut body = Encoded::new(&reports).unwrap().bytes()[4..].to_vec();
        // In place of the empty list: one of empty maps, each of which is a whole report.
        body.pop();
        body.extend([0xdd].into_iter().chain(count.to_be_bytes()).chain((0..count).map(|_| 0x80)));
        [b"TRPN\x01", &(body.len() as u32).to_be_bytes()[..], &body].concat()
    };
    assert!(matches!(first_error_on(&reports(1000)).await, LinkError::Closed));
    assert!(matches!(first_error_on(&reports(500_000)).await, LinkError::TooManyValues));
}

#[tokio::test]
async fn one_environment_cannot_open_all_of_a_nodes_streams() {
    let Pair { server, mut at_node, tasks: _tasks } = Pair::new().await;
    let mut call = async |alloc: usize, environment: &str| {
        let call = Call::Checks { alloc: AllocId::from_u128(alloc as u128) };
        let stream = server.call(call, Some(&environment.into())).await.map_err(|error| error.to_string())?;
        Ok::<_, String>((stream, at_node.recv().await))
    };
    let mut open = Vec::new();
    for number in 0..Cap::STREAMS.per_environment {
        open.push(call(number / Cap::STREAMS.per_allocation, "greedy").await.unwrap());
    }
    assert!(call(0, "greedy").await.unwrap_err().contains("the allocation would have more than 256 open logs"));
    assert!(call(100, "greedy").await.unwrap_err().contains("environment greedy would have more than 1024"));
    call(200, "modest").await.unwrap();
    open.pop();
    call(100, "greedy").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_large_message_on_a_slow_connection_times_out_at_neither_end() {
    const TIMEOUT: Duration = Duration::from_secs(15);
    let ((server, mut from_server), (mut to_node, node)) = (tokio::io::duplex(1 << 15), tokio::io::duplex(1 << 15));
    from_server.write_all(b"TRPN\x01").await.unwrap();
    let line = tokio::spawn(async move {
        let mut buffer = [0; 1 << 15];
        loop {
            let count = from_server.read(&mut buffer).await.unwrap();
            to_node.write_all(&buffer[..count]).await.unwrap();
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    });
    let (server, node) = tokio::join!(accept(Transport::new(server)), connect(Transport::new(node)));
    let ((outbox, _inbox, writer), (_outbox, mut inbox, _pump)) = (server.unwrap(), node.unwrap());
    let _pump = tokio::spawn(writer.run());

    let large = || Down::Answer { id: 1, answer: Answer::Refused("x".repeat(2 << 20)) };
    let began = tokio::time::Instant::now();
    outbox.send(large()).await.unwrap();
    let (sent, received) = tokio::join!(outbox.while_read(TIMEOUT, outbox.send(large())), inbox.recv_within(TIMEOUT));
    assert!(matches!((sent, received), (Ok(Ok(())), Ok(Ok(_)))) && began.elapsed() > 3 * TIMEOUT);

    // Nobody reads any more.
    assert!(outbox.while_read(TIMEOUT, outbox.send(large())).await.is_err());
    line.abort();
}
