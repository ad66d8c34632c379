//! The `addons` block of a server.

use tarpan_addons::AddonSettings;
use tarpan_hcl1::{Block, Error, SettingError};

use crate::value::{boolean, duration, set, unsigned};

/// The fields that other settings decide are left to the caller.
pub(crate) fn read(server: &mut Block, dev: bool) -> Result<AddonSettings, Error> {
    let mut block = server.block("addons")?;
    let mut settings =
        AddonSettings { enabled: block.get("enabled", boolean)?.unwrap_or(dev), ..AddonSettings::default() };
    let timeout = |text: &str| {
        Some(duration(text)?).filter(|it| !it.is_zero()).ok_or_else(|| SettingError::invalid("must be more than 0"))
    };
    set(&mut settings.hook_timeout, block.get("hook_timeout", timeout)?);
    let limits = &mut settings.hook_limits;
    let at_least = |min: u64| {
        move |text: &str| {
            let number = unsigned::<u32>(text).map(u64::from)?;
            if number < min { Err(SettingError::invalid(format!("must be at least {min}"))) } else { Ok(number) }
        }
    };
    set(&mut limits.memory_mb, block.get("hook_memory_mb", at_least(16))?);
    set(&mut limits.cpu_percent, block.get("hook_cpu_percent", at_least(1))?);
    set(&mut limits.processes, block.get("hook_processes", at_least(8))?);
    block.finish().map(|()| settings)
}
