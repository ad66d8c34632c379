//! `service` and `check`.
//!
//! One catalogue serves both providers, so every kind of check is open to both and a group may mix them.

use serde_json::Value;
use tarpan_model::job::{AddressMode, Check, CheckRestart, CheckType, Job, OnUpdate, Service, TaskGroup};
use tarpan_model::time::Nanos;

use super::network::require_port;
use super::policy::at_least;
use crate::reader::Reader;

const BUILT_IN: &str = "the service catalogue is built in";

/// Warns of a Consul setting, unless it has the value that Nomad fills in.
fn consul_setting(r: &mut Reader, key: &str) {
    if r.peek(key) == "default" {
        r.discard(&[key]);
    }
    r.no_effect(key, BUILT_IN);
}

pub fn consul_block(r: &mut Reader) {
    r.block("Consul", |r| ["Namespace", "Cluster", "Partition"].map(|key| consul_setting(r, key)));
}

/// The services of `task`, or of the group once its tasks have been read.
pub fn read_all(r: &mut Reader, job: &Job, group: &TaskGroup, task: Option<&str>) -> Vec<Service> {
    let services = r.blocks("Services", |r| service(r, job, group, task));
    let identity =
        |service: &Service| format!("{}:{}", service.name, service.port_label).trim_end_matches(':').to_owned();
    r.unique("service", services.iter().map(identity));
    services
}

fn service(r: &mut Reader, job: &Job, group: &TaskGroup, task: Option<&str>) -> Service {
    let connect = r.peek("Connect").is_object();
    r.refuse("Connect", "Consul Connect");
    for key in ["Cluster", "Namespace", "EnableTagOverride", "TaggedAddresses", "Weights", "Identity", "Kind"] {
        consul_setting(r, key);
    }
    let mut service = Service {
        name: name(r, job, group, task),
        task_name: task_name(r, group, task, "").into(),
        port_label: r.text("PortLabel"),
        address_mode: address_mode(r, task),
        address: r.text("Address"),
        tags: r.texts("Tags"),
        canary_tags: r.texts("CanaryTags"),
        checks: Vec::new(),
        meta: r.labels("Meta"),
        canary_meta: r.labels("CanaryMeta"),
        on_update: r.word("OnUpdate").unwrap_or_default(),
        provider: r.word("Provider").unwrap_or_default(),
    };
    r.require(
        service.address.is_empty() || service.address_mode == AddressMode::Auto,
        "with address, address_mode must be \"auto\"",
    );
    if connect {
        // Connect adds ports of its own, so the rest would only give false problems.
        r.discard(&["Checks", "CheckRestart"]);
        return service;
    }
    check_port(r, group, &service.port_label);
    let restart = r.block("CheckRestart", |r| check_restart(r, None));
    service.checks = r.blocks("Checks", |r| check(r, group, task, &service, restart.as_ref()));
    if restart.is_some() && service.checks.is_empty() {
        r.warn("check_restart has no effect: the service has no check");
    }
    service
}

fn name(r: &mut Reader, job: &Job, group: &TaskGroup, task: Option<&str>) -> String {
    const MAX_BYTES: usize = 63;
    let default = format!("{}-{}{}", job.name, group.name, task.map_or(String::new(), |task| format!("-{task}")));
    let task = task.unwrap_or("group");
    let mut name = format!("{:.512}", r.text_or("Name", &default));
    let base = format!("{}-{}-{task}", job.name, group.name);
    for (word, value) in [("${BASE}", &*base), ("${JOB}", &job.name), ("${TASKGROUP}", &group.name), ("${TASK}", task)]
    {
        // Cut each time, since a value may hold the words that come after it.
        if name.contains(word) && r.charge_steps(name.matches(word).count() * value.len()) {
            name = format!("{:.1024}", name.replace(word, value));
        }
    }
    if !r.charge_steps(references(&name).count() * name.len()) {
        return name;
    }
    let fixed = references(&name).fold(name.clone(), |fixed, inner| fixed.replace(&format!("${{{inner}}}"), "x"));
    let label = fixed.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') && fixed.trim_matches('-') == fixed;
    r.require(
        label && fixed.len() <= MAX_BYTES,
        format_args!(
            "the name {:?} cannot be used in DNS; use up to {MAX_BYTES} letters, digits and inner dashes",
            &name[..name.floor_char_boundary(256)]
        ),
    );
    name
}

