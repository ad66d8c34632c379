//! What a driver's name leads to: its description, and its reading of a task's config.

use std::fmt;
use std::str::FromStr;

use serde_json::Value;

use crate::reader::{Reader, Unresolved, hint};
use crate::{ConfigErrors, ContainerNetwork, DriverConfig, DriverKind, Networking};

impl DriverKind {
    pub fn name(self) -> &'static str {
        self.spec().name
    }

    /// Reads a config as submitted. Text keeps its `${…}`; any other value that holds one reads as absent.
    pub fn check_config<'a>(
        self,
        config: impl IntoIterator<Item = (&'a String, &'a Value)>,
    ) -> Result<DriverConfig, ConfigErrors> {
        Reader::run(config, Unresolved::Tolerated, self.spec().read_config).map(|(config, _)| config)
    }

    /// Reads a config that has been interpolated.
    pub fn parse_config<'a>(
        self,
        config: impl IntoIterator<Item = (&'a String, &'a Value)>,
    ) -> Result<DriverConfig, ConfigErrors> {
        Reader::run(config, Unresolved::Literal, self.spec().read_config).map(|(config, _)| config)
    }

    /// `None` for a task that is no container, or whose config is invalid.
    pub fn container_network<'a>(
        self,
        config: impl IntoIterator<Item = (&'a String, &'a Value)>,
    ) -> Option<ContainerNetwork> {
        match self.spec().networking {
            Networking::Namespace => None,
            Networking::Container => self.check_config(config).ok()?.into_container_network(),
        }
    }
}

impl fmt::Display for DriverKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("Tarpan has no driver {name:?}{hint}; its drivers are {}", all_names())]
pub struct UnknownDriver {
    name: String,
    hint: String,
}

fn all_names() -> String {
    let mut names = DriverKind::ALL.map(DriverKind::name);
    names.sort_unstable();
    let [others @ .., last] = names;
    format!("{} and {last}", others.join(", "))
}

impl FromStr for DriverKind {
    type Err = UnknownDriver;

    fn from_str(name: &str) -> Result<Self, UnknownDriver> {
        let unknown = || UnknownDriver { name: name.to_owned(), hint: hint(name, Self::ALL.map(Self::name)) };
        Self::ALL.into_iter().find(|kind| kind.name() == name).ok_or_else(unknown)
    }
}
