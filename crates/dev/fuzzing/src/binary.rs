//! What one Tarpan writes and another reads: the link's frames and the log's records.

use std::io::Cursor;

use futures_util::FutureExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tarpan_admission::{AdmissionSettings, admit};
use tarpan_jobspec::Options;
use tarpan_link::{Inbox, LinkError, Transport};
use tarpan_state::{Change, Entry, ScratchState, command::RegisterJob};
use tarpan_store::Store;

/// What follows the greeting on a link, read both as a server and as a node would.
pub(crate) fn link(input: &[u8]) -> bool {
    async fn reads_to_the_end<M: DeserializeOwned>(mut inbox: Inbox<M>) -> bool {
        // Streams are kept open, so that later frames find them.
        let mut read = Vec::new();
        loop {
            match inbox.recv().await {
                Ok(incoming) => read.push(incoming),
                Err(error) => return matches!(error, LinkError::Closed) && !read.is_empty(),
            }
        }
    }
    let peer = || Transport::new(tokio::io::join(Cursor::new([b"TRPN\x01", input].concat()), tokio::io::sink()));
    let both = async {
        let (_, at_server, _) = tarpan_link::accept(peer()).await.expect("the greeting is right");
        let (_, at_node, _) = tarpan_link::connect(peer()).await.expect("the greeting is right");
        reads_to_the_end(at_server).await | reads_to_the_end(at_node).await
    };
    both.now_or_never().expect("reading waits for nothing but the peer")
}

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(value).expect("an example can be encoded")
}

/// A new cluster that has been given one job.
fn history() -> Vec<Entry> {
    let written = tarpan_jobspec::parse("job", crate::text::JOB, &Options::default()).expect("the example parses").job;
    let job = admit(written, &AdmissionSettings::default()).expect("the example is admitted").job;
    let mut sandbox = ScratchState::new(Default::default(), 0);
    sandbox.run(RegisterJob::new(job)).expect("the example is stored");
    sandbox.log
}

pub(crate) fn frames() -> Vec<Vec<u8>> {
    let framed = |frames: &[Value]| {
        frames.iter().map(encode).flat_map(|body| [(body.len() as u32).to_be_bytes().into(), body].concat()).collect()
    };
    let jobs = history().into_iter().flat_map(|entry| entry.changes).filter_map(|change| match change {
        Change::PutJobVersion(version) => Some(version.job.clone()),
        _ => None,
    });
    let signal = |signal: Value| json!({"stream": [1, signal]});
    vec![
        framed(&[json!({"message": "heartbeat"}), json!({"message": {"reports": {"sequence": 1, "reports": [{}]}}})]),
        framed(&[json!({"message": {"hello": {"info": {"name": "a"}, "secret": "s"}}})]),
        framed(&[json!({"message": {"work": {"jobs": Vec::from_iter(jobs), "complete": true}}})]),
        framed(&[
            signal(json!({"open": "host_stats"})),
            signal(json!({"piece": {"stdin": "text"}})),
            signal(json!({"credit": 8})),
            signal(json!("end")),
        ]),
    ]
}

/// A server's log with one record. The first byte says whether the rest is the record's body, which then gets valid
/// checksums, or the whole file. Also checks that a log which is refused is left as it was.
pub(crate) fn log(input: &[u8]) -> bool {
    let Some((choice, rest)) = input.split_first() else { return false };
    let content = if choice % 2 == 0 { record(rest) } else { rest.to_vec() };
    let folder = tempfile::tempdir().expect("a temporary folder");
    let segment = folder.path().join("log-00000000000000000001");
    std::fs::write(folder.path().join("FORMAT"), "tarpan store 1\n").expect("a temporary file");
    std::fs::write(&segment, &content).expect("a temporary file");
    match Store::open(folder.path()) {
        Ok((store, _)) => store.snapshot().rows().count() > 0,
        Err(_) => {
            assert!(std::fs::read(&segment).is_ok_and(|after| after == content), "a damaged log was changed");
            false
        }
    }
}

fn record(body: &[u8]) -> Vec<u8> {
    let header = [body.len() as u32, crc32fast::hash(body)].map(u32::to_le_bytes).concat();
    [&header, &crc32fast::hash(&header).to_le_bytes()[..], body].concat()
}

pub(crate) fn batches() -> Vec<Vec<u8>> {
    let history = history();
    let (first, all) = (encode(&&history[..1]), encode(&history));
    vec![[&[0], &first[..]].concat(), [&[0], &all[..]].concat(), [vec![1], record(&first)].concat()]
}
