//! What only a shared log can show, against a real etcd.

use std::time::Duration;

use tarpan_kit::CancellationToken;
use tarpan_model::cluster::Format;
use tarpan_state::command::Bootstrap;
use tarpan_store::{EtcdSettings, EtcdSpace, OperateError, ServerInfo, Store, StoreError, SubmitError};
use tarpan_testkit::{Etcd, EtcdProxy, Signal, WAIT_TIMEOUT, free_port, needs, wait_for_async, wait_until_async};
use tokio::{task::JoinHandle, time::timeout};

use crate::{paths, put};

/// The lease is long, so that a loaded machine deposes nobody.
pub fn settings(etcd: &Etcd) -> EtcdSettings {
    EtcdSettings { endpoints: vec![etcd.url()], lease: Duration::from_secs(30), ..EtcdSettings::default() }
}

pub struct Member {
    pub store: Store,
    cancel: CancellationToken,
    membership: JoinHandle<Result<(), StoreError>>,
}

impl Member {
    fn start(settings: EtcdSettings) -> Self {
        let server = ServerInfo {
            id: fastrand::u64(..).to_string(),
            name: "same".into(),
            format: Format::CURRENT,
            ..ServerInfo::default()
        };
        let (store, writer, membership) = Store::on_etcd(settings, server).unwrap();
        let cancel = CancellationToken::new();
        tokio::spawn(writer.run(cancel.clone()));
        Self { store, membership: tokio::spawn(membership.run(cancel.clone())), cancel }
    }

    pub async fn leader(settings: EtcdSettings) -> Self {
        let member = Self::start(settings);
        member.leads().await;
        member.store.submit(Bootstrap { scheduler: Default::default() }).await.unwrap();
        member
    }

    async fn leads(&self) {
        timeout(WAIT_TIMEOUT, self.store.term()).await.expect("it leads");
    }

    async fn has(&self, expected: &[&str]) {
        wait_until_async(&format!("it has {expected:?}"), async || paths(&self.store.snapshot()) == expected).await;
    }

    async fn etcd_error(&self) -> String {
        wait_for_async("trouble", async || self.store.cluster().unwrap().borrow().etcd_error.clone()).await
    }

    async fn space(&self, what: &str, holds: impl Fn(&EtcdSpace) -> bool) -> EtcdSpace {
        wait_for_async(what, async || Some(self.store.cluster().unwrap().borrow().space.clone()).filter(&holds)).await
    }

    fn id(&self) -> String {
        self.store.own_server().id
    }

    /// Waits until it knows a leader other than the one of the term `after`, and gives that one's id and term.
    async fn leader_after(&self, after: i64) -> (String, i64) {
        let known = async || self.store.cluster().unwrap().borrow().leader.clone().filter(|it| it.term > after);
        let leader = wait_for_async("a new leader", known).await;
        (leader.server.id, leader.term)
    }

    async fn failure(self) -> String {
        timeout(WAIT_TIMEOUT, self.membership).await.expect("it fails").unwrap().unwrap_err().to_string()
    }

