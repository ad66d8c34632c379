//! Where images come from: a registry on loopback that asks for a password, a file, or the engine's own store.

use std::process::Command;

use base64::Engine as _;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tarpan_driver_spec::DriverKind::Docker;
use tarpan_testkit::docker::{StubImage, busybox_image, docker};
use tarpan_testkit::{ChildGuard, free_port, http, needs, program, wait_for, wait_until_async};

use crate::fixture::{Fixture, configure};

/// Wherever it lies in a text, it gives both characters in which base64 and base64url differ.
const PASSWORD: &str = "pass:word???>>>é";

/// The progress messages of a start, or its error.
async fn start(fixture: &Fixture, name: &str, keys: Value) -> Result<Vec<String>, String> {
    let mut task = fixture.script(name, "true");
    configure(&mut task, keys);
    let events = Mutex::new(Vec::new());
    fixture.driver().start(&task, &|event| events.lock().push(event)).await.map_err(|error| error.to_string())?;
    assert!(fixture.wait(&task).await.status.success());
    fixture.driver().destroy(&task.id).await.unwrap();
    Ok(events.into_inner())
}

#[tokio::test]
async fn a_private_image_is_pulled_with_the_tasks_or_the_nodes_credentials() {
    needs!(Docker, Program("docker-registry"));
    let mut fixture = Fixture::new(Docker);
    let address = format!("127.0.0.1:{}", free_port());
    let hash = bcrypt::hash_with_result(PASSWORD, 4).unwrap().format_for_version(bcrypt::Version::TwoA);
    let config = json!({
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": fixture.scratch.join("registry")}},
        "http": {"addr": address},
        "auth": {"htpasswd": {"realm": "test", "path": fixture.scratch.write("htpasswd", format!("me:{hash}\n"))}},
    });
    let config = fixture.scratch.write("registry.yml", config.to_string());
    let _registry = ChildGuard::spawn(Command::new(program("docker-registry")).arg("serve").arg(config));
    wait_for("the registry", || http::get(&address, "/v2/").ok());
    let login = json!({"auths": {&address: {"auth": base64::engine::general_purpose::STANDARD.encode(format!("me:{PASSWORD}"))}}});
    let login = fixture.scratch.write("login/config.json", login.to_string());
    let image = format!("{address}/private:1");
    let _removed_at_the_end = StubImage::new(&image, &[], &[]);
    docker(&["--config", login.parent().unwrap().to_str().unwrap(), "push", &image]).success();
    docker(&["image", "rm", &image]).success();

    let auth = |password| json!({"image": image, "auth": [{"username": "me", "password": password}]});
    assert!(start(&fixture, "none", json!({"image": image})).await.unwrap_err().contains("no basic auth"));
    assert!(start(&fixture, "wrong", auth("wrong")).await.unwrap_err().contains("unauthorized"));
    assert_eq!(start(&fixture, "right", auth(PASSWORD)).await.unwrap(), ["Downloading image"]);
    assert!(start(&fixture, "cached", json!({"image": image})).await.unwrap().is_empty());
    let forced = json!({"image": image, "force_pull": true});
    start(&fixture, "forced", forced.clone()).await.unwrap_err();

    fixture.settings.plugins.docker.auth_helper = Some("not-installed".into());
    fixture.restart_agent();
    assert!(start(&fixture, "helper", forced.clone()).await.unwrap_err().contains("docker-credential-not-installed"));
    let soft = json!({"image": image, "force_pull": true, "auth_soft_fail": true});
    assert!(start(&fixture, "soft", soft).await.unwrap_err().contains("no basic auth"));
    fixture.settings.plugins.docker.auth_config = Some(login);
    fixture.restart_agent();
    assert_eq!(start(&fixture, "file", forced).await.unwrap(), ["Downloading image"]);

    // A later agent removes the image that was pulled, and only that, once its last container is gone.
    let mut user = fixture.script("user", "true");
    configure(&mut user, json!({"image": image}));
    fixture.run(&user).await;
    start(&fixture, "not-pulled", json!({})).await.unwrap();
    fixture.settings.plugins.docker.gc_image_delay = std::time::Duration::ZERO;
    fixture.restart_agent();
    fixture.driver().destroy(&user.id).await.unwrap();
    wait_until_async("the image to go", async || !docker(&["image", "inspect", &image]).status.success()).await;
    let records = || std::fs::read_dir(fixture.scratch.join("state/docker/images")).unwrap().count();
    wait_until_async("its record to go", async || records() == 0).await;
    docker(&["image", "inspect", busybox_image()]).success();
}

#[tokio::test]
async fn latest_falls_back_on_the_local_copy_and_says_so() {
    needs!(Docker);
    let fixture = Fixture::new(Docker);
    let image = format!("127.0.0.1:{}/app", free_port());
    assert!(
        start(&fixture, "missing", json!({"image": image}))
            .await
            .unwrap_err()
            .contains(&format!("pull the image {image}"))
    );
    docker(&["tag", busybox_image(), &image]).success();
    let events = start(&fixture, "local", json!({"image": image})).await;
    docker(&["image", "rm", &image]).success();
    assert!(events.unwrap()[1].starts_with("Using the local copy"));
}

#[tokio::test]
async fn an_image_is_loaded_from_the_tasks_directory() {
    needs!(Docker);
    let fixture = Fixture::new(Docker);
    let image = format!("tarpan-test-load:{}", fixture.alloc_id);
    let archive = fixture.script("t", "").dirs.local().join("image.tar");
    docker(&["tag", busybox_image(), &image]).success();
    docker(&["save", "--output", archive.to_str().unwrap(), &image]).success();
    docker(&["image", "rm", &image]).success();
    std::fs::copy(archive, fixture.scratch.join("outside.tar")).unwrap();
    assert!(
        start(&fixture, "t", json!({"image": image, "load": "../../../outside.tar"}))
            .await
            .unwrap_err()
            .contains("no such file")
    );
    let mut task = fixture.script("t", "true");
    configure(&mut task, json!({"image": image, "load": "image.tar"}));
    fixture.run(&task).await;
    let loaded = docker(&["inspect", "--format={{.Config.Image}}", task.id.as_str()]).success();
    fixture.driver().destroy(&task.id).await.unwrap();
    docker(&["image", "rm", loaded.trim()]).success();
    docker(&["image", "inspect", &image]).failure();
}
