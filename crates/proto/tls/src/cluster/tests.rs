use std::time::Duration;

use tokio::{io::AsyncWriteExt, net::TcpListener};

use super::*;
use crate::{Connector, dial};

const DAY: Duration = Duration::from_secs(86_400);

fn signer(cas: &[&NewCa]) -> Signer {
    Signer::open(cas.iter().map(|it| (it.certificate.clone(), it.key.clone())).collect(), "global").unwrap()
}

fn node(signer: &Signer, trusted: &NewCa, key: &NodeKey) -> NodeCredentials {
    let chain: String = signer.certify_node("one", key.public(), DAY).unwrap().iter().map(|it| to_pem(it)).collect();
    NodeCredentials::new(key, &to_pem(&trusted.certificate), &chain).unwrap()
}

/// The peer that the listener accepted, or the dialler's error.
async fn handshake(acceptor: &Acceptor, connector: &Connector) -> io::Result<Option<Peer>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?.to_string();
    let dialling = async {
        let mut socket = dial(&address, Some(connector)).await?;
        socket.flush().await.map(|()| socket)
    };
    let (dialled, accepted) = tokio::join!(dialling, async { acceptor.accept(listener.accept().await?.0).await });
    dialled?;
    Ok(Peer::of(&accepted.map_err(io::Error::other)?))
}

#[tokio::test]
async fn a_server_is_known_by_any_ca_that_is_not_retired() {
    let [first, second, third, foreign] = [(); 4].map(|()| NewCa::generate().unwrap());
    let (rotated, retired) = (signer(&[&first, &second, &third]), signer(&[&third]));
    let [rotated, retired] = [rotated, retired].map(|signer| signer.for_link().unwrap().acceptor);
    for (ca, before, after) in
        [(&first, true, false), (&second, true, false), (&third, true, true), (&foreign, false, false)]
    {
        for expected in [ServerTrust::Fingerprint(ca.fingerprint), ServerTrust::Ca(&to_pem(&ca.certificate))] {
            for (server, is_trusted) in [(&rotated, before), (&retired, after)] {
                match handshake(server, &expected.connector().unwrap()).await {
                    Ok(peer) => assert!(is_trusted && peer.is_none()),
                    Err(error) => assert!(!is_trusted && is_untrusted(&error), "{error}"),
                }
            }
        }
    }
}

#[tokio::test]
async fn a_nodes_certificate_names_it_and_does_not_pass_for_a_servers() {
    let (ca, key) = (NewCa::generate().unwrap(), NodeKey::generate().unwrap());
    let (signer, authority) = (signer(&[&ca]), ca.fingerprint);
    let (server, node) = (signer.for_link().unwrap(), node(&signer, &ca, &key));
    let expected = Peer::Node { id: "one".into(), key: NodeKey::fingerprint(key.public()).unwrap(), authority };
    assert_eq!(handshake(&server.acceptor, &node.connector).await.unwrap(), Some(expected));
    assert_eq!(handshake(&server.acceptor, &server.connector).await.unwrap(), Some(Peer::Server { authority }));
    for caller in [&node.connector, &server.connector, &ServerTrust::Fingerprint(authority).connector().unwrap()] {
        assert!(is_untrusted(&handshake(&node.api, caller).await.unwrap_err()));
    }
}

#[tokio::test]
async fn a_certificate_of_a_retired_ca_is_refused() {
    let ([old, new], key) = ([(); 2].map(|()| NewCa::generate().unwrap()), NodeKey::generate().unwrap());
    let node = node(&signer(&[&old]), &new, &key);
    assert!(handshake(&signer(&[&old, &new]).for_link().unwrap().acceptor, &node.connector).await.unwrap().is_some());
    assert!(handshake(&signer(&[&new]).for_link().unwrap().acceptor, &node.connector).await.is_err());
}
