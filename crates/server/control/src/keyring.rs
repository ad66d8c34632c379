//! Encrypts variables and the secrets of tokens with AES-256-GCM, and gives the key that signs identities.
//!
//! Invariant: the namespace, the path and the key's id are authenticated, so sealed items open nowhere else.

use std::path::{Path, PathBuf};

use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hkdf,
    rand::{SecureRandom, SystemRandom},
    signature::Ed25519KeyPair,
};
use tarpan_model::{
    Labels,
    id::{KeyId, Namespace, VariablePath},
    keyring::{RootKey, Sealed},
    variable::Variable,
};
use tarpan_state::Snapshot;

const MIN_KEY_FILE_BYTES: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("cannot read the key file {}", path.display())]
    Unreadable { path: PathBuf, source: std::io::Error },
    #[error("the key file {} must hold at least {MIN_KEY_FILE_BYTES} random bytes", .0.display())]
    TooShort(PathBuf),
    #[error("the stored keys are encrypted with a key file; set server.key_file to it")]
    NoKeyFile,
    #[error("the stored keys were encrypted with another key file than server.key_file")]
    WrongKeyFile,
    #[error("the key that it was encrypted with is not stored")]
    MissingKey,
    #[error("the encrypted data is damaged")]
    Damaged,
    #[error("the system has no random numbers to give")]
    NoRandomness,
}

/// The keys themselves are in the state. This holds what opens them.
pub(crate) struct Keyring {
    wrapping: Option<LessSafeKey>,
}

impl Keyring {
    pub(crate) fn new(key_file: Option<&Path>) -> Result<Self, KeyError> {
        Ok(Self { wrapping: key_file.map(read_key_file).transpose()? })
    }

    /// Checks that every stored key opens, and gives the keys to write: a first one, or plain ones to be wrapped.
    pub(crate) fn keys_to_write(&self, view: &Snapshot) -> Result<Vec<RootKey>, KeyError> {
        let mut keys = Vec::new();
        for key in view.keys() {
            let material = self.material(key)?;
            if self.wrapping.is_some() && !key.wrapped {
                keys.push(self.stored(key.id, material)?);
            }
        }
        // A key that was once stored plain may be in a backup, so new writes get a key that never was.
        if !keys.is_empty() || view.keys().next().is_none() {
            keys.push(self.stored(KeyId::from_u128(u128::from_le_bytes(random()?)), random::<32>()?.to_vec())?);
        }
        Ok(keys)
    }

    pub(crate) fn seal(
        &self,
        view: &Snapshot,
        namespace: &Namespace,
        path: &VariablePath,
        items: &Labels,
    ) -> Result<Sealed, KeyError> {
        let plain = serde_json::to_vec(items).map_err(|_| KeyError::Damaged)?;
        self.seal_bytes(view, &format!("{namespace}\0{path}"), plain)
    }

    /// They open only with the same `place`.
    pub(crate) fn seal_bytes(&self, view: &Snapshot, place: &str, plain: Vec<u8>) -> Result<Sealed, KeyError> {
        let key = newest(view)?;
        let data = encrypt(&self.cipher(key)?, &context(place, key.id), plain)?;
        Ok(Sealed { key_id: key.id, data: data.into() })
    }

    pub(crate) fn open(&self, view: &Snapshot, variable: &Variable) -> Result<Labels, KeyError> {
        let plain = self.open_bytes(view, &format!("{}\0{}", variable.namespace, variable.path), &variable.items)?;
        serde_json::from_slice(&plain).map_err(|_| KeyError::Damaged)
    }

    pub(crate) fn open_bytes(&self, view: &Snapshot, place: &str, sealed: &Sealed) -> Result<Vec<u8>, KeyError> {
        let key = view.key(sealed.key_id).ok_or(KeyError::MissingKey)?;
        decrypt(&self.cipher(key)?, &context(place, key.id), &sealed.data).ok_or(KeyError::Damaged)
    }

    pub(crate) fn signer(&self, key: &RootKey) -> Result<Ed25519KeyPair, KeyError> {
        Ed25519KeyPair::from_seed_unchecked(&expand(&self.material(key)?, "identities")).map_err(|_| KeyError::Damaged)
    }

    fn stored(&self, id: KeyId, material: Vec<u8>) -> Result<RootKey, KeyError> {
        let material = match &self.wrapping {
            Some(wrapping) => encrypt(wrapping, &id.to_string(), material)?,
            None => material,
        };
        Ok(RootKey { id, material: material.into(), wrapped: self.wrapping.is_some(), ..RootKey::default() })
    }

    fn material(&self, key: &RootKey) -> Result<Vec<u8>, KeyError> {
        if !key.wrapped {
            return Ok(key.material.to_vec());
        }
        let wrapping = self.wrapping.as_ref().ok_or(KeyError::NoKeyFile)?;
        decrypt(wrapping, &key.id.to_string(), &key.material).ok_or(KeyError::WrongKeyFile)
    }

