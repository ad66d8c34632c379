//! Calls against a mock on loopback.

use std::{io, path::Path, time::Duration};

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::{net::TcpListener, task::JoinHandle};

use super::*;

fn settings(address: &str) -> ClientSettings<'_> {
    ClientSettings { address, token: Some("secret"), ca_file: None, timeout: Duration::from_secs(20) }
}

/// Answers one request. `head` is the status and any headers. The task returns the request's head.
async fn mock(head: &str, body: &str) -> (Client, JoinHandle<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(settings(&listener.local_addr().unwrap().to_string())).unwrap();
    let response = format!("HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let serving = tokio::spawn(async move {
        let (mut socket, mut request) = (listener.accept().await.unwrap().0, Vec::new());
        while !request.ends_with(b"\r\n\r\n") {
            request.push(socket.read_u8().await.unwrap());
        }
        socket.write_all(response.as_bytes()).await.unwrap();
        // Closing with a body unread would reset the connection.
        _ = socket.read_to_end(&mut Vec::new()).await;
        String::from_utf8(request).unwrap()
    });
    (client, serving)
}

#[test]
fn a_key_stays_below_the_kv_route() {
    let client = Client::new(settings("consul.test:8500")).unwrap();
    let url = |key, recurse| client.kv_url(key, recurse, 3).to_string();
    assert_eq!(url("a/b c/", true), "http://consul.test:8500/v1/kv/a/b%20c/?recurse&index=3");
    assert_eq!(url("../../acl/tokens?x#y", false), "http://consul.test:8500/v1/kv/acl/tokens%3Fx%23y?index=3");
    assert!(url("%2e%2e/.\t./acl", false).starts_with("http://consul.test:8500/v1/kv/"));
}

#[test]
fn unusable_settings_are_refused() {
    let error = |settings| Client::new(settings).err().unwrap();
    let valid = settings("https://consul.test");
    assert!(matches!(error(settings("http://")), SetupError::Address(_)));
    assert!(matches!(error(ClientSettings { token: Some("a\nb"), ..valid }), SetupError::Token));
    let no_certificate = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"));
    assert!(matches!(error(ClientSettings { ca_file: Some(no_certificate), ..valid }), SetupError::CaFile { .. }));
}

#[tokio::test]
async fn a_call_carries_the_token_and_reads_json() {
    let (client, serving) = mock("200 OK", "true").await;
    assert!(client.put::<bool>(&["catalog", "register"], &json!({})).await.unwrap());
    let request = serving.await.unwrap();
    assert!(request.starts_with("PUT /v1/catalog/register ") && request.contains("x-consul-token: secret"));
}

#[tokio::test]
async fn a_redirect_is_an_error() {
    let (client, _serving) = mock("302 Found\r\nLocation: /elsewhere", "moved").await;
    assert_eq!(client.get::<Value>(&["catalog", "nodes"]).await.unwrap_err().to_string(), "302 Found: moved");
}

#[tokio::test]
async fn keys_are_decoded_and_a_missing_one_is_empty() {
    let pairs = r#"[{"Key": "a", "Value": "aGk="}, {"Key": "a/", "Value": null}]"#;
    let (client, _serving) = mock("200 OK\r\nX-Consul-Index: 7", pairs).await;
    let values = [("a".into(), b"hi".to_vec()), ("a/".into(), Vec::new())].into();
    assert_eq!(client.read_keys("a", true, 0, |_| Ok(())).await.unwrap(), KeyValues { values, index: 7 });

    let (client, _serving) = mock("404 Not Found\r\nX-Consul-Index: 8", "").await;
    assert_eq!(client.read_keys("a", false, 7, |_| Ok(())).await.unwrap(), KeyValues { values: [].into(), index: 8 });
}

#[tokio::test]
async fn an_answer_without_an_index_or_over_the_limit_is_an_error() {
    let (client, _serving) = mock("404 Not Found", "").await;
    let error = client.read_keys("a", false, 0, |_| Ok(())).await.unwrap_err();
    assert_eq!(error.to_string(), "it answered 404 Not Found");

    let (client, _serving) = mock("200 OK\r\nX-Consul-Index: 7", "[]").await;
    let refuse = |_| Err(io::ErrorKind::QuotaExceeded.into());
    assert!(matches!(client.read_keys("a", false, 0, refuse).await, Err(CallError::TooLarge(_))));
}
