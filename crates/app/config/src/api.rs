//! The settings that shape the HTTP API and the link's port: `limits`, headers, and what a server asks of jobs.

use std::time::Duration;

use tarpan_api::Settings;
use tarpan_hcl1::{Block, Error, SettingError};

use crate::value::{bytes, duration, set, text, unsigned};

/// Bounds on connections to `ports.rpc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkLimits {
    /// 0 for no limit. Loopback has none.
    pub connections_per_client: usize,
    /// How long a new connection may take to identify itself.
    pub handshake_timeout: Duration,
}

pub(crate) fn read(top: &mut Block, api: &mut Settings) -> Result<LinkLimits, Error> {
    api.response_headers = top.map("http_api_response_headers")?.into_iter().collect();
    api.allowed_hosts = top.list("http_allowed_hosts", text)?;

    let mut limits = top.block("limits")?;
    set(&mut api.max_connections_per_client, limits.get("http_max_conns_per_client", unsigned)?);
    let timeout = limits.get("rpc_handshake_timeout", duration)?.unwrap_or(Duration::from_secs(5));
    let link = LinkLimits {
        connections_per_client: limits.get("rpc_max_conns_per_client", unsigned)?.unwrap_or(100),
        handshake_timeout: if timeout.is_zero() { Duration::MAX } else { timeout },
    };
    let timeout = limits.get("https_handshake_timeout", duration)?;
    set(&mut api.tls_handshake_timeout, timeout.map(|it| if it.is_zero() { Duration::MAX } else { it }));
    limits.finish().map(|()| link)
}

pub(crate) fn read_job_limits(server: &mut Block, api: &mut Settings) -> Result<(), Error> {
    let source_bytes = server.get("job_max_source_size", bytes)?;
    set(&mut api.max_source_bytes, source_bytes.map(|size| size.try_into().unwrap_or(usize::MAX)));
    let within = |min: u32, max: u32| {
        move |text: &str| match unsigned(text)? {
            number if (min..=max).contains(&number) => Ok(number),
            number => Err(SettingError::invalid(format!("must be from {min} to {max}, not {number}"))),
        }
    };
    let jobs = &mut api.admission;
    set(&mut jobs.max_count, server.get("job_max_count", unsigned)?);
    set(&mut jobs.max_priority, server.get("job_max_priority", within(100, 32_766))?);
    set(&mut jobs.default_priority, server.get("job_default_priority", within(50, jobs.max_priority))?);
    Ok(())
}
