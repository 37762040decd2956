//! An encoded list, and the cost by which the search compares encodings.
//!
//! The smallest encoding is not always worth having: a chain that saves half a bit a row can triple
//! the time of every scan. So each step of decoding has a *penalty*, which expresses its time as
//! bits of size. One bit stands for about two processor cycles. A list's [cost](EncodedInts::cost)
//! is its bytes plus the penalties of all its steps, and the least cost wins.
//!
//! Penalties only guide the choice, and are not stored.

use super::Encoding;
use crate::encodings::dictionary::Dictionary;
use crate::wire::put_bytes;

/// The penalty in bits for each row of a running sum.
pub const SUM_PENALTY: f64 = 0.6;
/// The penalty in bits for each row that is looked up in a table, or converted to a float.
pub const LOOKUP_PENALTY: f64 = 0.5;
/// The penalty in bits for each row that is combined with the same row of another list.
pub const COMBINE_PENALTY: f64 = 0.3;
/// The penalty in bits for each row that the values of runs, or of a sparse list, are spread over.
pub const SPREAD_PENALTY: f64 = 0.6;
/// The penalty in bits for each row whose value is replaced by a patch.
pub const PATCH_PENALTY: f64 = 4.;

/// The bytes of an encoded list, and the penalty for decoding it.
pub struct EncodedInts {
    pub bytes: Vec<u8>,
    /// The penalties of this list and of the lists within it.
    penalty_bytes: usize,
    /// The entries and codes, if the outermost encoding is a dictionary and the search was asked to keep those.
    pub dictionary: Option<Box<Dictionary>>,
}

impl EncodedInts {
    /// Starts a list with the id of `encoding`. `penalty_bits` is for this encoding's own step,
    /// over all the rows.
    pub fn new(encoding: Encoding, penalty_bits: f64) -> Self {
        let mut encoded = Self::from(encoding.start());
        encoded.add_penalty(penalty_bits);
        encoded
    }

    /// Adds a penalty of `bits` in all.
    pub fn add_penalty(&mut self, bits: f64) {
        self.penalty_bytes += (bits / 8.) as usize;
    }

    /// Appends the bytes of an inner list, and takes on its penalty.
    pub fn append(&mut self, inner: &Self) {
        put_bytes(&mut self.bytes, &inner.bytes);
        self.penalty_bytes += inner.penalty_bytes;
    }

    /// Returns the size plus the penalties, in bytes.
    pub fn cost(&self) -> usize {
        self.bytes.len() + self.penalty_bytes
    }
}

/// Wraps bytes that have no penalty, as constant and bit-packed lists do.
impl From<Vec<u8>> for EncodedInts {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, penalty_bytes: 0, dictionary: None }
    }
}
