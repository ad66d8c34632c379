//! Small jobs with extreme numbers, references and patterns.

use fastrand::Rng;
use serde_json::{Value, json};

/// A mutation changes one thing in a job, its first group or that group's first task.
type Mutation = fn(&mut Rng, &mut Value);

const MUTATIONS: [Mutation; 12] = [
    count,
    update,
    retries,
    resources,
    durations,
    ports,
    meta_chain,
    references,
    constraints,
    spreads,
    template,
    schedule,
];

pub fn job(rng: &mut Rng) -> Value {
    let task = json!({"Name": "t", "Driver": "raw_exec", "Config": {"command": "x"}, "Resources": {"MemoryMB": 1000}});
    let kind = pick(rng, ["service", "service", "service", "batch", "system", "sysbatch"]);
    let mut job = json!({"ID": "job", "Type": kind, "TaskGroups": [{"Name": "g", "Tasks": [task]}]});
    if kind == "service" && rng.bool() {
        job["Update"]["Canary"] = pick(rng, [1, 1, 200]).into();
    }
    for _ in 0..rng.usize(1..=3) {
        pick(rng, MUTATIONS)(rng, &mut job);
    }
    repeat(&mut group(&mut job)["Tasks"], pick(rng, [1, 1, 1, 3]));
    repeat(&mut job["TaskGroups"], pick(rng, [1, 1, 1, 4]));
    job
}

/// The meta of a dispatch.
pub fn dispatched_meta(rng: &mut Rng) -> [(String, String); 2] {
    let (long, times) = (pick(rng, [1, 1000, 100_000]), pick(rng, [1, 100, 8000]));
    [("a".into(), "x".repeat(long)), ("b".into(), "${NOMAD_META_a}".repeat(times))]
}

fn pick<T, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    rng.choice(choices).unwrap()
}

fn number(rng: &mut Rng) -> i64 {
    pick(rng, [1, 2, 3, 1000, 1000, 10_000, 50_000, 1_000_000, 2_000_000_000, i32::MAX.into(), u32::MAX.into()])
}

fn duration(rng: &mut Rng) -> i64 {
    pick(rng, [0, 1, 1_000_000, 5_000_000_000, 3_600_000_000_000, i64::MAX / 2, i64::MAX - 1, i64::MAX])
}

fn group(job: &mut Value) -> &mut Value {
    &mut job["TaskGroups"][0]
}

fn task(job: &mut Value) -> &mut Value {
    &mut group(job)["Tasks"][0]
}

fn is_per_node(job: &Value) -> bool {
    job["Type"] == "system" || job["Type"] == "sysbatch"
}

fn is_batch(job: &Value) -> bool {
    job["Type"] == "batch" || job["Type"] == "sysbatch"
}

fn repeat(blocks: &mut Value, times: usize) {
    let copy = |n: usize| {
        let mut block = blocks[0].clone();
        block["Name"] = format!("n{n}").into();
        block
    };
    *blocks = (0..times).map(copy).collect();
}

fn count(rng: &mut Rng, job: &mut Value) {
    if !is_per_node(job) {
        group(job)["Count"] = number(rng).into();
    }
}

fn update(rng: &mut Rng, job: &mut Value) {
    if !is_batch(job) {
        job["Update"][pick(rng, ["Canary", "Canary", "MaxParallel"])] = number(rng).into();
    }
}

fn retries(rng: &mut Rng, job: &mut Value) {
    task(job)["RestartPolicy"] = json!({"Attempts": number(rng), "Delay": duration(rng), "Interval": duration(rng)});
    if !is_per_node(job) {
        let policy = json!({
            "Attempts": number(rng), "Unlimited": false, "Interval": i64::MAX, "MaxDelay": i64::MAX,
            "DelayFunction": pick(rng, ["constant", "exponential", "fibonacci"]),
        });
        group(job)["ReschedulePolicy"] = policy;
    }
}

fn resources(rng: &mut Rng, job: &mut Value) {
    group(job)["EphemeralDisk"]["SizeMB"] = pick(rng, [20_000, u32::MAX]).into();
    let (block, key) = pick(
        rng,
        [("Resources", "CPU"), ("Resources", "Cores"), ("Resources", "MemoryMaxMB"), ("LogConfig", "MaxFiles")],
    );
    task(job)[block][key] = number(rng).into();
}

fn durations(rng: &mut Rng, job: &mut Value) {
    group(job)["Disconnect"]["LostAfter"] = duration(rng).into();
    task(job)["ShutdownDelay"] = duration(rng).into();
    if !is_batch(job) {
        job["Update"]["Stagger"] = duration(rng).max(1).into();
        job["Update"]["HealthyDeadline"] = pick(rng, [11_000_000_000, i64::MAX - 1]).into();
        job["Update"]["ProgressDeadline"] = i64::MAX.into();
    }
}

fn ports(rng: &mut Rng, job: &mut Value) {
    let ports: Value = (0..pick(rng, [1, 30, 300])).map(|n| json!({"Label": format!("a-b.{n}")})).collect();
    group(job)["Networks"] = json!([{"DynamicPorts": ports}]);
}

