//! The keys of a `docker` task, and the images that environments have on one engine.

use tarpan_testkit::docker::{StubImage, containers_under, docker};
use tarpan_testkit::{ChildGuard, Scratch, free_port, http, needs, program};

use super::*;

fn container(script: &str, config: Value) -> Value {
    task("main", "docker", script, json!({}), config)
}

#[test]
fn a_container_joins_nothing_of_another_allocation() {
    needs!(Root, Docker);
    let agent = Agent::setup().docker().start();
    let script = format!("cp /secrets/key /dev/shm/; httpd -p 127.0.0.1:80 -h /secrets; {STAY}");
    let victim = task("main", "docker", &script, with_secret(), json!({"ipc_mode": "shareable"}));
    let victim = serve(&agent, "prod", "victim", json!({"Tasks": [victim]}));
    let by_name = format!("container:main-{}-0", victim.id);
    let by_id = format!("container:{}", containers_under(agent.scratch.path()).remove(0));
    for (key, script) in [
        ("pid_mode", "cat /proc/1/root/secrets/key"),
        ("ipc_mode", "cat /dev/shm/key"),
        ("network_mode", "wget -q -O- http://127.0.0.1/key"),
    ] {
        attempt(&agent, "other", key, container(script, json!({key: by_name}))).assert_refused("allow_privileged");
        let interpolated = task("main", "docker", script, json!({"Env": {"OTHER": by_id}}), json!({key: "${OTHER}"}));
        attempt(&agent, "other", &format!("{key}-id"), interpolated).assert_refused("allow_privileged");
    }
}

#[test]
fn a_container_may_join_and_mount_what_its_allocation_has() {
    needs!(Root, Docker);
    let agent = Agent::setup().docker().start();
    let mut first = with_secret();
    first["Lifecycle"] = json!({"Hook": "prestart", "Sidecar": true});
    let first = task("first", "docker", STAY, first, json!({}));
    let config = json!({
        "pid_mode": "container:first-${NOMAD_ALLOC_ID}-0", "volumes": ["alloc/made/here:/made"],
        "mount": [{"type": "bind", "source": "../first/secrets/key", "target": "/key"}],
    });
    let main = container("cat /proc/1/root/secrets/key /key; echo kept >/made/file", config);
    let alloc = submit(&agent, "prod", "pair", "batch", json!({"Tasks": [first, main]}));
    let outcome = finish(&agent, &alloc);
    assert_eq!(outcome.output, MARKER.repeat(2), "{outcome:?}");
    assert!(agent.alloc_dir(&alloc).join("alloc/made/here/file").exists());
    assert!(tarpan_testkit::mounts_under(&agent.data_dir().join("client")).is_empty());
}

#[test]
fn a_container_with_a_sibling_gets_its_own_directories_through_pins() {
    needs!(Root, Docker);
    let agent = Agent::setup().docker().start();
    let script = format!("cp /secrets/key /local/; cp /secrets/key /alloc/; {STAY}");
    let tasks =
        [task("main", "docker", &script, with_secret(), json!({})), task("other", "exec", STAY, json!({}), json!({}))];
    let alloc = serve(&agent, "prod", "pair", json!({"Tasks": tasks}));
    let (top, name) = (agent.alloc_dir(&alloc), format!("main-{}-0", alloc.id));
    let sources = docker(&["inspect", "--format={{range .Mounts}}{{println .Source}}{{end}}", &name]).success();
    let is_out_of_reach = |source: &&str| !std::path::Path::new(source).starts_with(&top);
    assert_eq!(sources.split_whitespace().filter(is_out_of_reach).count(), 3, "{sources}");
    for copy in ["main/local/key", "alloc/key"] {
        assert_eq!(std::fs::read_to_string(top.join(copy)).unwrap(), MARKER);
    }
}

#[test]
fn a_container_makes_devices_only_where_the_node_allows_it() {
    needs!(Root, Docker);
    let (script, asks) = ("mknod /alloc/null c 1 3 && echo made", json!({"cap_add": ["mknod"]}));
    let agent = Agent::setup().docker().start();
    let usual = attempt(&agent, "prod", "usual", container(script, json!({})));
    assert!(usual.output.contains("Operation not permitted"), "{usual:?}");
    attempt(&agent, "prod", "asks", container(script, asks.clone()))
        .assert_refused("does not allow the capabilities mknod; add them to the plugin's allow_caps");
    let agent = Agent::setup().docker().config("plugin \"docker\" { config { allow_caps = [\"mknod\"] } }").start();
    assert_eq!(attempt(&agent, "prod", "allowed", container(script, asks)).output, "made\n");
}

/// Removes the images that hold the marker, under whatever names the engine has them.
struct Images(Vec<String>);

