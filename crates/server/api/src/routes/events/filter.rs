//! Which events a subscriber has asked for.

use std::sync::Arc;

use tarpan_acl::{Acl, NodePoolCap};
use tarpan_model::id::Namespace;

use crate::{
    error::{Error, Result},
    listing::NamespaceScope,
    request::Request,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum EventTopic {
    Job,
    Allocation,
    Evaluation,
    Deployment,
    Node,
    NodePool,
    Service,
    AclToken,
    AclPolicy,
    AclRole,
}

/// Nomad's topics for what Tarpan has no records of, and one on which Nomad itself sends nothing. They may be asked for.
const SILENT_TOPICS: [&str; 7] =
    ["ACLAuthMethod", "ACLBindingRule", "CSIPlugin", "CSIVolume", "HostVolume", "NodeDrain", "Operator"];

impl EventTopic {
    const ALL: [Self; 10] = [
        Self::Job,
        Self::Allocation,
        Self::Evaluation,
        Self::Deployment,
        Self::Node,
        Self::NodePool,
        Self::Service,
        Self::AclToken,
        Self::AclPolicy,
        Self::AclRole,
    ];

    fn is_cluster_wide(self) -> bool {
        match self {
            Self::Node | Self::NodePool | Self::AclToken | Self::AclPolicy | Self::AclRole => true,
            Self::Job | Self::Allocation | Self::Evaluation | Self::Deployment | Self::Service => false,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Job => "Job",
            Self::Allocation => "Allocation",
            Self::Evaluation => "Evaluation",
            Self::Deployment => "Deployment",
            Self::Node => "Node",
            Self::NodePool => "NodePool",
            Self::Service => "Service",
            Self::AclToken => "ACLToken",
            Self::AclPolicy => "ACLPolicy",
            Self::AclRole => "ACLRole",
        }
    }
}

pub(super) struct EventFilter {
    /// `None` stands for any.
    topics: Vec<(Option<EventTopic>, Option<String>)>,
    scope: NamespaceScope,
    sees_nodes: bool,
    acl: Arc<Acl>,
}

impl EventFilter {
    /// Each `?topic=` is `Topic` or `Topic:key`, where either may be `*`. With none, everything is wanted
    /// that the caller may see.
    pub fn of(request: &Request) -> Result<Self> {
        let read = |text: &str| {
            let (name, key) = text.split_once(':').unwrap_or((text, "*"));
            let topic = EventTopic::ALL.into_iter().find(|topic| topic.as_str().eq_ignore_ascii_case(name));
            if topic.is_none() && name != "*" {
                let names = EventTopic::ALL.map(EventTopic::as_str).join(", ");
                return Err(Error::invalid(format!("Invalid topic: {name:?} is not one of *, {names}")));
            }
            Ok((topic, (key != "*").then(|| key.to_owned())))
        };
        let is_silent = |text: &str| {
            let name = text.split_once(':').map_or(text, |(name, _)| name);
            SILENT_TOPICS.iter().any(|silent| silent.eq_ignore_ascii_case(name))
        };
        let asked = request.params.all("topic").filter(|text| !is_silent(text));
        let mut topics = asked.map(read).collect::<Result<Vec<_>>>()?;
        if request.params.all("topic").next().is_none() {
            topics.push((None, None));
        }
        let filter = Self {
            topics,
            scope: NamespaceScope::of(request),
            sees_nodes: request.sees_nodes(),
            acl: request.acl().clone(),
        };
        let is_hidden = |topic: &Option<EventTopic>| {
            !EventTopic::ALL.into_iter().any(|it| topic.is_none_or(|only| only == it) && filter.may_see(it))
        };
        match filter.topics.iter().find(|asked| is_hidden(&asked.0)) {
            Some((topic, _)) => Err(Error::denied(format_args!(
                "this token may not read the topic {}",
                topic.map_or("*", EventTopic::as_str)
            ))),
            None => Ok(filter),
        }
    }

    fn may_see(&self, topic: EventTopic) -> bool {
        match topic {
            EventTopic::Node => self.sees_nodes,
            EventTopic::NodePool => self.acl.allows_some_node_pool(NodePoolCap::Read),
            EventTopic::AclToken | EventTopic::AclPolicy | EventTopic::AclRole => self.acl.is_management(),
            EventTopic::Job
            | EventTopic::Allocation
            | EventTopic::Evaluation
            | EventTopic::Deployment
            | EventTopic::Service => !self.scope.is_empty(),
        }
    }

    pub fn sees_everything(&self) -> bool {
        self.acl.is_management()
    }

    fn keys(&self, topic: EventTopic) -> impl Iterator<Item = &Option<String>> {
        self.topics.iter().filter(move |asked| asked.0.is_none_or(|it| it == topic)).map(|asked| &asked.1)
    }

    /// It wants some events of this kind from there.
    pub fn covers(&self, topic: EventTopic, namespace: Option<&Namespace>) -> bool {
        self.keys(topic).next().is_some() && namespace.map_or_else(|| self.may_see(topic), |it| self.scope.contains(it))
    }

    /// It may want the changes of an environment or, with `None`, those of the cluster's own rows.
    pub fn follows(&self, owner: Option<&Namespace>) -> bool {
        EventTopic::ALL.into_iter().any(|topic| topic.is_cluster_wide() == owner.is_none() && self.covers(topic, owner))
    }

    pub fn selects(&self, topic: EventTopic, keys: &[String]) -> bool {
        let is_hidden_pool =
            topic == EventTopic::NodePool && keys.iter().any(|it| !self.acl.allows_node_pool(it, NodePoolCap::Read));
        !is_hidden_pool && self.keys(topic).any(|wanted| wanted.as_ref().is_none_or(|wanted| keys.contains(wanted)))
    }
}