fn meta_chain(rng: &mut Rng, job: &mut Value) {
    let (length, times, first) =
        (pick(rng, [5, 12, 40, 300]), pick(rng, [1, 1, 2, 3]), pick(rng, ["", "x", "${meta.big}"]));
    let link = |n: usize| (format!("k{n:03}"), format!("${{NOMAD_META_k{:03}}}", n - 1).repeat(times));
    let owner = match rng.u8(..3) {
        0 => job,
        1 => group(job),
        _ => task(job),
    };
    owner["Meta"] = (1..length).map(link).chain([("k000".into(), first.into())]).collect();
}

fn references(rng: &mut Rng, job: &mut Value) {
    job["Meta"]["long"] = "x".repeat(pick(rng, [0, 10, 10_000])).into();
    let name = pick(rng, ["${NOMAD_META_long}", "${meta.big}", "${NOMAD_ALLOC_ID}", "${", "$${a}"]);
    let (text, task) = (name.repeat(pick(rng, [1, 20, 1000])), task(job));
    let texts = vec![text.as_str(); pick(rng, [1, 5])];
    match rng.u8(..5) {
        0 => task["Env"] = json!({"A": text, "B": "${A}"}),
        1 => task["Config"]["args"] = json!(texts),
        2 => task["Services"] = json!([{"Name": "s", "Tags": texts}]),
        3 => task["Artifacts"] = json!([{"GetterSource": format!("https://example.invalid/{text}")}]),
        _ => task["User"] = text.into(),
    }
}

fn pattern(rng: &mut Rng) -> &'static str {
    pick(
        rng,
        ["x", r"\w{20}N", "[a-z]{3000}[^a-z]", "(x*)*y", "(x|xx)+$", r"\pL{100}", "((x{9}){9}){9}y", "(?i).*.*.*=.*"],
    )
}

fn constraints(rng: &mut Rng, job: &mut Value) {
    let list: Vec<_> = (0..pick(rng, [2, 500])).map(|n| n.to_string()).collect();
    let (operator, value) = match rng.u8(..5) {
        0 => ("set_contains_any", list.join(",")),
        1 => ("version", list.iter().map(|n| format!(">= 0.{n}")).collect::<Vec<_>>().join(",")),
        2 => ("distinct_property", number(rng).to_string()),
        _ => ("regexp", pattern(rng).to_owned()),
    };
    let attribute = pick(rng, ["${meta.big}", "${meta.list}", "${node.unique.name}"]);
    let rule = json!({"LTarget": attribute, "Operand": operator, "RTarget": value});
    let is_affinity = rng.bool() && job["Type"] != "system" && operator != "distinct_property";
    group(job)[if is_affinity { "Affinities" } else { "Constraints" }] = vec![rule; pick(rng, [1, 1, 10])].into();
}

fn spreads(rng: &mut Rng, job: &mut Value) {
    if job["Type"] != "system" {
        let targets: Value =
            (0..pick(rng, [0, 100])).map(|n| json!({"Value": format!("n{n}"), "Percent": 1})).collect();
        let spread = json!({"Attribute": pick(rng, ["${node.unique.name}", "${meta.big}"]), "SpreadTarget": targets});
        job["Spreads"] = vec![spread; pick(rng, [1, 10])].into();
    }
}

fn template(rng: &mut Rng, job: &mut Value) {
    let (n, pattern) = (number(rng), pattern(rng));
    let data = pick(
        rng,
        [
            format!("{{{{ range loop {n} }}}}{{{{ env \"meta.big\" }}}}{{{{ end }}}}"),
            format!("{{{{ $a := \"x\" }}}}{{{{ range loop {n} }}}}{{{{ $a = print $a $a }}}}{{{{ end }}}}"),
            format!("{{{{ printf \"%{n}d\" 1 }}}}{{{{ indent {n} \"a\\nb\" }}}}"),
            format!("{{{{ env \"meta.big\" | regexReplaceAll `{pattern}` \"$0$0\" }}}}"),
            format!("{{{{ env \"meta.big\" | sprig_repeat 100 | regexMatch `{pattern}` }}}}"),
            "{{ define \"a\" }}{{ template \"a\" }}{{ template \"a\" }}{{ end }}{{ template \"a\" }}".to_owned(),
            "A={{ env \"meta.big\" }}".to_owned(),
        ],
    );
    task(job)["Templates"] = json!([{"DestPath": "local/a", "EmbeddedTmpl": data, "Envvars": rng.bool()}]);
}

fn schedule(rng: &mut Rng, job: &mut Value) {
    if is_batch(job) && rng.bool() {
        job["ParameterizedJob"] = json!({"MetaOptional": ["a", "b"]});
    } else if is_batch(job) {
        let spec = pick(rng, ["* * * * * * *", "0 0 30 2 *", "* * 2 * 3 0#2 *", "0 0 29 2 * 1-5000/4", "0 0 31W 2 *"]);
        job["Periodic"] = json!({"Specs": vec![spec; pick(rng, [1, 100])], "TimeZone": "America/New_York"});
    }
}
