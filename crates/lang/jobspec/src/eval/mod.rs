//! Evaluates HCL expressions.
//!
//! Invariant: every step draws on one budget, and no value is larger or deeper than the limits allow, so evaluation
//! ends soon whatever the input. It recurses only as deep as the parser let one expression nest.

mod locals;
mod names;
mod template;

use std::collections::BTreeMap;

use hcl_edit::Span as _;
use hcl_edit::expr::{
    BinaryOp, BinaryOperator as Op, Conditional, Expression, ForExpr, FuncCall, Object, ObjectKey, UnaryOperator,
};

use crate::Options;
use crate::diagnostic::{RawError, RawErrorKind, Span};
use crate::error::{FunctionError, ValueError};
use crate::files::{Files, NoFiles};
use crate::functions;
use crate::limits::{BASE_COST, Deadline, MAX_DEPTH, MAX_WORK, check_size};
use crate::number::Number;
use crate::types::{Type, unify};
use crate::value::{Entries, Value};

pub struct Evaluator<'a> {
    text: &'a str,
    files: &'a dyn Files,
    /// The names in scope, innermost last.
    scope: Vec<(String, Value)>,
    locals: locals::Locals,
    /// Whether a name that is not in scope is left for run time.
    passes_unknown_names: bool,
    work_left: usize,
    deadline: Deadline<'a>,
}

impl<'a> Evaluator<'a> {
    pub fn new(text: &'a str, options: &Options<'a>) -> Self {
        let (files, deadline) =
            (options.files, Deadline { time: options.deadline, is_cancelled: options.is_cancelled });
        let locals = locals::Locals::default();
        Self { text, files, scope: Vec::new(), locals, passes_unknown_names: true, work_left: MAX_WORK, deadline }
    }

    /// For the values of variables, which can refer to nothing.
    pub fn for_constants(text: &'a str, options: &Options<'a>) -> Self {
        Self { passes_unknown_names: false, files: &NoFiles, ..Self::new(text, options) }
    }

    pub fn bind(&mut self, name: &str, value: Value) {
        self.scope.push((name.to_owned(), value));
    }

    /// Ends the latest [`Self::bind`].
    pub fn unbind(&mut self) {
        self.scope.pop();
    }

    pub fn charge(&mut self, span: Span, work: usize) -> Result<(), RawError> {
        self.work_left = self.work_left.saturating_sub(work);
        if self.work_left == 0 {
            let message = format!("this file expands to more than {} MiB while it is evaluated", MAX_WORK >> 20);
            return Err(RawError::limit(span, message).hint("look for loops or dynamic blocks inside each other"));
        }
        self.deadline.check().map_err(|limit| RawError::limit(span, limit.to_string()))
    }

    pub fn eval(&mut self, expr: &Expression) -> Result<Value, RawError> {
        self.charge(expr.span(), BASE_COST)?;
        let value = self.eval_unchecked(expr)?;
        check_size(value.size()).map_err(|limit| RawError::limit(expr.span(), limit.to_string()))?;
        if value.depth() > MAX_DEPTH {
            return Err(RawError::limit(expr.span(), format!("this value nests more than {MAX_DEPTH} levels deep")));
        }
        Ok(value)
    }

    /// Evaluates, then converts with `convert`, whose error is reported at the expression.
    pub fn eval_as<T>(
        &mut self,
        expr: &Expression,
        convert: impl FnOnce(&Value) -> Result<T, ValueError>,
    ) -> Result<T, RawError> {
        let value = self.eval(expr)?;
        self.charge(expr.span(), value.size())?;
        convert(&value).map_err(|error| RawError::of(expr.span(), &error))
    }

