//! Which states a node may take orders from.

use std::sync::Arc;

use tarpan_model::{
    cluster::{Format, Membership, SyncStatus},
    id::{ClusterId, KeyId, NodeId},
    keyring::RootKey,
    node::NodeInfo,
    time::Nanos,
};
use tarpan_state::{
    Change, HistoryMismatch, ScratchState, Snapshot,
    command::{BeginEpoch, EndInventoryWait, PutEnvironment, PutKey, RegisterNode, restored},
};

use crate::cluster;

const BEGIN: BeginEpoch = BeginEpoch { format: Format::CURRENT };

fn node(number: u128, format: Format) -> RegisterNode {
    let info = NodeInfo { id: NodeId::from_u128(number), format, pool: "default".into(), ..NodeInfo::default() };
    RegisterNode { info: Arc::new(info), secret_digest: Default::default() }
}

fn write(cluster: &mut ScratchState, count: usize) {
    for _ in 0..count {
        cluster.run(PutEnvironment::named(format!("e{}", cluster.view.index()))).unwrap();
    }
}

#[test]
fn a_cluster_keeps_the_id_of_its_first_key_and_then_needs_no_key_for_it() {
    let mut cluster = cluster();
    cluster.run(PutKey(RootKey { id: KeyId::from_u128(7), ..RootKey::default() })).unwrap();
    let before = cluster.log.len();
    cluster.run(BeginEpoch { format: Format::ONE }).unwrap();
    assert_eq!((cluster.log.len(), cluster.view.cluster_id()), (before, Some(ClusterId::from_u128(7))));

    cluster.run(BEGIN).unwrap();
    let mut keyless = Snapshot::default();
    keyless.load(9, cluster.view.rows().filter(|row| !matches!(row, Change::PutKey(_))).collect()).unwrap();
    assert_eq!((keyless.format(), keyless.cluster_id()), (Format::TWO, Some(ClusterId::from_u128(7))));
}

#[test]
fn a_state_descends_from_exactly_the_points_on_its_own_branch() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut first = cluster();
    first.run(BEGIN).unwrap();
    // Each state with the number of the one that it came from.
    let mut states = vec![(first.view.clone(), None)];
    let mut tip = 0;
    for seed in 0..200 {
        // A server that starts on older data begins a term first, like any other.
        let (parent, begins) = if rng.u8(..5) == 0 { (rng.usize(..states.len()), true) } else { (tip, rng.bool()) };
        let mut next = ScratchState::over(states[parent].0.clone(), first.now, seed + 2);
        if begins {
            next.run(BEGIN).unwrap()
        } else {
            write(&mut next, 1)
        }
        tip = states.len();
        states.push((next.view, Some(parent)));
    }
    for (number, (state, _)) in states.iter().enumerate() {
        let ancestors: Vec<_> = std::iter::successors(Some(number), |at| states[*at].1).collect();
        for (other, (seen, _)) in states.iter().enumerate() {
            assert_eq!(state.descends_from(&seen.position().unwrap()), ancestors.contains(&other), "{number} {other}");
        }
    }
}

#[test]
fn a_restore_accepts_its_own_nodes_and_for_an_hour_those_that_joined_since() {
    let mut cluster = cluster();
    cluster.run(BEGIN).unwrap();
    let (known, old, joined_since) = (node(1, Format::TWO), node(2, Format::ONE), node(3, Format::TWO));
    cluster.run(known.clone()).unwrap();
    cluster.run(old.clone()).unwrap();
    let old_and_new = node(4, Format::ONE);
    let saved = cluster.view.clone();
    write(&mut cluster, 1);
    let ahead = Membership::Saw(cluster.view.position().unwrap());
    let mut other = ScratchState::new(cluster.now, 9);
    other.run(BEGIN).unwrap();
    let foreign = Membership::Saw(other.view.position().unwrap());

    cluster.view = restored(&saved, &Snapshot::default(), cluster.now, &mut cluster.rng).unwrap();
    cluster.run(EndInventoryWait).unwrap();
    let check_node_history = |node, membership, minutes| {
        cluster.view.check_node_history(node, membership, cluster.now + Nanos::minutes(minutes))
    };
    assert_eq!(check_node_history(&known, ahead, 600), Ok(SyncStatus::AwaitingInventory));
    assert_eq!(check_node_history(&known, Membership::Unrecorded, 600), Ok(SyncStatus::AwaitingInventory));
    assert_eq!(check_node_history(&old, Membership::Unrecorded, 0), Err(HistoryMismatch::CannotReport));
    assert_eq!(check_node_history(&old_and_new, Membership::Unrecorded, 59), Err(HistoryMismatch::CannotReport));
    assert_eq!(check_node_history(&joined_since, ahead, 59), Ok(SyncStatus::AwaitingInventory));
    assert!(matches!(check_node_history(&joined_since, ahead, 61), Err(HistoryMismatch::OtherHistory { .. })));
    assert_eq!(check_node_history(&joined_since, Membership::Unrecorded, 0), Err(HistoryMismatch::NotKnown));
    assert_eq!(check_node_history(&joined_since, Membership::New, 0), Ok(SyncStatus::Synced));
    assert!(matches!(check_node_history(&known, foreign, 0), Err(HistoryMismatch::OtherCluster { .. })));

    let over_the_other = restored(&saved, &other.view, cluster.now, &mut other.rng).unwrap();
    assert_eq!(
        over_the_other.check_node_history(&joined_since, foreign, cluster.now),
        Ok(SyncStatus::AwaitingInventory)
    );
}
