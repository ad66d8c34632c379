//! Puts the content of a seccomp profile in the place of its path, since the engine reads no file for a client.

use std::io::{self, Read};
use std::path::Path;

use rustix::fs::OFlags;
use serde_json::{Map, Value};
use tarpan_driver_api::{DriverError, TaskDirs};
use tarpan_driver_spec::DockerPlugin;

use super::{mounts, pins};

const MAX_BYTES: u64 = 1 << 20;

/// An entry of `security_opt`, as the engine takes it.
pub fn resolve(option: &str, dirs: &TaskDirs, plugin: &DockerPlugin) -> Result<String, DriverError> {
    let is_path = |value: &&str| !matches!(*value, "unconfined" | "builtin") && !value.trim_start().starts_with('{');
    let value = option.strip_prefix("seccomp").and_then(|rest| rest.strip_prefix(['=', ':']));
    let Some(file) = value.filter(is_path) else { return Ok(option.to_owned()) };
    let path = mounts::host_path(Path::new(file), "read the seccomp profile", dirs, plugin)?;
    let profile = read(Path::new(&path), plugin.volumes_enabled)
        .map_err(|error| DriverError::cannot(format_args!("read the seccomp profile {file:?}"), error))?;
    Ok(format!("seccomp={}", Value::Object(profile)))
}

/// Unless `may_be_anywhere`, the path has had its links resolved, and a link that is in it now was put there since.
fn read(path: &Path, may_be_anywhere: bool) -> io::Result<Map<String, Value>> {
    let path = if may_be_anywhere { path.canonicalize()? } else { path.to_owned() };
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    pins::open_without_links(&path, OFlags::RDONLY | OFlags::NONBLOCK)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    match serde_json::from_str(&tarpan_text::decode(&bytes).map_err(io::Error::other)?) {
        Ok(Value::Object(profile)) => Ok(profile),
        Ok(_) => Err(io::Error::other("it is not a JSON object")),
        Err(error) => Err(io::Error::other(format!("it is not JSON: {error}"))),
    }
}
