//! Go's `print` and `printf`. Callers must have charged each value to the size budget.

use crate::error::Fallible;
use crate::functions::time;
use crate::literal;
use crate::state::check_size;
use crate::value::Value;

#[derive(Clone, Copy, Default)]
struct Spec {
    verb: char,
    plus: bool,
    minus: bool,
    sharp: bool,
    space: bool,
    zero: bool,
    width: usize,
    precision: Option<usize>,
}

/// `%v`.
pub(crate) fn show(value: &Value) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut out, value, Spec { verb: 'v', ..Spec::default() });
    out
}

pub(crate) fn show_text(value: &Value) -> String {
    String::from_utf8_lossy(&show(value)).into_owned()
}

/// `print` puts a space between two values only if neither is a string.
pub(crate) fn print(args: &[Value], always_spaced: bool) -> Vec<u8> {
    let (mut out, mut after_string) = (Vec::new(), true);
    for (index, arg) in args.iter().enumerate() {
        let string = matches!(arg, Value::Str(_));
        if (always_spaced && index > 0) || !(string || after_string) {
            out.push(b' ');
        }
        out.extend(show(arg));
        after_string = string;
    }
    out
}

pub(crate) fn printf(format: &str, args: &[Value]) -> Fallible<Vec<u8>> {
    let (mut out, mut cursor) = (Vec::new(), Cursor { rest: format, args, next: 0, indexed: false });
    while let Some((text, rest)) = cursor.rest.split_once('%') {
        out.extend(text.bytes());
        cursor.rest = rest;
        let Some(spec) = cursor.spec() else {
            out.extend(b"%!(NOVERB)");
            break;
        };
        match args.get(cursor.next) {
            _ if spec.verb == '%' => out.push(b'%'),
            Some(arg) => {
                // Width and precision apply to each element of a list or map.
                check_size(leaves(arg).saturating_mul(spec.width.max(spec.precision.unwrap_or(0))))?;
                write(&mut out, arg, spec);
                cursor.next += 1;
            }
            None => {
                out.extend(format!("%!{}({})", spec.verb, if cursor.indexed { "BADINDEX" } else { "MISSING" }).bytes())
            }
        }
        check_size(out.len())?;
    }
    out.extend(cursor.rest.bytes());
    if let Some(extra @ [_, ..]) = args.get(cursor.next..).filter(|_| !cursor.indexed) {
        out.extend(format!("%!(EXTRA {})", extra.iter().map(typed).collect::<Vec<_>>().join(", ")).bytes());
    }
    Ok(out)
}

fn leaves(value: &Value) -> usize {
    match value {
        Value::List(list) => list.0.iter().map(leaves).sum::<usize>() + 1,
        Value::Map(map) => map.entries.borrow().values().map(|item| leaves(item) + 1).sum::<usize>() + 1,
        Value::Record(record) => record.fields.iter().map(|(_, item)| leaves(item)).sum::<usize>() + 1,
        _ => 1,
    }
}

fn typed(value: &Value) -> String {
    match value {
        Value::Nil => "<nil>".into(),
        _ => format!("{}={}", value.go_type(), show_text(value)),
    }
}

struct Cursor<'a> {
    rest: &'a str,
    args: &'a [Value],
    next: usize,
    indexed: bool,
}

impl Cursor<'_> {
    fn eat(&mut self, c: char) -> bool {
        self.rest.strip_prefix(c).map(|rest| self.rest = rest).is_some()
    }

    fn digits(&mut self) -> i64 {
        let (digits, rest) =
            self.rest.split_at(self.rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(self.rest.len()));
        self.rest = rest;
        digits.parse().unwrap_or(0)
    }

    fn index(&mut self) {
        if self.eat('[') {
            self.next = usize::try_from(self.digits() - 1).unwrap_or(self.args.len()).min(self.args.len());
            self.indexed = true;
            self.eat(']');
        }
    }

    fn amount(&mut self) -> i64 {
        self.index();
        if !self.eat('*') {
            return self.digits();
        }
        self.next += 1;
        if let Some(Value::Int(amount)) = self.args.get(self.next - 1) { *amount } else { 0 }
    }

    fn spec(&mut self) -> Option<Spec> {
        let rest = self.rest.trim_start_matches(['+', '-', '#', ' ', '0']);
        let flags = self.rest.strip_suffix(rest)?;
        self.rest = rest;
        let [plus, minus, sharp, space, zero] = ['+', '-', '#', ' ', '0'].map(|flag| flags.contains(flag));
        let width = self.amount();
        let precision = self.eat('.').then(|| self.amount()).and_then(|amount| usize::try_from(amount).ok());
        self.index();
        let verb = self.rest.chars().next()?;
        self.eat(verb);
        let (minus, width) = (minus || width < 0, usize::try_from(width.unsigned_abs()).unwrap_or(usize::MAX));
        Some(Spec { verb, plus, minus, sharp, space, zero: zero && !minus, width, precision })
    }
}

