//! The room in etcd, as this server knows it.

use prometheus_client::registry::Registry;
use tarpan_store::Store;

use super::series::gauge;

pub(super) fn register(registry: &mut Registry, store: &Store) {
    let Some(space) = store.cluster().map(|cluster| cluster.borrow().space.clone()) else { return };
    let is_refused = space.compaction_refusal.is_some();
    gauge(registry, "etcd_compaction_refused", "1 if etcd refused the last compaction", is_refused.into());
    gauge(registry, "etcd_writes_refused", "1 while etcd is too full for new records", space.is_full.into());
    let Some(size) = space.size else { return };
    gauge(registry, "etcd_size_bytes", "The size of etcd's database file", size.total);
    gauge(registry, "etcd_in_use_bytes", "The same without its free pages", size.in_use);
    if let Some(quota) = size.quota {
        gauge(registry, "etcd_quota_bytes", "The size at which etcd takes no more writes", quota);
    }
}
