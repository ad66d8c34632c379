//! Reads a bundle's files as modules. Runs nothing, and knows nothing of the cluster.
//!
//! Invariant: a bundle is accepted whole, or refused with the file and line of the error.

use std::{collections::BTreeSet, fmt, sync::Arc};

use serde_json::Value;
use tarpan_model::{addon::BundleFiles, custom::ResourceKind, id::ModuleName};

use crate::{
    BundleError, UnknownModule,
    budget::Budget,
    crd,
    document::{self, Document},
    paths::{self, order_and_name, values_key},
    schema::{self, Schema},
};

const GLOBAL: &str = "global";
/// Bounds the quadratic search for duplicate names.
pub(crate) const MAX_KIND_NAMES: usize = 4000;

/// The component that a hook, a task or a value belongs to.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    Global,
    Module(ModuleName),
}

impl Owner {
    pub fn module(&self) -> Option<&ModuleName> {
        match self {
            Self::Global => None,
            Self::Module(name) => Some(name),
        }
    }

    /// Empty for global hooks.
    pub fn label(&self) -> &str {
        self.module().map_or("", ModuleName::as_str)
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.module().map_or(GLOBAL, ModuleName::as_str))
    }
}

/// A module, or the global hooks.
pub struct Component {
    pub owner: Owner,
    pub order: u32,
    /// The top-level key of its values.
    pub key: String,
    /// Relative to the bundle's root. The paths below are relative to this folder.
    pub folder: String,
    pub hooks: Vec<String>,
    pub has_enabled_script: bool,
    pub templates: Vec<String>,
    pub kinds: Vec<ResourceKind>,
    pub(crate) defaults: Document,
    pub(crate) config_schema: Option<Schema>,
    pub(crate) values_schema: Option<Schema>,
    pub(crate) render_schema: Option<Schema>,
}

impl Component {
    pub fn flag_key(&self) -> String {
        format!("{}Enabled", self.key)
    }
}

pub struct Bundle {
    pub files: BundleFiles,
    pub global: Arc<Component>,
    /// By order, then by name.
    pub modules: Vec<Arc<Component>>,
    pub(crate) defaults: Document,
}

impl Bundle {
    pub fn read(files: BundleFiles) -> Result<Self, BundleError> {
        let budget = &mut Budget::default();
        let defaults = mapping(&files, "modules/values.yaml", budget)?.unwrap_or_default();
        let global = Arc::new(read_component(&files, "global-hooks", Owner::Global, 0, budget)?);
        let folders: BTreeSet<_> =
            paths_under(&files, "modules").filter_map(|path| Some(path.split_once('/')?.0)).collect();
        let mut modules: Vec<Arc<Component>> = Vec::new();
        for folder in folders.into_iter().filter(|folder| !folder.starts_with('.')) {
            let (order, name) = order_and_name(folder)?;
            let component =
                read_component(&files, &format!("modules/{folder}"), Owner::Module(name.into()), order, budget)?;
            if let Some(other) = modules.iter().find(|other| other.owner == component.owner) {
                return Err(BundleError::DuplicateModule {
                    folder: component.folder,
                    other: other.folder.clone(),
                    name: name.into(),
                });
            }
            modules.push(Arc::new(component));
        }
        modules.sort_by_key(|component| (component.order, component.owner.clone()));
        let kinds: Vec<_> =
            modules.iter().flat_map(|component| component.kinds.iter().map(move |kind| (component, kind))).collect();
        if kinds.iter().flat_map(|(_, kind)| kind.names()).count() > MAX_KIND_NAMES {
            return Err(BundleError::TooManyKindNames);
        }
        for (at, (component, kind)) in kinds.iter().enumerate() {
            if let Some((other, _)) =
                kinds[..at].iter().find(|(_, other)| kind.names().any(|name| other.is_called(name)))
            {
                return Err(BundleError::DuplicateKindName {
                    folder: component.folder.clone(),
                    other: other.folder.clone(),
                    kind: kind.kind.clone(),
                });
            }
        }
        Ok(Self { files, global, modules, defaults })
    }

    pub fn components(&self) -> impl Iterator<Item = &Arc<Component>> {
        [&self.global].into_iter().chain(&self.modules)
    }

    pub fn module(&self, name: &str) -> Result<&Arc<Component>, UnknownModule> {
        self.modules.iter().find(|component| component.owner.label() == name).ok_or_else(|| {
            let known = self.modules.iter().map(|component| component.owner.label().to_owned()).collect();
            UnknownModule { name: name.into(), known }
        })
    }

