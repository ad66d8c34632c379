//! A Docker engine that one test has to itself, in its own network and mount namespaces.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::docker::{busybox_image, docker};
use crate::{ChildGuard, ProcessOutput, Scratch, Signal, program, run, wait_until};

/// In the engine's own network.
const REGISTRY: &str = "127.0.0.1:5000";

/// It has [`busybox_image`]. Needs `Root`, `Docker`, and the programs `dockerd` and `unshare`.
#[derive(Debug)]
pub struct DockerEngine {
    daemon: Option<ChildGuard>,
    registry: Option<ChildGuard>,
    flags: Vec<String>,
    /// The namespaces that it does not share with the test, as flags of `unshare`.
    namespaces: &'static [&'static str],
    scratch: Scratch,
}

impl DockerEngine {
    /// With `live_restore` its containers keep running when it stops.
    pub fn new(live_restore: bool) -> Self {
        Self::with(Scratch::new(), &["--storage-driver=vfs", &format!("--live-restore={live_restore}")])
    }

    /// With a disk of its own, of 1 GiB in memory, and a registry. Needs `docker-registry`, `nsenter` and `ip` too.
    pub fn with_disk_and_registry() -> Self {
        let scratch = Scratch::new();
        fs::create_dir(scratch.join("data")).expect("make the engine's folder");
        run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=1g", "tmpfs"]).arg(scratch.join("data"))).success();
        let mut engine = Self::with(scratch, &["--storage-driver=overlay2"]);
        let storage = format!("{{filesystem: {{rootdirectory: {:?}}}}}", engine.scratch.join("registry"));
        let config = format!("version: 0.1\nstorage: {storage}\nhttp: {{addr: {REGISTRY:?}}}\n");
        let config = engine.scratch.write("registry.yml", config);
        let network = format!("--net=/proc/{}/ns/net", engine.daemon.as_mut().expect("an engine").pid());
        run(Command::new("nsenter").arg(&network).arg(program("ip")).args(["link", "set", "lo", "up"])).success();
        let mut serve = Command::new("nsenter");
        engine.registry =
            Some(ChildGuard::spawn(serve.arg(network).arg(program("docker-registry")).arg("serve").arg(config)));
        engine
    }

    /// With a default bridge for IPv4 and IPv6, in the network of a test that runs
    /// [`in_own_network`](crate::in_own_network).
    pub fn with_bridge() -> Self {
        assert!(crate::network::is_own(), "an engine with a bridge changes the firewall of its network");
        let flags = ["--storage-driver=vfs", "--bip=172.29.232.1/24", "--ipv6", "--fixed-cidr-v6=fd00:7a::/64"];
        Self::in_namespaces(Scratch::new(), &flags, &["--mount"])
    }

    fn with(scratch: Scratch, flags: &[&str]) -> Self {
        let no_network = ["--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"];
        Self::in_namespaces(scratch, &[&no_network, flags].concat(), &["--net", "--mount"])
    }

    fn in_namespaces(scratch: Scratch, flags: &[&str], namespaces: &'static [&'static str]) -> Self {
        let paths = [("data-root", "data"), ("exec-root", "exec"), ("pidfile", "pid"), ("config-file", "daemon.json")];
        let paths = paths.map(|(flag, name)| format!("--{flag}={}", scratch.join(name).display()));
        let flags = flags.iter().map(ToString::to_string).chain(paths).collect();
        scratch.write("daemon.json", "{}");
        fs::create_dir(scratch.join("run")).expect("make the engine's /run");
        let mut engine = Self { daemon: None, registry: None, flags, namespaces, scratch };
        engine.start();
        let image = engine.scratch.join("image.tar").display().to_string();
        docker(&["save", "-o", &image, busybox_image()]).success();
        engine.docker(&["load", "-i", &image]).success();
        engine
    }

    /// Its socket, as a URL.
    pub fn endpoint(&self) -> String {
        format!("unix://{}", self.scratch.join("socket").display())
    }

    /// Where it keeps images and containers.
    pub fn dir(&self) -> PathBuf {
        self.scratch.join("data")
    }

    /// Runs the `docker` command line on it.
    #[track_caller]
    pub fn docker(&self, args: &[&str]) -> ProcessOutput {
        docker(&[&["-H", &self.endpoint()], args].concat())
    }

    /// Starts it again after [`stop`](Self::stop).
    pub fn start(&mut self) {
        // With a /run of its own it cannot find the machine's containerd, and starts one.
        let script = "mount --bind run /run && exec \"$0\" \"$@\"";
        let mut command = Command::new("unshare");
        command
            .args(self.namespaces)
            .args(["sh", "-c", script])
            .arg(program("dockerd"))
            .current_dir(self.scratch.path());
        self.daemon = Some(ChildGuard::spawn(command.args(&self.flags).args(["-H", &self.endpoint()])));
        wait_until("the engine answers", || self.docker(&["version"]).status.success());
    }

    /// Stops it gracefully, with SIGTERM.
    pub fn stop(&mut self) {
        let mut daemon = self.daemon.take().expect("an engine that runs");
        daemon.signal(Signal::TERM);
        daemon.wait();
    }

    /// The ids of all its containers, running or not.
    pub fn containers(&self) -> Vec<String> {
        self.docker(&["ps", "-aq"]).stdout.lines().map(String::from).collect()
    }

    /// Makes an image of busybox and what `script` writes.
    pub fn build(&self, image: &str, script: &str) {
        self.docker(&["run", "--name=build", "--network=none", busybox_image(), "sh", "-c", script]).success();
        self.docker(&["commit", "--change", r#"CMD ["sh"]"#, "build", image]).success();
        self.docker(&["rm", "build"]).success();
    }

    /// Builds an image that only the registry keeps, and returns its full name.
    pub fn publish(&self, name: &str, script: &str) -> String {
        let image = format!("{REGISTRY}/{name}");
        self.build(&image, script);
        wait_until("the registry takes the image", || self.docker(&["push", &image]).status.success());
        self.docker(&["image", "rm", &image]).success();
        image
    }

    /// The registry's process.
    pub fn registry(&mut self) -> &mut ChildGuard {
        self.registry.as_mut().expect("an engine with a registry")
    }

    /// Whether an image has that name or id.
    pub fn has(&self, image: &str) -> bool {
        self.docker(&["image", "inspect", image]).status.success()
    }

    /// Remounts its own disk with other tmpfs options, such as `size=100m`.
    pub fn resize(&self, options: &str) {
        run(Command::new("mount").args(["-o", &format!("remount,{options}")]).arg(self.dir())).success();
    }
}

impl Drop for DockerEngine {
    fn drop(&mut self) {
        if self.daemon.is_none() {
            self.start();
        }
        self.containers().iter().for_each(|id| drop(self.docker(&["rm", "-f", id])));
        self.stop();
    }
}