impl Drop for Images {
    fn drop(&mut self) {
        self.0.iter().for_each(|id| drop(docker(&["image", "rm", "--force", id])));
    }
}

fn id_of(image: &str) -> String {
    docker(&["image", "inspect", "--format={{.Id}}", image]).success().trim().to_owned()
}

#[test]
fn a_loaded_archive_changes_no_image_of_another_environment() {
    needs!(Root, Docker);
    let mut loaded = Images(Vec::new());
    let agent = Agent::setup().docker().start();
    let unique = agent.scratch.path().file_name().unwrap().to_string_lossy().to_lowercase();
    let (theirs, own) =
        (format!("127.0.0.1:{}/{unique}:1", free_port()), format!("127.0.0.1:{}/{unique}:2", free_port()));
    let scratch = Scratch::new();
    {
        let _forged = StubImage::new(&theirs, &[], &[&format!("ENV WHOSE={MARKER}")]);
        loaded.0.push(id_of(&theirs));
        docker(&["tag", &theirs, &own]).success();
        docker(&["save", "--output", scratch.join("image.tar").to_str().unwrap(), &theirs, &own]).success();
        docker(&["image", "rm", &own]).success();
    }
    run(Command::new("gzip").arg("-1").arg(scratch.join("image.tar"))).success();
    let _genuine = StubImage::new(&theirs, &[], &["ENV WHOSE=genuine"]);
    loaded.0.push(id_of(&theirs));
    let copy = format!("cp {}/image.tar.gz $NOMAD_ALLOC_DIR/", scratch.path().display());
    let fetch = task("fetch", "raw_exec", &copy, json!({"Lifecycle": {"Hook": "prestart"}}), json!({}));
    let load = container("echo $WHOSE", json!({"image": own, "load": "../../alloc/image.tar.gz"}));
    let outcome = finish(&agent, &submit(&agent, "other", "load", "batch", json!({"Tasks": [fetch, load]})));
    assert_eq!(outcome.output.trim(), MARKER, "{outcome:?}");

    let run_image = |environment, name, image: &str| {
        attempt(&agent, environment, name, container("echo $WHOSE", json!({"image": image})))
    };
    assert_eq!(run_image("prod", "usual", &theirs).output, "genuine\n");
    run_image("prod", "theirs", &own).assert_refused("pull the image");
    assert_eq!(run_image("other", "again", &own).output.trim(), MARKER);
}

#[test]
fn an_image_pulled_with_one_environments_password_is_not_anothers() {
    needs!(Root, Docker, Program("docker-registry"));
    let mut pulled = Images(Vec::new());
    let agent = Agent::setup().docker().start();
    let (scratch, address) = (Scratch::new(), format!("127.0.0.1:{}", free_port()));
    // Of the password `word`.
    let hash = "$2a$04$abcdefghijklmnopqrstuuB/GrfUOm5dtrEiT8lcouu5XB5ftbWLi";
    let config = json!({
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": scratch.join("registry")}},
        "http": {"addr": address},
        "auth": {"htpasswd": {"realm": "test", "path": scratch.write("htpasswd", format!("me:{hash}\n"))}},
    });
    let config = scratch.write("registry.yml", config.to_string());
    let _registry = ChildGuard::spawn(Command::new(program("docker-registry")).arg("serve").arg(config));
    wait_for("the registry", || http::get(&address, "/v2/").ok());
    // That is `me:word`.
    let login = json!({"auths": {&address: {"auth": "bWU6d29yZA=="}}});
    scratch.write("config.json", login.to_string());
    let images = ["1", "latest"].map(|tag| format!("{address}/private:{tag}"));
    for image in &images {
        let _built = StubImage::new(image, &[], &[&format!("ENV WHOSE={MARKER}")]);
        docker(&["--config", scratch.path().to_str().unwrap(), "push", image]).success();
        pulled.0.push(id_of(image));
    }
    for (number, image) in images.iter().enumerate() {
        let run_image = |environment, name: &str, auth: Value| {
            let task = container("echo $WHOSE", json!({"image": image, "auth": auth}));
            attempt(&agent, environment, &format!("{name}{number}"), task)
        };
        let password = json!([{"username": "me", "password": "word"}]);
        assert_eq!(run_image("prod", "pull", password.clone()).output.trim(), MARKER);
        run_image("other", "cached", json!([])).assert_refused("no basic auth");
        run_image("other", "guess", json!([{"username": "me", "password": "guess"}])).assert_refused("unauthorized");
        run_image("other", "after", json!([])).assert_refused("no basic auth");
        assert_eq!(run_image("other", "told", password).output.trim(), MARKER);
        assert_eq!(run_image("prod", "cached", json!([])).output.trim(), MARKER);
    }
}
