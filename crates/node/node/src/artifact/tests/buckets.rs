//! S3 against SeaweedFS, which checks signatures, and what it cannot show against mocks. All are on loopback.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use tarpan_artifact_spec::AwsKeys;
use tarpan_testkit::{ChildGuard, Scratch, free_port, program, wait_until};

use super::*;
use crate::{BucketAccess, CloudConfig, CloudProvider, GcsLogin, S3Login};

const SECRET: &str = "se+cr/et";
const KEYS: &str = "aws_access_key_id=KEY&aws_access_key_secret=se+cr/et";

struct SeaweedFs {
    base: String,
    ports: [u16; 8],
    server: ChildGuard,
    _dir: Scratch,
}

impl SeaweedFs {
    /// With the empty bucket `releases`.
    fn start() -> Self {
        let (dir, ports) = (Scratch::new(), [(); 8].map(|()| free_port()));
        let keys = json!([{"accessKey": "KEY", "secretKey": SECRET}]);
        dir.write(
            "s3.json",
            json!({"identities": [{"name": "a", "credentials": keys, "actions": ["Admin"]}]}).to_string(),
        );
        let flags = "server -dir . -ip 127.0.0.1 -master.peers none -master.telemetry=false -master.volumeSizeLimitMB 8 \
            -volume.max 100 -volume.minFreeSpace 0 -s3 -s3.config s3.json -s3.port.iceberg 0";
        let mut weed = Command::new(program("weed"));
        weed.args(flags.split(' ')).current_dir(dir.path());
        for (part, [http, grpc]) in ["s3", "master", "volume", "filer"].iter().zip(ports.as_chunks().0) {
            weed.args([format!("-{part}.port={http}"), format!("-{part}.port.grpc={grpc}")]);
        }
        let base = format!("http://127.0.0.1:{}", ports[0]);
        let started = Self { base, ports, server: ChildGuard::spawn(&mut weed), _dir: dir };
        wait_until("SeaweedFS makes a bucket", || started.try_put("", "").status.success());
        started
    }

    fn try_put(&self, path: &str, body: &str) -> tarpan_testkit::ProcessOutput {
        let flags = "-sSfi --noproxy * -X PUT --aws-sigv4 aws:amz:us-east-1:s3 -H content-type:application/octet-stream \
            -H x-amz-content-sha256:UNSIGNED-PAYLOAD";
        let (user, url) = (format!("KEY:{SECRET}"), format!("{}/releases{path}", self.base));
        run(Command::new("curl").args(flags.split(' ')).args(["-u", &user, "--data-binary", body, &url]))
    }

    /// Returns the head of the answer.
    fn put(&self, path: &str, body: &str) -> String {
        self.try_put(path, body).success()
    }
}

impl Drop for SeaweedFs {
    /// It has a socket in `/tmp` for each port, wherever its data is.
    fn drop(&mut self) {
        self.server.signal(tarpan_testkit::Signal::KILL);
        self.server.wait();
        for (part, [http, grpc]) in ["s3", "master", "volume", "filer"].iter().zip(self.ports.as_chunks().0) {
            for name in [format!("{part}-{http}"), format!("{part}-grpc-{grpc}")] {
                let _ = fs::remove_file(format!("/tmp/seaweedfs-{name}.sock"));
            }
        }
    }
}

fn access<Login>(environments: &str, buckets: &str, endpoint: &str, login: Login) -> BucketAccess<Login> {
    BucketAccess {
        name: "lent".to_owned(),
        environments: vec![environments.to_owned()],
        buckets: vec![buckets.to_owned()],
        endpoint: Some(endpoint.parse().unwrap()),
        login,
    }
}

fn keys() -> S3Login {
    S3Login { keys: Some(AwsKeys { id: "KEY".to_owned(), secret: SECRET.to_owned(), token: None }), region: None }
}