    fn eval_unchecked(&mut self, expr: &Expression) -> Result<Value, RawError> {
        match expr {
            Expression::Null(_) => Ok(Value::NULL),
            Expression::Bool(bool) => Ok(Value::Bool(*bool.value())),
            Expression::Number(number) => {
                let written = self.source(expr.span()).trim();
                let number = Number::parse(written).or_else(|| Number::parse(&number.value().to_string()));
                number.map(Value::Number).ok_or_else(|| RawError::new(expr.span(), "this number is too large"))
            }
            Expression::String(text) => {
                self.on_one_line(expr.span())?;
                self.charge(expr.span(), text.len())?;
                Ok(text.as_str().into())
            }
            Expression::Array(items) => {
                Ok(Value::list(items.iter().map(|item| self.eval(item)).collect::<Result<Vec<_>, _>>()?))
            }
            Expression::Object(object) => self.object(object),
            Expression::StringTemplate(template) => self.quoted(template),
            Expression::HeredocTemplate(heredoc) => self.heredoc(heredoc, expr.span()),
            Expression::Parenthesis(inner) => self.eval(inner.inner()),
            Expression::Variable(name) => self.name(name.as_str(), &[], expr.span()),
            Expression::Traversal(traversal) => self.traversal(traversal, expr.span()),
            Expression::Conditional(conditional) => self.conditional(conditional),
            Expression::FuncCall(call) => self.call(call, expr.span()),
            Expression::UnaryOp(op) => match op.operator.value() {
                UnaryOperator::Neg => Ok(self.eval_as(&op.expr, Value::to_number)?.negated().into()),
                UnaryOperator::Not => Ok((!self.eval_as(&op.expr, Value::to_bool)?).into()),
            },
            Expression::BinaryOp(op) => self.binary(op),
            Expression::ForExpr(each) => self.for_expression(each),
        }
    }

