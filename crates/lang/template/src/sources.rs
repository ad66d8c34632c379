//! The data that a template can read, and the types of the answers.
//!
//! Answers are raw and in any order: filtering and sorting are the template's work, so one subscription serves
//! every way of asking for the same thing.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;

/// The data that one render can read. Answers come from a cache; no method may block.
pub trait Sources {
    /// A variable of the task's environment, or a property of its node such as `attr.kernel.name`.
    fn env(&self, name: &str) -> Option<String>;

    fn get(&self, dependency: &Dependency) -> Answer;

    /// What getting it will cost, in the units of a [`Budget`](crate::Budget). The render is charged first.
    fn cost(&self, _dependency: &Dependency) -> usize {
        0
    }

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }
}

pub(crate) struct NoCluster;

impl Sources for NoCluster {
    fn env(&self, _: &str) -> Option<String> {
        None
    }

    fn get(&self, _: &Dependency) -> Answer {
        Answer::Failed("only a task's template can".into())
    }
}

/// Something that a template reads and that may change. Its `Display` completes "waiting for …".
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Dependency {
    /// Answered by [`Data::Variable`]. No namespace means the task's own.
    Variable { path: String, namespace: Option<String> },
    /// The variables whose path starts with `prefix`: [`Data::Variables`].
    Variables { prefix: String, namespace: Option<String> },
    /// All instances of a service, healthy or not: [`Data::Instances`].
    Service { name: String },
    /// [`Data::Services`].
    Services,
    /// [`Data::Bytes`].
    Key { path: String },
    /// The keys that start with `prefix`: [`Data::Keys`].
    Keys { prefix: String },
    /// [`Data::Node`]. No name means the node that renders.
    Node { name: Option<String> },
    /// [`Data::Nodes`].
    Nodes,
    /// [`Data::Datacenters`].
    Datacenters,
    /// [`Data::Bytes`]. The path is as the template wrote it: whoever answers must confine it.
    File { path: String },
    /// The addresses of the node that renders: [`Data::Interfaces`].
    Interfaces,
}

impl Dependency {
    /// The longest part that the template chose.
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Variable { path: name, namespace } | Self::Variables { prefix: name, namespace } => {
                namespace.as_ref().filter(|namespace| namespace.len() > name.len()).unwrap_or(name)
            }
            Self::Service { name } | Self::Node { name: Some(name) } => name,
            Self::Key { path } | Self::Keys { prefix: path } | Self::File { path } => path,
            Self::Services | Self::Node { name: None } | Self::Nodes | Self::Datacenters | Self::Interfaces => "",
        }
    }
}

impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let within =
            |namespace: &Option<String>| namespace.as_ref().map_or(String::new(), |n| format!(" in namespace {n}"));
        match self {
            Self::Variable { path, namespace } => write!(f, "variable {path}{}", within(namespace)),
            Self::Variables { prefix, namespace } => write!(f, "variables under {prefix:?}{}", within(namespace)),
            Self::Service { name } => write!(f, "service {name}"),
            Self::Services => f.write_str("the list of services"),
            Self::Key { path } => write!(f, "key {path}"),
            Self::Keys { prefix } => write!(f, "keys under {prefix:?}"),
            Self::Node { name: Some(name) } => write!(f, "node {name}"),
            Self::Node { name: None } => f.write_str("this node's catalogue entry"),
            Self::Nodes => f.write_str("the list of nodes"),
            Self::Datacenters => f.write_str("the list of datacenters"),
            Self::File { path } => write!(f, "file {path}"),
            Self::Interfaces => f.write_str("this node's network interfaces"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Not fetched yet: the render waits.
    Pending,
    /// Known not to exist. For a list this is the same as an empty one.
    Absent,
    /// It cannot be read, for this reason: the render fails.
    Failed(String),
    Found(Data),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Data {
    Variable(Variable),
    Variables(Vec<VariableMeta>),
    Instances(Vec<Instance>),
    Services(Vec<ServiceSummary>),
    Bytes(Vec<u8>),
    /// Values by full key.
    Keys(BTreeMap<String, Vec<u8>>),
    Node {
        node: Node,
        instances: Vec<Instance>,
    },
    Nodes(Vec<Node>),
    Datacenters(Vec<String>),
    Interfaces(Vec<Interface>),
}

impl Data {
    /// How many things one pass over it compares, however few it keeps. A long text counts for several.
    pub(crate) fn entries(&self) -> usize {
        let text = |text: &String| 1 + text.len() / 256;
        let tags = |tags: &[String]| 1 + tags.iter().map(text).sum::<usize>();
        match self {
            Self::Variable(variable) => 4 * variable.items.len(),
            Self::Variables(all) => all.len(),
            Self::Instances(instances) | Self::Node { instances, .. } => {
                instances.iter().map(|one| tags(&one.tags)).sum()
            }
            Self::Services(all) => all.iter().map(|one| tags(&one.tags)).sum(),
            Self::Keys(all) => all.keys().map(text).sum(),
            Self::Nodes(all) => all.len(),
            Self::Bytes(_) | Self::Datacenters(_) | Self::Interfaces(_) => 0,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Variable {
    pub meta: VariableMeta,
    pub items: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VariableMeta {
    pub namespace: String,
    pub path: String,
    pub create_index: u64,
    pub modify_index: u64,
    pub create_time: Timestamp,
    pub modify_time: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Passing,
    Warning,
    /// Failing, or not yet checked.
    Critical,
}

/// One registration of a service.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instance {
    pub id: String,
    pub name: String,
    pub address: String,
    pub port: u16,
    pub tags: Vec<String>,
    pub meta: BTreeMap<String, String>,
    pub health: Health,
    pub job_id: String,
    pub alloc_id: String,
    pub node: Node,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServiceSummary {
    pub name: String,
    /// The tags of all its instances.
    pub tags: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub id: String,
    pub name: String,
    pub address: String,
    pub datacenter: String,
    pub meta: BTreeMap<String, String>,
}

/// One address of a network interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    pub address: IpAddr,
    pub prefix_len: u8,
    pub up: bool,
    /// Whether the default route goes through it.
    pub default_route: bool,
}
