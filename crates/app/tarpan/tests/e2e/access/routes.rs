//! Every route of the router's own table, against callers who may not use it.

use serde_json::{Value, json};
use tarpan_api::{Access, Route, Verb, routes};
use tarpan_testkit::ChildGuard;

use super::{Guarded, ROOT, everything_in, job, text};
use crate::harness::{Agent, Cli, shell_task};

/// The routes that need no token.
const OPEN: &[&str] = &[
    "/v1/acl/bootstrap",
    "/v1/acl/token/onetime/exchange",
    "/v1/agent/health",
    "/v1/agent/link",
    "/v1/regions",
    "/v1/status/leader",
    "/v1/status/peers",
    "/v1/status/replication",
];

const EVENTS: &str = "/v1/event/stream";

/// A cluster where everything in the environment `hidden` has that word in its name.
struct Tenants {
    cluster: Guarded,
    alloc: Value,
    deployment: String,
    policy: String,
}

impl Tenants {
    fn start() -> Tenants {
        let cluster = Guarded::start(Agent::setup());
        for name in ["hidden", "other"] {
            cluster.put(&format!("/v1/environment/{name}"), &json!({}));
        }
        cluster.put("/v1/var/hidden?namespace=hidden", &json!({"Items": {"k": "hidden"}}));
        let task = shell_task("main", "echo hidden; exec sleep 600", "");
        let more = "network {\nport \"a\" {}\n}\nservice {\nname = \"hidden\"\nport = \"a\"\n}\nscaling {\nmax = 2\n}";
        let alloc = cluster.run_job(
            "hidden",
            &format!("job \"hidden\" {{\ngroup \"main\" {{\n{more}\n{task}\n}}\n}}"),
            "running",
        );
        let deployment = text(&cluster.get(ROOT, "/v1/job/hidden/deployment?namespace=hidden")["ID"]);
        let policy = text(&cluster.get(ROOT, "/v1/scaling/policies?namespace=hidden")[0]["ID"]);
        Tenants { cluster, alloc, deployment, policy }
    }

    /// The route's path, about the records of `hidden`.
    fn path(&self, route: &Route) -> String {
        let id = match route.path.split('/').nth(2).unwrap_or_default() {
            "job" => "hidden".into(),
            "evaluation" => text(&self.alloc["EvalID"]),
            "node" => text(&self.alloc["NodeID"]),
            "deployment" => self.deployment.clone(),
            "scaling" => self.policy.clone(),
            _ => text(&self.alloc["ID"]),
        };
        let fill = |part| match part {
            "{id}" | "{id*}" => &id,
            _ if part.starts_with('{') => "hidden",
            _ => part,
        };
        route.path.split('/').map(fill).collect::<Vec<_>>().join("/")
    }

    fn mentions_hidden(&self, body: &str) -> bool {
        let ids = [text(&self.alloc["ID"]), text(&self.alloc["EvalID"]), self.deployment.clone(), self.policy.clone()];
        body.contains("hidden") || ids.iter().any(|id| body.contains(id))
    }
}

fn method(route: &Route) -> &'static str {
    match route.verb {
        Verb::Get => "GET",
        Verb::Put => "PUT",
        Verb::Delete => "DELETE",
    }
}

