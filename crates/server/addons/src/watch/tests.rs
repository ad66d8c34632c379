//! A watch of variables, over a store in memory.

use serde_json::Value;
use tarpan_bundle::Owner;
use tarpan_control::ControlSettings;
use tarpan_kit::CancellationToken;
use tarpan_state::command::{CommitHook, DeleteVariable, HookWrite, PutEnvironment, PutVariable, VariableTarget};
use tarpan_store::Store;

use super::*;
use crate::hook::config::HookConfig;

fn target(namespace: &str, path: &str) -> VariableTarget {
    VariableTarget { namespace: namespace.into(), path: path.into(), cas: None, lock: None }
}

fn put(control: &Control, namespace: &str, path: &str, value: &str) -> PutVariable {
    let (target, items) = (target(namespace, path), BTreeMap::from([("a".to_owned(), value.to_owned())]));
    PutVariable { items: control.seal(&target.namespace, &target.path, &items).unwrap(), target }
}

/// Each event, with the path and the value of its variable.
async fn catch_up(watch: &Arc<ObjectWatch>, scope: &Arc<ScopedStore>, control: &Control) -> Vec<String> {
    let mut events = BindingContexts::default();
    watch.catch_up(scope, control, |_| {}, |delivered| events = delivered).await.unwrap();
    let describe = |context: &BindingContext| {
        let BindingContext::Event { event, item, .. } = context else { panic!("not an event: {context:?}") };
        let object: Value = serde_json::from_str(item.object.as_ref().unwrap().get()).unwrap();
        format!("{event:?} {}={}", object["Path"].as_str().unwrap(), object["Items"]["a"].as_str().unwrap())
    };
    events.as_slice().iter().map(describe).collect()
}

#[tokio::test]
async fn a_relist_replaces_entries_that_were_missed() {
    let (store, writer) = Store::in_memory();
    tokio::spawn(writer.run(CancellationToken::new()));
    let control = Control::start(store.clone(), ControlSettings::default()).await.unwrap();
    store.submit(PutEnvironment::named("shop")).await.unwrap();
    for path in ["kept", "changed", "gone"] {
        store.submit(put(&control, "shop", path, "1")).await.unwrap();
    }
    let written = "configVersion: v1\nwatch: [{kind: var, executeHookOnSynchronization: false}]";
    let binding = HookConfig::read(written.as_bytes(), &Owner::Global).unwrap().watches.remove(0);
    let watch = Arc::new(ObjectWatch::new(binding, ObjectSource::Variables, 0, Arc::default()));
    let scope = Arc::new(ScopedStore::open(store.clone(), "shop".into()));
    assert!(catch_up(&watch, &scope, &control).await.is_empty());

    let looked_at = store.snapshot().index();
    store.submit(DeleteVariable(target("shop", "gone"))).await.unwrap();
    for (path, value) in [("changed", "2"), ("changed", "3"), ("new", "1")] {
        store.submit(put(&control, "shop", path, value)).await.unwrap();
    }
    // One entry with more changes than the store keeps pushes out all of its environment before it.
    let noise = (0..8200).map(|_| HookWrite::PutVariable(put(&control, "shop", "noise", "1")));
    store.submit(CommitHook(noise.collect())).await.unwrap();
    store.submit(DeleteVariable(target("shop", "noise"))).await.unwrap();
    assert!(store.entries_after(looked_at).missed);
    assert_eq!(catch_up(&watch, &scope, &control).await, ["Deleted gone=1", "Modified changed=3", "Added new=1"]);

    store.submit(put(&control, "shop", "kept", "2")).await.unwrap();
    assert_eq!(catch_up(&watch, &scope, &control).await, ["Modified kept=2"]);
}

#[tokio::test]
async fn a_relist_replaces_changes_that_are_too_large_together() {
    let (store, writer) = Store::in_memory();
    tokio::spawn(writer.run(CancellationToken::new()));
    let control = Control::start(store.clone(), ControlSettings::default()).await.unwrap();
    let written = "configVersion: v1\nwatch: [{kind: var, executeHookOnSynchronization: false}]";
    let binding = HookConfig::read(written.as_bytes(), &Owner::Global).unwrap().watches.remove(0);
    let mut watch = ObjectWatch::new(binding, ObjectSource::Variables, 0, Arc::default());
    watch.max_found_bytes = 10_000;
    let (watch, scope) = (Arc::new(watch), Arc::new(ScopedStore::open(store.clone(), "default".into())));
    assert!(catch_up(&watch, &scope, &control).await.is_empty());

    for value in ["a".repeat(6000), "b".repeat(6000), "last".into()] {
        store.submit(put(&control, "default", "busy", &value)).await.unwrap();
    }
    assert_eq!(catch_up(&watch, &scope, &control).await, ["Added busy=last"]);

    store.submit(put(&control, "default", "large", &"a".repeat(20_000))).await.unwrap();
    assert!(matches!(watch.catch_up(&scope, &control, |_| {}, drop).await, Err(WatchError::TooLarge)));
    store.submit(put(&control, "default", "large", "small")).await.unwrap();
    assert_eq!(catch_up(&watch, &scope, &control).await, ["Added large=small"]);
    for value in ["1", "2"] {
        store.submit(put(&control, "default", "busy", value)).await.unwrap();
    }
    assert_eq!(catch_up(&watch, &scope, &control).await, ["Modified busy=1", "Modified busy=2"]);
}
