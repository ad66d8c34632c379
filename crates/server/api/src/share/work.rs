//! Runs heavy work in turns, away from the threads that serve connections.
//!
//! Invariant: when a caller hangs up, its queued work is dropped, and its running work is signalled. A turn lasts until
//! the work has really ended, so hanging up gains nobody a thread.

use std::{task::Poll, time::Duration};

use futures_util::future::BoxFuture;
use tarpan_kit::Turns;
use tokio::time::timeout;

use super::{Requester, Tenant, TenantAccount};
use crate::{
    error::{Error, Result},
    reply::Reply,
    request::{Request, offload},
    route::ActionFn,
};

const LONGEST_TURN: Duration = Duration::from_secs(60);

/// A kind of work. Each has its own turns, so that nothing quick or urgent waits behind something slow.
#[derive(Debug, Clone, Copy)]
pub(crate) enum WorkClass {
    /// Linear in one record or one body.
    Short,
    /// Grows with the cluster.
    List,
    /// Parses, validates or plans a job, and changes nothing.
    Check,
    /// Prepares a change.
    Write,
}

struct ClassTurns {
    tenants: Turns<Tenant>,
    requesters: Turns<Requester>,
}

impl ClassTurns {
    /// A requester has twice a tenant's turns, and there are three times as many in all.
    fn new(per_tenant: usize) -> Self {
        Self { tenants: Turns::new(usize::MAX, per_tenant), requesters: Turns::new(3 * per_tenant, 2 * per_tenant) }
    }
}

/// In the order of [`WorkClass`].
pub(super) struct WorkTurns([ClassTurns; 4]);

impl Default for WorkTurns {
    fn default() -> Self {
        // Reading a job can take much memory.
        Self([4, 4, 2, 2].map(ClassTurns::new))
    }
}

impl TenantAccount {
    /// Once begun, the work runs to its end. The future must be polled to its end or dropped, or it may keep a turn.
    pub async fn run_in_turn<T: Send + 'static>(
        &self,
        class: WorkClass,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ClassTurns { tenants, requesters } = &self.shares.turns.0[class as usize];
        let turns = (tenants.take(self.tenant.clone()).await, requesters.take(self.tenant.requester.clone()).await);
        let running = offload(move || {
            let _turns = turns;
            work()
        });
        timeout(LONGEST_TURN, running).await.map_err(|_| {
            let seconds = LONGEST_TURN.as_secs();
            Error::invalid(format!("this request takes more than {seconds} seconds of work; ask for less at once"))
        })?
    }
}

impl Request {
    /// Long work should look at [`Self::is_wanted`] as it goes.
    pub async fn run_in_turn<T: Send + 'static>(
        self,
        class: WorkClass,
        work: impl FnOnce(Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (account, abandon_on_drop) = (self.account.clone(), self.abandoned.clone().drop_guard());
        let output = account.run_in_turn(class, move || self.ensure_wanted().and_then(|()| work(self))).await?;
        abandon_on_drop.disarm();
        Ok(output)
    }

    /// False once nobody waits for the work. Its result is then thrown away, so it may stop anywhere.
    pub fn is_wanted(&self) -> bool {
        !self.abandoned.is_cancelled()
    }

    /// [`Self::is_wanted`], for `?`.
    pub fn ensure_wanted(&self) -> Result<()> {
        if self.is_wanted() { Ok(()) } else { Err(Error::unavailable("the caller has hung up")) }
    }
}

/// Runs a handler in a turn up to its first wait, which is the part that reads its body, and the rest as usual.
pub(crate) async fn begin_in_turn(request: Request, class: WorkClass, action: ActionFn) -> Result<Reply> {
    let begin = move |request| -> Result<BoxFuture<'static, Result<Reply>>> {
        let mut handler = action(request);
        // A handler that has to wait is polled again right afterwards, which gives it the real waker.
        Ok(match handler.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop())) {
            Poll::Ready(reply) => Box::pin(std::future::ready(reply)),
            Poll::Pending => handler,
        })
    };
    request.run_in_turn(class, begin).await?.await
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};

    use futures_util::FutureExt;
    use parking_lot::Mutex;

    use super::*;

    #[tokio::test]
    async fn abandoned_work_keeps_its_turn_and_delays_only_its_own_tenant() {
        let first = TenantAccount::for_test();
        let account = |host: u8, environment: &str| TenantAccount {
            tenant: Tenant { environment: Some(environment.into()), ..Tenant::at([192, 0, 2, host].into()) },
            ..first.clone()
        };
        let (release, blocked) = mpsc::channel::<()>();
        let blocked = Arc::new(Mutex::new(blocked));
        let abandon_many = |account: TenantAccount| {
            for _ in 0..20 {
                let blocked = blocked.clone();
                assert!(
                    account.run_in_turn(WorkClass::Check, move || Ok(blocked.lock().recv())).now_or_never().is_none()
                );
            }
            Arc::strong_count(&blocked) - 1
        };
        assert_eq!(abandon_many(account(1, "a")), 2);
        account(1, "b").run_in_turn(WorkClass::Check, || Ok(())).await.unwrap();
        account(1, "a").run_in_turn(WorkClass::Write, || Ok(())).await.unwrap();
        assert_eq!(["b", "c", "d"].map(|environment| abandon_many(account(1, environment))), [4; 3]);
        account(2, "a").run_in_turn(WorkClass::Check, || Ok(())).await.unwrap();
        drop(release);
        account(1, "a").run_in_turn(WorkClass::Check, || Ok(())).await.unwrap();
    }

    #[tokio::test]
    async fn nobody_waits_for_work_that_outlasts_a_turn() {
        tokio::time::pause();
        let (account, (_release, blocked)) = (TenantAccount::for_test(), mpsc::channel::<()>());
        let (outcome, ()) = tokio::join!(
            account.run_in_turn(WorkClass::List, move || Ok(blocked.recv())),
            tokio::time::advance(2 * LONGEST_TURN)
        );
        assert!(outcome.unwrap_err().message.contains("more than 60 seconds"));
    }
}
