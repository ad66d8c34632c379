//! How much state this server can afford to hold for one environment.

use std::{fs::read_to_string, path::Path};

use rustix::process::{Resource, getrlimit};
use tarpan_state::DEFAULT_STATE_LIMIT;

/// A quarter of etcd's default space quota. etcd holds about three times the state, and once it is full there is no
/// leader.
const ON_ETCD: u64 = 512 << 20;

/// A limit above the server's memory would protect nothing, so on a small one it is half of that.
pub(super) fn default_state_limit(is_on_etcd: bool) -> u64 {
    let most = if is_on_etcd { ON_ETCD } else { DEFAULT_STATE_LIMIT };
    let machine = rustix::system::sysinfo();
    let machine = u128::from(machine.totalram) * u128::from(machine.mem_unit);
    let own = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = own.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let of_cgroups = Path::new(own).ancestors().filter_map(|cgroup| {
        read_to_string(Path::new("/sys/fs/cgroup").join(cgroup).join("memory.max")).ok()?.trim().parse().ok()
    });
    let limits = [u64::try_from(machine).ok(), getrlimit(Resource::Data).current];
    limits.into_iter().flatten().chain(of_cgroups).map(|bytes| bytes / 2).fold(most, u64::min)
}
