//! A node's settings for each runtime: the `config` of its `plugin` blocks.
//!
//! Invariant: whatever weakens a job's isolation is off until an operator turns it on.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use crate::reader::{ConfigErrors, Expected, Reader, Unresolved};
use crate::{Capabilities, DockerLogging, NamespaceMode, Runtime};
use tarpan_text::wildcard;

/// The variables of the agent's environment that every `exec` task inherits.
const HARMLESS_VARIABLES: [&str; 8] =
    ["PATH", "LANG", "LANGUAGE", "LC_*", "TZ", "JAVA_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR"];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Plugins {
    pub raw_exec: RawExecPlugin,
    pub exec: ExecPlugin,
    pub docker: DockerPlugin,
}

impl Plugins {
    /// Lays one `config` block over a runtime's settings, and gives a warning for each that has no effect.
    pub fn apply<'a>(
        &mut self,
        runtime: Runtime,
        config: impl IntoIterator<Item = (&'a String, &'a Value)>,
    ) -> Result<Vec<String>, ConfigErrors> {
        let mut next = self.clone();
        let ((), warnings) = Reader::run(config, Unresolved::Literal, |fields| match runtime {
            Runtime::Host => next.raw_exec.read(fields),
            Runtime::Sandbox => next.exec.read(fields),
            Runtime::Docker => next.docker.read(fields),
        })?;
        *self = next;
        Ok(warnings)
    }

    /// Puts one runtime's settings back to those in `earlier`.
    pub fn reset(&mut self, runtime: Runtime, earlier: &Self) {
        match runtime {
            Runtime::Host => self.raw_exec.clone_from(&earlier.raw_exec),
            Runtime::Sandbox => self.exec.clone_from(&earlier.exec),
            Runtime::Docker => self.docker.clone_from(&earlier.docker),
        }
    }
}

fn set<T>(setting: &mut T, given: Option<T>) {
    if let Some(value) = given {
        *setting = value;
    }
}

/// The users and groups that tasks may not run as.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DeniedIds {
    pub uids: Vec<RangeInclusive<u32>>,
    pub gids: Vec<RangeInclusive<u32>>,
}

