//! Functions from text to text. Lengths and positions count bytes, as in Go.

use super::{ANY, Call, Function, between, cases, exact};
use crate::error::Fallible;
use crate::state::check_size;
use crate::value::{ELEMENT_SIZE, MapKind, Value};
use crate::{literal, printf};

pub(super) static FUNCTIONS: &[Function] = &[
    exact("toLower ~lower", 1, |c| Ok(c.text(0)?.chars().map(lower).collect::<String>().into())),
    exact("toUpper ~upper", 1, |c| Ok(c.text(0)?.chars().map(upper).collect::<String>().into())),
    exact("toTitle", 1, |c| {
        // Unlike Sprig's, it finds words as Unicode does: `it's` and `a.b` are one each.
        let mut in_word = false;
        let each = |c: char| {
            let continues = c.is_alphabetic() || (in_word && (c.is_numeric() || "'’.:_".contains(c)));
            if std::mem::replace(&mut in_word, continues) { c } else { upper(c) }
        };
        Ok(c.text(0)?.chars().map(each).collect::<String>().into())
    })
    .slow(),
    exact("~title", 1, |c| initials(c, |c| c.is_ascii() && !c.is_alphanumeric() && c != '_', upper)),
    exact("~untitle", 1, |c| initials(c, char::is_whitespace, lower)),
    exact("~swapcase", 1, |c| {
        Ok(c.text(0)?.chars().map(|c| if c.is_uppercase() { lower(c) } else { upper(c) }).collect::<String>().into())
    })
    .slow(),
    exact("trimSpace ~trim", 1, |c| Ok(c.text(0)?.trim().into())),
    exact("trim ~trimAll ~trimall", 2, |c| {
        let cut: std::collections::HashSet<char> = c.text(0)?.chars().collect();
        Ok(c.text(1)?.trim_matches(|c| cut.contains(&c)).into())
    })
    .slow(),
    exact("trimPrefix ~trimPrefix", 2, |c| Ok(c.bytes(1)?.strip_prefix(c.bytes(0)?).unwrap_or(c.bytes(1)?).into())),
    exact("trimSuffix ~trimSuffix", 2, |c| Ok(c.bytes(1)?.strip_suffix(c.bytes(0)?).unwrap_or(c.bytes(1)?).into())),
    exact("~contains", 2, |c| Ok(c.text(1)?.contains(&*c.text(0)?).into())),
    exact("~hasPrefix", 2, |c| Ok(c.bytes(1)?.starts_with(c.bytes(0)?).into())),
    exact("~hasSuffix", 2, |c| Ok(c.bytes(1)?.ends_with(c.bytes(0)?).into())),
    exact("replaceAll ~replace", 3, |c| {
        let (from, to, text) = (c.text(0)?, c.text(1)?, c.text(2)?);
        check_size(text.matches(&*from).count().saturating_mul(to.len()))?;
        Ok(text.replace(&*from, &to).into())
    }),
    exact("~repeat", 2, |c| {
        check_size(c.bytes(1)?.len().saturating_mul(c.count(0)?))?;
        Ok(c.bytes(1)?.repeat(c.count(0)?).into())
    }),
    exact("join ~join", 2, |c| {
        let (separator, parts) = (c.text(0)?, c.strings(1)?);
        check_size(separator.len().saturating_mul(parts.len()))?;
        Ok(parts.join(&separator).into())
    }),
    exact("~splitList", 2, |c| Ok(Value::list(split(&c.text(1)?, &c.text(0)?, usize::MAX)?))),
    exact("~split", 2, |c| Ok(numbered(split(&c.text(1)?, &c.text(0)?, usize::MAX)?))),
    exact("~splitn", 3, |c| Ok(numbered(split(&c.text(2)?, &c.text(0)?, limit(c.int(1)?))?))),
    exact("~substr", 3, |c| {
        let text = c.bytes(2)?;
        let part = text.get(usize::try_from(c.int(0)?).unwrap_or(0)..limit(c.int(1)?).min(text.len()));
        Ok(part.ok_or("the start lies after the end")?.into())
    }),
    exact("~trunc", 2, |c| {
        let (count, text) = (c.int(0)?, c.bytes(1)?);
        let keep = limit(count.saturating_abs()).min(text.len());
        Ok(if count < 0 { &text[text.len() - keep..] } else { &text[..keep] }.into())
    }),
    exact("~abbrev", 2, |c| Ok(abbreviate(c.bytes(1)?, 0, c.int(0)?).into())),
    exact("~abbrevboth", 3, |c| Ok(abbreviate(c.bytes(2)?, c.int(0)?, c.int(1)?).into())),
    exact("~nospace", 1, |c| Ok(c.text(0)?.split_whitespace().collect::<String>().into())),
    exact("~initials", 1, |c| {
        Ok(c.text(0)?.split_whitespace().filter_map(|word| word.chars().next()).collect::<String>().into())
    }),
    exact("~wrap", 2, |c| wrap(&c.text(1)?, c.int(0)?, "\n", false)),
    exact("~wrapWith", 3, |c| wrap(&c.text(2)?, c.int(0)?, &c.text(1)?, true)),
    between("~quote", 0, ANY, |c| spaced(c, |text| literal::quote(text.as_bytes(), '"', false))),
    between("~squote", 0, ANY, |c| spaced(c, |text| format!("'{text}'"))),
    between("~cat", 0, ANY, |c| spaced(c, |text| text)),
    exact("~indent", 2, |c| indent(c, |_| true).map(Value::from)),
    exact("~nindent", 2, |c| Ok(format!("\n{}", indent(c, |_| true)?).into())),
    exact("~plural", 3, |c| Ok(c.bytes(usize::from(c.int(2)? != 1))?.into())),
    exact("~snakecase", 1, |c| Ok(cases::joined(&c.text(0)?, '_').into())).slow(),
    exact("~kebabcase", 1, |c| Ok(cases::joined(&c.text(0)?, '-').into())).slow(),
    exact("~camelcase", 1, |c| Ok(cases::camel(&c.text(0)?).into())).slow(),
    exact("~shuffle", 1, |c| {
        let mut chars: Vec<char> = c.text(0)?.chars().collect();
        fastrand::shuffle(&mut chars);
        Ok(String::from_iter(chars).into())
    })
    .slow(),
    exact("~toString", 1, |c| Ok(printf::show(c.deep(0)?).into())),
    exact("~toStrings", 1, |c| c.strings(0).map(Value::list)),
    exact("~hello", 0, |_| Ok("Hello!".into())),
];

