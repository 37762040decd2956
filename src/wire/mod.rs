//! Serde values as bytes, for datasets of values and for tickets.
//!
//! [`encode`] and [`decode`] wrap bincode. They add limits on size, and errors that tell a user
//! what to change in their type. No other module names bincode, which is unmaintained, so it can be
//! replaced here alone.
//!
//! [`walk()`] inspects a value through its `Serialize` without encoding it. The checks that a value
//! will read back unchanged are built on that.

mod walk;

pub(crate) use walk::{Node, Objection, Observer, Part, walk};

use crate::error::{Error, ErrorKind, Result, size};
use bincode::config::standard;
use bincode::error::{DecodeError, EncodeError};
use serde::{Serialize, de::DeserializeOwned};
use std::fmt;

/// The most bytes that one value may take when it is encoded.
const MAX_VALUE_BYTES: usize = 1 << 27;

/// The most bytes that bincode counts against its limit for each byte that it decodes. It counts an
/// integer at its full width, and a `u128` can be encoded in one byte.
const MAX_EXPANSION: usize = 16;
/// Inputs shorter than this are decoded under the lowest of three limits.
const SMALL_INPUT_BYTES: usize = 1 << 16;
/// Inputs shorter than this, unless they are small, are decoded under the middle limit.
const MEDIUM_INPUT_BYTES: usize = 1 << 22;

/// Appends the encoding of `value` to `out`.
///
/// Fails with `InvalidInput` if bincode cannot encode the value, and with `TooLarge` if it takes
/// more than [`MAX_VALUE_BYTES`]. After a failure, `out` may end with some or all of the value.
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
    if len > MAX_VALUE_BYTES {
        let message =
            format!("a value of {} is over the limit of {}", size(len), size(MAX_VALUE_BYTES));
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    Ok(())
}

/// Why bytes do not decode. It is not an [`Error`], because the kind depends on where the bytes
/// came from, which only the caller knows.
#[derive(Debug)]
pub(crate) struct DecodeFailure {
    /// Whether the type needs a self-describing format: it asked what the bytes hold, which bincode
    /// cannot tell. The fault is then in the type, and not in the bytes.
    pub needs_description: bool,
    reason: String,
}

impl DecodeFailure {
    fn new(cause: DecodeError) -> Self {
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

/// Decodes the one value that `bytes` hold. Fails if any bytes are left over.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeFailure> {
    fn with_limit<T: DeserializeOwned, const LIMIT: usize>(
        bytes: &[u8],
    ) -> Result<(T, usize), DecodeFailure> {
        bincode::serde::decode_from_slice(bytes, standard().with_limit::<LIMIT>())
            .map_err(DecodeFailure::new)
    }
    // A damaged length field must not make bincode allocate far more than the input could describe.
    // Its limit has to be a constant, so choose the one of three that is nearest above the input.
    let (value, len) = match bytes.len() {
        ..SMALL_INPUT_BYTES => with_limit::<T, { MAX_EXPANSION * SMALL_INPUT_BYTES }>(bytes),
        SMALL_INPUT_BYTES..MEDIUM_INPUT_BYTES => {
            with_limit::<T, { MAX_EXPANSION * MEDIUM_INPUT_BYTES }>(bytes)
        }
        _ => with_limit::<T, { MAX_EXPANSION * MAX_VALUE_BYTES }>(bytes),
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
        let (text, mut out) = ("a".repeat(MAX_VALUE_BYTES), Vec::new());
        assert!(encode(&text[5..], &mut out).is_ok() && out.len() == MAX_VALUE_BYTES);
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
