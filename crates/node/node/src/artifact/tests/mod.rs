//! Artifacts fetched from a file server on loopback.

mod buckets;
mod formats;
mod web;

use std::fs;
use std::io::{Seek, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use tarpan_model::Labels;
use tarpan_testkit::{needs, run};

use super::staging::staging_root;
use super::*;
use crate::files::AllocDir;
use crate::mock_server::{MockServer, not_found, ok};

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(content).and_then(|()| packed.finish()).unwrap()
}

struct Fixture {
    dir: tempfile::TempDir,
    config: NodeConfig,
    alloc: AllocDir,
    headers: Labels,
    insecure: bool,
    turns: super::ArtifactTurns,
    server: MockServer,
}

impl Fixture {
    async fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let (config, served) = (NodeConfig::new(dir.path()), dir.path().join("served"));
        fs::create_dir(&served).unwrap();
        fs::create_dir(&config.alloc_dir).unwrap();
        let alloc = AllocDir::new(&config.alloc_dir, AllocId::MIN);
        alloc.create(&["t".into()]).unwrap();
        let server = MockServer::start(move |request| {
            const ENCODED: &str = "200 OK\r\ncontent-encoding: gzip";
            let path = request.target.split('?').next().unwrap().trim_start_matches('/');
            let (manner, name) =
                path.split_once('/').filter(|(top, _)| !served.join(top).exists()).unwrap_or(("", path));
            match (manner, name, fs::read(served.join(name))) {
                ("", "moved", _) => ("302 Found\r\nlocation: /plain", Vec::new()),
                ("", "no-content", _) => ("204 No Content", Vec::new()),
                // It wants me:secret.
                ("private", ..) if request.header("authorization") != "Basic bWU6c2VjcmV0" => {
                    ("401 Unauthorized\r\nwww-authenticate: Basic realm=\"a\"", Vec::new())
                }
                ("encoded", _, Ok(body)) => (ENCODED, gzip(&body)),
                ("labelled", _, Ok(body)) => (ENCODED, body),
                ("" | "private", _, Ok(body)) => ok(body),
                _ => not_found(),
            }
        });
        Self {
            dir,
            config,
            alloc,
            headers: Labels::new(),
            insecure: false,
            turns: ArtifactTurns::default(),
            server: server.await,
        }
    }

    fn served(&self, name: &str) -> PathBuf {
        self.dir.path().join("served").join(name)
    }

    fn local(&self, path: &str) -> PathBuf {
        self.alloc.task("t").join("local").join(path)
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.local(path)).expect(path)
    }

    /// `@` in the source stands for the server.
    async fn fetch(&self, source: &str, mode: ArtifactMode, destination: &str) -> io::Result<()> {
        let wanted = Artifact {
            getter_source: source.replace('@', &self.server.base),
            getter_mode: mode,
            getter_headers: self.headers.clone(),
            getter_insecure: self.insecure,
            ..Artifact::default()
        };
        let task_path = self.alloc.task_path("t", false, destination).unwrap();
        let environment = &"own".into();
        fetch(
            Fetcher {
                config: &self.config,
                alloc: AllocId::MIN,
                environment,
                turns: &self.turns,
                egress: &EgressPolicy::default(),
            },
            &wanted,
            &Env::default(),
            task_path,
            Ownership::default(),
        )
        .await
    }

    async fn refusal(&self, source: &str) -> String {
        self.fetch(source, ArtifactMode::Any, "local").await.unwrap_err().to_string()
    }

    /// Each entry is a name, a type, and the content or the link's target.
    fn serve_tar(&self, name: &str, entries: &[(&str, tar::EntryType, &str)]) {
        let mut tar = tar::Builder::new(Vec::new());
        for (path, kind, content) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            let data = if kind.is_file() {
                content.as_bytes()
            } else {
                header.set_link_name_literal(content).map(|()| &[][..]).unwrap()
            };
            header.set_entry_type(*kind);
            header.set_size(data.len() as u64);
            header.set_mode(0o4755);
            header.set_cksum();
            tar.append(&header, data).unwrap();
        }
        fs::write(self.served(name), gzip(&tar.into_inner().unwrap())).unwrap();
    }
}

const FILE: tar::EntryType = tar::EntryType::Regular;
const LINK: tar::EntryType = tar::EntryType::Symlink;

