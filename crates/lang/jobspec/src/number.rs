//! HCL's one number type: exact for whole numbers, floating point otherwise.
//!
//! Invariant: a number is finite, and a float is never a whole number that an integer could hold exactly.

use std::cmp::Ordering;
use std::fmt;

use hcl_edit::expr::BinaryOperator as Op;

use crate::error::ValueError;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i128),
    Float(f64),
}

impl Number {
    pub fn from_f64(float: f64) -> Result<Self, ValueError> {
        match float {
            _ if !float.is_finite() => Err(ValueError::NotFinite),
            _ if float.fract() != 0.0 => Ok(Self::Float(float)),
            // Through the decimal form, so that 1e30 is ten to the thirtieth and not its binary neighbour.
            _ => Ok(float.to_string().parse().map_or(Self::Float(float), Self::Int)),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        text.parse().map(Self::Int).ok().or_else(|| Self::from_f64(text.parse().ok()?).ok())
    }

    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(int) => int as f64,
            Self::Float(float) => float,
        }
    }

    pub fn to_i64(self) -> Result<i64, ValueError> {
        match self {
            Self::Int(int) => i64::try_from(int).map_err(|_| ValueError::TooLarge(int)),
            Self::Float(float) => Err(ValueError::NotWhole(float)),
        }
    }

    pub fn compare(self, other: Self) -> Ordering {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a.cmp(&b),
            _ => self.to_f64().total_cmp(&other.to_f64()),
        }
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Int(int) => Self::Int(int.saturating_neg()),
            Self::Float(float) => Self::Float(-float),
        }
    }

    /// Applies `+`, `-`, `*`, `/` or `%`.
    pub fn apply(self, op: Op, other: Self) -> Result<Self, ValueError> {
        if matches!(op, Op::Div | Op::Mod) && other == Self::Int(0) {
            return Err(ValueError::DivisionByZero);
        }
        let (x, y) = (self.to_f64(), other.to_f64());
        let (exact, float): (fn(_, _) -> _, f64) = match op {
            Op::Plus => (i128::checked_add, x + y),
            Op::Minus => (i128::checked_sub, x - y),
            Op::Mul => (i128::checked_mul, x * y),
            Op::Div => (|a: i128, b| a.checked_div(b).filter(|_| a % b == 0), x / y),
            Op::Mod => (i128::checked_rem, x % y),
            _ => return Err(ValueError::NotArithmetic(op)),
        };
        if let (Self::Int(a), Self::Int(b)) = (self, other)
            && let Some(result) = exact(a, b)
        {
            return Ok(Self::Int(result));
        }
        Self::from_f64(as_decimal(float))
    }
}

/// Removes binary rounding noise from a result that is a short decimal, so that `0.1 + 0.2` is `0.3`.
fn as_decimal(float: f64) -> f64 {
    let short: f64 = format!("{float:.9e}").parse().unwrap_or(float);
    if (short - float).abs() <= float.abs() * 1e-14 { short } else { float }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(int) => int.fmt(f),
            Self::Float(float) => float.fmt(f),
        }
    }
}
