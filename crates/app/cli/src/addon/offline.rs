//! `addon init`, `lint` and `render`, which need no server and run no hook.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tarpan_bundle::Bundle;
use tarpan_client::Client;
use tarpan_model::id::Namespace;
use tarpan_wire::addon::File;

use super::{config, folder};
use crate::command::SUCCESS;
use crate::{input, output};

/// In each, `MODULE_NAME` stands for the module's name and `MODULE_KEY` for its key in the values.
const STARTER: [(&str, &str); 4] = [
    ("values.yaml", include_str!("starter/values.yaml")),
    ("openapi/values.yaml", include_str!("starter/schema.yaml")),
    ("templates/MODULE_NAME.nomad.hcl", include_str!("starter/job.nomad.hcl")),
    ("hooks/before-apply", include_str!("starter/hook.sh")),
];

#[derive(clap::Args)]
pub(crate) struct Offline {
    /// A file of YAML or JSON that stands in for the stored configuration
    #[arg(long, value_name = "path")]
    config: Option<String>,
    folder: String,
}

pub(super) fn bundle(files: Vec<File>) -> Result<Bundle> {
    let bundle = Bundle::read(tarpan_bundle::files_from_upload(files)?)?;
    bundle.check_for_mistakes()?;
    Ok(bundle)
}

fn namespace(client: &Client) -> Namespace {
    client.namespace().unwrap_or(Namespace::DEFAULT).into()
}

impl Offline {
    fn load(&self) -> Result<(Bundle, Value)> {
        let bundle = bundle(folder::read(&self.folder)?)?;
        let config = self.config.as_deref().map_or_else(|| Ok(json!({})), config::read_file)?;
        for key in config.as_object().into_iter().flat_map(|fields| fields.keys()) {
            bundle.check_key(key).context("-config")?;
        }
        bundle.check(&config)?;
        Ok((bundle, config))
    }

    pub fn lint(&self, client: &Client) -> Result<u8> {
        let (bundle, config) = self.load()?;
        let render_warnings = bundle.dry_render(&config, &namespace(client), &Default::default())?;
        bundle.warnings().iter().chain(&render_warnings).for_each(|warning| output::warn(warning));
        output::done(&format!("{} checked, and no errors found", output::counted(bundle.modules.len(), "module")))
    }

    pub fn render(&self, client: &Client, module: Option<&str>) -> Result<u8> {
        let (bundle, config) = self.load()?;
        let components = match module {
            Some(name) => vec![bundle.module(name)?],
            None => bundle.modules.iter().filter(|component| bundle.flag(component, &config, &Value::Null)).collect(),
        };
        let mut jobs = Vec::new();
        for component in components {
            let values = bundle.values_without_hooks(component, &config);
            let rendered = bundle.render(component, &values, &namespace(client), &Default::default());
            jobs.extend(rendered.with_context(|| {
                format!("cannot render module {} (-config can stand in for hooks)", component.owner)
            })?);
        }
        output::print_json(&serde_json::to_value(jobs)?, "    ").map(|()| SUCCESS)
    }
}

/// Adds a module to a folder, and overwrites nothing.
pub(super) fn init(folder: &str, module: &str) -> Result<u8> {
    let (_, name) = tarpan_bundle::order_and_name(module)?;
    let (key, modules) = (tarpan_bundle::values_key(name), Path::new(folder).join("modules"));
    let (own, flags) = (modules.join(module), modules.join("values.yaml"));
    ensure!(!own.exists(), "{} already exists", own.display());
    for (path, text) in STARTER {
        let file = own.join(path.replace("MODULE_NAME", name));
        fs::create_dir_all(file.parent().unwrap_or(&own)).with_context(|| format!("cannot make {}", own.display()))?;
        input::write_example(&file.to_string_lossy(), &text.replace("MODULE_NAME", name).replace("MODULE_KEY", &key))?;
        if path.starts_with("hooks/") {
            fs::set_permissions(&file, Permissions::from_mode(0o755))
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
    }
    if flags.exists() {
        return output::done(&format!(
            "Wrote {}. To switch it on, add `{key}Enabled: true` to {}",
            own.display(),
            flags.display()
        ));
    }
    input::write_example(&flags.to_string_lossy(), &format!("{key}Enabled: true\n"))?;
    output::done(&format!("Wrote {}. Next: tarpan addon apply {}", own.display(), output::shell_quoted(folder)))
}