    fn source(&self, span: Span) -> &'a str {
        span.and_then(|span| self.text.get(span)).unwrap_or_default()
    }

    fn on_one_line(&self, span: Span) -> Result<(), RawError> {
        if self.source(span.clone()).contains('\n') {
            let error = RawError::new(span, "a quoted string must end on the line where it starts");
            return Err(error.hint("close the quote, or use a heredoc (<<EOF) for several lines"));
        }
        Ok(())
    }

    fn object(&mut self, object: &Object) -> Result<Value, RawError> {
        let mut entries = Entries::new();
        for (key, value) in object.iter() {
            let key = match key {
                ObjectKey::Ident(name) => name.as_str().to_owned(),
                ObjectKey::Expression(Expression::Null(_)) => "null".to_owned(),
                ObjectKey::Expression(key @ Expression::Traversal(_)) => {
                    let written = self.source(key.span());
                    let hint = format!("write \"{written}\" for the text itself, or ({written}) for its value");
                    return Err(RawError::new(key.span(), "a key with dots is ambiguous").hint(hint));
                }
                ObjectKey::Expression(key) => self.eval_as(key, Value::to_text)?.to_string(),
            };
            self.charge(value.expr().span(), key.len())?;
            entries.insert(key, self.eval(value.expr())?);
        }
        Ok(Value::map(entries))
    }

    /// `None` if the expression has a recoverable error.
    fn attempt(&mut self, expr: &Expression) -> Result<Option<Value>, RawError> {
        match self.eval(expr) {
            Err(error) if error.kind == RawErrorKind::Recoverable => {
                self.charge(expr.span(), 32 * BASE_COST).map(|()| None)
            }
            other => other.map(Some),
        }
    }

    fn conditional(&mut self, conditional: &Conditional) -> Result<Value, RawError> {
        let Conditional { cond_expr, true_expr, false_expr, .. } = conditional;
        let holds = self.eval_as(cond_expr, Value::to_bool)?;
        let (taken, other) = if holds { (true_expr, false_expr) } else { (false_expr, true_expr) };
        let value = self.eval(taken)?;
        if matches!(value, Value::String(_) | Value::Null(_)) {
            return Ok(value);
        }
        // The branch that is not taken also affects the result's type.
        let Some(other) = self.attempt(other)? else { return Ok(value) };
        self.charge(taken.span(), value.size().saturating_add(other.size()))?;
        Ok(unify(&[value, other]).swap_remove(0))
    }

    fn binary(&mut self, op: &BinaryOp) -> Result<Value, RawError> {
        let (left, right) = (&op.lhs_expr, &op.rhs_expr);
        let operator = *op.operator.value();
        let whole = |value: &Value| Ok(value.clone());
        match operator {
            Op::Eq => return Ok((self.eval_as(left, whole)? == self.eval(right)?).into()),
            Op::NotEq => return Ok((self.eval_as(left, whole)? != self.eval(right)?).into()),
            Op::And => return Ok((self.eval_as(left, Value::to_bool)? && self.eval_as(right, Value::to_bool)?).into()),
            Op::Or => return Ok((self.eval_as(left, Value::to_bool)? || self.eval_as(right, Value::to_bool)?).into()),
            _ => {}
        }
        let mut number = |expr| {
            self.eval_as(expr, Value::to_number).map_err(|error| match error.message.contains("\"${") {
                true => error.or_hint("that name gets its value only at run time, so it cannot be computed with here"),
                false => error,
            })
        };
        let (a, b) = (number(left)?, number(right)?);
        Ok(match operator {
            Op::Less => a.compare(b).is_lt().into(),
            Op::LessEq => a.compare(b).is_le().into(),
            Op::Greater => a.compare(b).is_gt().into(),
            Op::GreaterEq => a.compare(b).is_ge().into(),
            _ => a.apply(operator, b).map_err(|error| RawError::of(op.operator.span(), &error))?.into(),
        })
    }

    /// The keys and values of a collection to loop over.
    pub fn pairs(&mut self, collection: &Expression) -> Result<Vec<(Value, Value)>, RawError> {
        let pairs = self.eval(collection)?.pairs().map_err(|error| RawError::of(collection.span(), &error))?;
        self.charge(collection.span(), pairs.iter().map(|(key, _)| key.size()).sum())?;
        Ok(pairs)
    }

    /// Runs `body` once for each element of `collection`, with the loop's names bound.
    fn each(
        &mut self,
        (key_name, value_name): (Option<&str>, &str),
        collection: &Expression,
        mut body: impl FnMut(&mut Self) -> Result<(), RawError>,
    ) -> Result<(), RawError> {
        for (key, value) in self.pairs(collection)? {
            self.bind(key_name.unwrap_or_default(), key);
            self.bind(value_name, value);
            let outcome = body(self);
            self.unbind();
            self.unbind();
            outcome?;
        }
        Ok(())
    }

    fn for_expression(&mut self, each: &ForExpr) -> Result<Value, RawError> {
        let names = (each.intro.key_var.as_ref().map(|name| name.as_str()), each.intro.value_var.as_str());
        let mut items = Vec::new();
        let mut groups: BTreeMap<String, Vec<Value>> = BTreeMap::new();
        self.each(names, &each.intro.collection_expr, |this| {
            if let Some(cond) = &each.cond
                && !this.eval_as(&cond.expr, Value::to_bool)?
            {
                return Ok(());
            }
            let value = this.eval(&each.value_expr)?;
            let Some(key_expr) = &each.key_expr else {
                items.push(value);
                return Ok(());
            };
            let key = this.eval_as(key_expr, Value::to_text)?;
            let group = groups.entry(key.to_string()).or_default();
            if !each.grouping && !group.is_empty() {
                let error = RawError::new(key_expr.span(), format!("two elements give the key {key:?}"));
                return Err(error.hint("put ... after the value to group them"));
            }
            group.push(value);
            Ok(())
        })?;
        if each.key_expr.is_none() {
            return Ok(Value::list(items));
        }
        let value_of = |mut group: Vec<Value>| if each.grouping { Some(Value::list(group)) } else { group.pop() };
        Ok(Value::map(groups.into_iter().filter_map(|(key, group)| Some((key, value_of(group)?))).collect()))
    }

    fn call(&mut self, call: &FuncCall, span: Span) -> Result<Value, RawError> {
        let name = call.name.name.as_str();
        let exprs: Vec<_> = call.args.iter().collect();
        let failed =
            |error: FunctionError| RawError::new(span.clone(), format!("{name}: {}", tarpan_text::error_chain(&error)));
        match (name, exprs.as_slice()) {
            _ if !call.name.namespace.is_empty() => return Err(failed("functions have no namespaces here".into())),
            ("can", [expr]) => return Ok(self.attempt(expr)?.is_some().into()),
            ("try", [first @ .., last]) => {
                for expr in first {
                    if let Some(value) = self.attempt(expr)? {
                        return Ok(value);
                    }
                }
                return self.eval(last);
            }
            ("convert", [value, ty]) => {
                let ty = Type::parse(ty, self)?;
                let converted = self.eval_as(value, |value| ty.convert(value))?;
                return self.charge(span, ty.size().max(converted.size())).map(|()| converted);
            }
            ("can" | "try" | "convert", _) => return Err(failed("wrong number of arguments".into())),
            _ => {}
        }
        let Some(function) = functions::find(name) else {
            let error = RawError::new(span, format!("there is no function \"{name}\""));
            return Err(error.suggest(name, functions::names()));
        };
        let mut args = exprs.iter().map(|expr| self.eval(expr)).collect::<Result<Vec<_>, _>>()?;
        if call.args.expand_final()
            && let Some(last) = args.pop()
        {
            args.extend_from_slice(last.items().map_err(|error| failed(error.into()))?);
        }
        self.charge(span.clone(), function.cost(&args))?;
        let value = function.call(&args, self.files, self.deadline).map_err(failed)?;
        self.charge(span, value.size())?;
        Ok(value)
    }
}
