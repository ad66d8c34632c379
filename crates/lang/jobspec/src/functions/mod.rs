//! The function library. Each module lists its functions in a table.
//!
//! Invariant: a function whose result can be far larger than its arguments checks the size before building it.

mod collections;
mod crypto;
mod encoding;
mod format;
mod network;
mod numeric;
mod paths;
mod strings;
mod time;
mod yaml;
mod yaml_decode;

use std::ops::RangeInclusive;
use std::rc::Rc;

pub use encoding::escape_like_go;

use crate::error::{FunctionError, Subject, ValueError};
use crate::files::Files;
use crate::limits::{BASE_COST, Deadline};
use crate::number::Number;
use crate::value::{Entries, Value};

type CallResult = Result<Value, FunctionError>;

/// No upper bound on the number of arguments.
const VARIADIC: usize = usize::MAX;

pub struct Function {
    name: &'static str,
    arity: RangeInclusive<usize>,
    body: fn(&Args) -> CallResult,
    /// Work that the sizes of the arguments and the result do not show.
    extra_cost: fn(&[Value]) -> usize,
}

const fn function(name: &'static str, arity: RangeInclusive<usize>, body: fn(&Args) -> CallResult) -> Function {
    Function { name, arity, body, extra_cost: |_| 0 }
}

fn all() -> impl Iterator<Item = &'static Function> {
    [
        collections::FUNCTIONS,
        crypto::FUNCTIONS,
        encoding::FUNCTIONS,
        format::FUNCTIONS,
        network::FUNCTIONS,
        numeric::FUNCTIONS,
        paths::FUNCTIONS,
        strings::FUNCTIONS,
        time::FUNCTIONS,
        yaml::FUNCTIONS,
        yaml_decode::FUNCTIONS,
    ]
    .into_iter()
    .flatten()
}

pub fn find(name: &str) -> Option<&'static Function> {
    all().find(|function| function.name == name)
}

pub fn names() -> impl Iterator<Item = &'static str> {
    all().map(|function| function.name).chain(["can", "try", "convert"])
}

impl Function {
    const fn with_extra_cost(self, extra_cost: fn(&[Value]) -> usize) -> Self {
        Self { extra_cost, ..self }
    }

    pub fn cost(&self, args: &[Value]) -> usize {
        args.iter().fold((self.extra_cost)(args), |cost, arg| cost.saturating_add(BASE_COST + arg.size() / 4))
    }

    pub fn call(&self, values: &[Value], files: &dyn Files, deadline: Deadline) -> CallResult {
        if !self.arity.contains(&values.len()) {
            let wanted = match (*self.arity.start(), *self.arity.end()) {
                (least, VARIADIC) => format!("at least {least}"),
                (least, most) if least == most => least.to_string(),
                (least, most) => format!("{least} to {most}"),
            };
            return Err(format!("the number of arguments must be {wanted}, not {}", values.len()).into());
        }
        (self.body)(&Args { values, files, deadline })
    }
}

struct Args<'a> {
    values: &'a [Value],
    files: &'a dyn Files,
    deadline: Deadline<'a>,
}

impl<'a> Args<'a> {
    fn get<T>(
        &self,
        position: usize,
        convert: impl FnOnce(&'a Value) -> Result<T, ValueError>,
    ) -> Result<T, ValueError> {
        convert(self.values.get(position).unwrap_or(&Value::NULL))
            .map_err(|error| error.within(Subject::Argument(position)))
    }

    fn value(&self, position: usize) -> &'a Value {
        self.values.get(position).unwrap_or(&Value::NULL)
    }

    fn from(&self, position: usize) -> &'a [Value] {
        self.values.get(position..).unwrap_or_default()
    }

    fn text(&self, position: usize) -> Result<Rc<str>, ValueError> {
        self.get(position, Value::to_text)
    }

    fn number(&self, position: usize) -> Result<Number, ValueError> {
        self.get(position, Value::to_number)
    }

    fn int(&self, position: usize) -> Result<i64, ValueError> {
        self.get(position, Value::to_int)
    }

    fn count(&self, position: usize) -> Result<usize, ValueError> {
        self.get(position, |value| usize::try_from(value.to_int()?).map_err(|_| ValueError::Negative))
    }

    fn items(&self, position: usize) -> Result<&'a [Value], ValueError> {
        self.get(position, Value::items)
    }

    fn entries(&self, position: usize) -> Result<&'a Entries, ValueError> {
        self.get(position, Value::entries)
    }

    /// Every argument, each as a list.
    fn lists(&self) -> Result<Vec<&'a [Value]>, ValueError> {
        (0..self.values.len()).map(|position| self.items(position)).collect()
    }
}
