use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hickory_proto::op::{Edns, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use tarpan_link::Endpoint;
use tokio::net::UdpSocket;

use super::answer::Transport::{self, Tcp, Udp};
use super::*;

const HOST: &str = "127.0.0.1";
/// A task of the environment `Staging`.
const TASK: &str = "172.17.0.2";

fn endpoint(address: &str, port: u16, tags: &[&str]) -> Endpoint {
    Endpoint { address: address.into(), port, tags: tags.iter().map(|&tag| tag.into()).collect() }
}

fn catalogue(guarded: bool) -> DirectoryUpdate {
    let many = |count: u32| (0..count).map(|n| endpoint(&format!("10.1.{}.{}", n / 250, n % 250), 80, &[])).collect();
    let web =
        [("10.0.0.1", 80, &["Blue", "v1.2"][..]), ("10.0.0.1", 81, &[]), ("10.0.0.2", 80, &[]), ("fd00::1", 80, &[])];
    let default = [
        ("Web", web.map(|(address, port, tags)| endpoint(address, port, tags)).to_vec()),
        ("sick", Vec::new()),
        ("named", vec![endpoint("db.example", 5432, &[])]),
        ("alias", vec![endpoint("blue.web.service.default.consul", 80, &[])]),
        ("chain", vec![endpoint("named.service.default.consul", 80, &[])]),
        ("loop", vec![endpoint("loop.service.consul", 80, &[])]),
        ("nosy", vec![endpoint("web.service.staging.consul", 80, &[])]),
        ("many", many(60)),
        ("vast", many(5000)),
    ];
    let environments = [("default", default.to_vec()), ("Staging", vec![("web", vec![endpoint("10.9.0.1", 80, &[])])])];
    let environments = environments.map(|(name, services)| {
        (name.into(), Some(services.into_iter().map(|(name, all)| (name.into(), Some(all))).collect()))
    });
    DirectoryUpdate { first: true, guarded, environments: environments.into() }
}

struct OneTask {
    known: Arc<AtomicBool>,
}

impl LocalTasks for OneTask {
    fn environment_at(&self, address: IpAddr) -> Option<Namespace> {
        (self.known.load(Ordering::SeqCst) && address.to_string() == TASK).then(|| "Staging".into())
    }

    fn has_pending_address(&self) -> bool {
        !self.known.load(Ordering::SeqCst)
    }
}

fn unloaded(recursors: &[SocketAddr], host_servers: &[SocketAddr]) -> DnsServer {
    let (addresses, domain, recursors) = (Vec::new(), "tarpan".into(), recursors.to_vec());
    let public_environments = vec!["*".into()];
    let settings = DnsSettings { addresses, port: 0, port_is_optional: false, domain, recursors, public_environments };
    let host_servers = host_servers.to_vec();
    let host = DnsHost { datacenter: "DC1".into(), servers: Box::new(move || host_servers.clone()) };
    DnsServer::new(&settings, CatalogueSource::Link, host)
}

fn server(recursors: &[SocketAddr], host_servers: &[SocketAddr]) -> DnsServer {
    let server = unloaded(recursors, host_servers);
    server.apply_update(catalogue(false));
    server.add_tasks(OneTask { known: Arc::new(true.into()) });
    server
}

/// From `NAME TYPE`.
fn query(question: &str) -> Message {
    let (name, kind) = question.split_once(' ').unwrap();
    let mut query = Message::new(77, MessageType::Query, OpCode::Query);
    query.add_query(Query::query(Name::from_ascii(name).unwrap(), kind.parse().unwrap()));
    query
}

async fn send(server: &DnsServer, packet: &[u8], from: &str, over: Transport) -> Option<Vec<u8>> {
    let listener_kind = if from.starts_with("172.17.") { ListenerKind::Gateway } else { ListenerKind::Public };
    let (from, to) = (from.parse().unwrap(), "10.5.0.1".parse().unwrap());
    server.responder.respond(packet, responder::Arrival { from, to, listener_kind, over }).await
}

/// The response code and the sorted answers.
async fn ask(server: &DnsServer, from: &str, question: &str) -> String {
    let reply = send(server, &query(question).to_vec().unwrap(), from, Udp).await.unwrap();
    let reply = Message::from_vec(&reply).unwrap();
    assert!(reply.id == 77 && reply.queries[0].name.to_ascii().starts_with(question.split(' ').next().unwrap()));
    let mut answers: Vec<_> = reply.answers.iter().map(|record| record.data.to_string()).collect();
    answers.sort();
    format!("{:?} {}", reply.response_code, answers.join(", ")).trim().to_owned()
}

#[tokio::test]
async fn names() {
    let server = server(&[], &[]);
    for (question, expected) in [
        ("web.service.tarpan A", "NoError 10.0.0.1, 10.0.0.2"),
        ("wEb.SERVICE.Consul A", "NoError 10.0.0.1, 10.0.0.2"),
        ("web.service.tarpan AAAA", "NoError fd00::1"),
        ("web.service.tarpan TXT", "NoError"),
        ("web.service.staging.tarpan A", "NoError 10.9.0.1"),
        ("web.service.staging.consul AAAA", "NoError"),
        ("blue.web.service.default.tarpan A", "NoError 10.0.0.1"),
        ("v1.2.web.service.tarpan SRV", "NoError 1 1 80 0a000001.addr.tarpan."),
        ("_web._blue.service.consul SRV", "NoError 1 1 80 0a000001.addr.consul."),
        ("_web._tcp.service.staging.tarpan SRV", "NoError 1 1 80 0a090001.addr.tarpan."),
        ("_web._tcp.staging.consul SRV", "NoError 1 1 80 0a090001.addr.consul."),
        ("_named._tcp.consul SRV", "NoError 1 1 5432 db.example."),
        ("_web._blue.consul SRV", "NoError 1 1 80 0a000001.addr.consul."),
        ("_web._blue.dc1.consul SRV", "NoError 1 1 80 0a000001.addr.consul."),
        ("_tcp.staging.consul SRV", "NoError"),
        ("_other._tcp.consul SRV", "NXDomain"),
        ("blue.web.service.dc1.consul A", "NoError 10.0.0.1"),
        ("0a090001.addr.dc1.consul A", "NoError 10.9.0.1"),
        ("consul NS", "NoError ns.consul."),
        ("tarpan NS", "NoError ns.tarpan."),
        ("ns.consul A", "NoError 10.5.0.1"),
        ("0a090001.addr.tarpan A", "NoError 10.9.0.1"),
        ("fd000000000000000000000000000001.addr.tarpan AAAA", "NoError fd00::1"),
        ("named.service.tarpan A", "NoError db.example."),
        ("named.service.tarpan SRV", "NoError 1 1 5432 db.example."),
        ("sick.service.tarpan A", "NoError"),
        ("service.tarpan A", "NoError"),
        ("service.staging.tarpan A", "NoError"),
        ("_tcp.service.tarpan A", "NoError"),
        ("green.web.service.tarpan A", "NXDomain"),
        ("other.service.tarpan A", "NXDomain"),
        ("web.service.other.tarpan A", "NXDomain"),
        ("web.node.tarpan A", "NXDomain"),
        ("web.service.nottarpan A", "Refused"),
        ("tarpan AXFR", "Refused"),
    ] {
        assert_eq!(ask(&server, HOST, question).await, expected, "{question}");
    }
}

#[tokio::test]
async fn answers_are_shuffled() {
    let (server, mut firsts) = (server(&[], &[]), BTreeSet::new());
    fastrand::seed(1);
    for _ in 0..30 {
        let reply = send(&server, &query("web.service.tarpan SRV").to_vec().unwrap(), HOST, Udp).await.unwrap();
        let reply = Message::from_vec(&reply).unwrap();
        assert_eq!((reply.answers.len(), reply.additionals.len()), (4, 3));
        firsts.insert(reply.answers[0].data.to_string());
    }
    assert_eq!(firsts.len(), 4);
}

#[tokio::test]
async fn a_reply_fits_its_transport_and_says_when_it_is_truncated() {
    let server = server(&[], &[]);
    for (question, payload, over, limit, whole) in [
        ("many.service.tarpan A", None, Udp, 512, None),
        ("many.service.tarpan A", Some(100), Udp, 512, None),
        ("many.service.tarpan A", Some(4096), Udp, 1232, Some(60)),
        ("many.service.tarpan SRV", Some(4096), Udp, 1232, None),
        ("many.service.tarpan SRV", None, Tcp, 65535, Some(60)),
        ("vast.service.tarpan A", None, Tcp, 65535, None),
    ] {
        let mut query = query(question);
        if let Some(payload) = payload {
            query.set_edns(Edns::new().set_max_payload(payload).clone());
        }
        let packet = send(&server, &query.to_vec().unwrap(), HOST, over).await.unwrap();
        let reply = Message::from_vec(&packet).unwrap();
        assert!(packet.len() <= limit && (whole.is_some() || packet.len() > limit / 2), "{question}");
        assert_eq!((!reply.truncation).then_some(reply.answers.len()), whole, "{question} {payload:?}");
        assert_eq!(reply.edns.is_some(), payload.is_some());
    }
}

#[tokio::test]
async fn malformed_packets_get_formerr_or_silence() {
    let server = server(&[], &[]);
    let code = async |packet: &[u8]| {
        send(&server, packet, HOST, Udp).await.map(|reply| Message::from_vec(&reply).unwrap().response_code)
    };
    let mut with_edns = query("web.service.tarpan A");
    let good = with_edns.set_edns(Edns::new()).to_vec().unwrap();
    for length in 0..good.len() {
        assert_eq!(code(&good[..length]).await, (length >= 12).then_some(ResponseCode::FormErr), "{length}");
    }
    let changed = |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    assert_eq!(code(&changed(2, &[0x80])).await, None, "a reply");
    assert_eq!(code(&changed(2, &[0x28])).await, Some(ResponseCode::NotImp), "an update");
    assert_eq!(code(&changed(5, &[2])).await, Some(ResponseCode::FormErr), "two questions");
    assert_eq!(code(&changed(12, &[0xc0, 12])).await, Some(ResponseCode::FormErr), "a name that points at itself");
    assert_eq!(code(&changed(good.len() - 5, &[1])).await.map(u16::from), Some(16), "EDNS version 1");

    let mut rng = fastrand::Rng::with_seed(6);
    for _ in 0..3000 {
        let mut packet = good.clone();
        (0..rng.usize(1..5)).for_each(|_| packet[rng.usize(..good.len())] = rng.u8(..));
        let reply = send(&server, &packet, HOST, Udp).await;
        assert!(reply.is_none_or(|reply| reply[..2] == packet[..2] && reply[2] & 0x80 != 0), "{packet:?}");
    }
}

#[tokio::test]
async fn a_task_means_its_own_environment_and_with_access_control_sees_no_other() {
    let server = server(&[], &[]);
    assert_eq!(ask(&server, TASK, "web.service.consul A").await, "NoError 10.9.0.1");
    assert_eq!(ask(&server, TASK, "blue.web.service.default.tarpan A").await, "NoError 10.0.0.1");
    assert_eq!(ask(&server, "172.17.0.3", "web.service.tarpan A").await, "Refused");
    server.apply_update(catalogue(true));
    assert_eq!(ask(&server, TASK, "web.service.staging.tarpan A").await, "NoError 10.9.0.1");
    assert_eq!(ask(&server, TASK, "web.service.dc1.consul A").await, "NoError 10.9.0.1");
    assert_eq!(ask(&server, TASK, "web.service.default.tarpan A").await, "Refused");
    assert_eq!(ask(&server, HOST, "web.service.elsewhere.tarpan A").await, "Refused");
}

#[tokio::test(start_paused = true)]
async fn a_container_that_asks_before_its_address_is_known_is_waited_for() {
    let (server, known) = (unloaded(&[], &[]), Arc::new(AtomicBool::new(false)));
    server.apply_update(catalogue(false));
    server.add_tasks(OneTask { known: known.clone() });
    assert_eq!(ask(&server, "172.17.0.3", "web.service.tarpan A").await, "Refused");
    let learn_address = async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        known.store(true, Ordering::SeqCst);
    };
    assert_eq!(tokio::join!(ask(&server, TASK, "web.service.tarpan A"), learn_address).0, "NoError 10.9.0.1");
}

