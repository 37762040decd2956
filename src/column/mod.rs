//! Arrow arrays to bytes and back. No I/O and no locks.
//!
//! ```text
//! batches --> Staging --> an array per column --> Encoder --> Piece --> Decoder --> arrays
//! ```
//!
//! [`Staging`] copies the rows of a segment out of their batches, and leaves behind whatever those
//! rows do not use. An [`Encoder`] turns each staged column into a [`Piece`], and [`Relations`]
//! stores some pieces against others. A [`Decoder`] reads a piece, given its type, its row count and
//! what it refers to. A piece from anywhere else must first pass [`validate`]. The formats are
//! little-endian, and each is described in the file that writes it, starting from [`piece`].

mod conformity;
mod decoder;
mod encoder;
mod encodings;
pub(crate) mod fields;
mod image;
mod kernels;
mod nested;
mod numbers;
pub(crate) mod ordered;
mod piece;
pub(crate) mod predicate;
mod relations;
mod sampling;
mod select;
mod selection;
mod staging;
pub(crate) mod statistics;
mod strings;
#[cfg(test)]
mod tests;
mod unchecked;
mod validation;
mod wire;

pub(crate) use conformity::{can_read_as, check_batch, has_sound_unions};
pub(crate) use decoder::Decoder;
pub(crate) use encoder::{Effort, Encoder};
pub(crate) use encodings::Encoding;
pub(crate) use encodings::plain::{ALIGNMENT, handle_bytes};
pub(crate) use kernels::count_ones;
pub(crate) use piece::{Piece, Stored, aligned_copy, borrows};
pub(crate) use relations::Relations;
pub(crate) use staging::{DictionaryOrders, Staging};
pub(crate) use validation::validate;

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
