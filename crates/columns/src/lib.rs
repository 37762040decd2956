//! Arrow arrays to bytes and back. No I/O and no locks.
//!
//! ```text
//! batches --> Staging --> an array per column --> Encoder --> Piece --> Decoder --> arrays
//! ```
//!
//! [`Staging`] copies the rows of a segment out of their batches, and leaves behind whatever those
//! rows do not use. An [`Encoder`] turns each staged column into a [`EncodedColumn`], and [`CrossColumnEncoder`]
//! stores some pieces against others. A [`Decoder`] reads a piece, given its type, its row count and
//! what it refers to. A piece from anywhere else must first pass [`validate`]. The formats are
//! little-endian, and each is described in the file that writes it, starting from [`piece`].

#![allow(missing_docs)]

mod conformity;
mod decoder;
mod encoder;
mod encodings;
mod error;
mod fields;
mod format;
mod image;
mod kernels;
mod nested;
mod numbers;
mod ordered;
mod predicate;
mod relations;
mod sampling;
mod select;
mod selection;
mod staging;
mod statistics;
mod strings;
#[cfg(test)]
#[path = "../../../tests/support/allocator.rs"]
mod test_alloc;
#[cfg(test)]
mod tests;
mod unchecked;
mod validation;
mod wire;

pub use conformity::{can_read_as, check_batch, has_sound_unions};
pub use decoder::Decoder;
pub use encoder::{Encoder, SearchEffort};
pub use encodings::Encoding;
pub use encodings::plain::{ALIGNMENT, array_handle_bytes};
pub use error::{Error, ErrorKind, Result};
pub use fields::{any_field, is_ordered_dictionary, same_dictionaries_ordered};
pub use format::{EncodedColumn, StoredColumn, aligned_copy, is_plain};
pub use kernels::count_ones;
pub use ordered::{
    FloatKeys, FloatOrder, KeyRange, array_of_key, canonical_bits, entries, for_each_entry,
    is_string, key_at, string_at, value_type, with_canonical_floats,
};
pub use predicate::{Predicate, RangeSet, prefix_upper_bound, uniform_bits};
pub use relations::CrossColumnEncoder;
pub use staging::{DictionaryOrders, Staging};
pub use statistics::{Bounds, Statistics, StringPrefix, least_above_negative_nans};
pub use validation::validate;

/// How a table's columns are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// Each column of each segment takes the encoding that makes it smallest, and a scan decodes
    /// it. Types without an encoding, and data that will not compress, stay plain.
    #[default]
    Compact,
    /// Arrow's own buffers, which a scan hands out without a copy.
    Plain,
}

impl Layout {
    /// The word for this layout in an export stream's description of its table.
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        match self {
            Self::Compact => "compact",
            Self::Plain => "plain",
        }
    }
}
