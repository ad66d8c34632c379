//! The `docker` driver. A task is a container named by its id, so the engine is the only record of it.

mod cgroups;
mod container;
mod engine;
mod engine_log;
mod exec;
mod holder;
mod host;
mod images;
mod isolation;
mod log_collector;
mod main_process;
mod monitor;
mod mounts;
mod pins;
mod policy;
mod seccomp;
mod storage;
mod terminal;

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use bollard::models::{ContainerInspectResponse, ContainerStatsResponse};
use bollard::query_parameters::{KillContainerOptions, StatsOptions};
use futures_util::StreamExt;
use futures_util::future::{BoxFuture, OptionFuture};
use parking_lot::Mutex;
use serde_json::Value;
use tarpan_driver_api::logs::{LogTarget, RotatingLog};
use tarpan_driver_api::{
    Driver, DriverError, DriverFuture, DriverNetwork, ExecRequest, ExecSession, ExitStatus, Fingerprint, Health,
    OperationQueue, ProcessLimits, ProgressReporter, ResourceUsage, Started, Storage, TaskExit, TaskId, TaskSpec,
    blocking, etc_files, signal_number,
};
use tarpan_driver_spec::{DockerConfig, DockerPlugin, DriverConfig, Signal};
use tarpan_host::procfs;
use tarpan_net::NftFirewall;
use tarpan_sandbox::launch::may_make_namespaces;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::cgroups::EnvironmentCgroups;
use self::container::{ContainerMetadata, TASK_LABEL};
use self::engine::cannot;
use self::host::EngineHost;
use self::images::Images;
use self::main_process::MainProcess;
use self::monitor::ObservedState;
use self::mounts::{SourceProtection, Sources};
use self::pins::Pin;
pub use engine::Engine;

/// An engine can start and stop without notice, so it is polled: more often after it has stopped.
const ENGINE_INTERVAL: Duration = Duration::from_secs(30);
const RETURN_INTERVAL: Duration = Duration::from_secs(2);
/// The directory of pinned mounts, in the driver's directory for a task.
const PINS: &str = "mounts";

pub struct DockerDriver {
    plugin: DockerPlugin,
    engine: Arc<Engine>,
    firewall: NftFirewall,
    /// Holds a directory per task, for its log bookmark and generated files.
    dir: PathBuf,
    images: Arc<Images>,
    groups: Arc<EnvironmentCgroups>,
    operations: OperationQueue,
    monitors: Mutex<HashMap<TaskId, Monitor>>,
    was_healthy: AtomicBool,
    processes: ProcessLimits,
    /// As the engine last reported.
    host: Mutex<Option<EngineHost>>,
}

