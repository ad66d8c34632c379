//! The provisions of a task, in the order in which they are prepared before each run.
//!
//! Invariant: none waits on a timer or a sync unless the job asks for something slow.

use std::path::PathBuf;

use tarpan_driver_api::{AllocNetwork, Dns, Mount};

use super::{Failure, TaskCx, call, in_reverse, log_failed_release};
use crate::env::Env;
use crate::task::StopRequest;

/// One thing that a task needs. Any call may be dropped and repeated.
pub(crate) trait TaskProvision: Default {
    /// What it keeps in memory for one task, such as a listener. It is lost with the agent.
    type State: Default;

    /// No other method is called while this is false. If `release` has work to do, an update in place must not be
    /// able to turn it false.
    fn wanted(&self, _cx: &TaskCx<'_>) -> bool {
        true
    }

    /// Before each run. `out` holds what the provisions before this one have added.
    async fn prepare(&self, cx: &TaskCx<'_>, state: &mut Self::State, out: &mut Additions) -> Result<(), Failure>;

    /// In place of `prepare`, for a run that an earlier agent started. It must not harm the task, which runs on even
    /// if this fails.
    async fn resume(&self, _cx: &TaskCx<'_>, _state: &mut Self::State, _out: &mut Additions) -> Result<(), Failure> {
        Ok(())
    }

    /// Runs beside each run, and is dropped at its end. An error fails the task. It is not boxed, so it should box
    /// what it does after its first wait.
    async fn follow(&self, _cx: &TaskCx<'_>, _state: &mut Self::State) -> Result<(), Failure> {
        Ok(())
    }

    /// When a run has ended or has failed to start: drops what the next run must not find.
    fn end_run(state: &mut Self::State) {
        *state = Self::State::default();
    }

    /// After all the allocation's tasks are dead, in reverse order, also if `prepare` failed or was never reached.
    async fn release(&self, _cx: &TaskCx<'_>) -> Result<(), Failure> {
        Ok(())
    }
}

/// What the provisions give the driver for one run.
#[derive(Default)]
pub(crate) struct Additions {
    pub env: Env,
    /// `env` could not be built for a task that is already running, and is empty.
    pub lacks_env: bool,
    pub network: Option<AllocNetwork>,
    pub dns: Option<Dns>,
    pub mounts: Vec<Mount>,
    /// For a task that runs as its environment's user.
    pub environment_uid: Option<u32>,
    /// The host's paths that its sandbox must not show.
    pub hidden: Vec<PathBuf>,
}

macro_rules! provisions {
    ($($file:ident::$provision:ident,)*) => {
        $(mod $file;)*

        #[derive(Default)]
        pub(crate) struct TaskProvisions {
            $($file: $file::$provision,)*
        }

        /// The [`TaskProvision::State`] of each, for one task.
        #[derive(Default)]
        pub(crate) struct ProvisionStates {
            $($file: <$file::$provision as TaskProvision>::State,)*
        }

        impl ProvisionStates {
            pub fn end_run(&mut self) {
                $($file::$provision::end_run(&mut self.$file);)*
            }
        }

        impl TaskProvisions {
            pub async fn prepare(&self, cx: &TaskCx<'_>, states: &mut ProvisionStates) -> Result<Additions, Failure> {
                let mut out = Additions::default();
                $(if self.$file.wanted(cx) {
                    call!("task", $file, "prepare", self.$file.prepare(cx, &mut states.$file, &mut out))?;
                })*
                Ok(out)
            }

            pub async fn resume(&self, cx: &TaskCx<'_>, states: &mut ProvisionStates) -> Additions {
                let mut out = Additions::default();
                $(if self.$file.wanted(cx)
                    && let Err(failure) = call!("task", $file, "resume", self.$file.resume(cx, &mut states.$file, &mut out))
                {
                    cx.note(failure.kind, failure.message);
                })*
                out
            }

            pub async fn follow(&self, cx: &TaskCx<'_>, states: &mut ProvisionStates) {
                tokio::join!($(async {
                    if self.$file.wanted(cx) && let Err(failure) = self.$file.follow(cx, &mut states.$file).await {
                        cx.cell.update(|state| {
                            state.task_mut(cx.number).request_stop(StopRequest::Fail, failure.kind, failure.message);
                        });
                    }
                }),*);
            }

            pub async fn release(&self, cx: &TaskCx<'_>) {
                in_reverse!($({
                    if self.$file.wanted(cx) {
                        log_failed_release(cx, call!("task", $file, "release", self.$file.release(cx)));
                    }
                })*);
            }
        }
    };
}

provisions! {
    network::Network,
    environment::Environment,
    permissions::Permissions,
    directory::Directory,
    api_socket::ApiSocket,
    file_ownership::FileOwnership,
    identity::Identity,
    payload::Payload,
    artifacts::Artifacts,
    templates::Templates,
    volumes::Volumes,
    user::User,
    dns::DnsSettings,
    published_ports::PublishedPorts,
}

/// Replaces [`TaskProvisions::resume`] for a quarantined allocation, whose job must not be read.
pub(crate) use self::network::isolate as resume_in_quarantine;