#[tokio::test]
async fn objects_versions_and_directories_come_from_a_real_s3_server() {
    needs!(Program("weed"), Program("curl"));
    let (mut fixture, s3) = (Fixture::new().await, SeaweedFs::start());
    fixture.serve_tar("a.tgz", &[("v1/run", FILE, "packed")]);
    s3.put("/a.tgz", &format!("@{}", fixture.served("a.tgz").display()));
    let odd = "a%20b%2Bc%26%3C%C3%BC%25";
    for (key, body) in [("app/one", "abc"), (&format!("app/sub/{odd}"), "odd"), ("app2/other", "x"), ("empty", "")] {
        s3.put(&format!("/{key}"), body);
    }
    s3.put("/SUMS", "900150983cd24fb0d6963f7d28e17f72  app/one");
    s3.put("?versioning=", "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>");
    let first = s3.put("/changing", "old").to_lowercase();
    let version = first.lines().find_map(|line| line.strip_prefix("x-amz-version-id: ")).unwrap();
    s3.put("/changing", "new");

    let bucket = format!("s3::{}/releases", s3.base);
    for (number, (rest, options, path, expected)) in [
        ("/app/one", "&region=eu-west-1", "one", "abc"),
        ("/app/one", &format!("&checksum=file:{bucket}/SUMS"), "one", "abc"),
        (&format!("/app/sub/{odd}"), "", "a b+c&<ü%", "odd"),
        ("/empty", "", "empty", ""),
        ("/a.tgz//v*", "", "run", "packed"),
        ("/changing", "", "changing", "new"),
        ("/changing", &format!("&version={version}"), "changing", "old"),
        ("/app", "", "sub/a b+c&<ü%", "odd"),
        ("/app/", "", "one", "abc"),
        ("/app//sub", "", "a b+c&<ü%", "odd"),
        ("", "", "app2/other", "x"),
    ]
    .into_iter()
    .enumerate()
    {
        let source = format!("{bucket}{rest}?{KEYS}{options}");
        fixture.fetch(&source, ArtifactMode::Any, &format!("local/{number}")).await.expect(&source);
        assert_eq!(fixture.read(&format!("{number}/{path}")), expected, "{source}");
    }
    assert_eq!(fs::read_dir(fixture.local("7")).unwrap().count(), 2, "app2 is not below app");

    for (rest, expected) in [
        (format!("/ap?{KEYS}"), "the server answered 404 Not Found (NoSuchKey)"),
        (format!("/none/?{KEYS}"), "the bucket has no objects below \"none/\""),
        (format!("/app/one?{KEYS}x"), "the server answered 403 Forbidden (SignatureDoesNotMatch)"),
    ] {
        assert_eq!(fixture.refusal(&format!("{bucket}{rest}")).await, expected);
    }
    assert!(fixture.refusal(&format!("{bucket}/app/one")).await.ends_with("has credentials for this bucket"));

    fixture.config.artifact_credentials.s3 = vec![access("o*", "rel*", &s3.base, keys())];
    for source in [format!("{bucket}/app/one"), "s3://releases/app?aws_profile=lent".to_owned()] {
        fixture.fetch(&source, ArtifactMode::Any, "local").await.expect(&source);
        fs::remove_file(fixture.local("one")).unwrap();
    }
    let usual = fixture.config.artifacts;
    for (limits, expected) in [
        (ArtifactLimits { http_max_bytes: 5, ..usual }, "limit of 5 bytes"),
        (ArtifactLimits { max_unpacked_files: 1, ..usual }, "limit of 1 files"),
    ] {
        fixture.config.artifacts = limits;
        assert!(fixture.refusal(&format!("{bucket}/app")).await.contains(expected), "{expected}");
    }
}

#[tokio::test]
async fn the_agents_keys_go_only_to_their_environments_buckets_and_server() {
    let (mut fixture, other) = (Fixture::new().await, MockServer::start(|_| not_found()).await);
    for (environments, buckets, endpoint, is_lent) in [
        ("own", "b", fixture.server.base.clone(), true),
        ("other", "b", fixture.server.base.clone(), false),
        ("own", "other", fixture.server.base.clone(), false),
        ("own", "b", other.base.clone(), false),
    ] {
        fixture.config.artifact_credentials.s3 = vec![access(environments, buckets, &endpoint, keys())];
        fixture.refusal("s3::@/b/k").await;
        let sent = fixture.server.take_requests();
        assert_eq!(sent[0].header("authorization").contains("Credential=KEY/"), is_lent, "{environments} {buckets}");
        assert_eq!(fixture.refusal("s3::@/b/k?aws_profile=lent").await.contains("no such s3 block"), !is_lent);
        fixture.server.take_requests();
    }
    fixture.config.artifacts.s3_timeout = Duration::from_millis(20);
    assert!(fixture.refusal("s3::@/b/stall").await.contains("limit of 20ms"));
}

