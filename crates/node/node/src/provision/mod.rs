//! What the node provides for an allocation or a task: directories, networks, tokens, templates and the like.
//!
//! There are two ordered lists, in [`alloc`] and [`task`], and a file for each provision. The runners call the lists.
//! The few functions that are needed outside a call, such as at the agent's start, are exported beside each list.
//!
//! Invariant: any call may be dropped at an `await`, or die with the agent, and is then made again by the next one.
//! So a provision finds what it made by the allocation's id and the task's name, and makes nothing twice. The
//! simulation kills the agent before and after each call.

pub(crate) mod alloc;
mod context;
mod failure;
pub(crate) mod task;

pub(crate) use self::context::{AllocCx, TaskCx};
pub(crate) use self::failure::Failure;

/// Each is one value for the whole node, so its fields hold what all allocations share, such as limits.
#[derive(Default)]
pub(crate) struct Provisions {
    pub alloc: alloc::AllocProvisions,
    pub task: task::TaskProvisions,
}

/// Runs the blocks, last first.
macro_rules! in_reverse {
    () => {};
    ($first:block $($rest:block)*) => {
        crate::provision::in_reverse!($($rest)*);
        $first
    };
}
use in_reverse;

/// Makes one call of a provision. The future is boxed, so a runner keeps no memory for calls that it does not make.
macro_rules! call {
    ($list:literal, $file:ident, $moment:literal, $call:expr) => {{
        #[cfg(test)]
        crate::simulation::step(concat!("before ", $moment, " of ", $list, "::", stringify!($file))).await;
        let outcome = Box::pin($call).await;
        #[cfg(test)]
        crate::simulation::step(concat!("after ", $moment, " of ", $list, "::", stringify!($file))).await;
        outcome
    }};
}
use call;

/// A release that fails does not hold up the others, nor the allocation's end.
fn log_failed_release(cx: &AllocCx, outcome: Result<(), Failure>) {
    if let Err(failure) = outcome {
        tracing::warn!(alloc = %cx.cell.id, "{}", failure.message);
    }
}