/// Go reads a negative count as "all".
pub(super) fn limit(count: i64) -> usize {
    usize::try_from(count).unwrap_or(usize::MAX)
}

/// Go changes case one character for one, so `ß` stays.
pub(super) fn upper(c: char) -> char {
    let mut changed = c.to_uppercase();
    changed.next().filter(|_| changed.next().is_none()).unwrap_or(c)
}

pub(super) fn lower(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

fn initials(c: &Call<'_, '_>, separates: fn(char) -> bool, change: fn(char) -> char) -> Fallible<Value> {
    let mut previous = ' ';
    let each = |c| if separates(std::mem::replace(&mut previous, c)) { change(c) } else { c };
    Ok(c.text(0)?.chars().map(each).collect::<String>().into())
}

/// Splits into at most `most` parts. An empty separator splits between characters.
pub(super) fn split<'t>(text: &'t str, separator: &str, most: usize) -> Fallible<Vec<&'t str>> {
    check_size(text.matches(separator).count().min(most) * ELEMENT_SIZE)?;
    if separator.is_empty() {
        return Ok(text.splitn(most.saturating_add(1), "").filter(|part| !part.is_empty()).collect());
    }
    Ok(text.splitn(most, separator).collect())
}

fn numbered(parts: Vec<&str>) -> Value {
    Value::map(MapKind::Strings, parts.into_iter().enumerate().map(|(index, part)| (format!("_{index}"), part)))
}

pub(super) fn indent(c: &Call<'_, '_>, wanted: fn(&str) -> bool) -> Fallible<String> {
    let (width, text) = (c.count(0)?, c.text(1)?);
    check_size(text.split('\n').count().saturating_mul(width))?;
    let (margin, mut out) = (" ".repeat(width), String::new());
    for line in text.split('\n') {
        out.extend([if wanted(line) { &margin } else { "" }, line, "\n"]);
    }
    out.pop();
    Ok(out)
}

fn spaced(c: &mut Call<'_, '_>, wrap_item: fn(String) -> String) -> Fallible<Value> {
    let present = c.all()?.iter().filter(|value| !matches!(value, Value::Nil));
    Ok(present.map(printf::show_text).map(wrap_item).collect::<Vec<_>>().join(" ").into())
}

/// At most `width` bytes that show position `from`, with dots for what is left out.
fn abbreviate(text: &[u8], from: i64, width: i64) -> Vec<u8> {
    if width < 4 || (from > 0 && width < 7) || text.len() <= limit(width) {
        return text.to_vec();
    }
    let room = limit(width) - 3;
    match usize::try_from(from).unwrap_or(0).min(text.len() - room) {
        ..=4 => [&text[..room], b"..."].concat(),
        from if from + room < text.len() => [b"...", &text[from..from + room - 3], b"..."].concat(),
        from => [b"...", &text[from..]].concat(),
    }
}

fn wrap(text: &str, width: i64, newline: &str, cut_words: bool) -> Fallible<Value> {
    let (width, mut rest, mut out) = (limit(width.max(1)), text.as_bytes(), Vec::new());
    while rest.len() > width {
        if let Some(tight) = rest.strip_prefix(b" ") {
            rest = tight;
            continue;
        }
        let space = rest[..=width].iter().rposition(|byte| *byte == b' ');
        let (line, next) = match space.or_else(|| (!cut_words).then(|| rest.iter().position(|byte| *byte == b' '))?) {
            Some(space) => (&rest[..space], &rest[space + 1..]),
            None if cut_words => rest.split_at(width),
            None => break,
        };
        out.extend(line.iter().chain(newline.as_bytes()));
        check_size(out.len())?;
        rest = next;
    }
    Ok([&out, rest].concat().into())
}
