//! Converts a value to a type.
//!
//! Invariant: it stops once the result is larger than a value may be, which defaults and typed nulls can bring about.

use super::{Field, Shape, Type, common_type};
use crate::error::{Subject, ValueError};
use crate::limits::check_size;
use crate::value::{Entries, Value};

/// What to do with an `any` among a collection's elements.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Open {
    /// Find the type that the elements have in common.
    Unify,
    /// The type came from unifying, so its `any` stands for nulls alone.
    Keep,
}

impl Type {
    pub fn convert(&self, value: &Value) -> Result<Value, ValueError> {
        self.convert_with(value, Open::Unify)
    }

    pub(super) fn convert_with(&self, value: &Value, open: Open) -> Result<Value, ValueError> {
        let shape = match self {
            Self::Any => return Ok(value.clone()),
            _ if value.is_null() => return Ok(Value::Null(self.clone())),
            Self::String => return value.to_text().map(Value::String),
            Self::Number => return value.to_number().map(Value::Number),
            Self::Bool => return value.to_bool().map(Value::Bool),
            Self::Compound(compound) => &compound.shape,
        };
        Ok(match shape {
            Shape::List(ty) => {
                let (element, items) = ty.convert_elements(value.items()?.iter(), Subject::Element, open)?;
                Value::list_of(element, items)
            }
            Shape::Set(ty) => {
                let (element, items) = ty.convert_elements(value.items()?.iter(), Subject::Element, open)?;
                Value::set(element, items)
            }
            Shape::Map(ty) => {
                let entries = value.entries()?;
                let subject = |position| Subject::Field(entries.keys().nth(position).cloned().unwrap_or_default());
                let (element, items) = ty.convert_elements(entries.values(), subject, open)?;
                Value::map_of(element, entries.keys().cloned().zip(items).collect())
            }
            Shape::Tuple(types) => {
                let items = value.items()?;
                if items.len() != types.len() {
                    return Err(ValueError::WrongLength { wanted: types.len(), found: items.len() });
                }
                let converted = types.iter().zip(items).enumerate().map(|(position, (ty, item))| {
                    ty.convert_with(item, open).map_err(|error| error.within(Subject::Element(position)))
                });
                Value::list(within_limit(converted)?)
            }
            Shape::Object(fields) => {
                let entries = value.entries()?;
                let items = within_limit(fields.iter().map(|(name, field)| field.take_from(entries, name, open)))?;
                Value::map(fields.keys().cloned().zip(items).collect())
            }
        })
    }

    /// Also gives the elements' type, or `None` if `any` let in values that have none in common.
    fn convert_elements<'v>(
        &self,
        items: impl Iterator<Item = &'v Value>,
        subject: impl Fn(usize) -> Subject,
        open: Open,
    ) -> Result<(Option<Type>, Vec<Value>), ValueError> {
        let converted = items
            .enumerate()
            .map(|(at, item)| self.convert_with(item, open).map_err(|error| error.within(subject(at))));
        let items = within_limit(converted)?;
        if open == Open::Keep || !self.has_any() || items.is_empty() {
            return Ok((Some(self.clone()), items));
        }
        let common = common_type(items.iter().map(Type::of));
        Ok(match common.as_ref().and_then(|common| common.convert_all(&items)) {
            Some(unified) => (common, unified),
            None => (None, items),
        })
    }

    /// For a type that came from unifying those of `items`. `None` if they would grow too large.
    pub(super) fn convert_all(&self, items: &[Value]) -> Option<Vec<Value>> {
        within_limit(items.iter().map(|item| self.convert_with(item, Open::Keep))).ok()
    }
}

impl Field {
    fn take_from(&self, entries: &Entries, name: &str, open: Open) -> Result<Value, ValueError> {
        match (entries.get(name), &self.default) {
            (None | Some(Value::Null(_)), Some(default)) => Ok(default.clone()),
            (None, None) => Err(ValueError::MissingField(name.to_owned())),
            (Some(item), _) => {
                self.ty.convert_with(item, open).map_err(|error| error.within(Subject::Field(name.to_owned())))
            }
        }
    }
}

fn within_limit(items: impl Iterator<Item = Result<Value, ValueError>>) -> Result<Vec<Value>, ValueError> {
    let mut size = 0_usize;
    let counted = items.map(|item| {
        let item = item?;
        size = size.saturating_add(item.size());
        check_size(size)?;
        Ok(item)
    });
    counted.collect()
}
