//! `addon config`: the stored configuration of an environment's add-ons.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tarpan_bundle::{ambiguity, document::Document};
use tarpan_client::Client;

use super::{CONFIG, Detach};
use crate::input;
use crate::output::Format;

#[derive(clap::Args)]
pub(crate) struct Config {
    #[command(flatten)]
    detach: Detach,
    #[command(flatten)]
    format: Format,
    /// Merge in a file of YAML or JSON, or - for standard input
    #[arg(long, alias = "f", value_name = "path")]
    file: Option<String>,
    /// Drop all that is stored first, generated passwords too
    #[arg(long)]
    replace: bool,
    /// Settings such as web.replicas=3. A value is JSON if that keeps it as typed, and else text, as 1.10 is; null removes
    settings: Vec<String>,
}

pub(super) fn read_file(path: &str) -> Result<Value> {
    let (name, bytes) = (input::name(path), input::bytes(path)?);
    let document = Document::mapping(name, &bytes)?;
    ambiguity::check(name, &bytes)?;
    Ok(document.value)
}

impl Config {
    pub async fn run(self, client: &Client) -> Result<u8> {
        if self.file.is_none() && self.settings.is_empty() {
            ensure!(!self.replace, "-replace needs a -file or settings to replace the configuration with");
            return self.format.print_response(client.get(CONFIG)).await;
        }
        let mut edit = self.file.as_deref().map_or_else(|| Ok(json!({})), read_file)?;
        for setting in &self.settings {
            let (path, text) = setting.split_once('=').with_context(|| format!("write {setting:?} as PATH=VALUE"))?;
            let mut target = &mut edit;
            for segment in path.split('.') {
                ensure!(
                    !segment.is_empty() && (target.is_object() || target.is_null()),
                    "{path:?} is not a path through objects"
                );
                target = &mut target[segment];
            }
            *target = ambiguity::read_argument(path, text)?;
        }
        client.put(CONFIG).param("replace", self.replace).json(&edit).send().await?;
        self.detach.follow(client, None).await
    }
}
