//! Who may do what: every request of `requests.txt`, with one token for each capability and level of a policy.

use std::io::Read;
use std::net::TcpStream;

use serde_json::json;
use tarpan_api::{Verb, routes};
use tarpan_testkit::{needs, wait_for};

use super::super::{ROOT, text};
use super::{Side, job, on_both, status_and_body, web};

use self::Outcome::{Allowed, Empty, Refused};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Allowed,
    /// It is answered, without the record that was looked for.
    Empty,
    Refused,
}

/// Where Tarpan differs on purpose. `docs/access.md` tells users of these.
struct Difference {
    /// Parts of a request's line, one of which it must have.
    requests: &'static [&'static str],
    /// Parts of a token's name, likewise.
    tokens: &'static [&'static str],
    nomad: &'static [Outcome],
    tarpan: Outcome,
}

const ANY: &[&str] = &[""];

const DIFFERENCES: &[Difference] = &[
    // A list of which the token may read nothing is refused, so that a missing right does not pass for an empty cluster.
    Difference { requests: &["GET ", "/search"], tokens: ANY, nomad: &[Empty], tarpan: Refused },
    // Nomad fails with 500 here.
    Difference { requests: &["/acl/roles"], tokens: &["task"], nomad: &[Refused], tarpan: Empty },
    // Metrics name environments, jobs and nodes.
    Difference { requests: &["/metrics"], tokens: ANY, nomad: &[Allowed], tarpan: Refused },
    // Nomad lets anyone ask a server to join. Here it needs `agent:write`, as leaving does.
    Difference { requests: &["/agent/join"], tokens: ANY, nomad: &[Allowed], tarpan: Refused },
    // Without a token, nothing is told about policies.
    Difference { requests: &["/acl/policy/anonymous"], tokens: &["no token"], nomad: &[Allowed], tarpan: Refused },
    // A plan tells which nodes have a host volume, so it needs the right to that volume too.
    Difference { requests: &["/mounter/plan"], tokens: ANY, nomad: &[Allowed], tarpan: Refused },
    // Search shows a variable's path only to those who may list it.
    Difference { requests: &["=kept {"], tokens: &["var write", "var destroy"], nomad: &[Allowed], tarpan: Refused },
    // A right to variables shows their namespace.
    Difference { requests: &["namespace"], tokens: &["var "], nomad: &[Empty, Refused], tarpan: Allowed },
    // Parsing reads nothing, so the right in any namespace will do if the request names none.
    Difference { requests: &["/jobs/parse"], tokens: &["elsewhere"], nomad: &[Refused], tarpan: Allowed },
    // `*` means all that the token may read, as it does in lists, and so does a stream without a topic.
    Difference { requests: &["/services?namespace=*"], tokens: &["task"], nomad: &[Empty], tarpan: Allowed },
    Difference { requests: &["stream?namespace=", "=NodePool"], tokens: ANY, nomad: &[Refused], tarpan: Allowed },
];

/// The starts of the paths that Nomad lacks. Nomad reads the body of a restore before it looks at the token, and
/// a log has no end.
const NOT_COMPARED: &[&str] = &[
    "GET /job/{id*}/why",
    "GET /agent/link",
    "GET /agent/ca",
    "GET /agent/monitor",
    "GET /registries",
    "GET /status/replication",
    "PUT /operator/snapshot",
    " /addons",
    " /environment",
    " /operator/ca",
    " /operator/join",
    " /operator/recovery",
    " /overview",
    " /resources",
];

/// Each has a token of its own.
const CAPABILITIES: &str = "deny list-jobs parse-job read-job submit-job dispatch-job read-logs read-fs alloc-exec \
    alloc-node-exec alloc-lifecycle list-scaling-policies read-scaling-policy read-job-scaling scale-job register-job \
    revert-job deregister-job purge-job evaluate-job plan-job tag-job-version stable-job fail-deployment pause-deployment \
    promote-deployment unblock-deployment cancel-deployment set-alloc-health-deployment gc-allocation pause-allocation \
    force-periodic-job delete-service-registration";
