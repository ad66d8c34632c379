//! The tasks of the add-on queues.

use std::sync::Arc;

use tarpan_bundle::Owner;
use tarpan_kit::queues;
use tarpan_model::id::ModuleName;

use crate::hook::{Context, Contexts, Hook};

pub type Outcome = queues::Outcome<Task>;
pub type Turn = queues::Turn<Task>;

#[derive(Clone)]
pub enum Task {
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
    pub contexts: Contexts,
    pub allow_failure: bool,
    /// The watches whose first synchronization is done when this task has succeeded.
    pub owes: Vec<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Key {
    Converge,
    Module(ModuleName),
    /// Apart from the module's lane, since its run may wait for its kinds from further ahead in the queue.
    Kinds(ModuleName),
    /// With `allowFailure`, where that matters.
    Hook(Owner, String, bool),
}

impl HookRun {
    /// The contexts must be those of one binding.
    pub fn new(hook: &Arc<Hook>, mut contexts: Contexts) -> Self {
        let binding = contexts.as_slice().first().and_then(|context| hook.binding(context));
        let allow_failure = binding.is_some_and(|binding| binding.allow_failure);
        contexts.collapse_groups(hook);
        Self { hook: hook.clone(), contexts, allow_failure, owes: Vec::new() }
    }

    /// It is a `beforeAll` or `afterAll` run.
    pub fn is_phase(&self) -> bool {
        matches!(self.contexts.as_slice(), [Context::Phase(_)])
    }

    pub fn is_awaited(&self) -> bool {
        self.owes.iter().any(|watch| self.hook.watches[*watch].binding.is_awaited)
    }
}

impl queues::Task for Task {
    type Key = Key;

    fn lane(&self) -> Option<Key> {
        Some(match self {
            Self::Run { module, .. } | Self::Delete(module) | Self::Purge(module) => Key::Module(module.clone()),
            Self::EnsureCrds(module) => Key::Kinds(module.clone()),
            Self::Hook(run) if !run.is_phase() => Key::Hook(run.hook.part.owner.clone(), run.hook.path.clone(), false),
            Self::GlobalStartup | Self::Converge | Self::ParallelRun(_) | Self::Hook(_) => Key::Converge,
        })
    }

    fn compaction_key(&self) -> Option<Key> {
        let run = self.hook_run().filter(|run| !run.is_phase())?;
        Some(Key::Hook(run.hook.part.owner.clone(), run.hook.path.clone(), run.allow_failure))
    }
}

impl Task {
    pub fn hook_run(&self) -> Option<&HookRun> {
        if let Self::Hook(run) = self { Some(run) } else { None }
    }

    pub fn owner(&self) -> Owner {
        match self {
            Self::GlobalStartup | Self::Converge | Self::ParallelRun(_) => Owner::Global,
            Self::Run { module, .. } | Self::Delete(module) | Self::Purge(module) | Self::EnsureCrds(module) => {
                Owner::Module(module.clone())
            }
            Self::Hook(run) => run.hook.part.owner.clone(),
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
            Self::Hook(run) if run.hook.part.owner == Owner::Global => "GlobalHookRun",
            Self::Hook(_) => "ModuleHookRun",
        }
    }

    pub fn is_part_of_converge(&self) -> bool {
        match self {
            Self::Run { by_converge, .. } => *by_converge,
            Self::Hook(run) => run.is_phase() || !run.owes.is_empty(),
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

    /// Compacts and combines. The survivor takes over the contexts, in order, and whatever the others owed.
    pub fn absorb(&mut self, later: Vec<Self>) {
        let Self::Hook(survivor) = self else { return };
        for task in later {
            if let Self::Hook(run) = task {
                survivor.contexts.extend(run.contexts);
                survivor.owes.extend(run.owes);
            }
        }
        survivor.contexts.collapse_groups(&survivor.hook);
    }
}
