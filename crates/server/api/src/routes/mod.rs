//! The table of all routes, with a module of handlers for each kind of record.

mod acl;
mod addons;
mod agent;
mod allocs;
mod certificates;
mod client;
mod deployments;
mod environments;
mod evals;
mod events;
mod jobs;
mod joining;
mod metrics;
mod namespaces;
mod nodes;
mod operator;
mod overview;
mod pools;
mod quarantine;
mod recovery;
mod registries;
mod resources;
mod scaling;
mod search;
mod services;
mod snapshot;
mod variables;

pub use registries::RegistryStatus;
pub(crate) use snapshot::{MAX_BYTES as MAX_SNAPSHOT_BYTES, PATH as SNAPSHOT_PATH, receive as receive_snapshot};
use tarpan_state::Table;

use self::acl::{policies, roles, tokens};
use crate::{
    Access::{self, *},
    Capability::*,
    Level::{Read, Write},
    Route,
    Verb::{self, Delete, Get, Put},
    blocking::{self, View, Watch},
    route::Handler,
    share::{Lane, begin_in_turn},
};

/// A read of one small record.
const fn get(path: &'static str, access: Access, watch: Watch, view: View) -> Route {
    route(Get, path, access, Handler::Read(blocking::Read { watch, view, lane: None }))
}

/// A read of one record that may be megabytes long.
const fn large(path: &'static str, access: Access, watch: Watch, view: View) -> Route {
    route(Get, path, access, Handler::Read(blocking::Read { watch, view, lane: Some(Lane::Short) }))
}

/// A read of any number of records.
const fn list(path: &'static str, access: Access, watch: Watch, view: View) -> Route {
    route(Get, path, access, heavy(watch, view))
}

const fn heavy(watch: Watch, view: View) -> Handler {
    Handler::Read(blocking::Read { watch, view, lane: Some(Lane::List) })
}

const fn route(verb: Verb, path: &'static str, access: Access, handler: Handler) -> Route {
    Route { verb, path, access, handler }
}

macro_rules! act {
    ($action:path) => {
        Handler::Act(|request| Box::pin($action(request)))
    };
}

/// One that never waits, and whose cost grows with the cluster.
macro_rules! survey {
    ($action:path) => {
        Handler::Act(|request| Box::pin(begin_in_turn(request, Lane::List, |request| Box::pin($action(request)))))
    };
}

macro_rules! local {
    ($action:path) => {
        Handler::Local(|request| Box::pin($action(request)))
    };
}

