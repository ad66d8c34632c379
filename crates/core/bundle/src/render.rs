//! Turns a module's templates into jobs.
//!
//! Invariant: values reach a template as an HCL object and never as text, and its file functions see only its module.

use std::{
    io,
    path::{self, Path, PathBuf},
    time::{Duration, Instant},
};

use serde_json::{Map, Value};
use tarpan_admission::{AdmissionError, AdmissionSettings, admit};
use tarpan_jobspec::{Files, Options};
use tarpan_model::{
    addon::Release,
    id::{JobId, Namespace},
    job::Job,
    validate,
};
use tarpan_text::error_chain;

use crate::{
    Bundle, Component, ValuesError,
    budget::{Budget, OverBudget},
    bundle::paths_under,
};

/// For all templates of one module, or of all modules in a dry render.
const RENDER_TIME: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    #[error(transparent)]
    Values(#[from] ValuesError),
    #[error(transparent)]
    Template(#[from] tarpan_jobspec::Error),
    #[error("{file}: the job names namespace {namespace:?}; leave that out, and it runs in the bundle's")]
    ForeignNamespace { file: String, namespace: String },
    #[error("{file}")]
    Refused { file: String, source: AdmissionError },
    #[error("{file}")]
    Invalid { file: String, source: Box<validate::Violation> },
    #[error("{file}: another template of the module also has a job {id:?}")]
    DuplicateJob { file: String, id: JobId },
    #[error("{file}: with this job, the module")]
    OverBudget { file: String, source: OverBudget },
    #[error("rendering the bundle takes longer than {} seconds", RENDER_TIME.as_secs())]
    TimedOut,
}

impl Bundle {
    /// All of a module's jobs, or why one cannot run.
    pub fn render(
        &self,
        component: &Component,
        values: &Value,
        namespace: &Namespace,
        rules: &AdmissionSettings,
    ) -> Result<Vec<Job>, RenderError> {
        self.render_until(Instant::now() + RENDER_TIME, component, values, namespace, rules)
    }

    fn render_until(
        &self,
        deadline: Instant,
        component: &Component,
        values: &Value,
        namespace: &Namespace,
        rules: &AdmissionSettings,
    ) -> Result<Vec<Job>, RenderError> {
        component.check_for_rendering(values)?;
        let files = ModuleFiles { bundle: self, folder: &component.folder };
        let objects = Map::from_iter([("values".to_owned(), values.clone())]);
        let (budget, deadline) = (&mut Budget::default(), Some(deadline));
        let options = Options { objects, deadline, files: &files, ..Options::default() };
        let mut jobs: Vec<Job> = Vec::new();
        for template in &component.templates {
            let name = format!("{}/{template}", component.folder);
            let text = tarpan_jobspec::read_text(&name, &self.files[&name].content)?;
            let written = tarpan_jobspec::parse(&name, &text, &options)?.job;
            if let Some(other) = written["Namespace"].as_str().filter(|other| !other.is_empty() && namespace != other) {
                return Err(RenderError::ForeignNamespace { file: name, namespace: other.into() });
            }
            let mut job =
                admit(written, rules).map_err(|source| RenderError::Refused { file: name.clone(), source })?.job;
            if jobs.iter().any(|other| other.id == job.id) {
                return Err(RenderError::DuplicateJob { file: name, id: job.id });
            }
            job.namespace = namespace.clone();
            job.meta.insert(Release::META.into(), component.owner.to_string());
            budget.charge_value(&job).map_err(|source| RenderError::OverBudget { file: name.clone(), source })?;
            validate::validate(&job).map_err(|error| RenderError::Invalid { file: name, source: error.into() })?;
            jobs.push(job);
        }
        Ok(jobs)
    }

    /// Renders each module before any hook has run. A failure is an error if the module is enabled and no hook or
    /// script could fix it. Other failures are returned as warnings.
    pub fn dry_render(
        &self,
        config: &Value,
        namespace: &Namespace,
        rules: &AdmissionSettings,
    ) -> Result<Vec<String>, RenderError> {
        let (mut warnings, deadline) = (Vec::new(), Instant::now() + RENDER_TIME);
        for component in &self.modules {
            if Instant::now() > deadline {
                return Err(RenderError::TimedOut);
            }
            let Err(error) =
                self.render_until(deadline, component, &self.values_without_hooks(component, config), namespace, rules)
            else {
                continue;
            };
            let may_change =
                !component.hooks.is_empty() || !self.global.hooks.is_empty() || component.has_enabled_script;
            if !may_change && self.flag(component, config, &Value::Null) {
                return Err(error);
            }
            warnings.push(format!(
                "module {} cannot be rendered until a hook or its configuration mends this: {}",
                component.owner,
                error_chain(&error)
            ));
        }
        Ok(warnings)
    }
}

struct ModuleFiles<'a> {
    bundle: &'a Bundle,
    folder: &'a str,
}

impl ModuleFiles<'_> {
    fn locate(&self, path: &Path) -> io::Result<String> {
        path.components().try_fold(self.folder.to_owned(), |found, segment| match segment {
            path::Component::Normal(name) => Ok(format!("{found}/{}", name.to_string_lossy())),
            path::Component::CurDir | path::Component::RootDir => Ok(found),
            _ => Err(io::Error::new(io::ErrorKind::PermissionDenied, "a template reads only files of its own module")),
        })
    }
}

impl Files for ModuleFiles<'_> {
    fn read(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let content = &self.bundle.files.get(&self.locate(path)?).ok_or(io::ErrorKind::NotFound)?.content;
        Ok(content.iter().copied().take(usize::try_from(limit).unwrap_or(usize::MAX)).collect())
    }

    fn matching(&self, folder: &Path, pattern: &str, limit: usize) -> io::Result<Vec<PathBuf>> {
        let pattern = glob::Pattern::new(pattern).map_err(io::Error::other)?;
        let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        let paths =
            paths_under(&self.bundle.files, &self.locate(folder)?).filter(|path| pattern.matches_with(path, options));
        Ok(paths.take(limit).map(PathBuf::from).collect())
    }

    fn working_folder(&self) -> io::Result<PathBuf> {
        Ok("/".into())
    }

    fn home(&self) -> io::Result<PathBuf> {
        Err(io::Error::other("a template has no home folder"))
    }
}
