//! Expands address templates such as `{{ GetPrivateIP }}`, in the dialect of go-sockaddr.
//!
//! An action is one pipeline of functions with literal arguments. The machine's interfaces are passed in.

mod error;
mod interface;

use std::cmp::Ordering;

use ipnet::IpNet;

pub use self::error::SockaddrError;
use crate::{Budget, Interface, Pattern};

/// Replaces each `{{ … }}` in `template`. An action that matches no address is an error.
pub fn expand(template: &str, interfaces: &[Interface]) -> Result<String, SockaddrError> {
    let mut expanded = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("{{") {
        let action;
        (action, rest) = after.split_once("}}").ok_or(SockaddrError::UnclosedAction)?;
        expanded += before;
        let action = action.trim_start_matches('-').trim_end_matches('-');
        expanded += &evaluate(action, interfaces, &mut Budget::default())?;
    }
    Ok((expanded + rest).trim().to_owned())
}

enum Piped<'a> {
    Nothing,
    Interfaces(Vec<&'a Interface>),
    Text(String),
}

pub(crate) fn evaluate(action: &str, interfaces: &[Interface], budget: &mut Budget) -> Result<String, SockaddrError> {
    let mut piped = Piped::Nothing;
    for call in calls(action)? {
        piped = match piped {
            Piped::Nothing => source(&call, interfaces, budget)?,
            Piped::Interfaces(chosen) => filter(&call, chosen, budget)?,
            Piped::Text(_) => return Err(SockaddrError::NeedsInterfaces(call.join(" "))),
        };
    }
    match piped {
        Piped::Text(text) => Ok(text),
        Piped::Nothing | Piped::Interfaces(_) => Err(SockaddrError::NeedsText),
    }
}

/// The words of each call of a pipeline, without their quotes.
fn calls(action: &str) -> Result<Vec<Vec<&str>>, SockaddrError> {
    let (mut calls, mut words) = (Vec::new(), Vec::new());
    let mut rest = action.trim();
    while let Some(first) = rest.chars().next() {
        let word;
        match first {
            '|' => {
                calls.push(std::mem::take(&mut words));
                rest = rest[1..].trim_start();
                continue;
            }
            '"' | '`' => (word, rest) = rest[1..].split_once(first).ok_or(SockaddrError::UnclosedQuote)?,
            _ => (word, rest) = rest.split_at(rest.find(|c: char| c.is_whitespace() || c == '|').unwrap_or(rest.len())),
        }
        words.push(word);
        rest = rest.trim_start();
    }
    calls.push(words);
    Ok(calls)
}

fn source<'a>(call: &[&str], interfaces: &'a [Interface], budget: &mut Budget) -> Result<Piped<'a>, SockaddrError> {
    let best_first = |wanted: &dyn Fn(&Interface) -> bool| {
        let mut chosen: Vec<&Interface> = interfaces.iter().filter(|one| one.is_forwardable() && wanted(one)).collect();
        chosen.sort_by_key(|one| (!one.default_route, one.address.is_ipv6(), one.prefix_len));
        chosen
    };
    let private = || best_first(&|one| one.up && one.is_private());
    let public = || best_first(&|one| one.up && !one.is_private());
    let mut named = |name: &str| {
        let all = best_first(&|_| true);
        search(&all, "name", name, budget).map(|matched| keep(all, matched, true))
    };
    let addresses = |chosen: Vec<&Interface>, most: usize| join(&chosen[..most.min(chosen.len())], "address", " ");
    match *call {
        ["GetAllInterfaces"] => Ok(Piped::Interfaces(interfaces.iter().collect())),
        ["GetDefaultInterfaces"] => Ok(Piped::Interfaces(interfaces.iter().filter(|one| one.default_route).collect())),
        ["GetPrivateInterfaces"] => Ok(Piped::Interfaces(private())),
        ["GetPublicInterfaces"] => Ok(Piped::Interfaces(public())),
        ["GetPrivateIP"] => addresses(private(), 1),
        ["GetPrivateIPs"] => addresses(private(), usize::MAX),
        ["GetPublicIP"] => addresses(public(), 1),
        ["GetPublicIPs"] => addresses(public(), usize::MAX),
        ["GetInterfaceIP", name] => match interfaces.iter().find(|one| one.name == name && one.address.is_loopback()) {
            Some(loopback) => addresses(vec![loopback], 1),
            None => addresses(named(name)?, 1),
        },
        ["GetInterfaceIPs", name] => addresses(named(name)?, usize::MAX),
        _ => Err(SockaddrError::UnknownSource(call.join(" "))),
    }
}

