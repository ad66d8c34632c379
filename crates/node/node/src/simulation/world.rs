//! All that outlives an agent in the simulation: the clock, the tasks and networks, and what the server knows.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use tarpan_driver_api::{AllocNetwork, HostPort, TaskExit, TaskId, TaskSpec};
use tarpan_kit::CancellationToken;
use tarpan_model::alloc::Allocation;
use tarpan_model::clock::{Boot, Reading};
use tarpan_model::id::AllocId;
use tarpan_model::time::{Nanos, Timestamp};
use tokio::sync::watch;
use tokio::time::Instant;

use super::script::Act;
use crate::NodeConfig;

const BOOTED_AT: Timestamp = Timestamp::from_unix_seconds(1_800_000_000);
/// A script that has not ended by then is stuck.
const TIME_LIMIT: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy)]
pub(super) enum Kills {
    None,
    /// At the step with this name, after it has been passed so many times. No step is delayed.
    Once(&'static str, usize),
    /// At each step with a chance of one in `one_in`, until there have been `count`. Steps are delayed at random.
    Random {
        one_in: u32,
        count: u32,
    },
}

/// One run of a task, from its start until the driver destroys it.
pub(super) struct Run {
    pub spec: TaskSpec,
    pub started_at: Timestamp,
    /// It may lie in the future. Without one the task runs until it is stopped.
    pub exit: Option<(Timestamp, TaskExit)>,
    /// The text of its `needs_files` when it started, by path.
    pub found: BTreeMap<String, String>,
}

pub(super) struct World {
    pub config: NodeConfig,
    rng: fastrand::Rng,
    kills: Kills,
    killed: CancellationToken,
    /// The time at which the present agent started, and that moment on its runtime's clock.
    uptime: (Duration, Option<Instant>),
    pub steps: Vec<&'static str>,
    pub log: Vec<String>,
    pub faults: Vec<String>,
    /// How many acts of the script are done.
    pub acts_done: usize,

    pub runs: BTreeMap<TaskId, Run>,
    /// Every run that has ever started.
    pub started: BTreeSet<TaskId>,
    pub networks: BTreeMap<String, AllocNetwork>,
    /// The firewall's, by allocation. Each agent builds them anew.
    pub ports: BTreeMap<String, Vec<HostPort>>,
    /// The runs whose calls on `api.sock` have reached the present agent.
    pub heard: BTreeSet<String>,
    /// When the script may next call, so that a socket that nobody serves does not fill up and block it.
    pub next_call: Duration,

    /// The server's records.
    pub allocs: BTreeMap<AllocId, Allocation>,
    /// The value of every variable.
    pub variable: &'static str,
    /// The server has news for the node.
    pub news: watch::Sender<()>,
}

impl World {
    pub fn new(config: NodeConfig, seed: u64, kills: Kills) -> Self {
        Self {
            config,
            rng: fastrand::Rng::with_seed(seed),
            kills,
            killed: CancellationToken::new(),
            uptime: (Duration::ZERO, None),
            steps: Vec::new(),
            log: Vec::new(),
            faults: Vec::new(),
            acts_done: 0,
            runs: BTreeMap::new(),
            started: BTreeSet::new(),
            networks: BTreeMap::new(),
            ports: BTreeMap::new(),
            heard: BTreeSet::new(),
            next_call: Duration::ZERO,
            allocs: BTreeMap::new(),
            variable: "one",
            news: watch::Sender::new(()),
        }
    }

