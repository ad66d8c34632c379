//! A module owns its jobs, and add-on rows live and die with their environment.

use tarpan_model::{addon::Release, custom::ResourceKind, id::Namespace};
use tarpan_state::{Refusal, ScratchState, Snapshot, command::*};

use crate::{cluster, job, key};

fn install(cluster: &mut ScratchState, module: &str, jobs: &[(&str, u32)]) -> Result<String, Refusal> {
    let rendered = |&(id, count): &(&str, u32)| {
        let mut job = job(id, count);
        job.meta.insert(Release::META.into(), module.into());
        (job, count.to_string())
    };
    let command =
        Install { namespace: "default".into(), module: module.into(), jobs: jobs.iter().map(rendered).collect() };
    Ok(cluster.run(command)?.join(" "))
}

#[test]
fn an_install_writes_only_what_changed_drifted_or_was_dropped() {
    let mut cluster = cluster();
    assert_eq!(install(&mut cluster, "m", &[("a", 1), ("b", 1), ("c", 1)]).unwrap(), "a b c");
    let index = cluster.view.index();
    assert_eq!(install(&mut cluster, "m", &[("a", 1), ("b", 1), ("c", 1)]).unwrap(), "");
    assert_eq!(cluster.view.index(), index);

    cluster.run(StopJob { key: key("b"), ..StopJob::default() }).unwrap();
    assert_eq!(install(&mut cluster, "m", &[("a", 2), ("b", 1)]).unwrap(), "a b c");
    assert_eq!(["a", "b", "c"].map(|id| cluster.view.job(&key(id)).unwrap().stop), [false, false, true]);
}

#[test]
fn a_module_adopts_no_job_of_another_owner() {
    let mut cluster = cluster();
    cluster.run(RegisterJob::new(job("mine", 1))).unwrap();
    install(&mut cluster, "first", &[("a", 1)]).unwrap();
    assert!(install(&mut cluster, "m", &[("b", 1), ("a", 1)]).unwrap_err().to_string().contains("module first"));
    assert!(install(&mut cluster, "m", &[("mine", 1)]).unwrap_err().to_string().contains("no module"));
    assert!(cluster.view.job(&key("b")).is_none());

    cluster.run(Uninstall { namespace: "default".into(), module: "first".into(), forget: true }).unwrap();
    assert_eq!(install(&mut cluster, "m", &[("a", 1)]).unwrap(), "a");
}

#[test]
fn the_rows_are_saved_and_go_with_their_environment() {
    let (mut cluster, namespace) = (cluster(), Namespace::from("team"));
    cluster.run(PutEnvironment::named("team")).unwrap();
    let empty = cluster.view.rows().count();
    cluster.run(PutBundle { namespace: namespace.clone(), files: Default::default(), config_index: 0 }).unwrap();
    let files_index = cluster.view.index();
    let config =
        PutAddonConfig { namespace: namespace.clone(), sealed: Default::default(), config_index: 0, files_index };
    cluster.run(config.clone()).unwrap();
    assert!(matches!(cluster.run(config), Err(Refusal::Stale(_))));
    cluster.run(BeginRelease { namespace: namespace.clone(), module: "m".into() }).unwrap();
    let kinds = vec![ResourceKind { kind: "Site".into(), ..ResourceKind::default() }];
    cluster.run(PutResourceKinds { namespace: namespace.clone(), kinds }).unwrap();
    let target = ResourceTarget { namespace: namespace.clone(), kind: "Site".into(), name: "a".into(), cas: None };
    cluster.run(PutResource { target, object: Default::default() }).unwrap();

    let mut loaded = Snapshot::default();
    loaded.load(cluster.view.index(), cluster.view.rows().collect()).unwrap();
    assert_eq!(loaded.rows().count(), empty + 5);

    cluster.run(DeleteEnvironment(namespace.clone())).unwrap();
    cluster.run(AdvanceTeardown(namespace.clone())).unwrap();
    assert!(cluster.view.bundle(&namespace).is_some(), "the modules hold the environment");
    cluster.run(ForgetBundle { namespace: namespace.clone(), files_index }).unwrap();
    cluster.run(DeleteEnvironment(namespace)).unwrap();
    assert_eq!(cluster.view.rows().count(), empty - 1);
}
