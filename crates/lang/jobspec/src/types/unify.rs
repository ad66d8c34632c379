//! Finds the one type that several values can take, as `? :` and the functions on collections need.
//!
//! Values that have no type in common are left as they are, where Nomad refuses the file.

use super::{Field, Shape, Type};
use crate::value::Value;

/// Numbers and bools give way to strings. Tuples of one length and objects with the same fields are unified part by
/// part; others become lists and maps of one type.
pub fn common_type(types: impl IntoIterator<Item = Type>) -> Option<Type> {
    common(Vec::from_iter(types).iter().collect())
}

fn common(mut types: Vec<&Type>) -> Option<Type> {
    types.retain(|ty| !matches!(ty, Type::Any));
    let Some(&first) = types.first() else { return Some(Type::Any) };
    let shapes: Vec<_> = types.iter().filter_map(|ty| ty.shape()).collect();
    if shapes.is_empty() {
        let is_same = types.iter().all(|ty| *ty == first);
        return if is_same { Some(first.clone()) } else { types.contains(&&Type::String).then_some(Type::String) };
    }
    if shapes.len() < types.len() {
        return None;
    }
    let parts: Vec<_> = shapes.iter().map(|shape| shape.parts()).collect();
    let column = |position: usize| common(parts.iter().map(|parts| parts[position]).collect());
    let of_all = || common(parts.concat());
    let all = |test: &dyn Fn(&Shape) -> bool| shapes.iter().all(|shape| test(shape));
    let shape = match shapes[0] {
        Shape::Tuple(first) if all(&|other| matches!(other, Shape::Tuple(other) if other.len() == first.len())) => {
            Shape::Tuple((0..first.len()).map(column).collect::<Option<_>>()?)
        }
        Shape::Object(first)
            if all(&|other| matches!(other, Shape::Object(other) if other.keys().eq(first.keys()))) =>
        {
            let fields = first.keys().enumerate().map(|(at, name)| Some((name.clone(), Field::from(column(at)?))));
            Shape::Object(fields.collect::<Option<_>>()?)
        }
        _ if all(&|shape| matches!(shape, Shape::Object(_) | Shape::Map(_))) => Shape::Map(of_all()?),
        _ if !all(&|shape| matches!(shape, Shape::Tuple(_) | Shape::List(_) | Shape::Set(_))) => return None,
        _ if all(&|shape| !matches!(shape, Shape::Set(_))) || !all(&|shape| !matches!(shape, Shape::List(_))) => {
            Shape::List(of_all()?)
        }
        _ => Shape::Set(of_all()?),
    };
    Some(shape.into())
}

/// Each of `values`, in the type that they have in common.
pub fn unify(values: &[Value]) -> Vec<Value> {
    common_type(values.iter().map(Type::of)).and_then(|ty| ty.convert_all(values)).unwrap_or_else(|| values.to_vec())
}

/// The common type of the elements of several lists or sets, and the elements of each in that type. Any other value has
/// no elements.
pub fn unify_elements(collections: &[Value]) -> (Option<Type>, Vec<Vec<Value>>) {
    let types: Vec<_> = collections.iter().map(Type::of).collect();
    let lists = || collections.iter().map(|collection| collection.items().unwrap_or_default());
    let element = common(types.iter().filter_map(Type::shape).flat_map(Shape::parts).collect());
    match element.as_ref().and_then(|element| lists().map(|list| element.convert_all(list)).collect()) {
        Some(unified) => (element, unified),
        None => (None, lists().map(<[Value]>::to_vec).collect()),
    }
}
