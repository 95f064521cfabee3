//! Ed25519 signatures over key and content. Keys are written as Nix writes its own: `name:base64`.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ed25519_dalek::{SIGNATURE_LENGTH, Signature, Signer};

use crate::base::digest::{Digest, Hasher, Key};
use crate::store::entry::Entry;
use crate::{Error, Result};

/// The private key with which a writer signs entries for the remote store.
///
/// This needs the feature `remote`.
///
/// ```
/// use opencl_cache::{PublicKey, SigningKey};
///
/// let key = SigningKey::generate("render-farm-1")?;
/// let for_writers: SigningKey = key.reveal().parse()?;
/// let for_readers: PublicKey = key.public_key().to_string().parse()?;
/// assert_eq!(for_writers.public_key(), for_readers);
/// # Ok::<(), opencl_cache::Error>(())
/// ```
#[derive(Clone)]
pub struct SigningKey {
    name: String,
    key: ed25519_dalek::SigningKey,
}

/// The key with which a reader checks entries from the remote store. [`SigningKey`] has an example.
///
/// This needs the feature `remote`.
#[derive(Clone, PartialEq, Eq)]
pub struct PublicKey {
    name: String,
    key: ed25519_dalek::VerifyingKey,
}

impl SigningKey {
    /// Makes a new key. The name only helps people tell keys apart.
    ///
    /// # Errors
    /// The name is not one word, or the system has no source of random numbers.
    pub fn generate(name: &str) -> Result<Self> {
        if name.is_empty()
            || name.contains(|c: char| c.is_whitespace() || c.is_control() || ":,".contains(c))
        {
            return Err(Error::invalid("a key's name must be one word, without ':' or ','"));
        }
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(Error::unavailable)?;
        Ok(Self { name: name.to_owned(), key: ed25519_dalek::SigningKey::from_bytes(&seed) })
    }

    /// The key to give to readers.
    pub fn public_key(&self) -> PublicKey {
        PublicKey { name: self.name.clone(), key: self.key.verifying_key() }
    }

    /// The secret as text, to be stored and parsed again.
    pub fn reveal(&self) -> String {
        format!("{}:{}", self.name, BASE64.encode(self.key.to_keypair_bytes()))
    }
}

impl FromStr for SigningKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let key = parse(text).and_then(|(name, bytes)| {
            Some(Self { name, key: ed25519_dalek::SigningKey::from_keypair_bytes(&bytes).ok()? })
        });
        key.ok_or_else(|| Error::invalid("this is not a signing key from `opencl-cache keygen`"))
    }
}

impl FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let key = parse(text).and_then(|(name, bytes)| {
            Some(Self { name, key: ed25519_dalek::VerifyingKey::from_bytes(&bytes).ok()? })
        });
        // The text is not repeated: it may be the signing key, put in the wrong place.
        key.ok_or_else(|| Error::invalid("this is not a public key from `opencl-cache keygen`"))
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, BASE64.encode(self.key.as_bytes()))
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PublicKey({self})")
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SigningKey").field("name", &self.name).finish_non_exhaustive()
    }
}

fn parse<const N: usize>(text: &str) -> Option<(String, [u8; N])> {
    let (name, encoded) = text.trim_start_matches('\u{feff}').trim().split_once(':')?;
    Some((name.to_owned(), BASE64.decode(encoded).ok()?.try_into().ok()?))
}

fn message(key: Key, entry: &[u8]) -> Digest {
    Hasher::default().field("opencl-cache remote entry 1").field(key.0).field(entry).finish()
}

/// The entry, followed by its signature.
pub(super) fn seal(entry: &Entry, signing_key: &SigningKey) -> Vec<u8> {
    let signature = signing_key.key.sign(&message(entry.key, entry.bytes()).0);
    [entry.bytes(), &signature.to_bytes()].concat()
}

/// Nothing in the object is parsed before its signature holds.
pub(super) fn open(key: Key, mut object: Vec<u8>, trusted: &[PublicKey]) -> Result<Entry, String> {
    let (entry, signature) =
        object.split_last_chunk::<SIGNATURE_LENGTH>().ok_or("it has no signature")?;
    let (message, signature) = (message(key, entry), Signature::from_bytes(signature));
    if !trusted.iter().any(|public| public.key.verify_strict(&message.0, &signature).is_ok()) {
        return Err("no trusted key signed it, or it was altered".to_owned());
    }
    object.truncate(object.len() - SIGNATURE_LENGTH);
    Entry::verify(key, object).map_err(|damage| damage.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::entry::tests::assert_is_sample;

    #[test]
    fn version_1_is_written_and_read_byte_for_byte() {
        let key = SigningKey {
            name: "test".to_owned(),
            key: ed25519_dalek::SigningKey::from_bytes(&[9; 32]),
        };
        let first: &[u8] = include_bytes!("../../../tests/formats/remote-v1.bin");
        let appended = include_bytes!("../../../tests/formats/remote-v1-appended.bin");
        for (fixture, has_appended_fields) in [(first, false), (appended, true)] {
            let entry = open(Digest([7; 32]), fixture.to_vec(), &[key.public_key()]).unwrap();
            assert_is_sample(&entry, has_appended_fields);
            assert_eq!(seal(&entry, &key), fixture);
        }
    }

    #[test]
    fn a_secret_is_shown_nowhere() {
        let key = SigningKey::generate("farm").unwrap();
        let secret = key.reveal();
        assert_eq!(format!("{key:?}"), r#"SigningKey { name: "farm", .. }"#);
        assert!(!secret.parse::<PublicKey>().unwrap_err().to_string().contains(&secret[5..20]));
        assert!(format!("\u{feff}{secret}\r\n").parse::<SigningKey>().is_ok());
    }
}
