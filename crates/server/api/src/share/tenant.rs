//! Whose share a request draws on.
//!
//! Invariant: nothing that a caller writes into a request changes its [`Party`]. The environment that it names only
//! divides that party's share.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::Deserialize;
use tarpan_control::Principal;
use tarpan_model::id::{AccessorId, Namespace};

use crate::request::Request;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Party {
    /// Its tasks, its hooks, and all tokens that have rights only there.
    Environment(Namespace),
    Token(AccessorId),
    /// Whoever has no token that counts.
    Address(IpAddr),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Tenant {
    pub party: Party,
    /// Only one that exists, and where the party has rights.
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
        Self { party: Party::Address(address), environment: None }
    }
}

impl Request {
    /// Replaces the address, once the caller is known.
    pub fn find_tenant(&mut self) {
        let party = match self.principal() {
            None | Some(Principal::Anyone | Principal::Anonymous | Principal::Owner) => {
                self.account.tenant.party.clone()
            }
            Some(Principal::Task { workload, .. }) => Party::Environment(workload.namespace.as_str().into()),
            Some(Principal::Environment { name, .. }) => Party::Environment(name.clone()),
            Some(Principal::Token(token)) => match self.acl().only_namespace() {
                Some(name) => Party::Environment(name.into()),
                None => Party::Token(token.accessor),
            },
        };
        self.account.tenant.party = party;
        self.draw_on(self.namespace());
    }

    /// For a request with a job, whose own namespace counts if the query names none.
    pub fn find_tenant_in_job(&mut self) {
        if self.params.text("namespace").is_none_or(|name| name == "*")
            && let Some(name) = namespace_of_job(&self.body)
        {
            self.draw_on(name.into());
        }
    }

    fn draw_on(&mut self, name: Namespace) {
        let counts = !matches!(self.account.tenant.party, Party::Environment(_))
            && self.snapshot().is_ok_and(|state| state.environment(&name).is_some())
            && self.acl().sees_namespace(&name);
        self.account.tenant.environment = counts.then_some(name);
    }
}

/// Builds nothing of the rest of the body.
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
