//! Makes sure, while a serde value is written, that it will read back as the same value.
//!
//! Bincode stores neither names nor types, so it relies on a type's `Deserialize` asking for just
//! what its `Serialize` wrote. Serde's attributes break that in many ways, some of them only for
//! one variant, or for a field with one value. Such bytes fail to decode, or decode as another
//! value.
//!
//! The sure test is a *round trip*: decode the bytes, and compare the result with the original by
//! their [fingerprints](fingerprint). That costs several times what encoding does, so a writer
//! keeps a [`Profile`] of the values that have passed, and tests only those that show it something
//! new. An ordinary type stops doing so after its first few values.

mod fingerprint;
mod profile;

use self::fingerprint::fingerprint;
use self::profile::Profile;
use super::tag::Tag;
use crate::error::{Error, ErrorKind, Result};
use crate::wire;
use serde::{Serialize, de::DeserializeOwned};

/// Checks the values of one writer, which are all of one type.
#[derive(Default)]
pub(super) struct ReadBackCheck {
    /// What the values that have made a round trip prove about later ones.
    passed: Profile,
}

impl ReadBackCheck {
    /// Fails, with the reason, unless `bytes`, which encode `value`, will decode as it.
    #[inline]
    pub fn check<T>(&mut self, value: &T, bytes: &[u8]) -> Result<()>
    where
        T: Serialize + DeserializeOwned + Tag,
    {
        if self.passed.covers(value) {
            return Ok(());
        }
        round_trip(value, bytes).map_err(|reason| {
            let message = format!(
                "a value of {:?} would not read back: {reason}. Change the type, or store the \
                 value in a form that describes itself, such as a `String` of JSON.",
                T::tag()
            );
            Error::new(ErrorKind::InvalidInput, message)
        })?;
        self.passed.add(value);
        Ok(())
    }

    pub fn heap_bytes(&self) -> usize {
        self.passed.heap_bytes()
    }
}

/// Decodes `bytes` and compares the result with `value`. The error is the reason, in words.
#[cold]
fn round_trip<T: Serialize + DeserializeOwned>(value: &T, bytes: &[u8]) -> Result<(), String> {
    const LIKELY_CAUSE: &str = "as happens when only one of `Serialize` and `Deserialize` skips \
                                a field, or an enum skips a variant before its last";
    let written = fingerprint(value).map_err(|objection| objection.to_string())?;
    let decoded: T = wire::decode(bytes).map_err(|failure| {
        if failure.needs_description {
            failure.to_string()
        } else {
            format!("it does not decode ({failure}), {LIKELY_CAUSE}")
        }
    })?;
    if fingerprint(&decoded).is_ok_and(|read| read == written) {
        Ok(())
    } else {
        Err(format!("it decodes as another value, {LIKELY_CAUSE}"))
    }
}