fn write(out: &mut Vec<u8>, value: &Value, spec: Spec) {
    let as_source = spec.sharp && spec.verb == 'v';
    let separator = if as_source { ", " } else { " " };
    let mut group = |open: &str, close: u8, parts: &mut dyn Iterator<Item = (Option<Value>, &Value)>| {
        out.extend(if as_source { format!("{}{{", value.go_type()) } else { open.to_owned() }.bytes());
        for (index, (key, item)) in parts.enumerate() {
            out.extend(if index > 0 { separator } else { "" }.bytes());
            if let Some(key) = key {
                write(out, &key, spec);
                out.push(b':');
            }
            write(out, item, spec);
        }
        out.push(if as_source { b'}' } else { close });
    };
    let done = match (value, spec.verb) {
        (_, 'T') => string(value.go_type().as_bytes(), Spec { verb: 's', ..spec }),
        (Value::List(list), _) => return group("[", b']', &mut list.0.iter().map(|item| (None, item))),
        (Value::Map(map), _) => {
            let entries = map.keyed(map.snapshot());
            return group("map[", b']', &mut entries.iter().map(|(key, item)| (Some(key.clone()), item)));
        }
        (Value::Record(record), _) if record.text.is_none() => {
            let mut fields = record.fields.iter().map(|(name, item)| (spec.plus.then(|| (*name).into()), item));
            return group("{", b'}', &mut fields);
        }
        (Value::Record(record), 'd') if let Some(Value::Int(number)) = record.encoded => integer(number, spec),
        (Value::Nil, 'v') | (Value::Bool(_), 'v' | 't') => {
            Some(pad(if let Value::Bool(truth) = value { truth.to_string() } else { "<nil>".into() }.as_bytes(), spec))
        }
        (Value::Int(number), _) => integer(*number, spec),
        (Value::Float(number), _) => float(*number, spec),
        (Value::Time(at), _) => string(time::show(at).as_bytes(), spec),
        _ => value.bytes().and_then(|bytes| string(bytes, spec)),
    };
    out.extend(done.unwrap_or_else(|| format!("%!{}({})", spec.verb, typed(value)).into_bytes()));
}

fn pad(body: &[u8], spec: Spec) -> Vec<u8> {
    let missing =
        if spec.width == 0 { 0 } else { spec.width.saturating_sub(String::from_utf8_lossy(body).chars().count()) };
    let fill = vec![if spec.zero { b'0' } else { b' ' }; missing];
    if spec.minus { [body, &fill].concat() } else { [&fill, body].concat() }
}

fn string(bytes: &[u8], spec: Spec) -> Option<Vec<u8>> {
    let hex = matches!(spec.verb, 'x' | 'X');
    let end = spec.precision.and_then(|keep| match std::str::from_utf8(bytes) {
        Ok(text) if !hex => text.char_indices().nth(keep).map(|(end, _)| end),
        _ => Some(keep),
    });
    let bytes = end.and_then(|end| bytes.get(..end)).unwrap_or(bytes);
    let text = match spec.verb {
        'v' if spec.sharp => literal::quote(bytes, '"', false),
        'v' | 's' => return Some(pad(bytes, spec)),
        'q' if spec.sharp && !bytes.iter().any(|b| *b == b'`' || (b.is_ascii_control() && *b != b'\t')) => {
            format!("`{}`", String::from_utf8_lossy(bytes))
        }
        'q' => literal::quote(bytes, '"', spec.plus),
        'x' | 'X' => {
            let prefix = if spec.sharp { "0x" } else { "" };
            let pieces = bytes.chunks(if spec.space { 1 } else { bytes.len().max(1) });
            let mut text = String::new();
            for piece in pieces {
                text.extend([if text.is_empty() { "" } else { " " }, prefix, &hex::encode(piece)]);
            }
            if spec.verb == 'X' { text.to_uppercase() } else { text }
        }
        _ => return None,
    };
    Some(pad(text.as_bytes(), spec))
}

