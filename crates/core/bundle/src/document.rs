//! Reads YAML and JSON, and records the line of each value, so that an error can point to it.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

use crate::ambiguity::{self, Ambiguities};

/// One document of a file.
#[derive(Debug, Clone, Default)]
pub struct Document {
    pub file: String,
    pub value: Value,
    lines: Lines,
}

/// A line of a file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    pub file: String,
    pub line: u64,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    #[error("{file}")]
    Encoding { file: String, source: NotUtf8 },
    #[error("{at}")]
    Yaml { at: Location, source: YamlError },
    #[error("{at}: {problem}")]
    Pasted { at: Location, problem: &'static str },
    #[error("{at}")]
    Json { at: Location, source: serde_json::Error },
    #[error("{at}: it must hold a mapping of names to values")]
    NotMapping { at: Location },
    #[error("{at}: it may hold only one document")]
    SecondDocument { at: Location },
    #[error("{file}")]
    Decode { file: String, source: ShapeError },
    #[error(transparent)]
    Ambiguous(#[from] Ambiguities),
}

#[derive(Debug, thiserror::Error)]
#[error("it is not UTF-8 text")]
pub struct NotUtf8(pub tarpan_text::DecodeError);

/// Displayed without the parser's excerpt of the file, which may hold a secret.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.without_snippet())]
pub struct YamlError(Box<serde_saphyr::Error>);

/// A value does not have the shape of the type that it is read as.
#[derive(Debug, thiserror::Error)]
pub enum ShapeError {
    #[error(transparent)]
    Root(serde_json::Error),
    #[error("{path}")]
    Field { path: String, source: serde_json::Error },
}

/// The total size of a file's strings, with its aliases expanded.
const MAX_TEXT_BYTES: usize = 16 << 20;

fn limits() -> serde_saphyr::Options {
    serde_saphyr::options! { budget: serde_saphyr::budget! { max_total_scalar_bytes: MAX_TEXT_BYTES } }
}

impl Document {
    /// Every document of a file that is not empty.
    pub fn all(file: &str, bytes: &[u8]) -> Result<Vec<Self>, DocumentError> {
        let text = text(bytes).map_err(|source| DocumentError::Encoding { file: file.into(), source })?;
        let values: Vec<Value> = serde_saphyr::from_multiple_with_options(&text, limits()).map_err(|error| {
            let at = Location { file: file.into(), line: error.location().map_or(1, |place| place.line()) };
            match pasted_mistake(&text, at.line) {
                Some((line, problem)) => DocumentError::Pasted { at: Location { line, ..at }, problem },
                None => DocumentError::Yaml { at, source: YamlError(error.into()) },
            }
        })?;
        let mut lines =
            serde_saphyr::from_multiple_with_options::<Lines>(&text, limits()).unwrap_or_default().into_iter();
        let documents =
            values.into_iter().map(|value| Self { file: file.into(), value, lines: lines.next().unwrap_or_default() });
        Ok(documents.filter(|document| !document.value.is_null()).collect())
    }

    /// The one mapping of a file. An empty file is `{}`.
    pub fn mapping(file: &str, bytes: &[u8]) -> Result<Self, DocumentError> {
        let mut all = Self::all(file, bytes)?.into_iter();
        match (all.next(), all.next()) {
            (None, _) => Ok(Self { file: file.into(), value: Value::Object(Default::default()), ..Self::default() }),
            (Some(only), None) if only.value.is_object() => Ok(only),
            (Some(only), None) => Err(DocumentError::NotMapping { at: only.locate("") }),
            (_, Some(second)) => Err(DocumentError::SecondDocument { at: second.locate("") }),
        }
    }

    /// The line of the value at a JSON pointer, or else of the nearest value that encloses it.
    pub fn locate(&self, pointer: &str) -> Location {
        let (mut lines, mut line) = (&self.lines, self.lines.0.first().map_or(1, |first| first.1));
        for segment in pointer_segments(pointer) {
            let Some((_, at, inner)) = lines.0.iter().find(|(name, ..)| *name == segment) else { break };
            (lines, line) = (inner, *at);
        }
        Location { file: self.file.clone(), line }
    }

    /// The line of a key at the top.
    pub fn locate_key(&self, key: &str) -> Location {
        self.locate(&format!("/{}", key.replace('~', "~0").replace('/', "~1")))
    }
}

/// What a web page or another format has left in the line of a syntax error, or in the line before it.
fn pasted_mistake(text: &str, failed: u64) -> Option<(u64, &'static str)> {
    let mut near = (1..=failed).zip(text.lines()).filter(|(number, _)| number + 1 >= failed);
    near.find_map(|(number, line)| {
        let problem = match line.trim_start_matches([' ', '\t']) {
            line if line.starts_with("```") => "remove the ``` lines around the text",
            line if line.starts_with("//") || line.starts_with("/*") => "a comment starts with #",
            line if line.starts_with('\u{a0}') || line.contains(":\u{a0}") => {
                "use a plain space for the no-break space"
            }
            _ => return None,
        };
        Some((number, problem))
    })
}

/// The unescaped segments of a JSON pointer.
pub fn pointer_segments(pointer: &str) -> Vec<String> {
    pointer.split('/').skip(1).map(|segment| segment.replace("~1", "/").replace("~0", "~")).collect()
}

/// Decodes a file, without its byte-order mark and with LF line ends.
pub fn text(bytes: &[u8]) -> Result<String, NotUtf8> {
    let text = tarpan_text::decode(bytes).map_err(NotUtf8)?;
    Ok(text.replace("\r\n", "\n"))
}

/// A [`stream`] whose values are passed on, so each must arrive as it was typed.
pub fn exact_stream(name: &str, bytes: &[u8]) -> Result<Vec<Value>, DocumentError> {
    let values = stream(name, bytes)?;
    ambiguity::check(name, bytes).map(|()| values)
}

/// A [`stream`] that a hook has written. See [`ambiguity::check_computed`].
pub fn computed_stream(name: &str, bytes: &[u8]) -> Result<Vec<Value>, DocumentError> {
    let values = stream(name, bytes)?;
    ambiguity::check_computed(name, bytes).map(|()| values)
}

/// JSON values one after the other, or else YAML documents. A list at the top counts as its items.
pub fn stream(name: &str, bytes: &[u8]) -> Result<Vec<Value>, DocumentError> {
    let text = text(bytes).map_err(|source| DocumentError::Encoding { file: name.into(), source })?;
    let values = match serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<Vec<Value>, _>>() {
        Ok(values) => values,
        Err(as_json) => match Document::all(name, bytes) {
            Ok(documents) => documents.into_iter().map(|document| document.value).collect(),
            Err(_) if text.trim_start().starts_with(['{', '[']) => {
                let at = Location { file: name.into(), line: as_json.line() as u64 };
                return Err(DocumentError::Json { at, source: as_json });
            }
            Err(as_yaml) => return Err(as_yaml),
        },
    };
    let items = |value| match value {
        Value::Array(items) => items,
        other => vec![other],
    };
    Ok(values.into_iter().flat_map(items).collect())
}

/// Reads a value as a type, naming the field that is wrong.
pub fn decode<T: serde::de::DeserializeOwned>(value: &Value) -> Result<T, ShapeError> {
    serde_path_to_error::deserialize(value).map_err(|error| match error.path().to_string().as_str() {
        "." => ShapeError::Root(error.into_inner()),
        path => ShapeError::Field { path: path.to_owned(), source: error.into_inner() },
    })
}

/// [`decode`], for one of the values of a [`stream`].
pub fn decode_item<T: serde::de::DeserializeOwned>(name: &str, item: &Value) -> Result<T, DocumentError> {
    decode(item).map_err(|source| DocumentError::Decode { file: name.into(), source })
}

/// The keys or positions of a collection, each with its line.
#[derive(Debug, Clone, Default)]
struct Lines(Vec<(String, u64, Lines)>);

impl<'de> Deserialize<'de> for Lines {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! leaves {
    ($($visit:ident($($kind:ty)?)),*) => {$(
        fn $visit<E>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Lines {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    leaves!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push((self.0.len().to_string(), item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(key) = entries.next_key::<Spanned<String>>()? {
            self.0.push((key.value, key.referenced.line(), entries.next_value()?));
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_is_located_whatever_the_line_ends() {
        let plain = "# note\nweb:\n  ports:\n    - 80\n    - x\n  a/b: null\n";
        for text in [plain.to_owned(), format!("\u{feff}{}", plain.replace('\n', "\r\n"))] {
            let document = Document::mapping("v.yaml", text.as_bytes()).unwrap();
            let lines = ["/web/ports/1", "/web/a~1b", "/web/absent"].map(|at| document.locate(at).to_string());
            assert_eq!(lines, ["v.yaml:5", "v.yaml:6", "v.yaml:2"]);
        }
        assert!(
            tarpan_text::error_chain(&Document::mapping("v.yaml", b"a: 1\nb: [\n").unwrap_err()).starts_with("v.yaml:")
        );
    }

    #[test]
    fn aliases_are_bounded_over_all_documents_of_a_file() {
        let one = format!("a: &a {}\nb: [{}]\n---\n", "x".repeat(100_000), ["*a"; 50].join(", "));
        assert_eq!(Document::all("f", one.as_bytes()).unwrap().len(), 1);
        assert!(Document::all("f", one.repeat(4).as_bytes()).is_err());
    }

    #[test]
    fn a_stream_is_any_run_of_lists_and_single_values() {
        assert_eq!(stream("f", b"[{}, {}]\n{}{}").unwrap().len(), 4);
        assert_eq!(stream("f", b"a: 1\n---\n---\nb: 2").unwrap().len(), 2);
        assert_eq!(stream("f", b" \n").unwrap().len(), 0);
        assert!(tarpan_text::error_chain(&stream("f", b"{}\n{\"a\":").unwrap_err()).starts_with("f:2:"));
    }
}
