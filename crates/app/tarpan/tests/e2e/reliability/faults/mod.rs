//! Real processes under faults, with clients that record what they are told.
//!
//! Each round does one fault under load. Then the variable of the round must be linearizable, every acknowledged job
//! must be there, and every task must be the process that it was at the start. `TARPAN_FAULT_ROUNDS` sets the number
//! of rounds, and `TARPAN_FAULT_SEED` their order.

mod cluster;
mod history;
pub mod network;

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tarpan_kit::CancellationToken;
use tarpan_testkit::{http, needs, wait_for, wait_until};

use self::cluster::{Cluster, Fault};
use self::history::Variable;
use super::number_from_env;

/// In CI: the first of [`Fault::ALL`].
const ROUNDS: u64 = 5;

fn use_variable(variable: &Variable, server: &str, mut rng: fastrand::Rng, done: &CancellationToken) {
    let mut last_read = None;
    while !done.is_cancelled() {
        match rng.u8(..4) {
            0 => drop(variable.write(server, None)),
            1 => drop(variable.write(server, last_read)),
            _ => last_read = variable.read(server).or(last_read),
        }
        sleep(Duration::from_millis(rng.u64(..60)));
    }
}

fn submit_jobs(mut job: Value, name: &str, server: &str, stored: &Mutex<BTreeSet<String>>, done: &CancellationToken) {
    for id in (0..).map(|serial| format!("{name}-{serial}")).take_while(|_| !done.is_cancelled()) {
        (job["ID"], job["Name"]) = (json!(id), json!(id));
        if http::request("PUT", server, "/v1/jobs", &json!({"Job": job}).to_string()).is_ok_and(|it| it.status == 200) {
            stored.lock().unwrap().insert(id);
        }
        sleep(Duration::from_millis(250));
    }
}

fn assert_jobs_kept(cluster: &Cluster, prefix: &str, acknowledged: &BTreeSet<String>) {
    let listed = cluster.list(&format!("/v1/jobs?prefix={prefix}"));
    let listed = listed.iter().map(|job| job["ID"].as_str().unwrap().to_owned()).collect();
    let lost: Vec<&String> = acknowledged.difference(&listed).collect();
    assert!(lost.is_empty(), "acknowledged jobs are lost: {lost:?}");
}

/// Gives the round's variable, and the jobs that were acknowledged.
fn round(
    cluster: &mut Cluster,
    name: &str,
    fault: Fault,
    job: &Value,
    rng: &mut fastrand::Rng,
) -> (Variable, BTreeSet<String>) {
    let (variable, jobs, done) = (Variable::new(name), Mutex::default(), CancellationToken::new());
    let servers: Vec<String> = cluster.servers.iter().map(|server| server.address.clone()).collect();
    scope(|scope| {
        let (variable, jobs, done, servers) = (&variable, &jobs, &done, &servers);
        let _also_on_failure = done.clone().drop_guard();
        for (n, server) in servers.iter().enumerate() {
            for rng in [rng.fork(), rng.fork()] {
                scope.spawn(move || use_variable(variable, server, rng, done));
            }
            scope.spawn(move || submit_jobs(job.clone(), &format!("{name}-{n}"), server, jobs, done));
        }
        let take_writes = |able: &[usize]| {
            for &n in able {
                wait_until(&format!("server {n} takes a write"), || variable.write(&servers[n], None));
            }
        };
        take_writes(&[0, 1, 2]);
        cluster.inject(fault, rng, |able| {
            take_writes(able);
            // An old leader is asked when there is a write that it cannot know of, and may answer once it is back.
            for server in servers {
                scope.spawn(|| variable.read(server));
                scope.spawn(|| variable.write(server, None));
            }
            take_writes(able);
        });
        take_writes(&[0, 1, 2]);
    });
    for server in &servers {
        wait_for("a last read", || variable.read(server));
    }
    (variable, jobs.into_inner().unwrap())
}

#[test]
fn nothing_acknowledged_is_lost_and_no_task_restarts() {
    needs!(Root, Program("etcd"), Program("ip"), Program("unshare"));
    let rounds = number_from_env("TARPAN_FAULT_ROUNDS").unwrap_or(ROUNDS);
    let seed = number_from_env("TARPAN_FAULT_SEED").unwrap_or(1);
    let (switch, machines) = network::build();
    switch.within(|| {
        let (mut cluster, mut rng) = (Cluster::start(&machines), fastrand::Rng::with_seed(seed));
        let job = cluster.parse("idle", "count = 0");
        let (mut variables, mut all_jobs) = (Vec::new(), BTreeSet::new());
        for number in 0..rounds {
            // Each kind once, and then at random.
            let fault = *Fault::ALL.get(number as usize).unwrap_or_else(|| rng.choice(&Fault::ALL).unwrap());
            println!("seed {seed}, round {number}: {fault:?}");
            let (name, began) = (format!("round-{number}"), Instant::now());
            let (variable, jobs) = round(&mut cluster, &name, fault, &job, &mut rng);
            let (answered, unclear) = variable.check();
            assert_jobs_kept(&cluster, &format!("{name}-"), &jobs);
            if number % 5 == 4 {
                cluster.wait_for_nodes();
            }
            cluster.assert_tasks_untouched();
            println!("  {answered} answered, {unclear} unclear, {} jobs, {:.1?}", jobs.len(), began.elapsed());
            variables.push(variable);
            all_jobs.extend(jobs);
        }

        // A later round must not have undone an earlier one.
        cluster.wait_for_nodes();
        cluster.assert_tasks_untouched();
        assert_jobs_kept(&cluster, "round-", &all_jobs);
        let (mut answered, mut unclear) = (0, 0);
        for variable in variables {
            wait_for("a last read", || variable.read(&cluster.servers[0].address));
            let counts = variable.check();
            (answered, unclear) = (answered + counts.0, unclear + counts.1);
        }
        println!("{rounds} rounds: {answered} answered and {unclear} unclear operations, {} jobs", all_jobs.len());
    });
}
