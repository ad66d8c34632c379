use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use tarpan_store::{Store, StoreError, encode_state};

use crate::{Running, paths, put};

const FIRST_SEGMENT: &str = "log-00000000000000000001";

async fn write(directory: &Path, names: &[&str], bytes: usize) {
    let running = Running::start(Store::open(directory).unwrap()).await;
    for name in names {
        running.store.submit(put(name, bytes)).await.unwrap();
    }
    running.stop().await;
}

fn read(directory: &Path) -> Result<Vec<String>, StoreError> {
    Store::open(directory).map(|(store, _)| paths(&store.snapshot()))
}

fn files(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[track_caller]
fn assert_refused_untouched(directory: &Path, naming: &str) {
    let before = files(directory);
    let error = read(directory).unwrap_err().to_string();
    assert!(error.contains(naming), "{error}");
    assert!(before == files(directory), "the files were changed");
}

#[tokio::test]
async fn a_write_that_a_crash_cut_short_is_dropped_and_the_log_goes_on() {
    let directory = tempfile::tempdir().unwrap();
    let (directory, log) = (directory.path(), directory.path().join(FIRST_SEGMENT));
    write(directory, &["a"], 10).await;
    let kept = fs::read(&log).unwrap().len();
    let (mark, acknowledged) = (directory.join("LAST-INDEX"), fs::read(directory.join("LAST-INDEX")).unwrap());
    write(directory, &["b"], 2000).await;
    fs::write(mark, acknowledged).unwrap();
    let whole = fs::read(&log).unwrap();

    let too_short =
        (kept..whole.len()).step_by(97).chain([kept + 11, kept + 12, whole.len() - 1]).map(|end| whole[..end].to_vec());
    let with_a_hole = (kept / 512..whole.len().div_ceil(512)).map(|sector| {
        let mut bytes = whole.clone();
        bytes[kept.max(sector * 512)..whole.len().min(sector * 512 + 512)].fill(0);
        bytes
    });
    for bytes in too_short.chain(with_a_hole) {
        fs::write(&log, bytes).unwrap();
        assert_eq!(read(directory).unwrap(), ["a"]);
    }
    write(directory, &["c"], 10).await;
    assert_eq!(read(directory).unwrap(), ["a", "c"]);
}

#[tokio::test]
async fn any_changed_byte_is_reported_by_file_and_nothing_is_dropped() {
    let directory = tempfile::tempdir().unwrap();
    let log = directory.path().join(FIRST_SEGMENT);
    write(directory.path(), &["a", "b"], 10).await;
    let whole = fs::read(&log).unwrap();
    for at in 0..whole.len() {
        let mut bytes = whole.clone();
        bytes[at] = if bytes[at] == 0xff { 0xfe } else { 0xff };
        fs::write(&log, bytes).unwrap();
        assert_refused_untouched(directory.path(), FIRST_SEGMENT);
    }
}

#[tokio::test]
async fn a_newer_format_or_a_missing_file_is_refused_untouched() {
    let directory = tempfile::tempdir().unwrap();
    let (directory, format) = (directory.path(), directory.path().join("FORMAT"));
    write(directory, &["a"], 10).await;
    let current = fs::read(&format).unwrap();

    fs::write(&format, "tarpan store 999\n").unwrap();
    assert_refused_untouched(directory, "has format 999");
    fs::remove_file(&format).unwrap();
    assert_refused_untouched(directory, "FORMAT is damaged");
    fs::write(&format, current).unwrap();
    fs::remove_file(directory.join(FIRST_SEGMENT)).unwrap();
    assert_refused_untouched(directory, FIRST_SEGMENT);
}

#[tokio::test]
async fn the_log_is_trimmed_behind_a_saved_state() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    write(directory, &["old"], 10).await;
    write(directory, &["large"; 20], 1 << 20).await;
    write(directory, &["new"], 10).await;
    assert_eq!(read(directory).unwrap(), ["large", "new", "old"]);
    let mut left = files(directory);
    assert!(!directory.join(FIRST_SEGMENT).exists());
    assert!(left.values().map(Vec::len).sum::<usize>() < 14 << 20);

    let (saved, bytes) = left.pop_last().unwrap();
    assert!(saved.to_string_lossy().contains("/state-"));
    fs::write(&saved, &bytes[..bytes.len() - 13]).unwrap();
    assert_refused_untouched(directory, "/state-");
    fs::remove_file(saved).unwrap();
    assert_refused_untouched(directory, "is missing");
}

#[tokio::test]
async fn a_folder_that_is_open_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let _first = Store::open(directory.path()).unwrap();
    assert_refused_untouched(directory.path(), "another agent is using");
}

#[tokio::test]
async fn a_restore_that_a_crash_cut_short_is_finished() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    write(directory, &["restored"], 10).await;
    let state = encode_state(&Store::open(directory).unwrap().0.snapshot()).unwrap();
    write(directory, &["later"], 10).await;
    let before = files(directory);
    for has_segment in [false, true] {
        files(directory).keys().for_each(|path| fs::remove_file(path).unwrap());
        before.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
        fs::write(directory.join("restored-00000000000000000009"), &state).unwrap();
        if has_segment {
            fs::write(directory.join("log-00000000000000000010"), "").unwrap();
        }
        write(directory, &["new"], 10).await;
        assert_eq!(read(directory).unwrap(), ["new", "restored"]);
    }
}
