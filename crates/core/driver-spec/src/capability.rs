//! Sets of Linux capabilities, and which of them a task gets.
//!
//! Invariant: a task never gets one that its node does not allow.

use crate::reader::{Expected, Reader, hint};

/// In the order of the kernel's numbers.
const NAMES: &str = "chown dac_override dac_read_search fowner fsetid kill setgid setuid setpcap linux_immutable \
    net_bind_service net_broadcast net_admin net_raw ipc_lock ipc_owner sys_module sys_rawio sys_chroot sys_ptrace \
    sys_pacct sys_admin sys_boot sys_nice sys_resource sys_time sys_tty_config mknod lease audit_write audit_control \
    setfcap mac_override mac_admin syslog wake_alarm block_suspend audit_read perfmon bpf checkpoint_restore";

const USUAL: &str =
    "audit_write chown dac_override fowner fsetid kill net_bind_service setfcap setgid setpcap setuid sys_chroot";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Capabilities(u64);

impl Capabilities {
    pub const ALL: Self = Self((1 << 41) - 1);
    pub const NET_BIND_SERVICE: Self = Self(1 << 10);
    pub const SYS_ADMIN: Self = Self(1 << 21);
    /// `net_bind_service` and `sys_chroot`: those of the default set that give no power over others' files or processes.
    pub const HARMLESS: Self = Self(1 << 10 | 1 << 18);

    /// What a task has, and what a node allows, unless told otherwise: Docker's defaults less `net_raw` and `mknod`.
    pub fn usual() -> Self {
        USUAL.split(' ').filter_map(|name| Self::named(name).ok()).fold(Self::default(), Self::with)
    }

    fn named(text: &str) -> Result<Self, Expected> {
        let lower = text.to_ascii_lowercase();
        let name = lower.strip_prefix("cap_").unwrap_or(&lower);
        match NAMES.split(' ').position(|known| known == name) {
            Some(bit) => Ok(Self(1 << bit)),
            None if name == "all" => Ok(Self::ALL),
            None => Err(Expected::new(format!("a list of Linux capabilities{}", hint(name, NAMES.split(' '))))),
        }
    }

    pub(crate) fn read(fields: &mut Reader, key: &'static str) -> Option<Self> {
        let names = fields.optional_list(key)?;
        Some(names.iter().filter_map(|name| fields.convert(key, name, Self::named)).fold(Self::default(), Self::with))
    }

    /// What a task gets from `cap_add` and `cap_drop` on a node that allows `self`, or else those that it may not add.
    pub fn grant(self, add: Self, drop: Self) -> Result<Self, Self> {
        let add = if add == Self::ALL && drop != Self::ALL { add.without(drop) } else { add };
        match add.without(self) {
            Self(0) => Ok(Self::usual().within(self).without(drop).with(add)),
            denied => Err(denied),
        }
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn within(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// Bit `n` is the kernel's capability `n`.
    pub fn bits(self) -> u64 {
        self.0
    }

    /// In lower case, without `cap_`.
    pub fn names(self) -> Vec<&'static str> {
        NAMES.split(' ').enumerate().filter(|(bit, _)| self.0 & (1 << bit) != 0).map(|(_, name)| name).collect()
    }
}
