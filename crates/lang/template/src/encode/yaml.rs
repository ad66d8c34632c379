//! YAML, both ways. A string is left bare only if YAML 1.1 and 1.2 would both read it back as that string.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::json;
use crate::error::Fallible;
use crate::functions::time;
use crate::state::{MAX_SIZE, check_size};
use crate::value::Value;
use crate::{literal, printf};

/// Past this column, a string goes on in the next line at its next space.
const WIDTH: usize = 80;

/// Reads the first document. Of two keys with one name, the later wins.
pub(crate) fn decode(text: &str) -> Fallible<Value> {
    let budget = serde_saphyr::budget! { max_total_scalar_bytes: MAX_SIZE, max_recorded_anchor_bytes: MAX_SIZE };
    let duplicates = serde_saphyr::DuplicateKeyPolicy::LastWins;
    let options = serde_saphyr::options! { legacy_octal_numbers: true, duplicate_keys: duplicates, budget: budget };
    // The parser's own message would quote the text, which may be secret.
    let trees: Vec<serde_json::Value> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|_| "the text is not YAML, or has more than 250,000 values or 16 MiB with its aliases")?;
    Ok(trees.first().map_or(Value::Nil, |tree| json::from_tree(tree, true)))
}

pub(crate) fn encode(value: &Value) -> Fallible<String> {
    let mut out = String::new();
    write(&mut out, value, 0)?;
    Ok(out.trim().to_owned())
}

fn members(value: &Value) -> Option<Vec<(String, Value)>> {
    let mut members = super::members(value)?;
    if matches!(value, Value::Record(_)) {
        members.iter_mut().for_each(|(name, _)| name.make_ascii_lowercase());
    } else {
        members.sort_by(|(a, _), (b, _)| natural(a).cmp(natural(b)));
    }
    Some(members)
}

/// Orders runs of digits by their number, and before letters.
fn natural(key: &str) -> impl Iterator<Item = (bool, usize, &[u8])> {
    let runs = key.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    runs.map(|run| (run[0].is_ascii_alphabetic(), if run[0].is_ascii_digit() { run.len() } else { 0 }, run))
}

/// Writes from the current position, which is column `indent` or the end of a key, through the end of the line.
fn write(out: &mut String, value: &Value, indent: usize) -> Fallible<()> {
    check_size(out.len())?;
    let margin = |index| " ".repeat(if index == 0 { 0 } else { indent });
    match (value, members(value)) {
        (Value::List(list), _) if !list.0.is_empty() => list.0.iter().enumerate().try_for_each(|(index, item)| {
            out.extend([&margin(index), "- "]);
            write(out, item, indent + 2)
        }),
        (_, Some(members)) if !members.is_empty() => members.iter().enumerate().try_for_each(|(index, (key, item))| {
            out.extend([&margin(index), &inline(key), ":"]);
            let inner = if matches!(item, Value::List(_)) { indent } else { indent + 2 };
            let is_block = item.is_true() && (matches!(item, Value::List(_)) || super::members(item).is_some());
            *out += &if is_block { format!("\n{}", " ".repeat(inner)) } else { " ".into() };
            write(out, item, inner)
        }),
        _ => {
            let column = out.chars().rev().take_while(|c| *c != '\n').take(WIDTH + 1).count();
            scalar(value.encoded(), column, indent.max(2)).map(|text| out.extend([&text, "\n"]))
        }
    }
}

fn scalar(value: &Value, column: usize, indent: usize) -> Fallible<String> {
    Ok(match (value, value.text()) {
        (Value::Str(bytes), _) if std::str::from_utf8(bytes).is_err() => format!("!!binary {}", STANDARD.encode(bytes)),
        (_, Some(text))
            if text.contains('\n')
                && !text.contains(|c| c != '\n' && needs_escape(c))
                && !text.contains(" \n")
                && !text.ends_with(' ') =>
        {
            check_size(text.matches('\n').count() * indent)?;
            let (body, keep) = match text.strip_suffix('\n') {
                None => (&*text, "-"),
                Some(body) => (body, if body.is_empty() || body.ends_with('\n') { "+" } else { "" }),
            };
            let line = |line: &str| format!("\n{}{line}", " ".repeat(if line.is_empty() { 0 } else { indent }));
            format!(
                "|{}{keep}{}",
                if text.starts_with([' ', '\n']) { "2" } else { "" },
                body.split('\n').map(line).collect::<String>()
            )
        }
        (_, Some(text)) => fold(&inline(&text), column, indent)?,
        (Value::Nil, _) => "null".into(),
        (Value::List(_), _) => "[]".into(),
        (Value::Map(_), _) => "{}".into(),
        (Value::Time(at), _) => time::rfc3339(at),
        _ => printf::show_text(value).replace("+Inf", ".inf").replace("Inf", ".inf").replace("NaN", ".nan"),
    })
}

