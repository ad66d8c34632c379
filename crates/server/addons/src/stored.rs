//! The stored configuration, and the checks that a bundle or an edit passes before it is written.
//!
//! Invariant: the stored bundle and configuration are always consistent, since each write names the other that it was
//! checked against.

use serde_json::Value;
use tarpan_admission::AdmissionSettings;
use tarpan_bundle::{
    Bundle, BundleError, RenderError, UnknownKey, ValuesError, ambiguity,
    document::DocumentError,
    values::{self, ValueTooLarge},
};
use tarpan_control::{Control, KeyError};
use tarpan_model::{Index, Labels, id::Namespace, variable::Variable};
use tarpan_state::{
    Snapshot,
    command::{PutAddonConfig, PutBundle},
};
use tarpan_wire::addon::Upload;

/// It is encrypted like a variable, at a path that no variable can have.
const PATH: &str = "add-ons:config";
const ITEM: &str = "json";
/// Each is compared with the keys of all modules, and a configuration may have 100,000.
const MAX_KEYS_SPELLCHECKED: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum StoredConfigError {
    #[error("cannot open the add-ons' configuration")]
    Decrypt(#[source] KeyError),
    #[error("cannot encrypt the add-ons' configuration")]
    Encrypt(#[source] KeyError),
    #[error("the add-ons' configuration is damaged")]
    Damaged,
    #[error(transparent)]
    TooLarge(#[from] ValueTooLarge),
}

/// Why an upload of a bundle, or an edit of the configuration, is refused.
#[derive(Debug, thiserror::Error)]
pub enum AdmitError {
    #[error(transparent)]
    Bundle(#[from] BundleError),
    #[error(transparent)]
    Values(#[from] ValuesError),
    #[error(transparent)]
    Render(#[from] RenderError),
    #[error(transparent)]
    StoredConfig(#[from] StoredConfigError),
    #[error("the bundle has no module and no global hook; to take all add-ons out, use `tarpan addon remove`")]
    EmptyBundle,
    #[error("the configuration must be an object")]
    NotObject,
    #[error(transparent)]
    UnknownKey(#[from] UnknownKey),
    #[error("the stored configuration has a key to correct, or to remove with `tarpan addon config {}=null`", .0.key)]
    MisspeltKey(#[source] UnknownKey),
}

/// The configuration with its modify index, which is 0 if none is stored.
pub fn read_config(
    control: &Control,
    view: &Snapshot,
    namespace: &Namespace,
) -> Result<(Value, Index), StoredConfigError> {
    let Some(row) = view.addon_config(namespace) else { return Ok((values::empty(), 0)) };
    let sealed =
        Variable { namespace: namespace.clone(), path: PATH.into(), items: row.sealed.clone(), ..Variable::default() };
    let items = control.open(&sealed).map_err(StoredConfigError::Decrypt)?;
    let config = items.get(ITEM).and_then(|json| serde_json::from_str(json).ok()).filter(Value::is_object);
    Ok((config.ok_or(StoredConfigError::Damaged)?, row.modify_index))
}

pub(crate) fn write_config(
    control: &Control,
    namespace: &Namespace,
    config: &Value,
    config_index: Index,
    files_index: Index,
) -> Result<PutAddonConfig, StoredConfigError> {
    values::check_size("the configuration", config)?;
    let sealed = control.seal(namespace, &PATH.into(), &Labels::from([(ITEM.into(), config.to_string())]));
    let sealed = sealed.map_err(StoredConfigError::Encrypt)?;
    Ok(PutAddonConfig { namespace: namespace.clone(), sealed, config_index, files_index })
}

pub fn admit_bundle(
    control: &Control,
    view: &Snapshot,
    namespace: &Namespace,
    upload: Upload,
    rules: &AdmissionSettings,
) -> Result<PutBundle, AdmitError> {
    let bundle = Bundle::read(tarpan_bundle::files_from_upload(upload.files)?)?;
    if bundle.modules.is_empty() && bundle.global.hooks.is_empty() {
        return Err(AdmitError::EmptyBundle);
    }
    bundle.check_for_mistakes()?;
    let (config, config_index) = read_config(control, view, namespace)?;
    // Keys that were stored with no bundle have not been checked. Those of modules that are gone may stay.
    if view.bundle(namespace).is_none() {
        let keys = config.as_object().into_iter().flat_map(|fields| fields.keys());
        let unknown = keys.filter(|key| !bundle.is_known_key(key)).take(MAX_KEYS_SPELLCHECKED);
        for key in unknown.filter(|key| bundle.meant_key(key).is_some()) {
            bundle.check_key(key).map_err(AdmitError::MisspeltKey)?;
        }
    }
    bundle.check(&config)?;
    bundle.dry_render(&config, namespace, rules)?;
    Ok(PutBundle { namespace: namespace.clone(), files: bundle.files, config_index })
}

/// Refuses a request's JSON if a value of it would not arrive as it was typed.
pub fn check_body(body: &[u8]) -> Result<(), DocumentError> {
    ambiguity::check("the body", body)
}

/// `edit` is a JSON merge patch, or else the whole new configuration.
pub fn admit_config(
    control: &Control,
    view: &Snapshot,
    namespace: &Namespace,
    edit: &Value,
    replaces: bool,
) -> Result<PutAddonConfig, AdmitError> {
    let Value::Object(edited) = edit else { return Err(AdmitError::NotObject) };
    let (old, config_index) = read_config(control, view, namespace)?;
    let mut config = if replaces { edit.clone() } else { old.clone() };
    if !replaces {
        json_patch::merge(&mut config, edit);
    }
    let stored = view.bundle(namespace);
    if let Some(stored) = stored {
        let bundle = Bundle::read(stored.files.clone())?;
        for key in edited.keys().filter(|key| !config[key].is_null() && config[key] != old[key]) {
            bundle.check_key(key)?;
        }
        bundle.check(&config)?;
    }
    Ok(write_config(control, namespace, &config, config_index, stored.map_or(0, |stored| stored.files_index))?)
}
