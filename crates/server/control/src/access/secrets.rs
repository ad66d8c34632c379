//! The secrets of stored tokens, which are UUIDs because Nomad's tools expect so.

use bytes::Bytes;
use ring::digest::SHA256;
use tarpan_model::{
    access::{AclToken, StoredSecret},
    id::AccessorId,
};
use uuid::Uuid;

use crate::{Control, KeyError, keyring::random};

/// Looking a token up by this takes no time that depends on how much of a guess was right.
pub(super) fn digest(secret: &str) -> Bytes {
    Bytes::copy_from_slice(ring::digest::digest(&SHA256, secret.to_ascii_lowercase().as_bytes()).as_ref())
}

/// No variable has this context, which has no namespace.
fn context(accessor: AccessorId) -> String {
    format!("\0token\0{accessor}")
}

impl Control {
    /// The accessor and the secret for a new token. Unless one is `chosen`, the secret is 128 bits from the system's
    /// secure generator.
    pub fn new_secret(&self, chosen: Option<Uuid>) -> Result<(AccessorId, StoredSecret), KeyError> {
        let accessor = AccessorId::from_u128(u128::from_le_bytes(random()?));
        let secret = chosen.unwrap_or(Uuid::from_bytes(random()?)).to_string();
        let sealed = self.0.keyring.seal_bytes(&self.0.store.snapshot(), &context(accessor), secret.clone().into())?;
        Ok((accessor, StoredSecret { digest: digest(&secret), sealed }))
    }

    pub fn reveal_secret(&self, token: &AclToken) -> Result<String, KeyError> {
        let view = self.0.store.snapshot();
        let plain = self.0.keyring.open_bytes(&view, &context(token.accessor), &token.secret.sealed)?;
        String::from_utf8(plain).map_err(|_| KeyError::Damaged)
    }
}
