//! Builds the tree from tokens. One grammar covers HCL1 and JSON, which is HCL1 in braces with `:` for `=`.

use tarpan_text::{DecodeError, decode, strip_bom};

use crate::lex::{Lexer, Token};
use crate::tree::{Error, Item, Location, Value};

/// Bounds the recursion of this parser and of everything that walks its tree.
const MAX_DEPTH: usize = 64;
/// Bounds the tree's memory.
const MAX_TOKENS: usize = 200_000;

/// Parses HCL1 or JSON. `source` names the text in errors.
pub fn parse(source: &str, text: &str) -> Result<Vec<Item>, Error> {
    let text = strip_bom(text).replace("\r\n", "\n").replace('\r', "\n");
    let mut lexer = Lexer::new(Location::of(source), &text);
    let (token, location) = lexer.next()?;
    let mut parser = Parser { lexer, token, location, tokens: 0 };
    let opened = parser.location.clone();
    let items = if parser.eat('{')? { parser.object(&opened, 1)? } else { parser.items(0)? };
    match parser.token {
        Token::End => Ok(items),
        _ => Err(parser.expected("the end of the file")),
    }
}

/// [`parse`] for a file as it was saved: UTF-8, or UTF-16 with a byte-order mark.
pub fn parse_bytes(source: &str, bytes: &[u8]) -> Result<Vec<Item>, Error> {
    let text = match decode(bytes) {
        // `echo >> file` leaves half a character at the end of UTF-16.
        Err(DecodeError::InvalidUtf16) if bytes.len() % 2 == 1 => decode(&bytes[..bytes.len() - 1]),
        text => text,
    };
    let text = text.map_err(|error| match error {
        DecodeError::InvalidUtf8 { line } => {
            Location::of(source).at(line).error("this line is not UTF-8; save the file as UTF-8")
        }
        DecodeError::InvalidUtf16 => Location::of(source).error("this is not valid UTF-16"),
    })?;
    parse(source, &text)
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    token: Token<'a>,
    location: Location,
    tokens: usize,
}

impl<'a> Parser<'a> {
    fn advance(&mut self) -> Result<Token<'a>, Error> {
        let (token, location) = self.lexer.next()?;
        self.location = location;
        self.tokens += 1;
        if self.tokens > MAX_TOKENS {
            return Err(self.location.error(format!("there are more than {MAX_TOKENS} names, values and marks")));
        }
        Ok(std::mem::replace(&mut self.token, token))
    }

    fn eat(&mut self, punctuation: char) -> Result<bool, Error> {
        let found = self.token == Token::Punctuation(punctuation);
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    fn expected(&self, what: &str) -> Error {
        self.location.error(format!("expected {what}, found {}", self.token.describe()))
    }

    fn check_depth(&self, depth: usize) -> Result<(), Error> {
        if depth > MAX_DEPTH {
            return Err(self.location.error(format!("nested more than {MAX_DEPTH} levels deep")));
        }
        Ok(())
    }

    fn items(&mut self, depth: usize) -> Result<Vec<Item>, Error> {
        let mut items = Vec::new();
        while !matches!(self.token, Token::End | Token::Punctuation('}')) {
            items.push(self.item(depth, None)?);
            self.eat(',')?;
        }
        Ok(items)
    }

    /// `label_of` is the name before this one, if this one is a label.
    fn item(&mut self, depth: usize, label_of: Option<(&str, &Location)>) -> Result<Item, Error> {
        self.check_depth(depth)?;
        let location = self.location.clone();
        let name = match &self.token {
            Token::Word(word) => (*word).to_owned(),
            Token::String(text) => text.clone(),
            Token::Punctuation(_) | Token::End => return Err(self.expected("a name")),
        };
        self.advance()?;
        let (first, first_place) = label_of.unwrap_or((&name, &location));
        let assigned = label_of.is_none() && (self.eat('=')? || self.eat(':')?);
        let value = match self.token {
            _ if assigned => self.value(depth)?,
            Token::Punctuation('{') => self.value(depth)?,
            Token::Word(_) | Token::String(_) => Value::Object(vec![self.item(depth + 1, Some((first, first_place)))?]),
            Token::Punctuation(_) | Token::End => {
                return Err(first_place.error(format!("`{first}` needs `= value` or a block in braces")));
            }
        };
        Ok(Item { name, value, location })
    }

    fn value(&mut self, depth: usize) -> Result<Value, Error> {
        self.check_depth(depth)?;
        let location = self.location.clone();
        let value = match &self.token {
            Token::Punctuation('{') => {
                return self.advance().and_then(|_| self.object(&location, depth + 1)).map(Value::Object);
            }
            Token::Punctuation('[') => return self.advance().and_then(|_| self.list(depth + 1)),
            Token::Punctuation(_) | Token::End => return Err(self.expected("a value")),
            Token::String(text) => Value::String(text.clone()),
            Token::Word("true") => Value::Bool(true),
            Token::Word("false") => Value::Bool(false),
            Token::Word("null") => Value::Null,
            Token::Word(word) => number(word)
                .map(Value::Number)
                .ok_or_else(|| location.error(format!("`{word}` is not a value; write text in quotes: \"{word}\"")))?,
        };
        self.advance()?;
        Ok(value)
    }

    fn object(&mut self, opened: &Location, depth: usize) -> Result<Vec<Item>, Error> {
        let items = self.items(depth)?;
        if self.eat('}')? { Ok(items) } else { Err(opened.error("this `{` is never closed")) }
    }

    fn list(&mut self, depth: usize) -> Result<Value, Error> {
        let mut values = Vec::new();
        while !self.eat(']')? {
            values.push(self.value(depth)?);
            if !self.eat(',')? && self.token != Token::Punctuation(']') {
                return Err(self.expected("`,` or `]`"));
            }
        }
        Ok(Value::List(values))
    }
}

