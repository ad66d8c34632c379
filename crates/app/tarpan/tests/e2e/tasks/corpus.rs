//! Public job files of different kinds, unchanged, on images of busybox that bear the names that they ask for.
//!
//! None has a static port, or an image tagged `latest`, for which the engine would ask a registry.

use serde_json::{Value, json};
use tarpan_testkit::docker::StubImage;
use tarpan_testkit::{Scratch, cni_dir, corpus_dir, needs, wait_for, wait_until};

use super::networks::page;
use super::{block, job};
use crate::harness::{Agent, Alloc, SLEEPER, shell_task};

/// An image that runs `script`, with the job's command and arguments as `$@`.
fn stand_in(name: &str, script: &str) -> StubImage {
    let script = format!("trap exit TERM; {script}");
    StubImage::new(name, &[], &[&format!("ENTRYPOINT {}", json!(["sh", "-c", script, "sh"]))])
}

impl Agent {
    #[track_caller]
    fn run_public(&self, file: &str) {
        let file = corpus_dir().join(format!("{file}.nomad.hcl"));
        self.tarpan(&["job", "run", "-detach", file.to_str().unwrap()]).success();
    }

    /// Offers a service that a public job looks for.
    #[track_caller]
    fn offer(&self, name: &str, port: u16) {
        let service = block("service", &[&format!("name = {name:?}"), &format!("port = \"{port}\"")]);
        self.run_job(&job(name, "service", &(service + &shell_task("main", SLEEPER, ""))));
        self.wait_for_instances(name, 1);
    }

    #[track_caller]
    fn output_of_a_child(&self, parent: &str) -> String {
        let is_done = |alloc: &Value| {
            alloc["JobID"].as_str().unwrap().starts_with(&format!("{parent}/")) && alloc["ClientStatus"] == "complete"
        };
        let done = wait_for("a child has run", || self.list("/v1/allocations").into_iter().find(is_done));
        self.tarpan(&["alloc", "logs", done["ID"].as_str().unwrap()]).success()
    }

    #[track_caller]
    fn wait_for_log(&self, alloc: &Alloc, text: &str) {
        wait_until(&format!("{text:?} is logged"), || self.tarpan(&["alloc", "logs", &alloc.id]).stdout.contains(text));
    }
}

#[test]
fn services_with_each_kind_of_network_answer() {
    needs!(Root, Docker, Cni, Corpus);
    let serve = "echo $NOMAD_JOB_NAME | tee /tmp/metrics >/tmp/index.html; cd /tmp";
    let _images = [
        stand_in("redis:3.2", &format!("{serve}; httpd -f -p 6379 & wait")),
        stand_in("docker.io/memcached:1.6.23-alpine", &format!("{serve}; httpd -f -p 11211 & wait")),
        stand_in(
            "rabbitmq:3.11-management",
            &format!("{serve}; httpd -p 5672; httpd -p 15672; httpd -f -p 15692 & wait"),
        ),
    ];
    let agent = Agent::setup().docker().config(&format!("client {{ cni_path = {:?} }}", cni_dir())).start();
    agent.run_public("hashicorp-nomad-guides/application-deployment__redis__redis");
    agent.run_public("brucellino-nomad-jobs/memcached");
    agent.run_public("brucellino-nomad-jobs/rabbit");
    for (service, job) in [
        ("global-redis-check", "redis\n"),
        ("memcached-server", "memcached\n"),
        ("rabbitmq-mon", "rabbit\n"),
        ("rabbitmq-ampq", "rabbit\n"),
        ("rabbitmq-admin", "rabbit\n"),
    ] {
        assert_eq!(page(&agent.service_address(service), "/"), job);
    }
}

