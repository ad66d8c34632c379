//! Refuses what can be read, but would not do what its author meant: a value that changes, or a key or file that nothing
//! reads.
//!
//! Invariant: only what is being submitted is checked for these. A stored bundle is read without them.

use serde_json::Value;

use crate::{
    Bundle, BundleError, Component,
    ambiguity::{self, Reason},
    bundle::paths_under,
    document::Document,
    schema::declared_type,
};

/// A key at the top of the values or the configuration.
#[derive(Debug, thiserror::Error)]
#[error("no module has the key {key:.130?}; {hint}")]
pub struct UnknownKey {
    pub key: String,
    hint: String,
}

const VALUES: &str = "values.yaml";
const SCHEMAS: [&str; 2] = ["openapi/values.yaml", "openapi/config-values.yaml"];

impl Bundle {
    pub fn check_for_mistakes(&self) -> Result<(), BundleError> {
        self.check_file_names("modules", &[VALUES])?;
        self.check_values_file(&self.defaults)?;
        for key in keys(&self.defaults) {
            self.check_key(key)
                .map_err(|source| BundleError::UnknownKey { at: self.defaults.locate_key(key), source })?;
        }
        self.components().try_for_each(|component| self.check_component(component))
    }

    /// A key at the top must be a component's, or a module's flag.
    pub fn check_key(&self, key: &str) -> Result<(), UnknownKey> {
        if self.is_known_key(key) {
            return Ok(());
        }
        let hint = match self.meant_key(key) {
            Some(meant) => format!("did you mean {meant}?"),
            None => {
                let known: Vec<_> = self.components().map(|component| component.key.as_str()).collect();
                format!("there are {}, and each module's flag", known.join(", "))
            }
        };
        Err(UnknownKey { key: key.into(), hint })
    }

    /// The known key that this one is, or is a misspelling of.
    pub fn meant_key(&self, key: &str) -> Option<String> {
        let flags = self.modules.iter().map(|module| module.flag_key());
        let known: Vec<_> = self.components().map(|component| component.key.clone()).chain(flags).collect();
        tarpan_text::nearest(key, known.iter().map(String::as_str)).map(str::to_owned)
    }

    fn check_component(&self, component: &Component) -> Result<(), BundleError> {
        let Component { folder, defaults, key: own, .. } = component;
        self.check_file_names(folder, &[VALUES, SCHEMAS[0], SCHEMAS[1]])?;
        let values = format!("{folder}/{VALUES}");
        if component.owner.module().is_none() && self.files.contains_key(&values) {
            return Err(BundleError::UnreadFile { path: values, meant: format!("modules/{VALUES}") });
        }
        self.check_values_file(defaults)?;
        if let Some(key) = keys(defaults).find(|key| *key != own) {
            return Err(BundleError::ForeignKey { at: defaults.locate_key(key), key: key.clone(), own: own.clone() });
        }
        for path in paths_under(&self.files, folder) {
            let full = format!("{folder}/{path}");
            if path.starts_with("templates/") && path.ends_with(".nomad") {
                return Err(BundleError::UnreadFile { meant: format!("{full}.hcl"), path: full });
            }
            if SCHEMAS.contains(&path) || (component.owner.module().is_some() && crate::paths::is_crd(path)) {
                self.check_schema_file(&full)?;
            }
        }
        Ok(())
    }

    /// Such as `values.yml`, or `Values.yaml`.
    fn check_file_names(&self, folder: &str, read: &[&str]) -> Result<(), BundleError> {
        for path in paths_under(&self.files, folder).filter(|path| !read.contains(path)) {
            let usual = path.to_lowercase().replace(".yml", ".yaml").replace('_', "-");
            let meant = format!("{folder}/{usual}");
            if read.contains(&usual.as_str()) && !self.files.contains_key(&meant) {
                return Err(BundleError::UnreadFile { path: format!("{folder}/{path}"), meant });
            }
        }
        Ok(())
    }

    /// A flag, or a field that a schema types, may be spelt in any way.
    fn check_values_file(&self, document: &Document) -> Result<(), BundleError> {
        let Some(file) = self.files.get(&document.file) else { return Ok(()) };
        Ok(ambiguity::check_unsettled(&document.file, &file.content, &|_, path, reason| match path {
            [flag] => reason == Reason::Word && flag.ends_with("Enabled"),
            [key, inner @ ..] => self
                .components()
                .filter(|component| component.key == *key)
                .flat_map(|component| component.values_schema.iter().chain(&component.config_schema))
                .filter_map(|schema| schema.declared_type(inner))
                .any(|declared| reason.is_settled_by(declared)),
            [] => false,
        })?)
    }

    /// Only defaults and choices are values. The other keywords have types of their own.
    fn check_schema_file(&self, name: &str) -> Result<(), BundleError> {
        let bytes = &self.files[name].content;
        let documents = Document::all(name, bytes)?;
        Ok(ambiguity::check_unsettled(name, bytes, &|number, path, reason| {
            let Some(root) = documents.get(number).map(|document| &document.value) else { return false };
            let (mut schema, mut is_name) = (root, false);
            for (at, step) in path.iter().enumerate() {
                if !is_name && (step == "default" || step == "enum") {
                    let inner = path.get(at + 1 + usize::from(step == "enum")..).unwrap_or_default();
                    return declared_type(root, schema, inner).is_some_and(|declared| reason.is_settled_by(declared));
                }
                is_name = !is_name && step == "properties";
                schema = match schema {
                    Value::Array(_) => &schema[step.parse().unwrap_or(usize::MAX)],
                    _ => &schema[step],
                };
            }
            !matches!(reason, Reason::DuplicateKey | Reason::InvisibleSpace | Reason::Comment)
        })?)
    }
}

fn keys(document: &Document) -> impl Iterator<Item = &String> {
    document.value.as_object().into_iter().flat_map(|fields| fields.keys())
}
