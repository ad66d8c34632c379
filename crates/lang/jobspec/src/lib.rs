//! Reads job files, in HCL2 or JSON, into the job as written.
//!
//! Invariant: the result is the JSON that `nomad job run -output` prints for the same file, with no server default
//! filled in. Memory is bounded whatever the input, and time by a deadline. Knows nothing of what makes a job valid,
//! and reaches the disk only through [`Files`].

mod decode;
mod diagnostic;
mod error;
mod eval;
mod files;
mod formatter;
mod functions;
mod json;
mod json_syntax;
mod limits;
mod number;
mod schema;
mod syntax;
mod types;
mod value;
mod variables;

use std::collections::BTreeMap;

use hcl_edit::Span;
use hcl_edit::structure::{Block, Body, Structure};
use serde::ser::SerializeStruct;
use serde_json::{Map, Value as Json};

use diagnostic::RawError;
pub use diagnostic::{Diagnostic, Error};
use eval::Evaluator;
pub use files::{Files, LocalFiles, NoFiles};
pub use formatter::format;
pub use json::{Mismatch, normalize, to_output};
pub use schema::BlockSchema;
use syntax::Source;
pub use syntax::read_text;

/// Everything that a job file can see besides itself.
pub struct Options<'a> {
    /// `-var` flags. They win over variable files, which win over the environment.
    pub vars: Vec<(String, String)>,
    pub var_files: Vec<VarFile>,
    /// The process's environment. Only `NOMAD_VAR_*` and `TARPAN_VAR_*` are read.
    pub env: Vec<(String, String)>,
    /// Makes a value for an undeclared variable a warning, not an error.
    pub allow_undeclared: bool,
    /// Further top-level names, beside `var` and `local`.
    pub objects: Map<String, Json>,
    pub files: &'a dyn Files,
    /// When to stop evaluating. For untrusted input.
    pub deadline: Option<std::time::Instant>,
    /// Called at each step. Evaluation stops once it returns true.
    pub is_cancelled: &'a dyn Fn() -> bool,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self {
            vars: Vec::new(),
            var_files: Vec::new(),
            env: Vec::new(),
            allow_undeclared: false,
            objects: Map::new(),
            files: &NoFiles,
            deadline: None,
            is_cancelled: &|| false,
        }
    }
}

/// A file of variable values, in HCL or JSON.
#[derive(Clone, Debug)]
pub struct VarFile {
    pub name: String,
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct Parsed {
    /// The job as written, without the `{"Job": …}` wrapper.
    pub job: Json,
    pub submission: Submission,
    pub warnings: Vec<Diagnostic>,
}

/// What a server keeps so that the file can be shown and parsed again. Serialises to the API's form.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Submission {
    pub source: String,
    /// `hcl2` or `json`.
    pub format: &'static str,
    /// The values that came from flags and the environment.
    pub variable_flags: BTreeMap<String, String>,
    /// The variable files, one after the other.
    pub variables: String,
}

impl serde::Serialize for Submission {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut out = serializer.serialize_struct("Submission", 4)?;
        out.serialize_field("Source", &self.source)?;
        out.serialize_field("Format", self.format)?;
        out.serialize_field("VariableFlags", &self.variable_flags)?;
        out.serialize_field("Variables", &self.variables)?;
        out.end()
    }
}

/// Reads a job file in HCL2's native or JSON syntax, or in the API's JSON form. `name` appears in errors only.
pub fn parse(name: &str, text: &str, options: &Options) -> Result<Parsed, Error> {
    let source = Source::new(name, text)?;
    if !syntax::is_json(text) {
        return parse_hcl(source, text, options);
    }
    let object = json::read_object(&source)?;
    if json_syntax::has_job_block(&object) {
        drop(object);
        return parse_hcl(json_syntax::to_native(source)?, text, options);
    }
    if !options.vars.is_empty() || !options.var_files.is_empty() {
        return Err(Diagnostic::about(name, "a JSON job has no variables, so -var and -var-file cannot be used").into());
    }
    parse_api_form(source, object)
}

