//! Type expressions such as `list(object({ port = number }))`, and conversion to them.

use std::collections::BTreeMap;

use hcl_edit::Span;
use hcl_edit::expr::{Expression, ObjectKey};

use crate::diagnostic::RawError;
use crate::error::{Subject, ValueError};
use crate::value::{Entries, Value, unify};

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Any,
    String,
    Number,
    Bool,
    List(Box<Type>),
    Set(Box<Type>),
    Map(Box<Type>),
    Tuple(Vec<Type>),
    Object(BTreeMap<String, Type>),
}

impl Type {
    pub fn parse(expr: &Expression) -> Result<Self, RawError> {
        let invalid = || {
            RawError::new(expr.span(), "this is not a type")
                .hint("the types are string, number, bool, list(…), set(…), map(…), tuple([…]) and object({…})")
        };
        match expr {
            Expression::Variable(name) => match name.as_str() {
                "any" => Ok(Self::Any),
                "string" => Ok(Self::String),
                "number" => Ok(Self::Number),
                "bool" => Ok(Self::Bool),
                name @ ("list" | "set" | "map") => {
                    Err(invalid().hint(format!("name the elements' type: {name}(string)")))
                }
                _ => Err(invalid()),
            },
            Expression::String(name) => {
                let elements = if matches!(name.as_str(), "list" | "map") { "(string)" } else { "" };
                Err(invalid().hint(format!("HCL2 types have no quotes: write {}{elements}", name.as_str())))
            }
            Expression::FuncCall(call) if call.args.len() == 1 => {
                match (call.name.name.as_str(), call.args.get(0).ok_or_else(invalid)?) {
                    ("list", element) => Ok(Self::List(Self::parse(element)?.into())),
                    ("set", element) => Ok(Self::Set(Self::parse(element)?.into())),
                    ("map", element) => Ok(Self::Map(Self::parse(element)?.into())),
                    ("tuple", Expression::Array(items)) => {
                        items.iter().map(Self::parse).collect::<Result<_, _>>().map(Self::Tuple)
                    }
                    ("object", Expression::Object(fields)) => fields
                        .iter()
                        .map(|(key, field)| match key {
                            ObjectKey::Ident(name) => Ok((name.as_str().to_owned(), Self::parse(field.expr())?)),
                            ObjectKey::Expression(key) => {
                                Err(RawError::new(key.span(), "a field's name takes no quotes"))
                            }
                        })
                        .collect::<Result<_, _>>()
                        .map(Self::Object),
                    _ => Err(invalid()),
                }
            }
            _ => Err(invalid()),
        }
    }

    /// The type that a variable takes from its default. A collection's contents are left open.
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::Null => None,
            Value::Bool(_) => Some(Self::Bool),
            Value::Number(_) => Some(Self::Number),
            Value::String(_) => Some(Self::String),
            Value::List(_) | Value::Set(_) | Value::Map(_) => Some(Self::Any),
        }
    }

    pub fn convert(&self, value: &Value) -> Result<Value, ValueError> {
        let element = |i: usize, ty: &Type, item| ty.convert(item).map_err(|error| error.within(Subject::Element(i)));
        let each = |ty| -> Result<Vec<_>, ValueError> {
            value.items()?.iter().enumerate().map(|(i, item)| element(i, ty, item)).collect()
        };
        let field = |key: &String, ty: &Type, item| match ty.convert(item) {
            Ok(item) => Ok((key.clone(), item)),
            Err(error) => Err(error.within(Subject::Field(key.clone()))),
        };
        Ok(match self {
            _ if *value == Value::Null => Value::Null,
            Self::Any => value.clone(),
            Self::String => Value::String(value.to_text()?),
            Self::Number => value.to_number()?.into(),
            Self::Bool => value.to_bool()?.into(),
            Self::List(ty) => Value::list(unify(each(ty)?)),
            Self::Set(ty) => Value::set(each(ty)?),
            Self::Map(ty) => {
                Value::map(value.entries()?.iter().map(|(key, item)| field(key, ty, item)).collect::<Result<_, _>>()?)
            }
            Self::Tuple(types) => {
                let items = value.items()?;
                if items.len() != types.len() {
                    return Err(ValueError::WrongLength { wanted: types.len(), found: items.len() });
                }
                let items = types.iter().zip(items).enumerate().map(|(i, (ty, item))| element(i, ty, item));
                Value::list(items.collect::<Result<Vec<_>, _>>()?)
            }
            Self::Object(types) => {
                let entries = value.entries()?;
                let fields = types.iter().map(|(key, ty)| match entries.get(key) {
                    Some(item) => field(key, ty, item),
                    None => Err(ValueError::MissingField(key.clone())),
                });
                Value::map(fields.collect::<Result<Entries, _>>()?)
            }
        })
    }
}
