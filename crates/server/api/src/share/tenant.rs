//! Identifies the tenant that a request is charged to.
//!
//! Invariant: nothing that a caller writes into a request changes its [`Requester`]. The environment that it names only
//! subdivides that requester's share.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::Deserialize;
use tarpan_control::Principal;
use tarpan_model::id::{AccessorId, Namespace};

use crate::request::Request;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Requester {
    /// An environment's tasks, its hooks, and all tokens that have rights only there.
    Environment(Namespace),
    Token(AccessorId),
    /// A caller without a valid token.
    Address(IpAddr),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Tenant {
    pub requester: Requester,
    /// Set only to an environment that exists, and where the requester has rights.
    pub environment: Option<Namespace>,
}

impl Tenant {
    /// A caller of whom only the address is known. The addresses among which one machine can choose count as one.
    pub fn at(address: IpAddr) -> Self {
        let address = match address.to_canonical() {
            address if address.is_loopback() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address @ IpAddr::V4(_) => address,
        };
        Self { requester: Requester::Address(address), environment: None }
    }
}

impl Request {
    /// Replaces the tenant that was derived from the address, once the caller is authenticated.
    pub fn find_tenant(&mut self) {
        let requester = match self.principal() {
            None | Some(Principal::Anyone | Principal::Anonymous | Principal::Owner) => {
                self.account.tenant.requester.clone()
            }
            Some(Principal::Task { workload, .. }) => Requester::Environment(workload.namespace.as_str().into()),
            Some(Principal::Environment { name, .. }) => Requester::Environment(name.clone()),
            Some(Principal::Token(token)) => match self.acl().only_namespace() {
                Some(name) => Requester::Environment(name.into()),
                None => Requester::Token(token.accessor),
            },
        };
        self.account.tenant.requester = requester;
        self.charge_to_environment(self.namespace());
    }

    /// For a request with a job, whose own namespace is used if the query names none.
    pub fn find_tenant_in_job(&mut self) {
        if self.params.text("namespace").is_none_or(|name| name == "*")
            && let Some(name) = namespace_of_job(&self.body)
        {
            self.charge_to_environment(name.into());
        }
    }

    fn charge_to_environment(&mut self, name: Namespace) {
        let counts = !matches!(self.account.tenant.requester, Requester::Environment(_))
            && self.snapshot().is_ok_and(|state| state.environment(&name).is_some())
            && self.acl().sees_namespace(&name);
        self.account.tenant.environment = counts.then_some(name);
    }
}

/// Skips the rest of the body without building it.
fn namespace_of_job(body: &[u8]) -> Option<&str> {
    #[derive(Deserialize)]
    struct Body<'a> {
        #[serde(borrow, alias = "Job")]
        job: Job<'a>,
    }
    #[derive(Deserialize)]
    struct Job<'a> {
        #[serde(alias = "Namespace")]
        namespace: &'a str,
    }
    Some(serde_json::from_slice::<Body<'_>>(body).ok()?.job.namespace).filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_machine_cannot_become_many_by_choosing_its_address() {
        let at = |address: &str| Tenant::at(address.parse().unwrap());
        assert_eq!(at("127.0.0.1"), at("127.9.9.9"));
        assert_eq!(at("::1"), at("::ffff:127.0.0.2"));
        assert_eq!(at("2001:db8::1"), at("2001:db8::ffff:2"));
        assert_ne!(at("2001:db8::1"), at("2001:db8:0:1::1"));
        assert_ne!(at("192.0.2.1"), at("192.0.2.2"));
    }
}
