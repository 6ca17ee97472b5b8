//! The key that all nodes share and the database never sees. Each use gets a key of its own, derived from it.

use ring::hmac;

#[derive(Clone)]
pub struct ClusterKey(hmac::Key);

impl ClusterKey {
    /// A new key, as it is written.
    pub fn generate() -> String {
        hex::encode(rand::random::<[u8; 32]>())
    }

    /// Reads a key. `None` unless `text` is 64 hex digits.
    pub fn parse(text: &str) -> Option<Self> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.trim(), &mut bytes).ok()?;
        Some(Self(hmac::Key::new(hmac::HMAC_SHA256, &bytes)))
    }

    /// A value that tells keys apart, and may be stored.
    pub fn fingerprint(&self) -> Vec<u8> {
        self.derive("fingerprint")
    }

    /// The key that seals secrets.
    pub fn for_sealing(&self) -> Vec<u8> {
        self.derive("sealing")
    }

    /// The key that signs forwarded requests.
    pub(super) fn for_signing(&self) -> Vec<u8> {
        self.derive("signing")
    }

    /// The key from which the names of previews are derived.
    pub(crate) fn for_previews(&self) -> Vec<u8> {
        self.derive("previews")
    }

    fn derive(&self, purpose: &str) -> Vec<u8> {
        hmac::sign(&self.0, purpose.as_bytes()).as_ref().to_vec()
    }
}
