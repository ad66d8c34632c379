//! Checks against small servers on loopback.

use bytes::Bytes;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::*;

async fn once<T: Send + 'static, F: Future<Output = T> + Send>(
    serve: impl FnOnce(TcpStream) -> F + Send + 'static,
) -> (u16, JoinHandle<T>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    (
        listener.local_addr().unwrap().port(),
        tokio::spawn(async move { serve(listener.accept().await.unwrap().0).await }),
    )
}

async fn answer(mut io: impl AsyncRead + AsyncWrite + Unpin, code: u16) -> String {
    let mut request = Vec::new();
    while !request.windows(4).any(|end| end == b"\r\n\r\n") {
        io.read_buf(&mut request).await.unwrap();
    }
    io.write_all(format!("HTTP/1.1 {code} X\r\ncontent-length: 4\r\n\r\nbody").as_bytes()).await.unwrap();
    io.flush().await.unwrap();
    String::from_utf8(request).unwrap()
}

async fn run(check: &Check, port: u16) -> Result<Outcome, DialError> {
    dial(check, "127.0.0.1", port, Duration::from_secs(30), |_| Ok(())).await
}

#[tokio::test]
async fn an_http_check_sends_what_the_job_says_and_reads_the_status() {
    let header = [("Host".to_owned(), vec!["web.test".to_owned()])].into();
    let check =
        Check { kind: CheckType::Http, method: "post".into(), path: "up?deep=1".into(), header, ..Check::default() };
    for (code, status) in [
        (204, CheckStatus::Passing),
        (302, CheckStatus::Passing),
        (429, CheckStatus::Warning),
        (503, CheckStatus::Critical),
    ] {
        let (port, server) = once(move |socket| answer(socket, code)).await;
        let outcome = run(&check, port).await.unwrap();
        assert_eq!((outcome.status, outcome.code), (status, Some(code)));
        assert_eq!(outcome.output.ends_with("body"), status != CheckStatus::Passing);
        assert!(server.await.unwrap().starts_with("POST /up?deep=1 HTTP/1.1\r\nhost: web.test\r\n"));
    }
}

#[tokio::test]
async fn a_silent_service_times_out() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (check, port) = (Check { kind: CheckType::Http, ..Check::default() }, listener.local_addr().unwrap().port());
    assert!(
        dial(&check, "127.0.0.1", port, Duration::from_millis(20), |_| Ok(()))
            .await
            .unwrap_err()
            .to_string()
            .ends_with("no answer within 20ms")
    );
    assert_eq!(run(&Check::default(), port).await.unwrap().status, CheckStatus::Passing);
}

#[tokio::test]
async fn an_unknown_certificate_passes_only_with_tls_skip_verify() {
    for tls_skip_verify in [false, true] {
        let made = rcgen::generate_simple_self_signed(["web.test".to_owned()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let config = rustls::ServerConfig::builder_with_provider(tarpan_tls::provider());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(
            config.with_single_cert(vec![made.cert.der().clone()], key.into()).unwrap(),
        ));
        let (port, server) = once(async move |socket| {
            let secured = acceptor.accept(socket).await.ok()?;
            let name = secured.get_ref().1.server_name().map(str::to_owned);
            answer(secured, 200).await;
            name
        })
        .await;
        let check = Check {
            kind: CheckType::Http,
            protocol: "https".into(),
            tls_server_name: "web.test".into(),
            tls_skip_verify,
            ..Check::default()
        };
        assert_eq!(run(&check, port).await.is_ok(), tls_skip_verify);
        assert_eq!(server.await.unwrap().as_deref(), tls_skip_verify.then_some("web.test"));
    }
}

#[tokio::test]
async fn a_grpc_check_passes_only_when_serving() {
    for (reply, status) in [(1, CheckStatus::Passing), (2, CheckStatus::Critical)] {
        let (port, server) = once(async move |socket| {
            let mut connection = h2::server::handshake(socket).await.unwrap();
            let (request, mut respond) = connection.accept().await.unwrap().unwrap();
            let mut sending = respond.send_response(::http::Response::new(()), false).unwrap();
            let path = request.uri().path().to_owned();
            let reading = async {
                let request_frame = request.into_body().data().await.unwrap().unwrap();
                sending.send_data(Bytes::from(vec![0, 0, 0, 0, 2, 8, reply]), false).unwrap();
                sending
                    .send_trailers(::http::HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]))
                    .unwrap();
                request_frame
            };
            (path, tokio::join!(reading, connection.accept()).0)
        })
        .await;
        let check = Check { kind: CheckType::Grpc, grpc_service: "db".into(), ..Check::default() };
        assert_eq!(run(&check, port).await.unwrap().status, status);
        assert_eq!(
            server.await.unwrap(),
            ("/grpc.health.v1.Health/Check".to_owned(), Bytes::from_static(b"\0\0\0\0\x04\x0a\x02db"))
        );
    }
}

/// A check's id is a digest of these bytes, and finds its saved result after an upgrade.
#[test]
fn the_serialised_names_of_targets_never_change() {
    let targets =
        [Target::Socket { host: "h".into(), port: 1 }, Target::Script { task: 2 }, Target::NoAddress("w".into())];
    let expected = b"\x93\x81\xa6Socket\x92\xa1h\x01\x81\xa6Script\x91\x02\x81\xa7Nowhere\xa1w";
    assert_eq!(rmp_serde::to_vec(&targets).unwrap(), expected);
}
