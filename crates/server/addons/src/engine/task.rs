//! The tasks of the add-on queues.

use std::sync::Arc;

use tarpan_bundle::Owner;
use tarpan_kit::queues;
use tarpan_model::id::ModuleName;

use crate::hook::{BindingContext, BindingContexts, Hook};

pub type Outcome = queues::Outcome<AddonTask>;
pub type Turn = queues::Turn<AddonTask>;

#[derive(Clone)]
pub enum AddonTask {
    /// Loads the global hooks, runs `onStartup`, and starts their watches and schedules.
    GlobalStartup,
    Converge,
    EnsureCrds(ModuleName),
    Run {
        module: ModuleName,
        by_converge: bool,
    },
    ParallelRun(Vec<ModuleName>),
    Delete(ModuleName),
    /// Stops the jobs of a module that is no longer in the bundle, and so has no hooks.
    Purge(ModuleName),
    Hook(HookRun),
}

#[derive(Clone)]
pub struct HookRun {
    pub hook: Arc<Hook>,
    pub contexts: BindingContexts,
    pub allow_failure: bool,
    /// The watches whose first synchronization is done when this task has succeeded.
    pub pending_syncs: Vec<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum LaneKey {
    Converge,
    Module(ModuleName),
    /// Apart from the module's lane, since its run may wait for its kinds from further ahead in the queue.
    Kinds(ModuleName),
    /// With `allowFailure`, where that matters.
    Hook(Owner, String, bool),
}

impl HookRun {
    /// The contexts must be those of one binding.
    pub fn new(hook: &Arc<Hook>, mut contexts: BindingContexts) -> Self {
        let binding = contexts.as_slice().first().and_then(|context| hook.binding(context));
        let allow_failure = binding.is_some_and(|binding| binding.allow_failure);
        contexts.collapse_groups(hook);
        Self { hook: hook.clone(), contexts, allow_failure, pending_syncs: Vec::new() }
    }

    /// It is a `beforeAll` or `afterAll` run.
    pub fn is_phase(&self) -> bool {
        matches!(self.contexts.as_slice(), [BindingContext::Phase(_)])
    }

    pub fn is_awaited(&self) -> bool {
        self.pending_syncs.iter().any(|watch| self.hook.watches[*watch].binding.is_awaited)
    }
}

impl queues::Task for AddonTask {
    type Key = LaneKey;

    fn lane(&self) -> Option<LaneKey> {
        Some(match self {
            Self::Run { module, .. } | Self::Delete(module) | Self::Purge(module) => LaneKey::Module(module.clone()),
            Self::EnsureCrds(module) => LaneKey::Kinds(module.clone()),
            Self::Hook(run) if !run.is_phase() => {
                LaneKey::Hook(run.hook.component.owner.clone(), run.hook.path.clone(), false)
            }
            Self::GlobalStartup | Self::Converge | Self::ParallelRun(_) | Self::Hook(_) => LaneKey::Converge,
        })
    }

    fn compaction_key(&self) -> Option<LaneKey> {
        let run = self.hook_run().filter(|run| !run.is_phase())?;
        Some(LaneKey::Hook(run.hook.component.owner.clone(), run.hook.path.clone(), run.allow_failure))
    }
}

impl AddonTask {
    pub fn hook_run(&self) -> Option<&HookRun> {
        if let Self::Hook(run) = self { Some(run) } else { None }
    }

    pub fn owner(&self) -> Owner {
        match self {
            Self::GlobalStartup | Self::Converge | Self::ParallelRun(_) => Owner::Global,
            Self::Run { module, .. } | Self::Delete(module) | Self::Purge(module) | Self::EnsureCrds(module) => {
                Owner::Module(module.clone())
            }
            Self::Hook(run) => run.hook.component.owner.clone(),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::GlobalStartup => "GlobalStartup",
            Self::Converge => "ConvergeModules",
            Self::EnsureCrds(_) => "ModuleEnsureCRDs",
            Self::Run { .. } => "ModuleRun",
            Self::ParallelRun(_) => "ParallelModuleRun",
            Self::Delete(_) => "ModuleDelete",
            Self::Purge(_) => "ModulePurge",
            Self::Hook(run) if run.hook.component.owner == Owner::Global => "GlobalHookRun",
            Self::Hook(_) => "ModuleHookRun",
        }
    }

    pub fn is_part_of_converge(&self) -> bool {
        match self {
            Self::Run { by_converge, .. } => *by_converge,
            Self::Hook(run) => run.is_phase() || !run.pending_syncs.is_empty(),
            _ => true,
        }
    }

    pub fn runs(&self, name: &ModuleName) -> bool {
        match self {
            Self::Run { module, .. } => module == name,
            Self::ParallelRun(modules) => modules.contains(name),
            _ => false,
        }
    }

    /// Compacts and combines. The survivor takes over the contexts, in order, and the others' pending synchronizations.
    pub fn merge_later(&mut self, later: Vec<Self>) {
        let Self::Hook(survivor) = self else { return };
        for task in later {
            if let Self::Hook(run) = task {
                survivor.contexts.extend(run.contexts);
                survivor.pending_syncs.extend(run.pending_syncs);
            }
        }
        survivor.contexts.collapse_groups(&survivor.hook);
    }
}
