//! `format` and `formatlist`: printf-style verbs.

use std::iter::Peekable;
use std::str::Chars;

use unicode_segmentation::UnicodeSegmentation;

use super::encoding::to_json_text;
use super::{Args, CallResult, Function, VARIADIC, function};
use crate::error::{FunctionError, ValueError};
use crate::limits::check_size;
use crate::number::Number;
use crate::value::Value;

pub static FUNCTIONS: &[Function] = &[
    function("format", 1..=VARIADIC, |a| format(&a.text(0)?, a.from(1)).map(Into::into)),
    function("formatlist", 1..=VARIADIC, formatlist),
];

fn formatlist(a: &Args) -> CallResult {
    let pattern = a.text(0)?;
    let mut lengths = a.from(1).iter().filter_map(|arg| arg.items().ok()).map(<[Value]>::len);
    let rows = lengths.next().unwrap_or(1);
    if lengths.any(|length| length != rows) {
        return Err("the lists differ in length".into());
    }
    check_size(rows.saturating_mul(pattern.len() + a.values.len()))?;
    let (mut lines, mut size) = (Vec::new(), 0);
    for row in 0..rows {
        let pick = |arg: &Value| match arg {
            Value::List(list) | Value::Set(list) => list.items[row].clone(),
            single => single.clone(),
        };
        let line = format(&pattern, &a.from(1).iter().map(pick).collect::<Vec<_>>())?;
        size += line.len();
        check_size(size)?;
        lines.push(line);
    }
    Ok(Value::texts(lines))
}

#[derive(Default)]
struct Verb {
    flags: String,
    width: usize,
    precision: Option<usize>,
    letter: char,
}

fn digits(chars: &mut Peekable<Chars>) -> Result<usize, FunctionError> {
    const MAX_WIDTH: usize = 10_000;
    let mut number = 0;
    while let Some(digit) = chars.next_if(char::is_ascii_digit).and_then(|c| c.to_digit(10)) {
        number = number * 10 + digit as usize;
        if number > MAX_WIDTH {
            return Err(format!("a width or precision is at most {MAX_WIDTH}").into());
        }
    }
    Ok(number)
}

fn format(pattern: &str, args: &[Value]) -> Result<String, FunctionError> {
    let mut out = String::new();
    let mut chars = pattern.chars().peekable();
    let (mut next, mut used) = (0, 0);
    while let Some(c) = chars.next() {
        if c != '%' || chars.next_if_eq(&'%').is_some() {
            out.push(c);
            continue;
        }
        let mut verb = Verb::default();
        while let Some(flag) = chars.next_if(|c| "0#-+ ".contains(*c)) {
            verb.flags.push(flag);
        }
        verb.width = digits(&mut chars)?;
        if chars.next_if_eq(&'.').is_some() {
            verb.precision = Some(digits(&mut chars)?);
        }
        if chars.next_if_eq(&'[').is_some() {
            next = digits(&mut chars)?.checked_sub(1).ok_or("arguments are counted from 1")?;
            chars.next_if_eq(&']').ok_or("a ] is missing after an argument's number")?;
        }
        verb.letter = chars.next().ok_or("the format ends in the middle of a verb; write %% for a percent sign")?;
        let arg = args.get(next).ok_or_else(|| format!("there is no value for %{}", verb.letter))?;
        out.push_str(
            &verb.render(arg).map_err(|error| FunctionError::Verb { letter: verb.letter, source: Box::new(error) })?,
        );
        check_size(out.len())?;
        next += 1;
        used = next.max(used);
    }
    if used < args.len() {
        return Err(format!("the format uses {used} of the {} values given", args.len()).into());
    }
    Ok(out)
}

impl Verb {
    fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    fn render(&self, arg: &Value) -> Result<String, FunctionError> {
        let text = match (self.letter, arg) {
            ('v', Value::String(text)) if !self.has('#') => text.to_string(),
            ('v', Value::Number(number)) if !self.has('#') => general(number.to_f64(), None),
            ('v', _) => to_json_text(arg),
            ('t', _) => arg.to_bool()?.to_string(),
            ('s' | 'q', _) => {
                let text: String = arg.to_text()?.graphemes(true).take(self.precision.unwrap_or(usize::MAX)).collect();
                if self.letter == 'q' { to_json_text(&text.into()) } else { text }
            }
            ('b' | 'd' | 'o' | 'x' | 'X' | 'e' | 'E' | 'f' | 'g' | 'G', _) => return self.number(arg.to_number()?),
            _ => return Err("there is no such verb".into()),
        };
        Ok(self.pad("", &text))
    }

    fn number(&self, number: Number) -> Result<String, FunctionError> {
        let size = number.to_f64().abs();
        let precision = self.precision.unwrap_or(6);
        let (prefix, digits) = match (self.letter.to_ascii_lowercase(), number) {
            ('e', _) => ("", scientific(size, Some(precision))),
            ('f', _) => ("", format!("{size:.precision$}")),
            ('g', _) => ("", general(size, self.precision)),
            (_, Number::Float(float)) => return Err(ValueError::NotWhole(float).into()),
            (letter, Number::Int(int)) => {
                let (int, least) = (int.unsigned_abs(), self.precision.unwrap_or(0));
                match letter {
                    'b' => ("0b", format!("{int:0least$b}")),
                    'o' => ("0", format!("{int:0least$o}")),
                    'x' => ("0x", format!("{int:0least$x}")),
                    _ => ("", format!("{int:0least$}")),
                }
            }
        };
        let plus = ['+', ' '].into_iter().find(|flag| self.has(*flag));
        let sign = if number.to_f64() < 0.0 { Some('-') } else { plus };
        let lead: String = sign.into_iter().chain(prefix.chars().filter(|_| self.has('#'))).collect();
        let text = self.pad(&lead, &digits);
        Ok(if self.letter.is_uppercase() { text.to_uppercase() } else { text })
    }

    fn pad(&self, lead: &str, text: &str) -> String {
        let missing = self.width.saturating_sub(lead.len() + text.graphemes(true).count());
        match (self.has('-'), self.has('0')) {
            (true, _) => format!("{lead}{text}{}", " ".repeat(missing)),
            (false, true) => format!("{lead}{}{text}", "0".repeat(missing)),
            (false, false) => format!("{}{lead}{text}", " ".repeat(missing)),
        }
    }
}

fn mantissa_and_exponent(number: f64, decimals: Option<usize>) -> (String, i32) {
    let text = decimals.map_or_else(|| format!("{number:e}"), |decimals| format!("{number:.decimals$e}"));
    let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    (mantissa.to_owned(), exponent.parse().unwrap_or(0))
}

fn scientific(number: f64, decimals: Option<usize>) -> String {
    let (mantissa, exponent) = mantissa_and_exponent(number, decimals);
    format!("{mantissa}e{exponent:+03}")
}

/// `%g`: no trailing zeros, and an exponent only for very large and very small numbers.
fn general(number: f64, digits: Option<usize>) -> String {
    let (mantissa, exponent) = mantissa_and_exponent(number, digits.map(|digits| digits.saturating_sub(1)));
    let rounded: f64 = format!("{mantissa}e{exponent}").parse().unwrap_or(number);
    let limit = digits.map_or(6, |digits| digits.max(1) as i32);
    if exponent < -4 || exponent >= limit { scientific(rounded, None) } else { rounded.to_string() }
}
