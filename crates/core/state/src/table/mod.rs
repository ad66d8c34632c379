//! The tables of a [`crate::Snapshot`], each with its indexes and the ways to read it.

mod access;
pub(crate) mod addons;
mod allocs;
mod catalogue;
mod children;
mod dependencies;
mod deployments;
mod environments;
mod evals;
mod history;
mod job_entry;
mod jobs;
mod nodes;
mod settings;
mod stored;
mod trust;
mod variables;

pub(crate) use access::Access;
pub(crate) use allocs::Allocs;
pub(crate) use catalogue::Catalogue;
pub(crate) use deployments::Deployments;
pub(crate) use environments::Environments;
pub(crate) use evals::Evals;
pub use evals::Lane;
pub(crate) use history::History;
use imbl::{OrdMap, OrdSet};
pub use job_entry::{JobEntry, Tally};
pub(crate) use jobs::Jobs;
pub(crate) use nodes::Nodes;
pub use nodes::{NodeEntry, Workload};
pub(crate) use settings::Settings;
pub(crate) use stored::Totals;
pub use stored::{DEFAULT_STATE_LIMIT, Stored};
pub(crate) use trust::Certification;
pub(crate) use variables::Variables;

/// Writes or deletes a row, and returns the old one.
pub(crate) fn set<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: K, row: Option<V>) -> Option<V> {
    match row {
        Some(row) => map.insert(key, row),
        None => map.remove(&key),
    }
}

/// Makes `key` a member or not, and says whether it is or was one. A set that stays the same is not copied.
fn set_member<K: Ord + Clone>(set: &mut OrdSet<K>, key: &K, member: bool) -> bool {
    let was = set.contains(key);
    if member && !was {
        set.insert(key.clone());
    } else if was && !member {
        set.remove(key);
    }
    was || member
}
