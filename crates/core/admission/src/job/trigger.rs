//! `periodic`, `parameterized` and `depends_on`.

use tarpan_model::cron::{Schedule, time_zone};
use tarpan_model::id::JobId;
use tarpan_model::job::{Dependency, JobType, Parameterized, Periodic};
use tarpan_model::time::Timestamp;
use tarpan_model::validate::MOST_SCHEDULES;

use crate::reader::Reader;

fn needs_batch(r: &Reader, kind: JobType) {
    r.require(kind.is_batch(), format_args!("the job's type must be \"batch\" or \"sysbatch\", not \"{kind}\""));
}

pub fn periodic(r: &mut Reader, kind: JobType) -> Periodic {
    needs_batch(r, kind);
    let periodic = Periodic {
        enabled: r.flag_or("Enabled", true),
        spec: r.text("Spec"),
        specs: r.texts("Specs"),
        spec_type: r.word("SpecType").unwrap_or_default(),
        prohibit_overlap: r.flag("ProhibitOverlap"),
        time_zone: r.text_or("TimeZone", "UTC"),
    };
    let (one, several) = (!periodic.spec.is_empty(), !periodic.specs.is_empty());
    r.require(!(one && several), "set cron or crons, not both");
    r.require(one || several || !periodic.enabled, "crons is missing");
    r.require(periodic.specs.len() <= MOST_SCHEDULES, format_args!("crons has more than {MOST_SCHEDULES} expressions"));
    let zone = time_zone(&periodic.time_zone).map_err(|why| r.invalid(why));
    for spec in periodic.specs.iter().chain(one.then_some(&periodic.spec)).take(MOST_SCHEDULES) {
        match (Schedule::parse_strictly(spec), &zone) {
            (Err(why), _) => r.invalid(why),
            // A date that never comes is a common way to have a job that is only ever forced.
            (Ok(schedule), Ok(zone)) if schedule.next(Timestamp(0), zone).is_none() => {
                r.warn(format_args!("{spec:?} names a date that never comes"));
            }
            (Ok(_), _) => {}
        }
    }
    periodic
}

pub fn parameterized(r: &mut Reader, kind: JobType) -> Parameterized {
    needs_batch(r, kind);
    let block = Parameterized {
        payload: r.word("Payload").unwrap_or_default(),
        meta_required: r.texts("MetaRequired"),
        meta_optional: r.texts("MetaOptional"),
    };
    let required: std::collections::BTreeSet<_> = block.meta_required.iter().collect();
    for key in block.meta_optional.iter().filter(|key| required.contains(key)) {
        r.invalid(format_args!("{key:?} is in both meta_required and meta_optional"));
    }
    block
}

pub fn dependencies(r: &mut Reader, own: &JobId) -> Vec<Dependency> {
    let all = r.blocks("DependsOn", |r| {
        let job = JobId::from(r.required("Job"));
        r.require(job != *own, "a job cannot depend on itself");
        Dependency { job }
    });
    r.unique("depends_on", all.iter().map(|dependency| &dependency.job));
    all
}