#[test]
fn every_route_refuses_no_token_a_wrong_one_and_that_of_another_environment() {
    let tenants = Tenants::start();
    let cluster = &tenants.cluster;
    let other = cluster.token("other", &everything_in("other"));
    let mut open: Vec<_> = routes().iter().filter(|it| it.access == Access::Open).map(|it| it.path).collect();
    open.sort_unstable();
    assert_eq!(open, OPEN);

    for route in routes().iter().filter(|route| route.access != Access::Open) {
        let (method, path) = (method(route), tenants.path(route));
        let status =
            |token: &str, query: &str| cluster.send(token, method, &format!("{path}{query}"), &Value::Null).status();
        for query in ["", "?namespace=hidden", "?namespace=*"] {
            let tokens = ["", "5ec2e700-0000-4000-8000-000000000000", "a.b.c"];
            for token in tokens.into_iter().filter(|token| !token.is_empty() || path != "/v1/acl/token/self") {
                assert_eq!(status(token, query), 403, "{method} {path}{query} with {token:?}");
            }
        }
        if !matches!(route.access, Access::AnyCaller | Access::AnyToken | Access::AllNamespaces(_)) {
            assert_eq!(status(&other, "?namespace=hidden"), 403, "{method} {path} with another environment's token");
        }
        if route.verb == Verb::Get && !path.ends_with("/gc") {
            assert_ne!(status(ROOT, "?namespace=hidden"), 403, "{method} {path} with a management token");
        }
        // Naming its own environment, or all, must not open the other.
        for namespace in ["other", "*"].into_iter().filter(|_| path != EVENTS) {
            let (status, body) = cluster.ask(&other, method, &format!("{path}?namespace={namespace}"), &Value::Null);
            let is_refused = status == 403 || !matches!(route.access, Access::Record(_));
            assert!(
                is_refused && (status != 200 || !tenants.mentions_hidden(&body)),
                "{method} {path} in {namespace}: {body}"
            );
        }
    }

    // With the right to read nodes too, so that their allocations can be asked for.
    let reader = cluster.token("reader", &format!("{}\nnode {{ policy = \"read\" }}", everything_in("other")));
    let owner = cluster.token("owner", &format!("{}\nnode {{ policy = \"read\" }}", everything_in("hidden")));
    let of_node = format!("node/{}/allocations", text(&tenants.alloc["NodeID"]));
    let lists = "jobs jobs/statuses allocations evaluations deployments services service/hidden vars scaling/policies namespaces environments";
    let lists = lists.split(' ').chain([&*of_node]).map(|list| ("GET", list, Value::Null));
    let prefix = "jobs allocs evals deployment namespaces scaling_policy vars"
        .split(' ')
        .map(|it| ("PUT", "search", json!({"Context": it})));
    let fuzzy = "jobs allocs namespaces vars"
        .split(' ')
        .map(|it| ("PUT", "search/fuzzy", json!({"Text": "idd", "Context": it})));
    for (method, list, body) in lists.chain(prefix).chain(fuzzy) {
        let shown = |token| {
            tenants.mentions_hidden(&cluster.ok(token, method, &format!("/v1/{list}?namespace=*"), &body).to_string())
        };
        assert_eq!([shown(&owner), shown(&reader)], [true, false], "{list} {body}");
    }
    for (token, count) in [(&reader, 1), (&other, 0)] {
        let found = cluster.ok(token, "PUT", "/v1/search?namespace=other", &json!({"Context": "all"}));
        assert_eq!(found["Matches"]["nodes"].as_array().unwrap().len(), count);
    }

    cluster.ok(&other, "PUT", "/v1/jobs", &job("other", "last"));
    let replay = |token| {
        let mut events = cluster.send(token, "GET", &format!("{EVENTS}?namespace=*&index=1"), &Value::Null);
        assert_eq!(events.status(), 200);
        let lines =
            std::iter::repeat_with(|| events.line()).take_while(|line| !line.contains("\"last\"")).collect::<String>();
        [tenants.mentions_hidden(&lines), lines.contains(r#""Topic":"Node""#), lines.contains(r#""Topic":"NodePool""#)]
    };
    assert_eq!([ROOT, &reader, &other].map(replay), [[true, true, true], [false, true, false], [false; 3]]);
    cluster.denied(&other, "GET", &format!("{EVENTS}?namespace=other&topic=Node"), &Value::Null, "topic Node");
}

#[test]
fn whatever_waits_or_streams_ends_with_its_token() {
    let Tenants { cluster, alloc, .. } = &Tenants::start();
    let (id, token) = (text(&alloc["ID"]), cluster.token("owner", &everything_in("hidden")));
    let open = |token: &str, path: &str| cluster.send(token, "GET", path, &Value::Null);
    let wait = "/v1/var/hidden?namespace=hidden&index=999999&wait=10m";
    let mut waiting = open(&token, wait);
    let mut events = open(&token, &format!("{EVENTS}?namespace=hidden"));
    assert_eq!((events.status(), &*events.line()), (200, "{}"));
    let mut logs = open(&token, &format!("/v1/client/fs/logs/{id}?task=main&type=stdout&follow=true&plain=true"));
    assert_eq!((logs.status(), &*logs.line()), (200, "hidden"));
    let exec = |token: &str| {
        let mut command =
            cluster.command(Cli::Tarpan, &format!("alloc exec -namespace=hidden -token={token} {id} /bin/sh -c"));
        ChildGuard::spawn(command.arg("echo inside; exec sleep 600"))
    };
    let mut shell = exec(&token);
    shell.wait_for_output("inside");

    cluster.revoke(&token);
    assert_eq!(waiting.status(), 403);
    events.rest();
    logs.rest();
    assert!(shell.wait().failure().contains("the token has ended"));

    // So does the loss of the right, and expiry.
    let token = cluster.token("owner", &everything_in("hidden"));
    let (mut waiting, mut events) = (open(&token, wait), open(&token, &format!("{EVENTS}?namespace=hidden")));
    assert_eq!(events.status(), 200);
    cluster.put("/v1/acl/policy/owner", &json!({"Rules": "namespace \"hidden\" { policy = \"write\" }"}));
    assert_eq!(waiting.status(), 403);
    events.rest();
    assert!(exec(&token).wait().failure().contains("alloc-node-exec"));

    let brief = text(&cluster.put("/v1/acl/token", &json!({"Type": "management", "ExpirationTTL": "1s"}))["SecretID"]);
    cluster.denied(&brief, "GET", wait, &Value::Null, "ACL token expired");
}
