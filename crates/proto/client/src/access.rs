//! The routes of environments and of access control, each with the type of its answer.

use tarpan_model::id::{AccessorId, RoleId};
use tarpan_wire::acl::{BootstrapRequest, JoinRequest, JoinToken, Policy, Role, Token};
use tarpan_wire::environment::{Environment, EnvironmentRequest};

use crate::{Client, Request, segment};

fn environment(name: &str) -> String {
    format!("/v1/environment/{}", segment(name))
}

fn policy(name: &str) -> String {
    format!("/v1/acl/policy/{}", segment(name))
}

impl Client {
    pub fn environments(&self) -> Request<Vec<Environment>> {
        self.get("/v1/environments").answering()
    }

    pub fn environment(&self, name: &str) -> Request<Environment> {
        self.get(environment(name)).answering()
    }

    pub fn put_environment(&self, changes: &EnvironmentRequest) -> Request<Environment> {
        self.put(environment(&changes.name)).json(changes).answering()
    }

    pub fn destroy_environment(&self, name: &str) -> Request<Environment> {
        self.delete(environment(name)).answering()
    }

    pub fn policies(&self) -> Request<Vec<Policy>> {
        self.get("/v1/acl/policies").answering()
    }

    /// `self` is no policy's name: it stands for a list of the caller's own.
    pub fn policy(&self, name: &str) -> Request<Policy> {
        self.get(policy(name)).answering()
    }

    pub fn put_policy(&self, new: &Policy) -> Request {
        self.put(policy(&new.name)).json(new)
    }

    pub fn delete_policy(&self, name: &str) -> Request {
        self.delete(policy(name))
    }

    pub fn roles(&self) -> Request<Vec<Role>> {
        self.get("/v1/acl/roles").answering()
    }

    pub fn role(&self, id: RoleId) -> Request<Role> {
        self.get(format!("/v1/acl/role/{id}")).answering()
    }

    pub fn role_named(&self, name: &str) -> Request<Role> {
        self.get(format!("/v1/acl/role/name/{}", segment(name))).answering()
    }

    /// Creates one that has no id.
    pub fn put_role(&self, role: &Role) -> Request<Role> {
        self.put("/v1/acl/role").json(role).answering()
    }

    pub fn delete_role(&self, id: RoleId) -> Request {
        self.delete(format!("/v1/acl/role/{id}"))
    }

    pub fn bootstrap(&self, request: &BootstrapRequest) -> Request<Token> {
        self.put("/v1/acl/bootstrap").json(request).answering()
    }

    pub fn tokens(&self) -> Request<Vec<Token>> {
        self.get("/v1/acl/tokens").answering()
    }

    pub fn token(&self, id: AccessorId) -> Request<Token> {
        self.get(format!("/v1/acl/token/{id}")).answering()
    }

    pub fn own_token(&self) -> Request<Token> {
        self.get("/v1/acl/token/self").answering()
    }

    /// Creates one that has no accessor.
    pub fn put_token(&self, token: &Token) -> Request<Token> {
        self.put("/v1/acl/token").json(token).answering()
    }

    pub fn delete_token(&self, id: AccessorId) -> Request {
        self.delete(format!("/v1/acl/token/{id}"))
    }

    pub fn join_token(&self, request: &JoinRequest) -> Request<JoinToken> {
        self.put("/v1/acl/identity/client-introduction-token").json(request).answering()
    }
}
