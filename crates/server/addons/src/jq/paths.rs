//! Reads, sets and deletes values by their paths.

use std::collections::{BTreeMap, BTreeSet};

use jaq_core::ValT;
use jaq_json::{Rc, Val};
use jaq_std::ValT as _;

use super::value::{Error, Fallible, Json, bounds, cannot_index, describe, positions};

/// jq's limit on the position that may be set.
const MAX_POSITION: usize = (1 << 29) - 1;

pub fn get(value: &Json, path: &[Val]) -> Fallible {
    path.iter().try_fold(value.clone(), |value, step| value.index(&Json(step.clone())))
}

/// Makes the objects and arrays that are missing on the way.
pub fn set(place: &mut Val, path: &[Val], new: Val) -> Fallible<()> {
    let Some((step, rest)) = path.split_first() else {
        *place = new;
        return Ok(());
    };
    if *place == Val::Null {
        *place = if step.is_utf8_str() { Val::obj(Default::default()) } else { Val::Arr(Rc::default()) };
    }
    match (place, step) {
        (Val::Obj(fields), Val::TStr(_)) => set(Rc::make_mut(fields).entry(step.clone()).or_default(), rest, new),
        (Val::Arr(items), Val::Num(_)) => {
            let at = position(step, items.len()).ok_or_else(|| Error::str("Out of bounds negative array index"))?;
            if at > MAX_POSITION {
                return Err(Error::str("Array index too large"));
            }
            let items = Rc::make_mut(items);
            items.resize(items.len().max(at + 1), Val::Null);
            set(&mut items[at], rest, new)
        }
        (Val::Arr(items), Val::Obj(_)) => {
            let selected = positions(bounds(step), items.len())?;
            let mut part = Json(items[selected.clone()].iter().cloned().collect());
            set(&mut part.0, rest, new)?;
            Rc::make_mut(items).splice(selected, part.items()?.iter().cloned());
            Ok(())
        }
        (other, _) => Err(cannot_index(other, step)),
    }
}

/// A negative one counts from the end.
fn position(step: &Val, length: usize) -> Option<usize> {
    let at = step.as_f64()? as isize;
    usize::try_from(at).ok().or_else(|| length.checked_add_signed(at))
}

/// All paths refer to the value as it is before any is deleted.
pub fn delete(place: &mut Val, paths: &[&[Val]]) -> Fallible<()> {
    let (mut removed, mut inner) = (BTreeSet::new(), BTreeMap::<_, Vec<_>>::new());
    for path in paths {
        match path {
            [] => *place = Val::Null,
            [last] => drop(removed.insert(last)),
            [step, rest @ ..] => inner.entry(step).or_default().push(rest),
        }
    }
    for (step, paths) in inner.into_iter().filter(|(step, _)| !removed.contains(step)) {
        let mut part = Json(place.clone()).index(&Json(step.clone()))?.0;
        if part != Val::Null {
            delete(&mut part, &paths)?;
            set(place, std::slice::from_ref(step), part)?;
        }
    }
    match place {
        Val::Null => {}
        Val::Obj(fields) if removed.iter().all(|step| step.is_utf8_str()) => {
            Rc::make_mut(fields).retain(|key, _| !removed.contains(key))
        }
        Val::Arr(items) if removed.iter().all(|step| matches!(step, Val::Num(_) | Val::Obj(_))) => {
            let mut gone = BTreeSet::new();
            for step in removed {
                match step {
                    Val::Obj(_) => gone.extend(positions(bounds(step), items.len())?),
                    _ => gone.extend(position(step, items.len())),
                }
            }
            let kept = items.iter().enumerate().filter(|(at, _)| !gone.contains(at));
            *place = kept.map(|(_, item)| item.clone()).collect();
        }
        _ if removed.is_empty() => {}
        other => return Err(Error::str(format!("Cannot delete this from {}", describe(other)))),
    }
    Ok(())
}
