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
pub(super) enum Subject {
    Job,
    Allocation,
    Evaluation,
    Deployment,
    Node,
    NodePool,
    Service,
}

impl Subject {
    const ALL: [Self; 7] =
        [Self::Job, Self::Allocation, Self::Evaluation, Self::Deployment, Self::Node, Self::NodePool, Self::Service];

    fn is_cluster_wide(self) -> bool {
        match self {
            Self::Node | Self::NodePool => true,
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
        }
    }
}

pub(super) struct Interest {
    /// `None` stands for any.
    topics: Vec<(Option<Subject>, Option<String>)>,
    scope: NamespaceScope,
    sees_nodes: bool,
    acl: Arc<Acl>,
}

impl Interest {
    /// Each `?topic=` is `Topic` or `Topic:key`, where either may be `*`. With none, everything is wanted
    /// that the caller may see.
    pub fn of(request: &Request) -> Result<Self> {
        let read = |text: &str| {
            let (name, key) = text.split_once(':').unwrap_or((text, "*"));
            let subject = Subject::ALL.into_iter().find(|subject| subject.as_str().eq_ignore_ascii_case(name));
            if subject.is_none() && name != "*" {
                let names = Subject::ALL.map(Subject::as_str).join(", ");
                return Err(Error::invalid(format!("Invalid topic: {name:?} is not one of *, {names}")));
            }
            Ok((subject, (key != "*").then(|| key.to_owned())))
        };
        let mut topics = request.params.all("topic").map(read).collect::<Result<Vec<_>>>()?;
        if topics.is_empty() {
            topics.push((None, None));
        }
        let interest = Self {
            topics,
            scope: NamespaceScope::of(request),
            sees_nodes: request.sees_nodes(),
            acl: request.acl().clone(),
        };
        let is_hidden = |subject: &Option<Subject>| {
            !Subject::ALL.into_iter().any(|it| subject.is_none_or(|only| only == it) && interest.may_see(it))
        };
        match interest.topics.iter().find(|topic| is_hidden(&topic.0)) {
            Some((subject, _)) => Err(Error::denied(format_args!(
                "this token may not read the topic {}",
                subject.map_or("*", Subject::as_str)
            ))),
            None => Ok(interest),
        }
    }

    fn may_see(&self, subject: Subject) -> bool {
        match subject {
            Subject::Node => self.sees_nodes,
            Subject::NodePool => self.acl.allows_some_node_pool(NodePoolCap::Read),
            Subject::Job | Subject::Allocation | Subject::Evaluation | Subject::Deployment | Subject::Service => {
                !self.scope.is_empty()
            }
        }
    }

    fn keys(&self, subject: Subject) -> impl Iterator<Item = &Option<String>> {
        self.topics.iter().filter(move |topic| topic.0.is_none_or(|it| it == subject)).map(|topic| &topic.1)
    }

    /// It wants some events of this kind from there.
    pub fn covers(&self, subject: Subject, namespace: Option<&Namespace>) -> bool {
        self.keys(subject).next().is_some()
            && namespace.map_or_else(|| self.may_see(subject), |it| self.scope.contains(it))
    }

    /// It may want the changes of an environment or, with `None`, those of the cluster's own rows.
    pub fn follows(&self, owner: Option<&Namespace>) -> bool {
        Subject::ALL
            .into_iter()
            .any(|subject| subject.is_cluster_wide() == owner.is_none() && self.covers(subject, owner))
    }

    pub fn scope(&self) -> &NamespaceScope {
        &self.scope
    }

    pub fn selects(&self, subject: Subject, keys: &[String]) -> bool {
        let is_hidden_pool =
            subject == Subject::NodePool && keys.iter().any(|it| !self.acl.allows_node_pool(it, NodePoolCap::Read));
        !is_hidden_pool && self.keys(subject).any(|wanted| wanted.as_ref().is_none_or(|wanted| keys.contains(wanted)))
    }
}
