//! Evaluates `locals` blocks, in whatever order they refer to each other.
//!
//! A local that refers to one that is not yet evaluated is retried after it, so a long chain needs no deep recursion.

use std::collections::BTreeMap;

use hcl_edit::Span as _;
use hcl_edit::structure::Body;

use super::Evaluator;
use crate::diagnostic::{RawError, RawErrorKind, Span};
use crate::limits::MAX_DIAGNOSTICS;
use crate::value::Value;

#[derive(Default)]
pub struct Locals {
    positions: BTreeMap<String, usize>,
    values: Vec<Option<Value>>,
}

impl Locals {
    pub fn get(&self, name: &str, span: &Span) -> Result<Value, RawError> {
        let Some(&position) = self.positions.get(name) else {
            let error = RawError::new(span.clone(), format!("there is no local \"{name:.100}\""));
            return Err(error.suggest(name, self.positions.keys().map(String::as_str).take(200)));
        };
        self.values[position].clone().ok_or_else(|| RawError {
            kind: RawErrorKind::NeedsLocal(position),
            ..RawError::new(span.clone(), format!("local.{name} depends on itself"))
        })
    }

    pub fn all(&self, span: &Span) -> Result<Value, RawError> {
        let entries = self.positions.keys().map(|name| Ok((name.clone(), self.get(name, span)?)));
        entries.collect::<Result<_, RawError>>().map(Value::map)
    }
}

impl Evaluator<'_> {
    /// Gives a warning for each local that replaces an earlier one.
    pub fn define_locals(&mut self, file: &Body) -> Result<Vec<RawError>, RawError> {
        let (mut exprs, mut warnings) = (Vec::new(), Vec::new());
        for block in file.get_blocks("locals") {
            if let Some(inner) = block.body.blocks().next() {
                let hint = format!("write {} = {{ … }}", inner.ident.as_str());
                return Err(RawError::new(inner.ident.span(), "locals holds no blocks").hint(hint));
            }
            for attribute in block.body.attributes() {
                let name = attribute.key.as_str();
                if self.locals.positions.insert(name.to_owned(), exprs.len()).is_some()
                    && warnings.len() < MAX_DIAGNOSTICS
                {
                    warnings.push(RawError::new(
                        attribute.key.span(),
                        format!("this replaces an earlier local \"{name}\""),
                    ));
                }
                exprs.push(&attribute.value);
            }
        }
        self.locals.values = vec![None; exprs.len()];
        let mut started = vec![false; exprs.len()];
        let mut waiting: Vec<usize> = (0..exprs.len()).rev().collect();
        while let Some(position) = waiting.pop() {
            if self.locals.values[position].is_some() {
                continue;
            }
            started[position] = true;
            match self.eval(exprs[position]) {
                Ok(value) => self.locals.values[position] = Some(value),
                Err(RawError { kind: RawErrorKind::NeedsLocal(first), .. }) if !started[first] => {
                    waiting.extend([position, first]);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(warnings)
    }
}
