//! How long a node's right to certificates lasts.

use std::sync::Arc;

use tarpan_model::{cluster::trust::Enrolment, id::NodeId, node::NodeInfo, time::Nanos};
use tarpan_state::{
    Refusal, ScratchState,
    command::{CollectNodes, Enrol, ExpireHeartbeat, JoinProof, PurgeNode, RegisterNode, Retention, UnlessPurged},
};

use super::cluster;

const NODE: NodeId = NodeId::from_u128(1);

fn enrol(secret: &'static str) -> Enrol {
    Enrol(Enrolment { node: NODE, pool: "default".into(), secret_digest: secret.into(), ..Enrolment::default() })
}

fn register() -> RegisterNode {
    let info = NodeInfo { id: NODE, pool: "default".into(), ..NodeInfo::default() };
    RegisterNode { info: Arc::new(info), secret_digest: "own".into() }
}

fn with_node() -> ScratchState {
    let mut cluster = cluster();
    cluster.run(enrol("own")).unwrap();
    cluster.run(register()).unwrap();
    cluster
}

/// Whether the node has a record, and an enrolment.
fn collect_after(cluster: &mut ScratchState, days: i64, retention: Retention) -> (bool, bool) {
    cluster.now = cluster.now + Nanos::hours(24 * days);
    cluster.run(CollectNodes(retention)).unwrap();
    (cluster.view.node(NODE).is_some(), cluster.view.enrolment(NODE).is_some())
}

#[test]
fn an_enrolment_outlasts_its_nodes_record_by_a_year_unless_it_is_purged() {
    let mut cluster = with_node();
    assert_eq!(collect_after(&mut cluster, 1000, Retention::default()), (true, true));
    cluster.run(ExpireHeartbeat(NODE)).unwrap();
    assert_eq!(collect_after(&mut cluster.clone(), 0, Retention::NONE), (false, true));
    assert_eq!(collect_after(&mut cluster, 1, Retention::default()), (false, true));
    assert!(matches!(cluster.run(enrol("another")), Err(Refusal::Conflict(_))));

    let mut purged = cluster.clone();
    purged.run(PurgeNode(NODE)).unwrap();
    assert!(purged.view.enrolment(NODE).is_none());
    assert_eq!(collect_after(&mut cluster, 364, Retention::default()), (false, true));
    assert_eq!(collect_after(&mut cluster, 1, Retention::default()), (false, false));
}

#[test]
fn what_a_node_asked_for_before_its_purge_does_not_bring_it_back() {
    for proof in [JoinProof::Enrolment, JoinProof::Record] {
        let mut cluster = with_node();
        cluster.run(UnlessPurged { node: NODE, proof, command: register() }).unwrap();
        cluster.run(PurgeNode(NODE)).unwrap();
        assert!(cluster.run(UnlessPurged { node: NODE, proof, command: register() }).is_err());
        assert!(cluster.run(UnlessPurged { node: NODE, proof, command: enrol("own") }).is_err());
        cluster.run(UnlessPurged { node: NODE, proof: JoinProof::Other, command: enrol("own") }).unwrap();
    }
}
