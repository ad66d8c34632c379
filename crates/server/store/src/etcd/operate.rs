//! What an operator does to the servers: handing the leadership on, and ending a server's membership.
//!
//! Invariant: any server can do either, and neither rests on the leader's consent. The leader's writes are fenced by
//! its key, whoever removes that.

use std::sync::Arc;

use super::{
    Etcd, EtcdError,
    messages::{Compare, KeyValue, Op, Range, Txn},
};
use crate::Store;

#[derive(Debug, thiserror::Error)]
pub enum OperateError {
    #[error("this is the only server, since it has no `server.etcd` block")]
    OnlyServer,
    #[error("that server has left the cluster")]
    Gone,
    #[error("the leader has changed in the meantime; try again")]
    LeaderChanged,
    #[error(transparent)]
    Etcd(#[from] EtcdError),
}

impl Etcd {
    async fn server_row(&self, id: &str) -> Result<Option<KeyValue>, EtcdError> {
        let answer = self.client.txn(Txn { then: vec![Op::get(self.keys.server(id))], ..Txn::default() }).await?;
        let [mut rows] = answer.found();
        Ok(rows.pop())
    }

    /// A term is the revision at which the leader's key was made, and one transaction cannot both delete a key and
    /// make it. So it takes two, and the key `handover` keeps the other servers out in between.
    async fn hand_over(&self, term: i64, to: KeyValue, own_lease: i64) -> Result<(), OperateError> {
        let (client, keys) = (&self.client, &self.keys);
        let is_member = || Compare::created_at(to.key.clone(), to.create_revision);
        let depose = Txn {
            when: vec![Compare::created_at(keys.leader(), term), is_member()],
            then: vec![
                Op::delete(Range { key: keys.leader(), ..Range::default() }),
                Op::put_leased(keys.handover(), "", own_lease),
            ],
            otherwise: Vec::new(),
        };
        // If an attempt's answer was lost, the repeat fails. So only the second transaction tells how it went.
        client.txn(depose).await?;
        let appoint = Txn {
            when: vec![Compare::absent(keys.leader()), is_member()],
            then: vec![Op::put_leased(keys.leader(), to.value.clone(), to.lease)],
            otherwise: vec![Op::get(keys.leader()), Op::get(to.key.clone())],
        };
        let answer = client.txn(appoint).await?;
        let succeeded = answer.succeeded;
        let [leader, member] = answer.found();
        if succeeded || leader.first().is_some_and(|row| row.lease == to.lease) {
            Ok(())
        } else if member.first().is_none_or(|row| row.lease != to.lease) {
            Err(OperateError::Gone)
        } else {
            Err(OperateError::LeaderChanged)
        }
    }
}

impl Store {
    fn etcd(&self) -> Result<&Arc<Etcd>, OperateError> {
        self.shared.etcd.get().ok_or(OperateError::OnlyServer)
    }

    /// Makes the server with this id the leader, in place of the one of `term`. If it is dropped half-way, the servers
    /// elect a leader after the length of a lease.
    pub async fn transfer_leadership(&self, term: i64, id: &str) -> Result<(), OperateError> {
        let etcd = self.etcd()?;
        let to = etcd.server_row(id).await?.ok_or(OperateError::Gone)?;
        let lease = etcd.client.grant(etcd.settings.lease).await?;
        let outcome = etcd.hand_over(term, to, lease.id).await;
        etcd.client.revoke(lease).await;
        outcome
    }

    /// Ends the lease of the server with this id now, and with it any leadership. One that is alive takes a new lease.
    pub async fn remove_server(&self, id: &str) -> Result<(), OperateError> {
        let etcd = self.etcd()?;
        match etcd.server_row(id).await? {
            Some(row) => Ok(etcd.client.end_lease(row.lease).await?),
            None => Ok(()),
        }
    }
}