    pub async fn stop(self) -> Result<(), StoreError> {
        self.cancel.cancel();
        self.membership.await.unwrap()
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_follower_replays_refuses_writes_and_takes_over() {
    needs!(Program("etcd"));
    let etcd = Etcd::start();
    let leader = Member::leader(settings(&etcd)).await;
    let unused = format!("http://127.0.0.1:{}", free_port());
    let follower = Member::start(EtcdSettings { endpoints: vec![unused, etcd.url()], ..settings(&etcd) });
    let other_cluster = Member::leader(EtcdSettings { prefix: "/tarpan2".into(), ..settings(&etcd) }).await;
    leader.store.submit(put("a", 1)).await.unwrap();
    let saved = leader.store.snapshot();
    follower.has(&["a"]).await;
    let index = leader.store.submit(put("b", 300_000)).await.unwrap().index;
    follower.has(&["a", "b"]).await;
    assert_eq!(follower.store.entries_after(index - 1).entries.len(), 1);
    assert!(matches!(follower.store.submit(put("c", 1)).await, Err(SubmitError::NotLeader)));
    assert!(matches!(follower.store.confirm().await, Err(SubmitError::NotLeader)));
    wait_until_async("both are known", async || leader.store.cluster().unwrap().borrow().servers.len() == 2).await;

    leader.store.restore((*saved).clone()).await.unwrap();
    follower.has(&["a"]).await;
    leader.store.submit(put("last", 1)).await.unwrap();
    leader.stop().await.unwrap();
    follower.leads().await;
    assert_eq!(paths(&follower.store.snapshot()), ["a", "last"]);
    follower.store.submit(put("c", 1)).await.unwrap();
    assert!(paths(&other_cluster.store.snapshot()).is_empty());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_leader_that_does_not_know_that_it_is_deposed_commits_and_confirms_nothing() {
    needs!(Program("etcd"));
    let etcd = Etcd::start();
    let member = Member::leader(settings(&etcd)).await;
    let store = &member.store;
    store.submit(put("a", 1)).await.unwrap();
    for attempt in ["small write", "large write", "refusal", "read", "restore"] {
        // Another's key stands in its place until the end of the attempt.
        etcd.delete("/tarpan/leader");
        etcd.put("/tarpan/leader", "");
        let mut conflicting = put("a", 1);
        conflicting.target.cas = Some(0);
        let outcome = match attempt {
            "small write" => store.submit(put("b", 1)).await.map(drop),
            "large write" => store.submit(put("b", 300_000)).await.map(drop),
            "refusal" => store.submit(conflicting).await.map(drop),
            "read" => store.confirm().await,
            _ => store.restore(Default::default()).await.map(drop),
        };
        let is_turned_down = matches!(outcome, Err(SubmitError::NotLeader | SubmitError::Unconfirmed(_)));
        assert!(is_turned_down, "{attempt}: {outcome:?}");
        let follows =
            async || store.cluster().unwrap().borrow().leader.as_ref().is_some_and(|it| it.server.id.is_empty());
        wait_until_async("it follows", follows).await;
        etcd.delete("/tarpan/leader");
        member.leads().await;
        assert_eq!(paths(&store.snapshot()), ["a"], "{attempt}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_write_whose_answer_is_lost_is_reported_as_unconfirmed_and_the_log_decides() {
    needs!(Program("etcd"));
    let etcd = Etcd::start();
    let member = Member::start(EtcdSettings { lease: Duration::from_secs(2), ..settings(&etcd) });
    let write = async |path| {
        member.leads().await;
        member.store.submit(Bootstrap { scheduler: Default::default() }).await?;
        member.store.submit(put(path, 1)).await
    };
    wait_for_async("a write", async || write("a").await.ok()).await;

    etcd.signal(Signal::STOP);
    let error = member.store.submit(put("unclear", 1)).await.unwrap_err();
    assert!(matches!(error, SubmitError::Unconfirmed(_)), "{error}");
    assert!(member.etcd_error().await.contains("etcd cannot be used"));
    assert!(matches!(member.store.submit(put("refused", 1)).await, Err(SubmitError::NotLeader)));
    assert_eq!(paths(&member.store.snapshot()), ["a"]);

    etcd.signal(Signal::CONT);
    wait_for_async("a write", async || write("b").await.ok()).await;
    let agreed = paths(&member.store.snapshot());
    assert!(agreed == ["a", "b"] || agreed == ["a", "b", "unclear"], "{agreed:?}");
    Member::start(settings(&etcd)).has(&agreed.iter().map(String::as_str).collect::<Vec<_>>()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn etcd_stays_bounded_and_a_late_server_starts_from_the_saved_state() {
    needs!(Program("etcd"));
    let etcd = Etcd::start();
    let leader = Member::leader(settings(&etcd)).await;
    leader.store.submit(put("old", 300_000)).await.unwrap();
    let saved_states =
        || serde_json::from_str::<serde_json::Value>(&etcd.dump("/tarpan/state/")).unwrap()["kvs"].take();
    // 25 MiB in all, of which the state is 1.3.
    for _ in 0..5 {
        let before = saved_states();
        for _ in 0..5 {
            leader.store.submit(put("large", 1 << 20)).await.unwrap();
        }
        wait_until_async("a newer state is saved", async || saved_states() != before).await;
    }
    wait_until_async("etcd has shrunk", async || {
        let status: serde_json::Value = serde_json::from_str(&etcd.call("maintenance/status", "{}")).unwrap();
        // Pages are freed by a later commit.
        etcd.put("/other", "");
        status["dbSizeInUse"].as_str().unwrap().parse::<u64>().unwrap() < 14 << 20
    })
    .await;
    leader.store.submit(put("new", 1)).await.unwrap();
    let late = Member::start(settings(&etcd));
    late.has(&["large", "new", "old"]).await;
    assert!(late.store.entries_after(0).missed);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_format_rises_with_the_state_and_no_restore_raises_it_under_an_old_server() {
    needs!(Program("etcd"));
    let etcd = Etcd::start();
    let Member { store, .. } = &Member::leader(settings(&etcd)).await;
    let format = || {
        let row = serde_json::from_str::<serde_json::Value>(&etcd.dump("/tarpan/format")).unwrap();
        row["kvs"][0]["value"].as_str().unwrap().to_owned()
    };
    // In base64, as etcd's gateway gives them.
    let (one, two) = ("dGFycGFuIHN0b3JlIDE=", "dGFycGFuIHN0b3JlIDI=");
    store.submit(put("a", 1)).await.unwrap();
    etcd.put("/tarpan/server/old", "");
    wait_until_async("the old server is seen", async || store.common_format() == Format::ONE).await;
    assert!(matches!(store.restore((*store.snapshot()).clone()).await, Err(SubmitError::Refused(_))));
    assert_eq!(format(), one);

    etcd.delete("/tarpan/server/old");
    wait_until_async("it is gone", async || store.common_format() == Format::CURRENT).await;
    store.restore((*store.snapshot()).clone()).await.unwrap();
    assert_eq!(format(), two);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_chunks_of_a_failed_restore_are_removed() {
    needs!(Program("etcd"));
    let etcd = Etcd::start();
    let leader = Member::leader(settings(&etcd)).await;
    leader.store.submit(put("large", 300_000)).await.unwrap();
    let saved = (*leader.store.snapshot()).clone();
    leader.store.restore(saved.clone()).await.unwrap();
    let head = leader.store.submit(put("more", 300_000)).await.unwrap().index;
    let chunks = || serde_json::from_str::<serde_json::Value>(&etcd.dump("/tarpan/chunk/")).unwrap()["count"].take();
    let committed = chunks();

    // The same index in another spelling lets the chunks in, and fails the transaction that would commit them.
    etcd.put("/tarpan/head", &format!("0{head}"));
    leader.store.restore(saved).await.unwrap_err();
    etcd.put("/tarpan/head", &head.to_string());
    wait_until_async("only committed chunks are left", async || chunks() == committed).await;
    Member::start(settings(&etcd)).has(&["large", "more"]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn data_that_is_newer_damaged_or_gone_is_refused_untouched() {
    needs!(Program("etcd"));
    let etcd = Etcd::start();
    let leader = Member::leader(settings(&etcd)).await;
    leader.store.submit(put("a", 1)).await.unwrap();
    leader.store.submit(put("b", 100_000)).await.unwrap();
    leader.stop().await.unwrap();
    let refused = async |naming: &str| {
        let before = etcd.dump("/tarpan/");
        let error = Member::start(settings(&etcd)).failure().await;
        assert!(error.contains(naming), "{error}");
        assert!(before == etcd.dump("/tarpan/"), "etcd was changed");
    };
    etcd.delete("/tarpan/chunk/");
    refused("/tarpan/chunk/log/00000000000000000003/").await;
    etcd.put("/tarpan/log/00000000000000000002", "x");
    refused("/tarpan/log/00000000000000000002 is damaged").await;
    etcd.delete("/tarpan/log/");
    refused("/tarpan/log/00000000000000000001 is damaged: it is missing").await;
    etcd.put("/tarpan/format", "tarpan store 99");
    refused("has format 99").await;

    etcd.delete("/tarpan/");
    let leader = Member::leader(settings(&etcd)).await;
    etcd.delete("/tarpan/");
    assert!(leader.failure().await.contains("etcd has been emptied or restored"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn tls_and_a_user_are_used_and_a_wrong_one_is_named() {
    needs!(Program("etcd"));
    let mut etcd = Etcd::prepare(&["127.0.0.1"]).remove(0);
    let [server, client] = ["server", "client"].map(|name| {
        let (mut params, key) =
            (rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap(), rcgen::KeyPair::generate().unwrap());
        // As `openssl req -x509` makes them.
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let certificate = etcd.scratch.write(format!("{name}.pem"), params.self_signed(&key).unwrap().pem());
        (certificate, etcd.scratch.write(format!("{name}-key.pem"), key.serialize_pem()))
    });
    let secure = format!("https://127.0.0.1:{}", free_port());
    let flags = "--cert-file=server.pem --key-file=server-key.pem --trusted-ca-file=client.pem --client-cert-auth \
                 --bcrypt-cost=4";
    etcd.flags.extend(flags.split(' ').map(String::from));
    etcd.flags.push(format!("--listen-client-urls={},{secure}", etcd.url()));
    etcd.spawn();
    etcd.call("auth/user/add", r#"{"name":"root","password":"secret"}"#);
    etcd.call("auth/role/add", r#"{"name":"root"}"#);
    etcd.call("auth/user/grant", r#"{"user":"root","role":"root"}"#);
    etcd.call("auth/enable", "{}");

    let right = EtcdSettings {
        endpoints: vec![secure],
        ca_file: Some(server.0),
        identity: Some(client.clone()),
        username: Some("root".into()),
        password: "secret".into(),
        ..settings(&etcd)
    };
    let hasty = EtcdSettings { lease: Duration::from_secs(1), ..right.clone() };
    let wrong = [
        (Member::start(EtcdSettings { password: "wrong".into(), ..hasty.clone() }), "authentication failed"),
        (Member::start(EtcdSettings { ca_file: Some(client.0), ..hasty }), "certificate"),
    ];
    let leader = Member::leader(right.clone()).await;
    leader.store.submit(put("a", 1)).await.unwrap();
    let follower = Member::start(EtcdSettings { lease: Duration::from_secs(3), ..right });
    follower.has(&["a"]).await;
    follower.space("the default quota", |space| space.size.is_some_and(|size| size.quota == Some(2 << 30))).await;
    for (member, cause) in wrong {
        wait_until_async(cause, async || member.etcd_error().await.contains(cause)).await;
        assert_eq!(member.store.snapshot().index(), 0);
    }
}

fn as_user(endpoint: String) -> EtcdSettings {
    let (username, password) = (Some("tarpan".into()), "secret".into());
    EtcdSettings { endpoints: vec![endpoint], username, password, lease: Duration::from_secs(6), ..Default::default() }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn credentials_may_be_set_before_authentication_is_turned_on() {
    needs!(Program("etcd"));
    let etcd = Etcd::start_with(&["--bcrypt-cost=4"]);
    let leader = Member::leader(EtcdSettings { lease: Duration::from_secs(30), ..as_user(etcd.url()) }).await;
    let (term, follower) = (leader.store.term().await, Member::start(as_user(etcd.url())));
    leader.store.submit(put("before", 1)).await.unwrap();
    follower.has(&["before"]).await;
    etcd.require_user();
    leader.store.submit(put("later", 1)).await.unwrap();
    follower.has(&["before", "later"]).await;
    assert!(!term.is_cancelled());
}

const QUOTA: u64 = 32 << 20;
const SMALL_QUOTA: &str = "--quota-backend-bytes=33554432";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_refused_compaction_is_shown_at_once_and_never_costs_the_leader() {
    needs!(Program("etcd"));
    let etcd = Etcd::start_with(&[SMALL_QUOTA]);
    let proxy = EtcdProxy::refusing(&etcd, &["Compact", "Status"]);
    let leader = Member::leader(EtcdSettings { endpoints: vec![proxy.url.clone()], ..settings(&etcd) }).await;
    let term = leader.store.term().await;
    let space = leader.space("the refusal", |space| space.compaction_refusal.is_some() && space.size.is_some()).await;
    assert_eq!((space.size.unwrap().quota, space.is_full), (Some(QUOTA), false));
    assert!(space.warnings()[0].contains("permission denied"), "{space:?}");
    assert_eq!(proxy.refused_compactions(), 1);

    // An estimate refuses the first writes, so it goes on until etcd itself has told that much.
    let is_full = || {
        let space = leader.store.cluster().unwrap().borrow().space.clone();
        space.is_full && space.size.is_some_and(|size| size.in_use >= 20 << 20)
    };
    let fill = async || loop {
        match leader.store.submit(put("large", 250_000)).await {
            Ok(committed) => assert!(committed.index < 270, "twice the quota has been written"),
            Err(SubmitError::Storage(error)) if matches!(*error, StoreError::EtcdNearlyFull(_)) => break is_full(),
            Err(error) => panic!("{error:?}"),
        }
    };
    wait_until_async("it is full", fill).await;
    // One for each trim, and a few while it is full. A call that is retried makes dozens.
    assert!(proxy.refused_compactions() <= 15, "{}", proxy.refused_compactions());
    let target = put("large", 0).target;
    leader.store.submit(tarpan_state::command::DeleteVariable(target)).await.unwrap();

    proxy.allow_all();
    leader.space("there is room again", |space| space.warnings().is_empty()).await;
    for _ in 0..30 {
        leader.store.submit(put("large", 250_000)).await.unwrap();
    }
    assert!(!term.is_cancelled());
}

/// The set-up of the manual, with a shorter retention.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_user_without_the_root_role_works_with_an_etcd_that_compacts_by_itself() {
    needs!(Program("etcd"));
    let flags = [SMALL_QUOTA, "--bcrypt-cost=4", "--auto-compaction-mode=periodic", "--auto-compaction-retention=1s"];
    let etcd = Etcd::start_with(&flags);
    etcd.require_user();
    let proxy = EtcdProxy::refusing(&etcd, &["Compact"]);
    let settings = EtcdSettings { compact: false, lease: Duration::from_secs(30), ..as_user(proxy.url.clone()) };
    let leader = Member::leader(settings).await;
    let term = leader.store.term().await;
    let mut space = leader.space("its size is known", |space| space.size.is_some()).await;
    // More than the quota. A write that outruns the compaction is refused, and goes through later.
    for _ in 0..8 {
        for _ in 0..5 {
            wait_for_async("a write", async || leader.store.submit(put("large", 1 << 20)).await.ok()).await;
        }
        space = leader.space("its size is read again", |new| new.size != space.size).await;
    }
    assert_eq!((space.compaction_refusal, proxy.refused_compactions(), term.is_cancelled()), (None, 0, false));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_full_etcd_is_named_with_the_remedy() {
    needs!(Program("etcd"));
    let etcd = Etcd::start();
    etcd.call("maintenance/alarm", r#"{"action":"ACTIVATE","memberID":"1","alarm":"NOSPACE"}"#);
    let member = Member::start(settings(&etcd));
    assert!(member.etcd_error().await.contains("etcdctl alarm disarm"));
    etcd.call("maintenance/alarm", r#"{"action":"DEACTIVATE","memberID":"1","alarm":"NOSPACE"}"#);
    member.leads().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_leadership_goes_to_the_chosen_server_and_a_dead_leader_can_be_removed() {
    needs!(Program("etcd"));
    let etcd = Etcd::start();
    let long = EtcdSettings { lease: Duration::from_secs(300), ..settings(&etcd) };
    let members = [Member::leader(long.clone()).await, Member::start(long.clone()), Member::start(long)];
    let (_, mut term) = members[0].leader_after(0).await;
    let mut written = Vec::new();
    // The leader, the chosen one and the third take turns at asking.
    for (asker, chosen) in [(0, 1), (2, 2), (1, 0)] {
        let [asker, chosen] = [&members[asker], &members[chosen]];
        let transfer = async || match asker.store.transfer_leadership(term, &chosen.id()).await {
            // A former leader is between two leases for a moment.
            Err(OperateError::Gone) => None,
            outcome => Some(outcome),
        };
        wait_for_async("the transfer", transfer).await.unwrap();
        let (leader, next) = chosen.leader_after(term).await;
        assert_eq!(leader, chosen.id());
        chosen.leads().await;
        assert_eq!(paths(&chosen.store.snapshot()), written);
        written.push(format!("v{}", written.len()));
        chosen.store.submit(put(written.last().unwrap(), 1)).await.unwrap();
        let outdated = asker.store.transfer_leadership(term, &chosen.id()).await;
        assert!(outdated.is_ok() && chosen.leader_after(0).await.1 == next, "{outdated:?}");
        wait_until_async("one leads", async || {
            members
                .iter()
                .all(|it| it.store.cluster().unwrap().borrow().leader.as_ref().is_some_and(|it| it.term == next))
        })
        .await;
        term = next;
    }

    let [dead, other, _third] = members;
    dead.membership.abort();
    other.store.remove_server(&dead.id()).await.unwrap();
    assert_ne!(other.leader_after(term).await.0, dead.id());
    wait_until_async("two are left", async || other.store.servers().len() == 2).await;
}
