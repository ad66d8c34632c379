//! The table of all routes, with a module of handlers for each kind of record.

mod acl;
mod addons;
mod agent;
mod allocs;
mod certificates;
mod client;
mod deployments;
pub(crate) mod diagnostics;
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
mod schedulers;
mod search;
mod servers;
mod services;
mod snapshot;
pub(crate) mod state_dump;
mod variables;

pub(crate) use events::{PATH as EVENTS_PATH, relay as relay_events};
pub use registries::RegistryStatus;
pub(crate) use services::lists_nodes;
pub(crate) use snapshot::{MAX_BYTES as MAX_SNAPSHOT_BYTES, PATH as SNAPSHOT_PATH, receive as receive_snapshot};
use tarpan_state::Table;

use self::acl::{policies, roles, tokens};
use crate::{
    Access::{self, *},
    Capability::*,
    Level::{Read, Write},
    Route,
    Verb::{self, Delete, Get, Put},
    blocking::{self, ReadFn, WakeOn},
    route::Handler,
    share::{WorkClass, begin_in_turn},
};

/// A read of one small record.
const fn get(path: &'static str, access: Access, wake_on: WakeOn, view: ReadFn) -> Route {
    route(Get, path, access, Handler::Read(blocking::BlockingRead { wake_on, view, class: None }))
}

/// A read of one record that may be megabytes long.
const fn large(path: &'static str, access: Access, wake_on: WakeOn, view: ReadFn) -> Route {
    route(Get, path, access, Handler::Read(blocking::BlockingRead { wake_on, view, class: Some(WorkClass::Short) }))
}

/// A read of any number of records.
const fn list(path: &'static str, access: Access, wake_on: WakeOn, view: ReadFn) -> Route {
    route(Get, path, access, heavy_read(wake_on, view))
}

const fn heavy_read(wake_on: WakeOn, view: ReadFn) -> Handler {
    Handler::Read(blocking::BlockingRead { wake_on, view, class: Some(WorkClass::List) })
}

const fn route(verb: Verb, path: &'static str, access: Access, handler: Handler) -> Route {
    Route { verb, path, access, handler }
}

macro_rules! action {
    ($action:path) => {
        Handler::Action(|request| Box::pin($action(request)))
    };
}

/// An action that never waits, and whose cost grows with the cluster. It runs in a turn.
macro_rules! heavy_action {
    ($action:path) => {
        Handler::Action(|request| {
            Box::pin(begin_in_turn(request, WorkClass::List, |request| Box::pin($action(request))))
        })
    };
}

macro_rules! local {
    ($action:path) => {
        Handler::Local(|request| Box::pin($action(request)))
    };
}

