//! A node's drivers in a directory of their own. Dropping them destroys all that they started.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tarpan_driver_api::{
    BridgeSettings, Driver, DriverError, DriverSettings, Drivers, ExecRequest, ProcessLimits, Started, TaskExit,
    TaskSpec,
};
use tarpan_driver_spec::{DriverKind, Plugins};
use tarpan_testkit::{Scratch, WAIT_TIMEOUT, docker, process, wait_until_async};

pub const PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// With the firewall off, since that is the machine's.
pub fn open(settings: DriverSettings) -> Arc<dyn Drivers> {
    tarpan_drivers::open_with_firewall(settings, Default::default())
}

pub struct Fixture {
    pub kind: DriverKind,
    pub alloc_id: String,
    pub settings: DriverSettings,
    pub drivers: Arc<dyn Drivers>,
    pub scratch: Scratch,
}

impl Fixture {
    pub fn new(kind: DriverKind) -> Self {
        Self::with(kind, |_| {})
    }

    pub fn with(kind: DriverKind, change: impl FnOnce(&mut DriverSettings)) -> Self {
        let scratch = Scratch::new();
        let alloc_id = scratch.path().file_name().unwrap().to_str().unwrap().replace("tarpan-test-", "a");
        let mut plugins = Plugins::default();
        plugins.raw_exec.enabled = true;
        let bridge =
            BridgeSettings { name: "tarpan-test".into(), subnet: "172.29.240.0/22".into(), ..Default::default() };
        let mut settings = DriverSettings {
            state_dir: scratch.join("state"),
            spare_dir: scratch.join("spare"),
            alloc_dir: scratch.join("allocation"),
            node_id: alloc_id.clone(),
            plugins,
            bridge,
            processes: ProcessLimits::of_machine(),
            container_processes: ProcessLimits::of_kernel(),
        };
        change(&mut settings);
        Self { kind, alloc_id, drivers: open(settings.clone()), settings, scratch }
    }

    /// Drops all that the agent held, as its death does.
    pub fn restart_agent(&mut self) {
        self.drivers = open(self.settings.clone());
    }

    pub fn driver(&self) -> Arc<dyn Driver> {
        self.drivers.get(self.kind)
    }

    pub fn task(&self, name: &str, config: Value) -> TaskSpec {
        let mut task = TaskSpec::new(&self.alloc_id, name, 0, &self.scratch.join("allocation"));
        task.driver = self.kind;
        task.config = config.as_object().unwrap().clone();
        task.environment = "prod".into();
        task.env.insert("PATH".into(), PATH.into());
        for dir in
            [task.dirs.shared(), task.dirs.logs(), task.dirs.task.clone(), task.dirs.local(), task.dirs.secrets()]
        {
            fs::create_dir_all(&dir).unwrap();
            fs::set_permissions(dir, Permissions::from_mode(0o777)).unwrap();
        }
        task
    }

    pub fn script(&self, name: &str, script: &str) -> TaskSpec {
        self.script_for(self.kind, name, script)
    }

    pub fn script_for(&self, kind: DriverKind, name: &str, script: &str) -> TaskSpec {
        let mut config = json!({"command": "sh", "args": ["-c", script]});
        if kind == DriverKind::Docker {
            config["image"] = docker::busybox_image().into();
        }
        TaskSpec { driver: kind, ..self.task(name, config) }
    }

    pub async fn try_start(&self, task: &TaskSpec) -> Result<Started, DriverError> {
        self.driver().start(task, &|_| {}).await
    }

    pub async fn start(&self, task: &TaskSpec) -> Started {
        self.try_start(task).await.unwrap()
    }

    /// The message with which a task is refused permanently.
    pub async fn refusal(&self, task: &TaskSpec) -> String {
        let error = self.try_start(task).await.unwrap_err();
        assert!(!error.is_recoverable(), "{error}");
        error.to_string()
    }

    pub async fn wait(&self, task: &TaskSpec) -> TaskExit {
        tokio::time::timeout(WAIT_TIMEOUT, self.driver().wait(&task.id)).await.expect("the task to end").unwrap()
    }

    /// Runs a task that must succeed, and gives its output.
    pub async fn run(&self, task: &TaskSpec) -> String {
        self.start(task).await;
        let exit = self.wait(task).await;
        assert!(exit.status.success(), "{exit:?}\n{}\n{}", log(task, "stdout"), log(task, "stderr"));
        log(task, "stdout")
    }

    pub async fn kill(&self, task: &TaskSpec) -> TaskExit {
        self.driver().stop(&task.id, None, Duration::ZERO).await.unwrap()
    }

    pub fn keeper(&self) -> Option<u32> {
        let mut processes = process::under(self.scratch.path()).into_iter();
        processes.find(|pid| process::command_line(*pid).contains("__keeper"))
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        let (drivers, kind) = (open(self.settings.clone()), self.kind);
        let clean = async {
            let kinds = DriverKind::ALL.into_iter().filter(|other| *other != DriverKind::Docker || kind == *other);
            for driver in kinds.map(|kind| drivers.get(kind)) {
                for id in driver.list().await.unwrap_or_default() {
                    let _ = driver.destroy(&id).await;
                }
            }
            for alloc_id in drivers.networks().list() {
                let _ = drivers.networks().destroy(&alloc_id).await;
            }
        };
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::scope(|scope| drop(scope.spawn(|| runtime().block_on(clean))));
    }
}

pub fn log_files(task: &TaskSpec, stream: &str) -> Vec<PathBuf> {
    let files = (0..100).map(|index| task.dirs.logs().join(format!("{}.{stream}.{index}", task.name)));
    files.filter(|file| file.exists()).collect()
}

pub fn log(task: &TaskSpec, stream: &str) -> String {
    log_files(task, stream).iter().filter_map(|file| fs::read_to_string(file).ok()).collect()
}

pub async fn logged(task: &TaskSpec, text: &str) {
    wait_until_async(&format!("{text:?} in the log"), async || log(task, "stdout").contains(text)).await;
}

/// Shell code that waits until the test calls [`release`].
pub fn until(flag: &str) -> String {
    format!("until [ -e local/{flag} ]; do sleep 0.05; done")
}

pub fn release(task: &TaskSpec, flag: &str) {
    fs::write(task.dirs.local().join(flag), "").unwrap();
}

pub fn shell(task: &TaskSpec, script: &str) -> ExecRequest {
    ExecRequest { command: ["sh", "-c", script].map(String::from).into(), env: task.env.clone(), terminal: None }
}

pub fn configure(task: &mut TaskSpec, keys: Value) {
    task.config.extend(keys.as_object().unwrap().clone());
}
