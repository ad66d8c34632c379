//! Input variables: their declarations, and the values given for them.
//!
//! Invariant: each variable ends with one value of its type that passes its validations. Later sources win: the
//! default, the environment, variable files in order, flags in order.

use std::collections::BTreeMap;

use hcl_edit::Span as _;
use hcl_edit::expr::Expression;
use hcl_edit::structure::{Block, Body, Structure};

use crate::diagnostic::{Diagnostic, Error, RawError, Span};
use crate::error::{Subject, ValueError};
use crate::eval::Evaluator;
use crate::limits::MAX_DIAGNOSTICS;
use crate::syntax::{self, Source};
use crate::types::Type;
use crate::value::{Entries, Value};
use crate::{Options, VarFile, json, json_syntax};

pub struct Inputs {
    /// The object `var`.
    pub values: Value,
    /// What the environment and the flags gave, as text.
    pub flags: BTreeMap<String, String>,
    pub warnings: Vec<Diagnostic>,
}

struct Variable<'b> {
    span: Span,
    ty: Option<Type>,
    value: Option<Value>,
    /// Conditions, each with its error message.
    validations: Vec<(&'b Expression, &'b Expression)>,
}

type Variables<'b> = BTreeMap<String, Variable<'b>>;

pub fn resolve(source: &Source, file: &Body, options: &Options) -> Result<Inputs, Error> {
    let mut variables = declarations(source, file, options).map_err(|error| source.diagnose(error))?;
    let mut flags = BTreeMap::new();
    let (mut undeclared, mut warnings) = (Vec::new(), Vec::new());

    for prefix in ["NOMAD_VAR_", "TARPAN_VAR_"] {
        for (key, text) in &options.env {
            if let Some(name) = key.strip_prefix(prefix)
                && let Some(variable) = variables.get_mut(name)
            {
                variable.set_from_text(name, key, text, options)?;
                flags.insert(name.to_owned(), text.clone());
            }
        }
    }
    for file in &options.var_files {
        let (source, values) = read_file(file, options)?;
        if source.text.trim().is_empty() {
            warnings.push(Diagnostic::about(&file.name, "this file is empty, so it sets no variable"));
        }
        for (name, span, value) in values {
            match variables.get_mut(&name) {
                Some(variable) => {
                    variable.set(&name, &value).map_err(|error| source.diagnose(RawError::of(span, &error)))?
                }
                None if undeclared.len() >= MAX_DIAGNOSTICS => {}
                None => undeclared.push(source.diagnose(not_declared(&name, span, &variables))),
            }
        }
    }
    for (name, text) in &options.vars {
        let origin = format!("-var {name}");
        match variables.get_mut(name) {
            Some(variable) => {
                variable.set_from_text(name, &origin, text, options)?;
                flags.insert(name.clone(), text.clone());
            }
            None => {
                undeclared.push(Diagnostic { file: origin, ..source.diagnose(not_declared(name, None, &variables)) })
            }
        }
    }

    let mut errors = Vec::new();
    if options.allow_undeclared {
        warnings.extend(undeclared);
    } else {
        errors.extend(undeclared);
    }
    let values = variables.iter().filter_map(|(name, variable)| Some((name.clone(), variable.value.clone()?)));
    let values = Value::map(values.collect::<Entries>());
    let mut evaluator = Evaluator::new(&source.text, options);
    evaluator.bind("var", values.clone());
    let failures = variables.iter().filter_map(|(name, variable)| variable.check(name, &mut evaluator).err());
    errors.extend(failures.take(MAX_DIAGNOSTICS).map(|error| source.diagnose(error)));
    if errors.is_empty() { Ok(Inputs { values, flags, warnings }) } else { Err(Error { diagnostics: errors }) }
}

fn not_declared(name: &str, span: Span, variables: &Variables) -> RawError {
    let error = RawError::new(span, format!("the job declares no variable \"{name}\""));
    match tarpan_text::nearest(name, variables.keys().map(String::as_str)) {
        Some(near) => error.hint(format!("did you mean \"{near}\"?")),
        None => error.hint(format!("declare it with: variable \"{name}\" {{}}")),
    }
}

fn declarations<'b>(source: &Source, file: &'b Body, options: &Options) -> Result<Variables<'b>, RawError> {
    let mut constants = Evaluator::for_constants(&source.text, options);
    let mut variables = Variables::new();
    let mut declare = |name: &str, variable: Variable<'b>| {
        let span = variable.span.clone();
        match variables.insert(name.to_owned(), variable) {
            Some(_) => Err(RawError::new(span, format!("variable \"{name}\" is declared twice"))),
            None => Ok(()),
        }
    };
    for block in file.get_blocks("variable") {
        let [name] = block.labels.as_slice() else {
            return Err(
                RawError::new(block.ident.span(), "a variable needs one name").hint("write: variable \"name\" {")
            );
        };
        declare(name.as_str(), Variable::declared(block, &mut constants)?)?;
    }
    for block in file.get_blocks("variables") {
        for (name, span, value) in assignments(&block.body, &mut constants)? {
            declare(
                &name,
                Variable { span, ty: Type::of_default(&value), value: Some(value), validations: Vec::new() },
            )?;
        }
    }
    Ok(variables)
}

