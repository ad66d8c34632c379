//! What earlier versions have written must open, with every field that they stored. `scripts/make-fixtures` makes it.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use rmpv::Value;
use serde::de::DeserializeOwned;
use tarpan_model::cluster::Format;
use tarpan_state::{AddonChange, Change, command::BeginEpoch};
use tarpan_store::{Store, decode_state, encode_state};
use tarpan_wire::snapshot::unpack;

use crate::{Running, put};

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

/// The rows of a saved state, read without the product's types.
fn raw_rows(mut state: &[u8]) -> Vec<Value> {
    let mut rows = Vec::new();
    while let Some((_header, mut rest)) = state.split_at_checked(12) {
        let Value::Array(some) = rmpv::decode::read_value(&mut rest).unwrap() else { panic!("a record is a list") };
        rows.extend(some);
        state = rest;
    }
    rows
}

/// Whether `new` says all that `old` does. It may have more fields.
fn keeps(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Map(new), Value::Map(old)) => {
            old.iter().all(|(name, old)| new.iter().any(|(other, new)| name == other && keeps(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| keeps(new, old))
        }
        _ => new == old,
    }
}

#[tokio::test]
async fn every_fixture_opens_and_loses_no_field() {
    assert!(folder().join("format-1").is_dir());
    for fixture in fs::read_dir(folder()).unwrap().map(|entry| entry.unwrap().path()) {
        let (meta, state) = unpack(&fs::read(fixture.join("state.snap")).unwrap()).unwrap();
        let saved = decode_state(&state, meta.index, "the snapshot").unwrap();
        let rewritten = raw_rows(&encode_state(&saved).unwrap());
        for row in raw_rows(&state) {
            assert!(rewritten.iter().any(|new| keeps(new, &row)), "{fixture:?}: something is lost of {row}");
        }

        let copy = tempfile::tempdir().unwrap();
        for file in fs::read_dir(fixture.join("server")).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
        }
        let running = Running::start(Store::open(copy.path()).unwrap()).await;
        let opened = running.store.snapshot();
        assert!(opened.index() >= meta.index && opened.rows().eq(saved.rows()), "{fixture:?}: the two differ");
        running.store.submit(put("new", 1)).await.unwrap();
        running.store.submit(BeginEpoch { format: Format::CURRENT }).await.unwrap();
        assert_eq!(running.store.snapshot().cluster_id().unwrap(), opened.cluster_id().unwrap());
        running.stop().await;
        let named = fs::read_to_string(copy.path().join("FORMAT")).unwrap();
        assert_eq!(named, format!("tarpan store {}\n", Format::CURRENT));
        assert_eq!(Store::open(copy.path()).unwrap().0.snapshot().format(), Format::CURRENT);
    }
}

/// The stored names of an enum's variants, which serde lists when it meets an unknown one.
fn variants<T: DeserializeOwned>() -> Vec<String> {
    let error = serde_json::from_str::<T>(r#"{"?":0}"#).err().unwrap().to_string();
    error.split('`').skip(3).step_by(2).map(String::from).collect()
}

#[test]
#[ignore = "for scripts/make-fixtures: the kinds of row that come later cannot be in older fixtures"]
fn new_fixtures_hold_every_kind_of_row() {
    let file = folder().join(std::env::var("FIXTURES").unwrap()).join("state.snap");
    let mut held = BTreeSet::new();
    for row in raw_rows(&unpack(&fs::read(file).unwrap()).unwrap().1) {
        let kind = |change: &Value| change.as_map().unwrap()[0].0.as_str().unwrap().to_owned();
        held.insert(kind(&row));
        held.extend(row["addon"].as_array().map(|it| kind(&it[1])));
    }
    let mut missing = [variants::<Change>(), variants::<AddonChange>()].concat();
    assert!(missing.len() > 20, "{missing:?}");
    missing.retain(|kind| !kind.starts_with("delete_") && !held.contains(kind));
    assert!(missing.is_empty(), "scripts/make-fixtures must also make: {missing:?}");
}
