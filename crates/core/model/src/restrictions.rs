//! What an operator lets the jobs of an environment use: drivers, network modes and node pools.
//!
//! Invariant: a job is judged by what its tasks would get on a node, not by the blocks that it happens to write.

use serde::{Deserialize, Serialize};

use crate::id::PoolName;
use crate::job::{Job, NetworkMode, Task, TaskGroup};
use tarpan_driver_spec::DriverKind;
use tarpan_text::wildcard;

/// Of each list. Every task of every submitted job is compared with them.
const MAX_NAMES: usize = 256;
const MAX_NAME_BYTES: usize = 128;
const MODES: [&str; 3] = ["host", "bridge", "none"];

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Restrictions {
    pub drivers: NameFilter,
    pub network_modes: NameFilter,
    pub pools: PoolLimits,
}

/// A name passes if it is not disabled, and is enabled or none is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NameFilter {
    pub enabled: Vec<String>,
    pub disabled: Vec<String>,
}

/// In both lists `*` stands for any text.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolLimits {
    /// For jobs that name none. It is always allowed.
    pub default: Option<PoolName>,
    /// `None` allows every pool, and an empty list only the default one.
    pub allowed: Option<Vec<String>>,
    pub denied: Vec<String>,
}

/// What a job uses and its environment does not allow.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{what} is not allowed in namespace {namespace:?}; `tarpan namespace status {namespace}` shows what is")]
pub struct NotAllowed {
    what: String,
    namespace: String,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BadRestrictions {
    #[error("a namespace can list allowed or denied node pools, but not both")]
    AllowedAndDenied,
    #[error("the namespace's default node pool {0:?} cannot be denied; name another as `default`")]
    DefaultDenied(String),
    #[error("{written:?} would match nothing; did you mean {meant:?}?")]
    Misspelt { written: String, meant: &'static str },
    #[error("a namespace's list may have {MAX_NAMES} names of 1 to {MAX_NAME_BYTES} bytes")]
    TooLarge,
}

impl Restrictions {
    /// Names that Tarpan does not know are taken, since a namespace from Nomad may list `java` or `cni/mynet`.
    pub fn validate(&self) -> Result<(), BadRestrictions> {
        let Self { drivers, network_modes, pools } = self;
        let lists = [&drivers.enabled, &drivers.disabled, &network_modes.enabled, &network_modes.disabled];
        let is_too_large = |list: &Vec<String>| {
            list.len() > MAX_NAMES || list.iter().any(|name| !(1..=MAX_NAME_BYTES).contains(&name.len()))
        };
        if lists.into_iter().chain(&pools.allowed).chain([&pools.denied]).any(is_too_large) {
            return Err(BadRestrictions::TooLarge);
        }
        drivers.check_spelling(&DriverKind::ALL.map(DriverKind::name))?;
        network_modes.check_spelling(&MODES)?;
        if pools.allowed.is_some() && !pools.denied.is_empty() {
            return Err(BadRestrictions::AllowedAndDenied);
        }
        if pools.denied.iter().any(|pattern| wildcard::matches(pattern, pools.default_pool())) {
            return Err(BadRestrictions::DefaultDenied(pools.default_pool().to_owned()));
        }
        Ok(())
    }

    pub fn check(&self, job: &Job) -> Result<(), NotAllowed> {
        let refusal = |what| Err(NotAllowed { what, namespace: job.namespace.to_string() });
        if !self.pools.allows(&job.node_pool) {
            return refusal(format!("node pool {:?}", job.node_pool));
        }
        for group in &job.task_groups {
            for task in &group.tasks {
                let whose = || format!("of task {:?} in group {:?}", task.name, group.name);
                if !self.drivers.allows(task.driver.name()) {
                    return refusal(format!("the driver {:?} {}", task.driver.name(), whose()));
                }
                if let Some(mode) = self.refused_mode(group, task) {
                    return refusal(format!("the network mode {mode:?} {}", whose()));
                }
            }
        }
        Ok(())
    }

    fn refused_mode(&self, group: &TaskGroup, task: &Task) -> Option<String> {
        let modes = &self.network_modes;
        if *modes == NameFilter::default() {
            return None;
        }
        let of_group = group.network().map(|network| network.mode);
        if let Some(mode) = of_group.map(|mode| mode.to_string()).filter(|mode| !modes.allows(mode)) {
            return Some(mode);
        }
        let Some(container) = task.container_network() else {
            return (of_group.is_none() && !modes.allows("host")).then(|| "host".to_owned());
        };
        let on_default_bridge = modes.allows("bridge") || modes.allows("host");
        let (mode, is_allowed) = match container.mode.as_deref() {
            None if of_group.is_some_and(|mode| mode != NetworkMode::Host) => return None,
            None | Some("" | "default" | "bridge") => ("bridge", on_default_bridge),
            // Only the node knows what it becomes.
            Some(mode) if mode.contains("${") => (mode, false),
            Some(mode) => (mode, modes.allows(mode)),
        };
        (!is_allowed).then(|| mode.to_owned())
    }
}

impl NameFilter {
    fn allows(&self, name: &str) -> bool {
        let has_it = |list: &[String]| list.iter().any(|listed| listed == name);
        !has_it(&self.disabled) && (self.enabled.is_empty() || has_it(&self.enabled))
    }