/// Checks what can be known of an HCL2 job file without evaluating it.
pub fn check_syntax(name: &str, text: &str) -> Result<(), Error> {
    let (source, body) = Source::new(name, text)?.parse_body()?;
    Ok(job_block(&body).map(drop).map_err(|error| source.diagnose(error))?)
}

/// Reads a job in the API's JSON form, with or without the `{"Job": …}` wrapper.
pub fn parse_json(name: &str, text: &str) -> Result<Parsed, Error> {
    let source = Source::new(name, text)?;
    let object = json::read_object(&source)?;
    if json_syntax::has_job_block(&object) {
        let error = RawError::new(None, "this job is in HCL's JSON syntax, not in the API's form");
        return Err(source.diagnose(error.hint("leave out -json")).into());
    }
    parse_api_form(source, object)
}

fn parse_api_form(source: Source, object: Map<String, Json>) -> Result<Parsed, Error> {
    let job = json::read_job(&source, object)?;
    let submission = Submission { source: source.text, format: "json", ..Submission::default() };
    Ok(Parsed { job, submission, warnings: Vec::new() })
}

/// `text` is the file as the user wrote it.
fn parse_hcl(source: Source, text: &str, options: &Options) -> Result<Parsed, Error> {
    let (source, body) = source.parse_body()?;
    let job = job_block(&body).map_err(|error| source.diagnose(error))?;
    let inputs = variables::resolve(&source, &body, options)?;

    let mut evaluator = Evaluator::new(&source.text, options);
    for (name, object) in &options.objects {
        evaluator.bind(name, value::Value::from_json(object));
    }
    evaluator.bind("var", inputs.values);
    let replaced = evaluator.define_locals(&body).map_err(|error| source.diagnose(error))?;

    let decoded = decode::job(&mut evaluator, job, source.is_translated());
    let diagnose = |errors: Vec<RawError>| errors.into_iter().map(|error| source.diagnose(error)).collect::<Vec<_>>();
    if !decoded.errors.is_empty() {
        return Err(Error { diagnostics: diagnose(decoded.errors) });
    }
    let mut warnings = inputs.warnings;
    warnings.extend(diagnose([replaced, decoded.warnings].concat()));
    let files: Vec<_> = options.var_files.iter().map(|file| syntax::clean(&file.text)).collect();
    let submission = Submission {
        source: syntax::clean(text),
        format: "hcl2",
        variable_flags: inputs.flags,
        variables: files.join("\n"),
    };
    Ok(Parsed { job: decoded.job, submission, warnings })
}

/// Checks the top level of a file, and finds its one job.
fn job_block(body: &Body) -> Result<&Block, RawError> {
    const TOP_LEVEL: [&str; 4] = ["job", "variable", "variables", "locals"];
    let mut job = None;
    for item in body {
        let block = match item {
            Structure::Block(block) => block,
            Structure::Attribute(attribute) => {
                let message = format!("argument \"{}\" is outside the job", attribute.key.as_str());
                return Err(
                    RawError::new(attribute.key.span(), message).hint("move it into the job block, or into locals")
                );
            }
        };
        let kind = block.ident.as_str();
        if !TOP_LEVEL.contains(&kind) {
            let error =
                RawError::new(block.ident.span(), format!("a \"{kind}\" block cannot be at the top of a job file"));
            return Err(error.suggest(kind, TOP_LEVEL).or_hint("look for a } above that closes the job too early"));
        }
        if kind == "job" && job.replace(block).is_some() {
            return Err(
                RawError::new(block.ident.span(), "a file holds only one job").hint("move this job to its own file")
            );
        }
    }
    job.ok_or_else(|| RawError::new(None, "there is no job in this file").hint("a job starts with: job \"name\" {"))
}