/// These are for features that Tarpan lacks, and share one.
const OTHER_CAPABILITIES: &str = "sentinel-override csi-register-plugin csi-write-volume csi-read-volume csi-list-volume \
    csi-mount-volume host-volume-create host-volume-register host-volume-read host-volume-write host-volume-delete \
    submit-recommendation";

/// Nomad holds a connection for each refused stream, so only these tokens subscribe.
const SUBSCRIBERS: &[&str] = &[
    "root",
    "no token",
    "task",
    "list-jobs",
    "read-job",
    "write",
    "all read",
    "node read",
    "pool read",
    "operator write",
];

/// Each with its name.
fn policies() -> Vec<(String, String)> {
    let capabilities = |words: &str| format!("capabilities = {}", json!(words.split_whitespace().collect::<Vec<_>>()));
    let namespace = |words: &str| format!("namespace \"default\" {{ {} }}\n", capabilities(words));
    let level = |block: &str, level: &str| format!("{block} {{ policy = \"{level}\" }}\n");
    let pool = |word: &str| format!("node_pool \"*\" {{ {} }}\n", capabilities(word));
    let mut all: Vec<_> = CAPABILITIES.split_whitespace().map(|word| (word.to_owned(), namespace(word))).collect();
    all.extend(["read", "write", "scale"].map(|it| (it.to_owned(), level("namespace \"default\"", it))));
    all.extend(["list", "read", "write", "destroy"].map(|it| {
        let rules = format!("namespace \"default\" {{ variables {{ path \"*\" {{ {} }} }} }}", capabilities(it));
        (format!("var {it}"), rules)
    }));
    for area in ["node", "agent", "operator"] {
        all.extend(["read", "write"].map(|it| (format!("{area} {it}"), level(area, it))));
    }
    all.extend(["read", "write", "delete"].map(|it| (format!("pool {it}"), pool(it))));
    let more = [
        ("others", namespace(OTHER_CAPABILITIES) + &level("quota", "write") + &level("plugin", "read")),
        ("elsewhere", level("namespace \"other\"", "write")),
        ("all read", level("namespace \"*\"", "read")),
        ("snapshot-save", format!("operator {{ {} }}", capabilities("snapshot-save"))),
        ("both execs", namespace("alloc-exec alloc-node-exec")),
        ("list and read jobs", namespace("list-jobs read-job")),
        ("nodes and their jobs", level("node", "read") + &pool("read") + &namespace("read-job")),
        ("a pool's jobs", pool("read") + &namespace("list-jobs")),
        ("a volume", level("host_volume \"*\"", "read") + &namespace("submit-job")),
    ];
    all.extend(more.map(|(name, rules)| (name.to_owned(), rules)));
    all
}

fn requests() -> impl Iterator<Item = &'static str> {
    include_str!("requests.txt").lines().filter(|line| !line.starts_with('#'))
}

