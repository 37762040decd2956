//! The encodings, one to a file, each with its format.
//!
//! Nearly everything ends as a list of integers: values, codes, lengths, the gaps between nulls.
//! So the encodings in [`ints`] are made of each other, and those in [`text`] are made of them.

pub(super) mod dictionary;
pub(super) mod ints;
pub(super) mod lengths;
pub(super) mod mask;
pub(super) mod plain;
pub(super) mod sharing;
pub(super) mod text;
pub(super) mod validity;

use super::wire::{Cursor, corrupt};
use crate::error::Result;

macro_rules! encodings {
    ($($variant:ident = $id:literal $name:literal,)*) => {
        /// A way to store values. The ids are part of the format.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Encoding {
            $(#[doc = concat!("The encoding named `", $name, "`.")] $variant = $id,)*
        }

        impl Encoding {
            /// Every encoding, in the order of their ids.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its name in reports.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

encodings! {
    Plain = 0 "plain",
    Constant = 1 "constant",
    BitPacked = 2 "bit-packed",
    Dictionary = 3 "dictionary",
    Alp = 4 "alp",
    OnPair = 5 "onpair",
    PackedLengths = 6 "packed-lengths",
    Exceptions = 7 "exceptions",
    Delta = 8 "delta",
    Runs = 9 "runs",
    Divisor = 10 "divisor",
    Sparse = 11 "sparse",
    SplitBits = 12 "split-bits",
    Difference = 13 "difference",
    Lookup = 14 "lookup",
    Parts = 15 "parts",
    Nested = 16 "nested",
}

impl Encoding {
    /// The outermost encoding of values that have just been encoded.
    pub(super) fn of(encoded: &[u8]) -> Self {
        Self::ALL[usize::from(encoded[0])]
    }

    pub(super) fn read(cursor: &mut Cursor) -> Result<Self> {
        let known = Self::ALL.get(usize::from(cursor.byte()?));
        known.copied().ok_or_else(|| corrupt("its encoding is unknown"))
    }

    /// The first byte of values in this encoding, to append the rest to.
    pub(super) fn start(self) -> Vec<u8> {
        vec![self as u8]
    }
}
