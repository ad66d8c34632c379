//! Places 100 jobs of 100 allocations on 1,000 and on 10,000 nodes in 20 racks, with and without a spread over them.
//!
//! `plan` times the scheduler alone, with its following of each new snapshot. `plan_and_write` adds applying the plans
//! to the state. Both start from a scheduler that has seen the nodes; `first_look` is what that costs.

#[path = "../tests/it/sketch.rs"]
mod sketch;

use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use tarpan_model::{
    id::{EvalId, NodeId},
    node::NodeInfo,
    time::Timestamp,
};
use tarpan_scheduler::Scheduler;
use tarpan_state::{
    ScratchState,
    command::{RegisterJob, RegisterNode},
};

const JOBS: u64 = 100;
const COUNT: u64 = 100;

fn cluster(nodes: u32, words: &str) -> (ScratchState, Vec<EvalId>) {
    let mut state = ScratchState::new(Timestamp::default(), 0);
    for number in 0..nodes {
        let info = sketch::node(&format!("n{number}"), &format!("mem=8192 rack=r{}", number % 20));
        let info = NodeInfo { id: NodeId::random(&mut state.rng), ..info }.into();
        state.run(RegisterNode { info, secret_digest: Default::default() }).unwrap();
    }
    let jobs = (0..JOBS).map(|number| sketch::job(&format!("job{number}"), &format!("count={COUNT} mem=128 {words}")));
    let evals = jobs.map(|job| state.run(RegisterJob::new(job)).unwrap().eval.unwrap()).collect();
    state.log.clear();
    (state, evals)
}

/// How long planning took, and how long writing did.
fn place_all(mut state: ScratchState, evals: &[EvalId]) -> (Duration, Duration) {
    let mut scheduler = Scheduler::default();
    scheduler.dry_run(&state.view, &sketch::key("job0"), state.now, &mut state.rng, &|| false).unwrap();
    let (mut planning, mut writing) = (Duration::ZERO, Duration::ZERO);
    for id in evals {
        let began = Instant::now();
        let plan = scheduler.plan(&state.view, state.view.eval(*id).unwrap(), state.now, &mut state.rng);
        let planned = Instant::now();
        state.run(plan).unwrap();
        (planning, writing) = (planning + (planned - began), writing + planned.elapsed());
    }
    assert_eq!(state.view.allocs().len() as u64, JOBS * COUNT);
    (planning, writing)
}

fn placement(criterion: &mut Criterion) {
    for (name, words) in [("binpack", ""), ("spread", "spread=rack")] {
        let mut group = criterion.benchmark_group(name);
        for nodes in [1_000, 10_000] {
            let (state, evals) = cluster(nodes, words);
            let runs = |count| (0..count).map(|_| place_all(state.clone(), &evals));
            group.throughput(Throughput::Elements(JOBS * COUNT));
            group.bench_function(BenchmarkId::new("plan", nodes), |bencher| {
                bencher.iter_custom(|count| runs(count).map(|(planning, _)| planning).sum());
            });
            group.bench_function(BenchmarkId::new("plan_and_write", nodes), |bencher| {
                bencher.iter_custom(|count| runs(count).map(|(planning, writing)| planning + writing).sum());
            });
            if words.is_empty() {
                group.throughput(Throughput::Elements(nodes.into()));
                group.bench_function(BenchmarkId::new("first_look", nodes), |bencher| {
                    bencher.iter_with_large_drop(|| {
                        let mut scheduler = Scheduler::default();
                        scheduler.catch_up(&state.view);
                        scheduler
                    });
                });
            }
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(2));
    targets = placement
}
criterion_main!(benches);