#[tokio::test]
async fn a_plain_file_is_checked_and_named_by_its_mode() {
    let fixture = Fixture::new().await;
    fs::write(fixture.served("plain"), "abc").unwrap();
    let (md5, sha1) = ("900150983cd24fb0d6963f7d28e17f72", "a9993e364706816aba3e25717850c26c9cd0d89d");
    fs::write(fixture.served("SUMS"), format!("{md5}  other\r\n{sha1} *plain\r\n")).unwrap();
    fixture.fetch(&format!("@/plain?checksum=md5:{md5}"), ArtifactMode::Any, "local/a").await.unwrap();
    fixture.fetch("@/plain?checksum=file:@/SUMS", ArtifactMode::File, "local/b/named").await.unwrap();
    fixture.fetch("@/moved?filename=c", ArtifactMode::Any, "local").await.unwrap();
    for path in ["a/plain", "b/named", "c"] {
        assert_eq!(fs::read(fixture.local(path)).unwrap(), b"abc");
    }
    assert_eq!(
        fixture.refusal(&format!("@/plain?checksum={}", "0".repeat(32))).await,
        format!("its checksum is {md5}, not {}", "0".repeat(32))
    );
    assert_eq!(fixture.refusal("@/missing").await, "the server answered 404 Not Found");
    assert!(!fixture.local("plain").exists());
}

#[tokio::test]
async fn archives_keep_modes_and_inner_links() {
    let fixture = Fixture::new().await;
    fixture.serve_tar(
        "a.tar.gz",
        &[("./v1/bin/run", FILE, "x"), ("v1/run", LINK, "bin/run"), ("v1/same", tar::EntryType::Link, "v1/bin/run")],
    );
    // The second time, every destination exists.
    for _ in 0..2 {
        fixture.fetch("@/a.tar.gz//*", ArtifactMode::Any, "local").await.unwrap();
    }
    assert_eq!(
        (fs::read(fixture.local("run")).unwrap(), fs::read(fixture.local("same")).unwrap()),
        (b"x".into(), b"x".into())
    );
    assert_eq!(fs::metadata(fixture.local("bin/run")).unwrap().permissions().mode() & 0o7777, 0o755);

    let mut zip = zip::ZipWriter::new(fs::File::create(fixture.served("z.zip")).unwrap());
    zip.start_file("dir/one", zip::write::SimpleFileOptions::default()).unwrap();
    zip.write_all(b"zipped").unwrap();
    zip.finish().unwrap();
    fixture.fetch("@/z.zip", ArtifactMode::Dir, "local/z").await.unwrap();
    fixture.fetch("@/z.zip", ArtifactMode::File, "local/single").await.unwrap();
    assert_eq!(
        (fs::read(fixture.local("z/dir/one")).unwrap(), fs::read(fixture.local("single")).unwrap()),
        (b"zipped".into(), b"zipped".into())
    );
}

#[tokio::test]
async fn each_compression_is_read() {
    let fixture = Fixture::new().await;
    for (name, packed) in [
        ("g.gz", "1f8b08000000000002034b4c4a0600c241243503000000"),
        ("b.bz2", "425a6839314159265359648cbb73000000010038002000219819846177245385090648cbb730"),
        (
            "x.xz",
            "fd377a585a000004e6d6b4460200210116000000742fe5a3\
             01000261626300002776271a4a09d82c00011b030b2fb9101fb6f37d010000000004595a",
        ),
        ("z.zst", "28b52ffd2003190000616263"),
    ] {
        fs::write(fixture.served(name), hex::decode(packed).unwrap()).unwrap();
        fixture.fetch(&format!("@/{name}"), ArtifactMode::Any, "local").await.unwrap();
        assert_eq!(fs::read(fixture.local(&name[..1])).unwrap(), b"abc", "{name}");
    }
}

#[tokio::test]
async fn nothing_is_written_outside_the_task() {
    let fixture = Fixture::new().await;
    let outside = fixture.dir.path().join("outside");
    fs::create_dir(&outside).unwrap();
    let far = outside.to_str().unwrap();
    for entries in [
        &[("../../../../outside/f", FILE, "x")][..],
        &[("l", LINK, far), ("l/f", FILE, "x")],
        &[("l", LINK, "../../../../outside"), ("l/f", FILE, "x")],
        &[("l", LINK, far)],
        &[("l", tar::EntryType::Link, "../download")],
        &[("l", tar::EntryType::Fifo, "")],
    ] {
        fixture.serve_tar("bad.tgz", entries);
        let why = fixture.refusal("@/bad.tgz").await;
        assert!(why.contains("leads out of") || why.contains("a pipe"), "{why}");
    }
    fixture.serve_tar("good.tgz", &[("planted/f", FILE, "x")]);
    assert!(fixture.refusal("@/good.tgz//..").await.contains("no subdirectory"));
    symlink(&outside, fixture.local("planted")).unwrap();
    assert!(fixture.refusal("@/good.tgz").await.contains("leads out of"));
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
}

