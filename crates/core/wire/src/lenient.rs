//! Reads JSON the way Go programs do, since they write most of what arrives.
//!
//! Invariant: a struct's keys match in any letter case, and a field that is `null` or `""` counts as left out. Maps and
//! free-form values are passed on untouched. Knows nothing of any one shape.

use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, Error as _, IntoDeserializer, MapAccess, Visitor,
    value::{MapDeserializer, SeqDeserializer},
};
use serde_json::{Error, Value};

/// Reads one JSON document, which may start with a byte-order mark and nest up to 128 levels.
pub fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    decode_value(parse(json)?)
}

/// The first half of [`decode`].
pub fn parse(json: &[u8]) -> Result<Value, Error> {
    serde_json::from_slice(tarpan_text::strip_bom_bytes(json))
}

/// Like [`decode`], for JSON that is already parsed.
pub fn decode_value<T: DeserializeOwned>(value: Value) -> Result<T, Error> {
    T::deserialize(Lenient(value))
}

/// The names of a struct's fields in JSON, those that it leaves out when they are empty included.
pub fn field_names<T: DeserializeOwned>() -> &'static [&'static str] {
    let mut names: &[&str] = &[];
    drop(T::deserialize(NameProbe(&mut names)));
    names
}

/// Records which fields it is asked for, and returns no data.
struct NameProbe<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for NameProbe<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("there is no data"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        *self.0 = names;
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct newtype_struct
        seq tuple tuple_struct map enum identifier ignored_any
    }
}

struct Lenient(Value);

impl IntoDeserializer<'_, Error> for Lenient {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Lenient {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.0.deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = match self.0 {
            Value::Array(items) => items,
            Value::Null => Vec::new(),
            other => return Err(mismatch(&other, "a list")),
        };
        visitor.visit_seq(SeqDeserializer::new(items.into_iter().map(Lenient)))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(MapDeserializer::new(entries(self.0)?.map(|(key, value)| (key, Lenient(value)))))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_map(Fields { names, entries: entries(self.0)?, current: ("", Value::Null) })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.0.deserialize_enum(name, variants, visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct tuple tuple_struct
        identifier ignored_any
    }
}

fn entries(value: Value) -> Result<serde_json::map::IntoIter, Error> {
    match value {
        Value::Object(object) => Ok(object.into_iter()),
        Value::Null => Ok(serde_json::Map::new().into_iter()),
        other => Err(mismatch(&other, "an object")),
    }
}

fn mismatch(found: &Value, expected: &str) -> Error {
    let found = match found {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    };
    Error::custom(format_args!("expected {expected}, found {found}"))
}

/// The entries of an object that set a field of a struct.
struct Fields {
    names: &'static [&'static str],
    entries: serde_json::map::IntoIter,
    current: (&'static str, Value),
}

impl Fields {
    fn advance(&mut self) -> Option<&'static str> {
        self.current = self.entries.find_map(|(key, value)| {
            let name = self.names.iter().find(|name| name.eq_ignore_ascii_case(&key))?;
            (!value.is_null() && value != "").then_some((*name, value))
        })?;
        Some(self.current.0)
    }
}

impl<'de> MapAccess<'de> for Fields {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        self.advance().map(|name| seed.deserialize(name.into_deserializer())).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(Lenient(self.current.1.take())).map_err(|error| within(self.current.0, &error))
    }
}

fn within(field: &str, error: &Error) -> Error {
    Error::custom(format_args!("{field}: {error}"))
}

#[cfg(test)]
mod tests {
    use tarpan_model::time::Nanos;

    use super::*;
    use crate::{alloc::AllocStub, node::DrainRequest, variable::Variable};

    #[test]
    fn keys_of_structs_match_in_any_case_and_keys_of_maps_stay_as_written() {
        let request: DrainRequest =
            decode(br#"{"drainspec": {"DEADLINE": 5}, "meta": {"Why": "", "why": "b"}, "Other": 1}"#).unwrap();
        assert_eq!(request.drain_spec.unwrap().deadline, Nanos(5));
        assert_eq!(request.meta, [("Why".into(), "".into()), ("why".into(), "b".into())].into());
    }

    #[test]
    fn null_and_blank_fields_count_as_left_out() {
        let json = "\u{feff}{\"FollowupEvalID\": \"\", \"TaskStates\": null, \"JobVersion\": null, \"JobType\": \"\"}";
        assert_eq!(decode::<AllocStub>(json.as_bytes()).unwrap(), AllocStub::default());
        assert_eq!(decode::<Vec<AllocStub>>(b"null").unwrap(), []);
    }

    #[test]
    fn an_error_names_the_field() {
        let error = decode::<Variable>(br#"{"Lock": {"TTL": "soon"}}"#).unwrap_err().to_string();
        assert!(error.starts_with("Lock: TTL: \"soon\" is not a duration"), "{error}");
        let error = decode::<Variable>(br#"{"Items": []}"#).unwrap_err().to_string();
        assert_eq!(error, "Items: expected an object, found a list");
    }
}