/// Makes the records that the requests name, and gives the value of each `$NAME` in them.
fn prepare(side: &Side<'_>) -> Vec<(&'static str, String)> {
    let [mut idle, mut mounter, mut periodic] = ["idle", "mounter", "periodic"].map(|id| job(id, "batch", "true"));
    idle["ParameterizedJob"] = json!({"MetaRequired": ["never-given"]});
    mounter["ParameterizedJob"] = json!({});
    mounter["TaskGroups"][0]["Volumes"] = json!({"v": {"Name": "v", "Type": "host", "Source": "v", "ReadOnly": true}});
    periodic["Periodic"] = json!({"Enabled": true, "Spec": "@yearly", "SpecType": "cron"});
    periodic["TaskGroups"][0]["Count"] = 0.into();
    for job in [&idle, &periodic, &job("done", "batch", "true"), &web()] {
        side.put("/jobs", &json!({"Job": job, "Submission": {"Source": "text", "Format": "hcl2"}}));
    }
    side.put("/var/kept", &json!({"Items": {"a": "secret"}}));
    side.put("/acl/policy/spare", &json!({"Name": "spare", "Rules": "node { policy = \"deny\" }"}));
    let role = side.put("/acl/role", &json!({"Name": "spare", "Policies": [{"Name": "spare"}]}));
    let deployment = side.wait_for("/job/web/deployment", |it| it["Status"] == "successful");
    let done = side.wait_for("/job/done/allocations", |all| all[0]["ClientStatus"] == "complete");
    let alloc = &side.get("/job/web/allocations")[0];
    vec![
        ("$IDLE", idle.to_string()),
        ("$MOUNTER", mounter.to_string()),
        ("$NONE", "00000000-0000-4000-8000-000000000001".into()),
        ("$ALLOC", text(&alloc["ID"])),
        ("$EVAL", text(&alloc["EvalID"])),
        ("$NODE", text(&alloc["NodeID"])),
        ("$DONE", text(&done[0]["ID"])),
        ("$DEPLOYMENT", text(&deployment["ID"])),
        ("$SCALING", text(&side.get("/scaling/policies")[0]["ID"])),
        ("$ROOT", text(&side.get("/acl/token/self")["AccessorID"])),
        ("$ROLE", text(&role["ID"])),
    ]
}

/// Names and secrets, with the management token first.
fn tokens(side: &Side<'_>) -> Vec<(String, String)> {
    let alloc = text(&side.get("/job/web/allocations")[0]["ID"]);
    let logs = format!("/client/fs/logs/{alloc}?task=t&type=stdout&plain=true");
    let identity =
        wait_for("the task's identity", || Some(side.ask(ROOT, "GET", &logs, "").1).filter(|it| it.ends_with('\n')));
    let given = [("root", ROOT), ("no token", ""), ("task", identity.trim())];
    let made = policies().into_iter().enumerate().map(|(number, (name, rules))| {
        let policy = format!("policy-{number}");
        side.put(&format!("/acl/policy/{policy}"), &json!({"Name": policy, "Rules": rules}));
        (name, text(&side.put("/acl/token", &json!({"Type": "client", "Policies": [policy]}))["SecretID"]))
    });
    given.into_iter().map(|(name, secret)| (name.to_owned(), secret.to_owned())).chain(made).collect()
}

/// Reads until the answer has at least the start of a body. Nomad gives a refusal as a websocket's first frame.
fn start_of_answer(mut stream: TcpStream) -> (u16, String) {
    let (mut answer, mut piece) = (Vec::new(), [0; 4096]);
    while answer.windows(4).position(|it| it == b"\r\n\r\n").is_none_or(|at| answer.len() < at + 7) {
        let count = stream.read(&mut piece).unwrap();
        assert_ne!(count, 0, "the answer has no body: {}", String::from_utf8_lossy(&answer));
        answer.extend(&piece[..count]);
    }
    status_and_body(&answer)
}

fn answer(side: &Side<'_>, token: &str, method: &str, path: &str, body: &str) -> (u16, String) {
    if !path.contains("/exec?") && !path.contains("/action?") {
        return side.ask(token, method, path, body);
    }
    let key = "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==";
    let head = format!("GET /v1{path} HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n{key}");
    start_of_answer(side.open(token, &head, ""))
}

