//! A server that speaks the real link, sends the [`World`](super::World)'s allocations, and stores their reports there.

use std::collections::{BTreeMap, BTreeSet};

use tarpan_link::{Answer, Down, InProcess, Inbox, Incoming, LinkError, OpenVariable, Outbox, Query, Up, Work};
use tarpan_model::alloc::AllocReport;
use tarpan_model::cluster::{Format, Position};
use tarpan_model::id::{AllocId, ClusterId};
use tarpan_model::time::Nanos;

use super::world::World;
use super::{Shared, step};

pub(super) const TOKEN: &str = "a-token";

fn position() -> Option<Position> {
    Some(Position { cluster: ClusterId::from_u128(1), epoch: None, index: 1 })
}

pub(super) async fn serve(world: &Shared, mut connections: InProcess) {
    while let Some(transport) = connections.recv().await {
        let (outbox, inbox, pump) = tarpan_link::accept(transport).await.unwrap();
        // Either ends only with the connection.
        tokio::select! {
            _ = talk(world, &outbox, inbox) => {}
            _ = pump.run() => {}
        }
    }
}

async fn talk(world: &Shared, outbox: &Outbox<Down>, mut inbox: Inbox<Up>) -> Result<(), LinkError> {
    assert!(matches!(inbox.recv().await?, Incoming::Message(Up::Hello { .. })));
    let (region, heartbeat, grace) = ("global".to_owned(), Nanos::seconds(5), Nanos::seconds(10));
    let (format, position) = (Format::TWO, position());
    outbox.send(Down::Welcome { region, heartbeat, grace, format, position, wants_inventory: false }).await?;
    let (mut news, mut sent, mut watches) = (world.lock().news.subscribe(), BTreeSet::new(), BTreeMap::new());
    let first = Work { complete: true, ..work(&world.lock(), &mut sent) };
    outbox.send(Down::Work(first)).await?;
    loop {
        // Cancel-safe: both arms only wait.
        let replies = tokio::select! {
            _ = news.changed() => {
                let world = world.lock();
                let answers = watches.iter().map(|(id, query)| Down::Answer { id: *id, answer: answer(&world, query) });
                answers.chain([Down::Work(work(&world, &mut sent))]).collect()
            }
            incoming = inbox.recv() => match incoming? {
                Incoming::Message(Up::Heartbeat) => vec![Down::Heartbeat],
                Incoming::Message(Up::Reports { sequence, reports }) => {
                    step("before reports are stored").await;
                    reports.into_iter().for_each(|report| store(&mut world.lock(), report));
                    step("after reports are stored").await;
                    vec![Down::Stored { sequence, position }]
                }
                Incoming::Message(Up::Watch { id, query, .. }) => {
                    step("before a query is answered").await;
                    vec![Down::Answer { id, answer: answer(&world.lock(), watches.entry(id).or_insert(query)) }]
                }
                Incoming::Message(Up::Unwatch { id }) => {
                    watches.remove(&id);
                    Vec::new()
                }
                _ => Vec::new(),
            },
        };
        for reply in replies {
            outbox.send(reply).await?;
        }
    }
}

/// All the allocations, and the removal of those in `sent` that are gone.
fn work(world: &World, sent: &mut BTreeSet<AllocId>) -> Work {
    let before = std::mem::replace(sent, world.allocs.keys().copied().collect());
    Work {
        allocs: world.allocs.values().map(|alloc| alloc.record.clone()).collect(),
        jobs: world.allocs.values().map(|alloc| alloc.job.clone()).collect(),
        removed: before.difference(sent).copied().collect(),
        complete: false,
        position: position(),
    }
}

fn answer(world: &World, query: &Query) -> Answer {
    match query {
        Query::Identity => Answer::Identity(TOKEN.to_owned()),
        Query::Variable { path } => {
            let items = [("value".to_owned(), world.variable.to_owned())].into();
            Answer::Variables(vec![OpenVariable { path: path.clone(), items, ..OpenVariable::default() }])
        }
        other => Answer::Refused(format!("the simulation has no answer to {other:?}")),
    }
}

fn store(world: &mut World, report: AllocReport) {
    let Some(alloc) = world.allocs.get(&report.id) else { return };
    let (before, now) = (alloc.status(), report.observed.status);
    let held = if now.is_terminal() { world.held_by(alloc) } else { Vec::new() };
    if !held.is_empty() {
        world.fault(format!("{} is reported as {now}, and holds {held:?}", report.id));
    }
    if before.is_terminal() && now != before {
        world.fault(format!("{} is reported as {now} after {before}", report.id));
    }
    let last_events = report.observed.tasks.iter().filter_map(|task| Some(&task.events.last()?.message));
    world.note(format_args!("{} is reported as {now}: {:?}", report.id, last_events.collect::<Vec<_>>()));
    world.allocs.get_mut(&report.id).unwrap().observed = report.observed;
}
