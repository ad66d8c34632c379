//! What a web server's answer and the options mean. Where no reason is given, the outcome is Nomad's.

use super::*;
use crate::NetrcFile;

#[tokio::test]
async fn the_gzip_of_a_transfer_is_undone_before_the_checksum() {
    let mut fixture = Fixture::new().await;
    fs::write(fixture.served("plain"), "abc").unwrap();
    fs::write(fixture.served("SUM"), "900150983cd24fb0d6963f7d28e17f72").unwrap();
    fixture.serve_tar("a.tgz", &[("file", FILE, "x")]);
    fixture.fetch("@/encoded/plain?checksum=file:SUM", ArtifactMode::Any, "local").await.unwrap();
    fixture.fetch("@/encoded/a.tgz", ArtifactMode::Any, "local/twice").await.unwrap();
    // Nomad fails on this one, which has only its own gzip.
    fixture.fetch("@/labelled/a.tgz", ArtifactMode::Any, "local/once").await.unwrap();
    assert_eq!(["plain", "twice/file", "once/file"].map(|path| fixture.read(path)), ["abc", "x", "x"]);

    fixture.headers.insert("Accept-Encoding".to_owned(), "gzip".to_owned());
    fixture.fetch("@/encoded/plain", ArtifactMode::Any, "local").await.unwrap();
    assert_eq!(fs::read(fixture.local("plain")).unwrap(), gzip(b"abc"));

    fixture.headers.clear();
    fs::write(fixture.served("zeros"), [0; 5000]).unwrap();
    fixture.config.artifacts.http_max_bytes = 4999;
    assert!(fixture.refusal("@/encoded/zeros").await.contains("limit of 4999 bytes"));
    assert_eq!(fixture.refusal("@/no-content").await, "the server answered 204 No Content");
}

#[tokio::test]
async fn a_subdirectory_is_a_pattern_that_matches_one() {
    let fixture = Fixture::new().await;
    fixture.serve_tar("a.tgz", &[("app-1/bin/run", FILE, "x"), ("other/doc", FILE, "y")]);
    for (subdir, path) in [("app-*", "bin/run"), ("[a-b]pp-1/bin", "run"), ("*/bin", "run"), ("[^a]*", "doc")] {
        fixture.fetch(&format!("@/a.tgz//{subdir}"), ArtifactMode::Any, "local").await.unwrap();
        fs::remove_file(fixture.local(path)).unwrap();
    }
    assert!(fixture.refusal("@/a.tgz//*").await.contains("matches 2 of its subdirectories"));
    // Nomad starts the task with nothing.
    assert!(fixture.refusal("@/a.tgz//other/doc").await.contains("no subdirectory"));

    fixture.fetch("@/a.tgz?archive=False&filename=x/y#top", ArtifactMode::Any, "local").await.unwrap();
    assert_eq!(fs::read(fixture.local("x/y")).unwrap(), fs::read(fixture.served("a.tgz")).unwrap());
}

#[tokio::test]
async fn a_netrc_file_is_lent_only_to_its_environments_and_machines() {
    needs!(Program("git"));
    let mut fixture = Fixture::new().await;
    let script = "echo abc >plain; git init -q work; cd work; cp ../plain .; git add .
        git -c user.name=a -c user.email=a@b.test commit -qm 1; git clone -q --bare . ../r.git; git -C ../r.git update-server-info";
    run(Command::new("sh").args(["-ec", script]).current_dir(fixture.served(""))).success();
    let path = fixture.dir.path().join("netrc");
    let sources = ["@/private/plain", "git::@/private/r.git"];
    let server = fixture.server.base.clone();
    for (environments, machine, insecure) in [
        ("other", format!("machine {server}"), false),
        ("own", "machine other.test login me password secret\ndefault".to_owned(), false),
        ("own", "machine http://127.0.0.1".to_owned(), false),
        ("own", format!("machine {}", server.trim_start_matches("http://")), false),
        ("own", format!("machine {server}"), true),
    ] {
        fs::write(&path, format!("{machine} login me password secret")).unwrap();
        fixture.insecure = insecure;
        fixture.config.artifact_credentials.netrc =
            vec![NetrcFile { environments: vec![environments.to_owned()], path: path.clone() }];
        for source in sources {
            fixture.refusal(source).await;
        }
        let requests = fixture.server.take_requests();
        assert!(requests.len() >= 2 && requests.iter().all(|it| it.header("authorization").is_empty()), "{machine}");
    }
    fixture.insecure = false;
    fixture.headers.insert("Accept".to_owned(), "*/*".to_owned());
    fs::write(&path, format!("\u{feff}machine {server}\r\nlogin me\r\npassword secret\r\n")).unwrap();
    for source in sources {
        fixture.fetch(source, ArtifactMode::Any, "local").await.unwrap();
        fs::remove_file(fixture.local("plain")).unwrap();
    }
    for (name, value) in [("Authorization", "Bearer own"), ("Host", "own.test")] {
        fixture.headers = Labels::from([(name.to_owned(), value.to_owned())]);
        let why = fixture.refusal(sources[0]).await;
        assert!(why.contains("401") && why.contains("password for this host was not sent"), "{name}: {why}");
    }
}

#[tokio::test]
async fn a_lent_password_does_not_follow_a_redirect_to_another_port() {
    needs!(Program("git"));
    let mut fixture = Fixture::new().await;
    let moved =
        format!("302 Found\r\nlocation: {}/private/r.git/info/refs?service=git-upload-pack", fixture.server.base);
    let moved: &str = moved.leak();
    let lent = MockServer::start(move |_| (moved, Vec::new())).await;
    let path = fixture.dir.path().join("netrc");
    fs::write(&path, format!("machine {} login me password secret", lent.base)).unwrap();
    fixture.config.artifact_credentials.netrc = vec![NetrcFile { environments: vec!["own".to_owned()], path }];
    for getter in ["http", "git"] {
        fixture.refusal(&format!("{getter}::{}/r.git", lent.base)).await;
        let requests = fixture.server.take_requests();
        assert!(!requests.is_empty() && requests.iter().all(|it| it.header("authorization").is_empty()), "{getter}");
    }
}
