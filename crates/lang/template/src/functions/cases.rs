//! Where Sprig's `snakecase`, `kebabcase` and `camelcase` find words.

use super::strings::{lower, upper};

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Upper,
    Lower,
    Digit,
    /// A space, `_` or `-`.
    Connector,
    Punctuation,
    Symbol,
}

fn class(c: char) -> Class {
    match c {
        _ if c == '_' || c == '-' || c.is_whitespace() => Class::Connector,
        _ if c.is_uppercase() => Class::Upper,
        _ if c.is_alphabetic() => Class::Lower,
        _ if c.is_numeric() => Class::Digit,
        _ if c.is_ascii_punctuation() && !"$+<=>^`|~".contains(c) => Class::Punctuation,
        _ => Class::Symbol,
    }
}

/// Lower-case words with `separator` between them: `HTTPServer` gives `http_server`, and `http2xx` gives `http_2xx`.
pub(super) fn joined(text: &str, separator: char) -> String {
    use Class::{Connector, Digit, Lower, Punctuation, Symbol, Upper};
    let (mut out, mut previous, mut word_has_digit) = (String::new(), Connector, false);
    for (at, c) in text.char_indices() {
        let (own, mut following) = (class(c), text[at + c.len_utf8()..].chars().map(class));
        let starts_word = match (previous, own) {
            (Connector | Punctuation, _) | (_, Connector | Punctuation) | (Symbol, Symbol) | (Digit, Digit) => false,
            (_, Digit) => !word_has_digit && following.find(|next| *next != Digit) == Some(Lower),
            (Upper, Upper) => following.next() == Some(Lower),
            (Symbol, _) | (_, Upper | Symbol) => true,
            (_, Lower) => false,
        };
        if starts_word {
            out.push(separator);
        }
        out.push(if own == Connector { separator } else { lower(c) });
        word_has_digit = own == Digit || (word_has_digit && own == Lower);
        previous = own;
    }
    out
}

/// Each word starts with a capital, and loses the one connector before it: `HTTP_server` gives `HttpServer`.
pub(super) fn camel(text: &str) -> String {
    let (mut out, mut starts_word, mut is_first, mut in_acronym) = (String::new(), true, true, false);
    for c in text.chars() {
        if class(c) == Class::Connector {
            starts_word = true;
            out.push(c);
        } else if starts_word {
            if !is_first {
                out.pop();
            }
            (starts_word, is_first, in_acronym) = (false, false, c.is_uppercase());
            out.push(upper(c));
        } else {
            in_acronym &= c.is_uppercase();
            out.push(if in_acronym { lower(c) } else { c });
        }
    }
    out
}
