//! One call of a function: its arguments, read as the types that it wants.

use std::borrow::Cow;
use std::rc::Rc;

use crate::error::{Fallible, RawError};
use crate::state::{RenderState, check_size};
use crate::value::{Entries, Map, Value};
use crate::{literal, printf};

pub(crate) struct Call<'c, 'r> {
    pub run: &'c mut RenderState<'r>,
    pub args: &'c [Value],
}

impl<'c> Call<'c, '_> {
    pub(crate) fn arg(&self, index: usize) -> Fallible<&'c Value> {
        self.args.get(index).ok_or_else(|| format!("argument {} is missing", index + 1).into())
    }

    pub(crate) fn rest(&self, from: usize) -> &'c [Value] {
        self.args.get(from..).unwrap_or_default()
    }

    pub(crate) fn wrong_type(&self, index: usize, wanted: &str) -> RawError {
        let given = self.args.get(index).map_or("nothing", Value::kind);
        format!("argument {} must be {wanted}, not {given}", index + 1).into()
    }

    pub(crate) fn bytes(&self, index: usize) -> Fallible<&'c [u8]> {
        self.arg(index)?.bytes().ok_or_else(|| self.wrong_type(index, "a string"))
    }

    pub(crate) fn text(&self, index: usize) -> Fallible<Cow<'c, str>> {
        self.bytes(index).map(String::from_utf8_lossy)
    }

    pub(crate) fn text_or_empty(&self, index: usize) -> Fallible<Cow<'c, str>> {
        if index < self.args.len() { self.text(index) } else { Ok("".into()) }
    }

    pub(crate) fn int(&self, index: usize) -> Fallible<i64> {
        match self.arg(index)? {
            Value::Int(number) => Ok(*number),
            Value::Float(number) if number.fract() == 0.0 => Ok(*number as i64),
            _ => Err(self.wrong_type(index, "a whole number")),
        }
    }

    pub(crate) fn count(&self, index: usize) -> Fallible<usize> {
        usize::try_from(self.int(index)?).map_err(|_| format!("argument {} must not be negative", index + 1).into())
    }

    pub(crate) fn list(&mut self, index: usize) -> Fallible<&'c [Value]> {
        match self.arg(index)? {
            whole @ Value::List(list) => self.run.spend(whole.size() / 4).map(|()| list.0.as_slice()),
            _ => Err(self.wrong_type(index, "a list")),
        }
    }

    pub(crate) fn map(&self, index: usize) -> Fallible<&'c Rc<Map>> {
        if let Value::Map(map) = self.arg(index)? { Ok(map) } else { Err(self.wrong_type(index, "a map")) }
    }

    pub(crate) fn entries(&mut self, index: usize) -> Fallible<Entries> {
        self.run.entries(self.map(index)?)
    }

    /// An argument, charged so that it may be traversed in full.
    pub(crate) fn deep(&mut self, index: usize) -> Fallible<&'c Value> {
        let value = self.arg(index)?;
        self.run.charge_deep(value).map(|_| value)
    }

    /// All arguments, charged so that they may be traversed in full.
    pub(crate) fn all(&mut self) -> Fallible<&'c [Value]> {
        let mut total = 0;
        for value in self.args {
            total += self.run.charge_deep(value)?;
            check_size(total)?;
        }
        Ok(self.args)
    }

    /// Any argument, as it prints.
    pub(crate) fn shown(&mut self, index: usize) -> Fallible<String> {
        self.deep(index).map(printf::show_text)
    }

    /// The elements of a list as they print, without the nil ones. Anything else counts as a list of one.
    pub(crate) fn strings(&mut self, index: usize) -> Fallible<Vec<String>> {
        let items = match self.deep(index)? {
            Value::List(list) => list.0.as_slice(),
            single => std::slice::from_ref(single),
        };
        Ok(items.iter().filter(|item| !matches!(item, Value::Nil)).map(printf::show_text).collect())
    }

    pub(crate) fn holds(&mut self, items: &[Value], wanted: &Value) -> Fallible<bool> {
        let size = self.run.charge_deep(wanted)?;
        self.run.spend(items.len().saturating_mul(size / 16 + 8))?;
        Ok(items.iter().any(|item| wanted.same(item)))
    }
}

/// Sprig's reading of anything as an integer: 0 where it is none.
pub(super) fn loose_int(value: &Value) -> i64 {
    match value {
        Value::Int(number) => *number,
        Value::Float(number) => *number as i64,
        Value::Bool(truth) => (*truth).into(),
        _ => value.text().and_then(|text| literal::integer(without_zero_fraction(&text))).unwrap_or(0),
    }
}

fn without_zero_fraction(text: &str) -> &str {
    text.strip_suffix('0').and_then(|rest| rest.trim_end_matches('0').strip_suffix('.')).unwrap_or(text)
}

pub(super) fn loose_float(value: &Value) -> f64 {
    match value.text() {
        Some(text) => text.parse().unwrap_or(0.0),
        None => value.number().unwrap_or_else(|| loose_int(value) as f64),
    }
}
