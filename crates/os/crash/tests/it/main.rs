//! Each test runs this binary again as a process that dies in one way, and reads what the next start would find.

use std::hint::black_box;
use std::process::Command;

use tarpan_crash::{Cause, Recorder, Suspect, Suspects, Work, WorkSpan, carry};
use tarpan_model::id::{AllocId, EvalId};
use tarpan_testkit::{ChildGuard, Scratch, Signal, wait_until};

const GUILTY: Work = Work::Planning { eval: EvalId::from_u128(u128::MAX - 7), index: 41 };
const INNOCENT: Work = Work::Allocation(AllocId::from_u128(9));

fn overflow(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box([overflow(depth + 1); 32])[7] }
}

fn wait_for_ever() -> ! {
    println!("waiting");
    loop {
        std::thread::park();
    }
}

/// Takes memory, and never ends the span.
fn grow(until: impl Fn() -> bool) {
    let mut held = Vec::new();
    while !until() {
        held.push(black_box(vec![1u8; 1 << 20]));
        held.drain(..held.len() / 1000 * 1000);
    }
    std::mem::forget(held);
}

/// Not a test of its own: it is the process that the others start, and without their variables it does nothing.
#[test]
#[ignore = "started by the other tests"]
fn child() {
    let (Ok(folder), Ok(end)) = (std::env::var("CRASH_FOLDER"), std::env::var("CRASH_END")) else { return };
    let recorder = Recorder::start(&Suspects::in_folder(folder.clone().into())).unwrap();
    let is_marked = || std::fs::read(format!("{folder}/marks")).unwrap().iter().any(|byte| *byte != 0);
    let (begun, has_begun) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let _span = WorkSpan::enter(INNOCENT);
        begun.send(()).unwrap();
        loop {
            std::thread::park();
        }
    });
    has_begun.recv().unwrap();

    let span = WorkSpan::enter(GUILTY);
    match end.as_str() {
        "start" => {}
        "overflow" => drop(overflow(0)),
        "overflow on another thread" => drop(std::thread::spawn(carry(|| overflow(0))).join()),
        "refused memory" => drop(black_box(Vec::<u8>::with_capacity(1 << 60))),
        "abort between spans" => {
            drop(span);
            std::process::abort();
        }
        "wait" => wait_for_ever(),
        "grow" => {
            grow(is_marked);
            wait_for_ever();
        }
        "grow while another is refused" => {
            grow(is_marked);
            let refused = || {
                let _span = WorkSpan::enter(INNOCENT);
                black_box(Vec::<u8>::with_capacity(1 << 60))
            };
            drop(std::thread::spawn(refused).join());
        }
        "grow and finish" => {
            grow(is_marked);
            drop(span);
            wait_until("the mark is withdrawn", || !is_marked());
            wait_for_ever();
        }
        "grow and stop" => {
            grow(is_marked);
            drop(recorder);
            std::process::exit(0);
        }
        "compute" => {
            while !is_marked() {
                (0..100_000).for_each(|number| _ = black_box(number));
            }
            wait_for_ever();
        }
        other => panic!("no such end: {other}"),
    }
}

fn start(scratch: &Scratch, end: &str) -> ChildGuard {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["child", "--exact", "--ignored", "--nocapture"]).current_dir(scratch.path());
    ChildGuard::spawn(command.env("CRASH_FOLDER", scratch.join("crash")).env("CRASH_END", end))
}

/// What the process printed, and whom the start after it suspects.
fn after(end: &str, signal: Option<Signal>) -> (String, Vec<Suspect>) {
    let scratch = Scratch::new();
    let mut child = start(&scratch, end);
    if let Some(signal) = signal {
        child.wait_for_output("waiting");
        child.signal(signal);
    }
    child.wait();
    start(&scratch, "start").wait().success();
    (child.output(), Suspects::in_folder(scratch.join("crash")).list())
}

fn guilty(cause: Cause) -> [Suspect; 1] {
    [Suspect { work: GUILTY, cause }]
}

#[test]
fn an_overflow_is_blamed_on_its_span_and_still_reported() {
    for end in ["overflow", "overflow on another thread"] {
        let (output, suspects) = after(end, None);
        assert_eq!(suspects, guilty(Cause::Fault));
        assert!(output.contains("has overflowed its stack"), "{output}");
    }
}

#[test]
fn refused_memory_is_blamed_on_the_span_that_took_it() {
    assert_eq!(after("refused memory", None).1, guilty(Cause::Abort));
    assert_eq!(after("grow while another is refused", None).1, guilty(Cause::Abort));
}

#[test]
fn a_kill_is_blamed_on_a_span_that_grows_or_never_pauses() {
    assert_eq!(after("grow", Some(Signal::KILL)).1, guilty(Cause::KilledGrowing));
    assert_eq!(after("compute", Some(Signal::KILL)).1, guilty(Cause::KilledComputing));
}

#[test]
fn no_other_end_is_blamed_on_a_span() {
    for (end, signal) in [
        ("wait", Some(Signal::KILL)),
        ("wait", Some(Signal::ABORT)),
        ("grow and finish", Some(Signal::KILL)),
        ("grow and stop", None),
        ("abort between spans", None),
    ] {
        assert_eq!(after(end, signal).1, [], "{end}, {signal:?}");
    }
}

#[test]
fn a_suspect_outlasts_starts_until_it_is_dismissed() {
    let scratch = Scratch::new();
    let suspects = Suspects::in_folder(scratch.join("crash"));
    start(&scratch, "refused memory").wait();
    for _ in 0..2 {
        start(&scratch, "start").wait().success();
        assert_eq!(suspects.list(), guilty(Cause::Abort));
    }
    suspects.dismiss(GUILTY);
    start(&scratch, "start").wait().success();
    assert_eq!(suspects.list(), []);
}
