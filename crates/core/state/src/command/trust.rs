//! Making and retiring the cluster's certificate authorities, and enrolling nodes.
//!
//! Invariant: a node's id is enrolled for one secret at a time, and a retired CA is never trusted again.

use std::sync::Arc;

use tarpan_model::{
    cluster::{
        Format,
        trust::{ClusterCa, Enrolment, Trust},
    },
    id::NodeId,
    keyring::RootKey,
    time::Nanos,
};

use super::settings::check_pool_name;
use crate::{Change, Command, Refusal, Snapshot, Txn, refusal::refuse};

/// A chain has a certificate for each, and TLS libraries follow only so many.
const MOST_CAS: usize = 4;
/// For this long after its record was collected, a node can come back without a join token.
const KEPT_WHILE_ABSENT: Nanos = Nanos::hours(365 * 24);

/// Adds a CA, which signs from now on.
#[derive(Debug, Clone)]
pub struct AddCa {
    pub authority: ClusterCa,
    /// It changes nothing in a cluster that has one.
    pub only_first: bool,
}

impl Command for AddCa {
    type Output = ();
    const CAUSE: &str = "AuthorityAdded";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        if txn.format() < Format::TWO {
            refuse!("the cluster makes its CA once all servers are upgraded");
        }
        if self.only_first && txn.current_ca().is_some() {
            return Ok(());
        }
        let mut trust = txn.trust().map(|trust| Trust::clone(trust)).unwrap_or_default();
        if trust.authorities.len() >= MOST_CAS {
            refuse!("the cluster has {MOST_CAS} CAs already; run `tarpan operator ca retire` first");
        }
        trust.authorities.push(ClusterCa { create_time: txn.now, ..self.authority });
        txn.write(Change::PutTrust(Arc::new(trust)));
        Ok(())
    }
}

/// Ends the trust in every CA but the one that signs.
#[derive(Debug, Clone, Copy)]
pub struct RetireCas {
    /// Also if nodes still depend on one.
    pub force: bool,
}

impl Command for RetireCas {
    type Output = ();
    const CAUSE: &str = "AuthoritiesRetired";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let mut trust = txn.trust().map(|trust| Trust::clone(trust)).unwrap_or_default();
        let Some(current) = trust.authorities.pop().filter(|_| !trust.authorities.is_empty()) else {
            refuse!("there is no earlier CA to retire; `tarpan operator ca rotate` makes a new one");
        };
        let behind = txn.enrolments().find(|it| !it.key.is_empty() && it.authority != current.fingerprint);
        let behind = behind.filter(|_| !self.force);
        if let Some(Enrolment { node, .. }) = behind.map(|it| &**it) {
            return Err(Refusal::Conflict(format!(
                "some nodes have no certificate of the new CA yet, such as {node}. Wait until they are back, or purge \
                 them, or pass -force, after which each of them needs a new join command"
            )));
        }
        trust.retired.extend(trust.authorities.into_iter().map(|old| old.fingerprint));
        txn.write(Change::PutTrust(Arc::new(Trust { authorities: vec![current], retired: trust.retired })));
        Ok(())
    }
}

/// Gives a node the right to certificates. The caller has checked its proof.
#[derive(Debug, Clone)]
pub struct Enrol(pub Enrolment);

impl Command for Enrol {
    type Output = ();
    const CAUSE: &str = "NodeEnrolled";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let Self(new) = self;
        check_pool_name(&new.pool)?;
        let of_node = txn.node(new.node).map(|node| &node.secret_digest);
        if of_node.or(txn.enrolment(new.node).map(|old| &old.secret_digest)).is_some_and(|it| *it != new.secret_digest)
        {
            return Err(Refusal::Conflict(format!(
                "node id {} belongs to another node; give this one a data directory of its own",
                new.node
            )));
        }
        txn.write(Change::PutEnrolment(Arc::new(Enrolment { seen_at: (txn.now, txn.index()), ..new })));
        Ok(())
    }
}

/// The credential by which a node was admitted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinProof {
    Enrolment,
    /// The state has its record.
    Record,
    /// A credential that a purge does not revoke, such as a token.
    Other,
}

