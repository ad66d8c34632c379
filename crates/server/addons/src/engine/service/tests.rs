//! The service's operations, on queues whose head task runs until it is cancelled.

use std::sync::Arc;

use serde_json::{Value, json, value::to_raw_value};
use tarpan_bundle::Bundle;
use tarpan_kit::CancellationToken;
use tarpan_wire::addon::File;

use super::*;
use crate::{
    hook::{BindingContext, Hook, config::HookConfig},
    watch::{ObjectSource, WatchEvent, WatchedObject},
};

const BINDINGS: &str = "configVersion: v1
watch:
- {name: plain, kind: job}
- {name: waived, kind: job, allowFailure: true}
- {name: grouped, kind: job, group: g}
- {name: unawaited, kind: job, queue: q, waitForSynchronization: false}";

fn hook(module: &str) -> Arc<Hook> {
    let file = File { path: format!("modules/{module}/hooks/sync.sh"), executable: true, ..File::default() };
    let component = Bundle::read(tarpan_bundle::files_from_upload(vec![file]).unwrap()).unwrap().modules.remove(0);
    let config = HookConfig::read(BINDINGS.as_bytes(), &component.owner).unwrap();
    Arc::new(
        Hook::new(component, "hooks/sync.sh".into(), config, CancellationToken::new(), &Arc::default(), |_| {
            Ok(ObjectSource::Jobs)
        })
        .unwrap(),
    )
}

fn event(hook: &Arc<Hook>, watch: usize, sequence: u64) -> AddonTask {
    let mut item = WatchedObject::default();
    item.object = Some(to_raw_value(&sequence).unwrap().into());
    AddonTask::Hook(HookRun::new(
        hook,
        BindingContext::Event { watch, sequence, index: 0, event: WatchEvent::Added, item }.into(),
    ))
}

fn synchronization(hook: &Arc<Hook>, watch: usize) -> AddonTask {
    AddonTask::Hook(HookRun {
        pending_syncs: vec![watch],
        ..HookRun::new(hook, BindingContext::Synchronization(watch).into())
    })
}

fn run(module: &str, by_converge: bool) -> AddonTask {
    AddonTask::Run { module: module.into(), by_converge }
}

async fn service(queues: Vec<(&str, Vec<AddonTask>)>) -> QueueService {
    let service = QueueService::new("test".into());
    for (name, tasks) in queues {
        let stall = |turn: Turn| async move {
            turn.cancel.cancelled().await;
            Outcome::success()
        };
        service.create_and_start(name, stall).unwrap();
        tasks.into_iter().for_each(|task| service.append(name, task).unwrap());
    }
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    service
}

fn id(service: &QueueService, name: &str, position: usize) -> TaskId {
    service.queues.snapshot()[name][position].id
}

