//! Go's syntax for regular expressions.

/// Translates a Go pattern for the `regex` crates: classes such as `\d` and word boundaries are ASCII, and stray braces
/// are literal.
pub fn translate(pattern: &str) -> String {
    let (mut out, mut chars, mut in_class) = (String::new(), pattern.chars(), false);
    while let Some(c) = chars.next() {
        let rest = chars.as_str();
        // Copies `c` and what follows, up to and including `end`.
        let mut copy_through = |end: &str, out: &mut String| {
            let (inside, after) = rest.split_once(end).unwrap_or((rest, ""));
            out.extend([inside, end]);
            chars = after.chars();
        };
        match c {
            '\\' if ["p{", "P{", "x{"].iter().any(|open| rest.starts_with(open)) => {
                out.push(c);
                copy_through("}", &mut out);
            }
            '[' if in_class && rest.starts_with(':') => {
                out.push(c);
                copy_through(":]", &mut out);
            }
            '\\' => match chars.next() {
                Some('Q') => {
                    let (quoted, after) = chars.as_str().split_once("\\E").unwrap_or((chars.as_str(), ""));
                    out += &regex_syntax::escape(quoted);
                    chars = after.chars();
                }
                Some(class @ ('d' | 'D' | 'w' | 'W' | 's' | 'S')) => {
                    let members = match class.to_ascii_lowercase() {
                        'd' => "0-9",
                        'w' => "0-9A-Za-z_",
                        _ => r"\t\n\f\r ",
                    };
                    out.extend([if class.is_uppercase() { "[^" } else { "[" }, members, "]"]);
                }
                Some(boundary @ ('b' | 'B')) if !in_class => out += &format!(r"(?-u:\{boundary})"),
                Some(plain @ ('<' | '>')) => out.push(plain),
                other => out.extend(std::iter::once(c).chain(other)),
            },
            '[' | '&' | '~' if in_class => out.extend(['\\', c]),
            '[' => {
                in_class = true;
                out.push(c);
                if rest.starts_with(']') || rest.starts_with("^]") {
                    copy_through("]", &mut out);
                }
            }
            '{' if !(rest.starts_with(|c: char| c.is_ascii_digit())
                && rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ',').starts_with('}')) =>
            {
                out += r"\{";
            }
            _ => {
                in_class &= c != ']';
                out.push(c);
            }
        }
    }
    out
}