#[tokio::test]
async fn nothing_is_denied_before_the_catalogue_has_come_and_a_new_connection_replaces_it() {
    let server = unloaded(&[], &[]);
    assert_eq!(ask(&server, HOST, "web.service.tarpan A").await, "ServFail");
    server.apply_update(catalogue(false));
    let environments = BTreeMap::from([("default".into(), Some(BTreeMap::new()))]);
    server.apply_update(DirectoryUpdate { first: true, guarded: false, environments });
    assert_eq!(ask(&server, HOST, "web.service.tarpan A").await, "NXDomain");
}

/// Answers everything with `address`, after a reply to another question.
async fn recursor(address: &str) -> SocketAddr {
    let socket = UdpSocket::bind((HOST, 0)).await.unwrap();
    let (own, address) = (socket.local_addr().unwrap(), address.parse::<IpAddr>().unwrap());
    tokio::spawn(async move {
        let mut buffer = [0; 512];
        while let Ok((length, from)) = socket.recv_from(&mut buffer).await {
            let mut reply = Message::from_vec(&buffer[..length]).unwrap().into_response();
            let mut stray = reply.clone();
            stray.queries[0].query_type = RecordType::MX;
            reply.add_answer(Record::from_rdata(reply.queries[0].name.clone(), 5, RData::from(address)));
            for message in [stray, reply] {
                socket.send_to(&message.to_vec().unwrap(), from).await.unwrap();
            }
        }
    });
    own
}

