//! Blocking queries against an agent that goes away, or gives no index.

use tarpan_client::{Client, Error, Settings};
use tokio::net::TcpListener;

use crate::answer;

async fn listen() -> (TcpListener, Client) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, Client::new(Settings { address, ..Settings::default() }).unwrap())
}

#[tokio::test]
async fn a_watch_outlasts_a_dropped_connection_and_a_wait_that_brought_nothing() {
    let (listener, client) = listen().await;
    let agent = async {
        let mut asked = Vec::new();
        for index in [Some(0), None, Some(0), Some(7)] {
            let (connection, _) = listener.accept().await.unwrap();
            if let Some(index) = index {
                asked.push(answer(connection, &format!("X-Nomad-Index: {index}\r\n")).await.unwrap());
            }
        }
        asked
    };
    let mut watch = client.get("/x").watch();
    let (asked, ()) = tokio::join!(agent, async {
        watch.next().await.unwrap();
        watch.next().await.unwrap();
    });
    assert_eq!(asked, ["GET /x HTTP/1.1", "GET /x?index=1 HTTP/1.1", "GET /x?index=1 HTTP/1.1"]);
}

#[tokio::test]
async fn an_answer_without_an_index_is_an_error_and_not_a_busy_loop() {
    let (listener, client) = listen().await;
    let mut watch = client.get("/x").watch();
    let (_, first) = tokio::join!(async { answer(listener.accept().await?.0, "").await }, watch.next());
    assert!(matches!(first, Err(Error::Answer { .. })), "{first:?}");
}
