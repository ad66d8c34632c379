//! The ways in which a sync to Cloud Map is known to go wrong, on a paused clock.

use futures_util::future::join_all;
use tarpan_discovery::registry::backend::one_line;
use tarpan_discovery::registry::desired::Instance;
use tokio::time::{sleep, timeout};

use super::fake::{Fake, FakeState, NAMESPACE};
use super::*;

struct Fixture {
    fake: Arc<Fake>,
    map: CloudMap,
}

fn fixture(set_up: impl FnOnce(&mut FakeState)) -> Fixture {
    let fake = Fake::new(set_up);
    Fixture { map: CloudMap::new(fake.clone(), NAMESPACE, seconds(300)), fake }
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// From `service/job`.
fn key(text: &str) -> SubsetKey {
    let (service, job) = text.split_once('/').unwrap_or((text, "job"));
    SubsetKey {
        service: service.into(),
        subset: Subset { cluster: "ours".into(), environment: "default".into(), job: job.into() },
    }
}

/// From ports, which are also the ids, with a `!` after the unready.
fn desired(ports: &str) -> DesiredSubset {
    let one = |word: &str| {
        let port = word.trim_end_matches('!');
        let health = if port == word { Health::Passing } else { Health::Unready };
        let (address, tags, meta) = ("10.0.0.1".into(), Vec::new(), BTreeMap::new());
        (port.to_owned(), Instance { address, port: port.parse().unwrap(), tags, meta, health })
    };
    DesiredSubset { instances: ports.split_whitespace().map(one).collect(), only: None }
}

impl Fixture {
    async fn reconcile(&self, service: &str, desired: &DesiredSubset) -> Result<Omitted, SyncError> {
        self.map.reconcile(&key(service), desired, &CancellationToken::new(), &Fence::None).await
    }

    /// Returns the writes that the sync made.
    async fn sync(&self, service: &str, ports: &str) -> String {
        let before = self.fake.state().writes().len();
        self.reconcile(service, &desired(ports)).await.unwrap();
        self.fake.state().writes()[before..].join(", ")
    }

    async fn resync(&self) {
        assert_eq!(self.map.scan("ours").await.error.map(|error| one_line(&error)), None);
    }

    fn contents(&self) -> String {
        self.fake.state().contents().join(", ")
    }
}

#[tokio::test(start_paused = true)]
async fn only_changes_are_sent_and_an_instance_is_first_published_when_ready() {
    let fixture = fixture(|_| {});
    assert_eq!(fixture.sync("web", "1!").await, "");
    assert_eq!(fixture.sync("web", "1 2 3!").await, "Create web, Register web 1, Register web 2");
    assert_eq!(fixture.sync("web", "1 2! 3!").await, "SetHealth web 2 false");
    sleep(LAG * 2).await;
    fixture.resync().await;
    assert_eq!(fixture.sync("web", "1 2! 3!").await, "");
    assert_eq!(fixture.sync("web", "2 3").await, "SetHealth web 2 true, Deregister web 1, Register web 3");
    assert_eq!(fixture.contents(), "web 2, web 3");
}

#[tokio::test(start_paused = true)]
async fn without_custom_health_an_unready_instance_is_deregistered() {
    let fixture = fixture(|state| state.services.entry("web".into()).or_default().no_custom_health = true);
    assert_eq!(fixture.sync("web", "1 2").await, "Register web 1, Register web 2");
    assert_eq!(fixture.sync("web", "1 2!").await, "Deregister web 2");
}

#[tokio::test(start_paused = true)]
async fn a_slow_listing_stalls_no_other_service_and_is_made_once_for_all_subsets() {
    let fixture = fixture(|state| {
        state.services.insert("slow".into(), Default::default());
        state.slow = Some(("ListInstances slow", seconds(100)));
    });
    let began = Instant::now();
    let quick = async {
        fixture.sync("quick", "3").await;
        began.elapsed()
    };
    let (_, _, took) = tokio::join!(fixture.sync("slow/a", "1"), fixture.sync("slow/b", "2"), quick);
    assert!(took < seconds(20), "{took:?}");
    assert_eq!(fixture.fake.state().count("ListInstances slow first"), 1);
    assert_eq!(fixture.contents(), "quick 3, slow 1, slow 2");
}

#[tokio::test(start_paused = true)]
async fn an_operation_is_followed_beyond_the_reconcile_that_began_it() {
    let fixture = fixture(|_| {});
    assert!(timeout(seconds(1), fixture.sync("web", "1")).await.is_err());
    assert_eq!(fixture.sync("web", "").await, "Deregister web 1");
    let state = fixture.fake.state();
    assert_eq!((state.is_idle(), state.contents().len(), state.duplicates), (true, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_registration_whose_answer_was_lost_is_still_undone() {
    let fixture = fixture(|state| state.lost = 1);
    assert!(timeout(Duration::from_millis(150), fixture.sync("web", "1")).await.is_err());
    assert_eq!(fixture.fake.state().count("Register"), 1);
    fixture.sync("web", "").await;
    let state = fixture.fake.state();
    assert_eq!((state.is_idle(), state.contents().len(), state.duplicates), (true, 0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_request_is_waited_for_and_then_compared_again() {
    let fixture = fixture(|state| drop(state.services.insert("web".into(), Default::default())));
    let older = [("AWS_INSTANCE_IPV4", "10.0.0.1"), ("AWS_INSTANCE_PORT", "99")].map(|(k, v)| (k.into(), v.into()));
    fixture.fake.register("web", "1", &older.into()).await.unwrap();
    fixture.sync("web", "1").await;
    assert_eq!(fixture.contents(), "web 1");
    assert_eq!(fixture.fake.state().duplicates, 1);
}

#[tokio::test(start_paused = true)]
async fn a_newer_request_does_not_wait_for_a_slow_operation_to_mark_an_instance_unhealthy() {
    let (fixture, superseded) = (fixture(|_| {}), CancellationToken::new());
    fixture.sync("web", "1").await;
    fixture.fake.state().pending = seconds(100);
    let newer_comes = async {
        sleep(seconds(1)).await;
        superseded.cancel();
    };
    let (key, older) = (key("web"), desired("1 2"));
    let both = async {
        let _ = tokio::join!(fixture.map.reconcile(&key, &older, &superseded, &Fence::None), newer_comes);
        fixture.sync("web", "1! 2").await
    };
    assert!(timeout(seconds(3), both).await.is_err());
    assert_eq!(fixture.contents(), "web 1!");
}

#[tokio::test(start_paused = true)]
async fn an_unready_instance_is_registered_again_with_its_present_health() {
    let fixture = fixture(|_| {});
    fixture.sync("web", "1").await;
    let mut changed = desired("1!");
    changed.instances.get_mut("1").unwrap().meta.insert("version".into(), "2".into());
    fixture.reconcile("web", &changed).await.unwrap();
    let held = fixture.fake.state().services["web"].instances["1"].clone();
    assert_eq!([&held.attributes["version"], &held.attributes[INITIAL_HEALTH]], ["2", "UNHEALTHY"]);
    assert!(!held.healthy);
}

#[tokio::test(start_paused = true)]
async fn not_found_means_gone_unless_the_instance_was_only_just_registered() {
    let fixture = fixture(|state| state.invisible_for = seconds(20));
    fixture.sync("web", "1 2").await;
    fixture.sync("web", "2").await;
    assert_eq!(fixture.contents(), "web 2");

    sleep(LAG).await;
    fixture.fake.state().services.get_mut("web").unwrap().instances.clear();
    assert_eq!(fixture.sync("web", "").await, "Deregister web 2");
    assert_eq!(fixture.sync("web", "").await, "");
}

#[tokio::test(start_paused = true)]
async fn a_listing_that_is_behind_undoes_no_write() {
    let fixture = fixture(|_| {});
    fixture.sync("web", "1").await;
    fixture.fake.state().slow = Some(("ListInstances web 0", seconds(100)));
    let meanwhile = async {
        sleep(seconds(5)).await;
        fixture.sync("web", "2").await
    };
    assert_eq!(tokio::join!(fixture.resync(), meanwhile).1, "Deregister web 1, Register web 2");
    assert_eq!(fixture.sync("web", "2").await, "");
}

#[tokio::test(start_paused = true)]
async fn polling_ends_and_a_bad_instance_fails_no_other() {
    let fixture = fixture(|state| state.refused = Some("Register web 1"));
    let error = fixture.reconcile("web", &desired("1 2")).await.unwrap_err();
    assert_eq!(one_line(&error), "cannot change an instance in Cloud Map: AccessDeniedException");
    assert_eq!(fixture.contents(), "web 2");

    fixture.fake.state().pending = seconds(1_000_000);
    let ports: Vec<_> = (100..200).map(|port| port.to_string()).collect();
    assert!(timeout(seconds(60), fixture.sync("many", &ports.join(" "))).await.is_err());
    assert_eq!(fixture.fake.state().count("Register many"), INSTANCES_AT_ONCE);
    let error = timeout(seconds(400), fixture.reconcile("other", &desired("3"))).await.unwrap().unwrap_err();
    assert!(one_line(&error).ends_with("is still pending"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn all_services_share_one_rate_limit() {
    let (fixture, began) = (fixture(|_| {}), Instant::now());
    let names: Vec<_> = (0..160).map(|number| format!("s{number}")).collect();
    join_all(names.iter().map(|name| fixture.sync(name, "1"))).await;
    let state = fixture.fake.state();
    let times = state.calls.iter().filter(|call| call.1.starts_with("Register")).map(|call| call.0 - began);
    assert_eq!(times.clone().count(), 160);
    assert!(times.enumerate().all(|(earlier, time)| earlier as f64 <= 80.0 + 4.0 * time.as_secs_f64()));
}

#[tokio::test(start_paused = true)]
async fn what_others_own_is_never_touched_and_drift_is_repaired_at_a_resync() {
    let fixture = fixture(|state| {
        state.insert_instance("web", "10.0.0.1", &[("AWS_INSTANCE_PORT", "7")]);
        let markers = [("tarpan-cluster", "theirs"), ("tarpan-environment", "default"), ("tarpan-job", "job")];
        state.insert_instance("web", "theirs", &[&markers[..], &[("AWS_INSTANCE_PORT", "8")]].concat());
    });
    fixture.sync("web/other", "9").await;
    fixture.sync("web", "1 2 3").await;
    sleep(LAG * 2).await;
    {
        let mut state = fixture.fake.state();
        let instances = &mut state.services.get_mut("web").unwrap().instances;
        let moved = instances.remove("1").unwrap();
        instances.insert("stray".into(), moved);
        instances.get_mut("2").unwrap().healthy = false;
        instances.get_mut("3").unwrap().attributes.insert("AWS_INSTANCE_PORT".into(), "33".into());
    }
    fixture.resync().await;
    let writes = "SetHealth web 2 true, Deregister web stray, Register web 1, Register web 3";
    assert_eq!(fixture.sync("web", "1 2 3").await, writes);
    fixture.sync("web", "").await;
    assert_eq!(fixture.contents(), "web 7, web 8, web 9");

    fixture.fake.state().services.clear();
    fixture.resync().await;
    assert_eq!(fixture.sync("web/other", "9").await, "Create web, Register web 9");
}

#[tokio::test(start_paused = true)]
async fn limits_are_kept_before_sending_and_meta_cannot_forge_a_marker() {
    let (fixture, mut wanted) = (fixture(|_| {}), desired("1 2 3"));
    let bad = [("a b", "1"), ("AWS_INSTANCE_PORT", "9"), ("accent", "é"), ("tarpan-job", "other"), ("good", "a b")];
    let mut meta = wanted.instances.values_mut().map(|instance| &mut instance.meta);
    meta.next().unwrap().extend(bad.map(|(key, value)| (key.into(), value.into())));
    meta.next().unwrap().extend((10..38).map(|number| (format!("many{number}"), String::new())));
    meta.next().unwrap().extend((0..5).map(|number| (format!("long{number}"), "x".repeat(1000))));
    let omitted = Vec::from_iter(fixture.reconcile("web", &wanted).await.unwrap().meta);
    assert_eq!(omitted, ["AWS_INSTANCE_PORT", "a b", "accent", "long4", "many37", "tarpan-job"]);
    assert_eq!(fixture.contents(), "web 1, web 2, web 3");
    assert!(one_line(&fixture.reconcile("no name", &wanted).await.unwrap_err()).contains("its name must be"));
    assert_eq!(fixture.fake.state().count("Create"), 1);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_written_once_the_fence_fails() {
    let fixture = fixture(|_| {});
    fixture.sync("web", "1 2").await;
    let scope = tarpan_control::ScopedStore::open(tarpan_store::Store::in_memory().0, "default".into());
    tarpan_kit::Resource::close(&scope).await.unwrap();
    let (fence, writes) = (Fence::WhileLeading(Arc::new(scope)), fixture.fake.state().writes().len());
    for (service, ports) in [("web", "1! 2"), ("web", "1"), ("web", "1 2 3"), ("other", "4")] {
        fixture.map.reconcile(&key(service), &desired(ports), &CancellationToken::new(), &fence).await.unwrap_err();
    }
    assert_eq!(fixture.fake.state().writes().len(), writes);
}

/// Instances with the ports 1, 2 and so on.
fn at(addresses: &[&str]) -> DesiredSubset {
    let mut wanted = desired(&(1..=addresses.len()).map(|port| format!("{port} ")).collect::<String>());
    wanted.instances.values_mut().zip(addresses).for_each(|(it, address)| it.address = (*address).into());
    wanted
}

#[tokio::test(start_paused = true)]
async fn instances_share_an_address_unless_address_records_are_asked_for() {
    let mut fixture = fixture(|_| {});
    fixture.reconcile("web", &at(&["10.0.0.1", "10.0.0.1", "fd00::1"])).await.unwrap();
    assert_eq!(fixture.contents(), "web 1, web 2, web 3");
    assert_eq!(fixture.fake.state().services["web"].records, Records { srv: true, ..Records::default() });

    fixture.map.address_records = true;
    let error = fixture.reconcile("a", &at(&["10.0.0.1", "10.0.0.1"])).await.unwrap_err();
    assert!(one_line(&error).ends_with("InvalidInput"), "{error}");
    let omitted = fixture.reconcile("aaaa", &at(&["fd00::1", "10.0.0.1"])).await.unwrap();
    assert_eq!(Vec::from_iter(omitted.addresses), ["10.0.0.1"]);
    assert_eq!(fixture.contents(), "a 1, aaaa 1, web 1, web 2, web 3");
}

#[tokio::test(start_paused = true)]
async fn an_instance_at_a_host_name_is_left_out_and_named_unless_the_service_takes_it() {
    let fixture = fixture(|state| {
        state.services.entry("alias".into()).or_default().records = Records { cname: true, ..Records::default() };
    });
    for (service, addresses, left_out) in [
        ("only", &["db.example"][..], "db.example"),
        ("web", &["db.example", "10.0.0.1"], "db.example"),
        ("alias", &["db.example", "10.0.0.1"], "10.0.0.1"),
    ] {
        let omitted = fixture.reconcile(service, &at(addresses)).await.unwrap();
        assert_eq!(Vec::from_iter(omitted.addresses), [left_out], "{service}");
    }
    assert_eq!(fixture.fake.state().writes(), ["Create web", "Register web 2", "Register alias 1"]);
}
