//! A server whose power is cut, at every point of a run with a first start, restarts, a restore, a save and a trim.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::json;
use tarpan_store::Store;
use tarpan_testkit::power::{PowerCut, Recording};
use tarpan_testkit::{ChildGuard, Scratch, Signal, needs, process, wait_until};

use super::try_get;
use crate::harness::Agent;

/// The variables, each with the index of its last write.
type State = BTreeMap<String, u64>;

/// A server under the recording, and its state after each write, by that write's index.
struct Run {
    agent: Agent,
    recording: Recording,
    states: BTreeMap<u64, State>,
}

impl Run {
    fn serve(&mut self, work: impl FnOnce(&mut Self)) {
        let mut tracer = ChildGuard::spawn(&mut self.recording.wrap(&self.agent.start_command()));
        wait_until("the server answers", || try_get(&self.agent.address, "/v1/vars").is_some());
        work(self);
        let is_server = |pid: &u32| *pid != tracer.pid();
        process::under(self.agent.scratch.path())
            .into_iter()
            .filter(is_server)
            .for_each(|pid| process::signal(pid, Signal::KILL));
        tracer.wait();
    }

    fn latest(&self) -> State {
        self.states.values().next_back().cloned().unwrap_or_default()
    }

    fn put(&mut self, path: &str, bytes: usize) {
        let written = self
            .agent
            .put(&format!("/v1/var/{path}"), &json!({"Items": {"value": "x".repeat(bytes + self.states.len())}}));
        let (index, mut state) = (written["ModifyIndex"].as_u64().unwrap(), self.latest());
        state.insert(path.into(), index);
        self.states.insert(index, state);
    }

    fn files(&self, prefix: &str) -> Vec<String> {
        let names = std::fs::read_dir(self.agent.data_dir().join("server")).unwrap().flatten();
        names.map(|entry| entry.file_name().into_string().unwrap()).filter(|name| name.starts_with(prefix)).collect()
    }
}

/// The highest index that the server has put in an answer.
fn acknowledged(cut: &PowerCut) -> u64 {
    let index = |message: &Vec<u8>| {
        let head = String::from_utf8_lossy(&message[..message.len().min(500)]).to_lowercase();
        head.lines().find_map(|line| line.strip_prefix("x-nomad-index: ")?.parse().ok())
    };
    cut.sent.iter().rev().find_map(index).unwrap_or(0)
}

#[track_caller]
fn check(folder: &Path, states: &BTreeMap<u64, State>, acknowledged: u64, when: &str) {
    let opened = Store::open(&folder.join("data/server"));
    let view = opened.unwrap_or_else(|error| panic!("{when}: {error}")).0.snapshot();
    assert!(
        view.index() >= acknowledged,
        "{when}: index {acknowledged} was acknowledged, and {} is left",
        view.index()
    );
    let found: State = view.all_variables().map(|it| (it.path.to_string(), it.modify_index)).collect();
    let expected = states.range(..=view.index()).next_back().map(|(_, state)| state.clone()).unwrap_or_default();
    assert_eq!(found, expected, "{when}");
}

#[test]
fn no_acknowledged_write_is_lost_to_a_power_cut() {
    needs!(Program("strace"));
    let agent = Agent::setup().server_only().prepare();
    let mut run = Run { recording: Recording::of(agent.scratch.path()), agent, states: BTreeMap::new() };
    run.serve(|run| {
        (0..5).for_each(|n| run.put(&format!("early/{n}"), 10));
        run.agent.tarpan(&["operator", "snapshot", "save", "saved"]).success();
        let saved = run.latest();
        (0..5).for_each(|n| run.put(&format!("undone/{n}"), 10));
        let last = *run.states.keys().next_back().unwrap();
        run.agent.tarpan(&["operator", "snapshot", "restore", "saved"]).success();
        let restored: u64 = run.files("state-")[0]["state-".len()..].parse().unwrap();
        assert!(restored > last);
        run.states.insert(restored, saved);
        (0..5).for_each(|n| run.put(&format!("restored/{n}"), 10));
    });
    run.serve(|run| {
        let restored = run.files("state-");
        while run.files("log-").len() == 1 && run.files("state-") == restored {
            run.put(&format!("large/{}", run.states.len() % 4), 60_000);
        }
        wait_until("the log is trimmed", || {
            run.put("during", 10);
            run.files("log-").len() == 1 && run.files("state-").len() == 1
        });
    });
    run.serve(|run| (0..3).for_each(|n| run.put(&format!("late/{n}"), 10)));

    let (mut cuts, mut most) = (0, 0);
    run.recording.replay(|cut| {
        let synced = cut.before_sync_of.map(|path| path.to_string_lossy()).unwrap_or_default();
        let is_append = synced.contains("/log-");
        // The many large appends are all alike, and slow to read.
        let is_long = cut.before_sync_of.and_then(|path| cut.read(path)).is_some_and(|log| log.len() > 200_000);
        if is_append && is_long && cut.number % 25 != 0 {
            return;
        }
        most = acknowledged(cut);
        for seed in 0..if is_append { 2 } else { 6 } {
            let after = Scratch::new();
            match seed {
                0 => cut.write_synced(after.path()),
                _ => cut.write_synced_and_some(after.path(), cut.number as u64 * 100 + seed),
            }
            check(
                after.path(),
                &run.states,
                most,
                &format!("cut {} (before syncing {synced:?}), seed {seed}", cut.number),
            );
            cuts += 1;
        }
    });
    let last = run.states.keys().next_back().copied();
    assert!(cuts > 100 && last == Some(most), "{cuts} cuts, and {most} of {last:?} was seen to be acknowledged");
    println!("{cuts} disks after a cut, none without an acknowledged write");
}