#[tokio::test]
async fn size_count_and_time_are_bounded() {
    let mut fixture = Fixture::new().await;
    fixture.serve_tar("a.tgz", &[("a", FILE, &"0".repeat(5000)), ("b", FILE, "")]);
    let usual = fixture.config.artifacts;
    for (limits, source, expected) in [
        (crate::ArtifactLimits { http_max_bytes: 10, ..usual }, "@/a.tgz", "limit of 10 bytes"),
        (crate::ArtifactLimits { max_unpacked_bytes: 4999, ..usual }, "@/a.tgz", "limit of 4999 bytes"),
        (crate::ArtifactLimits { max_unpacked_files: 1, ..usual }, "@/a.tgz", "limit of 1 files"),
        (crate::ArtifactLimits { http_timeout: Duration::from_millis(20), ..usual }, "@/stall", "limit of 20ms"),
    ] {
        fixture.config.artifacts = limits;
        assert!(fixture.refusal(source).await.contains(expected), "{expected}");
    }
    assert_eq!(fs::read_dir(fixture.local("")).unwrap().count(), 0);
    let is_clean = async || fs::read_dir(staging_root(&fixture.config)).unwrap().count() == 0;
    tarpan_testkit::wait_until_async("the staging directories to go", is_clean).await;
}

#[tokio::test]
async fn a_small_archive_cannot_make_directories_without_end() {
    let mut fixture = Fixture::new().await;
    let serve = |fixture: &Fixture, paths: &[String]| {
        let mut tar = tar::Builder::new(fs::File::create(fixture.served("a.tar")).unwrap());
        for path in paths {
            let mut header = tar::Header::new_gnu();
            header.set_mode(0o644);
            header.set_size(0);
            tar.append_data(&mut header, path, io::empty()).unwrap();
        }
    };
    let below = |depth: usize| format!("{}file", "d/".repeat(depth));
    serve(&fixture, &[below(MAX_DEPTH + 1)]);
    assert!(fixture.refusal("@/a.tar").await.contains("deeper than the limit of 256"));
    serve(&fixture, &[below(MAX_DEPTH), below(20), below(1)]);
    fixture.fetch("@/a.tar", ArtifactMode::Any, "local").await.unwrap();
    assert!([MAX_DEPTH, 20, 1].into_iter().all(|depth| fixture.local(&below(depth)).exists()));

    fixture.config.artifacts.max_unpacked_files = 10;
    serve(&fixture, &["a", "b"].map(|top| format!("{top}/{}", below(20))));
    assert!(fixture.refusal("@/a.tar").await.contains("limit of 40 directories"));
}

#[tokio::test]
async fn a_header_does_not_decide_how_much_memory_is_taken() {
    let fixture = Fixture::new().await;
    // Each holds "abc": with a window of 1 TiB, of 1 TiB as the size of its content, and of 4 GiB.
    let mut xz = hex::decode("fd377a585a000004e6d6b4460200210128000000").unwrap();
    xz.extend(crc32fast::hash(&xz[12..]).to_le_bytes());
    xz.extend(hex::decode("01000261626300002776271a4a09d82c00011b030b2fb9101fb6f37d010000000004595a").unwrap());
    let zstd =
        ["28b52ffd00f0190000616263", "28b52ffde00000000000010000190000616263"].map(|it| hex::decode(it).unwrap());
    for (name, packed) in ["a.zst", "b.zst"].into_iter().zip(zstd).chain([("c.xz", xz)]) {
        fs::write(fixture.served(name), packed).unwrap();
        let why = fixture.refusal(&format!("@/{name}")).await;
        assert!(why.contains("memory"), "{name}: {why}");
    }
}

