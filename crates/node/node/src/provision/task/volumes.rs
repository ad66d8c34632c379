//! Finds the host volumes that a task mounts.

use tarpan_driver_api::Mount;
use tarpan_model::job::{Propagation, VolumeMount};
use tarpan_model::node::NodeInfo;
use tarpan_model::task_state::TaskEventType::SetupFailure;

use super::{Additions, TaskProvision};
use crate::alloc::Assignment;
use crate::env::Env;
use crate::provision::{Failure, TaskCx};

#[derive(Default)]
pub(super) struct Volumes;

impl TaskProvision for Volumes {
    type State = ();

    fn wanted(&self, cx: &TaskCx<'_>) -> bool {
        !cx.task().volume_mounts.is_empty()
    }

    async fn prepare(&self, cx: &TaskCx<'_>, (): &mut (), out: &mut Additions) -> Result<(), Failure> {
        let info = cx.machine.info();
        for wanted in &cx.task().volume_mounts {
            out.mounts.push(mount(&info, cx.assignment(), wanted, &out.env)?);
        }
        Ok(())
    }
}

fn mount(info: &NodeInfo, assignment: &Assignment, wanted: &VolumeMount, env: &Env) -> Result<Mount, Failure> {
    let missing = |message: String| Failure::permanent(SetupFailure, message);
    let name = env.expand(&wanted.volume);
    let request =
        assignment.group().volumes.get(&name).ok_or_else(|| missing(format!("the group has no volume {name:?}")))?;
    let source = request.source_for(assignment.index);
    let volume =
        info.host_volumes.get(&source).ok_or_else(|| missing(format!("this node has no host volume {source:?}")))?;
    Ok(Mount {
        host_path: volume.path.clone().into(),
        task_path: env.expand(&wanted.destination).into(),
        read_only: volume.read_only || request.read_only || wanted.read_only,
        propagation: match wanted.propagation_mode {
            Propagation::Private => tarpan_driver_api::Propagation::Private,
            Propagation::HostToTask => tarpan_driver_api::Propagation::HostToTask,
            Propagation::Bidirectional => tarpan_driver_api::Propagation::Bidirectional,
        },
        selinux_label: None,
    })
}
