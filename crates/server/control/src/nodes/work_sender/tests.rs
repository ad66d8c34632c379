use tarpan_model::{
    alloc::ClientStatus::{Complete, Pending, Running},
    time::Timestamp,
};

use super::{super::undeliverable::undeliverable, *};

/// Allocations by number: two of one large job, one of another, and one of a small job elsewhere.
fn allocs() -> BTreeMap<AllocId, Allocation> {
    let job = |environment: &str, bytes: usize| {
        let job = serde_json::json!({"ID": "j", "Namespace": environment, "Meta": {"m": "x".repeat(bytes)}});
        Arc::new(serde_json::from_value::<tarpan_model::job::Job>(job).unwrap())
    };
    let large = job("heavy", LARGE_JOB_BYTES);
    let jobs = [large.clone(), large, job("heavy", LARGE_JOB_BYTES), job("light", 1)];
    let ids = (1..).map(AllocId::from_u128);
    ids.zip(jobs).map(|(id, job)| (id, Allocation::new(id, job, "g".into(), 0))).collect()
}

/// The allocations in each message that can be sent now, and whether it says `complete`.
fn drain(sender: &mut WorkSender, allocs: &BTreeMap<AllocId, Allocation>) -> Vec<(BTreeSet<AllocId>, bool)> {
    let messages = std::iter::from_fn(|| sender.next(|id| allocs.get(&id), &EncodedJobs::default()));
    messages.map(|it| (it.work.allocs.iter().map(|alloc| alloc.id).collect(), it.work.complete)).collect()
}

fn ids<C: FromIterator<AllocId>>(numbers: &[u128]) -> C {
    numbers.iter().copied().map(AllocId::from_u128).collect()
}

#[test]
fn a_large_job_that_waits_for_its_turn_holds_up_no_other() {
    let (allocs, mut sender) = (allocs(), WorkSender::default());
    sender.queue(ids(&[1, 2, 3, 4]));
    assert_eq!(drain(&mut sender, &allocs), [(ids(&[4]), false)]);
    assert_eq!(sender.take_unasked(), [Namespace::from("heavy")]);
    sender.queue(ids(&[1, 4]));
    assert_eq!(drain(&mut sender, &allocs), [(ids(&[4]), false)]);
    assert!(sender.take_unasked().is_empty());

    for (sent, is_last) in [(&[1, 2][..], false), (&[3], true)] {
        sender.resume("heavy".into(), |id| allocs.get(&id));
        assert_eq!(drain(&mut sender, &allocs), [(ids(sent), is_last)]);
        assert_eq!(sender.take_unasked().is_empty(), is_last);
    }
    sender.queue(ids(&[1]));
    assert_eq!(drain(&mut sender, &allocs), [(ids(&[1]), false)], "a stop needs no turn");
}

/// With a job of its own.
fn heavy(number: u128, status: ClientStatus, is_sticky: bool) -> (AllocId, Allocation) {
    let group = serde_json::json!({"Name": "g", "Tasks": [{"Name": "t"}], "EphemeralDisk": {"Sticky": is_sticky}});
    let job = serde_json::json!({"ID": "j", "Namespace": "heavy", "TaskGroups": [group]});
    let id = AllocId::from_u128(number);
    let mut alloc = Allocation::new(id, Arc::new(serde_json::from_value(job).unwrap()), "g".into(), 0);
    (alloc.record.observed.status, alloc.record.modify_index) = (status, number as u64);
    (id, alloc)
}

#[test]
fn an_environments_jobs_take_only_so_much_of_a_node() {
    let states = [(Complete, false), (Complete, true), (Pending, false), (Pending, false), (Running, false)];
    let mut all: BTreeMap<_, _> = (1..).zip(states).map(|(at, (status, sticky))| heavy(at, status, sticky)).collect();
    let encoded = with_heavy_jobs(&all);
    let light = allocs().remove(&AllocId::from_u128(4)).unwrap().job;
    all.insert(AllocId::from_u128(6), Allocation::new(AllocId::from_u128(6), light, "g".into(), 0));
    let send = |sender: &mut WorkSender, numbers: &[u128]| {
        sender.queue(ids(numbers));
        let Delivery { work, too_large } = sender.next(|id| all.get(&id), &encoded).unwrap();
        (Vec::from_iter(work.allocs.iter().map(|alloc| alloc.id)), work.removed, too_large)
    };
    let mut sender = WorkSender::default();
    assert_eq!(send(&mut sender, &[1, 2]), (ids(&[1, 2]), vec![], vec![]));
    assert_eq!(send(&mut sender, &[3]), (ids(&[3]), ids(&[1]), vec![]), "a finished one makes room");
    let refused = vec![(AllocId::from_u128(4), TooLarge::ForNode)];
    assert_eq!(send(&mut sender, &[4, 6]), (ids(&[6]), ids(&[4]), refused));
    assert_eq!(send(&mut sender, &[1]), (vec![], ids(&[1]), vec![]));

    // On a new connection, what runs and what has data stay.
    assert_eq!(send(&mut WorkSender::default(), &[3, 4, 5, 1, 2]), (ids(&[3, 4, 5, 2]), ids(&[1]), vec![]));
}

/// Gives every job a weight of 101 MiB.
fn with_heavy_jobs(all: &BTreeMap<AllocId, Allocation>) -> EncodedJobs {
    let encoded = EncodedJobs::default();
    for alloc in all.values() {
        encoded.size_of(&alloc.job);
        encoded.weight_of(&alloc.job, |_| 101 << 20);
    }
    encoded
}

