//! How far each server has followed the leader, the limits on that, and the room in etcd.

use futures_util::future::join_all;
use hyper::StatusCode;
use tarpan_model::{cluster::Format, scheduling::ServerHealthLimits, time::Nanos};
use tarpan_state::{Snapshot, command::SetServerHealthLimits};
use tarpan_store::ServerInfo;
use tarpan_wire::{
    Span, Time,
    agent::Health,
    server::{AutopilotConfig, ClusterHealth, EtcdStatus, Replication, ServerHealth},
};

use super::{leader, member_name};
use crate::{
    error::{Error, Result},
    leader::contact,
    reply::Reply,
    request::Request,
    transport::choose_server::replication_of,
};

/// `None` without etcd.
pub fn etcd_status(request: &Request) -> Option<EtcdStatus> {
    let space = request.store().ok()?.cluster()?.borrow().space.clone();
    Some(EtcdStatus {
        size_bytes: space.size.map(|size| size.total),
        in_use_bytes: space.size.map(|size| size.in_use),
        quota_bytes: space.size.and_then(|size| size.quota),
        compaction_refused: space.compaction_refusal.is_some(),
        writes_refused: space.is_full,
        warnings: space.warnings(),
    })
}

/// The server stays healthy: all servers share etcd, so a load balancer would otherwise keep none.
pub fn add_etcd_to(health: &mut Health, request: &Request) {
    let Some(server) = &mut health.server else { return };
    health.etcd = etcd_status(request);
    health.etcd.iter().flat_map(|etcd| &etcd.warnings).for_each(|warning| server.note(warning.clone()));
}

fn own_replication(request: &Request) -> Result<Replication> {
    let store = request.store()?;
    Ok(Replication {
        id: store.own_server().id,
        last_contact: Span(Nanos::millis(i64::try_from(contact(request).1).unwrap_or(i64::MAX))),
        last_term: leader(store).map_or(0, |(_, term)| term.unsigned_abs()),
        last_index: store.snapshot().index(),
    })
}

pub async fn replication(request: Request) -> Result<Reply> {
    Reply::json(&own_replication(&request)?)
}

/// Asks one server, and makes sure that it is the one that answers at its address.
pub(super) async fn ask(request: &Request, server: &ServerInfo) -> Result<Replication> {
    if server.id == request.store()?.own_server().id {
        return own_replication(request);
    }
    if server.format < Format::TWO {
        return Err(Error::unavailable("it does not tell how far it has come until it is upgraded"));
    }
    let answer = replication_of(&server.link_address, request.settings(), &request.tasks).await?;
    if answer.id == server.id { Ok(answer) } else { Err(Error::unavailable("another server answers at its address")) }
}

/// `leader` was read before `own`, so a follower that keeps up is not behind it.
fn lag_problem(own: &Replication, leader: &Replication, limits: ServerHealthLimits) -> Option<String> {
    let behind = leader.last_index.saturating_sub(own.last_index);
    if own.last_term != leader.last_term {
        Some("it does not follow this leader".into())
    } else if own.last_contact.0 > limits.last_contact {
        Some(format!("it last had the whole log {} ago", own.last_contact.0))
    } else if behind > limits.trailing_entries {
        Some(format!("it is {behind} entries behind"))
    } else {
        None
    }
}

/// A server's status, and why it is not healthy. One that is too old to be asked is alive, since it holds a lease.
fn judge(
    server: &ServerInfo,
    answer: &Result<Replication>,
    leader: &Replication,
    limits: ServerHealthLimits,
) -> (&'static str, Option<String>) {
    match answer {
        Ok(answer) => ("alive", lag_problem(answer, leader, limits)),
        Err(error) if server.format < Format::TWO => ("alive", Some(error.message.clone())),
        Err(error) => ("failed", Some(format!("the leader cannot reach it: {}", error.message))),
    }
}