    fn cipher(&self, key: &RootKey) -> Result<LessSafeKey, KeyError> {
        Ok(derive(&self.material(key)?, "variables"))
    }
}

/// Fails as a server with this key file would, on this state.
pub fn check_key_file(key_file: Option<&Path>, view: &Snapshot) -> Result<(), KeyError> {
    Keyring::new(key_file)?.keys_to_write(view).map(drop)
}

fn read_key_file(path: &Path) -> Result<LessSafeKey, KeyError> {
    let secret =
        tarpan_files::read_secret(path).map_err(|source| KeyError::Unreadable { path: path.to_owned(), source })?;
    if secret.len() < MIN_KEY_FILE_BYTES {
        return Err(KeyError::TooShort(path.to_owned()));
    }
    Ok(derive(&secret, "key wrapping"))
}

/// The key for all that is sealed or signed now.
pub(crate) fn newest(view: &Snapshot) -> Result<&RootKey, KeyError> {
    view.keys().max_by_key(|key| key.create_index).map(|key| &**key).ok_or(KeyError::MissingKey)
}

fn derive(secret: &[u8], purpose: &str) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &expand(secret, purpose)).expect("the key has 32 bytes"))
}

/// Each purpose gets a key of its own from the same secret.
fn expand(secret: &[u8], purpose: &str) -> [u8; 32] {
    let (extracted, info) = (hkdf::Salt::new(hkdf::HKDF_SHA256, b"tarpan").extract(secret), [purpose.as_bytes()]);
    let mut key = [0; 32];
    extracted
        .expand(&info, hkdf::HKDF_SHA256)
        .and_then(|it| it.fill(&mut key))
        .expect("32 bytes are within HKDF's limit");
    key
}

fn context(place: &str, key: KeyId) -> String {
    format!("{place}\0{key}")
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N], KeyError> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| KeyError::NoRandomness)?;
    Ok(bytes)
}

fn encrypt(key: &LessSafeKey, context: &str, mut data: Vec<u8>) -> Result<Vec<u8>, KeyError> {
    let nonce = random::<NONCE_LEN>()?;
    key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(context), &mut data)
        .map_err(|_| KeyError::Damaged)?;
    Ok([&nonce[..], &data].concat())
}

fn decrypt(key: &LessSafeKey, context: &str, sealed: &[u8]) -> Option<Vec<u8>> {
    let (nonce, data) = sealed.split_first_chunk()?;
    let mut data = data.to_vec();
    let length = key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(context), &mut data).ok()?.len();
    data.truncate(length);
    Some(data)
}

#[cfg(test)]
mod tests {
    use tarpan_model::time::Timestamp;
    use tarpan_state::{ScratchState, command::PutKey};

    use super::*;

    fn start(cluster: &mut ScratchState, key_file: Option<&str>) -> Result<Keyring, KeyError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), key_file.unwrap_or_default()).unwrap();
        let keyring = Keyring::new(key_file.map(|_| file.path()))?;
        for key in keyring.keys_to_write(&cluster.view)? {
            cluster.run(PutKey(key)).unwrap();
        }
        Ok(keyring)
    }

    #[test]
    fn items_open_only_at_their_own_path_and_with_the_right_key_file() {
        let mut cluster = ScratchState::new(Timestamp(0), 1);
        let items = Labels::from([("password".into(), "swordfish".into())]);
        let mut variable = Variable { namespace: "default".into(), path: "db".into(), ..Variable::default() };
        let plain = start(&mut cluster, None).unwrap();
        variable.items = plain.seal(&cluster.view, &variable.namespace, &variable.path, &items).unwrap();
        assert!(!String::from_utf8_lossy(&variable.items.data).contains("swordfish"));
        let moved = Variable { path: "other".into(), ..variable.clone() };
        assert!(matches!(plain.open(&cluster.view, &moved), Err(KeyError::Damaged)));

        start(&mut cluster, Some("0123456789abcdef\n")).unwrap();
        assert_eq!(cluster.view.keys().map(|key| key.wrapped).collect::<Vec<_>>(), [true, true]);
        let wrapped = start(&mut cluster, Some("\u{feff}0123456789abcdef\r\n")).unwrap();
        assert_eq!(wrapped.open(&cluster.view, &variable).unwrap(), items);
        assert!(matches!(start(&mut cluster, None), Err(KeyError::NoKeyFile)));
        assert!(matches!(start(&mut cluster, Some("fedcba9876543210")), Err(KeyError::WrongKeyFile)));
        assert!(matches!(start(&mut cluster, Some("short")), Err(KeyError::TooShort(_))));
    }
}
