//! The script language of the scenarios. Jobs and nodes are described as in [`crate::sketch`].
//!
//! | Order | Effect |
//! |---|---|
//! | `nodes a b rack=r1` | They join, come back, or change. `n*20` is twenty of them |
//! | `run web count=2` | Registers the job, with these words added to those it was last run with |
//! | `stop web`, `purge web`, `scale web 3`, `revert web 0`, `evaluate web`, `force web` | As the job commands |
//! | `promote web`, `pause web`, `resume web`, `fail web` | As the deployment commands |
//! | `crash web[0]`, `move web[0]`, `halt crunch[0]` | Its task fails; `alloc stop`; the same for batch work |
//! | `vouch web[0]` | It is declared healthy by hand |
//! | `cut a`, `mend a`, `forget a` | Its link breaks, or works again; `node purge` |
//! | `unplug a`, `slow a by=20s` | It loses power, until `mend`; its messages take that long, each way |
//! | `drain a b`, `drain a within=1m`, `undrain a`, `close a`, `open a` | Drains and eligibility |
//! | `set preemption`, `set spread`, `collect`, `restart`, `restart 1h` | Settings, GC, a leader after downtime |
//! | `failover`, `failover -2h`, `servers 3` | Another server leads, with its clock that far ahead; a shared log |
//! | `sweep`, `dispatch crunch 20 90` | Collects only what is old enough; that many dispatches, of that priority |
//! | `save`, `restore`, `restore offline`, `rollback` | A snapshot; the leader starts on it without being told |
//! | `elsewhere 5m`, `accept`, `release web`, `tidy a` | Nodes reach another cluster; `operator recovery`; node GC |
//! | `freeze 20s` | The leader is paused |
//! | `step 2h`, `step 0s`, `skew a by=-2h` | The leader's wall clock is set that far ahead of the true time; a node's |
//! | `quota prod 500 3`, `quota prod 500 3 800` | An environment's memory, allocations and CPU |
//! | `suspend prod`, `wake prod`, `expire prod 5m`, `destroy prod` | Its life |
//! | `wait 1m`, `clock 2026-03-07T00:00:00Z` | Time passes; it starts anew from then |
//! | `show web`, `show web rack`, `ports web`, `plan web count=3` | Tells where it runs, or what a change would do |

use std::collections::BTreeMap;

use expect_test::Expect;
use tarpan_model::{
    alloc::Allocation,
    id::{DeploymentId, JobKey, NodeId},
    node::NodeInfo,
    placement::GroupChanges,
    scheduling::Algorithm,
    time::Nanos,
};
use tarpan_scheduler::Scheduler;
use tarpan_state::{Refusal, ScratchState, command::*};

use crate::{
    sketch,
    transcript::{alloc_name, node_name},
    world::World,
};

/// Plays `given` in silence, lets a minute pass, and then expects the transcript of `then`. Orders are separated by
/// `;`, and the cluster comes to rest after each. Those joined by `&` are given at once.
#[track_caller]
pub fn check(given: &str, then: &str, expected: Expect) {
    let mut scenario = Scenario::new(0);
    scenario.play(given);
    scenario.world.advance(Nanos::minutes(1));
    scenario.world.transcript.text.clear();
    scenario.world.transcript.start = scenario.world.now;
    scenario.play(then);
    expected.assert_eq(&scenario.world.transcript.text);
}