#[tokio::test]
async fn nothing_is_lent_to_an_artifact_that_accepts_any_certificate() {
    let mut fixture = Fixture::new().await;
    fixture.insecure = true;
    let (lent, server) = (&mut fixture.config.artifact_credentials, &fixture.server.base);
    lent.s3 = vec![access("own", "b", server, keys())];
    lent.gcs = vec![access("own", "b", server, GcsLogin { key_file: Some(fixture.dir.path().join("key.json")) })];
    for source in ["s3::@/b/k", "gcs::@/storage/v1/b/k"] {
        assert!(fixture.refusal(source).await.ends_with("to an artifact with `insecure`"), "{source}");
    }
    assert!(fixture.server.take_requests().is_empty());
    assert!(fixture.refusal(&format!("s3::@/b/k.zip?{KEYS}")).await.contains("404"), "its own keys are sent");
}

#[tokio::test]
async fn s3_is_followed_to_the_buckets_region_and_through_its_pages() {
    let list = |key: &str, rest: &str| {
        ok(format!("<ListBucketResult><Contents><Key>{key}</Key></Contents>{rest}</ListBucketResult>"))
    };
    let s3 = MockServer::start(move |request| match request.target.as_str() {
        _ if !request.header("authorization").contains("/eu-north-1/s3/") => {
            ("400 Bad Request\r\nx-amz-bucket-region: eu-north-1", Vec::new())
        }
        "/b?list-type=2&prefix=d%2F" => {
            list("d/1", "<IsTruncated>true</IsTruncated><NextContinuationToken>a+&#x3D;</NextContinuationToken>")
        }
        "/b?continuation-token=a%2B%3D&list-type=2&prefix=d%2F" => list("d/empty/", "<IsTruncated>false</IsTruncated>"),
        "/b?list-type=2&prefix=half%2F" => list("half/1", "<IsTruncated>true</IsTruncated>"),
        "/b?list-type=2&prefix=up%2F" => list("up/../../other/1", ""),
        "/b/d/1" => ok(request.header("x-amz-security-token")),
        _ => ("403 Forbidden", format!("<Error><Code>{0}</Code><Message>{0}</Message></Error>", "TO+KEN").into()),
    })
    .await;
    let fixture = Fixture::new().await;
    let source = |key: &str| format!("s3::{}/b/{key}?{KEYS}&aws_access_token=TO+KEN", s3.base);
    fixture.fetch(&source("d"), ArtifactMode::Any, "local").await.unwrap();
    assert!(fixture.read("1") == "TO+KEN" && fixture.local("empty").is_dir());
    assert!(fixture.refusal(&source("half/")).await.contains("not that of S3"));
    assert!(fixture.refusal(&source("up/")).await.contains("leads out of"));
    assert_eq!(fixture.refusal(&source("denied")).await, "the server answered 403 Forbidden");
}