fn filter<'a>(call: &[&str], mut chosen: Vec<&'a Interface>, budget: &mut Budget) -> Result<Piped<'a>, SockaddrError> {
    let count = |text: &str| text.parse::<usize>().map_err(|_| SockaddrError::NotACount(text.to_owned()));
    match *call {
        [verb @ ("include" | "exclude"), selector, wanted] => {
            let matched = match selector.to_lowercase().as_str() {
                name @ ("name" | "address") => search(&chosen, name, wanted, budget)?,
                _ => chosen.iter().map(|one| matches(one, selector, wanted)).collect::<Result<_, _>>()?,
            };
            chosen = keep(chosen, matched, verb == "include");
        }
        ["sort", keys] => {
            for key in keys.rsplit(',').map(str::trim) {
                let order = order(key.trim_start_matches(['+', '-']))?;
                chosen.sort_by(|a, b| if key.starts_with('-') { order(b, a) } else { order(a, b) });
            }
        }
        ["unique", name] => chosen.dedup_by_key(|one| attribute(one, name)),
        ["limit", most] => chosen.truncate(count(most)?),
        ["offset", skipped] => chosen = chosen.split_off(count(skipped)?.min(chosen.len())),
        ["attr", name] => return join(&chosen[..chosen.len().min(1)], name, ""),
        ["join", name, separator] => return join(&chosen, name, separator),
        _ => return Err(SockaddrError::UnknownFilter(call.join(" "))),
    }
    Ok(Piped::Interfaces(chosen))
}