/// Breaks a bare or quoted string that starts at `column` into lines.
fn fold(text: &str, mut column: usize, indent: usize) -> Fallible<String> {
    let (mut out, mut previous) = (String::new(), ' ');
    let (is_escaped, quotes) = (text.starts_with('"'), usize::from(text.starts_with(['"', '\''])));
    for (at, c) in text.char_indices() {
        let is_inside = at > quotes && at + 1 + quotes < text.len();
        let is_before_space = text[at + c.len_utf8()..].starts_with(' ');
        if c == ' ' && previous != ' ' && column > WIDTH && is_inside && (is_escaped || !is_before_space) {
            out.extend(["\n", &" ".repeat(indent), if is_before_space { "\\" } else { "" }]);
            column = indent + usize::from(is_before_space);
            check_size(out.len())?;
        } else {
            out.push(c);
            column += 1;
        }
        previous = c;
    }
    Ok(out)
}

fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}'..)
}

fn escaped(text: &str) -> String {
    #[rustfmt::skip]
    const NAMED: [(char, char); 14] = [
        ('\0', '0'), ('\x07', 'a'), ('\x08', 'b'), ('\t', 't'), ('\n', 'n'), ('\x0b', 'v'), ('\x0c', 'f'), ('\r', 'r'),
        ('\x1b', 'e'), ('"', '"'), ('\\', '\\'), ('\u{85}', 'N'), ('\u{2028}', 'L'), ('\u{2029}', 'P'),
    ];
    let mut out = String::from('"');
    for c in text.chars() {
        match u32::from(c) {
            _ if !needs_escape(c) && !matches!(c, '"' | '\\') => out.push(c),
            _ if let Some((_, letter)) = NAMED.iter().find(|(known, _)| *known == c) => out.extend(['\\', *letter]),
            code @ ..0x100 => out += &format!("\\x{code:02X}"),
            code @ ..0x10000 => out += &format!("\\u{code:04X}"),
            code => out += &format!("\\U{code:08X}"),
        }
    }
    out + "\""
}

/// Whether YAML 1.1 reads the bare text as something other than a string.
fn is_other_type(text: &str) -> bool {
    const WORDS: &str = " ~ null Null NULL true True TRUE false False FALSE y Y yes Yes YES n N no No NO on On ON off Off \
                         OFF .nan .NaN .NAN .inf .Inf .INF +.inf +.Inf +.INF -.inf -.Inf -.INF";
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return WORDS.split(' ').any(|word| word == text);
    }
    WORDS.split(' ').any(|word| word == text)
        || literal::integer(text).is_some()
        || text.replace('_', "").parse().is_ok_and(f64::is_finite)
        || is_timestamp(text)
        || is_base_60(text)
}

fn is_timestamp(text: &str) -> bool {
    let layouts = ["%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.fZ", "%Y-%m-%dT%H:%M:%S%.f%:z"];
    let reads = |layout| jiff::fmt::strtime::parse(layout, text.replace('t', "T")).is_ok_and(|it| it.to_date().is_ok());
    text.as_bytes().get(4) == Some(&b'-') && text.len() <= 40 && layouts.into_iter().any(reads)
}

/// Such as `12:30`.
fn is_base_60(text: &str) -> bool {
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_');
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let Some((first, rest)) = whole.split_once(':') else { return false };
    let is_sixtieth = |part: &str| matches!(part.as_bytes(), [b'0'..=b'9'] | [b'0'..=b'5', b'0'..=b'9']);
    first.starts_with(|c: char| c.is_ascii_digit())
        && is_digits(first)
        && is_digits(fraction)
        && rest.split(':').all(is_sixtieth)
}

fn inline(text: &str) -> String {
    let first_word = text.split(' ').next().unwrap_or_default();
    if is_other_type(text) || text.contains(needs_escape) {
        escaped(text)
    } else if text.starts_with(|c| "#,[]{}&*!|>'\"%@` ".contains(c))
        || ["-", "?"].contains(&first_word)
        || ["---", "..."].iter().any(|mark| text.starts_with(mark))
        || text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #")
    {
        format!("'{}'", text.replace('\'', "''"))
    } else {
        text.to_owned()
    }
}