fn written(run: &HookRun) -> Value {
    serde_json::from_slice(&run.hook.write_contexts(&run.contexts).unwrap().unwrap()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_missing_queue_is_an_error_to_append_to_and_empty_otherwise() {
    let service = service(vec![("q", vec![AddonTask::Converge])]).await;
    let id = id(&service, "q", 0);
    assert_eq!(service.append_to_main(AddonTask::Converge), Err(QueueError::NotFound(MAIN.into())));
    assert_eq!((service.exists(MAIN), service.length(MAIN), service.converge_tasks()), (false, 0, 0));
    assert!(service.combine(MAIN, id).is_none() && service.drain("none").unwrap().tasks.is_empty());
    assert!(!service.main_has_pending_run(&"a".into()) && !service.main_has_crd_task_after(id));
}

#[tokio::test(start_paused = true)]
async fn converge_tasks_are_counted_over_main_and_all_twenty_parallel_queues() {
    let (hook, names) = (hook("a"), Vec::from_iter((0..=PARALLEL_QUEUES).map(parallel)));
    assert_eq!((names[19].as_str(), names[20].as_str()), ("parallel_queue_19", "parallel_queue_0"));
    let mut queues = vec![
        (MAIN, vec![AddonTask::Converge, run("a", false), synchronization(&hook, 0), event(&hook, 0, 1)]),
        ("q", vec![synchronization(&hook, 3)]),
    ];
    queues.extend(names.iter().map(|name| (name.as_str(), vec![run("b", true)])));
    let service = service(queues).await;
    assert_eq!(service.converge_tasks(), 2 + 21);
    assert!(service.drain(MAIN).is_none());
    assert_eq!(service.drain(&names[0]).unwrap().tasks.len(), 2);
    assert_eq!((service.length(MAIN), service.exists(&names[0]), service.converge_tasks()), (4, true, 21));
}

#[tokio::test(start_paused = true)]
async fn queries_of_the_main_queue() {
    let [a, b, c] = ["a", "b", "c"].map(ModuleName::from);
    let tasks = vec![
        run("a", true),
        AddonTask::Converge,
        AddonTask::Converge,
        AddonTask::EnsureCrds(c),
        AddonTask::Converge,
        AddonTask::ParallelRun(vec![b.clone()]),
    ];
    let service = service(vec![(MAIN, tasks)]).await;
    assert_eq!((service.main_has_pending_run(&a), service.main_has_pending_run(&b)), (false, true));
    let [first, duplicate, crds] = [0, 2, 3].map(|position| id(&service, MAIN, position));
    service.remove_adjacent_converges(MAIN, first);
    service.remove_adjacent_converges(MAIN, duplicate);
    assert_eq!((service.length(MAIN), service.pending_converges()), (4, 1));
    assert_eq!([first, duplicate, crds].map(|id| service.main_has_crd_task_after(id)), [true, false, false]);
}

#[tokio::test(start_paused = true)]
async fn only_runs_of_one_modules_hook_with_one_allow_failure_are_combined() {
    let (a, b) = (hook("a"), hook("b"));
    for (unrelated, pending_syncs) in [(event(&b, 0, 9), 0), (event(&a, 1, 9), 0), (synchronization(&a, 3), 1)] {
        let mut tasks = vec![event(&a, 2, 1), event(&a, 0, 2), event(&a, 2, 3), event(&a, 0, 4)];
        tasks.extend((pending_syncs > 0).then(|| synchronization(&a, 2)));
        tasks.extend([unrelated, event(&a, 0, 5)]);
        let service = service(vec![("q", tasks)]).await;
        let combined = service.combine("q", id(&service, "q", 0)).unwrap();
        assert_eq!((service.length("q"), combined.pending_syncs.len()), (3, pending_syncs));
        let plain = |number| json!({"binding": "plain", "type": "Event", "watchEvent": "Added", "object": number});
        let group = json!({"binding": "grouped", "type": "Group", "groupName": "g", "snapshots": {"grouped": []}});
        let expected =
            if pending_syncs == 0 { json!([plain(2), group, plain(4)]) } else { json!([plain(2), plain(4), group]) };
        assert_eq!(written(&combined), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn compaction_keeps_order_and_pending_syncs_and_falls_back_to_a_synchronization() {
    let (a, b) = (hook("a"), hook("b"));
    let service =
        service(vec![("q", vec![AddonTask::Converge, event(&a, 0, 1), event(&b, 0, 1), synchronization(&a, 2)])]).await;
    let survivor = || service.queues.snapshot()["q"][1].task.hook_run().unwrap().clone();
    (2..=10_000).for_each(|number| service.append("q", event(&a, 0, number)).unwrap());
    assert!(service.length("q") <= 2 + COMPACT_AT);
    assert_eq!(survivor().pending_syncs, [2]);
    assert!(!a.watches[2].is_synchronized(), "only the survivor's success completes its synchronizations");
    let numbers: Vec<_> =
        written(&survivor()).as_array().unwrap().iter().filter_map(|it| it["object"].as_u64()).collect();
    assert!(numbers.len() > 9_900 && numbers.iter().copied().eq(1..=numbers.len() as u64));

    (10_001..=20_500).for_each(|number| service.append("q", event(&a, 0, number)).unwrap());
    assert!(survivor().contexts.as_slice().len() < 1000);
    assert_eq!(written(&survivor())[0], json!({"binding": "plain", "type": "Synchronization", "objects": []}));
}

#[test]
fn a_collapsed_group_remembers_the_writes_behind_the_contexts_that_it_dropped() {
    let hook = hook("a");
    let grouped = |index| {
        let context = BindingContext::Event {
            watch: 2,
            sequence: index,
            index,
            event: WatchEvent::Added,
            item: WatchedObject::default(),
        };
        AddonTask::Hook(HookRun::new(&hook, context.into()))
    };
    let (mut survivor, mut later) = (grouped(7), grouped(8));
    later.merge_later(vec![grouped(0), grouped(9)]);
    survivor.merge_later(vec![later]);
    let contexts = &survivor.hook_run().unwrap().contexts;
    assert_eq!(contexts.as_slice().len(), 1);
    assert!(contexts.causes().iter().copied().eq(7..=9));

    survivor.merge_later((10..2000).map(grouped).collect());
    assert!(survivor.hook_run().unwrap().contexts.causes().len() < 1000);
}