#[test]
fn batch_jobs_are_dispatched_and_scheduled_and_find_their_services() {
    needs!(Root, Docker, Corpus);
    let _images = [
        stand_in("redis:6.0", "echo $@"),
        stand_in(
            "ghcr.io/hashicorp-education/learn-nomad-getting-started/ptc-employee:1.0",
            "echo $REDIS_HOST $REDIS_PORT",
        ),
    ];
    let agent = Agent::setup().docker().start();
    agent.offer("redis-lb", 7001);
    agent.offer("redis-svc", 7002);
    agent.run_public("hashicorp-nomad-autoscaler-demos/vagrant__dynamic-app-sizing__jobs__das-load-test");
    agent.tarpan(&["job", "dispatch", "-detach", "-meta", "clients=3", "das-load-test"]).success();
    agent.run_public("hashicorp-education-learn-nomad-getting-started/jobs__pytechco-employee");
    agent.run_public("hashicorp-nomad-guides/operations__multi-job-demo__shared__jobs__sleep");

    assert_eq!(agent.output_of_a_child("pytechco-employee"), "127.0.0.1 7002\n");
    agent.delete("/v1/job/pytechco-employee");
    assert_eq!(agent.output_of_a_child("das-load-test"), "redis-benchmark -h 127.0.0.1 -p 7001 -n 100000 -c 3\n");
    let sleeper = agent.wait_for_alloc("sleep", "running");
    assert_eq!(agent.tarpan(&["alloc", "exec", "-t=false", &sleeper.id, "cat", "/proc/1/comm"]).success(), "sleep\n");
    agent.tarpan(&["alloc", "signal", "-s", "SIGKILL", &sleeper.id]).success();
}

#[test]
fn services_get_their_variables_volumes_and_rendered_files() {
    needs!(Docker, Corpus);
    let _images = [
        stand_in(
            "ghcr.io/plankanban/planka:2.0.0-rc.4",
            "cd /app/public/favicons; echo \"$SECRET_KEY|$OIDC_SCOPES|$DEFAULT_LANGUAGE\" >env; httpd -f -p 1337 & wait",
        ),
        stand_in(
            "prom/prometheus:v3.6.0",
            "cp /etc/prometheus/* /prometheus; httpd -f -p ${1#*=} -h /prometheus & wait",
        ),
    ];
    let volumes = Scratch::new();
    let names =
        ["planka/user-avatars", "planka/background-images", "planka/favicons", "planka/attachments", "prometheus/data"];
    let config = names.map(|name| {
        std::fs::create_dir_all(volumes.join(name)).unwrap();
        format!("host_volume {name:?} {{ path = {:?} }}", volumes.join(name))
    });
    let agent = Agent::setup().docker().config(&block("client", &[&config.join("\n")])).start();
    agent.set_variable("nomad/jobs/planka", json!({ "secret_key": "k3y" }));
    agent.set_variable("nomad/jobs/prometheus", json!({ "nomad_token": "t0ken" }));
    agent.run_public("datasektionen-infra/jobs__planka");
    agent.run_public("datasektionen-infra/jobs__monitoring__prometheus");

    let env = page(&agent.service_address("planka"), "/env");
    assert_eq!(env, "k3y|openid profile email permissions_flat|en-US\n");
    assert_eq!(std::fs::read_to_string(volumes.join("planka/favicons/env")).unwrap(), env);
    assert!(page(&agent.service_address("prometheus"), "/prometheus.yml").contains("credentials: t0ken"));
}

#[test]
fn a_container_on_the_hosts_network_is_signalled_and_one_in_a_namespace_is_listed_there() {
    needs!(Docker, Corpus);
    let _images = [
        stand_in(
            "prom/prometheus:v3.5.0",
            "trap 'grep targets /etc/prometheus/config/*' HUP; mkdir /tmp/-; touch /tmp/-/healthy; \
             httpd -p $NOMAD_ADDR_prometheus_ui -h /tmp; while :; do sleep 600 & wait; done",
        ),
        stand_in("alpine:3.20", "$@ & wait"),
    ];
    let agent = Agent::setup().docker().start();
    agent.tarpan(&["namespace", "apply", "jml"]).success();
    agent.run_public("datasektionen-infra/jobs__jml-redirect");
    agent.run_public("hashicorp-nomad-autoscaler-demos/vagrant__horizontal-app-scaling__jobs__prometheus");

    agent.wait_for_instances("prometheus", 1);
    agent.offer("autoscaler", 7003);
    let listed = agent.wait_for_instances("jml-redirect?namespace=jml", 1);
    assert!(listed[0]["Tags"][5].as_str().unwrap().ends_with("/${1}"), "{listed}");
    agent.wait_for_log(&agent.only_alloc("prometheus"), "['127.0.0.1:7003',]");
}
