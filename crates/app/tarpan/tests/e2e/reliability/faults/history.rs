//! Clients that write and read one variable and record what they were told, and the check that one order explains it.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use serde_json::Value;
use tarpan_testkit::http;
use todc_utils::linearizability::WGLChecker;
use todc_utils::linearizability::history::{Action, History};
use todc_utils::specifications::Specification;

/// Orders all calls and answers, and makes every written value unique.
static CLOCK: AtomicU64 = AtomicU64::new(1);
/// The value of a variable that does not exist.
const NOTHING: u64 = 0;
/// When a write is answered that may take effect at any later time.
const NEVER: u64 = u64::MAX;

fn tick() -> u64 {
    CLOCK.fetch_add(1, SeqCst)
}

#[derive(Clone, Copy, Debug)]
enum Operation {
    Read(u64),
    Write(u64),
    Swap { from: u64, to: u64 },
    Conflict { expected: u64, found: u64 },
}

struct Register;

impl Specification for Register {
    type State = u64;
    type Operation = Operation;

    fn init() -> u64 {
        NOTHING
    }

    fn apply(operation: &Operation, &state: &u64) -> (bool, u64) {
        match *operation {
            Operation::Read(value) => (value == state, state),
            Operation::Write(value) => (true, value),
            Operation::Swap { from, to } => (from == state, to),
            Operation::Conflict { expected, found } => (found == state && expected != state, state),
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Record {
    called: u64,
    answered: u64,
    operation: Operation,
}

/// A value with its `ModifyIndex`.
#[derive(Clone, Copy, Default)]
pub struct Version(u64, u64);

fn version(body: &str) -> Option<Version> {
    let variable: Value = serde_json::from_str(body).ok()?;
    let value = variable["Items"]["value"].as_str().map_or(NOTHING, |text| text.parse().unwrap());
    Some(Version(value, variable["ModifyIndex"].as_u64()?))
}

pub struct Variable {
    path: String,
    records: Mutex<Vec<Record>>,
}

impl Variable {
    pub fn new(name: &str) -> Variable {
        Variable { path: format!("/v1/var/{name}"), records: Mutex::default() }
    }

    fn record(&self, called: u64, answered: u64, operation: Operation) {
        self.records.lock().unwrap().push(Record { called, answered, operation });
    }

    pub fn read(&self, server: &str) -> Option<Version> {
        let called = tick();
        let answer = http::get(server, &self.path).ok()?;
        let found = match answer.status {
            200 => version(&answer.body)?,
            404 => Version::default(),
            _ => return None,
        };
        self.record(called, tick(), Operation::Read(found.0));
        Some(found)
    }

    /// Writes a new value, with `over` only in the place of that version. Answers whether it was acknowledged.
    pub fn write(&self, server: &str, over: Option<Version>) -> bool {
        let value = tick();
        let (path, operation) = match over {
            Some(Version(from, index)) => (format!("{}?cas={index}", self.path), Operation::Swap { from, to: value }),
            None => (self.path.clone(), Operation::Write(value)),
        };
        match http::request("PUT", server, &path, &crate::reliability::items(&value.to_string())) {
            Ok(answer) if answer.status == 200 => {
                self.record(value, tick(), operation);
                return true;
            }
            Ok(answer) if answer.status == 409 => {
                if let Some((Version(expected, _), Version(found, _))) = over.zip(version(&answer.body)) {
                    self.record(value, tick(), Operation::Conflict { expected, found });
                }
            }
            // The server is held to its word: if this value is ever read, no order explains it.
            Ok(answer) if answer.status == 503 && !answer.body.contains("may or may not") => {}
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {}
            Ok(answer) if !matches!(answer.status, 502 | 503) => panic!("{answer:?}"),
            Ok(_) | Err(_) => self.record(value, NEVER, operation),
        }
        false
    }

    /// Fails the test unless the history is linearizable. Gives the number of answered and of unclear operations.
    pub fn check(&self) -> (usize, usize) {
        let mut records = self.records.lock().unwrap().clone();
        let unclear = records.iter().filter(|record| record.answered == NEVER).count();
        let answered = records.len() - unclear;
        records.sort_by_key(|record| record.called);
        assert!(is_linearizable(records.clone()), "the history of {} is not linearizable: {records:?}", self.path);
        (answered, unclear)
    }
}

fn is_linearizable(mut records: Vec<Record>) -> bool {
    // A write with an unclear outcome took effect if anyone saw its value. If nobody did, it may as well not have.
    let seen = |record: &Record| match record.operation {
        Operation::Read(value) | Operation::Swap { from: value, .. } | Operation::Conflict { found: value, .. } => {
            value
        }
        Operation::Write(_) => NOTHING,
    };
    let seen: HashSet<u64> = records.iter().map(seen).collect();
    records.retain(|record| match record.operation {
        Operation::Write(value) | Operation::Swap { to: value, .. } => {
            record.answered != NEVER || seen.contains(&value)
        }
        _ => true,
    });
    let mut events = Vec::new();
    for (process, Record { called, answered, operation }) in records.into_iter().enumerate() {
        events.extend([(called, process, Action::Call(operation)), (answered, process, Action::Response(operation))]);
    }
    events.sort_by_key(|(time, ..)| *time);
    let actions: Vec<_> = events.into_iter().map(|(_, process, action)| (process, action)).collect();
    actions.is_empty() || WGLChecker::<Register>::is_linearizable(History::from_actions(actions))
}

#[test]
fn the_check_finds_stale_reads_and_lost_writes() {
    use Operation::{Read, Swap, Write};
    let check = |history: &[(u64, u64, Operation)]| {
        is_linearizable(
            history.iter().map(|&(called, answered, operation)| Record { called, answered, operation }).collect(),
        )
    };
    assert!(check(&[(1, 2, Write(1)), (3, 6, Write(2)), (4, 5, Read(1))]));
    assert!(check(&[(1, NEVER, Write(1)), (2, 3, Read(NOTHING)), (4, 5, Read(1))]));
    assert!(!check(&[(1, 2, Write(1)), (3, 4, Write(2)), (5, 6, Read(1))]));
    assert!(!check(&[(1, NEVER, Write(1)), (2, 3, Read(1)), (4, 5, Read(NOTHING))]));
    assert!(!check(&[(1, 3, Swap { from: NOTHING, to: 1 }), (2, 4, Swap { from: NOTHING, to: 2 })]));
}
