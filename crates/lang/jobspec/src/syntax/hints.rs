//! Names the cause of a syntax error, and gives the HCL2 spelling of what the author probably meant.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::diagnostic::RawError;

struct CommonMistake {
    /// Tried on the line of the error.
    line: &'static str,
    /// Must be part of the parser's message.
    parser_message: &'static str,
    message: &'static str,
    /// `$1` and so on are the pattern's groups, `$$` is a dollar sign.
    hint: &'static str,
}

const COMMON_MISTAKES: &[CommonMistake] = &[
    CommonMistake {
        line: "[“”‘’]",
        parser_message: "",
        message: "typographic quotes are not quotes in HCL",
        hint: "type them again as plain \" characters",
    },
    CommonMistake {
        line: r"(?:^|[^$])\$\{(\w+(?::[-=+?0-9]|[#%/^,])[^}]*)\}",
        parser_message: "",
        message: "shell syntax inside ${…} is not an HCL expression",
        hint: "double the dollar sign to pass it on to the shell: $$$${${1}}",
    },
    CommonMistake {
        line: r"(?:^|[^$])\$\{([\w.-]+\.[0-9]+[A-Za-z_][^}]*)\}",
        parser_message: "",
        message: "a name inside ${…} cannot start with a digit",
        hint: "double the dollar sign to leave it for run time: $$$${${1}}",
    },
    CommonMistake {
        line: "",
        parser_message: "redefined attribute",
        message: "this argument is set twice",
        hint: "HCL2 allows each argument once in a block; remove one of the two",
    },
    CommonMistake {
        line: r"^\s*(\w[\w-]*)[^=]*\{\s*\}?\s*$",
        parser_message: "object value assignment",
        message: "a block cannot be inside an object",
        hint: "write ${1} = { … }, or drop the = before the enclosing { to make that a block",
    },
    CommonMistake {
        line: "",
        parser_message: "escape sequence",
        message: "this backslash starts no escape sequence",
        hint: "write \\\\ for a backslash, and $$$${ for a literal $${",
    },
    CommonMistake {
        line: r"(?:^|[=\[,])\s*'([^']*)'",
        parser_message: "expression",
        message: "strings take double quotes",
        hint: "write \"${1}\"",
    },
    CommonMistake {
        line: r#"(?:^|\{)\s*"([A-Za-z_][\w-]*)"\s*[={]"#,
        parser_message: "",
        message: "the name of an argument or a block cannot be quoted",
        hint: "write ${1} without quotes",
    },
    CommonMistake {
        line: r#"(?:^|\{)\s*(?:"([^"]*)"|([\w-]+(?:[./][\w-]+)+))\s*=[^=]"#,
        parser_message: "",
        message: "an argument's name cannot be quoted or dotted in a block",
        hint: "make the block an object by adding =, as in: meta = { \"${1}${2}\" = … }",
    },
    CommonMistake {
        line: r#"^\s*[\w-]+(?:\s+"[^"]*"|\s+[\w-]+)*\s*\{\s*[\w-]"#,
        parser_message: "",
        message: "a block on one line holds a single argument, and closes on that line",
        hint: "start a new line after the {, and put each argument or block on a line of its own",
    },
    CommonMistake {
        line: r"^\s*([\w-]+)\s*:\s",
        parser_message: "",
        message: "an argument is set with =",
        hint: "write ${1} = …",
    },
    CommonMistake {
        line: r"^[^\x22]*\{\{",
        parser_message: "",
        message: "template text is not HCL",
        hint: "put it in a template block's data, or render this file with its templating tool first",
    },
];

static PATTERNS: LazyLock<Vec<Option<Regex>>> =
    LazyLock::new(|| COMMON_MISTAKES.iter().map(|mistake| ascii_words(mistake.line)).collect());
static OPEN_QUOTE: LazyLock<Option<Regex>> =
    LazyLock::new(|| ascii_words(r#"(?m)^[ \t]*[\w-]+[ \t]*=[ \t]*("[^"\n]*)$"#));

/// With Unicode's word characters, a pattern is far slower to compile.
fn ascii_words(pattern: &str) -> Option<Regex> {
    Regex::new(&pattern.replace(r"\w", "[[:word:]]")).ok()
}

/// Explains the parser's `message` about offset `at`.
pub fn error(text: &str, at: usize, message: &str, unclosed_heredoc: Option<Range<usize>>) -> RawError {
    let at = text.floor_char_boundary(at);
    let (before, after) = text.split_at(at);
    let start = before.rfind('\n').map_or(0, |newline| newline + 1);
    let line = text[start..].lines().next().unwrap_or_default();
    let here = |message: &str| RawError::new(Some(at..at), message);

    if let Some(span) = unclosed_heredoc.filter(|span| span.start <= at) {
        return RawError::new(Some(span), "this heredoc never ends")
            .hint("put its marker alone on a line after the text");
    }
    if message.contains("at most") {
        return here(message);
    }
    if after.starts_with('\x1b') {
        return here("this is a terminal's colour code").hint("save the text without colours");
    }
    let is_comment = |line: &str| line.is_empty() || line.starts_with('#') || line.starts_with("//");
    if after.starts_with('{') && !after.starts_with("{{") && before.lines().map(str::trim).all(is_comment) {
        return here("this is JSON, which has no comments").hint("remove what is before its first {");
    }
    if let Some(c) = after.chars().next().filter(|c| is_invisible(*c)) {
        return here(&format!("there is an invisible character here, U+{:04X}", u32::from(c)))
            .hint("delete it, or type a plain space in its place");
    }
    if line.starts_with("```") || line.starts_with('{') && !line.starts_with("{{") && at == start {
        return here("a line of HCL cannot start like this").hint(
            "remove Markdown fences; a JSON job has nothing before its first {, and a block's { follows its name",
        );
    }
    for (mistake, pattern) in
        COMMON_MISTAKES.iter().zip(&*PATTERNS).filter(|(mistake, _)| message.contains(mistake.parser_message))
    {
        if let Some(found) = pattern.as_ref().and_then(|pattern| pattern.captures(line)) {
            let mut hint = String::new();
            found.expand(mistake.hint, &mut hint);
            return here(mistake.message).hint(hint);
        }
    }
    if after.trim_start_matches([' ', '\t']).starts_with([',', ';']) && !message.contains("expression") {
        return here("arguments and blocks end at the end of their line")
            .hint("remove the comma or semicolon, and put each argument on a line of its own");
    }

    if let Some(found) = OPEN_QUOTE.as_ref().and_then(|pattern| pattern.captures(&text[..start + line.len()])?.get(1)) {
        return here(message).hint(format!("look for a missing quote after {}", found.as_str()));
    }
    if after.trim().is_empty() {
        let end = text.trim_end().len();
        return RawError::new(Some(end..end), "the file ends too early").hint("look for a missing }, ] or quote");
    }
    if after.trim_start().starts_with('}')
        && line.trim() == "}"
        && text.matches('}').count() > text.matches('{').count()
    {
        return here("this } closes nothing").hint("remove it, or add the { that is missing above");
    }
    if line.contains("${") || line.contains("%{") {
        return here(message).hint("to keep ${ or %{ as text, write $${ or %%{");
    }
    here(message)
}

/// Such characters often come with text that is pasted from a web page or a terminal.
fn is_invisible(c: char) -> bool {
    let is_blank = c.is_whitespace() || c.is_control() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{feff}');
    is_blank && !matches!(c, ' ' | '\t' | '\n')
}
