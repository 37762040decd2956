//! An encoded list, and what it costs to read.
//!
//! The smallest encoding is not always worth having: a chain that saves half a bit a row can triple
//! the time of every scan. So each step of reading has a *toll*, in bits, and the search compares
//! bytes and tolls together. One bit stands for about two processor cycles.

use super::Encoding;
use crate::wire::put_bytes;

/// For each row of a running sum.
pub const SUM: f64 = 0.6;
/// For each row that is looked up in a table, or turned into a float.
pub const LOOKUP: f64 = 0.5;
/// For each row that is combined with another list's.
pub const COMBINE: f64 = 0.3;
/// For each row that values are spread over.
pub const SPREAD: f64 = 0.6;
/// For each row that is patched.
pub const PATCH: f64 = 4.;

pub struct Encoded {
    pub bytes: Vec<u8>,
    /// In bytes.
    toll: usize,
}

impl Encoded {
    /// The start of a list whose own steps cost `toll` bits.
    pub fn new(encoding: Encoding, toll: f64) -> Self {
        let mut encoded = Self::from(encoding.start());
        encoded.charge(toll);
        encoded
    }

    pub fn charge(&mut self, bits: f64) {
        self.toll += (bits / 8.) as usize;
    }

    pub fn append(&mut self, inner: &Self) {
        put_bytes(&mut self.bytes, &inner.bytes);
        self.toll += inner.toll;
    }

    /// Its bytes and tolls together.
    pub fn weight(&self) -> usize {
        self.bytes.len() + self.toll
    }
}

/// With no toll.
impl From<Vec<u8>> for Encoded {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, toll: 0 }
    }
}
