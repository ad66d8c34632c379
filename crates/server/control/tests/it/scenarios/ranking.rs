//! Which of the nodes with room gets an allocation.

use expect_test::expect;

use crate::script::check;

#[test]
fn bin_packing_fills_the_fullest_node_and_keeps_a_group_apart() {
    check(
        "nodes a b c d; run base mem=1000 constraint=name,=,c",
        "run one type=batch; run two type=batch; run web type=batch count=3",
        expect![[r#"
            0s      place one[0]@c: v0
            0s      place two[0]@c: v0
            0s      place web[0]@c web[1]@a web[2]@b: v0
        "#]],
    );
}

#[test]
fn a_large_group_doubles_up_on_full_nodes_before_it_opens_empty_ones() {
    check(
        "nodes n*50; run base count=2 mem=3000 cpu=3000",
        "run web type=batch count=12; show web",
        expect![[r#"
        0s      place web[0]@n0 web[10]@n0 web[11]@n1 web[1]@n1 web[2]@n0 web[3]@n1 web[4]@n0 web[5]@n1 web[6]@n0 web[7]@n1 web[8]@n0 web[9]@n1: v0
        0s      web is running n0=6 n1=6
    "#]],
    );
}

#[test]
fn the_spread_algorithm_takes_the_emptiest_node() {
    check(
        "nodes a b; nodes c mem=16000 cpu=16000; set spread; run base mem=1000 constraint=name,=,a",
        "run one type=batch mem=2000 cpu=2000; run two type=batch mem=2000 cpu=2000; run three type=batch",
        expect![[r#"
            0s      place one[0]@c: v0
            0s      place two[0]@c: v0
            0s      place three[0]@b: v0
        "#]],
    );
}

#[test]
fn a_spread_is_even_however_the_racks_differ() {
    check(
        "nodes a*6 rack=r1; nodes b*2 rack=r2; nodes c rack=r3; nodes d; run base mem=3000 constraint=rack,=,r1;
         run web count=9 spread=rack",
        "show web rack; run web count=11; show web rack",
        expect![[r#"
            0s      web is running r1=3 r2=3 r3=3
            0s      deployment web v1: Deployment is running
            0s      update web[0]@a0 web[1]@b0 web[2]@c web[3]@a0 web[4]@b1 web[5]@c web[6]@a0 web[7]@b0 web[8]@c: v1 in place
            0s      place web[10]@b1 web[9]@a0: v1
            0s      web is running r1=4 r2=4 r3=3
        "#]],
    );
}

#[test]
fn two_spreads_are_both_even() {
    check(
        "nodes a rack=r1 dc=x; nodes b rack=r2 dc=x; nodes c rack=r1 dc=y; nodes d rack=r2 dc=y;
         run web count=8 spread=rack spread=dc",
        "show web rack; show web dc",
        expect![[r#"
            0s      web is running r1=4 r2=4
            0s      web is running x=4 y=4
        "#]],
    );
}

#[test]
fn a_spread_follows_its_targets() {
    check(
        "nodes a dc=x; nodes b dc=y; nodes c dc=z; nodes d dc=w; run web count=10 spread=dc,x:70,y:30;
         run api count=10 spread=dc,x:60",
        "show web dc; show api dc",
        expect![[r#"
            0s      web is running x=7 y=3
            0s      api is running w=1 x=6 y=2 z=1
        "#]],
    );
}

#[test]
fn a_spread_gives_way_to_lack_of_room() {
    check(
        "nodes a rack=r1 mem=100; nodes b rack=r2 mem=300; nodes c; run web count=6 spread=rack",
        "show web rack",
        expect![[r#"
            0s      web is running none=2 r1=1 r2=3
        "#]],
    );
}

#[test]
fn canaries_are_spread_as_the_group_will_be() {
    check(
        "nodes a dc=x; nodes b dc=y; run web count=4 canary=4 auto_promote spread=dc,x:75,y:25; wait 1m;
         run web image=2",
        "show web dc",
        expect![[r#"
            0s      web is running x=3 y=1
        "#]],
    );
}

#[test]
fn affinities_add_up_and_never_forbid() {
    check(
        "nodes a rack=r1 mem=200; nodes b rack=r1 zone=z1 mem=100; nodes c rack=r2; nodes d rack=r3",
        "run web type=batch count=4 affinity=50,rack,=,r1 affinity=20,zone,=,z1 affinity=-30,rack,=,r2",
        expect![[r#"
            0s      place web[0]@b web[1]@a web[2]@a web[3]@d: v0
        "#]],
    );
}

#[test]
fn a_sticky_disk_keeps_an_allocation_on_its_node() {
    check(
        "nodes a b; run web sticky; run api; run base mem=3000 constraint=name,=,b",
        "run web image=2; run api image=2",
        expect![[r#"
            0s      deployment web v1: Deployment is running
            0s      stop web[0]@a: is being updated due to job update
            0s      place web[0]@a: v1
            0s      deployment api v1: Deployment is running
            0s      stop api[0]@a: is being updated due to job update
            0s      place api[0]@b: v1
        "#]],
    );
}

#[test]
fn preemption_takes_the_least_from_the_least_important() {
    check(
        "nodes a mem=1000; run low priority=10 count=2 mem=100; run mid priority=30 mem=200;
         run big priority=30 mem=400; run near priority=65 mem=200",
        "run web priority=70 mem=200; set preemption; run api priority=70 mem=300; run huge priority=70 mem=500",
        expect![[r#"
            0s      deployment web v0: Deployment is running
            0s      blocked web: 1 of app; 1 of 1 nodes in reach, 1 memory
            0s      evict low[0]@a low[1]@a
            0s      place web[0]@a: v0
            0s      blocked low: 2 of app; 1 of 1 nodes in reach, 1 memory
            0s      deployment api v0: Deployment is running
            0s      evict big[0]@a
            0s      place api[0]@a: v0
            0s      blocked big: 1 of app; 1 of 1 nodes in reach, 1 memory
            0s      place low[0]@a: v0
            0s      blocked low: 1 of app; 1 of 1 nodes in reach, 1 memory
            0s      deployment huge v0: Deployment is running
            0s      blocked huge: 1 of app; 1 of 1 nodes in reach, 1 memory
        "#]],
    );
}

#[test]
fn preemption_prefers_room_and_then_the_lowest_priority() {
    check(
        "nodes a b c mem=500; run mid priority=30 mem=500; run low priority=10 mem=500; set preemption",
        "run web type=batch count=2 mem=500; wait 1m",
        expect![[r#"
            0s      evict low[0]@b
            0s      place web[0]@c web[1]@b: v0
            0s      blocked low: 1 of app; 3 of 3 nodes in reach, 3 memory
            1m0s    complete web[1]@b
            1m0s    place low[0]@b: v0
            1m0s    complete web[0]@c
        "#]],
    );
}

#[test]
fn a_system_job_evicts_the_holder_of_its_port() {
    check(
        "nodes a b; run web port=http:80; run api",
        "run proxy type=system priority=90 port=http:80",
        expect![[r#"
            0s      deployment proxy v0: Deployment is running
            0s      evict web[0]@a
            0s      place proxy[0]@a proxy[0]@b: v0
            0s      blocked web: 1 of app; 2 of 2 nodes in reach, 2 network: reserved port collision http=80
        "#]],
    );
}