    fn check_spelling(&self, known: &[&'static str]) -> Result<(), BadRestrictions> {
        let plain = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
        for written in self.enabled.iter().chain(&self.disabled) {
            if let Some(meant) = known.iter().find(|name| *name != written && plain(name) == plain(written)) {
                return Err(BadRestrictions::Misspelt { written: written.clone(), meant });
            }
        }
        Ok(())
    }
}

impl PoolLimits {
    pub fn default_pool(&self) -> &str {
        self.default.as_ref().map_or(PoolName::DEFAULT, PoolName::as_str)
    }

    /// The pool `all` holds the nodes of every other, so no pattern lets it in by chance.
    fn allows(&self, pool: &str) -> bool {
        let is_in = |list: &[String]| list.iter().any(|pattern| wildcard::matches(pattern, pool));
        match &self.allowed {
            _ if pool == self.default_pool() => true,
            Some(allowed) if pool == PoolName::ALL => allowed.iter().any(|name| name == pool || name == "*"),
            Some(allowed) => is_in(allowed),
            None if pool == PoolName::ALL => self.denied.is_empty(),
            None => !is_in(&self.denied),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn restrictions(written: Value) -> Restrictions {
        serde_json::from_value(written).unwrap()
    }

    #[test]
    fn a_task_is_judged_by_the_network_that_it_would_get() {
        let no_host = restrictions(json!({"network_modes": {"disabled": ["host"]}}));
        let only_none = restrictions(json!({"network_modes": {"enabled": ["none"]}}));
        for (driver, of_group, of_task, expected) in [
            ("exec", None, None, [false, false]),
            ("exec", Some("host"), None, [false, false]),
            ("exec", Some("bridge"), None, [true, false]),
            ("exec", Some("none"), None, [true, true]),
            ("docker", None, None, [true, false]),
            ("docker", None, Some("none"), [true, true]),
            ("docker", None, Some("host"), [false, false]),
            ("docker", Some("bridge"), Some("host"), [false, false]),
            ("docker", Some("none"), Some("bridge"), [true, false]),
            ("docker", Some("none"), Some("${NOMAD_META_mode}"), [false, false]),
            ("docker", Some("none"), None, [true, true]),
        ] {
            let mut config = if driver == "docker" { json!({"image": "x"}) } else { json!({"command": "x"}) };
            if let Some(mode) = of_task {
                config["network_mode"] = mode.into();
            }
            let networks = Vec::from_iter(of_group.map(|mode| json!({"Mode": mode})));
            let group = json!({"Networks": networks, "Tasks": [{"Driver": driver, "Config": config}]});
            let job = serde_json::from_value(json!({"NodePool": "default", "TaskGroups": [group]})).unwrap();
            let verdicts = [&no_host, &only_none].map(|rules| rules.check(&job).is_ok());
            assert_eq!(verdicts, expected, "{driver} {of_group:?} {of_task:?}");
        }
    }

    #[test]
    fn the_default_pool_is_always_allowed_and_all_is_no_way_around_a_list() {
        let allowed = |pools: Value| {
            let pools = restrictions(json!({"pools": pools})).pools;
            ["default", "apps", "gpu-1", "all"].into_iter().filter(|pool| pools.allows(pool)).collect::<Vec<_>>()
        };
        assert_eq!(allowed(json!({})), ["default", "apps", "gpu-1", "all"]);
        assert_eq!(allowed(json!({"denied": ["gpu-*"]})), ["default", "apps"]);
        assert_eq!(allowed(json!({"allowed": ["a*"]})), ["default", "apps"]);
        assert_eq!(allowed(json!({"default": "apps", "allowed": []})), ["apps"]);
    }

    #[test]
    fn lists_that_cannot_mean_what_they_say_are_refused() {
        let problem = |written| restrictions(written).validate().err().map(|error| error.to_string());
        assert_eq!(problem(json!({"drivers": {"disabled": ["java", "raw_exec"]}})), None);
        assert!(problem(json!({"drivers": {"disabled": ["raw-exec"]}})).unwrap().contains("\"raw_exec\""));
        assert!(problem(json!({"pools": {"allowed": [], "denied": ["a"]}})).unwrap().contains("not both"));
        assert!(problem(json!({"pools": {"denied": ["*"]}})).unwrap().contains("cannot be denied"));
    }
}