    pub fn uptime(&self) -> Duration {
        self.uptime.0 + self.uptime.1.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn reading(&self) -> Reading {
        let uptime = Nanos::from(self.uptime());
        Reading { boot: Boot(1), uptime, wall: BOOTED_AT + uptime }
    }

    pub fn note(&mut self, what: impl std::fmt::Display) {
        self.log.push(format!("{:>9.3}  {what}", self.uptime().as_secs_f64()));
    }

    /// Ends the simulation as a failure.
    pub fn fault(&mut self, what: String) {
        self.note(format_args!("FAULT: {what}"));
        self.faults.push(what);
        self.killed.cancel();
    }

    pub fn is_over(&mut self, script: &[Act]) -> bool {
        let Some(act) = script.get(self.acts_done) else { return true };
        if self.faults.is_empty() && self.uptime() > TIME_LIMIT {
            self.fault(format!("stuck at {act}; on the node: {:?}", self.leftovers()));
        }
        !self.faults.is_empty()
    }

    /// Gives the token that is set when this agent is to die, and its config.
    pub fn begin_agent(&mut self) -> (CancellationToken, NodeConfig) {
        (self.uptime.1, self.killed) = (Some(Instant::now()), CancellationToken::new());
        self.ports.clear();
        self.heard.clear();
        self.note("an agent starts");
        (self.killed.clone(), self.config.clone())
    }

    /// Tasks go on for a while with no agent.
    pub fn end_agent(&mut self) {
        let away = [0, 50, 3_000][self.rng.usize(..3)];
        self.uptime = (self.uptime() + Duration::from_millis(away), None);
    }

    pub fn delay(&mut self) -> Duration {
        match self.kills {
            Kills::Random { .. } if self.rng.u8(..4) == 0 => Duration::from_millis(self.rng.u64(1..40)),
            Kills::None | Kills::Once(..) | Kills::Random { .. } => Duration::ZERO,
        }
    }

    /// Counts a step, and checks that each running task has all that it needs. False if the agent is dead.
    pub fn survives(&mut self, step: &'static str) -> bool {
        if self.killed.is_cancelled() {
            return false;
        }
        let missing = self.running().find_map(|run| self.missing_for(&run.spec));
        if let Some(missing) = missing {
            self.fault(format!("{step}: {missing}"));
        }
        let is_killed = match &mut self.kills {
            Kills::None => false,
            Kills::Once(name, passed) => *name == step && self.steps.iter().filter(|it| *it == name).count() == *passed,
            Kills::Random { one_in, count } => {
                let is_hit = *count > 0 && self.rng.u32(..*one_in) == 0;
                *count -= u32::from(is_hit);
                is_hit
            }
        };
        self.steps.push(step);
        self.note(format_args!("{step}{}", if is_killed { ": KILLED" } else { "" }));
        if is_killed {
            self.killed.cancel();
        }
        !self.killed.is_cancelled()
    }

    pub fn running(&self) -> impl Iterator<Item = &Run> {
        let now = self.reading().wall;
        self.runs.values().filter(move |run| run.exit.is_none_or(|(at, _)| now < at))
    }

    /// Something that a task with this spec must have while it runs, and lacks.
    pub fn missing_for(&self, spec: &TaskSpec) -> Option<String> {
        let is_open = |port: u16| self.ports.get(&spec.alloc_id).into_iter().flatten().any(|it| it.number == port);
        let files = spec.config.get("needs_files").and_then(|files| files.as_object()).into_iter().flatten();
        let files = files.map(|(path, _)| spec.dirs.alloc_root.join(path));
        let mut paths = files.chain([spec.dirs.local(), spec.dirs.secrets(), spec.dirs.logs()]);
        let what = if let Some(path) = paths.find(|path| !path.exists()) {
            path.display().to_string()
        } else if spec.network.as_ref() != self.networks.get(&spec.alloc_id) {
            "its network".to_owned()
        } else {
            format!("port {} in the firewall", spec.ports.iter().find(|port| !is_open(port.host_port))?.host_port)
        };
        Some(format!("{} lacks {what}", spec.id))
    }

    /// What an allocation still holds that it must have given up when it is reported as finished.
    pub fn held_by(&self, alloc: &Allocation) -> Vec<String> {
        let id = alloc.id.to_string();
        let mut held: Vec<_> =
            self.running().filter(|it| it.spec.alloc_id == id).map(|it| it.spec.id.to_string()).collect();
        if self.networks.contains_key(&id) {
            held.push("its network".to_owned());
        }
        if self.ports.get(&id).is_some_and(|ports| !ports.is_empty()) {
            held.push("its ports".to_owned());
        }
        let secrets = entries(self.config.alloc_dir.join(&id)).flat_map(|task| entries(task.join("secrets")));
        held.extend(secrets.map(|path| path.display().to_string()));
        let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap();
        let dir = self.config.alloc_dir.join(&id).display().to_string();
        held.extend(mounts.lines().filter(|line| line.contains(&dir)).map(str::to_owned));
        held
    }

    /// All that the node has of any allocation.
    pub fn leftovers(&self) -> Vec<String> {
        let runs = self.runs.keys().map(|id| format!("run {id}"));
        let networks = self.networks.keys().map(|id| format!("network {id}"));
        let ports = self.ports.iter().filter(|(_, ports)| !ports.is_empty()).map(|(id, _)| format!("ports of {id}"));
        // The node's own directories there begin with a dot, and hold downloads.
        let is_own = |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let (own, allocs): (Vec<_>, Vec<_>) = entries(self.config.alloc_dir.clone()).partition(is_own);
        let journals = entries(self.config.state_dir.join("allocations"));
        let files = own.into_iter().flat_map(entries).chain(allocs).chain(journals);
        runs.chain(networks).chain(ports).chain(files.map(|path| path.display().to_string())).collect()
    }
}

fn entries(dir: PathBuf) -> impl Iterator<Item = PathBuf> {
    std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}
