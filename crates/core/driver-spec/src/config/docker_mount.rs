//! The parts of a `docker` config that bring files and devices into a container.

use std::collections::BTreeMap;

use crate::reader::{Expected, Reader};

/// An entry of `volumes`: `source:target[:options]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DockerVolume {
    pub source: String,
    pub target: String,
    pub options: Option<String>,
}

impl DockerVolume {
    pub(crate) fn parse(text: &str) -> Result<Self, Expected> {
        let (source, target, options) = match text.split(':').collect::<Vec<_>>()[..] {
            [source, target] => (source, target, None),
            [source, target, options] => (source, target, Some(options.to_owned())),
            _ => ("", "", None),
        };
        if source.is_empty() || target.is_empty() {
            return Err(Expected::new("a list of \"source:target\" or \"source:target:options\""));
        }
        Ok(Self { source: source.to_owned(), target: target.to_owned(), options })
    }
}

/// A `mount` block.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DockerMount {
    pub target: String,
    pub readonly: bool,
    pub kind: MountKind,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MountKind {
    Bind {
        source: String,
        propagation: Option<String>,
    },
    Volume {
        name: Option<String>,
        no_copy: bool,
        labels: BTreeMap<String, String>,
        driver: Option<String>,
        driver_options: BTreeMap<String, String>,
    },
    Tmpfs {
        size: Option<i64>,
        mode: Option<i64>,
    },
}

impl DockerMount {
    pub(crate) fn read(fields: &mut Reader) -> Self {
        let kind = fields.choice("type", &["bind", "volume", "tmpfs"]);
        let source = fields.text("source");
        let propagations = ["private", "rprivate", "shared", "rshared", "slave", "rslave"];
        let propagation = fields.block("bind_options", |f| f.choice("propagation", &propagations)).flatten();
        let volume = fields.block("volume_options", |f| {
            let driver = f.block("driver_config", |f| (f.text("name"), f.map("options")));
            (f.flag("no_copy"), f.map("labels"), driver.unwrap_or_default())
        });
        let tmpfs = fields.block("tmpfs_options", |f| (f.integer("size", 0, i64::MAX), f.integer("mode", 0, 0o7777)));
        let kind = match kind.as_deref() {
            Some("bind") => {
                if source.is_none() {
                    fields.invalid("source", "is required for a bind mount");
                }
                MountKind::Bind { source: source.unwrap_or_default(), propagation }
            }
            Some("tmpfs") => {
                if source.is_some() {
                    fields.invalid("source", "cannot be set for a tmpfs mount");
                }
                let (size, mode) = tmpfs.unwrap_or_default();
                MountKind::Tmpfs { size, mode }
            }
            _ => {
                let (no_copy, labels, (driver, driver_options)) = volume.unwrap_or_default();
                MountKind::Volume { name: source, no_copy, labels, driver, driver_options }
            }
        };
        Self { target: fields.required("target"), readonly: fields.flag("readonly"), kind }
    }
}

/// An entry of `devices`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DockerDevice {
    pub host_path: String,
    pub container_path: String,
    pub cgroup_permissions: String,
}

impl DockerDevice {
    pub(crate) fn read(fields: &mut Reader) -> Self {
        let host_path = fields.required("host_path");
        let permissions = fields.parsed("cgroup_permissions", |text| match text.chars().all(|c| "rwm".contains(c)) {
            true => Ok(text.to_owned()),
            false => Err(Expected::new("made of the letters r, w and m")),
        });
        Self {
            container_path: fields.text("container_path").unwrap_or_else(|| host_path.clone()),
            cgroup_permissions: permissions.unwrap_or_else(|| "rwm".to_owned()),
            host_path,
        }
    }
}