/// A bucket `b` that wants the token `T`, and the place where a service account gets that.
async fn gcs() -> MockServer {
    MockServer::start(|request| {
        let target = request.target.replace("fields=items%2Fname%2CnextPageToken&", "");
        match target.strip_prefix("/storage/v1/b/b/o") {
            None if request.method == "POST" => ok(r#"{"access_token": "T"}"#),
            _ if request.header("authorization") != "Bearer T" => {
                ("401 Unauthorized", json!({"error": {"errors": [{"reason": "required"}]}}).to_string().into())
            }
            Some("/d%2Fa%20b?alt=media") => ok("new"),
            Some("/d%2Fa%20b?alt=media&generation=7") => ok("old"),
            Some("/d%2Fsub%2Fc?alt=media") => ok("c"),
            Some("?prefix=d%2F") => ok(json!({"items": [{"name": "d/a b"}], "nextPageToken": "2"}).to_string()),
            Some("?pageToken=2&prefix=d%2F") => ok(json!({"items": [{"name": "d/sub/c"}]}).to_string()),
            Some(query) if query.starts_with('?') => ok("{}"),
            _ => not_found(),
        }
    })
    .await
}

#[tokio::test]
async fn gcs_is_read_with_the_jobs_token() {
    let (mut fixture, gcs) = (Fixture::new().await, gcs().await);
    let source = |rest: &str| format!("gcs::{}/storage/v1/b/{rest}", gcs.base);
    assert!(
        fixture.refusal(&source("d")).await.starts_with("the server answered 401 Unauthorized (required); neither")
    );
    fixture.headers.insert("Authorization".to_owned(), "Bearer T".to_owned());
    fixture.fetch(&source("d"), ArtifactMode::Any, "local").await.unwrap();
    fixture.fetch(&source("d/a%20b#7"), ArtifactMode::File, "local/old").await.unwrap();
    assert_eq!(["a b", "sub/c", "old"].map(|path| fixture.read(path)), ["new", "c", "old"]);
    assert_eq!(fixture.refusal(&source("none")).await, "the server answered 404 Not Found");
    fixture.config.artifacts.gcs_timeout = Duration::from_millis(20);
    assert!(fixture.refusal(&source("stall")).await.contains("limit of 20ms"));
}

#[tokio::test]
async fn gcs_is_read_with_the_agents_service_account() {
    needs!(Program("openssl"));
    let (mut fixture, gcs, dir) = (Fixture::new().await, gcs().await, Scratch::new());
    let openssl = |args: &str| run(Command::new("openssl").args(args.split(' ')).current_dir(dir.path())).success();
    let (key, token_uri) = (openssl("genpkey -algorithm RSA"), format!("{}/token", gcs.base));
    let account = json!({"client_email": "a@b.test", "private_key": key, "token_uri": token_uri});
    let key_file = Some(dir.write("key.json", account.to_string()));
    fixture.config.artifact_credentials.gcs = vec![access("own", "b", &gcs.base, GcsLogin { key_file })];
    fixture.fetch("gs://b/d/a%20b", ArtifactMode::Any, "local").await.unwrap();
    assert_eq!(fixture.read("a b"), "new");

    let form = gcs.take_requests().remove(0).body;
    let grant = "grant_type=urn%3Aietf%3Aparams%3Aoauth%3Agrant-type%3Ajwt-bearer&assertion=";
    let (signed, signature) = form.strip_prefix(grant).unwrap().rsplit_once('.').unwrap();
    dir.write("key.pem", key);
    dir.write("signed", signed);
    dir.write("signature", URL_SAFE_NO_PAD.decode(signature).unwrap());
    openssl("dgst -sha256 -prverify key.pem -signature signature signed");
    let claims = URL_SAFE_NO_PAD.decode(signed.split_once('.').unwrap().1).unwrap();
    let claims: Value = serde_json::from_slice(&claims).unwrap();
    assert_eq!((&claims["iss"], &claims["aud"]), (&account["client_email"], &account["token_uri"]));

    fixture.refusal("gcs::@/storage/v1/b/k").await;
    assert!(fixture.server.take_requests().iter().all(|request| request.header("authorization").is_empty()));
}

#[tokio::test]
async fn the_machines_own_identity_is_asked_for_only_where_it_is_lent() {
    let metadata = MockServer::start(|request| match request.target.rsplit('/').next().unwrap() {
        "token" if request.method == "PUT" => ok("session"),
        "token" => ok(r#"{"access_token": "T"}"#),
        "" => ok("role"),
        _ => ok(r#"{"AccessKeyId": "ROLE", "SecretAccessKey": "s", "Token": "t"}"#),
    })
    .await;
    let (mut fixture, gcs) = (Fixture::new().await, gcs().await);
    let cloud = |provider| Some(CloudConfig { provider, endpoint: metadata.base.parse().unwrap() });
    fixture.config.cloud = cloud(CloudProvider::Aws);
    for source in ["s3::@/b/k", "gcs::@/storage/v1/b/k"] {
        fixture.refusal(source).await;
    }
    assert!(metadata.take_requests().is_empty());

    let login = S3Login { keys: None, region: Some("eu-west-3".to_owned()) };
    fixture.config.artifact_credentials.s3 = vec![access("own", "b", &fixture.server.base, login)];
    fixture.refusal("s3::@/b/k").await;
    let sent = fixture.server.take_requests().pop().unwrap();
    assert!(["Credential=ROLE/", "/eu-west-3/"].iter().all(|part| sent.header("authorization").contains(part)));
    assert_eq!(sent.header("x-amz-security-token"), "t");

    fixture.config.cloud = cloud(CloudProvider::Gce);
    fixture.config.artifact_credentials.gcs = vec![access("own", "b", &gcs.base, GcsLogin { key_file: None })];
    fixture.fetch("gs://b/d", ArtifactMode::Dir, "local").await.unwrap();
    assert_eq!(fixture.read("sub/c"), "c");
}
