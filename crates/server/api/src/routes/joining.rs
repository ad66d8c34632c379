//! The routes of the cluster's own CA, and of the invitations that join commands are made from.

use tarpan_control::{Control, TrustError};
use tarpan_model::{id::PoolName, time::Nanos};
use tarpan_state::command::RetireCas;
use tarpan_wire::{
    Span, Time,
    acl::{JoinRequest, JoinToken},
    joining::{CaInfo, CurrentCa, Invitation},
};

use crate::{
    error::{Error, Result},
    reply::Reply,
    request::Request,
};

impl From<TrustError> for Error {
    fn from(error: TrustError) -> Self {
        match error {
            TrustError::Unused => Self::invalid(error.to_string()),
            TrustError::NotYet => Self::unavailable(error.to_string()),
            TrustError::Store(error) => error.into(),
            TrustError::Key(_) | TrustError::Issue(_) => Self::internal(&error),
        }
    }
}

fn checked_ttl(control: &Control, asked: Span) -> Result<Nanos> {
    let (usual, most) = (control.access().join_default_ttl, control.access().join_max_ttl);
    match if asked.0.is_zero() { usual } else { asked.0 } {
        ttl if (Nanos::ZERO..=most).contains(&ttl) => Ok(ttl),
        _ => Err(Error::invalid(format!(
            "a join token lasts up to {most}; see server.client_introduction.max_identity_ttl"
        ))),
    }
}

/// The token names the cluster's CA, if one exists yet.
fn sign_for_nodes(request: &Request) -> Result<(String, Nanos)> {
    let (control, JoinRequest { ttl, node_name, node_pool }) = (request.control()?, request.body()?);
    let ttl = checked_ttl(control, ttl)?;
    let pool = if node_pool.is_empty() { PoolName::DEFAULT.into() } else { node_pool };
    request.audit.set_target(&pool);
    Ok((control.sign_for_joining(&node_name, &pool, ttl).map_err(|error| Error::internal(&error))?, ttl))
}

pub async fn intro_token(request: Request) -> Result<Reply> {
    let control = super::acl::enabled(&request)?;
    if control.uses_own_ca() {
        control.current_ca().await?;
    }
    Reply::json(&JoinToken { jwt: sign_for_nodes(&request)?.0 })
}

fn invitation(request: &Request, fingerprint: String, token: String, ttl: Nanos) -> Result<Reply> {
    let (region, servers) = (request.settings().region.clone(), super::agent::link_addresses(request));
    Reply::json(&Invitation { token, ttl: Span(ttl), fingerprint, region, servers })
}

pub async fn invite_node(request: Request) -> Result<Reply> {
    let fingerprint = request.control()?.current_ca().await?.fingerprint;
    let (token, ttl) = sign_for_nodes(&request)?;
    invitation(&request, fingerprint, token, ttl)
}

pub async fn invite_server(request: Request) -> Result<Reply> {
    let (control, JoinRequest { ttl, .. }) = (request.control()?, request.body()?);
    if request.store()?.cluster().is_none() {
        return Err(Error::invalid(
            "several servers share their state through etcd, and this one has no `server.etcd` block; move the \
             cluster to etcd first, as recovery.md in the manual says",
        ));
    }
    let (fingerprint, ttl) = (control.current_ca().await?.fingerprint, checked_ttl(control, ttl)?);
    invitation(&request, fingerprint, control.sign_for_server(ttl).map_err(|error| Error::internal(&error))?, ttl)
}

pub async fn current(request: Request) -> Result<Reply> {
    let (authority, settings) = (request.control()?.current_ca().await?, request.settings());
    Reply::json(&CurrentCa {
        fingerprint: authority.fingerprint,
        certificate: tarpan_tls::cluster::to_pem(&authority.certificate),
        address: if settings.tls.has_cluster_api() { settings.http_address.clone() } else { String::new() },
    })
}

pub async fn list(request: Request) -> Result<Reply> {
    let current = request.control()?.current_ca().await?;
    let state = request.snapshot()?;
    let all = state.trust().into_iter().flat_map(|trust| &trust.authorities).map(|it| CaInfo {
        fingerprint: it.fingerprint.clone(),
        create_time: Some(Time(it.create_time)),
        signs: it.fingerprint == current.fingerprint,
        nodes: state.enrolments().filter(|node| node.authority == it.fingerprint).count(),
    });
    Reply::json(&all.collect::<Vec<_>>())
}

pub async fn rotate(request: Request) -> Result<Reply> {
    request.control()?.rotate_ca().await?;
    current(request).await
}

pub async fn retire(request: Request) -> Result<Reply> {
    let ((), index) = request.submit(RetireCas { force: request.params.flag("force")? }).await?;
    Reply::done(index)
}
