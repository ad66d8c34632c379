//! Reads a job block by block. Each module gives one part its defaults and holds that part's rules.

mod files;
mod group;
mod interpolation;
mod legacy_ports;
mod network;
mod placement;
mod policy;
mod service;
mod task;
mod trigger;

use tarpan_model::Labels;
use tarpan_model::job::{Job, JobType, MigrateStrategy, ReschedulePolicy, UpdateStrategy};
use tarpan_model::validate::{MOST_PAIRS, check_pairs};

use crate::AdmissionSettings;
use crate::reader::Reader;
pub use interpolation::check as check_names;
use placement::Level;

const MAX_NAME_BYTES: usize = 512;

/// The job's blocks that its groups start from.
struct Inherited {
    update: Option<UpdateStrategy>,
    migrate: Option<MigrateStrategy>,
    reschedule: Option<ReschedulePolicy>,
}

pub fn read(r: &mut Reader, settings: &AdmissionSettings) -> Job {
    r.discard(&["Status", "StatusDescription", "Stable", "Version", "VersionTag", "SubmitTime", "NomadTokenID"]);
    r.discard(&["CreateIndex", "ModifyIndex", "JobModifyIndex"]);
    r.refuse("Multiregion", "multi-region jobs");
    r.no_effect("ConsulNamespace", "the service catalogue is built in");
    r.no_effect("VaultNamespace", "Tarpan does not use Vault");
    for key in ["ParentID", "Payload", "DispatchIdempotencyToken"] {
        r.no_effect(key, "only a launch or a dispatch sets it");
    }
    let dispatched = r.flag("Dispatched");
    r.require(!dispatched, "a dispatched job cannot be submitted; dispatch its parent again");

    let name = r.text("Name");
    let id = r.text_or("ID", &name);
    check_name(r, "the job's ID", &id);
    r.require(!id.contains(char::is_whitespace), "the job's ID cannot hold a space");
    r.require(id != "." && id != "..", "the job's ID cannot be \".\" or \"..\"");
    let name = if name.is_empty() { id.clone() } else { name };
    if name != id {
        check_name(r, "the job's name", &name);
    }
    if r.peek("Priority") == 0 {
        r.discard(&["Priority"]);
    }
    let kind = r.word("Type").unwrap_or_default();
    let mut job = Job {
        id: id.into(),
        name: format!("{name:.MAX_NAME_BYTES$}"),
        kind,
        stop: r.flag("Stop"),
        region: region(r, settings),
        namespace: r.text_or("Namespace", "default").into(),
        node_pool: r.text_or("NodePool", &settings.default_pool).into(),
        priority: r.number("Priority", 1..=settings.max_priority).unwrap_or(settings.default_priority),
        all_at_once: r.flag("AllAtOnce"),
        datacenters: r.texts("Datacenters"),
        constraints: placement::constraints(r, Level::Job),
        affinities: placement::affinities(r, kind),
        spreads: placement::spreads(r, kind),
        periodic: r.block("Periodic", |r| trigger::periodic(r, kind)),
        parameterized_job: r.block("ParameterizedJob", |r| trigger::parameterized(r, kind)),
        meta: environment(r, "Meta"),
        ui: r.take("UI").as_object().cloned(),
        ..Job::default()
    };
    r.require(job.datacenters.iter().all(|name| !name.is_empty()), "a datacenter's name cannot be empty");
    if job.datacenters.is_empty() {
        job.datacenters.push("*".into());
    }
    job.depends_on = trigger::dependencies(r, &job.id);

    let inherited = Inherited {
        update: policy::job_update(r, kind),
        migrate: r.block("Migrate", |r| policy::migrate(r, None)),
        reschedule: r.block("Reschedule", |r| policy::reschedule(r, None, kind)),
    };
    job.update = policy::update_summary(inherited.update.as_ref(), kind);
    job.task_groups = r.blocks("TaskGroups", |r| group::read(r, &job, &inherited));
    r.require(!job.task_groups.is_empty(), "a job needs at least one group");
    r.unique("group", job.task_groups.iter().map(|group| &group.name));
    job
}

/// `global` is what tools write when they mean "wherever I am sending this".
fn region(r: &mut Reader, settings: &AdmissionSettings) -> String {
    let written = r.text_or("Region", "global");
    let Some(ours) = &settings.region else { return written };
    if written != *ours && written != "global" {
        r.unsupported(format_args!("another region: the job asks for {written:?}, and this is {ours:?}"));
    }
    ours.clone()
}

fn check_name(r: &Reader, what: &str, name: &str) {
    r.require(!name.is_empty(), format_args!("{what} is missing"));
    r.require(name.len() <= MAX_NAME_BYTES, format_args!("{what} is longer than {MAX_NAME_BYTES} bytes"));
    r.require(!name.contains(char::is_control), format_args!("{what} cannot hold a control character"));
}

/// Pairs that end up in a process's environment.
fn environment(r: &mut Reader, key: &'static str) -> Labels {
    let pairs = r.labels(key);
    let checked = check_pairs(r.name(key), &pairs).map_err(|problem| r.invalid(problem));
    if checked.is_err() && pairs.len() > MOST_PAIRS { Labels::new() } else { pairs }
}

fn only_for(r: &Reader, what: &str, kind: JobType, allowed: bool) {
    r.require(allowed, format_args!("a {kind} job cannot have {what}"));
}
