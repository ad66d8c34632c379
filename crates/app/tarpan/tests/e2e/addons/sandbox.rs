//! What a hook can see, and how long it may take.

use serde_json::json;
use tarpan_testkit::{needs, wait_until};

use super::*;

#[test]
fn under_root_a_hook_is_nobody_and_sees_only_its_own_bundle() {
    needs!(Root);
    let agent = setup().start();
    let (other, folder) = (Folder::new("secretEnabled: true"), Folder::new("webEnabled: true"));
    other.hook("modules/secret/hooks/h", "onStartup: 1", "");
    agent.put("/v1/namespace/other", &json!({}));
    agent.tarpan(&["addon", "apply", "-namespace", "other", other.path()]).success();
    let look = format!(
        "id -un; [ $(id -u) -gt 60000 -a $(id -u) != 65534 ] && echo own id; echo $$; ls $MODULES_DIR; ls {:?} 2>/dev/null || echo no data; touch h 2>/dev/null || echo read-only
        grep CapEff /proc/self/status; echo done >/dev/stdout",
        agent.data_dir()
    );
    folder.hook("modules/web/hooks/h", "onStartup: 1", &look).apply(&agent).success();
    assert_eq!(
        logs(&agent).join(", "),
        "nobody, own id, 2, values.yaml, web, no data, read-only, CapEff:\t0000000000000000, done"
    );

    let own_file = agent.scratch.write("private", "{}");
    folder.hook("modules/web/hooks/h", "onStartup: 1", &format!("ln -sf {own_file:?} $METRICS_PATH"));
    assert_has(&folder.apply(&agent).exits(1), &["cannot read METRICS_PATH"]);
}

#[test]
fn a_hook_has_a_deadline_a_clean_environment_and_bounded_output_whoever_runs_the_agent() {
    for setup in [setup(), setup().unprivileged()] {
        let agent = setup.config("server { addons { hook_timeout = \"3s\" } }").start();
        let folder = Folder::new("webEnabled: true");
        let long = format!("600.{}1", std::process::id());
        let body =
            &format!("yes | head -c 200000; env | grep -c CARGO || true; sleep {long} & echo waiting; sleep {long}");
        folder.hook("modules/web/hooks/h", "onStartup: 1", body);
        assert_has(&folder.apply(&agent).exits(1), &["hook hooks/h (onStartup)", "deadline of 3s"]);
        agent.tarpan(&["addon", "disable", "web"]).success();
        let lines = logs(&agent);
        assert!(lines.len() <= 1000 && lines.windows(2).any(|pair| pair == ["0", "waiting"]), "{:?}", lines.last());
        wait_until("its children are gone", || !is_running(&long));
    }
}

#[test]
fn folders_that_a_hook_made_read_only_are_removed_too() {
    let (agent, folder) = (setup().unprivileged().start(), Folder::new("webEnabled: true"));
    folder.hook("modules/web/hooks/h", "onStartup: 1", "mkdir -p $HOME/cache/module; chmod -R a-w $HOME/cache");
    folder.apply(&agent).success();
    let left = std::fs::read_dir(agent.data_dir().join("addons/default")).unwrap();
    assert_eq!(left.map(|entry| entry.unwrap().file_name()).collect::<Vec<_>>(), ["bundle"]);
}
