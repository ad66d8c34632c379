//! Archives that real programs have packed, against what `tar`, `unzip` and the decompressors make of them.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use super::*;

/// `src` has what every format can hold, and `all` the rest.
const TREES: &str = r#"
mkdir -p src/private src/open src/empty src/bin src/sticky src/frozen
echo run >src/bin/run; echo secret >src/private/key; echo any >src/open/file; : >src/nothing; echo cold >src/frozen/file
seq 20000 >src/numbers; echo name >'src/ü and space'; echo latin >"src/$(printf 'caf\351')"
ln -s bin/run src/link; ln -s bin src/dir-link; ln -s missing src/dangling; ln -s "$(printf 'caf\351')" src/latin-link
ln src/bin/run src/hard
chmod 6755 src/bin/run; chmod 700 src/private; chmod 400 src/private/key; chmod 777 src/open; chmod 666 src/open/file
chmod 1777 src/sticky; chmod 444 src/frozen/file; chmod 2750 src/bin
cp -a src all
long=$(printf '%0120d' 7); mkdir -p all/$long/$long; echo long >all/$long/$long/$long; ln -s $long/$long all/long-link
ln all/$long/$long/$long all/long-hard; echo break >"all/$long
ü"
for at in $(seq 1 2 61); do echo $at | dd of=all/sparse bs=16k seek=$at conv=notrunc status=none; done
truncate -s 2M all/sparse all/hole
mkdir -p deep/$(printf '%090d' 1)/$(printf '%060d' 2); echo deep >deep/$(printf '%090d' 1)/$(printf '%060d' 2)/file
find src all deep -exec touch -h -d '2020-02-03 04:05:06.789' {} +
touch -d '1960-01-01 00:00:00.25' all/nothing; touch -d 2300-01-01 all/numbers
# Usage: poke FILE OFFSET OCTAL
poke() { printf "\\$3" | dd of=$1 bs=1 seek=$2 conv=notrunc status=none; }
# Usage: relabel ZIP METHOD
relabel() { perl -0777 -pi -e 's/(PK\x03\x04.{4}|PK\x01\x02.{6})\x08/$1.chr('$2')/gse' $1; }
size() { wc -c <$1; }
"#;

fn sh(dir: &Path, script: &str) -> tarpan_testkit::ProcessOutput {
    run(Command::new("sh").args(["-ec", script]).current_dir(dir))
}

/// Every property of everything below `top`, but for the owner, and with no set-id bits.
fn describe(top: &Path, with_times: bool) -> BTreeMap<PathBuf, String> {
    let mut found = BTreeMap::new();
    install::visit(top, &CancellationToken::new(), |name, kind| {
        let (path, about) = (top.join(name), top.join(name).symlink_metadata()?);
        let mut line = format!("{kind:?} {:o}", about.mode() & 0o1777);
        if kind.is_file() {
            let is_sparse = about.blocks() * 512 < about.len() / 2 && about.len() > 1 << 20;
            let content = fs::read(&path).map(|content| crc32fast::hash(&content)).ok();
            line += &format!(" {} bytes {content:?}, {} links, sparse {is_sparse}", about.len(), about.nlink());
        } else if kind.is_symlink() {
            line += &format!(" to {:?}", path.read_link()?);
        }
        // What is as new as the test has no time in the archive, or is a link, whose time unzip does not set.
        if with_times || !kind.is_symlink() {
            let is_new = about.modified()?.elapsed().is_ok_and(|age| age.as_secs() < 3600);
            line += &if is_new { " new".to_owned() } else { format!(" at {}.{}", about.mtime(), about.mtime_nsec()) };
        }
        found.insert(name.to_owned(), line);
        Ok(())
    })
    .unwrap();
    found
}