/// Answers 429 unless all is well, as Nomad does.
pub async fn health(request: Request) -> Result<Reply> {
    let (store, own) = (request.store()?, own_replication(&request)?);
    let (limits, members) = (store.snapshot().server_health_limits(), store.servers());
    let answers = join_all(members.iter().map(|server| ask(&request, server))).await;
    let describe = |(server, answer): (&ServerInfo, Result<Replication>)| {
        let (serf_status, problem) = judge(server, &answer, &own, limits);
        let Replication { last_contact, last_term, last_index, .. } = answer.unwrap_or_default();
        ServerHealth {
            id: server.id.clone(),
            name: member_name(&request, server),
            address: server.link_address.clone(),
            serf_status: serf_status.into(),
            version: server.version.clone(),
            leader: server.id == own.id,
            last_contact,
            last_term,
            last_index,
            healthy: problem.is_none(),
            voter: true,
            stable_since: Time(server.joined_at),
            problem: problem.unwrap_or_default(),
        }
    };
    let (servers, etcd) = (members.iter().zip(answers).map(describe).collect::<Vec<_>>(), etcd_status(&request));
    let healthy_servers = servers.iter().filter(|server| server.healthy).count();
    let healthy = healthy_servers == servers.len() && etcd.as_ref().is_none_or(|etcd| !etcd.writes_refused);
    let health = ClusterHealth {
        healthy,
        failure_tolerance: healthy_servers.saturating_sub(1),
        voters: servers.iter().map(|server| server.id.clone()).collect(),
        servers,
        leader: own.id,
        etcd,
    };
    Ok(Reply { status: if healthy { StatusCode::OK } else { StatusCode::TOO_MANY_REQUESTS }, ..Reply::json(&health)? })
}

pub fn limits(_: &Request, state: &Snapshot) -> Result<Reply> {
    let limits = state.server_health_limits();
    Reply::json(&AutopilotConfig {
        cleanup_dead_servers: Some(true),
        last_contact_threshold: Some(Span(limits.last_contact)),
        max_trailing_logs: Some(limits.trailing_entries),
        create_index: state.scheduler_config().create_index,
        modify_index: limits.modify_index,
        ..AutopilotConfig::default()
    })
}

pub async fn set_limits(request: Request) -> Result<Reply> {
    let config: AutopilotConfig = request.body()?;
    let no_votes = "servers do not vote, and each can lead as soon as it has the log";
    let fixed = [
        (
            config.cleanup_dead_servers == Some(false),
            "CleanupDeadServers must be true",
            "a server's lease ends by itself",
        ),
        (config.min_quorum != 0, "MinQuorum must be 0", no_votes),
        (!config.server_stabilization_time.0.is_zero(), "ServerStabilizationTime must be 0s", no_votes),
        (config.enable_redundancy_zones, "EnableRedundancyZones must be false", no_votes),
        (config.disable_upgrade_migration, "DisableUpgradeMigration must be false", no_votes),
        (config.enable_custom_upgrades, "EnableCustomUpgrades must be false", no_votes),
    ];
    if let Some((_, rule, why)) = fixed.iter().find(|(is_broken, ..)| *is_broken) {
        return Err(Error::new(StatusCode::NOT_IMPLEMENTED, format!("{rule}: {why}")));
    }
    let last_contact = config.last_contact_threshold.map(|span| span.0);
    if last_contact.is_some_and(|length| length <= Nanos::ZERO) {
        return Err(Error::invalid("LastContactThreshold must be longer than 0s"));
    }
    // An older server drops them when it saves the state.
    if request.store()?.common_format() < Format::TWO {
        return Err(Error::new(StatusCode::CONFLICT, "these limits can be set only once all servers are upgraded"));
    }
    let (trailing_entries, cas) = (config.max_trailing_logs, request.params.parsed("cas")?);
    let (updated, index) = request.submit(SetServerHealthLimits { last_contact, trailing_entries, cas }).await?;
    Reply::written(&updated, index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_is_too_old_to_be_asked_has_not_failed() {
        let verdict = |format| {
            let server = ServerInfo { format, ..ServerInfo::default() };
            judge(&server, &Err(Error::unavailable("why")), &Replication::default(), ServerHealthLimits::default())
        };
        assert_eq!(verdict(Format::ONE), ("alive", Some("why".into())));
        assert_eq!(verdict(Format::TWO), ("failed", Some("the leader cannot reach it: why".into())));
    }

    #[test]
    fn a_follower_is_healthy_within_both_limits_and_in_the_leaders_term() {
        let at = |last_term, last_index, seconds| Replication {
            last_term,
            last_index,
            last_contact: Span(Nanos::seconds(seconds)),
            ..Replication::default()
        };
        let problem = |own| lag_problem(&own, &at(7, 1000, 0), ServerHealthLimits::default()).unwrap_or_default();
        assert_eq!([at(7, 750, 3), at(7, 1001, 0)].map(problem), ["", ""]);
        assert_eq!(problem(at(7, 749, 0)), "it is 251 entries behind");
        assert_eq!(problem(at(7, 1000, 4)), "it last had the whole log 4s ago");
        assert_eq!(problem(at(0, 1000, 0)), "it does not follow this leader");
    }
}
