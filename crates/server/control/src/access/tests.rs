//! Signed tokens, on a real store.

use tarpan_acl::{NamespaceCap, VariableCap};
use tarpan_kit::CancellationToken;
use tarpan_model::time::Nanos;
use tarpan_state::command::{DeleteEnvironment, JoinProof, PutEnvironment};
use tarpan_store::Store;

use super::{AccessMode, AccessSettings, CredentialError, JoinError, PeerIdentity, Unauthenticated};
use crate::{Control, ControlSettings};

async fn cluster() -> (Control, Store) {
    let (store, writer) = Store::in_memory();
    tokio::spawn(writer.run(CancellationToken::new()));
    let access = AccessSettings { mode: AccessMode::Policies, ..AccessSettings::default() };
    let control =
        Control::start(store.clone(), ControlSettings { access, ..ControlSettings::default() }).await.unwrap();
    store.submit(PutEnvironment::named("shop")).await.unwrap();
    (control, store)
}

#[tokio::test]
async fn an_environments_token_counts_only_there_and_ends_with_it() {
    let ((control, store), (foreign, _)) = (cluster().await, cluster().await);
    let sign = |control: &Control, name: &str, hours| {
        control.sign_for_environment(&name.into(), "hook", Nanos::hours(hours)).unwrap()
    };
    let refusal = |token: &str| control.authenticate(Some(token)).err();
    let token = sign(&control, "shop", 1);
    let caller = control.authenticate(Some(&token)).unwrap();
    let rights = |name| {
        [
            caller.acl.allows_namespace(name, NamespaceCap::SubmitJob),
            caller.acl.allows_variable(name, "a/b", VariableCap::Write),
        ]
    };
    assert_eq!([rights("shop"), rights("default")], [[true; 2], [false; 2]]);

    let other = sign(&control, "default", 1);
    let spliced = format!("{}.{}", other.rsplit_once('.').unwrap().0, token.rsplit_once('.').unwrap().1);
    assert_eq!(refusal(&spliced), Some(Unauthenticated::Unknown));
    assert_eq!(refusal(&sign(&foreign, "shop", 1)), Some(Unauthenticated::Unknown));
    assert_eq!(refusal(&sign(&control, "shop", -1)), Some(Unauthenticated::Expired));

    store.submit(DeleteEnvironment("shop".into())).await.unwrap();
    store.submit(PutEnvironment::named("shop")).await.unwrap();
    assert_eq!(refusal(&token), Some(Unauthenticated::Ended));
}

#[tokio::test]
async fn a_join_token_expires() {
    let (control, _) = cluster().await;
    let node = tarpan_state::command::RegisterNode { info: Default::default(), secret_digest: Default::default() };
    let join = |minutes| {
        let token = control.sign_for_joining("", &node.info.pool, Nanos::minutes(minutes)).unwrap();
        control.0.admit_node(PeerIdentity::Unproven, &node, Some(&token))
    };
    assert_eq!(join(1), Ok(JoinProof::Other));
    assert_eq!(join(-1), Err(JoinError::WithoutClusterCa(CredentialError::TokenExpired)));
}

#[tokio::test]
async fn a_signed_token_outlasts_a_step_of_the_clock() {
    use tarpan_model::clock::Reading;
    use tarpan_state::command::{ClockEvent, RegisterNode, SetClock};

    let (control, store) = cluster().await;
    let node = RegisterNode { info: Default::default(), secret_digest: Default::default() };
    let [fresh, stale] = [5, -5].map(|ttl| control.sign_for_joining("", &node.info.pool, Nanos::minutes(ttl)).unwrap());
    for hours in [48, -48] {
        let now = Reading::now();
        let reading = Reading { wall: now.wall + Nanos::hours(hours), ..now };
        store.submit(SetClock { reading, event: ClockEvent::Check { away: Nanos::ZERO } }).await.unwrap();
        let admits = |token: &str| control.0.admit_node(PeerIdentity::Unproven, &node, Some(token)).is_ok();
        assert_eq!((admits(&fresh), admits(&stale)), (true, false));
    }
}
