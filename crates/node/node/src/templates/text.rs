//! The text of one template, and the files that templates read.
//!
//! Invariant: no parsed template is kept between renders, since one can take a hundred times its text.

use std::io;
use std::sync::Arc;

use tarpan_model::job;
use tarpan_template::{Budget, Delimiters, ErrorKind, Template};

use super::snapshot::RenderContext;
use crate::alloc::Assignment;
use crate::files::TaskPath;

/// The most that is read of a template's source, of its own file, or by the `file` function.
pub(super) const MAX_FILE_BYTES: u64 = 16 << 20;
/// What a byte of a file costs to read, copy and digest, in the units of a [`Budget`].
const FILE_BYTE_COST: usize = 4;

pub(super) struct TemplateSource {
    assignment: Arc<Assignment>,
    number: usize,
    position: usize,
    /// What was read, for a template with a `source`.
    source: Option<String>,
}

impl TemplateSource {
    /// Reads it if need be, and checks it.
    pub fn load(
        assignment: Arc<Assignment>,
        number: usize,
        position: usize,
        context: &RenderContext,
        budget: &mut Budget,
    ) -> io::Result<Self> {
        let mut text = Self { assignment, number, position, source: None };
        let path = text.spec().source_path.clone();
        if !path.is_empty() {
            let read = context
                .task_path(&context.env.expand(&path))
                .and_then(|task_path| read(&task_path, MAX_FILE_BYTES, budget));
            let read = read.and_then(|bytes| String::from_utf8(bytes).map_err(io::Error::other));
            text.source =
                Some(read.map_err(|error| io::Error::other(format!("cannot read its source {path:?}: {error}")))?);
        }
        let template = text.parse(budget)?;
        match context.cx.config().template_function_denylist.iter().find(|name| template.calls(name)) {
            Some(name) => {
                Err(io::Error::other(format!("this node does not allow the function {name} (function_denylist)")))
            }
            None => Ok(text),
        }
    }

    fn spec(&self) -> &job::Template {
        &self.assignment.task(self.number).templates[self.position]
    }

    /// The bytes that it holds in addition to the job.
    pub fn own_bytes(&self) -> usize {
        self.source.as_ref().map_or(0, String::len)
    }

    pub fn parse(&self, budget: &mut Budget) -> io::Result<Template> {
        let spec = self.spec();
        let delimiters = Delimiters::new(&spec.left_delim, &spec.right_delim);
        let parsed = Template::parse_within(self.source.as_ref().unwrap_or(&spec.embedded_tmpl), delimiters, budget);
        Ok(parsed.map_err(template_error)?.error_on_missing_key(spec.err_missing_key))
    }
}

pub(super) fn template_error(error: tarpan_template::Error) -> io::Error {
    if error.kind == ErrorKind::Limit { over_limit(error) } else { io::Error::other(error) }
}

pub(super) fn over_limit(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::QuotaExceeded, error)
}

/// What reading at most `limit` bytes of a file costs. Nothing if it cannot be read.
pub(super) fn cost_of_reading(task_path: &TaskPath, limit: u64) -> usize {
    let size =
        task_path.root().and_then(|root| root.locate(&task_path.relative)?.metadata()).map_or(0, |found| found.len());
    size.min(limit) as usize * FILE_BYTE_COST
}

pub(super) fn read(task_path: &TaskPath, limit: u64, budget: &mut Budget) -> io::Result<Vec<u8>> {
    budget.spend(cost_of_reading(task_path, limit)).map_err(over_limit)?;
    task_path.read(limit)
}
