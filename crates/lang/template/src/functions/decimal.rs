//! Sprig's arithmetic on floats, which is decimal: 0.1 + 0.2 is 0.3.
//!
//! Operands whose digits do not fit 128 bits are computed in binary.

/// A quotient is rounded to this many places.
const QUOTIENT_PLACES: i32 = 16;

/// The number's shortest digits, and the power of ten that they are multiplied by.
fn split(number: f64) -> Option<(i128, i32)> {
    let text = format!("{number:e}");
    let (digits, exponent) = text.split_once('e')?;
    let places = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    Some((digits.replace('.', "").parse().ok()?, exponent.parse::<i32>().ok()? - i32::try_from(places).ok()?))
}

fn join(digits: i128, exponent: i32) -> Option<f64> {
    format!("{digits}e{exponent}").parse().ok()
}

/// Appends zeros, if `places` is above 0.
fn shift(digits: i128, places: i32) -> Option<i128> {
    digits.checked_mul(10_i128.checked_pow(places.max(0).unsigned_abs())?)
}

pub(super) fn add(a: f64, b: f64) -> f64 {
    let exact = || {
        let ((a, a_exponent), (b, b_exponent)) = (split(a)?, split(b)?);
        let exponent = a_exponent.min(b_exponent);
        join(shift(a, a_exponent - exponent)?.checked_add(shift(b, b_exponent - exponent)?)?, exponent)
    };
    exact().unwrap_or(a + b)
}

pub(super) fn multiply(a: f64, b: f64) -> f64 {
    let exact = || {
        let ((a, a_exponent), (b, b_exponent)) = (split(a)?, split(b)?);
        join(a.checked_mul(b)?, a_exponent + b_exponent)
    };
    exact().unwrap_or(a * b)
}

pub(super) fn divide(a: f64, b: f64) -> f64 {
    let exact = || {
        let ((a, a_exponent), (b, b_exponent)) = (split(a)?, split(b)?);
        let places = a_exponent - b_exponent + QUOTIENT_PLACES;
        let (a, b) = (shift(a, places)?, shift(b, -places)?);
        join(a.checked_add(a.signum() * (b.abs() / 2))?.checked_div(b)?, -QUOTIENT_PLACES)
    };
    exact().unwrap_or(a / b)
}
