//! JSON as HCL needs it: with positions, with numbers as written, and with every one of a key that is repeated.

use std::ops::Range;

use crate::diagnostic::RawError;

pub struct Node<'t> {
    pub span: Range<usize>,
    pub content: Content<'t>,
}

pub enum Content<'t> {
    /// `null`, `true`, `false` or a number.
    Word(&'t str),
    Text(String),
    Array(Vec<Node<'t>>),
    Object(Vec<Member<'t>>),
}

pub struct Member<'t> {
    pub key: String,
    pub key_span: Range<usize>,
    pub value: Node<'t>,
}

impl<'t> Node<'t> {
    /// For text that `serde_json` has accepted, which has also bounded its depth.
    pub fn of_valid(text: &'t str) -> Self {
        Walk { text, at: 0 }.node()
    }

    pub fn error(&self, message: impl Into<String>) -> RawError {
        RawError::new(Some(self.span.clone()), message)
    }
}

impl Member<'_> {
    pub fn error(&self, message: impl Into<String>) -> RawError {
        RawError::new(Some(self.key_span.clone()), message)
    }

    /// In a block's body, where a key is a name. In a value it is a key like any other.
    pub fn is_comment(&self) -> bool {
        self.key == "//"
    }
}

pub fn refuse_repeated_keys<'m>(members: impl Iterator<Item = &'m Member<'m>>) -> Result<(), RawError> {
    let mut seen = std::collections::BTreeSet::new();
    for member in members {
        if !seen.insert(&member.key) {
            return Err(member.error(format!("\"{:.100}\" is set twice", member.key)).hint("remove one of the two"));
        }
    }
    Ok(())
}

struct Walk<'t> {
    text: &'t str,
    at: usize,
}

impl<'t> Walk<'t> {
    /// Skips separators, and gives the byte after them.
    fn peek(&mut self) -> Option<u8> {
        let rest = self.text[self.at..].trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
        self.at = self.text.len() - rest.len();
        rest.bytes().next()
    }

    fn node(&mut self) -> Node<'t> {
        let (first, start) = (self.peek(), self.at);
        let content = match first {
            Some(b'"') => Content::Text(self.string().0),
            Some(b'[') => Content::Array(self.until(b']', Self::node)),
            Some(b'{') => Content::Object(self.until(b'}', |walk| {
                let (key, key_span) = walk.string();
                Member { key, key_span, value: walk.node() }
            })),
            _ => {
                self.at += self.text[start..].bytes().take_while(|byte| !b" \t\r\n,]}".contains(byte)).count();
                Content::Word(&self.text[start..self.at])
            }
        };
        Node { span: start..self.at, content }
    }

    fn until<T>(&mut self, end: u8, read: impl Fn(&mut Self) -> T) -> Vec<T> {
        let mut items = Vec::new();
        self.at += 1;
        while self.peek().is_some_and(|next| next != end) {
            items.push(read(self));
        }
        self.at += 1;
        items
    }

    fn string(&mut self) -> (String, Range<usize>) {
        let start = self.at;
        let mut strings = serde_json::Deserializer::from_str(&self.text[start..]).into_iter::<String>();
        let text = strings.next().and_then(Result::ok).unwrap_or_default();
        self.at += strings.byte_offset().max(1);
        (text, start..self.at)
    }
}