/// Each case is a file's name and the commands that make it as `$f`. `unpack` unpacks `$f` in the current directory.
async fn compare(unpack: &str, good: &[(&str, &str)], damaged: &[(&str, &str)]) {
    let fixture = Fixture::new().await;
    let making: String = good.iter().chain(damaged).map(|(name, make)| format!("f={name}\n{make}\n")).collect();
    sh(&fixture.served(""), &format!("umask 22\n{TREES}\n{making}")).success();
    let mut differences = Vec::new();
    for (position, (name, _)) in good.iter().chain(damaged).enumerate() {
        let dir = fixture.dir.path().join(name);
        fs::create_dir(&dir).unwrap();
        let theirs = sh(&dir, &format!("umask 22; f={:?}; {unpack}", fixture.served(name)));
        let ours = fixture.fetch(&format!("@/{name}"), ArtifactMode::Any, &format!("local/{name}")).await;
        assert_eq!(theirs.status.success(), position < good.len(), "the real program on {name}: {}", theirs.stderr);
        match ours {
            Ok(()) if position < good.len() => {
                let [theirs, ours] = [dir, fixture.local(name)].map(|top| describe(&top, !name.ends_with(".zip")));
                assert!(!theirs.is_empty(), "{name}");
                let paths = theirs.keys().chain(ours.keys().filter(|path| !theirs.contains_key(*path)));
                for path in paths.filter(|path| theirs.get(*path) != ours.get(*path)) {
                    differences.push(format!("{name} {path:?}: {:?}, not {:?}", ours.get(path), theirs.get(path)));
                }
            }
            Err(_) if position >= good.len() && !fixture.local(name).exists() => {}
            outcome => differences.push(format!("{name}: {outcome:?}")),
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[tokio::test]
async fn a_tar_is_unpacked_as_tar_does() {
    needs!(Program("tar"), Program("gzip"), Program("bzip2"), Program("xz"), Program("zstd"), Program("perl"));
    // Gives every directory the type of a file, as the oldest archives do.
    let old_style = r#"tar -H v7 -cf - src | perl -e 'while (read STDIN, $_, 512) {
        if (/^src/ && substr($_, 156, 1) eq "5") {
            substr($_, 148, 9) = "        \0"; substr($_, 148, 7) = sprintf "%06o\0", unpack "%32C*", $_ }
        print }' >$f"#;
    let good = [
        ("v7.tar", "tar -H v7 -cf $f src"),
        ("old-style.tar", old_style),
        ("ustar.tar", "tar -H ustar -cf $f src deep"),
        ("oldgnu.tar", "tar -H oldgnu -Scf $f all"),
        ("gnu.tar", "tar -H gnu -Scf $f -C all ."),
        ("labelled.tar", "tar -H gnu -V label -cf $f src"),
        ("incremental.tar", "tar -H gnu -g snapshot -cf $f deep"),
        ("pax.tar", "tar -H pax -Scf $f all"),
        ("pax-0.0.tar", "tar -H pax --sparse-version=0.0 -Scf $f all"),
        ("pax-0.1.tar", "tar -H pax --sparse-version=0.1 -Scf $f all"),
        ("global.tar", "tar -H pax --pax-option=comment=a,mtime=86400,delete=atime -cf $f src"),
        ("no-parents.tar", "tar -cf $f src/bin/run src/link"),
        ("absolute.tar", "tar -Pcf $f --transform 's,^,/,S' src/bin"),
        ("twice.tar", "tar -cf $f src src; tar -rf $f src"),
        (
            "replaced.tar",
            "mkdir -p 1/a 2/b; echo 1 >1/b; ln -s b 1/c; echo 1 >1/d; ln 1/d 1/e
            echo 2 >2/a; echo 2 >2/c; ln -s a 2/d; tar -cf $f -C 1 a b c d e; tar -rf $f -C 2 a b c d",
        ),
        ("no-end.tar", "tar -b 1 -cf - src | head -c -1024 >$f"),
        ("a.tgz", "tar -czf $f src"),
        ("a.tbz2", "tar -cjf $f src"),
        ("a.txz", "tar -cJf $f src"),
        ("a.tzst", "tar --zstd -cf $f src"),
        ("parts.tar.zst", "split -b 50000 --filter='zstd -c' v7.tar >$f"),
        ("parts.tar.gz", "split -b 50000 --filter=gzip v7.tar >$f; head -c 999 /dev/zero >>$f"),
    ];
    let damaged = [
        ("cut-in-content.tar", "tar -cf - src/numbers | head -c 50000 >$f"),
        ("cut-in-name.tar", "tar -H gnu -cf - all/$long | head -c 600 >$f"),
        ("header.tar", "tar -cf $f src/bin; poke $f 520 170"),
        ("text.tar", "seq 1000 >$f"),
        ("sum.tgz", "head -c -8 a.tgz >$f; printf 12345678 >>$f"),
        ("cut.tgz", "head -c -4 a.tgz >$f"),
        ("cut.tbz2", "head -c -4 a.tbz2 >$f"),
        ("cut.txz", "head -c -4 a.txz >$f"),
        ("sum.tzst", "head -c -4 a.tzst >$f; printf 1234 >>$f"),
        ("garbage.tgz", "cat a.tgz src/numbers >$f"),
    ];
    compare("tar --no-same-owner --delay-directory-restore -xpf $f", &good, &damaged).await;
}

#[tokio::test]
async fn a_zip_is_unpacked_as_unzip_does() {
    needs!(Program("zip"), Program("unzip"), Program("perl"));
    let good = [
        ("a.zip", "zip -qry $f src"),
        ("stored.zip", "zip -qry0 $f src"),
        ("bzip2.zip", "zip -qry -Z bzip2 $f src"),
        // Without long repeats, deflated data is Deflate64 too.
        ("deflate64.zip", "zip -q $f src/numbers; relabel $f 9"),
        ("zip64.zip", "zip -qry -fz $f src"),
        ("streamed.zip", "zip -qr - src/bin src/numbers | cat >$f"),
        ("dos-times.zip", "zip -qryX $f src"),
        ("no-dirs.zip", "zip -qryD $f src"),
        ("long.zip", "zip -qry $f all/$long"),
        ("dos.zip", "zip -qrk $f src/private src/frozen src/open src/empty"),
        ("backslashes.zip", r"zip -qrk $f src/open; perl -0777 -pi -e 's,SRC/OPEN/,SRC\\OPEN\\,g' $f"),
        ("twice.zip", "zip -q $f src/numbers src/nothing; perl -0777 -pi -e 's/numbers/nothing/g' $f"),
        ("program.zip", "cat src/numbers a.zip >$f; zip -qA $f"),
    ];
    let damaged = [
        ("sum.zip", "zip -q0 $f src/numbers; poke $f 5000 170"),
        ("cut.zip", "head -c -30 a.zip >$f"),
        ("encrypted.zip", "zip -qP secret $f src/numbers"),
        ("method.zip", "zip -q $f src/numbers; relabel $f 98"),
    ];
    // Its exit code 1 is a warning.
    compare("unzip -qo -P wrong $f || [ $? = 1 ]", &good, &damaged).await;
}

#[tokio::test]
async fn every_part_of_a_compressed_file_is_read_and_checked() {
    needs!(Program("gzip"), Program("bzip2"), Program("xz"), Program("zstd"), Program("pzstd"));
    for (program, extension) in [("gzip", "gz"), ("bzip2", "bz2"), ("xz", "xz"), ("zstd", "zst")] {
        let pack = format!("{program} -c <src/numbers");
        let mut good = vec![
            ("one", format!("{pack} >$f")),
            ("nothing", format!("{program} -c <src/nothing >$f")),
            ("parts", format!("cat one.{extension} nothing.{extension} one.{extension} >$f")),
        ];
        let skippable = r"printf '\137\52\115\30\3\0\0\0abc'";
        match program {
            "zstd" => good.extend([
                ("parallel", "pzstd -qc src/numbers >$f".to_owned()),
                ("skippable", format!("({skippable}; {pack}; {skippable}; {pack}; {skippable}) >$f")),
                ("unchecked", "zstd -qc --no-check src/numbers src/hard >$f".to_owned()),
            ]),
            _ => good.push(("padded", format!("({pack}; head -c 1000 /dev/zero) >$f"))),
        }
        let damaged = [
            ("empty", ": >$f".to_owned()),
            ("plain", "cp src/numbers $f".to_owned()),
            ("cut", format!("head -c -1 parts.{extension} >$f")),
            ("cut-early", format!("head -c $(($(size one.{extension}) + 9)) parts.{extension} >$f")),
            ("changed", format!("cp parts.{extension} $f; poke $f $(($(size $f) - 300)) 125")),
            ("sum", format!("cp parts.{extension} $f; poke $f $(($(size $f) - 3)) 125")),
        ];
        let named = |cases: &[(&str, String)]| -> Vec<_> {
            cases.iter().map(|(name, make)| (format!("{name}.{extension}"), make.clone())).collect()
        };
        let (good, damaged) = (named(&good), named(&damaged));
        let [good, damaged] =
            [&good, &damaged].map(|cases| cases.iter().map(|(name, make)| (&**name, &**make)).collect::<Vec<_>>());
        compare(&format!("{program} -dc <$f >$(basename $f .{extension})"), &good, &damaged).await;
    }
}

#[tokio::test]
async fn every_frame_and_every_hole_counts_against_the_limits() {
    needs!(Program("tar"), Program("zstd"));
    let mut fixture = Fixture::new().await;
    let script =
        "truncate -s 2M hole; tar -H pax -Scf hole.tar hole; echo a >a; tar -cf - a | cat - hole hole | zstd >tail.tzst
        tar -cf empty.tar -T /dev/null";
    sh(&fixture.served(""), script).success();
    // "abc", and then the same with a window of 1 TiB.
    fs::write(fixture.served("a.zst"), hex::decode("28b52ffd200319000061626328b52ffd00f0190000616263").unwrap())
        .unwrap();
    fixture.config.artifacts.max_unpacked_bytes = 1 << 20;
    for (name, expected) in [
        ("hole.tar", "limit of 1048576"),
        ("tail.tzst", "limit of 1048576"),
        ("a.zst", "memory"),
        ("empty.tar", "is empty"),
    ] {
        let why = fixture.refusal(&format!("@/{name}")).await;
        assert!(why.contains(expected), "{name}: {why}");
    }
}

#[tokio::test]
async fn an_archive_does_not_change_the_mode_of_a_directory_that_the_task_has() {
    needs!(Program("tar"));
    let fixture = Fixture::new().await;
    sh(&fixture.served(""), "mkdir -p a/local a/new; chmod 705 a a/*; tar -cf a.tar -C a .").success();
    let modes = |names: [&str; 2]| names.map(|name| fixture.alloc.task("t").join(name).metadata().unwrap().mode());
    let before = modes(["", "local"]);
    fixture.fetch("@/a.tar", ArtifactMode::Any, ".").await.unwrap();
    assert_eq!((modes(["", "local"]), modes(["new", "new"])[0] & 0o777), (before, 0o705));
}