struct Monitor {
    state: watch::Receiver<ObservedState>,
    main_process: Option<MainProcess>,
    /// Set once we have asked the task to end, after which its end is not attributed to its memory limit.
    stopping: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl DockerDriver {
    pub fn new(
        plugin: DockerPlugin,
        engine: Arc<Engine>,
        firewall: NftFirewall,
        dir: PathBuf,
        processes: ProcessLimits,
    ) -> Self {
        Self {
            images: Arc::new(Images::new(engine.clone(), dir.join("images"), &plugin)),
            groups: Arc::new(EnvironmentCgroups::new(engine.node_id(), processes.environment)),
            dir: dir.join("tasks"),
            plugin,
            engine,
            firewall,
            operations: OperationQueue::default(),
            monitors: Mutex::default(),
            was_healthy: AtomicBool::new(false),
            processes,
            host: Mutex::default(),
        }
    }

    /// The main process of each running container that this machine can see.
    pub fn main_processes(&self) -> Vec<(TaskId, i32)> {
        let monitors = self.monitors.lock();
        let running = monitors.iter().filter(|(_, monitor)| matches!(*monitor.state.borrow(), ObservedState::Running));
        running.filter_map(|(id, monitor)| Some((id.clone(), monitor.main_process.as_ref()?.pid))).collect()
    }

    /// Monitors a container that has been started, unless that is under way.
    fn adopt(&self, id: &TaskId, container: &ContainerInspectResponse) -> Started {
        let started = Started {
            at: monitor::time(container.state.as_ref().and_then(|state| state.started_at.as_ref())),
            pid: engine::pid(container),
            container_id: container.id.clone(),
            network: own_network(container, &ContainerMetadata::of(container)),
        };
        let main_process = MainProcess::of(container);
        main_process.iter().for_each(|main_process| main_process.save(&self.dir.join(id.as_str())));
        self.monitor(id, main_process);
        started
    }

    fn monitor(&self, id: &TaskId, main_process: Option<MainProcess>) -> watch::Receiver<ObservedState> {
        let mut monitors = self.monitors.lock();
        let monitor = monitors.entry(id.clone()).or_insert_with(|| {
            let (sender, state) = watch::channel(ObservedState::Running);
            let stopping = Arc::new(AtomicBool::new(false));
            let (engine, dir, id) = (self.engine.clone(), self.dir.join(id.as_str()), id.clone());
            let (stopped, process) = (stopping.clone(), main_process.clone());
            let task = tokio::spawn(async move {
                let gone = || {
                    if matches!(*sender.borrow(), ObservedState::Running) {
                        sender.send_replace(ObservedState::Gone(SystemTime::now()));
                    }
                };
                let exit = monitor::follow(engine, id, process, dir, gone).await;
                let oom_killed = exit.oom_killed && !stopped.load(Ordering::Relaxed);
                sender.send_replace(ObservedState::Ended(TaskExit { oom_killed, ..exit }));
            });
            Monitor { state, main_process, stopping, _task: AbortOnDropHandle::new(task) }
        });
        monitor.state.clone()
    }

    /// Waits until `wanted` maps the container's observed state to an exit.
    async fn watch(&self, id: &TaskId, wanted: fn(ObservedState) -> Option<TaskExit>) -> Result<TaskExit, DriverError> {
        if !self.monitors.lock().contains_key(id) {
            self.recover(id).await?;
        }
        let unknown = || DriverError::UnknownTask(id.clone());
        let mut state = self.monitors.lock().get(id).map(|monitor| monitor.state.clone()).ok_or_else(unknown)?;
        state.wait_for(|state| wanted(*state).is_some()).await.ok().and_then(|state| wanted(*state)).ok_or_else(unknown)
    }

    async fn running(&self, id: &TaskId) -> Result<ContainerInspectResponse, DriverError> {
        match self.engine.inspect_with_timeout(id.as_str()).await? {
            Some(container) if engine::is_running(&container) => Ok(container),
            Some(_) => Err(DriverError::NotRunning(id.clone())),
            None => Err(DriverError::UnknownTask(id.clone())),
        }
    }

    /// Without a signal, sends the one that the image asks to be stopped with.
    async fn kill(&self, id: &TaskId, signal: Option<Signal>, stopping: bool) -> Result<(), DriverError> {
        let of_image = self.running(id).await?.config.and_then(|config| config.stop_signal);
        if signal.is_some_and(|signal| signal_number(signal).is_none()) {
            return Ok(());
        }
        if let Some(monitor) = self.monitors.lock().get(id) {
            monitor.stopping.fetch_or(stopping, Ordering::Relaxed);
        }
        let signal = signal.map(|signal| signal.to_string()).or(of_image).unwrap_or_else(|| Signal::TERM.to_string());
        match self.engine.client().await?.kill_container(id.as_str(), Some(KillContainerOptions { signal })).await {
            Err(error) if matches!(engine::status(&error), Some(404 | 409)) => Err(DriverError::NotRunning(id.clone())),
            result => result.map_err(cannot("signal the container")),
        }
    }

    async fn kill_to_stop(&self, id: &TaskId, signal: Option<Signal>) -> Result<(), DriverError> {
        match self.kill(id, signal, true).await {
            Ok(()) | Err(DriverError::NotRunning(_) | DriverError::UnknownTask(_)) => Ok(()),
            // A stop must not wait for an unreachable engine.
            Err(error) => {
                let main_process = self.monitors.lock().get(id).and_then(|monitor| monitor.main_process.clone());
                main_process
                    .filter(|main_process| main_process.signal(signal.unwrap_or(Signal::TERM)))
                    .map(drop)
                    .ok_or(error)
            }
        }
    }

    /// An engine that does not answer counts as one on another machine.
    async fn host(&self) -> EngineHost {
        if self.host.lock().is_none() {
            let _ = self.details().await;
        }
        self.host.lock().clone().unwrap_or_default()
    }

    async fn details(&self) -> Result<Vec<(&'static str, String)>, DriverError> {
        let version = self.engine.connect().await?;
        let docker = self.engine.client().await?;
        let (info, bridge) = tokio::join!(docker.info(), docker.inspect_network("bridge", None));
        let info = info.inspect(|info| *self.host.lock() = Some(EngineHost::of(info))).unwrap_or_default();
        let mut runtimes: Vec<_> = info.runtimes.unwrap_or_default().into_keys().collect();
        runtimes.sort();
        let details = [
            ("version", version.version),
            ("os_type", version.os),
            ("runtimes", Some(runtimes.join(","))),
            ("bridge_ip", bridge.ok().and_then(|bridge| bridge.ipam?.config?.into_iter().find_map(gateway))),
            ("privileged.enabled", self.plugin.allow_privileged.then(|| "true".to_owned())),
            ("volumes.enabled", self.plugin.volumes_enabled.then(|| "true".to_owned())),
        ];
        Ok(details.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
    }
}

/// An engine omits the gateway until its first restart if it is the default one, the subnet's first address.
fn gateway(range: bollard::models::IpamConfig) -> Option<String> {
    let usual = || Some(range.subnet?.parse::<ipnet::Ipv4Net>().ok()?.hosts().next()?.to_string());
    range.gateway.filter(|gateway| !gateway.is_empty()).or_else(usual)
}

/// Makes the task's files in `dir`, and describes its container.
fn prepare(
    task: &TaskSpec,
    config: &DockerConfig,
    plugin: &DockerPlugin,
    dir: &Path,
    max_processes: u64,
    protection: SourceProtection,
) -> Result<(Value, Vec<Pin>), DriverError> {
    let network = task.network.as_ref().filter(|_| container::shares_network(task, config));
    let files =
        network.map(|network| etc_files(Some(network), Some(&container::dns(task, config)), &config.extra_hosts));
    let files = files.unwrap_or_default();
    let generated: Vec<_> = files.keys().map(|name| (dir.join(name), format!("/etc/{name}"))).collect();
    // Beside `alloc` and the task's own directory.
    let has_siblings = fs::read_dir(&task.dirs.alloc_root).is_ok_and(|entries| entries.count() > 2);
    let mut sources =
        Sources { protection: if has_siblings { protection } else { SourceProtection::Unneeded }, pins: Vec::new() };
    let body = container::describe(task, config, plugin, max_processes, procfs::boot_id(), &generated, &mut sources)?;
    let write = || {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        for (name, text) in &files {
            fs::write(dir.join(name), text)?;
            fs::set_permissions(dir.join(name), fs::Permissions::from_mode(0o644))?;
        }
        LogTarget::of(task).map(|target| RotatingLog::open(&target, "stdout")).transpose()
    };
    write().map_err(|error| DriverError::cannot("make the task's log and network files", error))?;
    pins::clear(&dir.join(PINS)).map_err(|error| DriverError::cannot("undo an earlier try's mounts", error))?;
    for pin in &sources.pins {
        pin.set().map_err(|error| DriverError::cannot(format_args!("mount {:?}", pin.source), error))?;
    }
    Ok((body, sources.pins))
}

fn own_network(container: &ContainerInspectResponse, metadata: &ContainerMetadata) -> Option<DriverNetwork> {
    let networks = container.network_settings.as_ref()?.networks.as_ref()?;
    let addresses = networks.iter().filter_map(|(name, endpoint)| {
        let address = if metadata.advertise_ipv6 { &endpoint.global_ipv6_address } else { &endpoint.ip_address };
        Some((name, address.as_ref()?.parse().ok()?))
    });
    let (name, ip) = addresses.min()?;
    Some(DriverNetwork {
        ip,
        auto_advertise: metadata.advertise_ipv6 || name != "bridge",
        port_map: metadata.port_map.clone(),
    })
}

fn usage(stats: ContainerStatsResponse) -> ResourceUsage {
    let (cpu, memory) = (stats.cpu_stats.unwrap_or_default(), stats.memory_stats.unwrap_or_default());
    let (time, throttling) = (cpu.cpu_usage.unwrap_or_default(), cpu.throttling_data.unwrap_or_default());
    let nanos = |count: Option<u64>| Duration::from_nanos(count.unwrap_or(0));
    // By its names on cgroup v1 and v2.
    let figure = |names: &[&str]| names.iter().find_map(|name| memory.stats.as_ref()?.get(*name)).copied().unwrap_or(0);
    ResourceUsage {
        cpu_user: nanos(time.usage_in_usermode),
        cpu_system: nanos(time.usage_in_kernelmode),
        throttled_periods: throttling.throttled_periods.unwrap_or(0),
        throttled_time: nanos(throttling.throttled_time),
        memory_bytes: memory.usage.unwrap_or(0),
        rss_bytes: figure(&["rss", "anon"]),
        cache_bytes: figure(&["cache", "file"]),
        swap_bytes: figure(&["swap"]),
        peak_bytes: memory.max_usage,
    }
}

impl Driver for DockerDriver {
    fn fingerprint(&self) -> BoxFuture<'_, Fingerprint> {
        Box::pin(async move {
            let details = self.details().await;
            if !self.main_processes().is_empty() {
                // When it reloads, systemd resets its slices.
                let _ = blocking(tarpan_sandbox::cgroup::balance).await;
            }
            match (self.was_healthy.fetch_or(details.is_ok(), Ordering::Relaxed), details) {
                (seen_before, Ok(details)) => {
                    if !seen_before {
                        // For the images that an earlier agent left.
                        self.images.gc.wake();
                    }
                    Fingerprint::healthy(details)
                }
                (true, Err(error)) => Fingerprint::unusable(Health::Unhealthy, error.to_string()),
                (false, Err(error)) => Fingerprint::unusable(Health::Undetected, error.to_string()),
            }
        })
    }

    fn wait_for_change(&self, last: Health) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            match last {
                Health::Healthy => {
                    drop(tokio::time::timeout(ENGINE_INTERVAL, self.engine.unresponsive.notified()).await)
                }
                Health::Unhealthy => tokio::time::sleep(RETURN_INTERVAL).await,
                Health::Undetected => tokio::time::sleep(ENGINE_INTERVAL).await,
            }
        })
    }

    fn stop_orphans<'a>(&'a self, alloc_dir: &'a Path, unrecorded: &'a [String]) -> DriverFuture<'a, ()> {
        Box::pin(self.engine.remove_predecessors(alloc_dir, unrecorded))
    }

    fn start<'a>(&'a self, task: &'a TaskSpec, progress: ProgressReporter<'a>) -> DriverFuture<'a, Started> {
        Box::pin(async move {
            let DriverConfig::Docker(config) = task.driver.parse_config(&task.config)? else {
                return Err(DriverError::wrong_runtime(task.driver));
            };
            if let Some(started) = self.recover(&task.id).await? {
                return Ok(started);
            }
            let max_processes = container::max_processes(config.pids_limit, self.plugin.pids_limit, self.processes)?;
            if let Some(asked) = config.pids_limit.filter(|asked| asked.unsigned_abs() > max_processes) {
                progress(format!(
                    "pids_limit is lowered from {asked} to {max_processes}, this node's max_environment_processes"
                ));
            }
            let inputs = Arc::new((task.clone(), *config, self.plugin.clone(), self.dir.join(task.id.as_str())));
            let prepare = |inputs: Arc<(_, _, _, PathBuf)>, protection| {
                blocking(move || prepare(&inputs.0, &inputs.1, &inputs.2, &inputs.3, max_processes, protection))
            };
            // Once to refuse before a long pull, and again after it, since links may have changed meanwhile.
            self.operations.run(task.id.as_str(), prepare(inputs.clone(), SourceProtection::Unneeded)).await??;
            let host = self.host().await;
            let disk = host.dir.filter(|_| host.is_local);
            let (image, _lease) = self.images.provide(task, &inputs.1, &self.plugin, disk, progress).await?;
            let may_pin = host.is_local && tarpan_host::is_root() && may_make_namespaces();
            let protection = if may_pin {
                SourceProtection::Pinned(inputs.3.join(PINS))
            } else {
                SourceProtection::IrreplaceableOnly
            };
            let body = prepare(inputs.clone(), protection);
            let (engine, groups, firewall) = (self.engine.clone(), self.groups.clone(), self.firewall.clone());
            let run = async move {
                let (task, (mut body, pins)) = (&inputs.0, body.await??);
                body["Image"] = image.into();
                let group =
                    OptionFuture::from(host.groups.map(|manager| groups.join(manager, &task.environment))).await;
                let parent = group.iter().flatten().next().map(|group| group.name.clone());
                body["HostConfig"]["CgroupParent"] = parent.clone().into();
                let container = isolation::run(&engine, &firewall, task, body).await;
                drop(group);
                if !pins.is_empty() {
                    // Pins that cannot be released are removed with the container.
                    let _ = blocking(move || pins.iter().try_for_each(Pin::release)).await;
                }
                groups.reconcile(&parent.unwrap_or_default()).await;
                container
            };
            let container = self.operations.run(task.id.as_str(), run).await?;
            Ok(self.adopt(&task.id, &container))
        })
    }

    fn recover<'a>(&'a self, id: &'a TaskId) -> DriverFuture<'a, Option<Started>> {
        Box::pin(async move {
            let container =
                self.engine.inspect(id.as_str()).await?.filter(|container| !engine::never_started(container));
            Ok(container.map(|container| self.adopt(id, &container)))
        })
    }

    fn wait_until_gone<'a>(&'a self, id: &'a TaskId) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let mut state = self.monitor(id, MainProcess::load(&self.dir.join(id.as_str())));
            if !state
                .wait_for(|state| !matches!(state, ObservedState::Running))
                .await
                .is_ok_and(|it| matches!(*it, ObservedState::Gone(_)))
            {
                std::future::pending().await
            }
        })
    }

    fn isolate<'a>(&'a self, id: &'a TaskId, environment: &'a str) -> DriverFuture<'a, ()> {
        Box::pin(isolation::adopt(&self.engine, &self.firewall, id, environment))
    }

    fn list(&self) -> DriverFuture<'_, Vec<TaskId>> {
        Box::pin(async move {
            Ok(self.engine.label_values(TASK_LABEL).await?.into_iter().map(TaskId::from_stored).collect())
        })
    }

    fn wait<'a>(&'a self, id: &'a TaskId) -> DriverFuture<'a, TaskExit> {
        Box::pin(self.watch(id, |state| match state {
            ObservedState::Running => None,
            ObservedState::Gone(at) => Some(TaskExit { status: ExitStatus::Unknown, oom_killed: false, at }),
            ObservedState::Ended(exit) => Some(exit),
        }))
    }

    fn wait_for_status<'a>(&'a self, id: &'a TaskId) -> DriverFuture<'a, TaskExit> {
        Box::pin(self.watch(id, |state| match state {
            ObservedState::Running | ObservedState::Gone(_) => None,
            ObservedState::Ended(exit) => Some(exit),
        }))
    }

    fn stop<'a>(&'a self, id: &'a TaskId, signal: Option<Signal>, timeout: Duration) -> DriverFuture<'a, TaskExit> {
        Box::pin(async move {
            self.kill_to_stop(id, signal).await?;
            if let Ok(exit) = tokio::time::timeout(timeout, self.wait(id)).await {
                return exit;
            }
            self.kill_to_stop(id, Some(Signal::KILL)).await?;
            self.wait(id).await
        })
    }

    fn destroy<'a>(&'a self, id: &'a TaskId) -> DriverFuture<'a, ()> {
        Box::pin(async move {
            let (engine, name, dir) = (self.engine.clone(), id.to_string(), self.dir.join(id.as_str()));
            let (images, groups, firewall) = (self.images.clone(), self.groups.clone(), self.firewall.clone());
            let remove = async move {
                let container = engine.remove(&name).await?.unwrap_or_default();
                if isolation::is_on_bridge(&container) {
                    firewall.refresh().await;
                }
                let pinned = dir.join(PINS);
                if blocking(move || pins::clear(&pinned)).await?.is_ok() {
                    let _ = tarpan_host::remove_tree_async(dir).await;
                }
                groups.reconcile(&container.host_config.and_then(|host| host.cgroup_parent).unwrap_or_default()).await;
                if let Some(image) = container.image {
                    images.gc.released(&image).await;
                }
                Ok(())
            };
            self.operations.run(id.as_str(), remove).await?;
            self.monitors.lock().remove(id);
            Ok(())
        })
    }

    fn signal<'a>(&'a self, id: &'a TaskId, signal: Signal) -> DriverFuture<'a, ()> {
        Box::pin(self.kill(id, Some(signal), signal == Signal::KILL))
    }

    fn exec<'a>(&'a self, id: &'a TaskId, request: ExecRequest) -> DriverFuture<'a, ExecSession> {
        Box::pin(async move {
            self.running(id).await?;
            exec::start(self.engine.client().await?, id.as_str(), request).await
        })
    }

    fn usage<'a>(&'a self, id: &'a TaskId) -> DriverFuture<'a, ResourceUsage> {
        Box::pin(async move {
            self.running(id).await?;
            let docker = self.engine.client().await?;
            let stats =
                docker.stats(id.as_str(), Some(StatsOptions { stream: false, one_shot: true })).boxed().next().await;
            stats
                .ok_or_else(|| DriverError::NotRunning(id.clone()))?
                .map(usage)
                .map_err(cannot("read the container's usage"))
        })
    }

    fn storage_dir(&self) -> Option<PathBuf> {
        let dir = self.host.lock().as_ref()?.dir.clone();
        dir.filter(|_| self.is_short_of_space() || !self.main_processes().is_empty())
    }

    fn is_short_of_space(&self) -> bool {
        self.images.is_short_of_space()
    }

    fn storage<'a>(&'a self, id: &'a TaskId, device: u64) -> DriverFuture<'a, Storage> {
        Box::pin(async move {
            let dir = self.storage_dir().filter(|dir| dir.metadata().is_ok_and(|dir| dir.dev() == device));
            let (mut found, is_engines) = (Storage::default(), dir.is_some());
            if let Some(dir) = dir {
                found = storage::of(&self.engine.client().await?, id, &dir).await?;
            }
            let main_pid = self.monitors.lock().get(id).and_then(|monitor| Some(monitor.main_process.as_ref()?.pid));
            if let Some(pid) = main_pid {
                found.add(blocking(move || storage::deleted_files(pid, device, is_engines)).await?);
            }
            Ok(found)
        })
    }
}
