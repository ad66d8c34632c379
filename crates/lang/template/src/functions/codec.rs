//! Encodings and hashes.

use base64::Engine;
use base64::engine::GeneralPurpose;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use data_encoding::{BASE32, BASE32_NOPAD};
use md5::{Digest, Md5};
use ring::{digest, hmac};

use super::{Call, Function, exact};
use crate::encode::json::{self, Style};
use crate::encode::{toml, yaml};
use crate::error::Fallible;
use crate::state::{MAP_COST, MAX_SIZE};
use crate::value::{Entries, Value};

pub(super) static FUNCTIONS: &[Function] = &[
    exact("base64Encode ~b64enc", 1, |c| Ok(STANDARD.encode(c.bytes(0)?).into())),
    exact("base64URLEncode", 1, |c| Ok(URL_SAFE.encode(c.bytes(0)?).into())),
    exact("base64Decode ~b64dec", 1, |c| from_base64(c, &STANDARD)),
    exact("base64URLDecode", 1, |c| from_base64(c, &URL_SAFE)),
    exact("~b32enc", 1, |c| Ok(BASE32.encode(c.bytes(0)?).into())),
    exact("~b32dec", 1, |c| Ok(from_base32(&c.text(0)?).ok_or("the text is not base32")?.into())),
    exact("md5sum", 1, |c| Ok(hex::encode(Md5::digest(c.bytes(0)?)).into())),
    exact("~sha1sum", 1, |c| hash(c, &digest::SHA1_FOR_LEGACY_USE_ONLY)),
    exact("sha256Hex ~sha256sum", 1, |c| hash(c, &digest::SHA256)),
    exact("~sha512sum", 1, |c| hash(c, &digest::SHA512)),
    exact("hmacSHA256Hex", 2, |c| {
        Ok(hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, c.bytes(1)?), c.bytes(0)?)).into())
    }),
    exact("~adler32sum", 1, |c| {
        let add = |(low, high): (u32, u32), byte: &u8| {
            ((low + u32::from(*byte)) % 65521, (high + low + u32::from(*byte)) % 65521)
        };
        let (low, high) = c.bytes(0)?.iter().fold((1, 0), add);
        Ok((high << 16 | low).to_string().into())
    }),
    exact("~bcrypt", 1, |c| password_hash(c, 0).map(Value::from)),
    exact("~htpasswd", 2, |c| match c.text(0)? {
        user if user.contains(':') => Err("a user's name cannot hold `:`".into()),
        user => Ok(format!("{user}:{}", password_hash(c, 1)?).into()),
    }),
    exact("toJSON ~toJson ~mustToJson", 1, |c| to_json(c, false, true)),
    exact("toJSONPretty ~toPrettyJson ~mustToPrettyJson", 1, |c| to_json(c, true, true)),
    exact("toUnescapedJSON ~toRawJson ~mustToRawJson", 1, |c| to_json(c, false, false)),
    exact("toUnescapedJSONPretty", 1, |c| to_json(c, true, false)),
    exact("toYAML", 1, |c| Ok(yaml::encode(c.deep(0)?)?.into())),
    exact("toTOML", 1, |c| Ok(toml::encode(c.deep(0)?)?.into())),
    exact("parseJSON", 1, |c| document(c, json::decode)),
    exact("~mustFromJson", 1, |c| c.bytes(0).and_then(|text| decoded(c, text, json::decode))),
    exact("~fromJson", 1, |c| match c.bytes(0).map(|text| decoded(c, text, json::decode))? {
        Err(error) if !error.is_limit() => Ok(Value::Nil),
        result => result,
    }),
    exact("parseYAML", 1, |c| {
        if c.bytes(0)?.contains(&b'*') {
            // An alias repeats a part of the document, so a short text can be a large one.
            c.run.budget.require(MAX_SIZE)?;
        }
        document(c, yaml::decode)
    }),
];

fn from_base64(c: &Call<'_, '_>, alphabet: &GeneralPurpose) -> Fallible<Value> {
    Ok(alphabet.decode(c.text(0)?.replace(['\r', '\n'], "")).map_err(|_| "the text is not base64")?.into())
}

fn from_base32(text: &str) -> Option<Vec<u8>> {
    BASE32_NOPAD.decode(text.trim_end_matches('=').as_bytes()).ok()
}

fn hash(c: &Call<'_, '_>, algorithm: &'static digest::Algorithm) -> Fallible<Value> {
    Ok(hex::encode(digest::digest(algorithm, c.bytes(0)?)).into())
}

fn password_hash(c: &mut Call<'_, '_>, index: usize) -> Fallible<String> {
    // Slow on purpose: the budget allows 64 in one render.
    c.run.spend(4 << 20)?;
    let parts = bcrypt::hash_with_result(c.bytes(index)?, 10).map_err(|error| error.to_string())?;
    Ok(parts.format_for_version(bcrypt::Version::TwoA))
}

fn to_json(c: &mut Call<'_, '_>, pretty: bool, html_safe: bool) -> Fallible<Value> {
    json::encode(c.deep(0)?, Style { pretty, html_safe }).map(Value::from)
}

/// No text at all is an empty map.
fn document(c: &mut Call<'_, '_>, decode: fn(&str) -> Fallible<Value>) -> Fallible<Value> {
    match c.bytes(0)? {
        [] => Ok(Entries::new().into()),
        text => decoded(c, text, decode),
    }
}

fn decoded(c: &mut Call<'_, '_>, text: &[u8], decode: fn(&str) -> Fallible<Value>) -> Fallible<Value> {
    // A tree takes many times the memory of its text.
    c.run.spend(text.len() * 64)?;
    c.run.budget.require(text.iter().filter(|byte| **byte == b'{').count() * 2 * MAP_COST)?;
    let value = decode(tarpan_text::strip_bom(&String::from_utf8_lossy(text)))?;
    c.run.charge_deep(&value).map(|_| value)
}
