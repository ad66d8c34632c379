//! The filter on the system calls of a sandbox.
//!
//! Invariant: a program reaches no part of the kernel that namespaces do not isolate, and makes no user namespace in
//! which it would have every capability, unless it holds the capability that the call is meant for.

use std::collections::BTreeMap;
use std::error::Error;

use libc::c_long;
use rustix::thread::CapabilitySet;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};

/// A call without rules is refused whatever its arguments.
type Rules = BTreeMap<i64, Vec<SeccompRule>>;
type FilterResult<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Each group is refused unless the program holds one of these capabilities.
const GUARDED: [(CapabilitySet, &[c_long]); 9] = [
    // Keyrings belong to a user id, across all namespaces.
    (CapabilitySet::empty(), &[libc::SYS_add_key, libc::SYS_keyctl, libc::SYS_request_key]),
    (
        CapabilitySet::SYS_ADMIN,
        &[
            libc::SYS_fanotify_init,
            libc::SYS_fsconfig,
            libc::SYS_fsmount,
            libc::SYS_fsopen,
            libc::SYS_fspick,
            libc::SYS_mount,
            libc::SYS_mount_setattr,
            libc::SYS_move_mount,
            libc::SYS_open_tree,
            libc::SYS_pivot_root,
            libc::SYS_quotactl,
            libc::SYS_setns,
            libc::SYS_swapoff,
            libc::SYS_swapon,
            libc::SYS_umount2,
        ],
    ),
    (CapabilitySet::SYS_ADMIN.union(CapabilitySet::BPF), &[libc::SYS_bpf]),
    (CapabilitySet::SYS_ADMIN.union(CapabilitySet::PERFMON), &[libc::SYS_perf_event_open]),
    (CapabilitySet::SYS_PTRACE, &[libc::SYS_userfaultfd]),
    (CapabilitySet::SYSLOG, &[libc::SYS_syslog]),
    (CapabilitySet::DAC_READ_SEARCH, &[libc::SYS_open_by_handle_at]),
    (CapabilitySet::SYS_MODULE, &[libc::SYS_init_module, libc::SYS_finit_module, libc::SYS_delete_module]),
    (CapabilitySet::SYS_BOOT, &[libc::SYS_kexec_load, libc::SYS_reboot]),
];
/// What is done through these passes every filter.
const IO_URING: [c_long; 3] = [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];

/// Filters the calling process and all that it starts. Call it once its capabilities are final.
pub fn apply() -> FilterResult<()> {
    let held = rustix::thread::capabilities(None)?.permitted;
    let guarded = GUARDED.iter().filter(|(needed, _)| !held.intersects(*needed));
    let mut forbidden: Rules = guarded.flat_map(|(_, calls)| *calls).map(|call| (*call, Vec::new())).collect();
    // A vsock leads to the machine's hypervisor from any network namespace.
    forbidden.insert(libc::SYS_socket, first_argument(SeccompCmpOp::Eq, libc::AF_VSOCK as u64)?);
    // Programs fall back on older calls when the kernel seems to lack these.
    let mut missing: Rules = IO_URING.into_iter().map(|call| (call, Vec::new())).collect();
    if !held.contains(CapabilitySet::SYS_ADMIN) {
        // The kernel itself refuses the other kinds of namespace.
        let flag = libc::CLONE_NEWUSER as u64;
        for call in [libc::SYS_clone, libc::SYS_unshare] {
            forbidden.insert(call, first_argument(SeccompCmpOp::MaskedEq(flag), flag)?);
        }
        // Its flags are in memory, which a filter cannot read.
        missing.insert(libc::SYS_clone3, Vec::new());
    }
    seccompiler::apply_filter(&compile(forbidden, libc::EPERM)?)?;
    Ok(seccompiler::apply_filter(&[refuse_x32(), compile(missing, libc::ENOSYS)?].concat())?)
}

fn first_argument(comparison: SeccompCmpOp, value: u64) -> FilterResult<Vec<SeccompRule>> {
    Ok(vec![SeccompRule::new(vec![SeccompCondition::new(0, SeccompCmpArgLen::Dword, comparison, value)?])?])
}

/// The result also kills a program that makes the calls of another architecture.
fn compile(rules: Rules, errno: i32) -> FilterResult<BpfProgram> {
    let refusal = SeccompAction::Errno(errno.unsigned_abs());
    Ok(SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?.try_into()?)
}

/// x86-64 offers each call under a second number, which the rules would miss.
fn refuse_x32() -> BpfProgram {
    const FIRST_X32_CALL: u32 = 0x4000_0000;
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    vec![
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, FIRST_X32_CALL, 1),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENOSYS.unsigned_abs(), 0),
    ]
}
