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
pub(super) enum FilterRecord {
    Job,
    Allocation,
    Evaluation,
    Deployment,
    Node,
    NodePool,
    Service,
}

impl FilterRecord {
    const ALL: [Self; 7] =
        [Self::Job, Self::Allocation, Self::Evaluation, Self::Deployment, Self::Node, Self::NodePool, Self::Service];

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
    topics: Vec<(Option<FilterRecord>, Option<String>)>,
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
            let filter_record =
                FilterRecord::ALL.into_iter().find(|filter_record| filter_record.as_str().eq_ignore_ascii_case(name));
            if filter_record.is_none() && name != "*" {
                let names = FilterRecord::ALL.map(FilterRecord::as_str).join(", ");
                return Err(Error::invalid(format!("Invalid topic: {name:?} is not one of *, {names}")));
            }
            Ok((filter_record, (key != "*").then(|| key.to_owned())))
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
        let is_hidden = |filter_record: &Option<FilterRecord>| {
            !FilterRecord::ALL.into_iter().any(|it| filter_record.is_none_or(|only| only == it) && interest.may_see(it))
        };
        match interest.topics.iter().find(|topic| is_hidden(&topic.0)) {
            Some((filter_record, _)) => Err(Error::denied(format_args!(
                "this token may not read the topic {}",
                filter_record.map_or("*", FilterRecord::as_str)
            ))),
            None => Ok(interest),
        }
    }

    fn may_see(&self, filter_record: FilterRecord) -> bool {
        match filter_record {
            FilterRecord::Node => self.sees_nodes,
            FilterRecord::NodePool => self.acl.allows_some_node_pool(NodePoolCap::Read),
            FilterRecord::Job
            | FilterRecord::Allocation
            | FilterRecord::Evaluation
            | FilterRecord::Deployment
            | FilterRecord::Service => !self.scope.is_empty(),
        }
    }

    fn keys(&self, filter_record: FilterRecord) -> impl Iterator<Item = &Option<String>> {
        self.topics.iter().filter(move |topic| topic.0.is_none_or(|it| it == filter_record)).map(|topic| &topic.1)
    }

    /// It wants some events of this kind from there.
    pub fn covers(&self, filter_record: FilterRecord, namespace: Option<&Namespace>) -> bool {
        self.keys(filter_record).next().is_some()
            && namespace.map_or_else(|| self.may_see(filter_record), |it| self.scope.contains(it))
    }

    /// It may want the changes of an environment or, with `None`, those of the cluster's own rows.
    pub fn follows(&self, owner: Option<&Namespace>) -> bool {
        let is_shared = |filter_record| matches!(filter_record, FilterRecord::Node | FilterRecord::NodePool);
        FilterRecord::ALL
            .into_iter()
            .any(|filter_record| is_shared(filter_record) == owner.is_none() && self.covers(filter_record, owner))
    }

    pub fn scope(&self) -> &NamespaceScope {
        &self.scope
    }

    pub fn selects(&self, filter_record: FilterRecord, keys: &[String]) -> bool {
        let is_hidden_pool = filter_record == FilterRecord::NodePool
            && keys.iter().any(|it| !self.acl.allows_node_pool(it, NodePoolCap::Read));
        !is_hidden_pool
            && self.keys(filter_record).any(|wanted| wanted.as_ref().is_none_or(|wanted| keys.contains(wanted)))
    }
}