/// What is sent, removed and failed.
fn send(
    sender: &mut WorkSender,
    all: &BTreeMap<AllocId, Allocation>,
    numbers: &[u128],
) -> (Vec<AllocId>, Vec<AllocId>, Vec<TooLarge>) {
    sender.queue(ids(numbers));
    let Delivery { work, too_large } = sender.next(|id| all.get(&id), &with_heavy_jobs(all)).unwrap();
    (work.allocs.iter().map(|alloc| alloc.id).collect(), work.removed, too_large.into_iter().map(|it| it.1).collect())
}

#[test]
fn an_update_in_place_has_room_where_a_new_job_has_none() {
    let (mut all, mut sender) = (BTreeMap::from([1, 2, 3].map(|at| heavy(at, Running, true))), WorkSender::default());
    send(&mut sender, &all, &[1, 2]);
    assert_eq!(send(&mut sender, &all, &[3]), (vec![], ids(&[3]), vec![TooLarge::ForNode]));
    for _ in 0..5 {
        all.extend([heavy(1, Running, true)]);
        assert_eq!(send(&mut sender, &all, &[1]), (ids(&[1]), vec![], vec![]));
    }

    // Allocations of one job that each get a version of their own are all kept.
    let shared = all[&AllocId::from_u128(1)].job.clone();
    all.extend(
        [3, 4, 5, 6]
            .map(|at| heavy(at, Running, true))
            .map(|(id, alloc)| (id, Allocation { job: shared.clone(), ..alloc })),
    );
    send(&mut sender, &all, &[3, 4, 5, 6]);
    all.extend([3, 4, 5, 6].map(|at| heavy(at, Running, true)));
    assert_eq!(send(&mut sender, &all, &[3, 4, 5, 6]), (ids(&[3, 4, 5, 6]), vec![], vec![]));
}

#[test]
fn no_allocation_is_both_removed_and_sent_after_that() {
    let mut all = BTreeMap::from([heavy(1, Complete, false), heavy(2, Running, false), heavy(3, Pending, false)]);
    all.extend([heavy(4, Complete, false)]);
    all.get_mut(&AllocId::from_u128(4)).unwrap().job = all[&AllocId::from_u128(2)].job.clone();
    let mut sender = WorkSender::default();
    send(&mut sender, &all, &[1, 2, 4]);
    assert_eq!(send(&mut sender, &all, &[3, 4]), (ids(&[3, 4]), ids(&[1]), vec![]));
}

#[test]
fn one_turn_refuses_all_allocations_of_a_large_job() {
    let mut all = BTreeMap::from([heavy(1, Running, false), heavy(2, Running, false)]);
    let job = serde_json::json!({"ID": "j", "Namespace": "heavy", "Meta": {"m": "x".repeat(2 * PART_BYTES)}});
    let job: Arc<tarpan_model::job::Job> = Arc::new(serde_json::from_value(job).unwrap());
    all.extend([3, 4, 5].map(AllocId::from_u128).map(|id| (id, Allocation::new(id, job.clone(), "g".into(), 0))));
    let mut sender = WorkSender::default();
    send(&mut sender, &all, &[1, 2, 3, 4, 5]);
    sender.resume("heavy".into(), |id| all.get(&id));
    let delivery = sender.next(|id| all.get(&id), &with_heavy_jobs(&all)).unwrap();
    assert_eq!((delivery.too_large.len(), delivery.work.complete), (3, true));
}

#[test]
fn a_sticky_allocation_is_removable_once_it_has_no_data() {
    let ((_, mut ended), (next_id, mut next)) = (heavy(1, Complete, true), heavy(2, Pending, true));
    ended.record.lineage_mut().next = Some(next_id);
    assert!(!is_removable(&ended, |_| Some(&next)));
    next.record.observed.took_disk = true;
    assert!(is_removable(&ended, |_| Some(&next)));

    next.record.observed = undeliverable(&next, TooLarge::ForNode, Timestamp::now()).observed;
    assert!(is_removable(&next, |_| None));
    next.record.observed.tasks[0].events[0].message = "cannot pull the image".into();
    assert!(!is_removable(&next, |_| None), "it may have taken the disk before it failed");
}

#[test]
fn a_new_connection_sends_what_is_needed_first_and_then_the_latest_to_finish() {
    let all = BTreeMap::from([heavy(1, Complete, false), heavy(2, Complete, false), heavy(3, Pending, false)]);
    let mut order: Vec<_> = ids(&[1, 2, 3]);
    sort_by_priority(&mut order, |id| all.get(&id));
    assert_eq!(order, ids::<Vec<_>>(&[3, 2, 1]));
}

#[test]
fn complete_waits_only_for_what_there_was_at_first() {
    let (mut allocs, mut sender) = (allocs(), WorkSender::default());
    sender.queue(ids(&[1]));
    assert!(drain(&mut sender, &allocs).is_empty());
    allocs.remove(&AllocId::from_u128(1));
    sender.queue(ids(&[1, 3]));
    assert_eq!(drain(&mut sender, &allocs), [(ids(&[]), true)]);
    sender.resume("heavy".into(), |id| allocs.get(&id));
    assert_eq!(drain(&mut sender, &allocs), [(ids(&[3]), false)]);
}
