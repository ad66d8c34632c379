//! The instances of one service, indexed once, so that the cost of an answer depends on its size and not on the
//! service's.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use hickory_proto::rr::Name;
use tarpan_link::Endpoint;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Address {
    Ip(IpAddr),
    Host(Arc<Name>),
}

impl Address {
    fn read(text: &str) -> Option<Self> {
        if let Ok(ip) = text.parse() {
            return Some(Self::Ip(ip));
        }
        let mut name = Name::from_ascii(text).ok().filter(|name| name.iter().next().is_some())?;
        name.set_fqdn(true);
        Some(Self::Host(name.into()))
    }
}

/// Some of a service's instances. Both lists are sorted, and have no duplicates.
#[derive(Debug, Default)]
pub(super) struct InstanceSet {
    /// Addresses with their ports.
    pub(super) locations: Vec<(Address, u16)>,
    /// IPv4 comes first.
    pub(super) ips: Vec<IpAddr>,
}

impl InstanceSet {
    /// The target of a CNAME, for a set that has only host names. A CNAME can have no other record beside it.
    pub(super) fn alias(&self) -> Option<&Name> {
        match shuffled(&self.locations).next() {
            Some((Address::Host(host), _)) if self.ips.is_empty() => Some(host),
            _ => None,
        }
    }

    fn sort_and_dedup(&mut self) {
        self.locations.sort_unstable();
        self.locations.dedup();
        self.ips.extend(self.locations.iter().map_while(|(address, _)| match address {
            Address::Ip(ip) => Some(*ip),
            Address::Host(_) => None,
        }));
        self.ips.dedup();
    }
}

#[derive(Debug, Default)]
pub(super) struct ServiceInstances {
    all: InstanceSet,
    /// In lower case.
    by_tag: HashMap<String, InstanceSet>,
}

impl ServiceInstances {
    pub(super) fn of<'a>(endpoints: impl Iterator<Item = &'a Endpoint>) -> Self {
        let mut instances = Self::default();
        for endpoint in endpoints {
            let location = Address::read(&endpoint.address).map(|address| (address, endpoint.port));
            for tag in &endpoint.tags {
                instances.by_tag.entry(tag.to_ascii_lowercase()).or_default().locations.extend(location.clone());
            }
            instances.all.locations.extend(location);
        }
        instances.by_tag.values_mut().chain([&mut instances.all]).for_each(InstanceSet::sort_and_dedup);
        instances
    }

    /// `None` if no instance has the tag.
    pub(super) fn tagged(&self, tag: Option<&str>) -> Option<&InstanceSet> {
        tag.map_or(Some(&self.all), |tag| self.by_tag.get(&tag.to_ascii_lowercase()))
    }
}

/// The items in a random order. The cost is proportional to the number of items taken.
pub(super) fn shuffled<T>(items: &[T]) -> impl Iterator<Item = &T> {
    // The swaps of a Fisher-Yates shuffle, recorded in a map instead of applied to the slice.
    let mut moved = HashMap::new();
    (0..items.len()).map(move |next| {
        let (picked, displaced) = (fastrand::usize(next..items.len()), moved.get(&next).copied().unwrap_or(next));
        &items[moved.insert(picked, displaced).unwrap_or(picked)]
    })
}

#[cfg(test)]
mod tests {
    use super::shuffled;

    #[test]
    fn a_shuffle_gives_each_item_once_and_reads_no_more_than_is_taken() {
        let items: Vec<_> = (0..100).collect();
        let mut taken: Vec<_> = shuffled(&items).copied().collect();
        assert_ne!(taken, items);
        taken.sort_unstable();
        assert_eq!(taken, items);
        assert_eq!(shuffled(&[(); usize::MAX]).take(3).count(), 3);
    }
}