impl DeniedIds {
    fn read(&mut self, fields: &mut Reader) {
        let range = |part: &str| {
            let (low, high) = part.split_once('-').unwrap_or((part, part));
            Some(low.trim().parse::<u32>().ok()?..=high.trim().parse().ok()?).filter(|range| !range.is_empty())
        };
        let ranges = |text: &str| {
            text.split(',').map(range).collect::<Option<_>>().ok_or_else(|| Expected::new("ids such as \"0,10-15\""))
        };
        set(&mut self.uids, fields.parsed("denied_host_uids", ranges));
        set(&mut self.gids, fields.parsed("denied_host_gids", ranges));
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RawExecPlugin {
    pub enabled: bool,
    pub no_cgroups: bool,
    pub denied: DeniedIds,
    /// Variables kept from tasks; `*` matches any text.
    pub denied_envvars: Vec<String>,
}

impl RawExecPlugin {
    fn read(&mut self, fields: &mut Reader) {
        set(&mut self.enabled, fields.boolean("enabled"));
        set(&mut self.no_cgroups, fields.boolean("no_cgroups"));
        set(&mut self.denied_envvars, fields.optional_list("denied_envvars"));
        self.denied.read(fields);
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ExecPlugin {
    pub default_pid_mode: NamespaceMode,
    pub default_ipc_mode: NamespaceMode,
    /// A task may ask for the host's pid or IPC namespace.
    pub allow_host_modes: bool,
    /// Without it, the usual set, less those with which a task that is not root could act as another user.
    pub allow_caps: Option<Capabilities>,
    /// The host's users that a task's `user` may name; `*` matches any text.
    pub allow_users: Vec<String>,
    /// Further variables of the agent's that tasks inherit; `*` matches any text.
    pub allow_envvars: Vec<String>,
    pub seccomp: bool,
    pub denied: DeniedIds,
}

/// Whom an `exec` task runs as.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExecUser<'a> {
    /// The `nobody` that only the task's environment has.
    OfEnvironment,
    OfHost(&'a str),
    Refused(&'a str),
}

impl Default for ExecPlugin {
    fn default() -> Self {
        Self {
            default_pid_mode: NamespaceMode::Private,
            default_ipc_mode: NamespaceMode::Private,
            allow_host_modes: false,
            allow_caps: None,
            allow_users: Vec::new(),
            allow_envvars: Vec::new(),
            seccomp: true,
            denied: DeniedIds::default(),
        }
    }
}

impl ExecPlugin {
    /// `named` is the task's `user`, interpolated.
    pub fn user<'a>(&self, named: Option<&'a str>) -> ExecUser<'a> {
        match named {
            Some(name) if self.allow_users.iter().any(|pattern| wildcard::matches(pattern, name)) => {
                ExecUser::OfHost(name)
            }
            None | Some("nobody") => ExecUser::OfEnvironment,
            Some(name) => ExecUser::Refused(name),
        }
    }

    /// Whether tasks inherit this variable of the agent's.
    pub fn passes_on(&self, variable: &str) -> bool {
        let mut patterns = HARMLESS_VARIABLES.into_iter().chain(self.allow_envvars.iter().map(String::as_str));
        patterns.any(|pattern| wildcard::matches(pattern, variable))
    }

    fn read(&mut self, fields: &mut Reader) {
        set(&mut self.default_pid_mode, fields.parsed("default_pid_mode", NamespaceMode::parse));
        set(&mut self.default_ipc_mode, fields.parsed("default_ipc_mode", NamespaceMode::parse));
        set(&mut self.allow_host_modes, fields.boolean("allow_host_modes"));
        set(&mut self.allow_caps, Capabilities::read(fields, "allow_caps").map(Some));
        set(&mut self.allow_users, fields.optional_list("allow_users"));
        set(&mut self.allow_envvars, fields.optional_list("allow_envvars"));
        set(&mut self.seccomp, fields.boolean("seccomp"));
        self.denied.read(fields);
        fields.no_effect("no_pivot_root", "tasks always get their root through pivot_root");
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DockerPlugin {
    /// Without one, `DOCKER_HOST`, and then the engine's usual socket.
    pub endpoint: Option<String>,
    pub allow_privileged: bool,
    pub allow_caps: Capabilities,
    pub allow_runtimes: Vec<String>,
    /// The engine's networks that `network_mode` may name. In this list and the next two, `*` matches any text.
    pub allow_networks: Vec<String>,
    /// The host's paths that `devices` may name.
    pub allow_devices: Vec<String>,
    /// The logging drivers that a task may use with any options.
    pub allow_log_drivers: Vec<String>,
    pub volumes_enabled: bool,
    pub selinux_label: Option<String>,
    /// A file in the format of Docker's `config.json`.
    pub auth_config: Option<PathBuf>,
    /// The `NAME` of a `docker-credential-NAME` program.
    pub auth_helper: Option<String>,
    pub image_pull_timeout: Duration,
    pub pull_activity_timeout: Duration,
    /// Whether images that the node pulled are removed, and after how long without use.
    pub gc_images: bool,
    pub gc_image_delay: Duration,
    /// Facts about the task to add as labels; `*` matches any text.
    pub extra_labels: Vec<String>,
    pub logging: Option<DockerLogging>,
    pub disable_log_collection: bool,
    pub pids_limit: Option<i64>,
    pub oom_score_adj: Option<i64>,
}

impl Default for DockerPlugin {
    fn default() -> Self {
        Self {
            endpoint: None,
            allow_privileged: false,
            allow_caps: Capabilities::usual(),
            allow_runtimes: vec!["runc".to_owned(), "nvidia".to_owned()],
            allow_networks: Vec::new(),
            allow_devices: Vec::new(),
            allow_log_drivers: Vec::new(),
            volumes_enabled: false,
            selinux_label: None,
            auth_config: None,
            auth_helper: None,
            image_pull_timeout: Duration::from_secs(300),
            pull_activity_timeout: Duration::from_secs(120),
            gc_images: true,
            gc_image_delay: Duration::from_secs(180),
            extra_labels: Vec::new(),
            logging: None,
            disable_log_collection: false,
            pids_limit: None,
            oom_score_adj: None,
        }
    }
}

impl DockerPlugin {
    fn read(&mut self, f: &mut Reader) {
        set(&mut self.endpoint, f.text("endpoint").map(Some));
        set(&mut self.allow_privileged, f.boolean("allow_privileged"));
        set(&mut self.allow_caps, Capabilities::read(f, "allow_caps"));
        set(&mut self.allow_runtimes, f.optional_list("allow_runtimes"));
        set(&mut self.allow_networks, f.optional_list("allow_networks"));
        set(&mut self.allow_devices, f.optional_list("allow_devices"));
        set(&mut self.allow_log_drivers, f.optional_list("allow_log_drivers"));
        f.block("volumes", |f| {
            set(&mut self.volumes_enabled, f.boolean("enabled"));
            set(&mut self.selinux_label, f.text("selinuxlabel").map(Some));
        });
        f.block("auth", |f| {
            set(&mut self.auth_config, f.text("config").map(|path| Some(path.into())));
            set(&mut self.auth_helper, f.text("helper").map(Some));
        });
        f.block("gc", |f| {
            set(&mut self.gc_images, f.boolean("image"));
            set(&mut self.gc_image_delay, f.duration("image_delay"));
            f.no_effect("container", "a container is always removed when its task ends");
            f.no_effect("dangling_containers", "the node removes its stray containers when it starts");
        });
        set(&mut self.image_pull_timeout, f.duration("image_pull_timeout"));
        set(&mut self.pull_activity_timeout, f.duration("pull_activity_timeout"));
        set(&mut self.extra_labels, f.optional_list("extra_labels"));
        set(&mut self.logging, f.block("logging", DockerLogging::read).map(Some));
        set(&mut self.disable_log_collection, f.boolean("disable_log_collection"));
        set(&mut self.pids_limit, f.integer("pids_limit", 0, i64::MAX).map(|limit| (limit > 0).then_some(limit)));
        set(&mut self.oom_score_adj, f.integer("oom_score_adj", -1000, 1000).map(Some));

        f.unsupported("allowed_modes", "allow_privileged decides whether a task may share the host's namespaces");
        f.unsupported("tls", "reach the engine through its unix socket");
        for key in ["infra_image", "infra_image_pull_timeout"] {
            f.no_effect(key, "the image that holds a shared network is built in");
        }
        f.no_effect("nvidia_runtime", "devices are not scheduled; set runtime in the task");
        f.no_effect("container_exists_attempts", "a container that exists already is adopted");
        f.no_effect("windows_allow_insecure_container_admin", "it is for Windows containers");
    }
}
