//! The built-ins that are written in Rust, where jaq has none or its own differs from jq's.

use jaq_core::{
    Bind, Cv, Exn, RunPtr, ValT, ValX,
    box_iter::box_once,
    data::JustLut,
    native::{Filter, Fun, bome, run, unary, v},
};
use jaq_json::Val;
use jaq_std::ValT as _;

use super::{
    paths, patterns,
    value::{Error, Fallible, Json, describe, type_name},
};

pub type Data = JustLut<Json>;

/// Of two with one name, the first counts.
pub fn all() -> impl Iterator<Item = Fun<Data>> {
    let own: [Filter<RunPtr<Data>>; _] = [
        ("null", v(0), |_| bome(Ok(Json::default()))),
        ("true", v(0), |_| bome(Ok(true.into()))),
        ("false", v(0), |_| bome(Ok(false.into()))),
        ("nan", v(0), |_| bome(Ok(f64::NAN.into()))),
        ("infinite", v(0), |_| bome(Ok(f64::INFINITY.into()))),
        ("isnan", v(0), |cv| bome(number(&cv.1).map(|it| it.is_nan().into()))),
        ("isnormal", v(0), |cv| bome(number(&cv.1).map(|it| it.is_normal().into()))),
        ("nearbyint", v(0), |cv| bome(number(&cv.1).map(|it| it.round_ties_even().into()))),
        ("type", v(0), |cv| bome(Ok(type_name(&cv.1.0).to_owned().into()))),
        ("length", v(0), |cv| bome(length(&cv.1))),
        ("has", v(1), |cv| unary(cv, has)),
        ("contains", v(1), |cv| unary(cv, contains)),
        ("tojson", v(0), |cv| bome(Ok(cv.1.to_string().into()))),
        ("fromjson", v(0), |cv| bome(from_json(&cv.1))),
        ("tonumber", v(0), |cv| bome(to_number(cv.1))),
        ("delpaths", v(1), |cv| unary(cv, |value, all| delete(value, all.items()?))),
        ("setpath", v(2), |mut cv| {
            let (new, path, mut value) = (cv.0.pop_var(), cv.0.pop_var(), cv.1);
            bome(path.items().and_then(|path| paths::set(&mut value.0, path, new.0)).map(|()| value))
        }),
        ("_update", [Bind::Var(()), Bind::Fun(())].into(), |cv| box_once(update(cv))),
        ("_last", v(0), |cv| bome(cv.1.items().map(|items| Json(items.last().cloned().unwrap_or_default())))),
        ("_matches", v(2), |mut cv| {
            let (flags, pattern) = (cv.0.pop_var(), cv.0.pop_var());
            let found = || patterns::matches(&cv.1.text()?, &pattern.text()?, &flags.text()?);
            bome(found())
        }),
    ];
    own.into_iter().map(run::<Data>).chain(jaq_core::funs()).chain(jaq_std::funs())
}

fn number(value: &Json) -> Fallible<f64> {
    value.as_f64().ok_or_else(|| Error::str(format!("{} is not a number", describe(&value.0))))
}

fn length(value: &Json) -> Fallible {
    Ok(match &value.0 {
        Val::Null => 0_usize.into(),
        Val::Bool(_) => return Err(Error::str(format!("{} has no length", describe(&value.0)))),
        Val::Num(_) => number(value)?.abs().into(),
        Val::BStr(_) | Val::TStr(_) => value.text()?.chars().count().into(),
        Val::Arr(items) => items.len().into(),
        Val::Obj(fields) => fields.len().into(),
    })
}

fn has(value: Json, key: Json) -> Fallible {
    match (&value.0, &key.0) {
        (Val::Null, _) => Ok(false.into()),
        (Val::Obj(fields), Val::TStr(_)) => Ok(fields.contains_key(&key.0).into()),
        (Val::Arr(items), Val::Num(_)) => Ok((0.0..items.len() as f64).contains(&number(&key)?).into()),
        (value, key) => {
            Err(Error::str(format!("Cannot check whether {} has a {} key", type_name(value), type_name(key))))
        }
    }
}

fn contains(whole: Json, part: Json) -> Fallible {
    fn holds(whole: &Val, part: &Val) -> bool {
        match (whole, part) {
            (Val::TStr(whole), Val::TStr(part)) => {
                String::from_utf8_lossy(whole).contains(&*String::from_utf8_lossy(part))
            }
            (Val::Arr(whole), Val::Arr(part)) => part.iter().all(|wanted| whole.iter().any(|item| holds(item, wanted))),
            (Val::Obj(whole), Val::Obj(part)) => {
                part.iter().all(|(key, wanted)| whole.get(key).is_some_and(|item| holds(item, wanted)))
            }
            _ => whole == part,
        }
    }
    if type_name(&whole.0) != type_name(&part.0) {
        let (whole, part) = (describe(&whole.0), describe(&part.0));
        return Err(Error::str(format!("{whole} and {part} cannot have their containment checked")));
    }
    Ok(holds(&whole.0, &part.0).into())
}

fn from_json(text: &Json) -> Fallible {
    let text = text.text()?;
    // jaq's reader keeps the digits of numbers, but takes more than JSON.
    serde_json::from_str::<serde::de::IgnoredAny>(&text).map_err(Error::str)?;
    jaq_json::read::parse_single(text.as_bytes()).map(Json).map_err(Error::str)
}

fn to_number(value: Json) -> Fallible {
    if value.as_f64().is_some() {
        return Ok(value);
    }
    let number = value.text().ok().and_then(|text| text.parse::<f64>().ok());
    let number = number.ok_or_else(|| Error::str(format!("{} cannot be parsed as a number", describe(&value.0))))?;
    Ok(from_json(&value).unwrap_or_else(|_| number.into()))
}

fn delete(mut value: Json, all: &[Val]) -> Fallible {
    let all: Vec<_> = all.iter().cloned().map(Json).collect();
    paths::delete(&mut value.0, &all.iter().map(Json::items).collect::<Fallible<Vec<_>>>()?)?;
    Ok(value)
}

/// Replaces the value at each path with the filter's first output for it. Those with no output are deleted at the end.
fn update<'a>((mut context, mut value): Cv<'a, Data>) -> ValX<'a, Json> {
    let ((filter, filter_context), all) = (context.pop_fun(), context.pop_var());
    let mut emptied = Vec::new();
    for path in all.values() {
        let path = path?;
        let old = paths::get(&value, path.items()?)?;
        match filter.run((filter_context.clone(), old)).next().transpose()? {
            Some(new) => paths::set(&mut value.0, path.items()?, new.0)?,
            None => emptied.push(path.0),
        }
    }
    if emptied.is_empty() { Ok(value) } else { delete(value, &emptied).map_err(Exn::from) }
}
