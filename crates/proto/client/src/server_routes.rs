//! The routes about the servers.

use tarpan_wire::server::{AutopilotConfig, ClusterHealth, Joined, LeadershipTransfer, Peers};

use crate::{Client, Request};

impl Client {
    pub fn peers(&self) -> Request<Peers> {
        self.get("/v1/operator/raft/configuration").answering()
    }

    /// It needs `id` or `address`.
    pub fn transfer_leadership(&self) -> Request<LeadershipTransfer> {
        self.put("/v1/operator/raft/transfer-leadership").answering()
    }

    /// It needs `id` or `address`.
    pub fn remove_peer(&self) -> Request {
        self.delete("/v1/operator/raft/peer")
    }

    /// An unhealthy cluster's answer is the body of an error with status 429.
    pub fn cluster_health(&self) -> Request<ClusterHealth> {
        self.get("/v1/operator/autopilot/health").answering()
    }

    pub fn autopilot_config(&self) -> Request<AutopilotConfig> {
        self.get("/v1/operator/autopilot/configuration").answering()
    }

    pub fn configure_autopilot(&self, config: &AutopilotConfig) -> Request<bool> {
        self.put("/v1/operator/autopilot/configuration").json(config).answering()
    }

    pub fn join_servers(&self, addresses: &[String]) -> Request<Joined> {
        addresses.iter().fold(self.put("/v1/agent/join"), |request, it| request.param("address", it)).answering()
    }

    pub fn force_leave(&self, server: &str) -> Request {
        self.put("/v1/agent/force-leave").param("node", server)
    }
}
