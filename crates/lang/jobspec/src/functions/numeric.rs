//! Functions on numbers.

use std::cmp::Ordering;

use super::{Args, CallResult, Function, VARIADIC, function};
use crate::number::Number;

pub static FUNCTIONS: &[Function] = &[
    function("abs", 1..=1, |a| {
        let number = a.number(0)?;
        Ok(if number.to_f64() < 0.0 { number.negated() } else { number }.into())
    }),
    function("ceil", 1..=1, |a| round(a, f64::ceil)),
    function("floor", 1..=1, |a| round(a, f64::floor)),
    function("log", 2..=2, |a| float(a.number(0)?.to_f64().ln() / a.number(1)?.to_f64().ln())),
    function("max", 1..=VARIADIC, |a| extreme(a, Ordering::Greater)),
    function("min", 1..=VARIADIC, |a| extreme(a, Ordering::Less)),
    function("parseint", 2..=2, parseint),
    function("pow", 2..=2, |a| float(a.number(0)?.to_f64().powf(a.number(1)?.to_f64()))),
    function("signum", 1..=1, |a| Ok(Number::Int(a.number(0)?.compare(Number::Int(0)) as i128).into())),
];

fn float(float: f64) -> CallResult {
    Ok(Number::from_f64(float)?.into())
}

fn round(a: &Args, round: fn(f64) -> f64) -> CallResult {
    match a.number(0)? {
        Number::Float(number) => float(round(number)),
        whole @ Number::Int(_) => Ok(whole.into()),
    }
}

fn extreme(a: &Args, wanted: Ordering) -> CallResult {
    let mut best = a.number(0)?;
    for position in 1..a.values.len() {
        let number = a.number(position)?;
        if number.compare(best) == wanted {
            best = number;
        }
    }
    Ok(best.into())
}

fn parseint(a: &Args) -> CallResult {
    const DIGITS: &str = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    let (text, base) = (a.text(0)?, a.count(1)?);
    let digits = DIGITS.get(..base).filter(|_| base >= 2).ok_or("the base must be from 2 to 62")?;
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(&text);
    let number = unsigned.chars().try_fold(0_i128, |number, c| {
        let digit = digits.find(if base <= 36 { c.to_ascii_lowercase() } else { c })?;
        number.checked_mul(base as i128)?.checked_add(digit as i128)
    });
    let number = number.filter(|_| !unsigned.is_empty());
    let number = number.ok_or_else(|| format!("\"{text:.80}\" is not a whole number in base {base}"))?;
    Ok(Number::Int(if text.starts_with('-') { -number } else { number }).into())
}