/// The decimal spelling of a number. HCL1 also has hexadecimal (`0x1f`) and octal (`0755`).
fn number(word: &str) -> Option<String> {
    if let Some(hex) = word.strip_prefix("0x").or_else(|| word.strip_prefix("0X")) {
        return u64::from_str_radix(hex, 16).ok().map(|number| number.to_string());
    }
    if word.starts_with('0') && word.bytes().all(|byte| byte.is_ascii_digit()) {
        return u64::from_str_radix(word, 8).ok().map(|number| number.to_string());
    }
    word.parse::<f64>().is_ok_and(f64::is_finite).then(|| word.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn show(items: &[Item]) -> String {
        fn value(of: &Value) -> String {
            match of {
                Value::Null => "null".into(),
                Value::String(text) => format!("{text:?}"),
                Value::Bool(_) | Value::Number(_) => of.text().unwrap().into(),
                Value::List(values) => format!("[{}]", values.iter().map(value).collect::<Vec<_>>().join(" ")),
                Value::Object(items) => format!("{{{}}}", show(items)),
            }
        }
        items.iter().map(|item| format!("{}={}", item.name, value(&item.value))).collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn check(text: &str, expected: &str) {
        let result = parse("f", text).map_or_else(|error| error.to_string(), |items| show(&items));
        assert_eq!(result, expected);
    }

    #[test]
    fn both_syntaxes_give_one_tree() {
        let expected = r#"plugin={docker={on=true ports=[1 -2.5] a.b="c"}}"#;
        check(r#"plugin "docker" { on = true, ports = [1, -2.5,], "a.b" = "c" }"#, expected);
        check("/* a\n */ \"plugin\" docker { # b\n on = true // c\n ports = [\n1,\n-2.5] a.b = \"c\"\n}", expected);
        check(r#"{"plugin": {"docker": {"on": true, "ports": [1, -2.5], "a.b": "c"}}}"#, expected);
        check("", "");
    }

    #[test]
    fn strings_and_numbers() {
        check(r#"a = "\t\"\\\u00e9\ud83d\ude00\101" b = 0x10 c = 010 d = 0"#, r#"a="\t\"\\é😀A" b=16 c=8 d=0"#);
        check(r#"a = "${f("x")}""#, r#"a="${f(\"x\")}""#);
        check(r#"{"a": "${", "b": null}"#, r#"a="${" b=null"#);
        check("// exported\n{\"a\": \"${\", \"b\": \"}\"}", r#"a="${" b="}""#);
        check("a = <<E\n  x\n\nE\nb = <<-E\n    x\n  y\n  E", r#"a="  x\n\n" b="  x\ny\n""#);
    }

    #[test]
    fn the_way_a_file_was_saved_changes_nothing() {
        let text = "# é\na = <<E\nx\nE\nb {\n  c = 1\n}\n";
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [windows.as_bytes(), &utf16, &[&utf16[..], b"\n"].concat(), text.replace('\n', "\r").as_bytes()] {
            assert_eq!(parse_bytes("f", bytes), parse("f", text));
        }
        assert_eq!(parse_bytes("f", b"a = 1\n# \xe9").unwrap_err().location.line, Some(2));
    }

    #[test]
    fn errors_name_the_line_and_the_cause() {
        check("a = 1\nb {\n c = 1\n", "f:2: this `{` is never closed");
        check("a = 1\n}", "f:2: expected the end of the file, found `}`");
        check("\ndc = west", "f:2: `west` is not a value; write text in quotes: \"west\"");
        check("a = \"x\nb = 1", "f:1: this string is never closed with \"");
        check("enabled true\nb = 1", "f:1: `enabled` needs `= value` or a block in braces");
        check("a = [1 2]", "f:1: expected `,` or `]`, found `2`");
        check("```hcl\na = 1\n```", "f:1: this is a Markdown fence; remove the lines with ```");
        check("\x1b[32ma = 1", "f:1: this is a terminal's colour code; save the text without colours");
        check("a = 'x'", "f:1: a string takes straight double quotes (\"), not '");
        check("a = <<E\nx", "f:1: this heredoc is never closed with a line that says E");
    }

    #[test]
    fn nesting_is_bounded() {
        for level in ["a {", "a ", "[", "[{a="] {
            check(
                &format!(
                    "a = 1 b = {{ c = [{{ {} {}",
                    if level.starts_with('[') { "d =" } else { "" },
                    level.repeat(100_000)
                ),
                "f:1: nested more than 64 levels deep",
            );
        }
    }

    #[test]
    fn size_is_bounded() {
        check(&format!("a = [{}]", "1,".repeat(100_000)), "f:1: there are more than 200000 names, values and marks");
    }

    #[test]
    fn no_text_causes_a_panic() {
        let pieces = [
            "a", "é", "\"", "\\", "u", "d83d", "{", "}", "[", "]", "=", ",", "\n", " ", "<<", "-", "/*", "$", "0", "x",
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text: String = (0..rng.usize(..12)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            if let Err(error) = parse("f", &text) {
                assert!(error.location.line.is_some_and(|line| line <= text.lines().count() + 1), "{text:?}: {error}");
            }
        }
    }
}
