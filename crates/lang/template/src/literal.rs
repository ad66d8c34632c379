//! Go's syntax for numbers and quoted strings.

/// An integer with an optional sign, base prefix (`0x`, `0o`, `0b` or a bare `0`) and underscores.
pub(crate) fn integer(text: &str) -> Option<i64> {
    let lower = text.to_ascii_lowercase().replace('_', "");
    let digits = lower.strip_prefix(['-', '+']).unwrap_or(&lower);
    let (radix, digits) = match digits.split_at_checked(2) {
        Some(("0x", rest)) => (16, rest),
        Some(("0o", rest)) => (8, rest),
        Some(("0b", rest)) => (2, rest),
        _ => (if digits.starts_with('0') { 8 } else { 10 }, digits),
    };
    let size = i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    i64::try_from(if lower.starts_with('-') { -size } else { size }).ok()
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum StringError {
    #[error("this string is never closed")]
    Unclosed,
    #[error("this string has an unknown escape; write \\\\ for a backslash")]
    UnknownEscape,
}

/// Reads the string that `text` opens with `"`, `'` or a backquote. Gives its bytes and the length read.
pub(crate) fn quoted(text: &str) -> Result<(Vec<u8>, usize), StringError> {
    let mut chars = text.chars();
    let quote = chars.next();
    let mut bytes = Vec::new();
    loop {
        let c = match chars.next() {
            Some(c) if Some(c) == quote => return Ok((bytes, text.len() - chars.as_str().len())),
            Some('\r') if quote == Some('`') => continue,
            Some(c) if quote == Some('`') => c,
            None | Some('\n') => return Err(StringError::Unclosed),
            Some('\\') => match escape(&mut chars) {
                Some(Escape::Char(c)) => c,
                Some(Escape::Byte(byte)) => {
                    bytes.push(byte);
                    continue;
                }
                None => return Err(StringError::UnknownEscape),
            },
            Some(c) => c,
        };
        bytes.extend(c.encode_utf8(&mut [0; 4]).bytes());
    }
}

enum Escape {
    Char(char),
    Byte(u8),
}

fn escape(chars: &mut std::str::Chars<'_>) -> Option<Escape> {
    let first = chars.next()?;
    let mut number = |start: u32, digits: usize, radix: u32| {
        (0..digits).try_fold(start, |sum, _| sum.checked_mul(radix)?.checked_add(chars.next()?.to_digit(radix)?))
    };
    Some(Escape::Char(match first {
        'x' => return u8::try_from(number(0, 2, 16)?).ok().map(Escape::Byte),
        '0'..='7' => return u8::try_from(number(first.to_digit(8)?, 2, 8)?).ok().map(Escape::Byte),
        'u' => char::from_u32(number(0, 4, 16)?)?,
        'U' => char::from_u32(number(0, 8, 16)?)?,
        '\\' | '"' | '\'' => first,
        _ => ESCAPES.iter().find(|(letter, _)| *letter == first)?.1,
    }))
}

const ESCAPES: [(char, char); 7] =
    [('a', '\x07'), ('b', '\x08'), ('f', '\x0c'), ('n', '\n'), ('r', '\r'), ('t', '\t'), ('v', '\x0b')];

/// Puts `bytes` between `quote`s, escaped as Go would.
pub(crate) fn quote(bytes: &[u8], quote: char, ascii_only: bool) -> String {
    let mut out = String::from(quote);
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            let hidden = c.is_control() || (c.is_whitespace() && c != ' ') || c == '\u{feff}';
            match (ESCAPES.iter().find(|(_, escaped)| *escaped == c), u32::from(c)) {
                (Some((letter, _)), _) => out.extend(['\\', *letter]),
                _ if c == quote || c == '\\' => out.extend(['\\', c]),
                _ if !hidden && (c.is_ascii() || !ascii_only) => out.push(c),
                (None, code @ ..0x80) => out += &format!("\\x{code:02x}"),
                (None, code @ ..0x10000) => out += &format!("\\u{code:04x}"),
                (None, code) => out += &format!("\\U{code:08x}"),
            }
        }
        out.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    out.push(quote);
    out
}
