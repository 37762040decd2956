//! The encodings: the ways in which one column of one segment is stored as bytes.
//!
//! Nearly everything ends as a list of integers: values, dictionary codes, string lengths, the gaps
//! between nulls. So most encodings turn one such list into simpler ones, which are encoded in
//! turn. A price in whole cents with few values may be ALP over a divisor over a dictionary over
//! bit-packing.
//!
//! | Module | What it stores |
//! |---|---|
//! | [`ints`] | A list of integers, in any of a dozen encodings that nest. Start here |
//! | [`text`] | A list of byte strings, whose lengths and codes are ints |
//! | [`dictionary`] | The distinct values of either kind of list, and a code for each row |
//! | [`sharing`] | A dictionary's entries, once for many segments |
//! | [`lengths`] | The length of each string or list, from which offsets are rebuilt |
//! | [`mask`] | A set of rows, such as those that start a run |
//! | [`validity`] | Which rows are null |
//! | [`plain`] | Arrow's own buffers, for whatever does not compress |
//!
//! Each module's doc says what data it suits, its bytes, when it is chosen, and how it is read and
//! filtered. In the layouts, `count` is a LEB128 number, `signed` is a count in zigzag order, and
//! `prefixed` is a count and that many bytes (see [`crate::wire`]). `ints`, `strings`, `mask`,
//! `lengths` and `patches` are whole values in those formats. No list stores its own length, since
//! the reader always knows it. These bytes are part of the export format, and `docs/encodings.md`
//! specifies them.
//!
//! Nothing here locks, waits or does I/O. Memory is accounted for by the caller: before encoding it
//! reserves a `scratch_bound`, and while opening, each reader reports the heap that it will keep to
//! [`Cursor::count_heap`].
//!
//! A column from outside the process is opened once with [`Cursor::is_validating`] set. That open
//! makes the checks which take a pass over the data, such as that every code has an entry. Later
//! opens skip them (S7 in `SAFETY.md`).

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

/// Defines [`Encoding`] from a list of `Variant = id "name"`. The ids must count up from 0, since
/// they index [`Encoding::ALL`].
macro_rules! encodings {
    ($($variant:ident = $id:literal $name:literal,)*) => {
        /// A way to store a list of values.
        ///
        /// An encoded list starts with its encoding's id, so the ids are part of the format.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Encoding {
            $(#[doc = concat!("The encoding named `", $name, "`.")] $variant = $id,)*
        }

        impl Encoding {
            /// Every encoding, in the order of their ids.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Returns the name that users see, such as `bit-packed`.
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
    Zstd = 17 "zstd",
    Template = 18 "template",
}

impl Encoding {
    /// Returns the outermost encoding of a list that has just been encoded, or has been opened.
    /// Panics on other bytes.
    pub(super) fn of(encoded: &[u8]) -> Self {
        Self::ALL[usize::from(encoded[0])]
    }

    /// Reads an encoding's id from stored bytes, and fails if it is unknown.
    pub(super) fn read(cursor: &mut Cursor) -> Result<Self> {
        let known = Self::ALL.get(usize::from(cursor.byte()?));
        known.copied().ok_or_else(|| corrupt("its encoding is unknown"))
    }

    /// Returns a buffer with this encoding's id, to which an encoder appends the rest.
    pub(super) fn start(self) -> Vec<u8> {
        vec![self as u8]
    }
}
