//! The routes of evaluations.

use std::{collections::BTreeSet, sync::Arc};

use tarpan_model::{
    eval::{EvalStatus, Evaluation},
    id::{EvalId, Namespace},
};
use tarpan_state::{Snapshot, command::DeleteEvals};
use tarpan_wire::eval::{self as wire, DeleteRequest, EvalCount};

use crate::{
    error::{Error, Result},
    listing::{FilterRecord, ListRow, Listing, NamespaceScope, PagePosition},
    reply::Reply,
    request::Request,
    share::WorkClass,
};

const MAX_RELATED: usize = 100;

impl ListRow for Arc<Evaluation> {
    fn namespace(&self) -> Option<&Namespace> {
        Some(&self.job_key.namespace)
    }

    fn position(&self) -> PagePosition<'_> {
        PagePosition::Created(self.create_index, self.id.as_u128())
    }
}

fn show(eval: &Arc<Evaluation>) -> wire::Evaluation {
    (&**eval).into()
}

fn listing<'a>(
    request: &'a Request,
    state: &'a Snapshot,
    scope: &NamespaceScope,
) -> Result<Listing<'a, Arc<Evaluation>>> {
    let (job, status) = (request.params.text("job"), request.params.parsed::<EvalStatus>("status")?);
    let evals = state.evals_with_prefix(request.prefix()).filter(|eval| {
        job.is_none_or(|job| eval.job_key.id == job) && status.is_none_or(|status| eval.status == status)
    });
    Ok(Listing::new(request, scope, evals))
}

fn matching(request: &Request, state: &Snapshot, filter: Option<&str>) -> Result<Vec<EvalId>> {
    let record = |eval: &Arc<Evaluation>, _: &_| serde_json::to_value(show(eval));
    let filter_record = FilterRecord { record: &record, optional: tarpan_wire::field_names::<wire::Evaluation>() };
    let evals = listing(request, state, &NamespaceScope::of(request))?.select(filter, &filter_record, usize::MAX)?;
    Ok(evals.into_iter().map(|eval| eval.id).collect())
}

fn page(listing: Listing<'_, Arc<Evaluation>>, state: &Snapshot) -> Result<Reply> {
    listing.show_many(state, |row| row.id, |state, id| state.eval(*id), show)
}

pub fn list(request: &Request, state: &Snapshot) -> Result<Reply> {
    page(listing(request, state, &NamespaceScope::of(request))?, state)
}

pub fn count(request: &Request, state: &Snapshot) -> Result<Reply> {
    Reply::json(&EvalCount { count: matching(request, state, request.params.text("filter"))?.len() })
        .map(Reply::repeating_headers)
}

pub fn of_job(request: &Request, state: &Snapshot) -> Result<Reply> {
    let evals = state.job_entry(&request.job_key()).into_iter().flat_map(|entry| entry.evals());
    page(Listing::new(request, &NamespaceScope::of(request), evals), state)
}

pub fn get(request: &Request, state: &Snapshot) -> Result<Reply> {
    let eval = state.eval(request.id()?).ok_or_else(|| Error::not_found("eval"))?;
    let related_evals = if request.params.flag("related")? { related(state, eval) } else { Vec::new() };
    Reply::json(&wire::Evaluation { related_evals, ..show(eval) })
}

/// The evaluations that can be reached from `first` by its links, nearest first.
fn related(state: &Snapshot, first: &Arc<Evaluation>) -> Vec<wire::Evaluation> {
    let (mut found, mut seen) = (vec![first], BTreeSet::from([first.id]));
    for next in 0..MAX_RELATED {
        let Some(eval) = found.get(next) else { break };
        let links = [eval.previous, eval.next, eval.blocked].into_iter().flatten();
        found.extend(links.filter(|id| seen.insert(*id)).filter_map(|id| state.eval(id)));
    }
    found.into_iter().skip(1).map(show).collect()
}

pub async fn delete(request: Request) -> Result<Reply> {
    let DeleteRequest { eval_ids, filter } = request.body()?;
    if eval_ids.is_empty() == filter.is_empty() {
        return Err(Error::invalid("give either EvalIDs or a Filter"));
    }
    let (request, ids) = request
        .run_in_turn(WorkClass::List, move |request| {
            let ids =
                if filter.is_empty() { eval_ids } else { matching(&request, &*request.snapshot()?, Some(&filter))? };
            Ok((request, ids))
        })
        .await?;
    let (count, index) = request.submit(DeleteEvals(ids)).await?;
    Reply::written(&EvalCount { count }, index)
}
