//! Reads a job file, with its variables, into the job that is sent to the servers.
//!
//! Invariant: a namespace or region in the file wins over the flags, as in Nomad.

use anyhow::{Result, ensure};
use serde_json::Value;
use tarpan_client::{Client, Request};
use tarpan_jobspec::{LocalFiles, Options, Parsed, VarFile};
use tarpan_model::id::{JobKey, Namespace};
use tarpan_wire::job::Submission;

use crate::{input, output};

// How a job file is read. Not a doc comment, which would replace the help of the commands that flatten it.
#[derive(Debug, Clone, clap::Args)]
pub struct JobOptions {
    /// Set one of the file's variables. May be repeated
    #[arg(long, value_name = "key=value", value_parser = input::pair)]
    var: Vec<(String, String)>,
    /// Set variables from a file of HCL or JSON. May be repeated
    #[arg(long, value_name = "file")]
    var_file: Vec<String>,
    /// Read the job as JSON, which is also done for any file that starts with {
    #[arg(long, conflicts_with_all = ["var", "var_file"])]
    json: bool,
    /// Refuse a value for a variable that the file does not declare
    #[arg(long, default_value_t = true)]
    hcl2_strict: bool,
}

impl JobOptions {
    /// Reads a file, or standard input for `-`, and prints any warnings.
    pub async fn load(&self, path: &str) -> Result<JobFile> {
        let (file, warnings) = self.read(path)?;
        warnings.iter().for_each(|warning| output::warn(warning));
        Ok(file)
    }

    pub(super) fn read(&self, path: &str) -> Result<(JobFile, Vec<String>)> {
        ensure!(!path.contains("://"), "a job is not fetched from a URL; download it, or pipe it in and name it -");
        let (name, text) = (input::name(path), input::text(path)?);
        let parsed = if self.json {
            tarpan_jobspec::parse_json(name, &text)
        } else {
            tarpan_jobspec::parse(name, &text, &self.options()?)
        };
        let Parsed { job, submission, warnings } = parsed?;
        let tarpan_jobspec::Submission { source, format, variable_flags, variables } = submission;
        let submission =
            Submission { source, format: format.into(), variable_flags, variables, ..Submission::default() };
        Ok((JobFile { job, submission }, warnings.iter().map(ToString::to_string).collect()))
    }

    fn options(&self) -> Result<Options<'static>> {
        let var_files = self.var_file.iter().map(|path| Ok(VarFile { name: path.clone(), text: input::text(path)? }));
        let env = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Ok(Options {
            vars: self.var.clone(),
            var_files: var_files.collect::<Result<_>>()?,
            env: env.collect(),
            allow_undeclared: !self.hcl2_strict,
            files: &LocalFiles,
            ..Options::default()
        })
    }

    /// The flags that read the file in the same way again.
    pub(super) fn flags(&self) -> Vec<String> {
        let vars = self.var.iter().map(|(key, value)| format!("-var={key}={value}"));
        let files = self.var_file.iter().map(|path| format!("-var-file={path}"));
        vars.chain(files).chain((!self.hcl2_strict).then(|| "-hcl2-strict=false".to_owned())).collect()
    }
}

/// A job as its author wrote it.
#[derive(Debug, Clone)]
pub struct JobFile {
    pub(super) job: Value,
    pub(super) submission: Submission,
}

impl JobFile {
    /// Its namespace is `default` unless the file names another.
    pub fn key(&self) -> JobKey {
        JobKey::new(self.text("Namespace").unwrap_or(Namespace::DEFAULT), self.id())
    }

    pub fn json(&self) -> &Value {
        &self.job
    }

    pub(super) fn id(&self) -> &str {
        self.text("ID").or(self.text("Name")).unwrap_or_default()
    }

    pub(super) fn text(&self, field: &str) -> Option<&str> {
        self.job.get(field)?.as_str().filter(|text| !text.is_empty())
    }

    pub(super) fn has(&self, field: &str) -> bool {
        self.job.get(field).is_some_and(|value| !value.is_null())
    }

    /// A client in the namespace that the job goes to.
    pub(super) fn namespaced_client(&self, client: &Client) -> Client {
        let chosen = client.namespace().filter(|namespace| *namespace != "*");
        client.in_namespace(self.text("Namespace").or(chosen).unwrap_or(Namespace::DEFAULT))
    }

    pub(super) fn with_region<T>(&self, request: Request<T>) -> Request<T> {
        request.optional("region", self.text("Region").filter(|region| *region != "global"))
    }
}
