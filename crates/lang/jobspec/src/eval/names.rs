//! Looks up names and follows `.field`, `[index]` and splats from them.
//!
//! A name that the file does not define is left for run time: it gives its own source text, as `${…}`.

use hcl_edit::expr::{Expression, Traversal, TraversalOperator as Step};
use hcl_edit::{Decorated, Span as _};

use super::Evaluator;
use crate::diagnostic::{RawError, Span};
use crate::error::ValueError;
use crate::limits::{BASE_COST, MAX_DEPTH};
use crate::types::Type;
use crate::value::Value;

impl Evaluator<'_> {
    pub(super) fn traversal(&mut self, traversal: &Traversal, span: Span) -> Result<Value, RawError> {
        if traversal.operators.len() > MAX_DEPTH {
            return Err(RawError::limit(span, format!("this lookup has more than {MAX_DEPTH} steps")));
        }
        match &traversal.expr {
            Expression::Variable(name) => self.name(name.as_str(), &traversal.operators, span),
            other => {
                let start = self.eval(other)?;
                self.follow(start, &traversal.operators, &span)
            }
        }
    }

    pub(super) fn name(&mut self, name: &str, steps: &[Decorated<Step>], span: Span) -> Result<Value, RawError> {
        if let Some((_, value)) = self.scope.iter().rev().find(|(bound, _)| bound == name) {
            return self.follow(value.clone(), steps, &span);
        }
        if !self.passes_unknown_names {
            let error = RawError::new(span, format!("\"{name}\" cannot be used in a variable's value"));
            return Err(error.hint("put text in quotes, write $${…} for a run-time name, and use locals to compute"));
        }
        if name != "local" {
            return self.left_for_run_time(steps, span);
        }
        let (value, rest) = match steps.split_first().map(|(first, rest)| (first.value(), rest)) {
            Some((Step::GetAttr(name), rest)) => (self.locals.get(name.as_str(), &span)?, rest),
            Some((Step::Index(key), rest)) => {
                let name = self.eval_as(key, Value::to_text)?;
                (self.locals.get(&name, &span)?, rest)
            }
            _ => {
                let all = self.locals.all(&span)?;
                self.charge(span.clone(), all.size())?;
                (all, steps)
            }
        };
        self.follow(value, rest, &span)
    }

    fn left_for_run_time(&mut self, steps: &[Decorated<Step>], span: Span) -> Result<Value, RawError> {
        let fixed = |step: &Decorated<Step>| match step.value() {
            Step::GetAttr(_) | Step::LegacyIndex(_) => true,
            Step::Index(key) => matches!(key, Expression::String(_) | Expression::Number(_)),
            Step::AttrSplat(_) | Step::FullSplat(_) => false,
        };
        if !steps.iter().all(fixed) {
            let error = RawError::new(span, "this name is not defined in the file, so it cannot be indexed here");
            return Err(error.hint("to build a run-time name, write it as text: format(\"$${meta.%s}\", var.key)"));
        }
        let written = self.source(span.clone());
        let (before, after) =
            (self.source(span.clone().map(|s| 0..s.start)), self.source(span.clone().map(|s| s.end..self.text.len())));
        let text = if before.trim_end().ends_with("${") && after.trim_start().starts_with('}') {
            let (left, right) = (&before[before.trim_end().len()..], &after[..after.len() - after.trim_start().len()]);
            format!("${{{left}{written}{right}}}")
        } else {
            format!("${{{written}}}")
        };
        self.charge(span, text.len())?;
        Ok(text.into())
    }

    fn follow(&mut self, mut value: Value, mut steps: &[Decorated<Step>], span: &Span) -> Result<Value, RawError> {
        while let Some((step, rest)) = steps.split_first() {
            self.charge(span.clone(), BASE_COST)?;
            steps = rest;
            value = match step.value() {
                Step::GetAttr(name) => field(&value, name.as_str(), span)?,
                Step::LegacyIndex(position) => index(&value, &position.value().to_string().into(), span)?,
                Step::Index(key) => index(&value, &self.eval(key)?, &key.span())?,
                splat @ (Step::AttrSplat(_) | Step::FullSplat(_)) => {
                    // `[*]` applies all that follows to each element, `.*` only the dotted steps.
                    let dotted =
                        |step: &&Decorated<Step>| matches!(step.value(), Step::GetAttr(_) | Step::LegacyIndex(_));
                    let full = matches!(splat, Step::FullSplat(_));
                    let (inner, outer) =
                        rest.split_at(if full { rest.len() } else { rest.iter().take_while(dotted).count() });
                    steps = outer;
                    let items = match &value {
                        Value::Null(_) => &[],
                        other => other.items().unwrap_or(std::slice::from_ref(other)),
                    };
                    self.charge(span.clone(), items.len() * BASE_COST)?;
                    let items = items.iter().map(|item| self.follow(item.clone(), inner, span));
                    let items = items.collect::<Result<Vec<_>, _>>()?;
                    // A list or a set gives a list, and anything else a tuple.
                    let element = value.element_type().filter(|_| value.items().is_ok());
                    let empty = || element.map(|element| if inner.is_empty() { element.clone() } else { Type::Any });
                    self.charge(span.clone(), items.first().map_or(0, Value::size))?;
                    Value::list_of(element.and(items.first()).map(Type::of).or_else(empty), items)
                }
            };
        }
        Ok(value)
    }
}

fn field(value: &Value, name: &str, span: &Span) -> Result<Value, RawError> {
    const HINT_CANDIDATES: usize = 200;
    let Ok(entries) = value.entries() else {
        return Err(RawError::new(span.clone(), format!("{} has no field \"{name}\"", value.kind())));
    };
    entries.get(name).cloned().ok_or_else(|| {
        let known = entries.keys().map(String::as_str).take(HINT_CANDIDATES);
        RawError::new(span.clone(), format!("\"{name:.100}\" is not defined here")).suggest(name, known)
    })
}

fn index(value: &Value, key: &Value, span: &Span) -> Result<Value, RawError> {
    let bad_key = |error: ValueError| RawError::of(span.clone(), &error);
    let error = |message: String| RawError::new(span.clone(), message);
    match value {
        Value::Map(_) => field(value, &key.to_text().map_err(bad_key)?, span),
        Value::List(list) => {
            let position = key.to_int().map_err(bad_key)?;
            let item = usize::try_from(position).ok().and_then(|position| list.items.get(position));
            item.cloned().ok_or_else(|| error(format!("a list of {} has no element {position}", list.items.len())))
        }
        other => Err(error(format!("{} cannot be indexed", other.kind()))),
    }
}
