//! The few messages of etcd's gRPC API (v3) that are used, with only the fields that are.

use bytes::Bytes;
use prost::{Message, Oneof};

#[derive(Clone, Message)]
pub(super) struct Empty {}

#[derive(Clone, Message)]
pub(super) struct Members {
    #[prost(message, repeated, tag = "2")]
    pub members: Vec<Member>,
}

#[derive(Clone, Message)]
pub(super) struct Member {
    #[prost(string, repeated, tag = "3")]
    pub peer_urls: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    pub client_urls: Vec<String>,
}

/// etcd's `StatusResponse`, in bytes.
#[derive(Clone, Message)]
pub(super) struct MemberStatus {
    #[prost(int64, tag = "3")]
    pub size: i64,
    #[prost(int64, tag = "9")]
    pub in_use: i64,
    /// Zero before etcd 3.6, and negative if there is no quota.
    #[prost(int64, tag = "12")]
    pub quota: i64,
}

#[derive(Clone, Message)]
pub(super) struct Header {
    #[prost(int64, tag = "3")]
    pub revision: i64,
}

#[derive(Clone, Message)]
pub(super) struct KeyValue {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(int64, tag = "2")]
    pub create_revision: i64,
    #[prost(bytes = "bytes", tag = "5")]
    pub value: Bytes,
    #[prost(int64, tag = "6")]
    pub lease: i64,
}

/// One key, or with an `end` those from it up to but not including that. A deletion has the same first two fields.
#[derive(Clone, Message)]
pub(super) struct Range {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub end: String,
    #[prost(int64, tag = "3")]
    pub limit: i64,
    #[prost(bool, tag = "8")]
    pub keys_only: bool,
}

#[derive(Clone, Message)]
pub(super) struct Found {
    #[prost(message, repeated, tag = "2")]
    pub rows: Vec<KeyValue>,
}

#[derive(Clone, Message)]
pub(super) struct Put {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
    #[prost(int64, tag = "3")]
    pub lease: i64,
}

/// etcd's `RequestOp`, of which one field is set.
#[derive(Clone, Message)]
pub(super) struct Op {
    #[prost(message, optional, tag = "1")]
    range: Option<Range>,
    #[prost(message, optional, tag = "2")]
    put: Option<Put>,
    #[prost(message, optional, tag = "3")]
    delete: Option<Range>,
}

impl Op {
    pub fn get(key: String) -> Self {
        Self::read(Range { key, ..Range::default() })
    }

    pub fn read(range: Range) -> Self {
        Self { range: Some(range), ..Self::default() }
    }

    pub fn put(key: String, value: impl Into<Bytes>) -> Self {
        Self::put_leased(key, value, 0)
    }

    pub fn put_leased(key: String, value: impl Into<Bytes>, lease: i64) -> Self {
        Self { put: Some(Put { key, value: value.into(), lease }), ..Self::default() }
    }

    pub fn delete(range: Range) -> Self {
        Self { delete: Some(range), ..Self::default() }
    }
}

/// A test for equality, which is the default of the field that is left out.
#[derive(Clone, Message)]
pub(super) struct Compare {
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(string, tag = "3")]
    key: String,
    #[prost(oneof = "Expected", tags = "5, 7")]
    expected: Option<Expected>,
}

#[derive(Clone, Oneof)]
enum Expected {
    #[prost(int64, tag = "5")]
    CreateRevision(i64),
    #[prost(string, tag = "7")]
    Value(String),
}

impl Compare {
    pub fn created_at(key: String, revision: i64) -> Self {
        Self { target: 1, key, expected: Some(Expected::CreateRevision(revision)) }
    }

    pub fn absent(key: String) -> Self {
        Self::created_at(key, 0)
    }

    pub fn holds(key: String, value: String) -> Self {
        Self { target: 3, key, expected: Some(Expected::Value(value)) }
    }
}

/// Also when it only reads, it is atomic and linearizable.
#[derive(Clone, Message)]
pub(super) struct Txn {
    #[prost(message, repeated, tag = "1")]
    pub when: Vec<Compare>,
    #[prost(message, repeated, tag = "2")]
    pub then: Vec<Op>,
    #[prost(message, repeated, tag = "3")]
    pub otherwise: Vec<Op>,
}

#[derive(Clone, Message)]
pub(super) struct OpAnswer {
    #[prost(message, optional, tag = "1")]
    found: Option<Found>,
}

#[derive(Clone, Message)]
pub(super) struct TxnAnswer {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(bool, tag = "2")]
    pub succeeded: bool,
    #[prost(message, repeated, tag = "3")]
    answers: Vec<OpAnswer>,
}

impl TxnAnswer {
    /// What each of the first `N` operations found.
    pub fn found<const N: usize>(self) -> [Vec<KeyValue>; N] {
        let mut answers = self.answers.into_iter();
        std::array::from_fn(|_| answers.next().and_then(|answer| answer.found).unwrap_or_default().rows)
    }
}

/// A request with one number: the seconds of a lease to grant, the id of one to renew or revoke, or the revision to
/// compact to.
#[derive(Clone, Message)]
pub(super) struct Number {
    #[prost(int64, tag = "1")]
    pub value: i64,
}

/// A lease that has been granted or renewed. One that has expired has no seconds.
#[derive(Clone, Copy, Message)]
pub(super) struct Lease {
    #[prost(int64, tag = "2")]
    pub id: i64,
    #[prost(int64, tag = "3")]
    pub seconds: i64,
}

#[derive(Clone, Message)]
pub(super) struct WatchRequest {
    /// etcd's `WatchCreateRequest`, which begins like a range.
    #[prost(message, required, tag = "1")]
    pub create: Range,
}

#[derive(Clone, Message)]
pub(super) struct WatchAnswer {
    #[prost(bool, tag = "4")]
    pub canceled: bool,
}

#[derive(Clone, Message)]
pub(super) struct Login {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub password: String,
}

#[derive(Clone, Message)]
pub(super) struct Token {
    #[prost(string, tag = "2")]
    pub token: String,
}
