//! Follows an evaluation until the scheduler has decided, and says what it could not place.

use anyhow::Result;
use tarpan_client::Client;
use tarpan_model::eval::{EvalStatus, Trigger};
use tarpan_model::id::EvalId;
use tarpan_wire::eval::{Evaluation, Metrics};

use super::{FAILED, ProgressStyle, UNPLACED};
use crate::command::SUCCESS;
use crate::output::{self, Page, Tone};

/// Returns the evaluation that decided: a later one, if this one had to wait for another job or was overtaken.
pub(super) async fn follow(client: &Client, mut id: EvalId, style: ProgressStyle) -> Result<Evaluation> {
    loop {
        let eval = follow_one(client, id, style).await?;
        let successor = match eval.status {
            EvalStatus::Canceled => successor(client, &eval).await?,
            EvalStatus::Complete if !eval.waiting_for.is_empty() => eval.blocked_eval,
            _ => None,
        };
        match successor {
            Some(next) => id = next,
            None => return Ok(eval),
        }
    }
}

/// The evaluation that did a cancelled one's work, unless that work was to stop the job.
async fn successor(client: &Client, cancelled: &Evaluation) -> Result<Option<EvalId>> {
    let mut later = client.job_evaluations(&cancelled.job_id).read().await?;
    later.retain(|eval| eval.status != EvalStatus::Canceled && eval.modify_index >= cancelled.modify_index);
    let first = later.iter().filter(|eval| eval.wait_until.is_none()).min_by_key(|eval| eval.modify_index);
    Ok(first.filter(|eval| eval.triggered_by != Trigger::JobDeregister).map(|eval| eval.id))
}

async fn follow_one(client: &Client, id: EvalId, style: ProgressStyle) -> Result<Evaluation> {
    let mut watch = client.evaluation(id).watch();
    let mut eval = watch.next().await?;
    let mut page = Page::default();
    page.milestone(Tone::Bold, &format!("Monitoring evaluation {}", style.id(&id)));
    page.step(Tone::Plain, &format!("Evaluation triggered by job {:?}", eval.job_id)).show()?;
    while eval.status == EvalStatus::Pending || (eval.status == EvalStatus::Blocked && !eval.waiting_for.is_empty()) {
        eval = watch.next().await?;
    }

    let mut page = Page::default();
    if let Some(deployment) = eval.deployment_id {
        page.step(Tone::Plain, &format!("Evaluation within deployment: {}", style.id(&deployment)));
    }
    for alloc in client.evaluation_allocations(id).read().await? {
        let verb = if alloc.create_index < eval.create_index { "modified" } else { "created" };
        let (alloc_id, node, group) = (style.id(&alloc.id), style.id(&alloc.node_id), &alloc.task_group);
        page.step(Tone::Plain, &format!("Allocation {alloc_id} {verb}: node {node}, group {group:?}"));
    }
    page.step(Tone::Plain, &format!("Evaluation status changed: \"pending\" -> \"{}\"", eval.status));
    let finished = format!("Evaluation {} finished with status \"{}\"", style.id(&id), eval.status);
    match exit_code(&eval) {
        _ if eval.status == EvalStatus::Canceled => page.milestone(Tone::Bold, &finished),
        UNPLACED => page.milestone(Tone::Warning, &format!("{finished} but failed to place all allocations:")),
        FAILED => page.milestone(Tone::Bad, &format!("{finished}: {}", eval.status_description)),
        _ => page.milestone(Tone::Bold, &finished),
    };
    for (group, metrics) in &eval.failed_tg_allocs {
        page.indented("    ", &explain_failure(group, metrics));
    }
    for job in &eval.waiting_for {
        page.step(Tone::Warning, &format!("Waiting until job {job:?}, which this one depends on, is ready"));
    }
    if let Some(blocked) = eval.blocked_eval.filter(|_| eval.waiting_for.is_empty()) {
        let blocked = style.id(&blocked);
        page.step(Tone::Plain, &format!("Evaluation {blocked} waiting for additional capacity to place remainder"));
        let job = output::shell_quoted(&eval.job_id);
        page.step(Tone::Plain, &format!("For what would make room, run: tarpan job why {job}"));
    }
    page.show()?;
    Ok(eval)
}

pub(super) fn exit_code(eval: &Evaluation) -> u8 {
    match eval.status {
        EvalStatus::Failed | EvalStatus::Canceled => FAILED,
        _ if !eval.failed_tg_allocs.is_empty() => UNPLACED,
        _ => SUCCESS,
    }
}

/// Why a group found no node, in the words that Nomad's users know.
pub(crate) fn explain_failure(group: &str, metrics: &Metrics) -> Page {
    let count = output::counted(metrics.coalesced_failures as usize + 1, "allocation");
    let mut page = Page::default();
    page.toned(Tone::Warning, format!("Task Group {group:?} (failed to place {count}):"));
    let mut reasons = Vec::new();
    if metrics.nodes_evaluated == 0 {
        reasons.push("No nodes were eligible for evaluation".to_owned());
    }
    let empty = metrics.nodes_available.iter().filter(|(_, nodes)| **nodes == 0);
    reasons.extend(empty.map(|(datacenter, _)| format!("No nodes are available in datacenter {datacenter:?}")));
    for (what, filtered) in [("Class", &metrics.class_filtered), ("Constraint", &metrics.constraint_filtered)] {
        reasons
            .extend(filtered.iter().map(|(name, nodes)| format!("{what} {name:?}: {nodes} nodes excluded by filter")));
    }
    if metrics.nodes_exhausted > 0 {
        reasons.push(format!("Resources exhausted on {} nodes", metrics.nodes_exhausted));
    }
    for (what, exhausted) in [("Class", &metrics.class_exhausted), ("Dimension", &metrics.dimension_exhausted)] {
        reasons.extend(exhausted.iter().map(|(name, nodes)| format!("{what} {name:?} exhausted on {nodes} nodes")));
    }
    reasons.extend(metrics.quota_exhausted.iter().map(|limit| format!("Quota limit hit {limit:?}")));
    for reason in reasons {
        page.line(format!("  * {reason}"));
    }
    page
}
