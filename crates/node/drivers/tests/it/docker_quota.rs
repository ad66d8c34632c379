//! What images may take of an engine's disk. Each test has an engine with a small disk and a registry.

use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tarpan_driver_api::TaskSpec;
use tarpan_driver_spec::DriverKind::Docker;
use tarpan_host::DiskCapacity;
use tarpan_testkit::engine::DockerEngine;
use tarpan_testkit::{Signal, needs, wait_until, wait_until_async};

use crate::fixture::{Fixture, configure};

macro_rules! engine {
    () => {{
        needs!(Root, Docker, Program("dockerd"), Program("unshare"), Program("docker-registry"), Program("ip"));
        DockerEngine::with_disk_and_registry()
    }};
}

fn fixture(engine: &DockerEngine) -> Fixture {
    Fixture::with(Docker, |settings| settings.plugins.docker.endpoint = Some(engine.endpoint()))
}

fn megabytes(name: &str, count: u32) -> String {
    format!("head -c {count}m /dev/zero >/{name}")
}

fn task(fixture: &Fixture, environment: &str, name: &str, keys: Value) -> TaskSpec {
    let mut task = fixture.script(name, "exec sleep 600");
    configure(&mut task, json!({"network_mode": "none"}));
    configure(&mut task, keys);
    task.environment = environment.to_owned();
    task
}

async fn failure(fixture: &Fixture, task: &TaskSpec) -> String {
    let error = fixture.try_start(task).await.unwrap_err();
    assert!(error.is_recoverable(), "{error}");
    error.to_string()
}

#[tokio::test]
async fn an_environments_images_leave_space_for_anothers() {
    let engine = engine!();
    let sizes = [("first", 35), ("second", 35), ("third", 15), ("theirs", 10)];
    let images = sizes.map(|(name, size)| engine.publish(&format!("{name}:1"), &megabytes(name, size)));
    engine.resize("size=100m");
    let mut fixture = fixture(&engine);
    let [first, second, third] = [0, 1, 2].map(|at| task(&fixture, "hog", sizes[at].0, json!({"image": images[at]})));
    fixture.start(&first).await;
    fixture.start(&second).await;

    fixture.restart_agent();
    let why = failure(&fixture, &third).await;
    assert!(why.contains("no room: this environment's images take 8"), "{why}");
    assert!(!engine.has(&images[2]) && !fixture.driver().is_short_of_space());
    fixture.start(&task(&fixture, "other", "theirs", json!({"image": images[3]}))).await;

    // An unused image is removed before its delay is over.
    fixture.driver().destroy(&first.id).await.unwrap();
    fixture.start(&third).await;
    assert!(!engine.has(&images[0]) && engine.has(&images[1]) && engine.has(&images[3]));
}

#[tokio::test]
async fn empty_files_in_images_count_too() {
    let engine = engine!();
    let image = engine.publish("files:1", "mkdir /files && cd /files && seq 8200 | xargs touch");
    engine.resize("nr_inodes=10000");
    let fixture = fixture(&engine);
    let why = failure(&fixture, &task(&fixture, "hog", "files", json!({"image": image}))).await;
    assert!(why.contains("no room") && why.contains("inodes"), "{why}");
    wait_until("they are free again", || DiskCapacity::of_disk(&engine.dir())[1].free > 8200);
}

