//! What follows from a table's declaration: its stored form, who may change its rows, and what a teardown leaves.

use serde_json::json;
use tarpan_model::{
    access::{AclPolicy, Attachment},
    id::{JobKey, Namespace},
    pool::NodePool,
};
use tarpan_state::{AddonChange, Change, Command, Refusal, ScratchState, Table, Topic, command::*, execute};

use crate::{cluster, job, key};

fn with_team() -> (ScratchState, Namespace) {
    let mut cluster = cluster();
    cluster.run(PutEnvironment::named("team")).unwrap();
    (cluster, "team".into())
}

fn target(namespace: &str) -> VariableTarget {
    VariableTarget { namespace: namespace.into(), path: "a".into(), ..VariableTarget::default() }
}

fn put_variable(namespace: &str) -> PutVariable {
    PutVariable { target: target(namespace), items: Default::default() }
}

fn attached_policy(name: &str, namespace: &str) -> PutAclPolicy {
    let attachment = Some(Attachment { namespace: namespace.into(), ..Attachment::default() });
    PutAclPolicy(AclPolicy { name: name.into(), attachment, ..AclPolicy::default() })
}

#[test]
fn a_change_with_several_parts_is_stored_as_a_list() {
    for (change, stored) in [
        (Change::DeleteVariable(("team".into(), "a".into())), json!({"delete_variable": ["team", "a"]})),
        (
            Change::DeleteJobVersion((JobKey::new("team", "web"), 7)),
            json!({"delete_job_version": [{"namespace": "team", "id": "web"}, 7]}),
        ),
        (Change::Addon(("team".into(), AddonChange::Bundle(None))), json!({"addon": ["team", {"bundle": null}]})),
    ] {
        assert_eq!(serde_json::to_value(&change).unwrap(), stored);
        assert_eq!(serde_json::from_value::<Change>(stored).unwrap(), change);
    }
}

#[test]
fn a_worker_changes_only_the_rows_of_its_environment() {
    fn is_allowed(cluster: &ScratchState, command: impl Command) -> bool {
        match cluster.clone().run(Scoped { environment: "team".into(), command }) {
            Ok(_) => true,
            Err(Refusal::Invalid(why)) if why.contains("outside it") => false,
            Err(other) => panic!("{other}"),
        }
    }
    let (mut cluster, _) = with_team();
    for namespace in ["team", "default"] {
        cluster.run(put_variable(namespace)).unwrap();
        cluster.run(attached_policy(namespace, namespace)).unwrap();
    }
    for (name, is_own) in [("team", true), ("default", false)] {
        assert_eq!(is_allowed(&cluster, put_variable(name)), is_own);
        assert_eq!(is_allowed(&cluster, DeleteVariable(target(name))), is_own);
        assert_eq!(is_allowed(&cluster, PutEnvironment::named(name)), is_own);
        assert_eq!(is_allowed(&cluster, DeleteAclPolicy(name.into())), is_own);
        assert!(!is_allowed(&cluster, attached_policy("new", name)));
        assert_eq!(is_allowed(&cluster, Scoped { environment: name.into(), command: put_variable(name) }), is_own);
    }
    assert!(!is_allowed(&cluster, PutPool(NodePool { name: "gpu".into(), ..NodePool::default() })));
}

#[test]
fn a_worker_may_delete_a_row_that_the_same_command_wrote() {
    let writes = vec![
        HookWrite::PutVariable(put_variable("default")),
        HookWrite::DeleteVariable(DeleteVariable(target("default"))),
        HookWrite::RegisterJob(Box::new(RegisterJob::new(job("web", 1)))),
        HookWrite::PurgeJob(key("web")),
    ];
    cluster().run(Scoped { environment: "default".into(), command: CommitHook(writes) }).unwrap();
}

#[test]
fn a_deletion_is_in_the_backlog_of_the_environment_whose_row_it_was() {
    let (mut cluster, team) = with_team();
    cluster.run(put_variable("team")).unwrap();
    let executed = execute(&cluster.view, DeleteVariable(target("team")), cluster.now, &mut cluster.rng).unwrap();
    let (_, entry, touched) = executed.change.unwrap();
    assert_eq!(Vec::from_iter(touched.writes(&entry).map(|(_, owner, weight)| (owner, weight))), [(Some(&team), 0)]);
}

#[test]
fn a_removed_environment_leaves_no_index_of_a_topic_behind() {
    let (mut cluster, team) = with_team();
    let kinds = vec![tarpan_model::custom::ResourceKind { kind: "Site".into(), ..Default::default() }];
    cluster.run(PutResourceKinds { namespace: team.clone(), kinds }).unwrap();
    cluster.run(BeginRelease { namespace: team.clone(), module: "m".into() }).unwrap();
    cluster.run(put_variable("team")).unwrap();
    cluster.run(DestroyEnvironment { name: team.clone(), force: false }).unwrap();
    for _ in 0..2 {
        cluster.run(AdvanceTeardown(team.clone())).unwrap();
    }
    cluster.run(RemoveEnvironment(team.clone())).unwrap();
    assert!(cluster.view.environment(&team).is_none());
    // A topic without an index of its own has that of the environments' table.
    for table in [Table::Addons, Table::Resources, Table::Variables] {
        assert_eq!(cluster.view.index_of(&Topic::Within(table, team.clone())), cluster.view.index(), "{table:?}");
    }
}