#[tokio::test]
async fn other_names_are_forwarded_only_for_tasks_or_from_private_addresses_to_recursors() {
    let (of_host, configured) = (recursor("192.0.2.7").await, recursor("192.0.2.8").await);
    let closed = SocketAddr::new(HOST.parse().unwrap(), tarpan_testkit::free_port());

    let without = server(&[], &[of_host]);
    assert_eq!(ask(&without, TASK, "example.org A").await, "NoError 192.0.2.7");
    assert_eq!(ask(&without, HOST, "example.org A").await, "Refused");

    let with = server(&[closed, configured], &[of_host]);
    for from in [TASK, HOST, "10.3.0.1", "::ffff:10.3.0.1"] {
        assert_eq!(ask(&with, from, "example.org A").await, "NoError 192.0.2.8", "{from}");
    }
    for from in ["203.0.113.5", "2001:db8::1", "172.17.0.3"] {
        assert_eq!(ask(&with, from, "example.org A").await, "Refused", "{from}");
    }
    assert_eq!(ask(&with, HOST, "other.service.consul A").await, "NXDomain");
    assert_eq!(ask(&server(&[closed], &[]), HOST, "example.org A").await, "ServFail");
}

#[tokio::test]
async fn a_host_name_is_followed_by_its_addresses() {
    let server = server(&[], &[recursor("192.0.2.7").await]);
    for (question, expected) in [
        ("named.service.consul A", "NoError 192.0.2.7, db.example."),
        ("named.service.consul CNAME", "NoError db.example."),
        ("alias.service.consul A", "NoError 10.0.0.1, blue.web.service.default.consul."),
        ("chain.service.consul A", "NoError 192.0.2.7, db.example., named.service.default.consul."),
        ("nosy.service.consul A", "NoError 10.9.0.1, web.service.staging.consul."),
        ("loop.service.consul A", "ServFail"),
    ] {
        assert_eq!(ask(&server, HOST, question).await, expected, "{question}");
    }
    let reply = send(&server, &query("alias.service.consul A").to_vec().unwrap(), HOST, Udp).await.unwrap();
    let owners: Vec<_> = Message::from_vec(&reply).unwrap().answers.iter().map(|it| it.name.to_ascii()).collect();
    assert_eq!(owners, ["alias.service.consul.", "blue.web.service.default.consul."]);

    // An alias shows a task no more than it may ask for.
    let mut update = catalogue(true);
    let peek = [("peek".into(), Some(vec![endpoint("web.service.default.consul", 80, &[])]))];
    update.environments.insert("Staging".into(), Some(peek.into()));
    server.apply_update(update);
    assert_eq!(ask(&server, TASK, "peek.service.consul A").await, "NoError web.service.default.consul.");
}