/// For each interface, whether its attribute `name` matches the regular expression.
fn search(all: &[&Interface], name: &str, text: &str, budget: &mut Budget) -> Result<Vec<bool>, SockaddrError> {
    let pattern = Pattern::new(&text.replace(r"\\", r"\"), budget);
    let mut pattern = pattern.map_err(|_| SockaddrError::NotAPattern(text.to_owned()))?;
    all.iter().map(|one| Ok(pattern.is_match(&attribute(one, name)?, budget)?)).collect()
}

fn keep(all: Vec<&Interface>, matched: Vec<bool>, wanted: bool) -> Vec<&Interface> {
    all.into_iter().zip(matched).filter(|(_, is_match)| *is_match == wanted).map(|(one, _)| one).collect()
}

fn matches(one: &Interface, selector: &str, wanted: &str) -> Result<bool, SockaddrError> {
    let each = |test: &dyn Fn(&str) -> Option<bool>| -> Result<Vec<bool>, SockaddrError> {
        wanted
            .split('|')
            .map(|choice| {
                test(&choice.trim().to_lowercase()).ok_or_else(|| SockaddrError::UnknownChoice {
                    choice: choice.to_owned(),
                    selector: selector.to_owned(),
                })
            })
            .collect()
    };
    let any = |test: &dyn Fn(&str) -> Option<bool>| Ok(each(test)?.contains(&true));
    match selector.to_lowercase().as_str() {
        "network" => any(&|network| Some(network.parse::<IpNet>().ok()?.contains(&one.address))),
        "size" => any(&|bits| Some(bits.parse::<u8>().ok()? == one.prefix_len)),
        "type" => any(&|family| match family {
            "ip" => Some(true),
            "ipv4" => Some(one.address.is_ipv4()),
            "ipv6" => Some(one.address.is_ipv6()),
            _ => None,
        }),
        "rfc" => any(&|number| one.is_in_rfc(number)),
        "flag" | "flags" => Ok(!each(&|flag| match flag {
            "up" => Some(one.up),
            "down" => Some(!one.up),
            "loopback" => Some(one.address.is_loopback()),
            "forwardable" | "global unicast" => Some(one.is_forwardable()),
            "link-local unicast" => Some(one.is_link_local()),
            _ => None,
        })?
        .contains(&false)),
        _ => Err(SockaddrError::UnknownSelector(selector.to_owned())),
    }
}

fn order(key: &str) -> Result<fn(&Interface, &Interface) -> Ordering, SockaddrError> {
    Ok(match key {
        "address" => |a, b| a.address.cmp(&b.address),
        "default" => |a, b| b.default_route.cmp(&a.default_route),
        "name" => |a, b| a.name.cmp(&b.name),
        "private" => |a, b| b.is_private().cmp(&a.is_private()),
        "size" => |a, b| a.prefix_len.cmp(&b.prefix_len),
        "type" => |a, b| a.address.is_ipv6().cmp(&b.address.is_ipv6()),
        _ => return Err(SockaddrError::UnknownSortKey(key.to_owned())),
    })
}

fn attribute(one: &Interface, name: &str) -> Result<String, SockaddrError> {
    match name {
        "address" => Ok(one.address.to_string()),
        "name" => Ok(one.name.clone()),
        "network" => Ok(one.net().network().to_string()),
        "mask_bits" => Ok(one.prefix_len.to_string()),
        "string" => Ok(one.net().to_string()),
        _ => Err(SockaddrError::UnknownAttribute(name.to_owned())),
    }
}

fn join<'a>(chosen: &[&Interface], name: &str, separator: &str) -> Result<Piped<'a>, SockaddrError> {
    if chosen.is_empty() {
        return Err(SockaddrError::NoMatch);
    }
    Ok(Piped::Text(chosen.iter().map(|one| attribute(one, name)).collect::<Result<Vec<_>, _>>()?.join(separator)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn templates_pick_from_the_interfaces() {
        let machine = Interface::sample();
        for (template, expected) in [
            ("{{ GetPrivateIP }}", Ok("10.1.0.5")),
            ("{{GetPublicIP}}:4646", Ok("9.9.9.9:4646")),
            ("127.0.0.1 {{- GetPrivateIPs -}}", Ok("127.0.0.1 10.1.0.5 172.17.0.1")),
            (r#"{{ GetInterfaceIP "docker0" }}"#, Ok("172.17.0.1")),
            ("{{ GetInterfaceIP `lo` }}", Ok("127.0.0.1")),
            (r#"{{ GetPrivateInterfaces | include "network" "172.16.0.0/12" | attr "address" }}"#, Ok("172.17.0.1")),
            (r#"{{ GetDefaultInterfaces | include "type" "IPv6" | attr "name" }}"#, Ok("eth0")),
            (
                r#"{{ GetAllInterfaces | include "flags" "forwardable|up" | exclude "rfc" "1918" | attr "name" }}"#,
                Ok("eth1"),
            ),
            (
                r#"{{ GetAllInterfaces | include "name" "^(eth|lo)" | sort "type,-name" | limit 2 | join "name" "," }}"#,
                Ok("lo,eth1"),
            ),
            (r#"{{ GetInterfaceIP "wg0" }}"#, Err("no address of this machine matches")),
            ("{{ GetAllInterfaces }}", Err("it must end in text; add `| attr \"address\"`")),
            ("{{ GetPrivateIP", Err("`{{` is never closed")),
        ] {
            let expanded = expand(template, &machine).map_err(|error| error.to_string());
            assert_eq!(expanded, expected.map(String::from).map_err(String::from), "{template}");
        }
    }
}