/// Puts the sign and `prefix` before any padding zeros.
fn signed(negative: bool, prefix: &str, digits: &str, spec: Spec) -> Vec<u8> {
    let sign = match () {
        () if negative => "-",
        () if spec.plus && spec.verb != 'v' => "+",
        () if spec.space => " ",
        () => "",
    };
    let zeros = if spec.zero { spec.width.saturating_sub(sign.len() + digits.len()) } else { 0 };
    pad([sign, prefix, &"0".repeat(zeros), digits].concat().as_bytes(), Spec { zero: false, ..spec })
}

fn integer(number: i64, spec: Spec) -> Option<Vec<u8>> {
    let size = number.unsigned_abs();
    let character =
        u32::try_from(number).ok().and_then(char::from_u32).unwrap_or(char::REPLACEMENT_CHARACTER).to_string();
    let (prefix, digits) = match spec.verb {
        'd' | 'v' => ("", size.to_string()),
        'b' => ("0b", format!("{size:b}")),
        'o' => ("0", format!("{size:o}")),
        'O' => ("0o", format!("{size:o}")),
        'x' => ("0x", format!("{size:x}")),
        'X' => ("0X", format!("{size:X}")),
        'c' => return Some(pad(character.as_bytes(), spec)),
        'q' => return Some(pad(literal::quote(character.as_bytes(), '\'', spec.plus).as_bytes(), spec)),
        'U' => return Some(pad(format!("U+{number:04X}").as_bytes(), spec)),
        _ => return None,
    };
    let digits = "0".repeat(spec.precision.unwrap_or(0).saturating_sub(digits.len())) + &digits;
    let prefix = if spec.sharp || spec.verb == 'O' { prefix } else { "" };
    Some(signed(number < 0, prefix, &digits, Spec { zero: spec.zero && spec.precision.is_none(), ..spec }))
}

fn float(number: f64, spec: Spec) -> Option<Vec<u8>> {
    // A double has no more digits than this, and Rust's formatter refuses far larger precisions.
    let (size, precision) = (number.abs(), spec.precision.map(|digits| digits.min(1100)));
    let digits = match spec.verb {
        'v' | 'e' | 'E' | 'f' | 'F' | 'g' | 'G' if !number.is_finite() => {
            let name = if number.is_nan() {
                "NaN"
            } else if number < 0.0 {
                "-Inf"
            } else {
                "+Inf"
            };
            return Some(pad(name.as_bytes(), Spec { zero: false, ..spec }));
        }
        'f' | 'F' => format!("{size:.*}", precision.unwrap_or(6)),
        'e' | 'E' => scientific(&format!("{size:.*e}", precision.unwrap_or(6))),
        'v' | 'g' | 'G' => {
            let kept = precision.map(|digits| digits.max(1));
            let rounded = kept.and_then(|kept| format!("{size:.*e}", kept - 1).parse().ok()).unwrap_or(size);
            let shortest = format!("{rounded:e}");
            let exponent = exponent(&shortest).1;
            let limit = kept.map_or(6, |kept| kept as i32);
            if exponent < -4 || exponent >= limit { scientific(&shortest) } else { rounded.to_string() }
        }
        _ => return None,
    };
    let digits = if spec.verb.is_ascii_uppercase() { digits.to_uppercase() } else { digits };
    Some(signed(number.is_sign_negative(), "", &digits, spec))
}

fn exponent(rust: &str) -> (&str, i32) {
    rust.split_once('e').map_or((rust, 0), |(digits, exponent)| (digits, exponent.parse().unwrap_or(0)))
}

fn scientific(rust: &str) -> String {
    let (digits, exponent) = exponent(rust);
    format!("{digits}e{exponent:+03}")
}
