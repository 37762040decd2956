//! An encoded list, and what it costs to read.
//!
//! The smallest encoding is not always worth having: a chain that saves half a bit a row can triple
//! the time of every scan. So each step of reading has a *toll*, in bits, and the search compares
//! bytes and tolls together. One bit stands for about two processor cycles.

use super::Encoding;
use crate::wire::put_bytes;

/// For each row of a running sum.
pub const SUM_PENALTY: f64 = 0.6;
/// For each row that is looked up in a table, or turned into a float.
pub const LOOKUP_PENALTY: f64 = 0.5;
/// For each row that is combined with another list's.
pub const COMBINE_PENALTY: f64 = 0.3;
/// For each row that values are spread over.
pub const SPREAD_PENALTY: f64 = 0.6;
/// For each row that is patched.
pub const PATCH_PENALTY: f64 = 4.;

pub struct EncodedInts {
    pub bytes: Vec<u8>,
    /// In bytes.
    penalty: usize,
}

impl EncodedInts {
    /// The start of a list whose own steps cost `penalty` bits.
    pub fn new(encoding: Encoding, penalty: f64) -> Self {
        let mut encoded = Self::from(encoding.start());
        encoded.add_penalty(penalty);
        encoded
    }

    pub fn add_penalty(&mut self, bits: f64) {
        self.penalty += (bits / 8.) as usize;
    }

    pub fn append(&mut self, inner: &Self) {
        put_bytes(&mut self.bytes, &inner.bytes);
        self.penalty += inner.penalty;
    }

    /// Its bytes and tolls together.
    pub fn cost(&self) -> usize {
        self.bytes.len() + self.penalty
    }
}

/// With no toll.
impl From<Vec<u8>> for EncodedInts {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, penalty: 0 }
    }
}
