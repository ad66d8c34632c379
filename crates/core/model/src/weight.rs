//! Estimates the memory of any record from its shape, so that a new field counts without being named here.
//!
//! Nothing is encoded or copied, and a string costs one step however long it is.

use std::fmt;

use serde::{Serialize, ser};

const SCALAR: u64 = 8;
/// A string, list or map that is empty.
const HANDLE: u64 = 24;
/// What the allocator takes beside the bytes that it is asked for.
const BLOCK: u64 = 16;
/// The room of a JSON value, however little it holds.
const LEAST_ITEM: u64 = 72;
/// A map has room for several entries as soon as it has one.
const FIRST_NODE: u64 = 256;

/// The bytes that a value takes in memory, roughly.
pub fn of(value: &(impl Serialize + ?Sized)) -> u64 {
    let mut estimate = Estimate(0);
    // What a value that cannot be encoded has shown until then is all that can be known.
    let _ = value.serialize(&mut estimate);
    estimate.0
}

struct Estimate(u64);

impl Estimate {
    fn add(&mut self, bytes: u64) -> Result<&mut Self, fmt::Error> {
        self.0 += bytes;
        Ok(self)
    }

    fn text(&mut self, length: usize) -> fmt::Result {
        self.add(HANDLE + if length == 0 { 0 } else { BLOCK + length as u64 }).map(drop)
    }

    fn item(&mut self, value: &(impl Serialize + ?Sized)) -> fmt::Result {
        let before = self.0;
        value.serialize(&mut *self)?;
        // A string has its text beside that room.
        self.add(LEAST_ITEM - (self.0 - before).min(HANDLE)).map(drop)
    }
}

macro_rules! scalars {
    ($($method:ident($($kind:ty),*)),* $(,)?) => {$(
        fn $method(self $(, _: $kind)*) -> fmt::Result {
            self.add(SCALAR).map(drop)
        }
    )*};
}

macro_rules! containers {
    ($($method:ident($($kind:ty),*)),* $(,)?) => {$(
        fn $method(self $(, _: $kind)*) -> Result<Self, fmt::Error> {
            Ok(self)
        }
    )*};
}

macro_rules! wrappers {
    ($($method:ident($($kind:ty),*)),* $(,)?) => {$(
        fn $method<T: Serialize + ?Sized>(self $(, _: $kind)*, value: &T) -> fmt::Result {
            value.serialize(self)
        }
    )*};
}

impl ser::Serializer for &mut Estimate {
    type Ok = ();
    type Error = fmt::Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    scalars! {
        serialize_bool(bool), serialize_char(char), serialize_f32(f32), serialize_f64(f64),
        serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64),
        serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64),
        serialize_unit(), serialize_unit_struct(&'static str), serialize_unit_variant(&'static str, u32, &'static str),
    }

    containers! {
        serialize_tuple(usize), serialize_tuple_struct(&'static str, usize), serialize_struct(&'static str, usize),
        serialize_tuple_variant(&'static str, u32, &'static str, usize),
        serialize_struct_variant(&'static str, u32, &'static str, usize),
    }

    wrappers! {
        serialize_some(), serialize_newtype_struct(&'static str),
        serialize_newtype_variant(&'static str, u32, &'static str),
    }

    fn serialize_none(self) -> fmt::Result {
        self.text(0)
    }

    fn serialize_str(self, text: &str) -> fmt::Result {
        self.text(text.len())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> fmt::Result {
        self.text(bytes.len())
    }

    fn serialize_seq(self, length: Option<usize>) -> Result<Self, fmt::Error> {
        self.add(HANDLE + if length == Some(0) { 0 } else { BLOCK })
    }

    fn serialize_map(self, length: Option<usize>) -> Result<Self, fmt::Error> {
        self.add(HANDLE + if length == Some(0) { 0 } else { FIRST_NODE })
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

macro_rules! parts {
    ($($name:ident { $($method:ident($($kind:ty)?) => $estimate:expr),* }),* $(,)?) => {$(
        impl ser::$name for &mut Estimate {
            type Ok = ();
            type Error = fmt::Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self $(, _: $kind)?, value: &T) -> fmt::Result {
                $estimate(self, value)
            })*

            fn end(self) -> fmt::Result {
                Ok(())
            }
        }
    )*};
}

fn field(estimate: &mut Estimate, value: &(impl Serialize + ?Sized)) -> fmt::Result {
    value.serialize(estimate)
}

parts! {
    SerializeSeq { serialize_element() => Estimate::item },
    SerializeMap { serialize_key() => field, serialize_value() => Estimate::item },
    SerializeTuple { serialize_element() => field },
    SerializeTupleStruct { serialize_field() => field },
    SerializeTupleVariant { serialize_field() => field },
    SerializeStruct { serialize_field(&'static str) => field },
    SerializeStructVariant { serialize_field(&'static str) => field },
}
