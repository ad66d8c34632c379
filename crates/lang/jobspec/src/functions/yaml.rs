//! A `yamlencode` that lays text out as Nomad's does, so that rendered files do not change.

use super::{Function, function};
use crate::limits::{MAX_DEPTH, check_size};
use crate::value::Value;

pub static FUNCTIONS: &[Function] = &[function("yamlencode", 1..=1, |a| {
    let value = a.value(0);
    check_size(value.size().saturating_mul(value.depth().min(MAX_DEPTH) / 4 + 1))?;
    let mut writer = Writer::default();
    writer.node(value, 0, false);
    writer.line(0);
    if matches!(value, Value::Null(_) | Value::Bool(_) | Value::Number(_)) {
        writer.out.push_str("...\n");
    }
    Ok(writer.out.into())
})];

/// Quoted strings are folded at the first space past this column.
const WIDTH: usize = 80;

#[derive(Default)]
struct Writer {
    out: String,
    column: usize,
}

impl Writer {
    fn write(&mut self, text: &str) {
        self.out.push_str(text);
        self.column += text.chars().count();
    }

    fn newline(&mut self) {
        self.out.push('\n');
        self.column = 0;
    }

    /// Starts a line, unless one has just been started.
    fn line(&mut self, indent: usize) {
        if self.column > 0 {
            self.newline();
        }
        self.write(&" ".repeat(indent));
    }

    /// `indent` is that of the node's own lines. A collection starts on a new line only `after_key`.
    fn node(&mut self, value: &Value, indent: usize, after_key: bool) {
        let mut needs_line = after_key;
        match value {
            Value::List(list) | Value::Set(list) if !list.items.is_empty() => {
                let indent = if after_key { indent - 2 } else { indent };
                for item in &list.items {
                    if std::mem::replace(&mut needs_line, true) {
                        self.line(indent);
                    }
                    self.write("- ");
                    self.node(item, indent + 2, false);
                }
            }
            Value::Map(map) if !map.items.is_empty() => {
                for (key, item) in &map.items {
                    if std::mem::replace(&mut needs_line, true) {
                        self.line(indent);
                    }
                    self.quoted(key, None);
                    self.write(":");
                    self.node(item, indent + 2, true);
                }
            }
            scalar => {
                self.write(if after_key { " " } else { "" });
                match scalar {
                    Value::String(text) if suits_block(text) => self.block(text, indent.max(2)),
                    Value::String(text) => self.quoted(text, Some(indent.max(2))),
                    other => self.write(&super::encoding::to_json_text(other)),
                }
            }
        }
    }

    fn block(&mut self, text: &str, indent: usize) {
        self.write(if text.starts_with([' ', '\n']) { "|2" } else { "|" });
        self.write(match text.strip_suffix('\n') {
            None => "-",
            Some(rest) if rest.is_empty() || rest.ends_with('\n') => "+",
            Some(_) => "",
        });
        self.newline();
        for line in text.lines() {
            if !line.is_empty() {
                self.line(indent);
                self.write(line);
            }
            self.newline();
        }
    }

    fn quoted(&mut self, text: &str, fold_to: Option<usize>) {
        self.write("\"");
        let mut chars = text.chars().peekable();
        let mut previous = ' ';
        while let Some(c) = chars.next() {
            let may_fold = c == ' ' && previous != ' ' && self.column > WIDTH && chars.peek().is_some();
            match fold_to.filter(|_| may_fold) {
                Some(indent) => {
                    self.line(indent);
                    self.write(if chars.peek() == Some(&' ') { "\\" } else { "" });
                }
                None => self.write(&escaped(c)),
            }
            previous = c;
        }
        self.write("\"");
    }
}

fn printable(c: char) -> bool {
    matches!(c, ' '..='~' | '\u{a0}'..='\u{fffd}') && !matches!(c, '\u{feff}' | '\u{2028}' | '\u{2029}')
}

fn suits_block(text: &str) -> bool {
    text.contains('\n')
        && !text.contains(" \n")
        && !text.ends_with(' ')
        && text.chars().all(|c| c == '\n' || printable(c))
}

fn escaped(c: char) -> String {
    let short = "\0\x07\x08\t\n\x0b\x0c\r\x1b\"\\\u{85}\u{2028}\u{2029}".chars().zip("0abtnvfre\"\\NLP".chars());
    match (short.into_iter().find(|(raw, _)| *raw == c), c as u32) {
        (Some((_, letter)), _) => format!("\\{letter}"),
        _ if printable(c) => c.into(),
        (None, code @ ..=0xff) => format!("\\x{code:02X}"),
        (None, code @ ..=0xffff) => format!("\\u{code:04X}"),
        (None, code) => format!("\\U{code:08X}"),
    }
}
