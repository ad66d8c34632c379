//! The provisions of an allocation, in the order in which they are prepared.

use std::net::IpAddr;

use super::{AllocCx, Failure, call, in_reverse, log_failed_release};

/// One thing that an allocation needs. Any call may be dropped and repeated.
pub(crate) trait AllocProvision: Default {
    /// No other method is called while this is false. If `release` has work to do, an update in place must not be
    /// able to turn it false.
    fn wanted(&self, _cx: &AllocCx) -> bool {
        true
    }

    /// Before any task starts. The allocation's state is saved by then.
    async fn prepare(&self, _cx: &AllocCx, _out: &mut AllocAdditions) -> Result<(), Failure> {
        Ok(())
    }

    /// For an allocation that an earlier agent has begun to prepare, before all else. Its tasks may be running, and
    /// must not be harmed.
    async fn resume(&self, _cx: &AllocCx) {}

    /// Runs from before `prepare` until all tasks are dead, and is then dropped. It is not boxed, so it should box
    /// what it does after its first wait.
    async fn follow(&self, _cx: &AllocCx) {}

    /// After all tasks are dead, in reverse order, also if `prepare` failed or was never reached. Only then is the
    /// allocation reported as finished.
    async fn release(&self, _cx: &AllocCx) -> Result<(), Failure> {
        Ok(())
    }
}

/// What is saved when the allocation is marked as set up.
#[derive(Default)]
pub(crate) struct AllocAdditions {
    /// Its address, if it has a network of its own.
    pub address: Option<IpAddr>,
}

macro_rules! provisions {
    ($($file:ident::$provision:ident,)*) => {
        $(pub(crate) mod $file;)*

        #[derive(Default)]
        pub(crate) struct AllocProvisions {
            $($file: $file::$provision,)*
        }

        impl AllocProvisions {
            pub async fn prepare(&self, cx: &AllocCx) -> Result<AllocAdditions, Failure> {
                let mut out = AllocAdditions::default();
                $(if self.$file.wanted(cx) {
                    call!("alloc", $file, "prepare", self.$file.prepare(cx, &mut out))?;
                })*
                Ok(out)
            }

            pub async fn resume(&self, cx: &AllocCx) {
                $(if self.$file.wanted(cx) {
                    call!("alloc", $file, "resume", self.$file.resume(cx));
                })*
            }

            pub async fn follow(&self, cx: &AllocCx) {
                tokio::join!($(async {
                    if self.$file.wanted(cx) {
                        self.$file.follow(cx).await;
                    }
                }),*);
            }

            pub async fn release(&self, cx: &AllocCx) {
                in_reverse!($({
                    if self.$file.wanted(cx) {
                        log_failed_release(cx, call!("alloc", $file, "release", self.$file.release(cx)));
                    }
                })*);
            }
        }
    };
}

provisions! {
    disconnect::Disconnect,
    deployment_health::DeploymentHealth,
    template_restarts::TemplateRestarts,
    directory::Directory,
    sticky_disk::StickyDisk,
    network::Network,
    published_ports::PublishedPorts,
    node_address::NodeAddress,
    services::Services,
}
