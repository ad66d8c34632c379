//! Which nodes suit a group, and what is said when none does.

use expect_test::expect;

use crate::script::check;

#[test]
fn datacenters_and_pools_set_the_reach() {
    check(
        "nodes a dc=eu-west; nodes b dc=eu-north pool=gpu; nodes c dc=us-east",
        "run eu dc=eu-* count=2; run gpu pool=gpu; run any pool=all count=3; run lost dc=asia,mars",
        expect![[r#"
            0s      deployment eu v0: Deployment is running
            0s      place eu[0]@a eu[1]@a: v0
            0s      deployment gpu v0: Deployment is running
            0s      place gpu[0]@b: v0
            0s      deployment any v0: Deployment is running
            0s      place any[0]@a any[1]@b any[2]@c: v0
            0s      deployment lost v0: Deployment is running
            0s      blocked lost: 1 of app; 0 of 2 nodes in reach
        "#]],
    );
}

#[test]
fn each_reason_is_counted_in_nomads_words() {
    check(
        "nodes a rack=r2; nodes b c rack=r1 docker=false; nodes d rack=r1 docker=true read_only_volume=data;
         nodes e rack=r1 docker=true volume=data; nodes f rack=r1 docker=true volume=data bridge=true;
         nodes g rack=r1 docker=true volume=data bridge=true network=public mem=50; nodes h; close h",
        "run web type=batch count=2 constraint=rack,=,r1 driver=docker volume=data mode=bridge port=http@public;
         nodes f rack=r1 docker=true volume=data bridge=true network=public",
        expect![[r#"
            0s      blocked web: 2 of app; 7 of 8 nodes in reach, 1 ${meta.rack} = r1, 1 missing compatible host volumes, 2 missing drivers, 1 missing host network "public" for port "http", 1 missing network, 1 memory
            0s      place web[0]@f web[1]@f: v0
        "#]],
    );
}

#[test]
fn each_resource_runs_out_by_its_name() {
    check(
        "nodes a cpu=100; nodes b mem=300 reserved_mem=250; nodes c disk=100; nodes d reserved_port=80;
         nodes e dynamic_ports=1",
        "run web type=batch cpu=200 port=http:80 port=one port=two; run big type=batch cores=5",
        expect![[r#"
            0s      blocked web: 1 of app; 5 of 5 nodes in reach, 1 cpu, 1 disk, 1 memory, 1 network: dynamic port selection failed, 1 network: reserved port collision http=80
            0s      blocked big: 1 of app; 5 of 5 nodes in reach, 5 cores
        "#]],
    );
}

#[test]
fn a_port_is_held_on_its_address_alone() {
    check(
        "nodes a network=public dynamic_ports=2",
        "run web type=batch port=http:80 port=admin; run edge type=batch port=http:80@public;
         run twin type=batch port=http:80; run sharer type=batch shared_port=http:80;
         run more type=batch count=2 port=admin; ports web; ports edge; ports more",
        expect![[r#"
            0s      place web[0]@a: v0
            0s      place edge[0]@a: v0
            0s      blocked twin: 1 of app; 1 of 1 nodes in reach, 1 network: reserved port collision http=80
            0s      place sharer[0]@a: v0
            0s      place more[0]@a: v0
            0s      blocked more: 1 of app; 1 of 1 nodes in reach, 1 network: dynamic port selection failed
            0s      web[0]@a has http=10.0.0.1:80 admin=10.0.0.1:20000
            0s      edge[0]@a has http=10.0.0.2:80
            0s      more[0]@a has admin=10.0.0.1:20001
        "#]],
    );
}

#[test]
fn whole_cores_are_given_out_once() {
    check(
        "nodes a",
        "run web type=batch count=3 cores=2; ports web; run small type=batch",
        expect![[r#"
        0s      place web[0]@a web[1]@a: v0
        0s      blocked web: 1 of app; 1 of 1 nodes in reach, 1 cores
        0s      web[0]@a has core 0 core 1
        0s      web[1]@a has core 2 core 3
        0s      blocked small: 1 of app; 1 of 1 nodes in reach, 1 cpu
    "#]],
    );
}

#[test]
fn an_allocation_finds_the_volume_with_its_index() {
    check(
        "nodes a volume=data[1]; nodes b volume=data[0]; nodes c read_only_volume=docs",
        "run db type=batch count=3 per_alloc_volume=data; run reader type=batch read_only_volume=docs",
        expect![[r#"
            0s      place db[0]@b db[1]@a: v0
            0s      blocked db: 1 of app; 3 of 3 nodes in reach, 3 missing compatible host volumes
            0s      place reader[0]@c: v0
        "#]],
    );
}

#[test]
fn distinct_hosts_counts_the_group_or_the_whole_job() {
    check(
        "nodes a b",
        "run web type=batch count=3 constraint=distinct_hosts group=db;
         run api type=batch job_constraint=distinct_hosts group=db count=2",
        expect![[r#"
            0s      place web.db[0]@a web[0]@a web[1]@b: v0
            0s      blocked web: 1 of app; 2 of 2 nodes in reach, 2 distinct_hosts
            0s      place api.db[0]@b api[0]@a: v0
            0s      blocked api: 1 of db; 2 of 2 nodes in reach, 2 distinct_hosts
        "#]],
    );
}

#[test]
fn distinct_property_limits_each_value() {
    check(
        "nodes a b rack=r1; nodes c rack=r2; nodes d",
        "run web type=batch count=3 constraint=rack,distinct_property;
         run api type=batch count=4 constraint=rack,distinct_property,2;
         run both type=batch job_constraint=rack,distinct_property group=db count=2",
        expect![[r#"
            0s      place web[0]@a web[1]@c: v0
            0s      blocked web: 1 of app; 4 of 4 nodes in reach, 2 distinct_property: ${meta.rack}=r1 used by 1 allocs, 1 distinct_property: ${meta.rack}=r2 used by 1 allocs, 1 missing property "${meta.rack}"
            0s      place api[0]@a api[1]@c api[2]@b api[3]@c: v0
            0s      place both.db[0]@a both[0]@c: v0
            0s      blocked both: 1 of db; 4 of 4 nodes in reach, 2 distinct_property: ${meta.rack}=r1 used by 1 allocs, 1 distinct_property: ${meta.rack}=r2 used by 1 allocs, 1 missing property "${meta.rack}"
        "#]],
    );
}

#[test]
fn what_does_not_fit_is_placed_when_room_appears() {
    check(
        "nodes a mem=1000; run old mem=600",
        "run web count=3 mem=500; wait 20m; nodes b mem=500; wait 1s; stop old; wait 1m",
        expect![[r#"
            0s      deployment web v0: Deployment is running
            0s      blocked web: 3 of app; 1 of 1 nodes in reach, 1 memory
            20m0s   place web[0]@b: v0
            20m0s   blocked web: 2 of app; 2 of 2 nodes in reach, 2 memory
            20m1s   stop old[0]@a: not needed due to job update
            20m1s   place web[1]@a web[2]@a: v0
            20m11s  deployment web v0: Deployment completed successfully
        "#]],
    );
}

#[test]
fn room_that_comes_after_the_deadline_is_still_used() {
    check(
        "nodes a mem=500",
        "run web count=2 mem=500; wait 20m; nodes b; show web",
        expect![[r#"
        0s      deployment web v0: Deployment is running
        0s      place web[0]@a: v0
        0s      blocked web: 1 of app; 1 of 1 nodes in reach, 1 memory
        10m10s  deployment web v0: Failed due to progress deadline
        20m0s   place web[1]@b: v0
        20m0s   web is running a=1 b=1
    "#]],
    );
}

#[test]
fn room_goes_to_the_most_urgent_job() {
    check(
        "nodes a mem=500; run old mem=500; run low type=batch mem=500 priority=30;
         run high type=batch mem=500 priority=70",
        "stop old; wait 1m",
        expect![[r#"
            0s      stop old[0]@a: not needed due to job update
            0s      place high[0]@a: v0
            1m0s    complete high[0]@a
            1m0s    place low[0]@a: v0
        "#]],
    );
}

#[test]
fn depends_on_holds_the_first_placement_only() {
    check(
        "nodes a",
        "run web depends_on=db depends_on=schema; run db; run schema type=batch takes=30s depends_on=db;
         wait 1m; stop db; crash web[0]; wait 30s",
        expect![[r#"
            0s      blocked web: waits for db; waits for schema
            0s      deployment db v0: Deployment is running
            0s      place db[0]@a: v0
            0s      blocked schema: waits for db
            10s     blocked web: waits for schema
            10s     place schema[0]@a: v0
            10s     deployment db v0: Deployment completed successfully
            40s     complete schema[0]@a
            40s     deployment web v0: Deployment is running
            40s     place web[0]@a: v0
            50s     deployment web v0: Deployment completed successfully
            1m0s    stop db[0]@a: not needed due to job update
            1m0s    failed web[0]@a
            1m30s   place web[0]@a: v0
        "#]],
    );
    check(
        "nodes a",
        "run web depends_on=schema; run schema type=batch image=crash attempts=0; wait 1m; show web;
         run schema depends_on=web",
        expect![[r#"
            0s      blocked web: waits for schema
            0s      place schema[0]@a: v0
            1s      failed schema[0]@a
            1m0s    web is pending
            1m0s    refused: depends_on forms a cycle, so none of these jobs could start: schema -> web -> schema
        "#]],
    );
}