#[rustfmt::skip]
pub(crate) static TABLE: &[Route] = &[
    list("/v1/jobs", Filtered(ListJobs), Watch::Scoped(Table::Jobs), jobs::list),
    route(Put, "/v1/jobs", Submitted(RegisterJob), act!(jobs::register)),
    route(Put, "/v1/jobs/parse", Submitted(ParseJob), act!(jobs::parse)),
    list("/v1/jobs/statuses", Filtered(ReadJob), Watch::Scoped(Table::Jobs), jobs::overviews),
    route(Put, "/v1/validate/job", Submitted(ReadJob), act!(jobs::validate)),
    route(Put, "/v1/job/{id*}/versions/{tag}/tag", Namespace(TagJobVersion), act!(jobs::tag)),
    route(Delete, "/v1/job/{id*}/versions/{tag}/tag", Namespace(TagJobVersion), act!(jobs::untag)),
    list("/v1/job/{id*}/allocations", Namespace(ReadJob), Watch::Job, allocs::of_job),
    list("/v1/job/{id*}/evaluations", Namespace(ReadJob), Watch::Job, evals::of_job),
    list("/v1/job/{id*}/deployments", Namespace(ReadJob), Watch::Job, deployments::of_job),
    get("/v1/job/{id*}/deployment", Namespace(ReadJob), Watch::Job, deployments::latest_of_job),
    list("/v1/job/{id*}/summary", Namespace(ReadJob), Watch::Job, jobs::summary),
    list("/v1/job/{id*}/versions", Namespace(ReadJob), Watch::Job, jobs::versions),
    large("/v1/job/{id*}/submission", Namespace(ReadJob), Watch::Job, jobs::submission),
    list("/v1/job/{id*}/services", Namespace(ReadJob), Watch::Job, services::of_job),
    large("/v1/job/{id*}/actions", Namespace(ReadJob), Watch::Job, jobs::actions),
    route(Get, "/v1/job/{id*}/action", Namespace(AllocExec), act!(client::action)),
    list("/v1/job/{id*}/why", Namespace(ReadJob), Watch::Job, jobs::why),
    list("/v1/job/{id*}/scale", Namespace(ReadJobScaling), Watch::Job, scaling::status),
    route(Put, "/v1/job/{id*}/scale", Namespace(ScaleJob), act!(scaling::scale)),
    route(Put, "/v1/job/{id*}/plan", Submitted(PlanJob), act!(jobs::plan)),
    route(Put, "/v1/job/{id*}/revert", Namespace(RevertJob), act!(jobs::revert)),
    route(Put, "/v1/job/{id*}/stable", Namespace(StableJob), act!(jobs::set_stable)),
    route(Put, "/v1/job/{id*}/evaluate", Namespace(EvaluateJob), act!(jobs::evaluate)),
    route(Put, "/v1/job/{id*}/dispatch", Namespace(DispatchJob), act!(jobs::dispatch)),
    route(Put, "/v1/job/{id*}/periodic/force", Namespace(ForcePeriodicJob), act!(jobs::force_launch)),
    large("/v1/job/{id*}", Namespace(ReadJob), Watch::Job, jobs::get),
    route(Put, "/v1/job/{id*}", Submitted(RegisterJob), act!(jobs::register)),
    route(Delete, "/v1/job/{id*}", Namespace(DeregisterJob), act!(jobs::stop)),

    list("/v1/evaluations", Filtered(ReadJob), Watch::Scoped(Table::Evals), evals::list),
    route(Delete, "/v1/evaluations", Management, act!(evals::delete)),
    list("/v1/evaluations/count", Filtered(ReadJob), Watch::Scoped(Table::Evals), evals::count),
    large("/v1/evaluation/{id}", Owner(ReadJob), Watch::Eval, evals::get),
    list("/v1/evaluation/{id}/allocations", Owner(ReadJob), Watch::JobOfEval, allocs::of_eval),

    list("/v1/allocations", Filtered(ReadJob), Watch::Scoped(Table::Allocs), allocs::list),
    large("/v1/allocation/{id}", Owner(ReadJob), Watch::Alloc, allocs::get),
    route(Put, "/v1/allocation/{id}/stop", Owner(AllocLifecycle), act!(allocs::stop)),
    get("/v1/allocation/{id}/services", Owner(ReadJob), Watch::Alloc, services::of_alloc),
    route(Get, "/v1/allocation/{id}/checks", Owner(ReadJob), act!(client::checks)),

    list("/v1/deployments", Filtered(ReadJob), Watch::Scoped(Table::Deployments), deployments::list),
    get("/v1/deployment/{id}", Owner(ReadJob), Watch::Deployment, deployments::get),
    list("/v1/deployment/allocations/{id}", Owner(ReadJob), Watch::JobOfDeployment, allocs::of_deployment),
    route(Put, "/v1/deployment/promote/{id}", Owner(PromoteDeployment), act!(deployments::promote)),
    route(Put, "/v1/deployment/pause/{id}", Owner(PauseDeployment), act!(deployments::pause)),
    route(Put, "/v1/deployment/fail/{id}", Owner(FailDeployment), act!(deployments::fail)),
    route(Put, "/v1/deployment/allocation-health/{id}", Owner(SetAllocHealthDeployment), act!(deployments::set_health)),

    list("/v1/node/pools", NodePool(Read), Watch::All(Table::Pools), pools::list),
    route(Put, "/v1/node/pools", NodePool(Write), act!(pools::put)),
    get("/v1/node/pool/{name}", NodePool(Read), Watch::All(Table::Pools), pools::get),
    route(Put, "/v1/node/pool/{name}", NodePool(Write), act!(pools::put)),
    route(Delete, "/v1/node/pool/{name}", NodePool(Write), act!(pools::delete)),
    list("/v1/node/pool/{name}/nodes", Node(Read), Watch::All(Table::Nodes), nodes::of_pool),
    list("/v1/node/pool/{name}/jobs", Filtered(ListJobs), Watch::All(Table::Jobs), jobs::of_pool),

    list("/v1/nodes", Node(Read), Watch::All(Table::Nodes), nodes::list),
    get("/v1/node/{id}", Node(Read), Watch::Node, nodes::get),
    list("/v1/node/{id}/allocations", Node(Read), Watch::Node, allocs::of_node),
    route(Put, "/v1/node/{id}/drain", Node(Write), act!(nodes::drain)),
    route(Put, "/v1/node/{id}/eligibility", Node(Write), act!(nodes::set_eligibility)),
    route(Put, "/v1/node/{id}/evaluate", Node(Write), act!(nodes::evaluate)),
    route(Put, "/v1/node/{id}/purge", Node(Write), act!(nodes::purge)),

    list("/v1/namespaces", Across(Any), Watch::All(Table::Environments), namespaces::list),
    route(Put, "/v1/namespace", Management, act!(namespaces::put)),
    get("/v1/namespace/{name}", Owner(Any), Watch::All(Table::Environments), namespaces::get),
    route(Put, "/v1/namespace/{name}", Management, act!(namespaces::put)),
    route(Delete, "/v1/namespace/{name}", Management, act!(namespaces::delete)),

    list("/v1/environments", Across(Any), Watch::Anything, environments::list),
    list("/v1/environment/{name}", Owner(Any), Watch::Anything, environments::get),
    route(Put, "/v1/environment/{name}", Management, act!(environments::put)),
    route(Delete, "/v1/environment/{name}", Management, act!(environments::destroy)),

    route(Put, "/v1/acl/bootstrap", Open, act!(tokens::bootstrap)),
    list("/v1/acl/tokens", Management, Watch::All(Table::Tokens), tokens::list),
    route(Put, "/v1/acl/token", Management, act!(tokens::put)),
    route(Put, "/v1/acl/token/onetime", Holder, act!(acl::one_time::create)),
    route(Put, "/v1/acl/token/onetime/exchange", Open, act!(acl::one_time::exchange)),
    get("/v1/acl/token/self", Holder, Watch::All(Table::Tokens), tokens::own),
    get("/v1/acl/token/{id}", Holder, Watch::All(Table::Tokens), tokens::get),
    route(Put, "/v1/acl/token/{id}", Management, act!(tokens::put)),
    route(Delete, "/v1/acl/token/{id}", Management, act!(tokens::delete)),
    route(Put, "/v1/acl/identity/client-introduction-token", Node(Write), act!(joining::intro_token)),
    list("/v1/acl/policies", Holder, Watch::All(Table::Rules), policies::list),
    list("/v1/acl/policy/self", Holder, Watch::All(Table::Rules), policies::own),
    large("/v1/acl/policy/{name}", Holder, Watch::All(Table::Rules), policies::get),
    route(Put, "/v1/acl/policy/{name}", Management, act!(policies::put)),
    route(Delete, "/v1/acl/policy/{name}", Management, act!(policies::delete)),
    list("/v1/acl/roles", Holder, Watch::All(Table::Rules), roles::list),
    route(Put, "/v1/acl/role", Management, act!(roles::put)),
    get("/v1/acl/role/name/{name}", Holder, Watch::All(Table::Rules), roles::named),
    get("/v1/acl/role/{id}", Holder, Watch::All(Table::Rules), roles::get),
    route(Put, "/v1/acl/role/{id}", Management, act!(roles::put)),
    route(Delete, "/v1/acl/role/{id}", Management, act!(roles::delete)),

    list("/v1/scaling/policies", Filtered(ListScalingPolicies), Watch::Scoped(Table::Jobs), scaling::policies),
    list("/v1/scaling/policy/{id}", Across(ReadScalingPolicy), Watch::All(Table::Jobs), scaling::policy),

    list("/v1/services", Filtered(ReadServices), Watch::Scoped(Table::Services), services::list),
    list("/v1/service/{name}", Filtered(ReadServices), Watch::Service, services::get),
    route(Get, "/v1/registries", Filtered(ReadJob), survey!(registries::list)),
    route(Delete, "/v1/service/{name}/{id}", Namespace(DeleteServiceRegistration), act!(services::delete)),

    list("/v1/overview/nodes", Node(Read), Watch::Anything, overview::nodes),
    list("/v1/overview/jobs", Filtered(ReadJob), Watch::Scoped(Table::Jobs), overview::jobs),
    list("/v1/overview/services", Filtered(ReadServices), Watch::Scoped(Table::Services), overview::services),

    list("/v1/vars", Filtered(ListVariables), Watch::Scoped(Table::Variables), variables::list),
    get("/v1/var/{path*}", Namespace(ReadVariable), Watch::Variable, variables::get),
    route(Put, "/v1/var/{path*}", Submitted(WriteVariable), act!(variables::put)),
    route(Delete, "/v1/var/{path*}", Submitted(DestroyVariable), act!(variables::delete)),

    route(Get, "/v1/addons", Namespace(ReadJob), survey!(addons::status)),
    route(Put, "/v1/addons", Management, act!(addons::apply)),
    route(Delete, "/v1/addons", Management, act!(addons::remove)),
    large("/v1/addons/config", Management, Watch::Scoped(Table::Addons), addons::config),
    route(Put, "/v1/addons/config", Management, act!(addons::configure)),
    route(Get, "/v1/addons/values", Management, survey!(addons::values)),
    route(Get, "/v1/addons/logs", Management, survey!(addons::logs)),
    route(Get, "/v1/addons/metrics", Namespace(ReadJob), survey!(addons::metrics)),
    route(Get, "/v1/addons/queues", Namespace(ReadJob), survey!(addons::queues)),
    route(Put, "/v1/addons/queue/{name*}/drain", Management, act!(addons::drain)),

    large("/v1/resources", Namespace(ReadJob), Watch::Scoped(Table::Resources), resources::kinds),
    route(Put, "/v1/resources", Namespace(SubmitJob), act!(resources::put)),
    list("/v1/resources/{kind}", Namespace(ReadJob), Watch::Scoped(Table::Resources), resources::list),
    route(Put, "/v1/resources/{kind}", Namespace(SubmitJob), act!(resources::put)),
    large("/v1/resources/{kind}/{name}", Namespace(ReadJob), Watch::Scoped(Table::Resources), resources::get),
    route(Put, "/v1/resources/{kind}/{name}", Namespace(SubmitJob), act!(resources::put)),
    route(Delete, "/v1/resources/{kind}/{name}", Namespace(SubmitJob), act!(resources::delete)),

    route(Put, "/v1/search", Mixed, heavy(Watch::Anything, search::by_prefix)),
    route(Put, "/v1/search/fuzzy", Mixed, heavy(Watch::Anything, search::fuzzy)),
    route(Get, "/v1/event/stream", Mixed, act!(events::stream)),

    route(Get, "/v1/client/fs/logs/{id}", Owner(ReadLogs), act!(client::logs)),
    route(Get, "/v1/client/fs/ls/{id}", Owner(ReadFs), act!(client::ls)),
    route(Get, "/v1/client/fs/stat/{id}", Owner(ReadFs), act!(client::stat)),
    route(Get, "/v1/client/fs/cat/{id}", Owner(ReadFs), act!(client::read)),
    route(Get, "/v1/client/fs/readat/{id}", Owner(ReadFs), act!(client::read)),
    route(Get, "/v1/client/fs/stream/{id}", Owner(ReadFs), act!(client::follow)),
    route(Get, "/v1/client/allocation/{id}/exec", Owner(AllocExec), act!(client::exec)),
    route(Put, "/v1/client/allocation/{id}/signal", Owner(AllocLifecycle), act!(client::signal)),
    route(Put, "/v1/client/allocation/{id}/restart", Owner(AllocLifecycle), act!(client::restart)),
    route(Get, "/v1/client/allocation/{id}/checks", Owner(ReadJob), act!(client::checks)),
    route(Get, "/v1/client/allocation/{id}/stats", Owner(ReadJob), act!(client::alloc_stats)),
    route(Get, "/v1/client/allocation/{id}/gc", Owner(GcAllocation), act!(client::collect_alloc)),
    route(Put, "/v1/client/allocation/{id}/gc", Owner(GcAllocation), act!(client::collect_alloc)),
    route(Get, "/v1/client/stats", Node(Read), act!(client::host_stats)),
    route(Get, "/v1/client/metadata", Node(Read), act!(client::meta)),
    route(Put, "/v1/client/metadata", Node(Write), act!(client::set_meta)),
    route(Get, "/v1/client/gc", Node(Write), act!(client::collect)),
    route(Put, "/v1/client/gc", Node(Write), act!(client::collect)),

    route(Get, "/v1/agent/self", Agent(Read), local!(agent::describe)),
    route(Get, "/v1/metrics", Agent(Read), local!(metrics::scrape)),
    route(Get, "/v1/agent/health", Open, local!(agent::health)),
    route(Get, "/v1/agent/servers", Agent(Read), local!(agent::servers)),
    route(Get, "/v1/agent/members", Node(Read), act!(agent::members)),
    route(Get, "/v1/agent/link", Open, act!(agent::link)),
    route(Get, "/v1/agent/ca", Holder, act!(joining::current)),
    route(Get, "/v1/status/leader", Open, act!(agent::leader)),
    route(Get, "/v1/status/peers", Open, act!(agent::servers)),
    route(Get, "/v1/regions", Open, act!(agent::regions)),

    get("/v1/operator/scheduler/configuration", Operator(Read), Watch::All(Table::Settings), operator::scheduler),
    route(Put, "/v1/operator/scheduler/configuration", Operator(Write), act!(operator::set_scheduler)),
    route(Get, "/v1/operator/ca", Operator(Read), act!(joining::list)),
    route(Put, "/v1/operator/ca/rotate", Management, act!(joining::rotate)),
    route(Put, "/v1/operator/ca/retire", Management, act!(joining::retire)),
    route(Put, "/v1/operator/join/node", Node(Write), act!(joining::invite_node)),
    route(Put, "/v1/operator/join/server", Management, act!(joining::invite_server)),
    route(Get, "/v1/operator/recovery", Management, act!(recovery::status)),
    route(Put, "/v1/operator/recovery/accept", Management, act!(recovery::accept)),
    route(Put, "/v1/operator/recovery/release", Management, act!(recovery::release)),
    route(Get, SNAPSHOT_PATH, SnapshotSave, act!(snapshot::save)),
    route(Put, SNAPSHOT_PATH, Management, act!(snapshot::restore)),
    route(Put, "/v1/system/gc", Management, act!(operator::collect)),
    route(Put, "/v1/system/reconcile/summaries", Management, act!(operator::reconcile_summaries)),
];
