//! Keeps a web page from using its visitor's browser to reach the agent.
//!
//! A page on another site is recognised by `Origin` or `Sec-Fetch-Site`. One that points its own name at the agent does
//! not, but then `Host` has that name. Other clients send neither of the first two.

use std::net::IpAddr;

use hyper::{HeaderMap, header, http::uri::Authority};

use crate::{Settings, error::Error};

pub(crate) fn check_origin(headers: &HeaderMap, serves_browsers: bool, settings: &Settings) -> Result<(), Error> {
    let text = |name: &str| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let host = text(header::HOST.as_str()).unwrap_or_default();
    if serves_browsers && !host.is_empty() && !names_this_agent(&host, settings) {
        return Err(Error::forbidden(format!(
            "the Host header {host:?} does not name this agent; use its address, or add the name to \
             `http_allowed_hosts`"
        )));
    }
    match text(header::ORIGIN.as_str()) {
        Some(origin) if origin.split_once("://").is_some_and(|(_, site)| site.eq_ignore_ascii_case(&host)) => Ok(()),
        Some(origin) if is_trusted(&origin, settings) => Ok(()),
        Some(origin) => Err(Error::forbidden(format!("requests from pages of {origin:?} are refused"))),
        None if text("sec-fetch-site").is_some_and(|site| !matches!(&*site, "none" | "same-origin")) => {
            Err(Error::forbidden("requests from pages of other sites are refused"))
        }
        None => Ok(()),
    }
}

fn names_this_agent(host: &str, settings: &Settings) -> bool {
    let name_in = |address: &str| {
        let authority = address.parse::<Authority>().ok()?;
        Some(authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase())
    };
    let Some(name) = name_in(host) else { return false };
    let mut configured = settings.allowed_hosts.iter().chain([&settings.name, &settings.http_address]);
    name.parse::<IpAddr>().is_ok()
        || name == "localhost"
        || name.ends_with(".localhost")
        || configured.any(|known| name_in(known).as_ref() == Some(&name))
        || settings.tls.api_is_named(&name)
}

/// The operator has named this very origin. A `*` does not count.
fn is_trusted(origin: &str, settings: &Settings) -> bool {
    let allows = |name: &str| name.eq_ignore_ascii_case(header::ACCESS_CONTROL_ALLOW_ORIGIN.as_str());
    settings.response_headers.iter().any(|(name, value)| allows(name) && value == origin)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_agents_own_pages_and_other_clients_pass() {
        let settings = Settings {
            allowed_hosts: vec!["proxy.test".into()],
            response_headers: vec![("Access-Control-Allow-Origin".into(), "https://ops.test".into())],
            ..Settings::default()
        };
        for (serves_browsers, host, other, passes) in [
            (true, "127.0.0.1:4646", None, true),
            (true, "[::1]:4646", None, true),
            (true, "LOCALHOST", None, true),
            (true, "proxy.test:443", None, true),
            (true, "page.test:4646", None, false),
            (true, "localhost.page.test", None, false),
            (false, "agent.test:4646", None, true),
            (true, "localhost:4646", Some(("origin", "http://localhost:4646")), true),
            (true, "localhost:4646", Some(("origin", "http://localhost:3000")), false),
            (true, "localhost:4646", Some(("origin", "null")), false),
            (false, "agent.test", Some(("origin", "https://page.test")), false),
            (false, "agent.test", Some(("origin", "https://ops.test")), true),
            (true, "localhost", Some(("sec-fetch-site", "cross-site")), false),
            (true, "localhost", Some(("sec-fetch-site", "none")), true),
        ] {
            let pairs = other.into_iter().chain([("host", host)]);
            let headers = pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            assert_eq!(check_origin(&headers, serves_browsers, &settings).is_ok(), passes, "{host} {other:?}");
        }
    }
}