#[tokio::test]
async fn a_large_window_waits_for_a_scarce_turn() {
    let fixture = Fixture::new().await;
    // Each holds "abc", with a window of 8 MiB, 128 MiB and 144 MiB.
    for (name, window) in [("usual", "68"), ("large", "88"), ("beyond", "89")] {
        let packed = hex::decode(format!("28b52ffd00{window}190000616263")).unwrap();
        fs::write(fixture.served(&format!("{name}.zst")), packed).unwrap();
    }
    // The same with 64 MiB.
    let mut xz = hex::decode("fd377a585a000004e6d6b446020021011c000000").unwrap();
    xz.extend(crc32fast::hash(&xz[12..]).to_le_bytes());
    xz.extend(hex::decode("01000261626300002776271a4a09d82c00011b030b2fb9101fb6f37d010000000004595a").unwrap());
    fs::write(fixture.served("strong.xz"), xz).unwrap();
    let fetch = async |name: &str| fixture.fetch(&format!("@/{name}"), ArtifactMode::Any, "local").await;

    let (turns, environment) = (&fixture.turns.large_windows, "own".into());
    let turn = turns.take("own".into()).await;
    let meanwhile = async {
        while turns.waiting(&environment) < 2 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        fetch("usual.zst").await.unwrap();
        drop(turn);
    };
    let all = async { tokio::join!(fetch("large.zst"), fetch("strong.xz"), meanwhile) };
    let (large, strong, ()) = tokio::time::timeout(Duration::from_secs(60), all).await.unwrap();
    large.and(strong).unwrap();
    for name in ["usual", "large", "strong"] {
        assert_eq!(fs::read(fixture.local(name)).unwrap(), b"abc");
    }
    assert!(fixture.refusal("@/beyond.zst").await.contains("limit of 128 MiB"));
}

#[test]
fn a_zip_is_refused_by_the_size_that_it_claims_for_its_index() {
    const FILES: u64 = 1 << 30;
    let (index, end) = (FILES, 64 * FILES);
    let numbers = |numbers: &[u64]| numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<_>>();
    let records = [
        &b"PK\x06\x06"[..],
        &numbers(&[44]),
        &[45, 0, 45, 0, 0, 0, 0, 0, 0, 0, 0, 0],
        &numbers(&[FILES, FILES, end - index, index]),
        b"PK\x06\x07\0\0\0\0",
        &numbers(&[end]),
        b"\x01\0\0\0PK\x05\x06\0\0\0\0",
        &[0xff; 12],
        &[0, 0],
    ];
    // All before the records is a hole.
    let mut file = tempfile::tempfile().unwrap();
    file.seek(io::SeekFrom::Start(end)).unwrap();
    file.write_all(&records.concat()).unwrap();
    let why = archive::memory::IndexBudget::new(4096).open(file).map(drop).unwrap_err().to_string();
    assert!(why.contains("limit of 4096 files"), "{why}");
}

#[tokio::test]
async fn an_environment_that_unpacks_without_end_holds_up_only_itself() {
    let fixture = Fixture::new().await;
    fs::write(fixture.served("plain"), "abc").unwrap();
    let held: Vec<_> = std::iter::from_fn(|| fixture.turns.unpacking.try_take("other".into())).take(1000).collect();
    assert_eq!(held.len(), 4);
    let fetching = fixture.fetch("@/plain", ArtifactMode::Any, "local");
    tokio::time::timeout(tarpan_testkit::WAIT_TIMEOUT, fetching).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_repository_is_cloned_at_its_ref() {
    needs!(Program("git"));
    let fixture = Fixture::new().await;
    let script = "git init -q work && cd work && mkdir docs \
        && git config user.name a && git config user.email a@b.test \
        && echo 1 >docs/v && git add . && git commit -qm 1 && git tag v1 && echo 2 >docs/v && git commit -qam 2 \
        && git clone -q --bare . ../r.git && git -C ../r.git update-server-info";
    run(Command::new("sh").args(["-c", script]).current_dir(fixture.served(""))).success();
    fixture.fetch("git::@/r.git", ArtifactMode::Any, "local/all").await.unwrap();
    fixture.fetch("git::@/r.git//docs?ref=v1", ArtifactMode::Any, "local/old").await.unwrap();
    assert_eq!(
        (fs::read(fixture.local("all/docs/v")).unwrap(), fs::read(fixture.local("old/v")).unwrap()),
        (b"2\n".into(), b"1\n".into())
    );
    assert!(fixture.refusal("git::@/r.git?ref=v9").await.starts_with("git failed: "));
}
