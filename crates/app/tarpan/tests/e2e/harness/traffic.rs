//! A replicated service, and a client that asks it all along.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use serde_json::Value;
use tarpan_testkit::{http, program, wait_until};

use super::api::json_at;
use super::{Agent, shell_task};

const PAUSE: Duration = Duration::from_millis(20);

/// A job whose `count` instances offer the service `name`, serve their `local` folder and leave their pid in it. `/`
/// answers with `text`. `in_group` and `in_task` go inside those blocks. Needs `Program("busybox")`.
pub fn site_job(name: &str, count: u32, text: &str, in_group: &str, in_task: &str) -> String {
    let httpd = program("busybox");
    let script = format!(
        "echo {text} >local/index.html; echo $$ >local/pid; exec {} httpd -f -p $NOMAD_ADDR_http -h local",
        httpd.display()
    );
    let task = shell_task("main", &script, &format!("kill_signal = \"SIGTERM\"\nshutdown_delay = \"1s\"\n{in_task}"));
    format!(
        r#"job "{name}" {{
  update {{
    min_healthy_time = "200ms"
  }}
  group "main" {{
    count = {count}
    migrate {{
      min_healthy_time = "200ms"
    }}
    network {{
      port "http" {{}}
    }}
    service {{
      name = "{name}"
      port = "http"
      check {{
        type     = "http"
        path     = "/"
        interval = "1s"
        timeout  = "10s"
      }}
    }}
    {in_group}
    {task}
  }}
}}"#
    )
}

/// Acts as a load balancer does. It asks the instances that the catalogue lists in turn, and keeps its last list while
/// no server answers. A request fails if its instance does not answer with 200, or if the list is empty.
pub struct Traffic {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    instances: std::sync::Mutex<Vec<String>>,
    failures: std::sync::Mutex<Vec<String>>,
    requests: AtomicUsize,
    stop: AtomicBool,
}

impl Traffic {
    /// Follows the catalogue of all `servers`, and returns once a request has been made.
    pub fn start(servers: &[&Agent], service: &str) -> Traffic {
        let (shared, path) = (Arc::<Shared>::default(), format!("/v1/service/{service}"));
        *shared.instances.lock().unwrap() = instances(&servers[0].get(&path));
        let mut traffic = Traffic { shared, threads: Vec::new() };
        // A thread each, since a server that is paused holds its caller.
        for server in servers {
            let (address, path) = (server.address.clone(), path.clone());
            traffic.repeat(move |shared| {
                if let Some(listed) = json_at(&address, &path) {
                    *shared.instances.lock().unwrap() = instances(&listed);
                }
            });
        }
        traffic.repeat(Shared::ask);
        traffic.wait_for_requests(1);
        traffic
    }

    /// Follows no catalogue, as if that were out of reach.
    pub fn to_present_instances(server: &Agent, service: &str) -> Traffic {
        let mut traffic = Traffic { shared: Arc::default(), threads: Vec::new() };
        *traffic.shared.instances.lock().unwrap() = instances(&server.get(&format!("/v1/service/{service}")));
        traffic.repeat(Shared::ask);
        traffic.wait_for_requests(1);
        traffic
    }

    fn repeat(&mut self, step: impl Fn(&Shared) + Send + 'static) {
        let shared = self.shared.clone();
        self.threads.push(std::thread::spawn(move || {
            while !shared.stop.load(Ordering::Relaxed) {
                step(&shared);
                std::thread::sleep(PAUSE);
            }
        }));
    }

    /// Waits until so many more requests have been made. There are at most 50 a second.
    #[track_caller]
    pub fn wait_for_requests(&self, more: usize) {
        let goal = self.shared.requests.load(Ordering::Relaxed) + more;
        wait_until(&format!("{more} more requests"), || self.shared.requests.load(Ordering::Relaxed) >= goal);
    }

    /// Makes a few more requests, and ends the traffic.
    #[track_caller]
    pub fn assert_none_failed(self) {
        self.wait_for_requests(10);
        let (failures, requests) = (self.shared.failures.lock().unwrap().clone(), &self.shared.requests);
        assert!(failures.is_empty(), "{} of {requests:?} requests failed, first: {}", failures.len(), failures[0]);
    }
}

impl Shared {
    fn ask(&self) {
        let (number, instances) = (self.requests.load(Ordering::Relaxed), self.instances.lock().unwrap().clone());
        let failure = match instances.get(number % instances.len().max(1)).map(|it| (it, http::get(it, "/"))) {
            Some((_, Ok(answer))) if answer.status == 200 => None,
            Some((instance, outcome)) => Some(format!("{instance}: {outcome:?}")),
            None => Some("the catalogue lists no instance".to_owned()),
        };
        self.failures.lock().unwrap().extend(failure);
        self.requests.fetch_add(1, Ordering::Relaxed);
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.shared.stop.store(true, Ordering::Relaxed);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

fn instances(listed: &Value) -> Vec<String> {
    let address = |it: &Value| format!("{}:{}", it["Address"].as_str().unwrap_or_default(), it["Port"]);
    listed.as_array().into_iter().flatten().map(address).collect()
}