/// Runs a command for a node whose proof was checked against an earlier state. A purge may have come between.
#[derive(Debug, Clone)]
pub struct UnlessPurged<C> {
    pub node: NodeId,
    pub proof: JoinProof,
    pub command: C,
}

impl<C: Command> Command for UnlessPurged<C> {
    type Output = C::Output;
    const CAUSE: &'static str = C::CAUSE;
    const BOUNDED: bool = C::BOUNDED;

    fn apply(self, txn: &mut Txn<'_>) -> Result<C::Output, Refusal> {
        let holds = match self.proof {
            JoinProof::Enrolment => txn.enrolment(self.node).is_some(),
            JoinProof::Record => txn.node(self.node).is_some(),
            JoinProof::Other => true,
        };
        if !holds {
            refuse!("the node has just been purged");
        }
        self.command.apply(txn)
    }
}

/// A node has shown a certificate of this CA.
#[derive(Debug, Clone)]
pub struct RecordNodeCa {
    pub node: NodeId,
    pub authority: String,
}

impl Command for RecordNodeCa {
    type Output = ();
    const CAUSE: &str = Enrol::CAUSE;

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        if let Some(old) = txn.enrolment(self.node).filter(|old| old.authority != self.authority) {
            let new = Enrolment { authority: self.authority, ..Enrolment::clone(old) };
            txn.write(Change::PutEnrolment(Arc::new(new)));
        }
        Ok(())
    }
}

impl Txn<'_> {
    /// Deletes a node's record. Its enrolment stays, since the machine may only be rebooting.
    pub(super) fn collect_node(&mut self, id: NodeId) {
        self.write(Change::DeleteNode(id));
        let Some(old) = self.enrolment(id) else { return };
        let kept = Enrolment { seen_at: (self.now, self.index()), ..Enrolment::clone(old) };
        self.write(Change::PutEnrolment(Arc::new(kept)));
    }

    pub(super) fn collect_enrolments(&mut self) {
        let is_old = |(time, index)| self.now - self.clock().corrected(time, index) >= KEPT_WHILE_ABSENT;
        let absent = self.enrolments().filter(|it| self.node(it.node).is_none() && is_old(it.seen_at));
        for node in absent.map(|it| it.node).collect::<Vec<_>>() {
            self.write(Change::DeleteEnrolment(node));
        }
    }

    /// In a restore of a state from which `present` descends, keeps out the nodes that were purged in between.
    pub(super) fn keep_purges_of(&mut self, present: &Snapshot) {
        let purged = self.enrolments().filter(|saved| present.enrolment(saved.node).is_none());
        let purged: Vec<_> = purged
            .map(|it| Enrolment { key: String::new(), authority: String::new(), ..Enrolment::clone(it) })
            .collect();
        purged.into_iter().for_each(|row| self.write(Change::PutEnrolment(Arc::new(row))));
    }

    /// In a restore, keeps the CAs and the enrolments of the state that is replaced, so that its nodes can still
    /// connect.
    pub(super) fn keep_trust_of(&mut self, present: &Snapshot) {
        let Some(kept) = present.trust() else { return };
        for key in kept.authorities.iter().filter_map(|authority| present.key(authority.key.key_id)) {
            if self.key(key.id).is_none() {
                // As the oldest key, it seals nothing new.
                self.write(Change::PutKey(Arc::new(RootKey { create_index: 0, ..RootKey::clone(key) })));
            }
        }
        let mut trust = self.trust().map(|trust| Trust::clone(trust)).unwrap_or_default();
        trust.retired.extend(kept.retired.iter().cloned());
        trust.retired.sort();
        trust.retired.dedup();
        let saved = std::mem::take(&mut trust.authorities);
        let only_present = kept.authorities.iter().filter(|it| !saved.contains(it));
        // In the same cluster the present's are the later ones. In another, the saved cluster goes on with its own.
        trust.authorities = match self.cluster_id() == present.cluster_id() {
            true => saved.iter().chain(only_present).cloned().collect(),
            false => only_present.chain(&saved).cloned().collect(),
        };
        trust.authorities.retain(|it| !trust.retired.contains(&it.fingerprint));
        self.write(Change::PutTrust(Arc::new(trust)));
        present.enrolments().for_each(|row| self.write(Change::PutEnrolment(row.clone())));
    }
}
