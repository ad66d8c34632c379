//! Finds the agent that a request names with `node_id` or `server_id`, and forwards it to another server.

use axum::{body::Body, response::Response};
use hyper::body::Incoming;
use tarpan_model::id::NodeId;

use crate::{
    Context, Role, Route, Settings,
    dispatch::ListenerTasks,
    error::{Error, Result},
    params::Params,
    route::Handler,
    transport::forward,
};

/// The routes that take those parameters begin with one of these.
const PATHS: [&str; 3] = ["/v1/agent/monitor", "/v1/agent/host", "/v1/agent/pprof/"];
/// On a request that one server has forwarded to the one that it names. It goes no further.
const FORWARDED_TO_SERVER: &str = "x-tarpan-for-this-server";

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Here,
    /// On a client agent, any server.
    Leader,
    /// Only the leader has a link to it.
    Node(NodeId),
    /// By the address of its link's port.
    Server {
        address: String,
    },
}

impl Target {
    pub(super) fn of(context: &Context, params: &Params) -> Result<Self> {
        let settings = context.settings();
        let name = match (params.parsed::<NodeId>("node_id"), params.text("server_id")) {
            (Ok(Some(_)) | Err(_), Some(_)) => {
                return Err(Error::invalid("Cannot target node and server simultaneously"));
            }
            (node, None) => return Ok(node?.filter(|id| settings.node_id != Some(*id)).map_or(Self::Here, Self::Node)),
            (Ok(None), Some(name)) => name,
        };
        let (Role::Server { store, .. }, false) = (context.role(), name == "leader") else { return Ok(Self::Leader) };
        let names = |own: &str, id: &str| name == id || name == own || name == format!("{own}.{}", settings.region);
        let cluster = store.cluster().map(|cluster| cluster.borrow().clone());
        if names(&settings.name, cluster.as_ref().map_or("", |cluster| &cluster.own_id)) {
            return Ok(Self::Here);
        }
        let server = cluster.iter().flat_map(|cluster| &cluster.servers).find(|it| names(&it.name, &it.id));
        let address = server.ok_or_else(|| Error::invalid(format!("unknown server {name}")))?.link_address.clone();
        Ok(Self::Server { address })
    }

    /// Where a route about an agent is answered, and `None` for any other. A mistake in the parameters is left for the
    /// handler, which runs only for a caller who may use it.
    pub(crate) fn of_route(context: &Context, route: &Route, params: &Params) -> Option<Self> {
        matches!(route.handler, Handler::Local(_)).then(|| {
            match PATHS.iter().any(|path| route.path.starts_with(path)) {
                true => Self::of(context, params).unwrap_or(Self::Here),
                false => Self::Here,
            }
        })
    }
}

/// The server at `address` checks the caller's rights.
pub(crate) async fn forward_to_server(
    mut request: hyper::Request<Incoming>,
    address: &str,
    settings: &Settings,
    tasks: &ListenerTasks,
) -> Result<Response> {
    if request.headers_mut().insert(FORWARDED_TO_SERVER, 1_u16.into()).is_some() {
        return Err(forward::no_answer("its address leads to another server"));
    }
    let socket = forward::dial(address, settings).await;
    let socket = socket.map_err(|error| Error::unavailable(format!("No path to the server at {address}: {error}")))?;
    forward::relay(request.map(Body::new), socket, tasks).await
}