    /// A warning for each script that has no effect.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for component in self.components() {
            let (folder, is_module) = (&component.folder, component.owner.module().is_some());
            let hook_folder = hook_folder(&self.files, folder, &component.owner);
            for path in paths_under(&self.files, folder) {
                let file = &self.files[&format!("{folder}/{path}")];
                let would_run =
                    (is_module && path == "enabled") || (path.starts_with(hook_folder) && paths::is_hook_path(path));
                if would_run && !file.executable && document::text(&file.content).is_ok_and(|it| it.starts_with("#!")) {
                    warnings.push(format!("{folder}/{path}: it is not executable, so it never runs"));
                }
            }
        }
        warnings
    }

    /// Whether a top-level key of the values is a component's key or a module's flag.
    pub fn is_known_key(&self, key: &str) -> bool {
        key == GLOBAL || self.modules.iter().any(|component| key == component.key || key == component.flag_key())
    }
}

/// The sorted paths under a folder, relative to it.
pub(crate) fn paths_under<'a>(files: &'a BundleFiles, folder: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let prefix = format!("{folder}/");
    files.range(prefix.clone()..).map_while(move |(path, _)| path.strip_prefix(&prefix))
}

fn mapping(files: &BundleFiles, path: &str, budget: &mut Budget) -> Result<Option<Document>, BundleError> {
    files.get(path).map(|file| charge_document(Document::mapping(path, &file.content)?, budget)).transpose()
}

/// YAML aliases can expand a small file greatly, and a bundle has many files.
fn charge_document(document: Document, budget: &mut Budget) -> Result<Document, BundleError> {
    // Doubled to cover its line index and the copies of a schema.
    let bytes = 2 * tarpan_model::weight::of(&document.value);
    budget.charge_bytes(bytes).map_err(|source| BundleError::OverBudget { at: document.locate(""), source })?;
    Ok(document)
}

/// Global hooks may also lie directly in their folder.
fn hook_folder(files: &BundleFiles, folder: &str, owner: &Owner) -> &'static str {
    let has_folder = || paths_under(files, folder).any(|path| path.starts_with("hooks/"));
    if *owner == Owner::Global && !has_folder() { "" } else { "hooks/" }
}

fn read_component(
    files: &BundleFiles,
    folder: &str,
    owner: Owner,
    order: u32,
    budget: &mut Budget,
) -> Result<Component, BundleError> {
    let file = |path: &str| &files[&format!("{folder}/{path}")];
    let within = |inner: &'static str| paths_under(files, folder).filter(move |path| path.starts_with(inner));
    let is_hook = |path: &&str| file(path).executable && paths::is_hook_path(path);
    let hooks = within(hook_folder(files, folder, &owner)).filter(is_hook).map(str::to_owned).collect();
    let (mut templates, mut kinds) = (Vec::new(), Vec::new());
    if let Some(module) = owner.module() {
        for path in within("templates/").filter(|path| path.ends_with(".nomad.hcl")) {
            let name = format!("{folder}/{path}");
            let text = tarpan_jobspec::read_text(&name, &file(path).content)?;
            tarpan_jobspec::check_syntax(&name, &text)?;
            templates.push(path.to_owned());
        }
        for path in within("crds/").filter(|path| paths::is_crd(path)) {
            for document in Document::all(&format!("{folder}/{path}"), &file(path).content)? {
                kinds.push(crd::read(&charge_document(document, budget)?, module, budget)?);
            }
        }
    }
    let [config_schema, values_schema, render_schema] = read_schemas(files, folder, budget)?;
    let is_module = owner != Owner::Global;
    Ok(Component {
        key: values_key(&owner.to_string()),
        has_enabled_script: is_module && files.get(&format!("{folder}/enabled")).is_some_and(|file| file.executable),
        defaults: mapping(files, &format!("{folder}/values.yaml"), budget)?.filter(|_| is_module).unwrap_or_default(),
        folder: folder.to_owned(),
        owner,
        order,
        hooks,
        templates,
        kinds,
        config_schema,
        values_schema,
        render_schema,
    })
}

/// The schemas of the configuration, of the values, and of the values at render time.
fn read_schemas(files: &BundleFiles, folder: &str, budget: &mut Budget) -> Result<[Option<Schema>; 3], BundleError> {
    let compile = |document: &Document, source: Value, budget: &mut Budget| {
        Schema::new(source, budget)
            .map_err(|source| BundleError::Schema { at: document.locate(&source.pointer), source })
    };
    let config = mapping(files, &format!("{folder}/openapi/config-values.yaml"), budget)?;
    let config_schema =
        config.as_ref().map(|document| compile(document, document.value.clone(), budget)).transpose()?;
    let Some(values) = mapping(files, &format!("{folder}/openapi/values.yaml"), budget)? else {
        return Ok([config_schema, None, None]);
    };
    let mut source = values.value.clone();
    match (values.value.get("x-extend"), &config) {
        (None, _) => {}
        (Some(asked), Some(config)) if asked["schema"] == "config-values.yaml" => {
            schema::extend(&mut source, &config.value)
        }
        _ => return Err(BundleError::BadExtend { at: values.locate("/x-extend") }),
    }
    let values_schema = compile(&values, source.clone(), budget)?;
    schema::for_rendering(&mut source);
    Ok([config_schema, Some(values_schema), Some(compile(&values, source, budget)?)])
}
