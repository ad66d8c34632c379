//! The routes of the service catalogue.

use ring::digest::{Context, SHA256};
use tarpan_control::AgentService;
use tarpan_filter::Filter;
use tarpan_model::{id::Namespace, service::CatalogueEntry};
use tarpan_state::Snapshot;
use tarpan_wire::service::{NamespaceServices, Registration, ServiceStub};

use super::{allocs, jobs};
use crate::{
    error::{Error, Result},
    listing::{FilterRecord, ListRow, Listing, NamespaceScope, PagePosition},
    reply::{Content, Reply},
    request::Request,
    size_limit,
};

impl ListRow for CatalogueEntry {
    fn namespace(&self) -> Option<&Namespace> {
        Some(&self.job.namespace)
    }

    fn position(&self) -> PagePosition<'_> {
        PagePosition::Within(&self.job.namespace, &self.instance.id)
    }
}

fn show(entry: &CatalogueEntry) -> Registration {
    entry.into()
}

fn only_healthy(request: &Request) -> Result<bool> {
    match request.params.text("health") {
        None | Some("passing") => Ok(true),
        Some("any") => Ok(false),
        Some(other) => Err(Error::invalid(format!("Invalid health: {other:?} is not one of passing, any"))),
    }
}

/// `filter` sees the instances, and a service is listed if one of them passes.
pub fn list(request: &Request, state: &Snapshot) -> Result<Reply> {
    let only_healthy = only_healthy(request)?;
    let filter = request.params.text("filter").map(Filter::parse).transpose()?;
    let (mut listed, mut bytes) = (Vec::new(), 0);
    for namespace in NamespaceScope::of(request).namespaces(state) {
        let mut services = Vec::new();
        for name in state.service_names(namespace).filter(|name| name.starts_with(request.prefix())) {
            request.ensure_wanted()?;
            let Some(tags) = state.service_tags(namespace, name, only_healthy) else { continue };
            let mut passes = filter.is_none();
            if let Some(filter) = &filter {
                for entry in state.instances(namespace, name).filter(|entry| entry.healthy || !only_healthy) {
                    request.ensure_wanted()?;
                    passes = passes || filter.matches(&serde_json::to_value(show(&entry))?, &[])?;
                }
            }
            if passes {
                bytes += tags.iter().map(|tag| tag.len()).sum::<usize>();
                size_limit::check_size(bytes)?;
                services.push(ServiceStub { service_name: name.clone(), tags });
            }
        }
        if !services.is_empty() {
            listed.push(NamespaceServices { namespace: namespace.clone(), services });
        }
    }
    Reply::json(&listed)
}

/// Whether the path names the service of the nodes, and not one of the environment's own.
pub(crate) fn lists_nodes(request: &Request, state: &Snapshot, namespace: &Namespace) -> bool {
    agent_service(request, state, namespace) == Some(AgentService::Clients)
}

fn agent_service(request: &Request, state: &Snapshot, namespace: &Namespace) -> Option<AgentService> {
    AgentService::named(request.name()).filter(|_| state.instances(namespace, &request.name().into()).next().is_none())
}

pub fn get(request: &Request, state: &Snapshot) -> Result<Reply> {
    let (scope, name, only_healthy) = (NamespaceScope::of(request), request.name().into(), only_healthy(request)?);
    let instances = scope.namespaces(state).into_iter().flat_map(|namespace| state.instances(namespace, &name));
    let mut instances: Vec<_> = instances.collect();
    if let Some(namespace) = scope.single()
        && let Some(service) = agent_service(request, state, namespace)
    {
        let agents = service.entries(request.store()?, state, namespace, request.acl());
        instances.extend(agents.ok_or_else(|| Error::denied("this service lists the nodes, and needs node:read"))?);
    }
    instances.retain(|entry| entry.healthy || !only_healthy);
    let listing = Listing::new(request, &scope, instances.iter());
    let Some(choice) = request.params.text("choose") else { return listing.show(&show) };

    let parsed = choice.split_once('|').and_then(|(count, key)| Some((count.parse::<usize>().ok()?, key)));
    let (count, key) = parsed.ok_or_else(|| Error::invalid("Invalid choose: write COUNT|KEY"))?;
    let filter_record = FilterRecord { record: &|entry, _| serde_json::to_value(show(entry)), optional: &[] };
    let mut chosen = listing.select(request.params.text("filter"), &filter_record, usize::MAX)?;
    // Each key ranks the instances in its own way, so adding or removing an instance moves only that instance's
    // callers. The ranking is that of `nomadService` in templates.
    let mut keyed = Context::new(&SHA256);
    keyed.update(format!("{key}\0").as_bytes());
    chosen.sort_by_cached_key(|entry| {
        let mut rank = keyed.clone();
        rank.update(entry.instance.id.as_bytes());
        rank.finish().as_ref().to_vec()
    });
    let json = size_limit::json_array(chosen.into_iter().take(count).map(show))?;
    Ok(Reply { content: Content::Json(json), ..Reply::default() })
}

/// Includes unhealthy instances, as [`of_alloc`] does.
pub fn of_job(request: &Request, state: &Snapshot) -> Result<Reply> {
    let instances: Vec<_> = jobs::find(request, state)?.0.allocs().flat_map(|it| state.instances_of(it)).collect();
    Listing::new(request, &NamespaceScope::of(request), instances.iter()).show(&show)
}

pub fn of_alloc(request: &Request, state: &Snapshot) -> Result<Reply> {
    let instances: Vec<_> = state.instances_of(allocs::find(request, state)?).collect();
    Listing::new(request, &NamespaceScope::all(request), instances.iter()).show(&show)
}

pub async fn delete(_: Request) -> Result<Reply> {
    Err(Error::invalid("an instance cannot be deleted: it is listed for as long as its allocation runs, so stop that"))
}
