//! Reads everything that is to be copied out of Nomad.

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tarpan_client::{Client, Error};

use super::record::{Record, RecordKind, is_built_in, settings_of_built_in};
use crate::output::counted;

/// Far below Nomad's limit of connections from one address.
const MAX_CONCURRENT_READS: usize = 8;

/// Lists of what is never copied, with the reason.
const NOT_COPIED: [(&str, &str, Option<&str>, &str); 5] = [
    ("token", "/v1/acl/tokens", None, "secrets stay in Nomad; make new ones with `tarpan acl token create`"),
    ("role", "/v1/acl/roles", None, "make them with `tarpan acl role create`"),
    ("auth method", "/v1/acl/auth-methods", None, "Tarpan has no single sign-on"),
    ("CSI volume", "/v1/volumes", Some("csi"), "Tarpan has no CSI"),
    ("dynamic host volume", "/v1/volumes", Some("host"), "declare them as `host_volume` in the nodes' configuration"),
];

pub struct NomadSource<'a> {
    pub client: &'a Client,
    /// Empty means all.
    pub namespaces: &'a [String],
}

#[derive(Default)]
pub struct Export {
    pub records: Vec<Record>,
    /// A sentence for each kind of record that is not copied.
    pub left_out: Vec<String>,
    pub warnings: Vec<String>,
}

impl NomadSource<'_> {
    pub async fn read(&self) -> Result<Export> {
        let mut export = Export::default();
        let token = self.client.get("/v1/acl/token/self").read().await;
        let has_acl = !token.as_ref().is_ok_and(|token| token["AccessorID"] == "acls-disabled")
            && !token.as_ref().is_err_and(is_acl_off);
        if has_acl && !token.is_ok_and(|token| token["Type"] == "management") {
            let warning = "-from-token is not a management token, so Nomad may hide records, and they are not reported";
            export.warnings.push(warning.into());
        }

        let mut listed = self.list(RecordKind::Namespace, "/v1/namespaces").await?;
        for name in self.namespaces {
            ensure!(listed.iter().any(|(_, item)| item["Name"] == **name), "it shows no namespace {name:?}");
        }
        listed.extend(self.list(RecordKind::Pool, "/v1/node/pools").await?);
        if has_acl {
            listed.extend(self.list(RecordKind::Policy, "/v1/acl/policies").await?);
        }
        listed.extend(self.list(RecordKind::Variable, "/v1/vars").await?);
        listed.extend(self.list(RecordKind::Job, "/v1/jobs").await?);

        listed.retain(|(kind, item)| self.wants(*kind, item));
        let built_in = listed.extract_if(.., |(kind, item)| is_built_in(*kind, item));
        export.left_out.extend(built_in.filter_map(|(kind, item)| settings_of_built_in(kind, &item)));

        let is_launched = |item: &Value| item["ParentID"].as_str().is_some_and(|parent| !parent.is_empty());
        let (launched, listed): (Vec<_>, Vec<_>) = listed.into_iter().partition(|(_, item)| is_launched(item));
        if !launched.is_empty() {
            let jobs = counted(launched.len(), "job");
            export.left_out.push(format!("{jobs} that periodic or parameterized jobs launched: they are single runs"));
        }
        let fetches = stream::iter(&listed).map(|(kind, item)| self.fetch(Record::listed(*kind, item)));
        export.records = fetches.buffered(MAX_CONCURRENT_READS).try_collect().await?;

        for (noun, path, kind, reason) in NOT_COPIED {
            // A Nomad that lacks the feature, or hides it from this token, has nothing to report.
            let list = self.client.in_namespace("*").get(path).optional("type", kind).read().await;
            let count = list.ok().and_then(|list| Some(list.as_array()?.len())).filter(|count| *count > 0);
            export.left_out.extend(count.map(|count| format!("{}: {reason}", counted(count, noun))));
        }
        Ok(export)
    }

    fn wants(&self, kind: RecordKind, item: &Value) -> bool {
        let is_chosen = |name: &Value| self.namespaces.is_empty() || self.namespaces.iter().any(|it| name == it);
        match kind {
            RecordKind::Namespace => is_chosen(&item["Name"]),
            RecordKind::Pool | RecordKind::Policy => true,
            RecordKind::Variable | RecordKind::Job => is_chosen(&item["Namespace"]),
        }
    }

    async fn list(&self, kind: RecordKind, path: &str) -> Result<Vec<(RecordKind, Value)>> {
        let items = match self.client.in_namespace("*").get(path).answering::<Option<Vec<Value>>>().read().await {
            // Older versions have neither.
            Err(error) if error.is_not_found() && matches!(kind, RecordKind::Pool | RecordKind::Variable) => None,
            Err(error) if error.status() == Some(403) => {
                return Err(error).context(format!("{path} needs a token in -from-token or TARPAN_FROM_TOKEN"));
            }
            items => items?,
        };
        Ok(items.into_iter().flatten().map(|item| (kind, item)).collect())
    }

    async fn fetch(&self, mut record: Record) -> Result<Record> {
        let client = self.client.in_namespace(record.namespace.as_deref().unwrap_or("default"));
        match client.get(record.path()).read().await {
            Ok(stored) => record.fill(stored),
            Err(error) if error.is_transient() => return Err(error.into()),
            Err(error) => record.refusal = Some(format!("Nomad does not give it: {error}")),
        }
        if record.kind == RecordKind::Job && record.refusal.is_none() {
            let version = record.body["Version"].as_u64().unwrap_or_default();
            match client.job_submission(&record.name, version).answering().find().await {
                Ok(submission) => record.submission = submission,
                Err(error) => record.notes.push(format!("Nomad does not give its job file: {error}")),
            }
        }
        Ok(record)
    }
}

pub fn is_acl_off(error: &Error) -> bool {
    matches!(error, Error::Status { body, .. } if body.contains("ACL support disabled"))
}