/// What stands inside each `${…}`.
fn references(text: &str) -> impl Iterator<Item = &str> {
    text.split("${").skip(1).filter_map(|part| part.split_once('}')).map(|(inside, _)| inside)
}

/// The task that a service or a check belongs to.
fn task_name(r: &mut Reader, group: &TaskGroup, inside: Option<&str>, default: &str) -> String {
    let name = r.text_or("TaskName", inside.unwrap_or(default));
    let tasks = || group.tasks.iter().map(|task| task.name.as_str());
    match inside {
        Some(task) => r.require(name == task, "task can only name another task in a group's service"),
        None if name == default || tasks().any(|task| task == name) => {}
        None => r.invalid(format_args!("the group has no task {name:?}{}", r.hint(&name, tasks()))),
    }
    name
}

fn address_mode(r: &mut Reader, task: Option<&str>) -> AddressMode {
    let mode = r.word("AddressMode").unwrap_or_default();
    match mode {
        AddressMode::Driver => r.require(task.is_some(), "address_mode \"driver\" is for a service inside a task"),
        AddressMode::AllocIpv6 => r.unsupported("address_mode \"alloc_ipv6\": bridge networks are IPv4"),
        AddressMode::Alloc => {
            r.require(task.is_none(), format_args!("address_mode \"{mode}\" is for a group's service"));
        }
        AddressMode::Auto | AddressMode::Host => {}
    }
    mode
}

fn check_port(r: &Reader, group: &TaskGroup, port: &str) {
    if !port.is_empty() && !port.parse().is_ok_and(|number: u16| number > 0) {
        require_port(r, group, port);
    }
}

fn check_restart(r: &mut Reader, base: Option<&CheckRestart>) -> CheckRestart {
    let base = base.cloned().unwrap_or(CheckRestart { grace: Nanos::seconds(1), ..CheckRestart::default() });
    CheckRestart {
        limit: r.count("Limit").filter(|limit| *limit > 0).unwrap_or(base.limit),
        grace: r.duration("Grace").unwrap_or(base.grace),
        ignore_warnings: r.flag("IgnoreWarnings") || base.ignore_warnings,
    }
}

