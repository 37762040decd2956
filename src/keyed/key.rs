//! From a caller's key to the id by which both tiers know its entry.

use crate::error::{Error, ErrorKind, Result};
use crate::wire;
use serde::{Serialize, de::DeserializeOwned};

/// A type that can be the key of a [`KeyedCache`](crate::KeyedCache). Every type with these traits is one.
///
/// Keys are told apart by their serialised form, which unlike a hash is the same in the next run. So a key
/// must read back from that as an equal one, and is refused otherwise. Put all that the value depends on in
/// it, such as a file's version, and the entry can never be stale.
pub trait CacheKey: Serialize + DeserializeOwned + PartialEq {}

impl<K: Serialize + DeserializeOwned + PartialEq> CacheKey for K {}

/// The first 128 bits of a key's BLAKE3 hash. Nobody can find two keys that share those, so the keys
/// themselves need not be kept, and an entry costs the same whatever their length.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct EntryId(pub [u8; 16]);

impl EntryId {
    /// `value_tag` keeps the entries of one type of value from being read as another.
    pub fn of<K: CacheKey>(key: &K, value_tag: u8) -> Result<Self> {
        const USUAL_KEY_BYTES: usize = 128;

        let mut bytes = Vec::with_capacity(USUAL_KEY_BYTES);
        bytes.push(value_tag);
        wire::encode(key, &mut bytes)?;
        let why = match wire::decode::<K>(&bytes[1..]) {
            Ok(read_back) if read_back == *key => {
                let hash = blake3::hash(&bytes);
                return Ok(Self(*hash.as_bytes().first_chunk().expect("a hash has 32 bytes")));
            }
            Ok(_) => "it comes back as another, as with a skipped field or a NaN".to_owned(),
            Err(failure) => failure.to_string(),
        };
        let name = std::any::type_name::<K>();
        let message =
            format!("a key of type {name} does not read back once it is serialised: {why}");
        Err(Error::new(ErrorKind::InvalidInput, message))
    }

    /// As good a hash as any other part of it.
    pub fn fingerprint(self) -> u32 {
        u32::from_le_bytes(*self.0.first_chunk().expect("it has 16 bytes"))
    }
}
