//! Values that are indexed, computed with and printed as in jq.
//!
//! Invariant: a number keeps its digits until something computes with it, which is done in floating point.

use std::{fmt, ops};

use jaq_core::{ValT, ValX, box_iter::BoxIter, path::Opt, val::Range};
use jaq_json::{Num, Val};
use jaq_std::ValT as _;

/// Up to this, every whole number is exact in an `f64`.
const MAX_EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
/// How much of a value an error quotes.
const QUOTED_CHARS: usize = 11;

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Json(pub Val);

pub type Error = jaq_core::Error<Json>;
pub type Fallible<T = Json> = Result<T, Error>;

pub fn type_name(value: &Val) -> &'static str {
    match value {
        Val::Null => "null",
        Val::Bool(_) => "boolean",
        Val::Num(_) => "number",
        Val::BStr(_) | Val::TStr(_) => "string",
        Val::Arr(_) => "array",
        Val::Obj(_) => "object",
    }
}

/// Its type and its start, for an error.
pub fn describe(value: &Val) -> String {
    let text = Json(value.clone()).to_string();
    if text.chars().nth(QUOTED_CHARS + 3).is_some() {
        format!("{} ({text:.QUOTED_CHARS$}...)", type_name(value))
    } else {
        format!("{} ({text})", type_name(value))
    }
}

pub fn cannot_index(value: &Val, index: &Val) -> Error {
    Error::str(format!("Cannot index {} with {}", type_name(value), describe(index)))
}

/// The start and the end of a slice, as a path holds them.
pub fn bounds(slice: &Val) -> Range<Val> {
    let bound = |name: &str| slice.clone().index(&name.to_owned().into()).ok();
    bound("start")..bound("end")
}

/// The positions that a slice selects among `length`.
pub fn positions(Range { start, end }: Range<Val>, length: usize) -> Fallible<ops::Range<usize>> {
    let length = length as f64;
    let position = |bound: Option<Val>, default| match bound.unwrap_or_default() {
        Val::Null => Ok(default),
        bound => {
            let at = bound.as_f64().ok_or_else(|| Error::str("Array/string slice indices must be integers"))?;
            Fallible::Ok((if at < 0.0 { at + length } else { at }).clamp(0.0, length))
        }
    };
    let start = position(start, 0.0)?.floor() as usize;
    Ok(start..start.max(position(end, length)?.ceil() as usize))
}

impl Json {
    pub fn text(&self) -> Fallible<std::borrow::Cow<'_, str>> {
        let bytes = self.0.as_bytes().ok_or_else(|| Error::str(format!("{} is not a string", describe(&self.0))))?;
        Ok(String::from_utf8_lossy(bytes))
    }

    pub fn items(&self) -> Fallible<&[Val]> {
        match &self.0 {
            Val::Arr(items) => Ok(items),
            other => Err(Error::str(format!("{} is not an array", describe(other)))),
        }
    }

    fn cannot_iterate(&self) -> Error {
        Error::str(format!("Cannot iterate over {}", describe(&self.0)))
    }

    /// Numbers go to `compute`, and other operands to `otherwise`.
    fn operate(
        self,
        other: Self,
        verb: &str,
        compute: fn(f64, f64) -> Option<f64>,
        otherwise: fn(Val, Val) -> jaq_json::ValR,
    ) -> Fallible {
        let refusal =
            |a: &Val, b: &Val, why| Error::str(format!("{} and {} cannot be {verb}{why}", describe(a), describe(b)));
        match (&self.0, &other.0) {
            (a, b) if let Some((x, y)) = a.as_f64().zip(b.as_f64()) => {
                compute(x, y).map(Self::from).ok_or_else(|| refusal(a, b, " because the divisor is zero"))
            }
            // A copy for the message would keep these from growing in place.
            (Val::Arr(_), Val::Arr(_)) | (Val::Obj(_), Val::Obj(_)) | (Val::TStr(_), Val::TStr(_)) => {
                let kind = type_name(&self.0);
                otherwise(self.0, other.0)
                    .map(Self)
                    .map_err(|_| Error::str(format!("{kind} and {kind} cannot be {verb}")))
            }
            (a, b) => otherwise(a.clone(), b.clone()).map(Self).map_err(|_| refusal(a, b, "")),
        }
    }
}

impl ValT for Json {
    fn from_num(digits: &str) -> Fallible {
        Val::from_num(digits).map(Self).map_err(Error::str)
    }

