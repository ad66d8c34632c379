//! Turns a module's templates into jobs.
//!
//! Invariant: values reach a template as an HCL object and never as text, and its file functions see only its module.

use std::{
    io,
    path::{Component, Path, PathBuf},
    time::{Duration, Instant},
};

use serde_json::{Map, Value};
use tarpan_admission::{Context, admit};
use tarpan_jobspec::{Files, Options};
use tarpan_model::{addon::Release, id::Namespace, job::Job};

use crate::{Bundle, Part, budget::Budget, bundle::below};

/// For all templates of one module, or of all modules in a rehearsal.
const RENDER_TIME: Duration = Duration::from_secs(30);

impl Bundle {
    /// All of a module's jobs, or why one cannot run.
    pub fn render(
        &self,
        part: &Part,
        values: &Value,
        namespace: &Namespace,
        rules: &Context,
    ) -> Result<Vec<Job>, String> {
        self.render_by(Instant::now() + RENDER_TIME, part, values, namespace, rules)
    }

    fn render_by(
        &self,
        deadline: Instant,
        part: &Part,
        values: &Value,
        namespace: &Namespace,
        rules: &Context,
    ) -> Result<Vec<Job>, String> {
        part.check_for_rendering(values)?;
        let files = ModuleFiles { bundle: self, folder: &part.folder };
        let objects = Map::from_iter([("values".to_owned(), values.clone())]);
        let (budget, deadline) = (&mut Budget::default(), Some(deadline));
        let options = Options { objects, deadline, files: &files, ..Options::default() };
        let mut jobs: Vec<Job> = Vec::new();
        for template in &part.templates {
            let name = format!("{}/{template}", part.folder);
            let text =
                tarpan_jobspec::read_text(&name, &self.files[&name].content).map_err(|error| error.to_string())?;
            let written = tarpan_jobspec::parse(&name, &text, &options).map_err(|error| error.to_string())?.job;
            if let Some(other) = written["Namespace"].as_str().filter(|other| !other.is_empty() && namespace != other) {
                return Err(format!(
                    "{name}: the job names namespace {other:?}; leave that out, and it runs in the bundle's"
                ));
            }
            let mut job = admit(written, rules).map_err(|refusal| format!("{name}: {refusal}"))?.job;
            if jobs.iter().any(|other| other.id == job.id) {
                return Err(format!("{name}: another template of the module also has a job {:?}", job.id));
            }
            job.namespace = namespace.clone();
            job.meta.insert(Release::META.into(), part.owner.to_string());
            budget
                .value(&job)
                .map_err(|spent| format!("{name}: with this job, the module: {}", String::from(spent)))?;
            tarpan_model::validate::validate(&job).map_err(|violation| format!("{name}: {violation}"))?;
            jobs.push(job);
        }
        Ok(jobs)
    }

    /// Renders each module before any hook has run. What fails is an error if it is switched on and no hook or script
    /// could mend it, and otherwise one of the warnings that are given.
    pub fn rehearse(&self, config: &Value, namespace: &Namespace, rules: &Context) -> Result<Vec<String>, String> {
        let (mut warnings, deadline) = (Vec::new(), Instant::now() + RENDER_TIME);
        for part in &self.modules {
            if Instant::now() > deadline {
                return Err(format!("rendering the bundle takes longer than {} seconds", RENDER_TIME.as_secs()));
            }
            let Err(why) = self.render_by(deadline, part, &self.values_without_hooks(part, config), namespace, rules)
            else {
                continue;
            };
            let may_change = !part.hooks.is_empty() || !self.global.hooks.is_empty() || part.has_enabled_script;
            if !may_change && self.flag(part, config, &Value::Null) {
                return Err(why);
            }
            warnings.push(format!(
                "module {} cannot be rendered until a hook or its configuration mends this: {why}",
                part.owner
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
        path.components().try_fold(self.folder.to_owned(), |found, part| match part {
            Component::Normal(name) => Ok(format!("{found}/{}", name.to_string_lossy())),
            Component::CurDir | Component::RootDir => Ok(found),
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
        let paths = below(&self.bundle.files, &self.locate(folder)?).filter(|path| pattern.matches_with(path, options));
        Ok(paths.take(limit).map(PathBuf::from).collect())
    }

    fn working_folder(&self) -> io::Result<PathBuf> {
        Ok("/".into())
    }

    fn home(&self) -> io::Result<PathBuf> {
        Err(io::Error::other("a template has no home folder"))
    }
}
