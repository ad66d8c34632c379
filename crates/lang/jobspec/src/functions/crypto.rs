//! Hashes, UUIDs and RSA decryption.

use md5::{Digest, Md5};
use num_bigint::BigUint;
use ring::digest;
use uuid::Uuid;

use super::encoding::from_base64;
use super::{Args, CallResult, Function, function};
use crate::value::Value;

const DEFAULT_BCRYPT_COST: i64 = 10;

pub static FUNCTIONS: &[Function] = &[
    function("bcrypt", 1..=2, |a| {
        let cost = if a.values.len() == 2 { a.int(1)? } else { DEFAULT_BCRYPT_COST };
        let cost = u32::try_from(cost).map_err(|_| "the cost is out of range")?;
        let hash = bcrypt::hash_with_result(a.text(0)?.as_bytes(), cost)?;
        Ok(hash.format_for_version(bcrypt::Version::TwoA).into())
    })
    .with_extra_cost(|args| {
        4096 << args.get(1).and_then(|cost| cost.to_int().ok()).unwrap_or(DEFAULT_BCRYPT_COST).clamp(0, 18)
    }),
    function("md5", 1..=1, |a| Ok(hex::encode(Md5::digest(a.text(0)?.as_bytes())).into())),
    function("rsadecrypt", 2..=2, rsadecrypt).with_extra_cost(|_| 2 << 20),
    function("sha1", 1..=1, |a| hash(a, &digest::SHA1_FOR_LEGACY_USE_ONLY)),
    function("sha256", 1..=1, |a| hash(a, &digest::SHA256)),
    function("sha512", 1..=1, |a| hash(a, &digest::SHA512)),
    function("uuidv4", 0..=0, |_| Ok(Uuid::new_v4().to_string().into())),
    function("uuidv5", 2..=2, |a| {
        let namespace = match &*a.text(0)? {
            "dns" => Uuid::NAMESPACE_DNS,
            "url" => Uuid::NAMESPACE_URL,
            "oid" => Uuid::NAMESPACE_OID,
            "x500" => Uuid::NAMESPACE_X500,
            other => other.parse().map_err(|_| "the namespace must be dns, url, oid, x500 or a UUID")?,
        };
        Ok(Uuid::new_v5(&namespace, a.text(1)?.as_bytes()).to_string().into())
    }),
];

fn hash(a: &Args, algorithm: &'static digest::Algorithm) -> CallResult {
    Ok(hex::encode(digest::digest(algorithm, a.text(0)?.as_bytes())).into())
}

/// PKCS #1 v1.5. The key and the ciphertext come from one author, so timing reveals nothing to anyone else.
fn rsadecrypt(a: &Args) -> CallResult {
    let ciphertext = BigUint::from_bytes_be(&from_base64(&a.text(0)?)?);
    let pem: String = a.text(1)?.lines().map(str::trim).filter(|line| !line.starts_with("-----")).collect();
    let key = from_base64(&pem).ok().and_then(|der| private_key(&der));
    let (modulus, exponent) = key.ok_or("argument 2 is not an unencrypted RSA private key in PEM form")?;
    let wrong = "this key does not decrypt this text";
    if ciphertext >= modulus {
        return Err(wrong.into());
    }
    let padded = ciphertext.modpow(&exponent, &modulus).to_bytes_be();
    let message = padded.strip_prefix(&[2]).and_then(|rest| rest.splitn(2, |byte| *byte == 0).nth(1));
    str::from_utf8(message.ok_or(wrong)?).map(Value::from).map_err(|_| wrong.into())
}

/// The modulus and the private exponent of a key in PKCS #1 or PKCS #8 form.
fn private_key(der: &[u8]) -> Option<(BigUint, BigUint)> {
    const MAX_INTEGER_BYTES: usize = 8192 / 8 + 1;
    let mut fields = elements(elements(der)?.first()?)?;
    if let [_version, _algorithm, inner] = fields[..] {
        fields = elements(elements(inner)?.first()?)?;
    }
    let number = |position: usize| {
        fields.get(position).filter(|n| n.len() <= MAX_INTEGER_BYTES).map(|n| BigUint::from_bytes_be(n))
    };
    Some((number(1)?, number(3)?))
}

/// The contents of consecutive DER elements.
fn elements(mut der: &[u8]) -> Option<Vec<&[u8]>> {
    let mut found = Vec::new();
    while !der.is_empty() {
        let (length, rest) = match der {
            [_, short @ 0..=0x7f, rest @ ..] | [_, 0x81, short, rest @ ..] => (usize::from(*short), rest),
            [_, 0x82, high, low, rest @ ..] => (usize::from(u16::from_be_bytes([*high, *low])), rest),
            _ => return None,
        };
        let (content, rest) = rest.split_at_checked(length)?;
        found.push(content);
        der = rest;
    }
    Some(found)
}