/// For each request's line and token's name.
fn outcomes(side: &Side<'_>) -> Vec<(&'static str, String, Outcome)> {
    let (values, tokens) = (prepare(side), tokens(side));
    let (mut outcomes, mut streams) = (Vec::new(), Vec::new());
    let (subscriptions, others): (Vec<_>, Vec<_>) = requests().partition(|line| line.contains("/event/stream"));
    for line in subscriptions {
        for (name, secret) in tokens.iter().filter(|(name, _)| SUBSCRIBERS.contains(&&**name)) {
            streams.push((line, name, side.open(secret, &format!("{} HTTP/1.0", line.replace(" /", " /v1/")), "")));
        }
    }
    for line in others {
        let filled = values.iter().fold(line.to_owned(), |line, (name, value)| line.replace(name, value));
        let mut words = filled.splitn(3, ' ');
        let [method, path, rest] = [(); 3].map(|()| words.next().unwrap_or_default());
        let (wanted, body) = rest.strip_prefix('=').map_or(("", rest), |it| it.split_once(' ').unwrap_or((it, "")));
        let mut of_root = None;
        for (name, secret) in &tokens {
            let (status, text) = answer(side, secret, method, path, body);
            let usual = *of_root.get_or_insert(status);
            // Both hide some records behind 404, and Nomad gives some refusals as 500, with other words.
            let is_disguised = status != usual && (status == 404 || side.is_nomad && status >= 400);
            let outcome = if status == 403 || is_disguised || text.contains("Permission denied") {
                Refused
            } else if text.contains(wanted) {
                Allowed
            } else {
                Empty
            };
            assert!(secret != ROOT || outcome == Allowed || path.ends_with("/exchange"), "{line}: {status} {text}");
            outcomes.push((line, name.clone(), outcome));
        }
    }
    // Nomad refuses a stream by never sending its first heartbeat. It has had the time of all other requests for that.
    for (line, name, mut stream) in streams {
        let mut start = [0; 1024];
        stream.set_nonblocking(true).unwrap();
        let count = stream.read(&mut start).unwrap();
        let (status, text) = status_and_body(&start[..count]);
        outcomes.push((line, name.clone(), if status == 200 && text.starts_with('{') { Allowed } else { Refused }));
    }
    side.delete("/job/web");
    outcomes
}

#[test]
fn every_capability_allows_on_every_route_what_it_does_in_nomad() {
    needs!(Program("nomad"));
    let [of_nomad, of_tarpan] = on_both(outcomes);
    let (mut unexpected, mut unused) = (Vec::new(), (0..DIFFERENCES.len()).collect::<Vec<_>>());
    for ((line, token, nomad), (.., tarpan)) in of_nomad.into_iter().zip(of_tarpan) {
        let explains = |it: &Difference| {
            it.requests.iter().any(|part| line.contains(part))
                && it.tokens.iter().any(|part| token.contains(part))
                && it.nomad.contains(&nomad)
                && it.tarpan == tarpan
        };
        match DIFFERENCES.iter().position(explains) {
            Some(number) => unused.retain(|it| *it != number),
            None if nomad == tarpan => {}
            None => unexpected.push(format!("{line} with {token:?}: {nomad:?} by Nomad, {tarpan:?} by Tarpan")),
        }
    }
    assert!(unexpected.is_empty(), "{}", unexpected.join("\n"));
    assert!(unused.is_empty(), "the differences {unused:?} are gone");
}

#[test]
fn every_route_that_nomad_has_too_is_among_the_requests() {
    let is_for = |line: &str, route: &str| {
        let parts = |text: &str| text.split('/').map(str::to_owned).collect::<Vec<_>>();
        let asked = parts(&line.replace("POST", "PUT").split([' ', '?']).take(2).collect::<Vec<_>>().join(" "));
        let route = parts(route);
        asked.len() == route.len()
            && asked.iter().zip(&route).all(|(asked, part)| asked == part || part.starts_with('{'))
    };
    let all = routes().iter().map(|route| {
        let method = match route.verb {
            Verb::Get => "GET",
            Verb::Put => "PUT",
            Verb::Delete => "DELETE",
        };
        format!("{method} {}", &route.path["/v1".len()..])
    });
    let compared = all.filter(|route| !NOT_COMPARED.iter().any(|start| route.contains(start)));
    let missing: Vec<_> = compared.filter(|route| !requests().any(|line| is_for(line, route))).collect();
    assert!(missing.is_empty(), "add these to requests.txt, or to NOT_COMPARED if Nomad lacks them: {missing:#?}");
}
