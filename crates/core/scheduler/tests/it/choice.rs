//! The index of free room against a look at every node, on fleets made up from a seed.

use std::collections::BTreeMap;

use tarpan_model::{
    node::Node,
    resources::{Amount, Reservation},
};
use tarpan_state::{command::StopJob, fit};

use crate::{cluster::Cluster, sketch};

#[test]
fn nothing_is_left_out_that_fits_and_a_spread_is_as_even_as_room_allows() {
    for seed in 0..12 {
        let (mut cluster, mut rng) = (Cluster::new(), fastrand::Rng::with_seed(seed));
        for number in 0..40 {
            let [cpu, mem, disk] = [(); 3].map(|()| rng.u32(500..6000));
            cluster.node(&format!("n{number}"), &format!("cpu={cpu} mem={mem} disk={disk} rack=r{}", rng.u8(..5)));
        }
        for number in 0..30 {
            let (name, count) = (format!("job{number}"), rng.usize(1..25));
            let [cpu, memory_mb, disk_mb] = [(); 3].map(|()| rng.u64(50..900));
            cluster.schedule(&name, &format!("count={count} cpu={cpu} mem={memory_mb} disk={disk_mb} spread=rack"));

            let (view, placed) = (&cluster.state.view, cluster.live(&name));
            let rack = |node: &Node| node.info.meta["rack"].clone();
            let mut per_rack = BTreeMap::<_, usize>::new();
            placed.iter().for_each(|it| *per_rack.entry(rack(view.node(it.node_id).unwrap())).or_default() += 1);
            let wanted = Reservation { amount: Amount { cpu, memory_mb, disk_mb }, ..Reservation::default() };
            for node in
                view.nodes().filter(|it| fit(&it.info, view.node_entry(it.id()).unwrap().usage(), &wanted).is_ok())
            {
                assert_eq!(placed.len(), count, "seed {seed}: {} has room for {name}", node.info.name);
                let here = per_rack.get(&rack(node)).copied().unwrap_or(0);
                assert!(per_rack.values().all(|count| *count <= here + 1), "seed {seed}: {name} is {per_rack:?}");
            }
            if rng.u8(..4) == 0 {
                let key = sketch::key(&format!("job{}", rng.usize(..=number)));
                let eval = cluster.run(StopJob { key, ..StopJob::default() }).eval.unwrap();
                let plan = cluster.plan(eval);
                cluster.run(plan);
            }
        }
    }
}

#[test]
fn jobs_of_mixed_sizes_take_few_more_nodes_than_they_must() {
    let (mut cluster, mut rng) = (Cluster::new(), fastrand::Rng::with_seed(1));
    for number in 0..300 {
        cluster.node(&format!("n{number}"), "cpu=4000 mem=8000");
    }
    let (mut cpu, mut memory) = (0, 0);
    for number in 0..100 {
        let (count, size) = (rng.u64(1..20), [100 << rng.u8(..4), 200 << rng.u8(..4)]);
        cluster.schedule(&format!("job{number}"), &format!("count={count} cpu={} mem={}", size[0], size[1]));
        (cpu, memory) = (cpu + count * size[0], memory + count * size[1]);
    }
    let view = &cluster.state.view;
    let used = view.nodes().filter(|node| view.allocs_on(node.id()).next().is_some()).count() as u64;
    let floor = u64::max(u64::div_ceil(cpu, 4000), u64::div_ceil(memory, 8000));
    assert!(used <= floor * 5 / 4, "{used} nodes are used where {floor} would hold the sum");
}