#[rustfmt::skip]
pub(crate) static TABLE: &[Route] = &[
    list("/v1/jobs", Filtered(ListJobs), WakeOn::InNamespace(Table::Jobs), jobs::list),
    route(Put, "/v1/jobs", QueryOrBody(RegisterJob), action!(jobs::register)),
    route(Put, "/v1/jobs/parse", QueryOrBody(ParseJob), action!(jobs::parse)),
    list("/v1/jobs/statuses", Filtered(ReadJob), WakeOn::InNamespace(Table::Jobs), jobs::overviews),
    route(Put, "/v1/jobs/statuses", Filtered(ReadJob), heavy_read(WakeOn::All(Table::Jobs), jobs::named_overviews)),
    route(Put, "/v1/validate/job", QueryOrBody(ReadJob), action!(jobs::validate)),
    route(Put, "/v1/job/{id*}/versions/{tag}/tag", Namespace(TagJobVersion), action!(jobs::tag)),
    route(Delete, "/v1/job/{id*}/versions/{tag}/tag", Namespace(TagJobVersion), action!(jobs::untag)),
    list("/v1/job/{id*}/allocations", Namespace(ReadJob), WakeOn::Job, allocs::of_job),
    list("/v1/job/{id*}/evaluations", Namespace(ReadJob), WakeOn::Job, evals::of_job),
    list("/v1/job/{id*}/deployments", Namespace(ReadJob), WakeOn::Job, deployments::of_job),
    get("/v1/job/{id*}/deployment", Namespace(ReadJob), WakeOn::Job, deployments::latest_of_job),
    list("/v1/job/{id*}/summary", Namespace(ReadJob), WakeOn::Job, jobs::summary),
    list("/v1/job/{id*}/versions", Namespace(ReadJob), WakeOn::Job, jobs::versions),
    large("/v1/job/{id*}/submission", Namespace(ReadJob), WakeOn::Job, jobs::submission),
    list("/v1/job/{id*}/services", Namespace(ReadJob), WakeOn::Job, services::of_job),
    large("/v1/job/{id*}/actions", Namespace(ReadJob), WakeOn::Job, jobs::actions),
    route(Get, "/v1/job/{id*}/action", Namespace(AllocExec), action!(client::action)),
    list("/v1/job/{id*}/why", Namespace(ReadJob), WakeOn::Job, jobs::why),
    list("/v1/job/{id*}/scale", Namespace(ReadJobScaling), WakeOn::Job, scaling::status),
    route(Put, "/v1/job/{id*}/scale", Namespace(ScaleJob), action!(scaling::scale)),
    route(Put, "/v1/job/{id*}/plan", QueryOrBody(PlanJob), action!(jobs::plan)),
    route(Put, "/v1/job/{id*}/revert", Namespace(RevertJob), action!(jobs::revert)),
    route(Put, "/v1/job/{id*}/stable", Namespace(StableJob), action!(jobs::set_stable)),
    route(Put, "/v1/job/{id*}/evaluate", Namespace(EvaluateJob), action!(jobs::evaluate)),
    route(Put, "/v1/job/{id*}/dispatch", Namespace(DispatchJob), action!(jobs::dispatch)),
    route(Put, "/v1/job/{id*}/dispatch/payload", Namespace(DispatchJob), action!(jobs::dispatch_payload)),
    route(Put, "/v1/job/{id*}/periodic/force", Namespace(ForcePeriodicJob), action!(jobs::force_launch)),
    large("/v1/job/{id*}", Namespace(ReadJob), WakeOn::Job, jobs::get),
    route(Put, "/v1/job/{id*}", QueryOrBody(RegisterJob), action!(jobs::register)),
    route(Delete, "/v1/job/{id*}", Namespace(DeregisterJob), action!(jobs::stop)),

    list("/v1/evaluations", Filtered(ReadJob), WakeOn::InNamespace(Table::Evals), evals::list),
    route(Delete, "/v1/evaluations", Management, action!(evals::delete)),
    list("/v1/evaluations/count", Filtered(ReadJob), WakeOn::InNamespace(Table::Evals), evals::count),
    large("/v1/evaluation/{id}", Record(ReadJob), WakeOn::Eval, evals::get),
    list("/v1/evaluation/{id}/allocations", Record(ReadJob), WakeOn::JobOfEval, allocs::of_eval),

    list("/v1/allocations", Filtered(ReadJob), WakeOn::InNamespace(Table::Allocs), allocs::list),
    large("/v1/allocation/{id}", Record(ReadJob), WakeOn::Alloc, allocs::get),
    route(Put, "/v1/allocation/{id}/stop", Record(AllocLifecycle), action!(allocs::stop)),
    get("/v1/allocation/{id}/services", Record(ReadJob), WakeOn::Alloc, services::of_alloc),
    route(Get, "/v1/allocation/{id}/checks", Record(ReadJob), action!(client::checks)),

    list("/v1/deployments", Filtered(ReadJob), WakeOn::InNamespace(Table::Deployments), deployments::list),
    get("/v1/deployment/{id}", Record(ReadJob), WakeOn::Deployment, deployments::get),
    list("/v1/deployment/allocations/{id}", Record(ReadJob), WakeOn::JobOfDeployment, allocs::of_deployment),
    route(Put, "/v1/deployment/promote/{id}", Record(PromoteDeployment), action!(deployments::promote)),
    route(Put, "/v1/deployment/pause/{id}", Record(PauseDeployment), action!(deployments::pause)),
    route(Put, "/v1/deployment/unblock/{id}", Record(UnblockDeployment), action!(deployments::unblock)),
    route(Put, "/v1/deployment/fail/{id}", Record(FailDeployment), action!(deployments::fail)),
    route(Put, "/v1/deployment/allocation-health/{id}", Record(SetAllocHealthDeployment),
        action!(deployments::set_health)),

    list("/v1/node/pools", NodePool(Read), WakeOn::All(Table::Pools), pools::list),
    route(Put, "/v1/node/pools", NodePool(Write), action!(pools::put)),
    get("/v1/node/pool/{name}", NodePool(Read), WakeOn::All(Table::Pools), pools::get),
    route(Put, "/v1/node/pool/{name}", NodePool(Write), action!(pools::put)),
    route(Delete, "/v1/node/pool/{name}", NodePool(Write), action!(pools::delete)),
    list("/v1/node/pool/{name}/nodes", Node(Read), WakeOn::All(Table::Nodes), nodes::of_pool),
    list("/v1/node/pool/{name}/jobs", Filtered(ListJobs), WakeOn::All(Table::Jobs), jobs::of_pool),

    list("/v1/nodes", Node(Read), WakeOn::All(Table::Nodes), nodes::list),
    get("/v1/node/{id}", Node(Read), WakeOn::Node, nodes::get),
    list("/v1/node/{id}/allocations", Node(Read), WakeOn::Node, allocs::of_node),
    route(Put, "/v1/node/{id}/drain", Node(Write), action!(nodes::drain)),
    route(Put, "/v1/node/{id}/eligibility", Node(Write), action!(nodes::set_eligibility)),
    route(Put, "/v1/node/{id}/evaluate", Node(Write), action!(nodes::evaluate)),
    route(Put, "/v1/node/{id}/purge", Node(Write), action!(nodes::purge)),

    list("/v1/namespaces", AllNamespaces(Any), WakeOn::All(Table::Environments), namespaces::list),
    route(Put, "/v1/namespace", Management, action!(namespaces::put)),
    get("/v1/namespace/{name}", Record(Any), WakeOn::All(Table::Environments), namespaces::get),
    route(Put, "/v1/namespace/{name}", Management, action!(namespaces::put)),
    route(Delete, "/v1/namespace/{name}", Management, action!(namespaces::delete)),

    list("/v1/environments", AllNamespaces(Any), WakeOn::Anything, environments::list),
    list("/v1/environment/{name}", Record(Any), WakeOn::Anything, environments::get),
    route(Put, "/v1/environment/{name}", Management, action!(environments::put)),
    route(Delete, "/v1/environment/{name}", Management, action!(environments::destroy)),

    route(Put, "/v1/acl/bootstrap", Open, action!(tokens::bootstrap)),
    list("/v1/acl/tokens", Management, WakeOn::All(Table::Tokens), tokens::list),
    route(Put, "/v1/acl/token", Management, action!(tokens::put)),
    route(Put, "/v1/acl/token/onetime", AnyToken, action!(acl::one_time::create)),
    route(Put, "/v1/acl/token/onetime/exchange", Open, action!(acl::one_time::exchange)),
    get("/v1/acl/token/self", AnyCaller, WakeOn::All(Table::Tokens), tokens::own),
    get("/v1/acl/token/{id}", AnyToken, WakeOn::All(Table::Tokens), tokens::get),
    route(Put, "/v1/acl/token/{id}", Management, action!(tokens::put)),
    route(Delete, "/v1/acl/token/{id}", Management, action!(tokens::delete)),
    route(Put, "/v1/acl/identity/client-introduction-token", Node(Write), action!(joining::intro_token)),
    list("/v1/acl/policies", AnyToken, WakeOn::All(Table::Rules), policies::list),
    list("/v1/acl/policy/self", AnyToken, WakeOn::All(Table::Rules), policies::list),
    large("/v1/acl/policy/{name}", AnyToken, WakeOn::All(Table::Rules), policies::get),
    route(Put, "/v1/acl/policy/{name}", Management, action!(policies::put)),
    route(Delete, "/v1/acl/policy/{name}", Management, action!(policies::delete)),
    list("/v1/acl/roles", AnyToken, WakeOn::All(Table::Rules), roles::list),
    route(Put, "/v1/acl/role", Management, action!(roles::put)),
    get("/v1/acl/role/name/{name}", AnyToken, WakeOn::All(Table::Rules), roles::named),
    get("/v1/acl/role/{id}", AnyToken, WakeOn::All(Table::Rules), roles::get),
    route(Put, "/v1/acl/role/{id}", Management, action!(roles::put)),
    route(Delete, "/v1/acl/role/{id}", Management, action!(roles::delete)),

    list("/v1/scaling/policies", Filtered(ListScalingPolicies), WakeOn::InNamespace(Table::Jobs), scaling::policies),
    list("/v1/scaling/policy/{id}", AllNamespaces(ReadScalingPolicy), WakeOn::All(Table::Jobs), scaling::policy),

    list("/v1/services", Filtered(ReadServices), WakeOn::InNamespace(Table::Services), services::list),
    list("/v1/service/{name}", Filtered(ReadServices), WakeOn::Service, services::get),
    route(Get, "/v1/registries", Filtered(ReadJob), heavy_action!(registries::list)),
    route(Delete, "/v1/service/{name}/{id}", Namespace(DeleteServiceRegistration), action!(services::delete)),

    list("/v1/overview/nodes", Node(Read), WakeOn::Anything, overview::nodes),
    list("/v1/overview/jobs", Filtered(ReadJob), WakeOn::InNamespace(Table::Jobs), overview::jobs),
    list("/v1/overview/services", Filtered(ReadServices), WakeOn::InNamespace(Table::Services), overview::services),

    list("/v1/vars", Filtered(ListVariables), WakeOn::InNamespace(Table::Variables), variables::list),
    get("/v1/var/{path*}", Namespace(ReadVariable), WakeOn::Variable, variables::get),
    route(Put, "/v1/var/{path*}", QueryOrBody(WriteVariable), action!(variables::put)),
    route(Delete, "/v1/var/{path*}", QueryOrBody(DestroyVariable), action!(variables::delete)),

    route(Get, "/v1/addons", Namespace(ReadJob), heavy_action!(addons::status)),
    route(Put, "/v1/addons", Management, action!(addons::apply)),
    route(Delete, "/v1/addons", Management, action!(addons::remove)),
    large("/v1/addons/config", Management, WakeOn::InNamespace(Table::Addons), addons::config),
    route(Put, "/v1/addons/config", Management, action!(addons::configure)),
    route(Get, "/v1/addons/values", Management, heavy_action!(addons::values)),
    route(Get, "/v1/addons/logs", Management, heavy_action!(addons::logs)),
    route(Get, "/v1/addons/metrics", Namespace(ReadJob), heavy_action!(addons::metrics)),
    route(Get, "/v1/addons/queues", Namespace(ReadJob), heavy_action!(addons::queues)),
    route(Put, "/v1/addons/queue/{name*}/drain", Management, action!(addons::drain)),

    large("/v1/resources", Namespace(ReadJob), WakeOn::InNamespace(Table::Resources), resources::kinds),
    route(Put, "/v1/resources", Namespace(SubmitJob), action!(resources::put)),
    list("/v1/resources/{kind}", Namespace(ReadJob), WakeOn::InNamespace(Table::Resources), resources::list),
    route(Put, "/v1/resources/{kind}", Namespace(SubmitJob), action!(resources::put)),
    large("/v1/resources/{kind}/{name}", Namespace(ReadJob), WakeOn::InNamespace(Table::Resources), resources::get),
    route(Put, "/v1/resources/{kind}/{name}", Namespace(SubmitJob), action!(resources::put)),
    route(Delete, "/v1/resources/{kind}/{name}", Namespace(SubmitJob), action!(resources::delete)),

    route(Put, "/v1/search", Mixed, heavy_read(WakeOn::Anything, search::by_prefix)),
    route(Put, "/v1/search/fuzzy", Mixed, heavy_read(WakeOn::Anything, search::fuzzy)),
    route(Get, EVENTS_PATH, Mixed, action!(events::stream)),

    route(Get, "/v1/client/fs/logs/{id}", Record(ReadLogs), action!(client::logs)),
    route(Get, "/v1/client/fs/ls/{id}", Record(ReadFs), action!(client::ls)),
    route(Get, "/v1/client/fs/stat/{id}", Record(ReadFs), action!(client::stat)),
    route(Get, "/v1/client/fs/cat/{id}", Record(ReadFs), action!(client::read)),
    route(Get, "/v1/client/fs/readat/{id}", Record(ReadFs), action!(client::read)),
    route(Get, "/v1/client/fs/stream/{id}", Record(ReadFs), action!(client::follow)),
    route(Get, "/v1/client/allocation/{id}/exec", Record(AllocExec), action!(client::exec)),
    route(Put, "/v1/client/allocation/{id}/signal", Record(AllocLifecycle), action!(client::signal)),
    route(Put, "/v1/client/allocation/{id}/restart", Record(AllocLifecycle), action!(client::restart)),
    route(Get, "/v1/client/allocation/{id}/checks", Record(ReadJob), action!(client::checks)),
    route(Get, "/v1/client/allocation/{id}/stats", Record(ReadJob), action!(client::alloc_stats)),
    route(Get, "/v1/client/allocation/{id}/gc", Record(GcAllocation), action!(client::collect_alloc)),
    route(Put, "/v1/client/allocation/{id}/gc", Record(GcAllocation), action!(client::collect_alloc)),
    route(Get, "/v1/client/stats", Node(Read), action!(client::host_stats)),
    route(Get, "/v1/client/metadata", Node(Read), action!(client::meta)),
    route(Put, "/v1/client/metadata", Node(Write), action!(client::set_meta)),
    route(Get, "/v1/client/identity", Node(Read), action!(client::identity)),
    route(Put, "/v1/client/identity/renew", Node(Write), action!(client::renew_identity)),
    route(Get, "/v1/client/gc", Node(Write), action!(client::collect)),
    route(Put, "/v1/client/gc", Node(Write), action!(client::collect)),

    route(Get, "/v1/agent/self", Agent(Read), local!(agent::describe)),
    route(Get, "/v1/metrics", Agent(Read), local!(metrics::scrape)),
    route(Get, "/v1/agent/monitor", Agent(Read), local!(diagnostics::monitor)),
    route(Get, "/v1/agent/monitor/export", Agent(Read), local!(diagnostics::export)),
    route(Get, "/v1/agent/host", Agent(Read), local!(diagnostics::host)),
    route(Get, "/v1/agent/pprof/cmdline", Agent(Write), local!(diagnostics::command_line)),
    route(Get, "/v1/agent/pprof/{profile}", Agent(Write), local!(diagnostics::profile)),
    route(Get, "/v1/agent/schedulers", Agent(Read), local!(schedulers::list)),
    route(Get, "/v1/agent/schedulers/config", Agent(Read), local!(schedulers::config)),
    route(Put, "/v1/agent/schedulers/config", Agent(Write), local!(schedulers::configure)),
    route(Get, "/v1/agent/health", Open, local!(agent::health)),
    route(Get, "/v1/agent/servers", Agent(Read), local!(agent::servers)),
    route(Put, "/v1/agent/servers", Agent(Write), local!(servers::set_known)),
    route(Put, "/v1/agent/join", Agent(Write), action!(servers::join)),
    route(Put, "/v1/agent/force-leave", Agent(Write), action!(servers::force_leave)),
    route(Get, "/v1/agent/members", Node(Read), action!(agent::members)),
    route(Get, "/v1/agent/link", Open, action!(agent::link)),
    route(Get, "/v1/agent/ca", AnyToken, action!(joining::current)),
    route(Get, "/v1/status/leader", Open, action!(agent::leader)),
    route(Get, "/v1/status/peers", Open, action!(agent::servers)),
    route(Get, "/v1/status/replication", Open, action!(servers::replication)),
    route(Get, "/v1/regions", Open, action!(agent::regions)),

    get("/v1/operator/scheduler/configuration", Operator(Read), WakeOn::All(Table::Settings), operator::scheduler),
    route(Put, "/v1/operator/scheduler/configuration", Operator(Write), action!(operator::set_scheduler)),
    route(Get, "/v1/operator/raft/configuration", Management, action!(servers::peers)),
    route(Put, "/v1/operator/raft/transfer-leadership", Management, action!(servers::transfer_leadership)),
    route(Delete, "/v1/operator/raft/peer", Management, action!(servers::remove_peer)),
    route(Get, "/v1/operator/autopilot/health", Operator(Read), action!(servers::health)),
    get("/v1/operator/autopilot/configuration", Operator(Read), WakeOn::All(Table::Settings), servers::limits),
    route(Put, "/v1/operator/autopilot/configuration", Operator(Write), action!(servers::set_limits)),
    route(Get, "/v1/operator/upgrade-check/vault-workload-identity", Operator(Read),
        action!(operator::check_vault_upgrade)),
    route(Get, "/v1/operator/ca", Operator(Read), action!(joining::list)),
    route(Put, "/v1/operator/ca/rotate", Management, action!(joining::rotate)),
    route(Put, "/v1/operator/ca/retire", Management, action!(joining::retire)),
    route(Put, "/v1/operator/join/node", Node(Write), action!(joining::invite_node)),
    route(Put, "/v1/operator/join/server", Management, action!(joining::invite_server)),
    route(Get, "/v1/operator/recovery", Management, action!(recovery::status)),
    route(Put, "/v1/operator/recovery/accept", Management, action!(recovery::accept)),
    route(Put, "/v1/operator/recovery/release", Management, action!(recovery::release)),
    route(Get, SNAPSHOT_PATH, SnapshotSave, action!(snapshot::save)),
    route(Put, SNAPSHOT_PATH, Management, action!(snapshot::restore)),
    route(Put, "/v1/system/gc", Management, action!(operator::collect)),
    route(Put, "/v1/system/reconcile/summaries", Management, action!(operator::reconcile_summaries)),
];
