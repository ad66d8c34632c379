//! `var import`: loads what `consul kv export` printed. Key `a/b/c` becomes item `c` of variable `a/b`.
//!
//! Invariant: every key is either stored or named with the reason why not, and no item is replaced without `-force`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tarpan_client::Client;
use tarpan_model::Labels;
use tarpan_wire::variable::Variable;

use crate::command::SUCCESS;
use crate::input;
use crate::output::{self, Page, Table};
use crate::progress::FAILED;

/// Load the output of consul kv export
///
/// Key a/b/c becomes item c of variable a/b, where the key function of templates finds it. Items that a variable has
/// already are kept. Lists each key that it could not take, and then exits with 1.
#[derive(clap::Args)]
pub(crate) struct Import {
    /// Replace items that exist with another value
    #[arg(long)]
    force: bool,
    /// A file, or - for standard input
    #[arg(default_value = "-")]
    file: String,
}

#[derive(serde::Deserialize)]
struct Entry {
    key: String,
    /// In base64.
    value: Option<String>,
    #[serde(default)]
    flags: u64,
}

/// Keys with the reasons why they were not stored.
type LeftOut = BTreeMap<String, String>;

impl Import {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let file = self.file.strip_prefix('@').unwrap_or(&self.file);
        let entries: Vec<Entry> = serde_json::from_str(&input::text(file)?)
            .with_context(|| format!("{} is not the output of consul kv export", input::name(file)))?;
        let flagged = entries.iter().filter(|entry| entry.flags != 0).count();
        if flagged > 0 {
            output::warn(&format!(
                "variables have no flags, so those of {} are dropped",
                output::counted(flagged, "key")
            ));
        }
        let (variables, mut left_out) = group_by_variable(entries);
        let (mut keys, mut paths) = (0, 0);
        for (path, mut items) in variables {
            match self.merge(client, &path, &mut items, &mut left_out).await {
                Ok(()) => (keys, paths) = (keys + items.len(), paths + usize::from(!items.is_empty())),
                Err(error) if error.status().is_none() && error.is_transient() => return Err(error.into()),
                Err(error) => {
                    let reason = super::explain_conflict(error, None).to_string();
                    left_out.extend(items.keys().map(|key| (format!("{path}/{key}"), reason.clone())));
                }
            }
        }
        let mut page = Page::default();
        page.line(format!("Imported {} into {}", output::counted(keys, "key"), output::counted(paths, "variable")));
        if left_out.is_empty() {
            return page.show().map(|()| SUCCESS);
        }
        let mut table = Table::new(&["Key", "Reason"]);
        left_out.iter().for_each(|(key, reason)| table.row(&[key, reason]));
        page.heading(&format!("Could not import {}", output::counted(left_out.len(), "key"))).table(&table).show()?;
        Ok(FAILED)
    }

    /// Takes out of `items` those that would replace another value.
    async fn merge(
        &self,
        client: &Client,
        path: &str,
        items: &mut Labels,
        left_out: &mut LeftOut,
    ) -> tarpan_client::Result<()> {
        let before = client.variable(path).find().await?.unwrap_or_default();
        items.retain(|key, value| {
            let fits = self.force || before.items.get(key).is_none_or(|old| old == value);
            if !fits {
                left_out
                    .insert(format!("{path}/{key}"), "the item exists with another value; -force replaces it".into());
            }
            fits
        });
        let mut after = Variable { path: path.into(), items: before.items.clone(), ..Variable::default() };
        after.items.extend(items.clone());
        if after.items != before.items {
            client.put_variable(&after).param("cas", before.modify_index).send().await?;
        }
        Ok(())
    }
}

fn group_by_variable(entries: Vec<Entry>) -> (BTreeMap<String, Labels>, LeftOut) {
    let (mut variables, mut left_out) = (BTreeMap::<_, Labels>::new(), LeftOut::new());
    for Entry { key, value, .. } in entries {
        let value = STANDARD.decode(value.unwrap_or_default()).map(String::from_utf8);
        let reason = match (key.rsplit_once('/'), value) {
            (_, Err(_)) => "its value is not base64",
            (_, Ok(Err(_))) => "its value is not UTF-8 text",
            // Consul's web pages make an empty key for each folder.
            (Some((_, "")), Ok(Ok(value))) if value.is_empty() => continue,
            (Some((_, "")), _) => "it is a folder that has a value",
            (None | Some(("", _)), _) => "it is in no folder, so no variable can hold it",
            (Some((path, _)), _) if path.split('/').any(str::is_empty) => "a folder in its name is empty",
            (Some((path, item)), Ok(Ok(value))) => {
                variables.entry(path.to_owned()).or_default().insert(item.to_owned(), value);
                continue;
            }
        };
        left_out.insert(key, reason.to_owned());
    }
    (variables, left_out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_become_items_and_the_rest_is_named() {
        let export = serde_json::json!([
            {"key": "a/b/c", "value": "MQ=="}, {"key": "a/b/d", "value": ""}, {"key": "a/b/", "value": null},
            {"key": "top", "value": "MQ=="}, {"key": "a/binary", "value": "/w=="}, {"key": "a//x", "value": "MQ=="},
        ]);
        let (variables, left_out) = group_by_variable(serde_json::from_value(export).unwrap());
        assert_eq!(serde_json::json!(variables), serde_json::json!({"a/b": {"c": "1", "d": ""}}));
        assert_eq!(left_out.keys().collect::<Vec<_>>(), ["a//x", "a/binary", "top"]);
    }
}
