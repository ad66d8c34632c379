//! The `snapshots` block in `server`.

use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Duration;

use tarpan_api::SnapshotSettings;
use tarpan_hcl1::{Block, Error, SettingError};

use crate::value::{duration, path, unsigned};

const INTERVAL: Duration = Duration::from_secs(3600);
const RETAIN: NonZeroUsize = NonZeroUsize::new(24).unwrap();

/// The block itself turns the schedule on.
pub(crate) fn read(server: &mut Block, data_dir: &Path) -> Result<Option<SnapshotSettings>, Error> {
    if server.location("snapshots").is_none() {
        return Ok(None);
    }
    let interval = |text: &str| {
        Some(duration(text)?)
            .filter(|it| it.as_secs() > 0)
            .ok_or_else(|| SettingError::expected("\"1s\" or more", text))
    };
    let retain =
        |text: &str| NonZeroUsize::new(unsigned(text)?).ok_or_else(|| SettingError::invalid("must be 1 or more"));
    let mut block = server.block("snapshots")?;
    let settings = SnapshotSettings {
        path: block.get("path", path)?.unwrap_or_else(|| data_dir.join("snapshots")),
        interval: block.get("interval", interval)?.unwrap_or(INTERVAL),
        retain: block.get("retain", retain)?.unwrap_or(RETAIN),
    };
    block.finish().map(|()| Some(settings))
}