#[tokio::test]
async fn a_pull_that_is_filling_the_disk_is_cut_short() {
    let mut engine = engine!();
    let image = engine.publish("large:1", &megabytes("large", 1));
    engine.resize("size=100m");
    let fixture = fixture(&engine);
    let large = task(&fixture, "hog", "large", json!({"image": image}));
    // A registry that stalls would keep the disk as it is. The file stands for what has arrived.
    engine.registry().signal(Signal::STOP);
    let arrive = async {
        for size in [0, 85 << 20].into_iter().cycle() {
            tokio::fs::write(engine.dir().join("download"), vec![0; size]).await.unwrap();
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    };
    let why = tokio::select! { why = failure(&fixture, &large) => why, () = arrive => unreachable!() };
    assert!(why.contains("no room: this environment's downloads take"), "{why}");
    engine.registry().signal(Signal::CONT);
}

#[tokio::test]
async fn a_newer_latest_that_does_not_fit_leaves_the_older_in_use() {
    let engine = engine!();
    let fixture = fixture(&engine);
    let image = engine.publish("app", &megabytes("old", 40));
    let old = task(&fixture, "hog", "old", json!({"image": image}));
    fixture.start(&old).await;
    let id = engine.docker(&["image", "inspect", "--format={{.Id}}", &image]).success();
    engine.publish("app", &megabytes("new", 40));
    engine.docker(&["tag", id.trim(), &image]).success();
    engine.resize("size=100m");
    let again = task(&fixture, "hog", "again", json!({"image": image}));
    let events = Mutex::new(Vec::new());
    fixture.driver().start(&again, &|event| events.lock().push(event)).await.unwrap();
    let said = events.into_inner().pop().unwrap();
    assert!(said.starts_with("Using the local copy") && said.contains("no room"), "{said}");
    assert_eq!(engine.docker(&["inspect", "--format={{.Image}}", again.id.as_str()]).success(), id);
}

#[tokio::test]
async fn loaded_images_count_and_are_removed_when_space_is_short() {
    let engine = engine!();
    let fixture = fixture(&engine);
    let load = |name: &str, size| {
        let (image, alias) = (format!("{name}:1"), format!("{name}:2"));
        let task = task(&fixture, "hog", name, json!({"image": image, "load": "image.tar"}));
        engine.build(&image, &megabytes(name, size));
        engine.docker(&["tag", &image, &alias]).success();
        engine.docker(&["save", "-o", task.dirs.local().join("image.tar").to_str().unwrap(), &image, &alias]).success();
        engine.docker(&["image", "rm", &image, &alias]).success();
        task
    };
    let loaded = || {
        let tags = engine.docker(&["images", "--format={{.Tag}}", "tarpan.invalid/*"]).success();
        tags.lines().map(str::to_owned).collect::<std::collections::BTreeSet<_>>().into_iter().collect::<Vec<_>>()
    };
    let (first, second) = (load("first", 42), load("second", 10));
    fixture.start(&first).await;
    // A load needs twice its size for a while.
    let [bytes, _] = DiskCapacity::of_disk(&engine.dir());
    engine.resize(&format!("size={}", bytes.total - bytes.free + (23 << 20)));
    let why = failure(&fixture, &second).await;
    assert!(why.contains("no room: this environment's images take 5"), "{why}");
    fixture.driver().destroy(&first.id).await.unwrap();
    assert_eq!(loaded(), ["first_1", "first_2"]);
    fixture.start(&second).await;
    assert_eq!(loaded(), ["second_1", "second_2"]);
}

#[tokio::test]
async fn an_image_of_two_names_goes_and_those_of_the_operator_stay() {
    let engine = engine!();
    let mut fixture = fixture(&engine);
    fixture.settings.plugins.docker.gc_image_delay = Duration::ZERO;
    fixture.restart_agent();
    let names = ["pulled", "operators"].map(|name| {
        let (one, other) = (engine.publish(&format!("{name}:1"), &megabytes(name, 1)), format!("{name}:2"));
        let other = one.replace(&format!("{name}:1"), &other);
        for args in [&["pull", &one][..], &["tag", &one, &other], &["push", &other], &["image", "rm", &one, &other]] {
            engine.docker(args).success();
        }
        [one, other]
    });
    engine.docker(&["pull", &names[1][0]]).success();
    let kept = engine.publish("kept:1", &megabytes("kept", 1));
    let images = [&names[1][1], &kept, &names[0][0], &names[0][1]];
    let tasks = [0, 1, 2, 3].map(|at| task(&fixture, "any", &format!("t{at}"), json!({"image": images[at]})));
    for task in &tasks {
        fixture.start(task).await;
    }
    engine.docker(&["tag", &kept, "operators-own:1"]).success();
    engine.docker(&["image", "rm", &kept]).success();
    for task in &tasks {
        fixture.driver().destroy(&task.id).await.unwrap();
    }
    wait_until_async("both names to go", async || !names[0].iter().any(|name| engine.has(name))).await;
    assert!(engine.has(&names[1][0]) && engine.has("operators-own:1"));
}

#[tokio::test]
async fn only_the_names_that_were_pulled_are_removed() {
    let engine = engine!();
    let mut fixture = fixture(&engine);
    let publish = |name: &str| engine.publish(&format!("{name}:1"), &format!("touch /{name}"));
    let [by_digest, pinned, shared, renamed, later] =
        ["by-digest", "pinned", "shared", "renamed", "later"].map(publish);
    let pull = |image: &str| {
        engine.docker(&["pull", image]).success();
        engine.docker(&["image", "inspect", "--format={{index .RepoDigests 0}}", image]).success().trim().to_owned()
    };
    // The operator has one image by a tag, one by a digest alone, and one under a name of their own.
    let (digest, pin) = (pull(&by_digest), pull(&pinned));
    engine.docker(&["image", "rm", &pinned]).success();
    pull(&pin);
    let shared_digest = pull(&shared);
    engine.docker(&["tag", &shared, "own:1"]).success();
    engine.docker(&["image", "rm", &shared]).success();
    let later_digest = pull(&later);
    engine.docker(&["image", "rm", &later]).success();

    let images = [&digest, &pinned, &shared, &renamed, &later_digest];
    let tasks = [0, 1, 2, 3, 4].map(|at| task(&fixture, "any", &format!("t{at}"), json!({"image": images[at]})));
    for task in &tasks {
        fixture.start(task).await;
    }
    engine.docker(&["tag", &renamed, "own:2"]).success();
    pull(&later);
    fixture.settings.plugins.docker.gc_image_delay = Duration::ZERO;
    fixture.restart_agent();
    for task in &tasks {
        fixture.driver().destroy(&task.id).await.unwrap();
    }
    let records = || std::fs::read_dir(fixture.scratch.join("state/docker/images")).unwrap().count();
    wait_until_async("the node to be done with them", async || records() == 0).await;
    for kept in [&by_digest, &digest, &pin, "own:1", "own:2", &later, &later_digest] {
        assert!(engine.has(kept), "{kept}");
    }
    for gone in [&shared, &shared_digest, &renamed] {
        assert!(!engine.has(gone), "{gone}");
    }
}
