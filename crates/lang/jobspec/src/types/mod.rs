//! HCL's types, and type expressions such as `list(object({ port = number }))`.
//!
//! Invariant: cloning a type is cheap, and it knows its expanded size and depth. A value that carries a type counts them
//! as its own, so walking a type never costs more than the value was charged.

mod convert;
mod unify;

use std::collections::BTreeMap;
use std::rc::Rc;

use hcl_edit::Span;
use hcl_edit::expr::{Expression, ObjectKey};
pub use unify::{common_type, unify, unify_elements};

use crate::diagnostic::RawError;
use crate::eval::Evaluator;
use crate::limits::BASE_COST;
use crate::value::Value;

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    /// Also the type of a bare `null`.
    Any,
    String,
    Number,
    Bool,
    Compound(Rc<Compound>),
}

#[derive(Debug, PartialEq)]
pub struct Compound {
    size: usize,
    depth: usize,
    has_any: bool,
    shape: Shape,
}

#[derive(Debug, PartialEq)]
pub enum Shape {
    List(Type),
    Set(Type),
    Map(Type),
    Tuple(Vec<Type>),
    Object(BTreeMap<String, Field>),
}

#[derive(Debug)]
pub struct Field {
    ty: Type,
    /// For an `optional` field: what stands in for a value that is missing or null.
    default: Option<Value>,
}

impl PartialEq for Field {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty
    }
}

impl From<Type> for Field {
    fn from(ty: Type) -> Self {
        Self { ty, default: None }
    }
}

impl Shape {
    /// The types directly inside.
    fn parts(&self) -> Vec<&Type> {
        match self {
            Self::List(element) | Self::Set(element) | Self::Map(element) => vec![element],
            Self::Tuple(elements) => elements.iter().collect(),
            Self::Object(fields) => fields.values().map(|field| &field.ty).collect(),
        }
    }
}

impl From<Shape> for Type {
    fn from(shape: Shape) -> Self {
        let names = match &shape {
            Shape::Object(fields) => fields.keys().map(|name| name.len() + BASE_COST).sum(),
            Shape::List(_) | Shape::Set(_) | Shape::Map(_) | Shape::Tuple(_) => 0,
        };
        let parts = shape.parts();
        let size = parts.iter().fold(BASE_COST + names, |size, part| size.saturating_add(part.size()));
        let depth = 1 + parts.iter().map(|part| part.depth()).max().unwrap_or(0);
        let has_any = parts.iter().any(|part| part.has_any());
        Self::Compound(Rc::new(Compound { size, depth, has_any, shape }))
    }
}

impl Type {
    fn compound(&self) -> Option<&Compound> {
        match self {
            Self::Compound(compound) => Some(compound),
            Self::Any | Self::String | Self::Number | Self::Bool => None,
        }
    }

    fn shape(&self) -> Option<&Shape> {
        self.compound().map(|compound| &compound.shape)
    }

    pub fn size(&self) -> usize {
        self.compound().map_or(BASE_COST, |compound| compound.size)
    }

    pub fn depth(&self) -> usize {
        self.compound().map_or(0, |compound| compound.depth)
    }

    fn has_any(&self) -> bool {
        self.compound().map_or(matches!(self, Self::Any), |compound| compound.has_any)
    }

    pub fn of(value: &Value) -> Self {
        match (value, value.element_type().cloned()) {
            (Value::Null(ty), _) => ty.clone(),
            (Value::Bool(_), _) => Self::Bool,
            (Value::Number(_), _) => Self::Number,
            (Value::String(_), _) => Self::String,
            (Value::Set(_), element) => Shape::Set(element.unwrap_or(Self::Any)).into(),
            (Value::List(_), Some(element)) => Shape::List(element).into(),
            (Value::Map(_), Some(element)) => Shape::Map(element).into(),
            (Value::List(tuple), None) => Shape::Tuple(tuple.items.iter().map(Self::of).collect()).into(),
            (Value::Map(object), None) => {
                Shape::Object(object.items.iter().map(|(key, item)| (key.clone(), Self::of(item).into())).collect())
                    .into()
            }
        }
    }

    /// The type that a variable takes from its default. A collection's contents are left open.
    pub fn of_default(value: &Value) -> Option<Self> {
        match value {
            Value::Null(_) => None,
            Value::Bool(_) | Value::Number(_) | Value::String(_) => Some(Self::of(value)),
            Value::List(_) | Value::Set(_) | Value::Map(_) => Some(Self::Any),
        }
    }

    /// `evaluator` gives the defaults of `optional` fields.
    pub fn parse(expr: &Expression, evaluator: &mut Evaluator) -> Result<Self, RawError> {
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
            Expression::FuncCall(call) if call.name.name.as_str() == "optional" => {
                Err(invalid().hint("optional(…) is for a field of an object type"))
            }
            Expression::FuncCall(call) if call.args.len() == 1 => {
                let shape = match (call.name.name.as_str(), call.args.get(0).ok_or_else(invalid)?) {
                    ("list", element) => Shape::List(Self::parse(element, evaluator)?),
                    ("set", element) => Shape::Set(Self::parse(element, evaluator)?),
                    ("map", element) => Shape::Map(Self::parse(element, evaluator)?),
                    ("tuple", Expression::Array(items)) => {
                        Shape::Tuple(items.iter().map(|item| Self::parse(item, evaluator)).collect::<Result<_, _>>()?)
                    }
                    ("object", Expression::Object(fields)) => {
                        let fields = fields.iter().map(|(key, field)| match key {
                            ObjectKey::Ident(name) => {
                                Ok((name.as_str().to_owned(), Field::parse(field.expr(), evaluator)?))
                            }
                            ObjectKey::Expression(key) => {
                                Err(RawError::new(key.span(), "a field's name takes no quotes"))
                            }
                        });
                        Shape::Object(fields.collect::<Result<_, _>>()?)
                    }
                    _ => return Err(invalid()),
                };
                Ok(shape.into())
            }
            _ => Err(invalid()),
        }
    }
}

impl Field {
    fn parse(expr: &Expression, evaluator: &mut Evaluator) -> Result<Self, RawError> {
        let call = match expr {
            Expression::FuncCall(call) if call.name.name.as_str() == "optional" => call,
            _ => return Type::parse(expr, evaluator).map(Self::from),
        };
        let (Some(ty), 1..=2) = (call.args.get(0), call.args.len()) else {
            return Err(RawError::new(expr.span(), "optional takes a type, and perhaps a default"));
        };
        let ty = Type::parse(ty, evaluator)?;
        let default = match call.args.get(1) {
            Some(default) => evaluator.eval_as(default, |value| ty.convert(value))?,
            None => Value::Null(ty.clone()),
        };
        Ok(Self { ty, default: Some(default) })
    }
}
