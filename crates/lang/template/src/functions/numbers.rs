//! Arithmetic. Nomad's own functions take their operands in reverse, for pipes: `subtract 2 5` is 3.

use super::call::{loose_float, loose_int};
use super::{ANY, Call, Function, between, decimal, exact};
use crate::error::Fallible;
use crate::printf;
use crate::state::{STEP_COST, check_size};
use crate::value::{ELEMENT_SIZE, Value};

type IntOperation = fn(i64, i64) -> Option<i64>;
type FloatOperation = fn(f64, f64) -> f64;

pub(super) static FUNCTIONS: &[Function] = &[
    exact("add", 2, |c| reversed(c, i64::checked_add, |a, b| a + b)),
    exact("subtract", 2, |c| reversed(c, i64::checked_sub, |a, b| a - b)),
    exact("multiply", 2, |c| reversed(c, i64::checked_mul, |a, b| a * b)),
    exact("divide", 2, |c| reversed(c, i64::checked_div, |a, b| a / b)),
    exact("modulo", 2, |c| Ok(apply(i64::checked_rem, c.int(1)?, c.int(0)?)?.into())),
    exact("minimum", 2, |c| extreme(c, |a, b| a < b)),
    exact("maximum", 2, |c| extreme(c, |a, b| a > b)),
    between("~add", 0, ANY, |c| fold_ints(c, i64::checked_add)),
    exact("~add1", 1, |c| Ok(apply(i64::checked_add, loose_int(c.arg(0)?), 1)?.into())),
    exact("~sub", 2, |c| fold_ints(c, i64::checked_sub)),
    between("~mul", 1, ANY, |c| fold_ints(c, i64::checked_mul)),
    exact("~div", 2, |c| fold_ints(c, i64::checked_div)),
    exact("~mod", 2, |c| fold_ints(c, i64::checked_rem)),
    between("~max ~biggest", 1, ANY, |c| fold_ints(c, |a, b| Some(a.max(b)))),
    between("~min", 1, ANY, |c| fold_ints(c, |a, b| Some(a.min(b)))),
    between("~addf", 0, ANY, |c| fold_floats(c, decimal::add)),
    exact("~add1f", 1, |c| Ok(decimal::add(loose_float(c.arg(0)?), 1.0).into())),
    between("~subf", 1, ANY, |c| fold_floats(c, |a, b| decimal::add(a, -b))),
    between("~mulf", 1, ANY, |c| fold_floats(c, decimal::multiply)),
    between("~divf", 1, ANY, |c| {
        if c.rest(1).iter().any(|value| loose_float(value) == 0.0) {
            Err("division by zero".into())
        } else {
            fold_floats(c, decimal::divide)
        }
    }),
    between("~maxf", 1, ANY, |c| fold_floats(c, f64::max)),
    between("~minf", 1, ANY, |c| fold_floats(c, f64::min)),
    exact("~floor", 1, |c| Ok(loose_float(c.arg(0)?).floor().into())),
    exact("~ceil", 1, |c| Ok(loose_float(c.arg(0)?).ceil().into())),
    between("~round", 2, 3, |c| {
        let scale = 10_f64.powf(c.int(1)? as f64);
        let scaled = loose_float(c.arg(0)?) * scale;
        let up = scaled.fract() >= c.args.get(2).map_or(0.5, loose_float);
        Ok((if up { scaled.ceil() } else { scaled.floor() } / scale).into())
    }),
    exact("~randInt", 2, |c| match c.int(0)?..c.int(1)? {
        range if range.is_empty() => Err("the range is empty".into()),
        range => Ok(fastrand::i64(range).into()),
    }),
    exact("~atoi", 1, |c| Ok(c.text(0)?.parse().unwrap_or(0_i64).into())),
    exact("~int ~int64", 1, |c| Ok(loose_int(c.arg(0)?).into())),
    exact("~float64", 1, |c| Ok(loose_float(c.arg(0)?).into())),
    exact("~toDecimal", 1, |c| Ok(i64::from_str_radix(&c.shown(0)?, 8).unwrap_or(0).into())),
    exact("~until", 1, |c| steps(0, c.int(0)?.into(), c.int(0)?.signum()).map(Value::from)),
    exact("~untilStep", 3, |c| steps(c.int(0)?, c.int(1)?.into(), c.int(2)?).map(Value::from)),
    between("~seq", 0, 3, |c| {
        if c.args.is_empty() {
            return Ok("".into());
        }
        let (from, to) = (if c.args.len() == 1 { 1 } else { c.int(0)? }, c.int(c.args.len() - 1)?);
        let direction = if to < from { -1 } else { 1 };
        let step = if c.args.len() == 3 { c.int(1)? } else { direction };
        let numbers = steps(from, i128::from(to) + i128::from(direction), step)?;
        Ok(printf::print(&numbers, true).into())
    }),
];

fn apply(operation: IntOperation, a: i64, b: i64) -> Fallible<i64> {
    operation(a, b).ok_or_else(|| if b == 0 { "division by zero" } else { "the result does not fit 64 bits" }.into())
}

fn operands(c: &Call<'_, '_>) -> Fallible<(f64, f64)> {
    let number = |index| c.arg(index)?.number().ok_or_else(|| c.wrong_type(index, "a number (see parseInt)"));
    Ok((number(1)?, number(0)?))
}

fn reversed(c: &Call<'_, '_>, whole: IntOperation, real: FloatOperation) -> Fallible<Value> {
    match c.args {
        [Value::Int(b), Value::Int(a)] => apply(whole, *a, *b).map(Value::from),
        _ => operands(c).map(|(a, b)| real(a, b).into()),
    }
}

fn extreme(c: &Call<'_, '_>, wins: fn(f64, f64) -> bool) -> Fallible<Value> {
    let (a, b) = operands(c)?;
    c.arg(usize::from(wins(a, b))).cloned()
}

fn fold_ints(c: &Call<'_, '_>, operation: IntOperation) -> Fallible<Value> {
    let mut numbers = c.args.iter().map(loose_int);
    let first = numbers.next().unwrap_or(0);
    numbers.try_fold(first, |a, b| apply(operation, a, b)).map(Value::from)
}

fn fold_floats(c: &mut Call<'_, '_>, operation: FloatOperation) -> Fallible<Value> {
    c.run.spend(c.args.len() * 2 * STEP_COST)?;
    Ok(c.args.iter().map(loose_float).reduce(operation).unwrap_or(0.0).into())
}

fn steps(from: i64, before: i128, step: i64) -> Fallible<Vec<Value>> {
    let (from, step) = (i128::from(from), i128::from(step));
    let count = (before - from + step - step.signum()).checked_div(step).unwrap_or(0).max(0);
    check_size(usize::try_from(count).unwrap_or(usize::MAX).saturating_mul(ELEMENT_SIZE))?;
    Ok((0..count).filter_map(|index| i64::try_from(from + index * step).ok()).map(Value::from).collect())
}
