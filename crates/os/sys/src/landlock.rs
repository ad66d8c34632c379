//! Asks the kernel about Landlock.

const CREATE_RULESET_VERSION: libc::c_uint = 1;

/// The version of the kernel's Landlock interface, if it has one that is turned on.
pub fn landlock_version() -> Option<u32> {
    let no_rules = std::ptr::null::<libc::c_void>();
    // SAFETY: with this flag the kernel reads no memory and makes no descriptor.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, no_rules, 0_usize, CREATE_RULESET_VERSION) };
    version.try_into().ok()
}