fn check(
    r: &mut Reader,
    group: &TaskGroup,
    task: Option<&str>,
    service: &Service,
    restart: Option<&CheckRestart>,
) -> Check {
    r.no_effect("Advertise", "choose the address with address_mode");
    r.no_effect("Expose", "it is for Consul Connect");
    r.require(r.peek("Type") != "", "type is missing");
    let kind = r.text("Type").to_lowercase();
    let kind = Some(kind)
        .filter(|kind| !kind.is_empty())
        .and_then(|kind| kind.parse().map_err(|why| r.invalid(format_args!("type: {why}"))).ok());
    let values = |value: Value| serde_json::from_value(value).unwrap_or_default();
    let check = Check {
        name: r.text_or("Name", &format!("service: {:?} check", service.name)),
        kind: kind.unwrap_or_default(),
        command: r.text("Command"),
        args: r.texts("Args"),
        path: r.text("Path"),
        protocol: r.text("Protocol"),
        port_label: r.text("PortLabel"),
        address_mode: address_mode(r, task),
        interval: r.duration("Interval").unwrap_or_default(),
        timeout: r.duration("Timeout").unwrap_or_default(),
        initial_status: r.text("InitialStatus"),
        notes: r.text("Notes"),
        tls_server_name: r.text("TLSServerName"),
        tls_skip_verify: r.flag("TLSSkipVerify"),
        method: r.text("Method"),
        header: r.object("Header").into_iter().map(|(name, value)| (name, values(value))).collect(),
        check_restart: r.block("CheckRestart", |r| check_restart(r, restart)).or(restart.cloned()),
        grpc_service: r.text("GRPCService"),
        grpc_use_tls: r.flag("GRPCUseTLS"),
        task_name: task_name(r, group, task, &service.task_name).into(),
        success_before_passing: r.count("SuccessBeforePassing").unwrap_or(0),
        failures_before_critical: r.count("FailuresBeforeCritical").unwrap_or(0),
        failures_before_warning: r.count("FailuresBeforeWarning").unwrap_or(0),
        body: r.text("Body"),
        on_update: r.word("OnUpdate").unwrap_or(service.on_update),
    };
    for (name, length) in [("interval", check.interval), ("timeout", check.timeout)] {
        match length {
            Nanos::ZERO => r.invalid(format_args!("{name} is missing")),
            _ => at_least(r, name, length, Nanos::seconds(1)),
        }
    }
    r.require(
        ["", "passing", "warning", "critical"].contains(&check.initial_status.as_str())
            || check.initial_status.contains("${"),
        "initial_status must be \"passing\", \"warning\" or \"critical\"",
    );
    if let Some(restart) = check.check_restart.as_ref().filter(|restart| restart.limit > 0) {
        let agrees = match check.on_update {
            OnUpdate::RequireHealthy => true,
            OnUpdate::IgnoreWarnings => restart.ignore_warnings,
            OnUpdate::Ignore => false,
        };
        r.require(
            agrees,
            format_args!("check_restart would restart for what on_update = \"{}\" ignores", check.on_update),
        );
    }
    if kind.is_some() {
        check_target(r, group, service, &check);
    }
    check
}

/// The rules that depend on a check's type.
fn check_target(r: &Reader, group: &TaskGroup, service: &Service, check: &Check) {
    if check.kind == CheckType::Script {
        r.require(!check.command.is_empty(), "command is missing");
        r.require(
            !check.task_name.is_empty(),
            "task is missing; a script check of a group's service names the task to run in",
        );
    } else {
        r.require(
            !check.port_label.is_empty() || !service.port_label.is_empty(),
            "port is missing, here and in the service",
        );
        check_port(r, group, &check.port_label);
    }
    if check.kind == CheckType::Http {
        let token = |text: &str| {
            text.contains("${") || text.chars().all(|c| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c))
        };
        r.require(!check.path.is_empty(), "path is missing");
        r.require(
            !check.path.starts_with("http://") && !check.path.starts_with("https://"),
            "path is a path, such as \"/health\", not a URL",
        );
        r.require(
            ["", "http", "https"].contains(&check.protocol.to_lowercase().as_str()) || check.protocol.contains("${"),
            "protocol must be \"http\" or \"https\"",
        );
        r.require(token(&check.method), format_args!("{:?} is not an HTTP method", check.method));
        for (name, values) in &check.header {
            let valid =
                !name.is_empty() && token(name) && !values.iter().any(|value| value.contains(['\r', '\n', '\0']));
            r.require(valid, format_args!("the header {name:?} cannot be sent: look for a space or a line break"));
        }
    }
    for (name, is_set, kind) in [
        ("path", !check.path.is_empty(), CheckType::Http),
        ("method", !check.method.is_empty(), CheckType::Http),
        ("header", !check.header.is_empty(), CheckType::Http),
        ("body", !check.body.is_empty(), CheckType::Http),
        ("command", !check.command.is_empty(), CheckType::Script),
        ("grpc_service", !check.grpc_service.is_empty(), CheckType::Grpc),
    ] {
        if is_set && kind != check.kind {
            r.warn(format_args!("{name} has no effect: it is for {kind} checks"));
        }
    }
}