    fn from_map<I: IntoIterator<Item = (Self, Self)>>(entries: I) -> Fallible {
        let entry = |(key, value): (Self, Self)| match key.0 {
            Val::TStr(_) => Ok((key.0, value.0)),
            other => Err(Error::str(format!("Cannot use {} as object key", describe(&other)))),
        };
        Ok(Self(Val::obj(entries.into_iter().map(entry).collect::<Fallible<_>>()?)))
    }

    fn key_values(self) -> BoxIter<'static, Fallible<(Self, Self)>> {
        match self.0 {
            Val::Arr(_) | Val::Obj(_) => {
                Box::new(self.0.key_values().flatten().map(|(key, it)| Ok((Self(key), Self(it)))))
            }
            _ => Box::new([Err(self.cannot_iterate())].into_iter()),
        }
    }

    fn values(self) -> Box<dyn Iterator<Item = Fallible>> {
        Box::new(self.key_values().map(|entry| entry.map(|(_, value)| value)))
    }

    fn index(self, index: &Self) -> Fallible {
        match (&self.0, &index.0) {
            (Val::Null, Val::TStr(_) | Val::Num(_) | Val::Obj(_)) => Ok(self),
            (Val::Arr(_), Val::Num(_)) => {
                let position = index.0.as_f64().filter(|at| !at.is_nan()).map_or(isize::MAX, |at| at as isize);
                self.0.index(&position.into()).map(Self).map_err(Error::str)
            }
            (Val::Obj(_), Val::TStr(_)) | (Val::Arr(_), Val::Arr(_)) => {
                self.0.index(&index.0).map(Self).map_err(Error::str)
            }
            (Val::Arr(_) | Val::TStr(_), slice @ Val::Obj(_)) => {
                let Range { start, end } = bounds(slice);
                self.range(start.map(Self).as_ref()..end.map(Self).as_ref())
            }
            (value, index) => Err(cannot_index(value, index)),
        }
    }

    fn range(self, Range { start, end }: Range<&Self>) -> Fallible {
        let bounds = start.map(|it| it.0.clone())..end.map(|it| it.0.clone());
        match &self.0 {
            Val::Null => Ok(self),
            Val::Arr(items) => Ok(Self(items[positions(bounds, items.len())?].iter().cloned().collect())),
            Val::TStr(_) => {
                let text = self.text()?;
                let selected = positions(bounds, text.chars().count())?;
                Ok(text.chars().skip(selected.start).take(selected.len()).collect::<String>().into())
            }
            other => Err(cannot_index(other, &bounds.into())),
        }
    }

    // `rewrite` turns every assignment into a call of `_update`, so jaq's own way of updating is never taken.

    fn map_values<'a, I: Iterator<Item = ValX<'a, Self>>>(self, _: Opt, _: impl Fn(Self) -> I) -> ValX<'a, Self> {
        Err(Error::path_expr(self).into())
    }

    fn map_index<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        _: &Self,
        _: Opt,
        _: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        Err(Error::path_expr(self).into())
    }

    fn map_range<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        _: Range<&Self>,
        _: Opt,
        _: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        Err(Error::path_expr(self).into())
    }

    fn as_bool(&self) -> bool {
        self.0.as_bool()
    }

    fn into_string(self) -> Self {
        if self.0.is_utf8_str() { self } else { self.to_string().into() }
    }
}

impl jaq_std::ValT for Json {
    fn into_seq<S: FromIterator<Self>>(self) -> Result<S, Self> {
        self.0.into_seq::<Vec<_>>().map(|items| items.into_iter().map(Self).collect()).map_err(Self)
    }

    fn is_int(&self) -> bool {
        self.0.is_int()
    }

    fn as_isize(&self) -> Option<isize> {
        self.0.as_isize().or_else(|| Self::from(self.0.as_f64()?).0.as_isize())
    }

    fn as_f64(&self) -> Option<f64> {
        self.0.as_f64()
    }

    fn is_utf8_str(&self) -> bool {
        self.0.is_utf8_str()
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        self.0.as_bytes()
    }

    fn as_sub_str(&self, part: &[u8]) -> Self {
        Self(self.0.as_sub_str(part))
    }

    fn from_utf8_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Self {
        Self(Val::from_utf8_bytes(bytes))
    }
}

macro_rules! conversions {
    ($($from:ty),*) => {$(
        impl From<$from> for Json {
            fn from(value: $from) -> Self {
                Self(value.into())
            }
        }
    )*};
}

