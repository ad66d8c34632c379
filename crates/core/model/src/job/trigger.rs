//! What makes a job run: a schedule, a dispatch, or another job becoming ready.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};

use crate::id::JobId;

words!(SpecType { Cron = "cron" });

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Periodic {
    pub enabled: bool,
    pub spec: String,
    pub specs: Vec<String>,
    pub spec_type: SpecType,
    pub prohibit_overlap: bool,
    pub time_zone: String,
}

impl Periodic {
    pub fn expressions(&self) -> impl Iterator<Item = &str> {
        self.specs.iter().chain(Some(&self.spec).filter(|spec| !spec.is_empty())).map(String::as_str)
    }
}

words!(PayloadRule { Optional = "optional", Required = "required", Forbidden = "forbidden" });

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Parameterized {
    pub payload: PayloadRule,
    pub meta_required: Vec<String>,
    pub meta_optional: Vec<String>,
}

/// The bytes that a job was dispatched with. Base64 when serialised.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Payload(pub Vec<u8>);

impl Payload {
    pub const MAX_BYTES: usize = 16 * 1024;
}

impl Serialize for Payload {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        STANDARD.decode(String::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}

/// A job of the same namespace that must be healthy, or have succeeded, before the first placement.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Dependency {
    pub job: JobId,
}
