//! Serde values as bytes. No other module names bincode, which is no longer maintained.

mod walk;

pub(crate) use walk::{Node, Objection, Observer, Part, walk};

use crate::error::{Error, ErrorKind, Result, size};
use bincode::config::standard;
use bincode::error::{DecodeError, EncodeError};
use serde::{Serialize, de::DeserializeOwned};
use std::fmt;

/// The longest encoded value.
const MAX_VALUE: usize = 1 << 27;

/// Appends `value` to `out`.
pub(crate) fn encode<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<()> {
    let len = bincode::serde::encode_into_std_write(value, out, standard()).map_err(|cause| {
        let reason = match cause {
            EncodeError::Serde(bincode::serde::EncodeError::SequenceMustHaveLength) => {
                "it has a map or a sequence that does not tell its length, as a struct with \
                 `#[serde(flatten)]` does. Make that an ordinary field."
                    .to_owned()
            }
            other => other.to_string(),
        };
        Error::new(ErrorKind::InvalidInput, format!("a value cannot be serialised: {reason}"))
    })?;
    if len > MAX_VALUE {
        let message = format!("a value of {} is over the limit of {}", size(len), size(MAX_VALUE));
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    Ok(())
}

/// Why bytes do not decode.
#[derive(Debug)]
pub(crate) struct DecodeFailure {
    /// Whether the type asked what the bytes hold, which bincode cannot tell.
    pub needs_description: bool,
    reason: String,
}

impl DecodeFailure {
    fn of(cause: DecodeError) -> Self {
        use bincode::serde::DecodeError::{
            AnyNotSupported, IdentifierNotSupported, IgnoredAnyNotSupported,
        };
        let needs_description = matches!(
            cause,
            DecodeError::Serde(AnyNotSupported | IdentifierNotSupported | IgnoredAnyNotSupported)
        );
        let reason = if needs_description {
            "it needs a self-describing format, as `serde_json::Value` and enums marked `untagged` \
             or `tag` do, and bincode is not one"
                .to_owned()
        } else {
            cause.to_string()
        };
        Self { needs_description, reason }
    }
}

impl fmt::Display for DecodeFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

/// Reads the one value that `bytes` hold.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeFailure> {
    // A damaged length must not allocate out of proportion. bincode's limit is a constant, and
    // counts each integer at its full width, which is at most 16 times its encoded one.
    fn within<T: DeserializeOwned, const LIMIT: usize>(
        bytes: &[u8],
    ) -> Result<(T, usize), DecodeFailure> {
        bincode::serde::decode_from_slice(bytes, standard().with_limit::<LIMIT>())
            .map_err(DecodeFailure::of)
    }
    let (value, len) = match bytes.len() {
        ..=0xFFFF => within::<T, { 16 << 16 }>(bytes),
        0x1_0000..=0x3F_FFFF => within::<T, { 16 << 22 }>(bytes),
        _ => within::<T, { 16 * MAX_VALUE }>(bytes),
    }?;
    if len == bytes.len() {
        Ok(value)
    } else {
        let reason = format!("{} bytes follow its end", bytes.len() - len);
        Err(DecodeFailure { needs_description: false, reason })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_may_take_exactly_the_limit() {
        // Its length takes five bytes.
        let (text, mut out) = ("a".repeat(MAX_VALUE), Vec::new());
        assert!(encode(&text[5..], &mut out).is_ok() && out.len() == MAX_VALUE);
        out.clear();
        assert_eq!(encode(&text[4..], &mut out).unwrap_err().kind(), ErrorKind::TooLarge);
    }

    #[test]
    fn a_damaged_length_is_refused_in_proportion_to_the_bytes() {
        for (bytes, claimed) in [(100, 2_u32 << 20), (100_000, 100 << 20)] {
            let mut value = [&[252][..], &claimed.to_le_bytes()].concat();
            value.resize(bytes, b'a');
            assert_eq!(decode::<String>(&value).unwrap_err().to_string(), "LimitExceeded");
        }
    }
}
