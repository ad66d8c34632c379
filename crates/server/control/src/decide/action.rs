//! What a decider can ask for.

use std::{any::Any, fmt::Debug, sync::Arc};

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use tarpan_model::{
    id::{JobKey, Namespace},
    time::Timestamp,
};
use tarpan_state::{Command, Executed, Refusal, Snapshot, command::Transitions, execute};
use tarpan_store::{Store, SubmitError};

use super::QueuedEval;
use crate::ScopedStore;

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// Submit a command. Make it with [`Action::submit`].
    Submit(AnyCommand),
    /// The same for [`Transitions`], which are merged with those of other deciders into one commit.
    Transitions(Transitions),
    /// Have the planner deal with those of these evaluations that are still open.
    Evaluate(Vec<QueuedEval>),
}

impl Action {
    /// The command's output is dropped and a refusal is no error: the next decision reads the outcome from the state.
    /// Commands are compared, so that one that changed nothing is not repeated at once.
    pub fn submit<C>(command: C) -> Self
    where
        C: Command<Output: Send> + Debug + Clone + PartialEq + Send + Sync + 'static,
    {
        Self::Submit(AnyCommand(Arc::new(command)))
    }

    /// Whether it names a row of another environment. A submitted command is checked as it is applied instead.
    pub(crate) fn reaches_outside(&self, environment: &Namespace, view: &Snapshot) -> bool {
        let is_foreign = |job: &JobKey| job.namespace != *environment;
        match self {
            Self::Submit(_) => false,
            Self::Transitions(Transitions { allocs, evals }) => {
                evals.values().any(|request| is_foreign(&request.job))
                    || allocs.keys().filter_map(|id| view.alloc(*id)).any(|alloc| is_foreign(&alloc.job_key))
            }
            Self::Evaluate(evals) => {
                evals.iter().filter_map(|queued| view.eval(queued.eval)).any(|eval| is_foreign(&eval.job_key))
            }
        }
    }
}

/// A [`Command`] of any type.
#[derive(Debug, Clone)]
pub struct AnyCommand(Arc<dyn ErasedCommand>);

impl AnyCommand {
    /// Runs it on a snapshot without a store, as a simulation does.
    pub fn execute(&self, view: &Snapshot, now: Timestamp, rng: &mut fastrand::Rng) -> Result<Executed<()>, Refusal> {
        self.0.execute(view, now, rng)
    }

    /// Through `scope`, if the decider is an environment's.
    pub(crate) async fn submit(&self, store: &Store, scope: Option<&ScopedStore>) -> Result<(), SubmitError> {
        self.0.submit(store, scope).await
    }
}

impl PartialEq for AnyCommand {
    fn eq(&self, other: &Self) -> bool {
        self.0.equals(&*other.0)
    }
}

/// [`Command`] has constants and is consumed by value, so it cannot be a trait object itself.
trait ErasedCommand: Any + Debug + Send + Sync {
    fn execute(&self, view: &Snapshot, now: Timestamp, rng: &mut fastrand::Rng) -> Result<Executed<()>, Refusal>;
    fn submit<'a>(&self, store: &'a Store, scope: Option<&'a ScopedStore>) -> BoxFuture<'a, Result<(), SubmitError>>;
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<C> ErasedCommand for C
where
    C: Command<Output: Send> + Debug + Clone + PartialEq + Send + Sync + 'static,
{
    fn execute(&self, view: &Snapshot, now: Timestamp, rng: &mut fastrand::Rng) -> Result<Executed<()>, Refusal> {
        execute(view, self.clone(), now, rng).map(|executed| Executed { output: (), change: executed.change })
    }

    fn submit<'a>(&self, store: &'a Store, scope: Option<&'a ScopedStore>) -> BoxFuture<'a, Result<(), SubmitError>> {
        match scope {
            Some(scope) => scope.submit(self.clone()).map_ok(drop).boxed(),
            None => store.submit(self.clone()).map_ok(drop).boxed(),
        }
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}