conversions!(bool, isize, usize, String);

impl From<f64> for Json {
    fn from(number: f64) -> Self {
        let is_whole = number.fract() == 0.0 && number.abs() <= MAX_EXACT && number.to_bits() != (-0.0_f64).to_bits();
        if is_whole { (number as isize).into() } else { Self(number.into()) }
    }
}

impl From<Range<Self>> for Json {
    fn from(Range { start, end }: Range<Self>) -> Self {
        Self((Some(start.unwrap_or_default().0)..Some(end.unwrap_or_default().0)).into())
    }
}

impl FromIterator<Self> for Json {
    fn from_iter<I: IntoIterator<Item = Self>>(items: I) -> Self {
        Self(items.into_iter().map(|item| item.0).collect())
    }
}

impl ops::Add for Json {
    type Output = Fallible;

    fn add(self, other: Self) -> Fallible {
        self.operate(other, "added", |a, b| Some(a + b), ops::Add::add)
    }
}

impl ops::Sub for Json {
    type Output = Fallible;

    fn sub(self, other: Self) -> Fallible {
        self.operate(other, "subtracted", |a, b| Some(a - b), ops::Sub::sub)
    }
}

impl ops::Mul for Json {
    type Output = Fallible;

    fn mul(self, other: Self) -> Fallible {
        match (&self, &other) {
            (text @ Self(Val::TStr(_)), times) | (times, text @ Self(Val::TStr(_)))
                if let Some(times) = times.0.as_f64() =>
            {
                Ok(if times >= 0.0 { text.text()?.repeat(times as u32 as usize).into() } else { Self::default() })
            }
            _ => self.operate(other, "multiplied", |a, b| Some(a * b), ops::Mul::mul),
        }
    }
}

impl ops::Div for Json {
    type Output = Fallible;

    fn div(self, other: Self) -> Fallible {
        self.operate(other, "divided", |a, b| (b != 0.0).then_some(a / b), ops::Div::div)
    }
}

impl ops::Rem for Json {
    type Output = Fallible;

    fn rem(self, other: Self) -> Fallible {
        let of_whole_parts = |a: f64, b: f64| match b as i64 {
            _ if a.is_nan() || b.is_nan() => Some(f64::NAN),
            0 => None,
            divisor => Some((a as i64).wrapping_rem(divisor) as f64),
        };
        self.operate(other, "divided (remainder)", of_whole_parts, ops::Rem::rem)
    }
}

impl ops::Neg for Json {
    type Output = Fallible;

    fn neg(self) -> Fallible {
        (-self.0.clone()).map(Self).map_err(|_| Error::str(format!("{} cannot be negated", describe(&self.0))))
    }
}

/// Compact JSON.
impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = |position| if position == 0 { "" } else { "," };
        match &self.0 {
            Val::Num(Num::Float(number)) => write_float(f, *number),
            Val::BStr(bytes) | Val::TStr(bytes) => {
                let quoted = serde_json::Value::from(String::from_utf8_lossy(bytes)).to_string();
                f.write_str(&quoted.replace('\x7f', "\\u007f"))
            }
            Val::Arr(items) => {
                f.write_str("[")?;
                for (position, item) in items.iter().enumerate() {
                    write!(f, "{}{}", separator(position), Self(item.clone()))?;
                }
                f.write_str("]")
            }
            Val::Obj(fields) => {
                f.write_str("{")?;
                for (position, (key, item)) in fields.iter().enumerate() {
                    write!(f, "{}{}:{}", separator(position), Self(key.clone()), Self(item.clone()))?;
                }
                f.write_str("}")
            }
            Val::Null | Val::Bool(_) | Val::Num(_) => write!(f, "{}", self.0),
        }
    }
}

fn write_float(f: &mut fmt::Formatter<'_>, number: f64) -> fmt::Result {
    if number.is_nan() {
        return f.write_str("null");
    }
    let number = number.clamp(f64::MIN, f64::MAX);
    let scientific = format!("{number:e}");
    let (digits, exponent) = scientific.split_once('e').ok_or(fmt::Error)?;
    let exponent: isize = exponent.parse().map_err(|_| fmt::Error)?;
    let trailing_zeros = exponent + 1 - digits.bytes().filter(u8::is_ascii_digit).count() as isize;
    if exponent < -4 || trailing_zeros > 15 { write!(f, "{digits}e{exponent:+03}") } else { write!(f, "{number}") }
}
