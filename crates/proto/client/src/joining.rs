//! The routes of the cluster's own CA, and of joining.

use tarpan_model::id::NodeId;
use tarpan_wire::acl::JoinRequest;
use tarpan_wire::joining::{CaInfo, CurrentCa, Invitation};

use crate::{Client, Request};

impl Client {
    pub fn invite_node(&self, request: &JoinRequest) -> Request<Invitation> {
        self.put("/v1/operator/join/node").json(request).answering()
    }

    pub fn invite_server(&self, request: &JoinRequest) -> Request<Invitation> {
        self.put("/v1/operator/join/server").json(request).answering()
    }

    pub fn purge_node(&self, id: NodeId) -> Request {
        self.put(format!("/v1/node/{id}/purge"))
    }

    pub fn authority(&self) -> Request<CurrentCa> {
        self.get("/v1/agent/ca").answering()
    }

    pub fn authorities(&self) -> Request<Vec<CaInfo>> {
        self.get("/v1/operator/ca").answering()
    }

    pub fn rotate_ca(&self) -> Request<CurrentCa> {
        self.put("/v1/operator/ca/rotate").answering()
    }

    pub fn retire_authorities(&self, force: bool) -> Request {
        self.put("/v1/operator/ca/retire").param("force", force)
    }
}