pub struct Scenario {
    pub world: World,
    /// The words that each job was last run with.
    jobs: BTreeMap<JobKey, String>,
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        Self { world: World::new(seed), jobs: BTreeMap::new() }
    }

    pub fn play(&mut self, script: &str) {
        for orders in script.split(';').filter(|orders| !orders.trim().is_empty()) {
            orders.split('&').for_each(|order| self.give(order));
            self.world.settle();
        }
    }

    pub fn give(&mut self, order: &str) {
        let words: Vec<_> = order.split_whitespace().collect();
        if let Err(refusal) = self.carry_out(&words) {
            self.say(&format!("refused: {refusal}"));
        }
    }

    /// The next `run` describes the job from the start.
    pub fn forget_words(&mut self, job: &str) {
        self.jobs.remove(&sketch::key(job));
    }

    fn say(&mut self, line: &str) {
        self.world.transcript.say(self.world.now, line);
    }

    fn carry_out(&mut self, words: &[&str]) -> Result<(), Refusal> {
        let key = sketch::key(words.get(1).unwrap_or(&""));
        let world = &mut self.world;
        match *words {
            ["run", name, ref more @ ..] => {
                let words = self.jobs.entry(key.clone()).or_default();
                *words = format!("{words} {}", more.join(" "));
                if world.view.environment(&key.namespace).is_none() {
                    world.put_environment(PutEnvironment::named(key.namespace))?;
                }
                world.submit(RegisterJob::new(sketch::job(name, words)))?;
            }
            [verb @ ("stop" | "purge"), _] => {
                if verb == "purge" {
                    self.jobs.remove(&key);
                }
                world.submit(StopJob { key, purge: verb == "purge", ..StopJob::default() })?;
            }
            ["scale", _, count] => {
                world.submit(ScaleJob {
                    key,
                    group: "app".into(),
                    count: count.parse().ok(),
                    ..ScaleJob::default()
                })?;
            }
            ["revert", _, version] => {
                world.submit(RevertJob { key, version: version.parse().unwrap(), ..RevertJob::default() })?;
            }
            [verb @ ("evaluate" | "force"), _] => {
                world.submit(EvaluateJob { key, force_reschedule: verb == "force" })?;
            }
            ["promote", _] => drop(world.submit(PromoteDeployment { id: deployment(world, &key)?, groups: None })?),
            [verb @ ("pause" | "resume"), _] => {
                world.submit(PauseDeployment { id: deployment(world, &key)?, pause: verb == "pause" })?;
            }
            ["fail", _] => drop(world.submit(FailDeployment::by_hand(deployment(world, &key)?))?),
            ["crash", name] => {
                let (id, node) = live_alloc(world, name).map(|alloc| (alloc.id, alloc.node_id))?;
                world.agents.get_mut(&node).unwrap().crash(id, world.now);
            }
            [verb @ ("move" | "halt"), name] => {
                let id = live_alloc(world, name)?.id;
                world.submit(StopAlloc { id, reschedule: verb == "halt", ..StopAlloc::default() })?;
            }
            ["vouch", name] => {
                let (alloc, id) = live_alloc(world, name).map(|alloc| (alloc.id, alloc.deployment_id.unwrap()))?;
                world.submit(SetAllocHealth { id, healthy: vec![alloc], unhealthy: Vec::new() })?;
            }
            ["set", setting] => {
                let mut config = world.view.scheduler_config().clone();
                match setting {
                    "preemption" => (config.preempt_for_service, config.preempt_for_batch) = (true, true),
                    _ => config.algorithm = setting.parse::<Algorithm>().unwrap(),
                }
                world.submit(SetSchedulerConfig { config, cas: None })?;
            }
            ["quota", name, memory_mb, allocs, ref cpu @ ..] => {
                let cpu = cpu.first().map(|cpu| cpu.parse().unwrap());
                let (memory_mb, allocs) = (memory_mb.parse().ok(), allocs.parse().ok());
                world.put_environment(PutEnvironment { cpu, memory_mb, allocs, ..PutEnvironment::named(name) })?;
            }
            [verb @ ("suspend" | "wake"), name] => {
                world.put_environment(PutEnvironment {
                    suspended: Some(verb == "suspend"),
                    ..PutEnvironment::named(name)
                })?;
            }
            ["expire", name, ttl] => {
                world.put_environment(PutEnvironment {
                    ttl: Some(ttl.parse().unwrap()),
                    ..PutEnvironment::named(name)
                })?;
            }
            ["failover", ref skew @ ..] => {
                world.fail_over(skew.first().map_or(Nanos::ZERO, |skew| skew.parse().unwrap()))
            }
            ["save"] => world.save(),
            ["restore", ref offline @ ..] => world.restore(!offline.is_empty())?,
            ["rollback"] => world.roll_back()?,
            ["elsewhere", length] => world.swap_cluster(length.parse().unwrap()),
            ["accept"] => world.accept()?,
            ["release", _] => world.release(key)?,
            ["servers", count] => world.servers = count.parse().unwrap(),
            ["freeze", length] => world.pause_leader(length.parse().unwrap()),
            ["step", skew] => world.set_clock(skew.parse().unwrap()),
            ["sweep"] => {
                world.submit(CollectJobs { from: JobKey::default(), retention: Retention::default() })?;
            }
            ["dispatch", _, count, priority] => {
                for _ in 0..count.parse().unwrap() {
                    world.submit(DispatchJob {
                        key: key.clone(),
                        priority: priority.parse().ok(),
                        ..DispatchJob::default()
                    })?;
                }
            }
            ["destroy", name, ref force @ ..] => {
                world.submit(DestroyEnvironment { name: name.into(), force: !force.is_empty() })?;
            }
            ["collect"] => {
                world.submit(CollectJobs { from: JobKey::default(), retention: Retention::NONE })?;
            }
            ["restart", ref downtime @ ..] => {
                world.restart_after(downtime.first().map_or(Nanos::ZERO, |length| length.parse().unwrap()));
            }
            ["wait", length] => world.advance(length.parse().unwrap()),
            ["clock", time] => {
                world.jump_to(time.parse::<jiff::Timestamp>().unwrap().into());
                world.transcript.start = world.now;
            }
            ["show", _, ref by @ ..] => self.show(&key, by.first().copied()),
            ["ports", _] => self.show_ports(&key),
            ["plan", name, ref more @ ..] => self.show_plan(name, &more.join(" "))?,
            [verb, ref rest @ ..] => {
                let (settings, names): (Vec<&str>, Vec<&str>) = rest.iter().partition(|word| word.contains('='));
                for name in names.into_iter().flat_map(multiply) {
                    self.order_node(verb, &name, &settings.join(" "))?;
                }
            }
            [] => panic!("an empty order"),
        }
        Ok(())
    }

    fn order_node(&mut self, verb: &str, name: &str, settings: &str) -> Result<(), Refusal> {
        let (world, id) = (&mut self.world, sketch::node(name, "").id);
        match verb {
            "nodes" => world.connect(sketch::node(name, settings)),
            "mend" => world.connect(NodeInfo::clone(&world.agents[&id].info)),
            "tidy" => world.agents.get_mut(&id).unwrap().collect(&world.view, world.now),
            "cut" => world.cut_off(id),
            "unplug" => {
                world.cut_off(id);
                world.agents.get_mut(&id).unwrap().lose_power(world.now);
            }
            "slow" => world.agents.get_mut(&id).unwrap().lag = settings.trim_start_matches("by=").parse().unwrap(),
            "skew" => {
                let agent = world.agents.get_mut(&id).unwrap();
                (agent.skew, agent.has_updates) = (settings.trim_start_matches("by=").parse().unwrap(), true);
            }
            "forget" => {
                world.cut_off(id);
                world.submit(PurgeNode(id))?;
            }
            "drain" => {
                let deadline = settings.strip_prefix("within=").map_or(Nanos::ZERO, |length| length.parse().unwrap());
                world.submit(StartDrain { id, deadline, ..StartDrain::default() })?;
            }
            "undrain" => drop(world.submit(CancelDrain { id, mark_eligible: true, ..CancelDrain::default() })?),
            "close" | "open" => drop(world.submit(SetEligibility { id, eligible: verb == "open" })?),
            _ => panic!("there is no order {verb:?}"),
        }
        Ok(())
    }

    fn show(&mut self, key: &JobKey, by: Option<&str>) {
        let view = &self.world.view;
        let place = |id: NodeId| match (by, view.node(id)) {
            (Some("dc"), Some(node)) => node.info.datacenter.clone(),
            (Some(by), Some(node)) => node.info.meta.get(by).cloned().unwrap_or("none".into()),
            _ => node_name(id),
        };
        let mut counts = BTreeMap::<_, u32>::new();
        view.allocs_of(key).filter(|it| it.is_live()).for_each(|it| *counts.entry(place(it.node_id)).or_default() += 1);
        let counts: String = counts.iter().map(|(place, count)| format!(" {place}={count}")).collect();
        let status = view.job_entry(key).map_or("gone", |entry| entry.status().as_str());
        self.say(&format!("{} is {status}{counts}", key.id));
    }

    fn show_ports(&mut self, key: &JobKey) {
        let describe = |alloc: &Allocation| {
            let held = &alloc.reservation;
            let ports = held.ports.iter().map(|port| format!(" {}={}:{}", port.label, port.host_ip, port.value));
            let cores = held.cores.iter().map(|core| format!(" core {}", core.core));
            format!("{} has{}", alloc_name(alloc), ports.chain(cores).collect::<String>())
        };
        let mut lines: Vec<_> =
            self.world.view.allocs_of(key).filter(|it| it.is_live()).map(|it| describe(it)).collect();
        lines.sort();
        lines.iter().for_each(|line| self.say(line));
    }

    fn show_plan(&mut self, name: &str, more: &str) -> Result<(), Refusal> {
        let key = sketch::key(name);
        let mut scratch = ScratchState::over(self.world.view.clone(), self.world.leaders_time(), 0);
        let words = format!("{} {more}", self.jobs.get(&key).map_or("", |words| words));
        scratch.run(RegisterJob::new(sketch::job(name, &words)))?;
        let run = Scheduler::default().dry_run(&scratch.view, &key, scratch.now, &mut scratch.rng, &|| false).unwrap();
        for (group, changes) in run.groups {
            let GroupChanges { place, stop, ignore, in_place, destructive, canary, migrate, preemptions, .. } = changes;
            let counts = [place, stop, ignore, in_place, destructive, canary, migrate, preemptions];
            let verbs = ["place", "stop", "ignore", "update in place", "replace", "canary", "migrate", "evict"];
            let told: Vec<_> =
                verbs.iter().zip(counts).filter(|it| it.1 > 0).map(|(verb, n)| format!("{verb} {n}")).collect();
            let failed = run.failed.get(&group).map(|it| format!("; {} would not fit", it.coalesced_failures + 1));
            self.say(&format!("{more} would, in {group}: {}{}", told.join(", "), failed.unwrap_or_default()));
        }
        Ok(())
    }
}

fn multiply(name: &str) -> Vec<String> {
    match name.split_once('*') {
        Some((stem, count)) => (0..count.parse().unwrap()).map(|number: u32| format!("{stem}{number}")).collect(),
        None => vec![name.to_owned()],
    }
}

fn deployment(world: &World, job: &JobKey) -> Result<DeploymentId, Refusal> {
    let latest = world.view.job_entry(job).and_then(|entry| entry.latest_deployment());
    latest.map(|deployment| deployment.id).ok_or_else(|| Refusal::not_found("deployment"))
}

/// The newest live allocation whose name starts with `name`.
fn live_alloc<'a>(world: &'a World, name: &str) -> Result<&'a Allocation, Refusal> {
    let named = world.view.allocs().filter(|alloc| alloc.is_live() && alloc_name(alloc).starts_with(name));
    named.max_by_key(|alloc| alloc.create_index).map(|alloc| &**alloc).ok_or_else(|| Refusal::not_found(name))
}