type Assignment = (String, Span, Value);

fn assignments(body: &Body, constants: &mut Evaluator) -> Result<Vec<Assignment>, RawError> {
    let assignment = |item: &Structure| match item {
        Structure::Attribute(item) => Ok((item.key.as_str().to_owned(), item.key.span(), constants.eval(&item.value)?)),
        Structure::Block(block) => {
            Err(RawError::new(block.ident.span(), "only values belong here, not blocks").hint("write: name = value"))
        }
    };
    body.iter().map(assignment).collect()
}

fn read_file(file: &VarFile, options: &Options) -> Result<(Source, Vec<Assignment>), Diagnostic> {
    let source = Source::new(&file.name, &file.text)?;
    if syntax::is_json(&file.text) {
        json::read_object(&source)?;
        let values = json_syntax::assignments(&source.text).map_err(|error| source.diagnose(error))?;
        return Ok((source, values));
    }
    let (source, body) = source.parse_body()?;
    let values = assignments(&body, &mut Evaluator::for_constants(&source.text, options))
        .map_err(|error| source.diagnose(error))?;
    Ok((source, values))
}

impl<'b> Variable<'b> {
    fn declared(block: &'b Block, constants: &mut Evaluator) -> Result<Self, RawError> {
        allow_only(&block.body, &["type", "default", "description"], &["validation"])?;
        let argument = |body: &'b Body, name| body.get_attribute(name).map(|attribute| &attribute.value);
        let mut ty = argument(&block.body, "type").map(|ty| Type::parse(ty, constants)).transpose()?;
        let mut value = None;
        if let Some(default) = argument(&block.body, "default") {
            let default = constants.eval_as(default, |value| ty.as_ref().unwrap_or(&Type::Any).convert(value))?;
            ty = ty.or(Type::of_default(&default));
            value = Some(default);
        }
        let mut validations = Vec::new();
        for rule in block.body.blocks() {
            allow_only(&rule.body, &["condition", "error_message"], &[])?;
            let incomplete = || RawError::new(rule.ident.span(), "a validation needs a condition and an error_message");
            let parts = argument(&rule.body, "condition").zip(argument(&rule.body, "error_message"));
            validations.push(parts.ok_or_else(incomplete)?);
        }
        Ok(Self { span: block.ident.span(), ty, value, validations })
    }

    fn set(&mut self, name: &str, value: &Value) -> Result<(), ValueError> {
        let value = self.ty.as_ref().unwrap_or(&Type::Any).convert(value);
        self.value = Some(value.map_err(|error| error.within(Subject::Variable(name.to_owned())))?);
        Ok(())
    }

    /// Text is taken as it is, unless the variable holds a collection: then it is an expression.
    fn set_from_text(&mut self, name: &str, origin: &str, text: &str, options: &Options) -> Result<(), Diagnostic> {
        let value = if matches!(self.ty, None | Some(Type::String | Type::Number | Type::Bool)) {
            text.into()
        } else {
            let (source, expr) = Source::new(origin, text)?.parse_expression()?;
            Evaluator::for_constants(&source.text, options).eval(&expr).map_err(|error| source.diagnose(error))?
        };
        self.set(name, &value).map_err(|error| Diagnostic::about(origin, tarpan_text::error_chain(&error)))
    }

    fn check(&self, name: &str, evaluator: &mut Evaluator) -> Result<(), RawError> {
        if self.value.is_none() {
            let hint = format!("pass -var {name}=VALUE or a -var-file, set NOMAD_VAR_{name}, or give it a default");
            return Err(RawError::new(self.span.clone(), format!("variable \"{name}\" has no value")).hint(hint));
        }
        for (condition, message) in &self.validations {
            if !evaluator.eval_as(condition, Value::to_bool)? {
                let message = evaluator.eval_as(message, Value::to_text)?;
                return Err(RawError::new(condition.span(), format!("wrong value for variable \"{name}\": {message}")));
            }
        }
        Ok(())
    }
}

/// Refuses anything in `body` but the arguments and blocks named.
fn allow_only(body: &Body, arguments: &[&str], blocks: &[&str]) -> Result<(), RawError> {
    for item in body {
        let (name, what, known) = match item {
            Structure::Attribute(attribute) => (&attribute.key, "argument", arguments),
            Structure::Block(block) => (&block.ident, "block", blocks),
        };
        if !known.contains(&name.as_str()) {
            let error = RawError::new(name.span(), format!("there is no {what} \"{}\" here", name.as_str()));
            return Err(error.suggest(name.as_str(), known.iter().copied()));
        }
    }
    Ok(())
}
