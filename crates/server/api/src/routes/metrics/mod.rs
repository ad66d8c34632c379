//! `/v1/metrics`: this agent's metrics, in Prometheus's format or as JSON.
//!
//! Invariant: each scrape fills a registry of its own, so a series disappears with its environment and nothing is
//! global. Only the leader reports cluster-wide metrics, so a sum over all agents counts nothing twice. No label names
//! a job, a node or an allocation, so the number of series does not grow with them.

mod addons;
mod certificates;
mod cluster;
mod etcd;
mod process;
mod registries;
mod series;
mod summary;
mod workers;

use axum::body::Body;
use prometheus_client::{encoding::text::encode, registry::Registry};

use self::series::gauge;
use crate::{
    Role,
    error::{Error, Result},
    reply::Reply,
    request::Request,
    share::WorkClass,
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn scrape(request: Request) -> Result<Reply> {
    if request.params.text("format") != Some("prometheus") {
        let summary = request.run_in_turn(WorkClass::List, |request| {
            Reply::json(&summary::of(&text(&request)?, tarpan_model::time::Timestamp::now()))
        });
        return summary.await;
    }
    let scraped =
        request.run_in_turn(WorkClass::List, |request| request.account.charge_answer(text(&request)?.into_bytes()));
    Reply::stream(OPEN_METRICS, Body::from(scraped.await?))
}

fn text(request: &Request) -> Result<String> {
    let mut text = String::new();
    encode(&mut text, &gather(request)).map_err(|error| Error::internal(&error))?;
    Ok(text)
}

fn gather(request: &Request) -> Registry {
    let mut all = Registry::default();
    process::register(&mut all);
    let own = all.sub_registry_with_prefix("tarpan");
    series::Gauges::new(own, "build_info", "Always 1", ["version"]).add([env!("CARGO_PKG_VERSION")], 1);
    certificates::register(own, &request.settings().certificates());
    if let Role::Server { control, store, .. } = request.context.role() {
        let (state, leads) = (store.snapshot(), control.term().is_some());
        gauge(own, "leader", "1 if this server leads", leads.into());
        gauge(own, "state_index", "The last write that this server has", state.index());
        store.register_metrics(own);
        etcd::register(own, store);
        control.register_metrics(own);
        request.settings().snapshots.iter().for_each(|schedule| schedule.register_metrics(own));
        if leads {
            cluster::register(own, &state);
            gauge(own, "stranger_nodes", "Nodes that dial and take no orders", control.mismatched_nodes().len() as u64);
            let unsettled = state.recovering_jobs().filter_map(super::recovery::unsettled).count();
            gauge(
                own,
                "unsettled_jobs",
                "Jobs that a restore has left held, unknown or with a surplus",
                unsettled as u64,
            );
            workers::register(own, control, &state);
            addons::register(own, &request.settings().addons, &state);
            if let Some(status) = &request.settings().registries {
                registries::register(own, status);
            }
        }
    }
    all
}
