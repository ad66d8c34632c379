//! A server that wants a client certificate, and whose own is for another name than its address.

use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tarpan_client::{Client, Settings, TlsSettings};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

#[tokio::test]
async fn the_server_is_trusted_only_as_the_settings_say() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, pem: String| {
        std::fs::write(folder.path().join(name), pem).unwrap();
        Some(folder.path().join(name))
    };
    let [server, user] =
        ["server.global.nomad", "cli"].map(|name| rcgen::generate_simple_self_signed([name.into()]).unwrap());

    #[expect(deprecated, reason = "the provider with post-quantum key exchange needs cmake to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut users = RootCertStore::empty();
    users.add(user.cert.der().clone()).unwrap();
    let users = WebPkiClientVerifier::builder_with_provider(users.into(), provider.clone()).build().unwrap();
    let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let key = PrivateKeyDer::Pkcs8(server.signing_key.serialize_der().into());
    let config =
        config.with_client_cert_verifier(users).with_single_cert(vec![server.cert.der().clone()], key).unwrap();
    let (acceptor, listener) = (TlsAcceptor::from(Arc::new(config)), TcpListener::bind("127.0.0.1:0").await.unwrap());

    let call = async |tls| {
        let address = format!("https://{}", listener.local_addr().unwrap());
        let client = Client::new(Settings { address, tls, ..Settings::default() }).unwrap();
        let serve = async { crate::answer(acceptor.accept(listener.accept().await?.0).await?, "").await };
        tokio::join!(serve, client.get("/").send()).1
    };
    let right = TlsSettings {
        ca_cert: write("ca.pem", server.cert.pem()),
        client_cert: write("cli.pem", user.cert.pem()),
        client_key: write("cli-key.pem", user.signing_key.serialize_pem()),
        server_name: Some("server.global.nomad".into()),
        ..TlsSettings::default()
    };
    let other_ca = TlsSettings { ca_cert: right.client_cert.clone(), ..right.clone() };
    let is_untrusted = async |tls| call(tls).await.unwrap_err().is_untrusted_certificate();
    call(right.clone()).await.unwrap();
    assert!(is_untrusted(TlsSettings { server_name: None, ..right.clone() }).await);
    assert!(!is_untrusted(TlsSettings { client_cert: None, client_key: None, ..right }).await);
    assert!(is_untrusted(other_ca.clone()).await);
    call(TlsSettings { skip_verify: true, ..other_ca }).await.unwrap();
}