#[tokio::test(start_paused = true)]
async fn the_agents_are_fetched_only_for_a_query_and_outlast_the_link() {
    use futures_util::FutureExt;

    let server = server(&[], &[]);
    ask(&server, HOST, "other.service.consul A").await;
    assert!(server.agents_wanted().notified().now_or_never().is_none());
    let link = async {
        server.agents_wanted().notified().await;
        let servers = vec![endpoint("10.7.0.1", 4646, &["http"]), endpoint("10.7.0.1", 4647, &["rpc"])];
        server.learn_agents(Some(AgentDirectory { servers, clients: None }));
    };
    let answer = tokio::join!(ask(&server, TASK, "_nomad._rpc.service.consul SRV"), link).0;
    assert_eq!(answer, "NoError 1 1 4647 0a070001.addr.consul.");
    assert_eq!(ask(&server, TASK, "nomad-client.service.consul A").await, "Refused");
    assert!(server.agents_wanted().notified().now_or_never().is_none());
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert_eq!(ask(&server, HOST, "nomad.service.consul A").await, "NoError 10.7.0.1");
}

#[tokio::test]
async fn an_environment_whose_queries_hang_upstream_fails_alone() {
    use futures_util::FutureExt;

    let silent = UdpSocket::bind((HOST, 0)).await.unwrap();
    let server = server(&[silent.local_addr().unwrap()], &[]);
    let start = |from| {
        let mut asking = Box::pin(ask(&server, from, "slow.example A"));
        asking.as_mut().now_or_never().map_or(Ok(asking), Err)
    };
    let hanging: Vec<_> = (0..300).map_while(|_| start(TASK).ok()).collect();
    assert_eq!((hanging.len(), start(TASK).err().as_deref()), (256, Some("ServFail")));
    assert!(start(HOST).is_ok());
}

#[tokio::test]
async fn one_client_cannot_take_every_connection() {
    use tokio::io::AsyncReadExt;

    let (listeners, server) = (Supervisor::new("dns"), server(&[], &[]));
    let address =
        listen::start(&listeners, (HOST.parse::<IpAddr>().unwrap(), 0).into(), ListenerKind::Public, &server.responder);
    let (address, question, mut held) = (address.unwrap(), query("web.service.tarpan A").to_vec().unwrap(), Vec::new());
    loop {
        let mut stream = tokio::net::TcpStream::connect(address).await.unwrap();
        if listen::write_framed(&mut stream, &question).await.is_err() || stream.read_u16().await.is_err() {
            break;
        }
        held.push(stream);
        assert!(held.len() <= listen::CONNECTIONS_PER_CLIENT);
    }
    assert_eq!(held.len(), listen::CONNECTIONS_PER_CLIENT);
}
