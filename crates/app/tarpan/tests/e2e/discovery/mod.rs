//! Programs that know nothing of Tarpan find its services.

mod agents;
mod dns;
mod registries;
mod tools;

use std::fs;

use serde_json::json;
use tarpan_testkit::{program, wait_for};

use crate::harness::{Agent, shell_task};

/// A job that offers the service `web`, which is healthy while `local/ok` exists. `on_stop` runs when it is signalled.
/// Needs `Program("busybox")`.
fn web_job(namespace: &str, count: u32, on_stop: &str) -> String {
    let httpd = program("busybox");
    let script = format!(
        "echo hello >local/ok; {} httpd -f -p $NOMAD_ADDR_http -h local & trap '{on_stop}\nkill $!; exit' INT TERM; wait",
        httpd.display()
    );
    format!(
        r#"job "web" {{
  namespace = "{namespace}"
  update {{
    max_parallel = 0
  }}
  group "main" {{
    count = {count}
    network {{
      port "http" {{}}
    }}
    service {{
      name = "web"
      port = "http"
      tags = ["n${{NOMAD_ALLOC_INDEX}}", "traefik.http.routers.web.rule=Path(`/ok`)"]
      meta {{
        version = "7"
      }}
      check {{
        type     = "http"
        path     = "/ok"
        interval = "1s"
        timeout  = "5s"
      }}
    }}
    {}
  }}
}}"#,
        shell_task("main", &script, "kill_timeout = \"30s\"")
    )
}

impl Agent {
    fn add_environment(&self, name: &str) {
        self.put(&format!("/v1/namespace/{name}"), &json!({ "Name": name }));
    }

    /// Waits until `web` has `count` healthy instances, and gives their ports, sorted, with their allocations.
    #[track_caller]
    fn healthy_web(&self, namespace: &str, count: usize) -> Vec<(u64, String)> {
        let mut all = wait_for(&format!("{count} healthy instances"), || {
            let all = self.list(&format!("/v1/service/web?namespace={namespace}"));
            let one =
                |it: &serde_json::Value| (it["Port"].as_u64().unwrap(), it["AllocID"].as_str().unwrap().to_owned());
            (all.len() == count).then(|| all.iter().map(one).collect::<Vec<_>>())
        });
        all.sort();
        all
    }

    /// For the agent that runs the allocation.
    fn fail_check(&self, alloc: &str) {
        fs::remove_file(self.data_dir().join("alloc").join(alloc).join("main/local/ok")).unwrap();
    }
}
